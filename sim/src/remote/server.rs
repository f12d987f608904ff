//! The simulator's end.
#![allow(unsafe_code, reason = "a descriptor arrives as a number")]

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use memmap2::MmapRaw;
use sendfd::RecvWithFd;
use tidewire_host::{DmaMemory, Platform};
use tidewire_spec::record::Record;

use super::{Call, Verb};
use crate::{Error, Simulation};

/// While the card is busy, the socket is read once in so many cycles.
const SOCKET_INTERVAL: usize = 64;
/// The longest that it sleeps without asking whether to stop.
const TURN: Duration = Duration::from_millis(100);

/// Lends card 0 to one process at a time. Its socket is open to its own user only, and goes with it.
pub struct Server {
    simulation: Simulation,
    listener: UnixListener,
    path: PathBuf,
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
            memory: HashMap::new(),
        };
        fs::set_permissions(path, Permissions::from_mode(0o600))
            .and_then(|()| server.listener.set_nonblocking(true))
            .map_err(failed)?;
        Ok(server)
    }

    /// A process that wants the card, if there is one.
    pub fn caller(&self) -> Option<UnixStream> {
        self.listener.accept().ok().map(|(socket, _)| socket)
    }

    /// Runs the card for `owner`, until that goes away or `stopped` says so. Its memory stays on the
    /// bus until [`Server::forget_memory`], as the card may still be using it.
    pub fn serve(&mut self, owner: UnixStream, stopped: impl Fn() -> bool) -> io::Result<()> {
        owner.set_nonblocking(true)?;
        self.simulation.0.borrow_mut().wake_for(Some(owner.try_clone()?.into()));
        let mut deadline = None;
        while !stopped() && self.answer_calls(&owner, &mut deadline).is_ok() {
            let mut world = self.simulation.0.borrow_mut();
            let (until_ps, start_ps) =
                (deadline.unwrap_or(u64::MAX).min(world.deadline_ps(TURN)), world.now_ps);
            for _ in 0..SOCKET_INTERVAL {
                world.step(until_ps);
                if deadline
                    .take_if(|end| *end <= world.now_ps || world.cards[0].interrupting())
                    .is_some()
                {
                    _ = Call::default().send(&owner, &[]);
                }
            }
            let has_slept = world.now_ps - start_ps > SOCKET_INTERVAL as u64 * world.period_ps;
            if has_slept || world.cycles_run % (1 << 14) < SOCKET_INTERVAL as u64 {
                drop(self.caller());
            }
        }
        self.simulation.0.borrow_mut().wake_for(None);
        Ok(())
    }

    /// Frees what past owners have left. The card must have been opened again first.
    pub fn forget_memory(&mut self) {
        self.memory.clear();
    }

    /// Deals with the calls that have come. `deadline` is that of a wait that has not been answered.
    fn answer_calls(&mut self, owner: &UnixStream, deadline: &mut Option<u64>) -> io::Result<()> {
        let platform = self.simulation.platform(0);
        loop {
            let (mut bytes, mut files) = ([0; Call::BYTES], [0]);
            let file = match owner.recv_with_fd(&mut bytes, &mut files) {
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
                Verb::Cancel => deadline.take().map(|_| 0),
                Verb::Read => Some(platform.read(offset.into()).into()),
                Verb::Now => Some(platform.now().as_nanos() as u64),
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
            answer.map_or(Ok(()), |value| Call { value, ..Default::default() }.send(owner, &[]))?;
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
