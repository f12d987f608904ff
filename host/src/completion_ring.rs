//! A completion ring on the card, and how far the driver has read it.

use std::cell::Cell;
use std::rc::Rc;

use tidewire_spec::commands::Command;
use tidewire_spec::registers::HostRegister;
use tidewire_spec::rings::{Completion, Doorbell};

use crate::Result;
use crate::ring::{Ring, RingSpace};

/// The card hears how far the ring has been read once in so many completions.
const DOORBELL_INTERVAL: u16 = 32;

pub(crate) struct CompletionRing {
    space: Rc<RingSpace>,
    pub number: u16,
    ring: Ring<Completion>,
    head: Cell<u16>,
}

impl CompletionRing {
    /// It does not overrun while at most `capacity` completions are unread.
    pub fn new(space: &Rc<RingSpace>, capacity: usize) -> Result<Self> {
        let ring = Ring::new(space, capacity.saturating_add(DOORBELL_INTERVAL.into()))?;
        let created =
            space.device.create(Command::CreateCompletionRing, ring.row(), "completion queues")?;
        Ok(CompletionRing {
            space: space.clone(),
            number: created.object as u16,
            ring,
            head: Cell::new(0),
        })
    }

    /// Tells the card how far it has been read. Of `arming`, only the flags count.
    pub fn ring_doorbell(&self, arming: Doorbell) {
        let bell = Doorbell { index: self.head.get(), ring: self.number, ..arming };
        self.space.device.write(HostRegister::CompletionDoorbell, bell);
    }

    /// Whether the card has written a completion that has not been read.
    pub fn has_next(&self) -> bool {
        let head = usize::from(self.head.get());
        self.ring.read(head).phase == (head & self.ring.slots == 0)
    }

    pub fn next(&self) -> Option<Completion> {
        // The phase is written last, so the rest is whole only in a read that comes after seeing it.
        let entry = self.has_next().then(|| self.ring.read(self.head.get().into()))?;
        self.head.update(|head| head.wrapping_add(1));
        if self.head.get().is_multiple_of(DOORBELL_INTERVAL) {
            self.ring_doorbell(Doorbell::default());
        }
        Some(entry)
    }
}

impl Drop for CompletionRing {
    fn drop(&mut self) {
        // If this fails, so does every later command, and the ring's memory is never freed or reused.
        self.space.device.destroy(Command::DestroyCompletionRing, self.number.into());
    }
}
