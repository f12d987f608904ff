//! Completion queues, which give requests' buffers back.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::commands::Command;
use tidewire_spec::registers::{HostRegister, Interrupts};
use tidewire_spec::rings::{self, Doorbell};

use crate::connection::Requests;
use crate::ring::{Ring, RingSpace};
use crate::{Completion, Connection, Depth, Error, Result, Status};

/// The card hears how far the ring has been read once in so many completions.
const DOORBELL_INTERVAL: u16 = 32;

/// Where the requests of any number of connections end. It cannot overflow.
pub struct CompletionQueue(Rc<Queue>);

pub(crate) struct Queue {
    pub space: Rc<RingSpace>,
    pub ip: Ipv4Addr,
    pub number: u16,
    /// What is left of its capacity. A request takes one until it is polled, and so does a connection.
    pub room: Cell<usize>,
    /// By index, the connections that the card still has.
    pub connections: RefCell<Vec<Option<Rc<RefCell<Requests>>>>>,
    ring: Ring<rings::Completion>,
    head: Cell<u16>,
    finished: RefCell<VecDeque<Completion>>,
}

impl CompletionQueue {
    pub(crate) fn new(space: &Rc<RingSpace>, ip: Ipv4Addr, capacity: usize) -> Result<Self> {
        let ring = Ring::new(space, capacity.saturating_add(DOORBELL_INTERVAL.into()))?;
        let number = space
            .device
            .create(Command::CreateCompletionRing, ring.row(), "completion queues")?
            .object as u16;
        Ok(CompletionQueue(Rc::new(Queue {
            space: space.clone(),
            ip,
            number,
            room: Cell::new(capacity),
            connections: RefCell::new(vec![None; 1 << space.device.sizes.connections]),
            ring,
            head: Cell::new(0),
            finished: RefCell::new(VecDeque::with_capacity(capacity)),
        })))
    }

    /// A connection whose requests end here. It has no peer yet, but can take receive buffers.
    pub fn connection(&self, depth: Depth) -> Result<Connection> {
        Connection::new(&self.0, depth)
    }

    /// The next completion, if there is one. Each connection's sends end in order, as do its receives.
    pub fn poll(&self) -> Option<Completion> {
        let queue = &self.0;
        while queue.finished.borrow().is_empty() && queue.read_one() {}
        let completion = queue.finished.borrow_mut().pop_front()?;
        queue.room.update(|room| room + 1);
        Some(completion)
    }

    /// The next completion, unless none comes within `timeout`. It sleeps until the card interrupts.
    pub fn wait(&self, timeout: Duration) -> Option<Completion> {
        let completion = Interrupts { completion: true, ..Default::default() };
        let poll_or_arm = || {
            let found = self.poll();
            self.0.ring_doorbell(found.is_none());
            found
        };
        self.poll().or_else(|| self.0.space.device.wait_for(completion, timeout, poll_or_arm))
    }
}

impl Queue {
    fn ring_doorbell(&self, arm: bool) {
        self.space.device.write(
            HostRegister::CompletionDoorbell,
            Doorbell { index: self.head.get(), ring: self.number, arm },
        );
    }

    pub fn take_room(&self) -> Result<()> {
        self.room.get().checked_sub(1).map(|room| self.room.set(room)).ok_or(Error::Full)
    }

    /// Reads one of the card's completions, if there is one.
    fn read_one(&self) -> bool {
        let head = self.head.get();
        // The phase is written last, so the rest is whole only in a read that comes after seeing it.
        if self.ring.read(head).phase != (usize::from(head) & self.ring.slots == 0) {
            return false;
        }
        let entry = self.ring.read(head);
        self.head.set(head.wrapping_add(1));
        if self.head.get().is_multiple_of(DOORBELL_INTERVAL) {
            self.ring_doorbell(false);
        }
        let owner = self.connections.borrow().get(usize::from(entry.connection)).cloned().flatten();
        if let Some(requests) = owner {
            requests.borrow_mut().complete(entry, &mut self.finished.borrow_mut());
            if entry.status != Status::Ok {
                self.close(&requests);
            }
        }
        true
    }

    /// Reads all that the card has written.
    pub fn read_all(&self) {
        while self.read_one() {}
    }

    /// Takes a connection off the card, and then ends all its requests.
    pub fn close(&self, requests: &Rc<RefCell<Requests>>) {
        if !requests.borrow_mut().begin_closing() {
            return;
        }
        let (index, released) =
            (requests.borrow().index, requests.borrow().release(&self.space.device));
        self.read_all();
        self.connections.borrow_mut()[usize::from(index)] = None;
        self.room.update(|room| room + 1);
        if released {
            requests.borrow_mut().flush(&mut self.finished.borrow_mut());
        } else {
            // The card may still be writing to the buffers, so they must never be used or freed.
            _ = ManuallyDrop::new(requests.clone());
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // If this fails, so does every later command, and the ring's memory is never freed or reused.
        self.space.device.destroy(Command::DestroyCompletionRing, self.number.into());
    }
}
