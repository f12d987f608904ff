//! A sender's handle on a packet ring, and the line in which senders wait for room.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use tidewire_spec::packets::{PACKET_PIECES, RingState};
use tidewire_spec::registers::Interrupts;

use super::ring::{CardRing, Cargo};
use super::{Packet, RingOptions, Sent};
use crate::error::require;
use crate::{Buffer, Card, Error, Rejected, Result};

/// A sender that has found too little room. That much is kept for it, before any for those behind.
struct Waiter {
    sender: usize,
    slots: usize,
    waker: Option<Waker>,
}

/// One sender on a packet ring. The ring is shut down when its last sender is dropped.
///
/// A packet that fails halts its ring, and those behind it are aborted. The ring then starts again by itself.
pub struct PacketRing {
    pub(super) ring: Rc<RefCell<CardRing>>,
    line: Rc<RefCell<VecDeque<Waiter>>>,
    inbox: Rc<RefCell<VecDeque<Sent>>>,
}

impl Card {
    /// A packet ring. A card has at most 16, and each takes a connection and a completion queue.
    pub fn packet_ring(&self, options: &RingOptions) -> Result<PacketRing> {
        let ring = CardRing::new(&self.rings, options)?;
        let inbox = Rc::new(RefCell::new(VecDeque::with_capacity(ring.depth())));
        Ok(PacketRing { ring: Rc::new(RefCell::new(ring)), line: Rc::default(), inbox })
    }
}

impl PacketRing {
    /// Another sender on the same ring. Each gets its own packets back, and has its own place in line.
    pub fn sender(&self) -> PacketRing {
        PacketRing { ring: self.ring.clone(), line: self.line.clone(), inbox: Rc::default() }
    }

    fn name(&self) -> usize {
        Rc::as_ptr(&self.inbox).addr()
    }

    /// Where the ring stands.
    pub fn state(&self) -> RingState {
        self.reap();
        self.ring.borrow().state()
    }

    /// Ends the packets that are over, and wakes the senders whose turn has come.
    pub(super) fn reap(&self) {
        self.ring.borrow_mut().reap();
        let mut room = self.ring.borrow().room().unwrap_or(usize::MAX);
        for place in 0.. {
            let waker = self.line.borrow_mut().get_mut(place).and_then(|waiter| {
                room = room.checked_sub(waiter.slots)?;
                Some(waiter.waker.take())
            });
            let Some(waker) = waker else { break };
            waker.into_iter().for_each(Waker::wake);
        }
    }

    fn has_room(&self, slots: usize) -> Result<bool> {
        let line = self.line.borrow();
        let ahead: usize = line
            .iter()
            .take_while(|waiter| waiter.sender != self.name())
            .map(|waiter| waiter.slots)
            .sum();
        Ok(self.ring.borrow().room()? >= ahead + slots)
    }

    fn join_line(&self, slots: usize, waker: Option<Waker>) {
        let (mut line, sender) = (self.line.borrow_mut(), self.name());
        match line.iter_mut().find(|waiter| waiter.sender == sender) {
            Some(waiter) => {
                (waiter.slots, waiter.waker) =
                    (slots.max(waiter.slots), waker.or(waiter.waker.take()))
            }
            None => line.push_back(Waiter { sender, slots, waker }),
        }
    }

    /// Gives up this sender's place in line, and the room that was kept for it.
    pub fn leave_line(&mut self) {
        self.line.borrow_mut().retain(|waiter| waiter.sender != self.name());
        self.reap();
    }

    /// Has `describe` fill the next slot, if it is this sender's to take. If not, it gets in line.
    pub(super) fn take_slot(
        &self,
        describe: impl FnOnce(&mut CardRing) -> Result<()>,
    ) -> Result<()> {
        if !matches!(self.has_room(1), Ok(true)) {
            self.reap();
            if !self.has_room(1)? {
                self.join_line(1, None);
                return Err(Error::Full);
            }
        }
        describe(&mut self.ring.borrow_mut())?;
        self.line.borrow_mut().retain_mut(|waiter| {
            waiter.slots -= usize::from(waiter.sender == self.name());
            waiter.slots > 0
        });
        Ok(())
    }

