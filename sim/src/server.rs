//! A simulated card for a driver in another process, through a UNIX socket and shared memory.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use tidewire_host::DmaMemory;
use tidewire_host::remote::{OwnersCall, Switchboard};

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

/// Lends card 0 to one process at a time, and lets any watch and manage it. Its socket is open to its
/// own user only, and goes with it.
pub struct Server {
    simulation: Simulation,
    switchboard: Switchboard,
    /// When the owner's wait ends, if that has not been answered.
    deadline_ps: Option<u64>,
    /// What owners have put on the bus, by address.
    memory: HashMap<u64, Box<dyn DmaMemory>>,
}

impl Server {
    /// Creates the socket.
    pub fn bind(simulation: &Simulation, path: &Path) -> Result<Self, Error> {
        let failed = |error| Error::File(path.into(), error);
        let switchboard = Switchboard::bind(path, true).map_err(failed)?;
        simulation
            .0
            .borrow_mut()
            .wake_for(switchboard.as_fd().try_clone_to_owned().map_err(failed)?);
        Ok(Server {
            simulation: simulation.clone(),
            switchboard,
            deadline_ps: None,
            memory: HashMap::new(),
        })
    }

    /// Runs the card for its callers, until its owner changes or for about `time`.
    pub fn turn(&mut self, time: Duration) -> Option<Handover> {
        let (end_ps, start) = (self.simulation.0.borrow().deadline_ps(time), Instant::now());
        while self.simulation.0.borrow().now_ps < end_ps && start.elapsed() < time {
            if let Some(handover) = self.attend() {
                return Some(handover);
            }
            let mut world = self.simulation.0.borrow_mut();
            for _ in 0..SOCKET_INTERVAL {
                world.step(self.deadline_ps.map_or(end_ps, |deadline| deadline.min(end_ps)));
                let is_over =
                    |deadline: &mut u64| *deadline <= world.now_ps || world.cards[0].interrupting();
                if self.deadline_ps.take_if(is_over).is_some() {
                    self.switchboard.answer(0);
                }
            }
        }
        None
    }

    /// Frees what past owners have left. The card must have been opened again first.
    pub fn forget_memory(&mut self) {
        self.memory.clear();
    }

    /// Answers the calls that wait, until the owner changes.
    fn attend(&mut self) -> Option<Handover> {
        loop {
            match self.switchboard.attend(&self.simulation.platform(0))? {
                OwnersCall::Claim => return Some(Handover::Claimed),
                OwnersCall::Release => {
                    self.deadline_ps = None;
                    return Some(Handover::Released);
                }
                OwnersCall::Map(file) => {
                    let address = self.map(&file);
                    self.switchboard.answer(address.unwrap_or(0));
                }
                OwnersCall::Unmap(address) => _ = self.memory.remove(&address),
                OwnersCall::Wait(time) => {
                    self.deadline_ps = Some(self.simulation.0.borrow().deadline_ps(time))
                }
                OwnersCall::Cancel if self.deadline_ps.take().is_some() => {
                    self.switchboard.answer(0)
                }
                OwnersCall::Cancel => {}
            }
        }
    }

    fn map(&mut self, file: &File) -> Option<u64> {
        let world = self.simulation.0.borrow();
        let memory = world.cards[0].memory.pages.share(MmapRaw::map_raw(file).ok()?).ok()?;
        let address = memory.bus_address();
        self.memory.insert(address, memory);
        Some(address)
    }
}
