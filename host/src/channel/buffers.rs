//! The buffers that a channel lends. Each goes back exactly once, by being sent or dropped.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use super::{ChannelResult, Device, Ends, Link};
use crate::Card;

type Shared<D> = Rc<RefCell<Ends<<D as Device>::Link>>>;
type Buffer<D> = <<D as Device>::Link as Link>::Buffer;

const HELD: &str = "it holds its buffer until it goes";

/// A free buffer, to fill and send. It still holds an earlier message. Dropping it sends nothing.
pub struct Outgoing<D: Device = Card>(Shared<D>, Option<Buffer<D>>);

/// A message that has arrived. Dropping it gives its buffer back to the peer.
pub struct Message<D: Device = Card>(Shared<D>, Option<Buffer<D>>);

impl<D: Device> Outgoing<D> {
    pub(super) fn new(ends: &Shared<D>, buffer: Buffer<D>) -> Self {
        Outgoing(ends.clone(), Some(buffer))
    }

    /// Sends its first `length` bytes. It never waits.
    pub fn send(mut self, length: usize) -> ChannelResult<()> {
        let buffer = self.1.take().expect(HELD);
        self.0.borrow_mut().send(buffer, length)
    }
}

impl<D: Device> Message<D> {
    pub(super) fn new(ends: &Shared<D>, buffer: Buffer<D>) -> Self {
        Message(ends.clone(), Some(buffer))
    }
}

impl<D: Device> Deref for Outgoing<D> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.1.as_deref().expect(HELD)
    }
}

impl<D: Device> DerefMut for Outgoing<D> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.1.as_deref_mut().expect(HELD)
    }
}

impl<D: Device> Deref for Message<D> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.1.as_deref().expect(HELD)
    }
}

impl<D: Device> Drop for Outgoing<D> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|buffer| self.0.borrow_mut().put_back(buffer));
    }
}

impl<D: Device> Drop for Message<D> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|buffer| self.0.borrow_mut().give_back(buffer));
    }
}

impl<D: Device> fmt::Debug for Outgoing<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Outgoing({} bytes)", self.len())
    }
}

impl<D: Device> fmt::Debug for Message<D> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Message({} bytes)", self.len())
    }
}
