//! What goes into a connection, and what comes out of its completion queue.

use std::fmt;

use tidewire_spec::record::Record;
use tidewire_spec::rings::{self, Descriptor, Operation};

use crate::{Buffer, Destination, Error, RemoteBuffer, Status};

/// What a request does with its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Sends it to the peer's next receive buffer.
    Send,
    /// The same on a flow, so that only its lost packets go again. Both ends must be Tidewire cards
    /// with one [`job_key`](crate::Options::job_key). Later WRITEs may land before it.
    Expected,
    /// Sends it as a datagram, of at most the MTU.
    SendTo(Destination),
    /// Writes it to the peer's memory.
    Write(RemoteBuffer),
    /// Fills it from the peer's memory.
    Read(RemoteBuffer),
    /// Replaces the peer's aligned 64-bit word by `new` if it equals `expected`. The buffer, of 8
    /// bytes, gets the old word: see [`Completion::original`].
    CompareSwap {
        /// The word.
        remote: RemoteBuffer,
        /// What it must hold.
        expected: u64,
        /// What it gets.
        new: u64,
    },
    /// Adds to such a word, and likewise returns the old one.
    FetchAdd(RemoteBuffer, u64),
    /// Fills it, up to its capacity, with the next message. A datagram follows 40 bytes of GRH.
    Receive,
}

/// The finer points of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// A word for the receiver's completion. A WRITE that has one uses up a receive request.
    pub immediate: Option<u32>,
    /// Wake the receiver even if it waits only for solicited messages.
    pub solicited: bool,
    /// Start only once every earlier READ and atomic has filled its buffer.
    pub fence: bool,
    /// The card need not report its success. Its completion may then wait for a later request's.
    pub unsignalled: bool,
}

/// One piece of work for a connection.
#[derive(Debug)]
pub struct Request {
    /// What to do.
    pub work: Work,
    /// With what.
    pub buffer: Buffer,
    /// Up to seven more buffers, which follow the first in one message.
    pub more: Vec<Buffer>,
    /// Any number, which the completion repeats.
    pub id: u64,
    /// How.
    pub flags: Flags,
}

impl Request {
    /// A request with one buffer and no flags, whose `id` is zero.
    pub fn new(work: Work, buffer: Buffer) -> Self {
        Request { work, buffer, more: vec![], id: 0, flags: Flags::default() }
    }

    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        std::iter::once(&self.buffer).chain(&self.more)
    }

    pub(crate) fn buffers_mut(&mut self) -> impl Iterator<Item = &mut Buffer> {
        std::iter::once(&mut self.buffer).chain(&mut self.more)
    }

    pub(crate) fn finish(
        mut self,
        qpn: u32,
        status: Status,
        received: Option<Received>,
    ) -> Completion {
        self.buffers().for_each(Buffer::take_back);
        if let Some(Received { length, written, .. }) = received {
            let mut left = if written { 0 } else { length };
            for buffer in self.buffers_mut() {
                buffer.set_len(left.min(buffer.capacity()));
                left -= buffer.len();
            }
        }
        let result = if status == Status::Ok { Ok(()) } else { Err(Failure(status)) };
        Completion {
            id: self.id,
            work: self.work,
            buffer: self.buffer,
            more: self.more,
            result,
            qpn,
            received,
        }
    }
}

impl Work {
    /// A descriptor for this work on the buffer that `local` names.
    pub(crate) fn describe(self, flags: Flags, local: Descriptor) -> Descriptor {
        let Flags { immediate, solicited, fence, .. } = flags;
        let local = Descriptor {
            has_immediate: immediate.is_some(),
            immediate: immediate.unwrap_or(0),
            solicited,
            fence,
            ..local
        };
        let on = |operation, remote: RemoteBuffer| Descriptor {
            operation,
            rkey: remote.key,
            remote_address: remote.address,
            ..local
        };
        match self {
            Work::Send | Work::Receive => Descriptor { operation: Operation::Send, ..local },
            Work::Expected => Descriptor { operation: Operation::Expected, ..local },
            Work::SendTo(Destination { path, qpn, qkey }) => {
                let [low, high] = rings::Destination { qpn, path }.to_words().map(u64::from);
                Descriptor {
                    operation: Operation::Send,
                    rkey: qkey,
                    compare: high << 32 | low,
                    ..local
                }
            }
            Work::Write(remote) => on(Operation::Write, remote),
            Work::Read(remote) => on(Operation::Read, remote),
            Work::CompareSwap { remote, expected, new } => {
                Descriptor { operand: new, compare: expected, ..on(Operation::CompareSwap, remote) }
            }
            Work::FetchAdd(remote, operand) => {
                Descriptor { operand, ..on(Operation::FetchAdd, remote) }
            }
        }
    }
}

/// What is known of a message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// Its length. A datagram's includes the GRH.
    pub length: usize,
    /// The sender's immediate word.
    pub immediate: Option<u32>,
    /// It was a WRITE, which has left the buffers empty.
    pub written: bool,
    /// The sender asked for a wake-up.
    pub solicited: bool,
    /// The queue pair that sent it, if it is a datagram.
    pub source_qpn: Option<u32>,
}

/// A request that is over. Each request gets exactly one.
#[derive(Debug)]
pub struct Completion {
    /// The request's `id`.
    pub id: u64,
    /// The request's work.
    pub work: Work,
    /// The request's buffer. After a receive, its length is what it holds.
    pub buffer: Buffer,
    /// The request's other buffers, likewise.
    pub more: Vec<Buffer>,
    /// How it ended. Any failure also ends the connection, but for a datagram that was too long.
    pub result: Result<(), Failure>,
    /// The connection's queue pair number.
    pub qpn: u32,
    /// After a receive that succeeded.
    pub received: Option<Received>,
}

impl Completion {
    /// The word that an atomic found, if it succeeded.
    pub fn original(&self) -> Option<u64> {
        let is_atomic = matches!(self.work, Work::CompareSwap { .. } | Work::FetchAdd(..));
        self.buffer
            .first_chunk()
            .filter(|_| is_atomic && self.result.is_ok())
            .map(|&word| u64::from_be_bytes(word))
    }
}

/// A request that was not taken.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Rejected<T: fmt::Debug = Request> {
    /// Why.
    pub error: Error,
    /// The request, as it was.
    pub request: Box<T>,
}

impl<T: fmt::Debug> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Error {
        rejected.error
    }
}

/// Why a request or a connection failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Failure(pub Status);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            Status::Ok => "no failure",
            Status::LocalProtection => "the buffer is not registered for this use",
            Status::LocalLength => "the message does not fit its buffer, or the packet the link",
            Status::MemoryError => "memory replied to the card with an error",
            Status::BadDescriptor => "the card did not understand the request",
            Status::Flushed => "the connection ended first",
            Status::RemoteAccess => {
                "remote access error: wrong key, missing rights or out of bounds"
            }
            Status::InvalidRequest => {
                "invalid request: too long for the receive buffer, or the MTUs differ"
            }
            Status::RemoteOperation => "the peer could not carry out the request",
            Status::RetriesExceeded => "retries exceeded: the peer does not answer",
            Status::RnrRetriesExceeded => "RNR retries exceeded: the peer has no receive buffer",
            Status::Closed => "the connection has been closed",
            Status::Stale => "the card found a stale descriptor",
            Status::Unended => "the card found a list with no first or last piece",
            Status::BadResponse => {
                "the peer's response does not match the request; do the MTUs differ?"
            }
        })
    }
}
