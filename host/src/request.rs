//! What goes into a connection, and what comes out of its completion queue.

use std::fmt;

use crate::{Buffer, Error, RemoteBuffer, Status};

/// What a request does with its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Sends it to the peer's next receive buffer.
    Send,
    /// Writes it to the peer's memory.
    Write(RemoteBuffer),
    /// Fills it from the peer's memory.
    Read(RemoteBuffer),
    /// Fills it, up to its capacity, with the peer's next message.
    Receive,
}

/// One piece of work for a connection.
#[derive(Debug)]
pub struct Request {
    /// What to do.
    pub work: Work,
    /// With what.
    pub buffer: Buffer,
    /// Any number, which the completion repeats.
    pub id: u64,
}

impl Request {
    /// A request whose `id` is zero.
    pub fn new(work: Work, buffer: Buffer) -> Self {
        Request { work, buffer, id: 0 }
    }
}

/// A request that is over. Each request gets exactly one.
#[derive(Debug)]
pub struct Completion {
    /// The request's `id`.
    pub id: u64,
    /// The request's work.
    pub work: Work,
    /// The request's buffer. After a receive, its length is the message's.
    pub buffer: Buffer,
    /// How it ended. Any failure also ends the connection.
    pub result: Result<(), Failure>,
}

/// A request that a connection did not take.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Rejected {
    /// Why.
    pub error: Error,
    /// The request, as it was.
    pub request: Request,
}

impl From<Rejected> for Error {
    fn from(rejected: Rejected) -> Error {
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
            Status::LocalLength => "the message does not fit its buffer",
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
            Status::BadResponse => {
                "the peer's response does not match the request; do the MTUs differ?"
            }
        })
    }
}
