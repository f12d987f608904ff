//! The simulator's end.
#![allow(unsafe_code, reason = "a descriptor arrives as a number")]

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use sendfd::RecvWithFd;
use tidewire_host::{DmaMemory, Platform};
use tidewire_spec::record::Record;

use super::{Call, Verb};
use crate::{Error, Simulation};

/// While the card is busy, the socket is read once in so many cycles.
const SOCKET_INTERVAL: usize = 64;

/// A change of the card's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    /// Another process wants it. This one must drop its own `Card` before the next turn.
    Claimed,
    /// That process has gone. Its memory stays on the bus until [`Server::forget_memory`].
    Released,
}

struct Caller {
    socket: UnixStream,
    owns: bool,
    /// When a wait that has not been answered ends.
    deadline_ps: Option<u64>,
}

/// Lends card 0 to one process at a time, and lets any watch it. Its socket is open to its own user
/// only, and goes with it.
pub struct Server {
    simulation: Simulation,
    listener: UnixListener,
    path: PathBuf,
    callers: Vec<Caller>,
    is_lent: bool,
    /// What owners have put on the bus, by address.
    memory: HashMap<u64, Box<dyn DmaMemory>>,
}

impl Server {
    /// Creates the socket.
    pub fn bind(simulation: &Simulation, path: &Path) -> Result<Self, Error> {
        let failed = |error| Error::File(path.into(), error);
        let listener = UnixListener::bind(path).map_err(failed)?;
        let server = Server {
            simulation: simulation.clone(),
            listener,
            path: path.into(),
            callers: vec![],
            is_lent: false,
            memory: HashMap::new(),
        };
        fs::set_permissions(path, Permissions::from_mode(0o600))
            .and_then(|()| server.listener.set_nonblocking(true))
            .map_err(failed)?;
        server.set_bells();
        Ok(server)
    }

    fn set_bells(&self) {
        let sockets =
            self.callers.iter().map(|caller| caller.socket.as_fd()).chain([self.listener.as_fd()]);
        self.simulation
            .0
            .borrow_mut()
            .wake_for(sockets.filter_map(|socket| socket.try_clone_to_owned().ok()).collect());
    }

    /// Runs the card for its callers, until its owner changes or for about `time`.
    pub fn turn(&mut self, time: Duration) -> Option<Handover> {
        let (end_ps, start, was_lent) =
            (self.simulation.0.borrow().deadline_ps(time), Instant::now(), self.is_lent);
        while self.simulation.0.borrow().now_ps < end_ps && start.elapsed() < time {
            self.attend();
            if self.is_lent != was_lent {
                return Some(if was_lent { Handover::Released } else { Handover::Claimed });
            }
            let mut world = self.simulation.0.borrow_mut();
            let mut waiting = self.callers.iter_mut().find(|caller| caller.deadline_ps.is_some());
            for _ in 0..SOCKET_INTERVAL {
                world.step(
                    waiting
                        .as_ref()
                        .and_then(|caller| caller.deadline_ps)
                        .map_or(end_ps, |deadline| deadline.min(end_ps)),
                );
                if let Some(caller) = waiting.take_if(|caller| {
                    caller.deadline_ps <= Some(world.now_ps) || world.cards[0].interrupting()
                }) {
                    caller.deadline_ps = None;
                    _ = Call::default().send(&caller.socket, &[]);
                }
            }
        }
        None
    }

    /// Takes new callers, answers all, and lets go of those that have left. The owner changes at most once.
    fn attend(&mut self) {
        let (mut callers, was_lent) = (std::mem::take(&mut self.callers), self.is_lent);
        let new =
            self.listener.accept().ok().filter(|(socket, _)| socket.set_nonblocking(true).is_ok());
        let mut changed = new.is_some();
        callers.extend(new.map(|(socket, _)| Caller { socket, owns: false, deadline_ps: None }));
        callers.retain_mut(|caller| {
            let has_left = self.is_lent == was_lent && self.answer_calls(caller).is_err();
            (changed, self.is_lent) =
                (changed || has_left, self.is_lent && !(has_left && caller.owns));
            !has_left
        });
        self.callers = callers;
        if changed {
            self.set_bells();
        }
    }

    /// Frees what past owners have left. The card must have been opened again first.
    pub fn forget_memory(&mut self) {
        self.memory.clear();
    }

    fn answer_calls(&mut self, caller: &mut Caller) -> io::Result<()> {
        let Caller { socket, owns, deadline_ps: deadline } = caller;
        let platform = self.simulation.platform(0);
        loop {
            let (mut bytes, mut files) = ([0; Call::BYTES], [0]);
            let file = match socket.recv_with_fd(&mut bytes, &mut files) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    return Ok(());
                }
                Ok((Call::BYTES, 0)) => None,
                // SAFETY: the kernel has just given this process the descriptor.
                Ok((Call::BYTES, _)) => Some(File::from(unsafe { OwnedFd::from_raw_fd(files[0]) })),
                _ => return Err(ErrorKind::UnexpectedEof.into()),
            };
            let Call { verb, offset, value } = Call::from_bytes(&bytes);
            let answer = match verb {
                Verb::Own => {
                    *owns |= !std::mem::replace(&mut self.is_lent, true);
                    return Call { value: (*owns).into(), ..Default::default() }.send(socket, &[]);
                }
                Verb::Read => Some(platform.read(offset.into()).into()),
                Verb::Now => Some(platform.now().as_nanos() as u64),
                _ if !*owns => return Err(ErrorKind::PermissionDenied.into()),
                Verb::Cancel => deadline.take().map(|_| 0),
                Verb::Map => Some(file.and_then(|file| self.map(&file)).unwrap_or(0)),
                Verb::Write => {
                    platform.write(offset.into(), value as u32);
                    None
                }
                Verb::Unmap => self.memory.remove(&value).and(None),
                Verb::Wait => deadline
                    .replace(self.simulation.0.borrow().deadline_ps(Duration::from_nanos(value)))
                    .and(None),
            };
            answer
                .map_or(Ok(()), |value| Call { value, ..Default::default() }.send(socket, &[]))?;
        }
    }

    fn map(&mut self, file: &File) -> Option<u64> {
        let memory = self.simulation.0.borrow().cards[0]
            .memory
            .pages
            .share(MmapRaw::map_raw(file).ok()?)
            .ok()?;
        let address = memory.bus_address();
        self.memory.insert(address, memory);
        Some(address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
