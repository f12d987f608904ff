//! The driver's end.
#![allow(unsafe_code, reason = "the memory is shared with the simulator")]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::Duration;

use memmap2::MmapRaw;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use tidewire_host::{DmaMemory, Platform};

use super::{Call, Verb};

/// The way to the card of a running `tidewire sim run --control`. If that ends, the card is gone.
#[derive(Clone)]
pub struct RemotePlatform(Rc<UnixStream>);

/// What a program wants of a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To drive it. It has one owner at a time.
    Owner,
    /// Only to read its registers, for a `Monitor`.
    Watcher,
}

impl RemotePlatform {
    /// Connects to the control socket.
    pub fn connect(path: &Path, role: Role) -> io::Result<Self> {
        let platform = RemotePlatform(Rc::new(UnixStream::connect(path)?));
        if role == Role::Owner
            && platform.ask(Call { verb: Verb::Own, ..Default::default() }, &[]) != Some(1)
        {
            return Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                "another program owns the card",
            ));
        }
        Ok(platform)
    }

    fn ask(&self, call: Call, files: &[RawFd]) -> Option<u64> {
        call.send(&self.0, files)
            .and_then(|()| Call::receive(&self.0))
            .ok()
            .map(|answer| answer.value)
    }

    fn tell(&self, verb: Verb, offset: usize, value: u64) {
        _ = Call { verb, offset: offset as u16, value }.send(&self.0, &[]);
    }
}

struct Shared {
    platform: RemotePlatform,
    map: MmapRaw,
    address: u64,
}

// SAFETY: the mapping is zeroed and aligned, and only the simulated bus shares it.
unsafe impl DmaMemory for Shared {
    fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(
            NonNull::new(self.map.as_mut_ptr()).expect("it is mapped"),
            self.map.len(),
        )
    }

    fn bus_address(&self) -> u64 {
        self.address
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.platform.tell(Verb::Unmap, 0, self.address);
    }
}

impl Platform for RemotePlatform {
    fn read(&self, offset: usize) -> u32 {
        self.ask(Call { verb: Verb::Read, offset: offset as u16, value: 0 }, &[])
            .map_or(u32::MAX, |value| value as u32)
    }

    fn write(&self, offset: usize, value: u32) {
        self.tell(Verb::Write, offset, value.into());
    }

    fn allocate(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>> {
        let file = File::from(memfd_create("tidewire", MemfdFlags::CLOEXEC)?);
        file.set_len(
            (bytes as u64).checked_next_multiple_of(4096).ok_or(io::ErrorKind::OutOfMemory)?,
        )?;
        let map = MmapRaw::map_raw(&file)?;
        let address = self.ask(Call { verb: Verb::Map, ..Default::default() }, &[file.as_raw_fd()]);
        let address = address.filter(|&address| address != 0).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Box::new(Shared { platform: self.clone(), map, address }))
    }

    fn wait(&self, timeout: Duration) {
        self.wait_or_readable(timeout, self.0.as_fd());
    }

    fn wait_or_readable(&self, timeout: Duration, other: BorrowedFd) {
        self.tell(Verb::Wait, 0, timeout.as_nanos().try_into().unwrap_or(u64::MAX));
        let mut ends =
            [self.0.as_fd(), other].map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN));
        if poll(&mut ends, None).is_err() || ends[0].revents().is_empty() {
            self.tell(Verb::Cancel, 0, 0);
        }
        _ = Call::receive(&self.0);
    }

    fn now(&self) -> Duration {
        self.ask(Call { verb: Verb::Now, ..Default::default() }, &[])
            .map_or(Duration::MAX, Duration::from_nanos)
    }
}
