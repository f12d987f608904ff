//! Whole messages between two pools of buffers: in order, exactly once, and without copying.
//!
//! On the wire a channel is a reliable connection whose messages are SENDs, so any verbs program can be
//! the other end. It runs on a [`Card`], or with the `verbs` feature on any Linux RDMA device.

mod buffers;
mod card;
mod device;
mod ends;
mod error;
mod select;
mod setup;
mod stream;

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::Duration;

pub use buffers::{Message, Outgoing};
pub(crate) use device::WRITES;
pub use device::{Device, Link, News};
use ends::Ends;
pub use error::{ChannelError, ChannelResult};
pub use select::{Interest, Selector};
pub use setup::{ChannelListener, ChannelOptions, Dialling};
pub use stream::Stream;

use crate::Card;

/// How long a channel that is dropped waits for its last messages to arrive.
const LINGER: Duration = Duration::from_secs(10);

/// One end of a channel. Dropping it is [`Channel::close`], with a timeout of 10 s.
pub struct Channel<D: Device = Card>(Rc<RefCell<Ends<D::Link>>>);

impl<D: Device> Channel<D> {
    /// The longest message that it sends: the shorter of the two ends' buffers.
    pub fn max_message_bytes(&self) -> usize {
        self.0.borrow().max_message_bytes
    }

    /// Whether the peer is a channel too, and so announces its free buffers. If not, RNR does that job.
    pub fn has_credits(&self) -> bool {
        self.0.borrow().peer.is_some()
    }

    /// Whether a message of `length` goes on a flow if one is free, so that only its lost packets go again.
    pub fn is_for_flow(&self, length: usize) -> bool {
        self.0.borrow().is_for_flow(length)
    }

    fn block_on<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut() -> ChannelResult<T>,
    ) -> ChannelResult<T> {
        let found =
            select::sleep_until(std::slice::from_ref(&self.0), timeout, || match attempt() {
                Err(ChannelError::WouldBlock) => None,
                outcome => Some(outcome),
            });
        found.unwrap_or(Err(ChannelError::TimedOut))
    }

    /// A free buffer, for which the peer has room. It waits for one.
    pub fn take(&self) -> ChannelResult<Outgoing<D>> {
        self.take_timeout(Duration::MAX)
    }

    /// The same, but it waits for at most `timeout`.
    pub fn take_timeout(&self, timeout: Duration) -> ChannelResult<Outgoing<D>> {
        self.block_on(timeout, || self.try_take())
    }

    /// The same, but it returns at once.
    pub fn try_take(&self) -> ChannelResult<Outgoing<D>> {
        let buffer = self.0.borrow_mut().take()?;
        Ok(Outgoing::new(&self.0, buffer))
    }

    /// The same for a task, which a [`Selector`] that holds this channel wakes.
    pub fn poll_take(&self, task: &mut task::Context) -> Poll<ChannelResult<Outgoing<D>>> {
        self.pending(self.try_take(), 1, task)
    }

    /// Copies `data` into a free buffer, and sends that.
    pub fn send(&self, data: &[u8]) -> ChannelResult<()> {
        self.0.borrow().check_length(data.len())?;
        let mut buffer = self.take()?;
        buffer[..data.len()].copy_from_slice(data);
        buffer.send(data.len())
    }

    /// The next message. It waits for one. Those that have arrived come before any error.
    pub fn receive(&self) -> ChannelResult<Message<D>> {
        self.receive_timeout(Duration::MAX)
    }

    /// The same, but it waits for at most `timeout`.
    pub fn receive_timeout(&self, timeout: Duration) -> ChannelResult<Message<D>> {
        self.block_on(timeout, || self.try_receive())
    }

    /// The same, but it returns at once.
    pub fn try_receive(&self) -> ChannelResult<Message<D>> {
        let buffer = self.0.borrow_mut().receive()?;
        Ok(Message::new(&self.0, buffer))
    }

    /// The same for a task, which a [`Selector`] that holds this channel wakes.
    pub fn poll_receive(&self, task: &mut task::Context) -> Poll<ChannelResult<Message<D>>> {
        self.pending(self.try_receive(), 0, task)
    }

    fn pending<T>(
        &self,
        outcome: ChannelResult<T>,
        waker: usize,
        task: &mut task::Context,
    ) -> Poll<ChannelResult<T>> {
        if !matches!(outcome, Err(ChannelError::WouldBlock)) {
            return Poll::Ready(outcome);
        }
        self.0.borrow_mut().wakers[waker] = Some(task.waker().clone());
        Poll::Pending
    }

    /// Waits, for at most `timeout`, until every message that has been sent is in the peer's memory.
    pub fn flush(&self, timeout: Duration) -> ChannelResult<()> {
        self.block_on(timeout, || self.0.borrow_mut().flush())
    }

    /// Flushes it, and then tells the peer that it is closed, whether or not that succeeded.
    pub fn close(self, timeout: Duration) -> ChannelResult<()> {
        let flushed = self.flush(timeout);
        self.0.borrow_mut().close();
        flushed
    }

    /// The channel as a stream of bytes, for `std::io`.
    pub fn into_stream(self) -> Stream<D> {
        Stream::new(self)
    }
}

impl<D: Device> Drop for Channel<D> {
    fn drop(&mut self) {
        _ = self.flush(LINGER);
        self.0.borrow_mut().close();
    }
}
