//! The calling end.
#![allow(unsafe_code, reason = "the memory is shared with the simulator")]

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use memmap2::MmapRaw;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Call, Verb};
use crate::{DmaMemory, Platform};

/// How long a watcher waits for an answer before the card counts as gone.
const PATIENCE: Duration = Duration::from_secs(10);
/// Interrupts are the owner's, so a watcher looks again this often.
const WATCH_INTERVAL: Duration = Duration::from_millis(1);

/// The way to a card through its owner's socket or its simulator's. If the server ends, the card is gone.
pub struct RemotePlatform {
    line: Line,
    path: PathBuf,
    role: Role,
}

/// What a program wants of a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To drive it. Only a simulator lends its card, and to one owner at a time.
    Owner,
    /// To read its registers and to use link management.
    Watcher,
}

impl RemotePlatform {
    /// Connects to the socket.
    pub fn connect(path: &Path, role: Role) -> io::Result<Self> {
        let line = Line(Arc::new(UnixStream::connect(path)?));
        line.0.set_read_timeout((role == Role::Watcher).then_some(PATIENCE))?;
        if role == Role::Owner
            && line.ask(Call { verb: Verb::Own, ..Default::default() }, &[]) != Some(1)
        {
            return Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                "another program owns the card",
            ));
        }
        Ok(RemotePlatform { line, path: path.into(), role })
    }
}

/// The connection, which DMA memory keeps open too.
#[derive(Clone)]
struct Line(Arc<UnixStream>);

impl Line {
    /// After one answer is missed, no later one could be matched to its call, so it hangs up.
    fn ask(&self, call: Call, files: &[RawFd]) -> Option<u64> {
        call.send(&self.0, files)
            .and_then(|()| Call::receive(&self.0))
            .inspect_err(|_| _ = self.0.shutdown(Shutdown::Both))
            .ok()
            .map(|answer| answer.value)
    }

    fn tell(&self, verb: Verb, offset: usize, value: u64) {
        _ = Call { verb, offset: offset as u16, value }.send(&self.0, &[]);
    }
}

struct Shared {
    line: Line,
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
        self.line.tell(Verb::Unmap, 0, self.address);
    }
}

impl Platform for RemotePlatform {
    fn read(&self, offset: usize) -> u32 {
        self.line
            .ask(Call { verb: Verb::Read, offset: offset as u16, value: 0 }, &[])
            .map_or(u32::MAX, |value| value as u32)
    }

    fn write(&self, offset: usize, value: u32) {
        self.line.tell(Verb::Write, offset, value.into());
    }

    fn allocate(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>> {
        let file = File::from(memfd_create("tidewire", MemfdFlags::CLOEXEC)?);
        file.set_len(
            (bytes as u64).checked_next_multiple_of(4096).ok_or(io::ErrorKind::OutOfMemory)?,
        )?;
        let map = MmapRaw::map_raw(&file)?;
        let address =
            self.line.ask(Call { verb: Verb::Map, ..Default::default() }, &[file.as_raw_fd()]);
        let address = address.filter(|&address| address != 0).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Box::new(Shared { line: self.line.clone(), map, address }))
    }

    fn wait(&self, timeout: Duration) {
        match self.role {
            Role::Owner => self.wait_or_readable(timeout, self.line.0.as_fd()),
            Role::Watcher => std::thread::sleep(timeout.min(WATCH_INTERVAL)),
        }
    }

    fn wait_or_readable(&self, timeout: Duration, other: BorrowedFd) {
        if self.role == Role::Watcher {
            return self.wait(timeout);
        }
        self.line.tell(Verb::Wait, 0, timeout.as_nanos().try_into().unwrap_or(u64::MAX));
        let mut ends =
            [self.line.0.as_fd(), other].map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN));
        if poll(&mut ends, None).is_err() || ends[0].revents().is_empty() {
            self.line.tell(Verb::Cancel, 0, 0);
        }
        _ = Call::receive(&self.line.0);
    }

    fn now(&self) -> Duration {
        self.line
            .ask(Call { verb: Verb::Now, ..Default::default() }, &[])
            .map_or(Duration::MAX, Duration::from_nanos)
    }

    fn for_another_thread(&self) -> io::Result<Box<dyn Platform + Send>> {
        Ok(Box::new(RemotePlatform::connect(&self.path, Role::Watcher)?))
    }
}