    /// Sends a packet.
    pub fn send(&mut self, packet: Packet) -> Result<(), Rejected<Packet>> {
        self.push(packet).map(|()| self.submit())
    }

    /// Adds a packet to a list, which [`PacketRing::submit`] starts with one doorbell.
    /// After [`Error::Full`], this sender has a place in line.
    pub fn push(&mut self, packet: Packet) -> Result<(), Rejected<Packet>> {
        let device = self.ring.borrow().space.device.clone();
        let described = require(
            packet.more.len() < PACKET_PIECES,
            "a packet is gathered from at most 64 buffers",
        )
        .and_then(|()| {
            require(
                packet.buffers().all(|buffer| buffer.belongs_to(&device)),
                "the buffer belongs to another card",
            )
        })
        .and_then(|()| {
            self.take_slot(|ring| {
                ring.describe(
                    packet.buffers().map(Buffer::lend),
                    &packet.header,
                    [packet.seal, packet.urgent],
                )
            })
        });
        match described {
            Ok(()) => self.ring.borrow_mut().commit(Cargo::Packet(packet, self.inbox.clone())),
            Err(error) => return Err(Rejected { error, request: Box::new(packet) }),
        }
        Ok(())
    }

    /// Starts the packets that have been pushed.
    pub fn submit(&mut self) {
        self.ring.borrow_mut().submit();
    }

    /// This sender's next packet that is over, if there is one.
    pub fn poll(&mut self) -> Option<Sent> {
        if self.inbox.borrow().is_empty() {
            self.reap();
        }
        self.inbox.borrow_mut().pop_front()
    }

    /// Asks for an interrupt as soon as the ring moves.
    pub(crate) fn arm(&self) {
        self.ring.borrow().arm();
    }

    /// Calls `check` until it returns something or `timeout` is over, and sleeps until the ring moves.
    pub(super) fn sleep_until<T>(
        &mut self,
        timeout: Duration,
        mut check: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let device = self.ring.borrow().space.device.clone();
        let interrupts = Interrupts { completion: true, event: true, ..Default::default() };
        check(self).or_else(|| {
            device.wait_for(interrupts, timeout, || {
                let found = check(self);
                if found.is_none() {
                    self.submit();
                    self.arm();
                }
                found
            })
        })
    }

    /// The same as `poll`, but it sleeps for up to `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Option<Sent> {
        self.sleep_until(timeout, Self::poll)
    }

    /// Gets in line for `packets` slots. Once it is ready, they are kept for this sender. Its task is
    /// woken by whichever call on the ring finds that its turn has come.
    pub fn poll_room(&mut self, packets: usize, task: &mut task::Context) -> Poll<Result<()>> {
        require(
            (1..=self.ring.borrow().depth()).contains(&packets),
            "a sender waits for one slot at least, and at most the whole ring",
        )?;
        self.reap();
        let ready = self.has_room(packets)?;
        self.join_line(packets, (!ready).then(|| task.waker().clone()));
        if ready { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// The same, but it sleeps for up to `timeout`. If that passes, the sender leaves the line.
    pub fn wait_for_room(&mut self, packets: usize, timeout: Duration) -> Result<()> {
        let look = |sender: &mut Self| match sender
            .poll_room(packets, &mut task::Context::from_waker(Waker::noop()))
        {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        };
        self.sleep_until(timeout, look)
            .unwrap_or(Err(Error::TimedOut))
            .inspect_err(|_| self.leave_line())
    }

    /// Takes the ring off the card, for all its senders. They can still poll for their packets.
    pub fn shut_down(&mut self) {
        self.ring.borrow_mut().shut_down();
        self.reap();
    }
}

impl Drop for PacketRing {
    fn drop(&mut self) {
        self.leave_line();
    }
}
