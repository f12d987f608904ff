//! The serving end: a socket, its callers, and what each may do.
#![allow(unsafe_code, reason = "a descriptor arrives as a number")]

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use sendfd::RecvWithFd;
use tidewire_spec::link::is_management;
use tidewire_spec::record::Record;

use super::{Call, Verb};
use crate::Platform;

/// The most calls that are answered at a time, so that no caller can keep the server from its own work.
const BATCH: usize = 256;
/// The listener's number among the callers.
const LISTENER: u64 = 0;

/// What the caller that owns the card wants, beyond its registers.
#[derive(Debug)]
pub enum OwnersCall {
    /// It has just become the owner.
    Claim,
    /// This file on the card's bus. The answer is its address, or zero.
    Map(File),
    /// The memory at this address off the bus.
    Unmap(u64),
    /// An answer when the card interrupts, or after this time.
    Wait(Duration),
    /// That answer now, if it has not been given.
    Cancel,
    /// It has gone.
    Release,
}

/// A socket that is open to its own user only, and goes when this is dropped. Any caller may read
/// registers and use link management. As a descriptor, it can be read when there is a call.
pub struct Switchboard {
    listener: UnixListener,
    path: PathBuf,
    calls: OwnedFd,
    callers: HashMap<u64, UnixStream>,
    newest: u64,
    lends: bool,
    owner: Option<u64>,
}

impl Switchboard {
    /// Creates the socket, in place of any that a dead server has left. If it `lends`, one caller at a
    /// time may own the card.
    pub fn bind(path: &Path, lends: bool) -> io::Result<Self> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
        if is_socket
            && UnixStream::connect(path)
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let listener = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        let calls = epoll::create(CreateFlags::CLOEXEC)?;
        net::bind(&listener, &SocketAddrUnix::new(path)?)?;
        let (listener, path, callers) = (listener.into(), path.into(), HashMap::new());
        let bound =
            Switchboard { listener, path, calls, callers, newest: LISTENER, lends, owner: None };
        // Nobody can connect before it listens.
        fs::set_permissions(&bound.path, Permissions::from_mode(0o600))?;
        net::listen(&bound.listener, 64)?;
        epoll::add(&bound.calls, &bound.listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(bound)
    }

    /// Answers the calls that wait from `card`, up to the first that needs more than its registers.
    /// A caller that breaks the rules is cut off.
    pub fn attend(&mut self, card: &dyn Platform) -> Option<OwnersCall> {
        for _ in 0..BATCH {
            let mut next = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }];
            epoll::wait(&self.calls, &mut next, Some(&Timespec::default()))
                .ok()
                .filter(|&found| found > 0)?;
            let caller = { next[0].data }.u64();
            if caller == LISTENER {
                _ = self.accept();
                continue;
            }
            match self.take_call(caller, card) {
                Ok(None) => {}
                Ok(call) => return call,
                Err(_) => {
                    _ = self
                        .callers
                        .remove(&caller)
                        .map(|socket| epoll::delete(&self.calls, socket));
                    if self.owner.take_if(|owner| *owner == caller).is_some() {
                        return Some(OwnersCall::Release);
                    }
                }
            }
        }
        None
    }

    /// Answers the owner's last call.
    pub fn answer(&self, value: u64) {
        if let Some(owner) = self.owner {
            _ = Call::answer(value).send(&self.callers[&owner], &[]);
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let (socket, _) = self.listener.accept()?;
        socket.set_nonblocking(true)?;
        self.newest += 1;
        epoll::add(&self.calls, &socket, EventData::new_u64(self.newest), EventFlags::IN)?;
        self.callers.insert(self.newest, socket);
        Ok(())
    }

    fn take_call(&mut self, caller: u64, card: &dyn Platform) -> io::Result<Option<OwnersCall>> {
        let (socket, mut bytes, mut files) = (&self.callers[&caller], [0; Call::BYTES], [0]);
        let (length, count) = socket.recv_with_fd(&mut bytes, &mut files)?;
        // SAFETY: the kernel has just given this process the descriptor.
        let file = (count > 0).then(|| File::from(unsafe { OwnedFd::from_raw_fd(files[0]) }));
        let (Call { verb, offset, value }, owns) =
            (Call::from_le_bytes(&bytes), self.owner == Some(caller));
        let answer = |value| Call::answer(value).send(socket, &[]).map(|()| None);
        match verb {
            _ if length < Call::BYTES || offset % 4 != 0 => Err(ErrorKind::InvalidData.into()),
            Verb::Own if self.lends && self.owner.is_none() => {
                answer(1)?;
                self.owner = Some(caller);
                Ok(Some(OwnersCall::Claim))
            }
            Verb::Own => answer(owns.into()),
            Verb::Read => answer(card.read(offset.into()).into()),
            Verb::Now => answer(card.now().as_nanos() as u64),
            Verb::Write if owns || is_management(offset.into()) => {
                card.write(offset.into(), value as u32);
                Ok(None)
            }
            Verb::Map if owns => Ok(Some(OwnersCall::Map(file.ok_or(ErrorKind::InvalidData)?))),
            Verb::Unmap if owns => Ok(Some(OwnersCall::Unmap(value))),
            Verb::Wait if owns => Ok(Some(OwnersCall::Wait(Duration::from_nanos(value)))),
            Verb::Cancel if owns => Ok(Some(OwnersCall::Cancel)),
            _ => Err(ErrorKind::PermissionDenied.into()),
        }
    }
}

impl AsFd for Switchboard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.calls.as_fd()
    }
}

impl Drop for Switchboard {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
