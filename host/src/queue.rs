//! Completion queues, which give requests' buffers back.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::commands::Command;
use tidewire_spec::registers::Interrupts;
use tidewire_spec::rings::Doorbell;

use crate::completion_ring::CompletionRing;
use crate::connection::OWN_COMPLETIONS;
use crate::outstanding::Requests;
use crate::receives::Receives;
use crate::ring::RingSpace;
use crate::{
    Completion, Connection, Depth, Error, Failure, Options, Result, SharedReceives, State, Status,
};

/// A ring can hold this capacity twice over.
const MOST_FOR_FLOWS: usize = 16_000;

/// Where the requests of any number of connections end. It cannot overflow.
pub struct CompletionQueue(Rc<Queue>);

pub(crate) struct Queue {
    pub space: Rc<RingSpace>,
    /// Its ring has room for two completions of each request, as one on a flow needs.
    pub suits_flows: bool,
    /// What is left of its capacity. A request takes one until it is polled, and a connection two.
    room: Cell<usize>,
    /// By index, the connections that the card still has.
    pub connections: RefCell<Vec<Option<Rc<RefCell<Requests>>>>>,
    pub ring: CompletionRing,
    finished: RefCell<VecDeque<Completion>>,
}

impl CompletionQueue {
    pub(crate) fn new(space: &Rc<RingSpace>, capacity: usize) -> Result<Self> {
        let suits_flows = space.device.sizes.packets && capacity <= MOST_FOR_FLOWS;
        let ring = CompletionRing::new(space, capacity << usize::from(suits_flows))?;
        Ok(CompletionQueue(Rc::new(Queue {
            space: space.clone(),
            room: Cell::new(capacity),
            connections: RefCell::new(vec![None; 1 << space.device.sizes.connections]),
            ring,
            suits_flows,
            finished: RefCell::new(VecDeque::with_capacity(capacity)),
        })))
    }

    /// A connection whose requests end here. It has no peer yet, but can take receive buffers.
    pub fn connection(&self, depth: Depth) -> Result<Connection> {
        Connection::new(&self.0, depth.send, Receives::new(&self.0, depth.receive)?, None)
    }

    /// A queue pair that sends datagrams, and takes those that bring its `qkey`. Of the `options`, only
    /// the MTU and the lane count.
    pub fn datagrams(&self, depth: Depth, options: &Options, qkey: u32) -> Result<Connection> {
        Connection::new(
            &self.0,
            depth.send,
            Receives::new(&self.0, depth.receive)?,
            Some((*options, qkey)),
        )
    }

    /// Room for `depth` receive requests that several of this queue's connections can share.
    pub fn shared_receives(&self, depth: usize) -> Result<SharedReceives> {
        Receives::new(&self.0, depth).map(SharedReceives)
    }

    /// A connection that holds `send_depth` requests of its own, and takes its buffers from `shared`.
    pub fn connection_sharing(
        &self,
        send_depth: usize,
        shared: &SharedReceives,
    ) -> Result<Connection> {
        if !Rc::ptr_eq(shared.queue(), &self.0) {
            return Err(Error::Invalid("the shared receives belong to another completion queue"));
        }
        Connection::new(&self.0, send_depth, shared.0.clone(), None)
    }

    /// The next completion, if there is one. Each connection's sends end in order, as do its receives.
    pub fn poll(&self) -> Option<Completion> {
        let queue = &self.0;
        while queue.finished.borrow().is_empty() && queue.read_one() {}
        let completion = queue.finished.borrow_mut().pop_front()?;
        queue.give_room(1);
        Some(completion)
    }

    /// The next completion, unless none comes within `timeout`. It sleeps until the card interrupts.
    pub fn wait(&self, timeout: Duration) -> Option<Completion> {
        let completion = Interrupts { completion: true, ..Default::default() };
        let poll_or_arm = || {
            let found = self.poll();
            self.0.ring.ring_doorbell(Doorbell { arm: found.is_none(), ..Default::default() });
            found
        };
        self.poll().or_else(|| self.0.space.device.wait_for(completion, timeout, poll_or_arm))
    }

    /// Whether the card has written anything that has not been polled. If not, it interrupts when it does.
    pub(crate) fn has_news_or_arm(&self) -> bool {
        let has_news = self.0.ring.has_next() || !self.0.finished.borrow().is_empty();
        if !has_news {
            self.0.arm();
        }
        has_news
    }

    /// Sleeps until a solicited message arrives or a request fails, or for at most `timeout`. Returns
    /// whether the queue holds such a completion. Others come without an interrupt.
    pub fn wait_solicited(&self, timeout: Duration) -> bool {
        let urgent = |done: &Completion| {
            done.result.is_err() || done.received.is_some_and(|message| message.solicited)
        };
        let device = &self.0.space.device;
        let look = || {
            self.0.ring.ring_doorbell(Doorbell {
                arm: true,
                solicited_only: true,
                ..Default::default()
            });
            // What came too early for that must be in memory before it is looked for.
            device.destroy(Command::Fence, 0);
            self.0.read_all();
            self.0.finished.borrow().iter().any(urgent).then_some(())
        };
        device
            .wait_for(Interrupts { completion: true, ..Default::default() }, timeout, look)
            .is_some()
    }
}

impl Queue {
    pub fn take_room(&self, count: usize) -> Result<()> {
        self.room.get().checked_sub(count).map(|room| self.room.set(room)).ok_or(Error::Full)
    }

    pub fn give_room(&self, count: usize) {
        self.room.update(|room| room + count);
    }

    /// Adds completions for the user to poll.
    pub fn deliver(&self, completions: impl IntoIterator<Item = Completion>) {
        self.finished.borrow_mut().extend(completions);
    }

    /// Has the card interrupt once it has written a completion that has not been read.
    pub fn arm(&self) {
        self.ring.ring_doorbell(Doorbell { arm: true, ..Default::default() });
    }

    /// Reads one of the card's completions, if there is one.
    fn read_one(&self) -> bool {
        let Some(entry) = self.ring.next() else { return false };
        let owner = self.connections.borrow().get(usize::from(entry.connection)).cloned().flatten();
        if let Some(requests) = owner {
            requests.borrow_mut().complete(entry, self);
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
        if std::mem::replace(&mut requests.borrow_mut().closing, true) {
            return;
        }
        let (index, qpn) = (requests.borrow().index, requests.borrow().qpn);
        let released = self.space.device.destroy(Command::DestroyConnection, qpn);
        self.read_all();
        self.connections.borrow_mut()[usize::from(index)] = None;
        self.give_room(OWN_COMPLETIONS);
        if released {
            let receives = requests.borrow_mut().flush(self);
            drop(receives);
        } else {
            // The card may still be writing to the buffers, so they must never be used or freed.
            requests.borrow_mut().state = State::Ended(Failure(Status::Closed));
            _ = ManuallyDrop::new(requests.clone());
        }
    }
}
