//! Why a call on a channel failed.

use std::io;

/// The result of a call on a channel.
pub type ChannelResult<T> = Result<T, ChannelError>;

/// Why a call on a channel failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelError {
    /// The time to wait is over.
    #[error("timed out")]
    TimedOut,
    /// The call would have had to wait.
    #[error("the call would block")]
    WouldBlock,
    /// A message is longer than the channel takes.
    #[error("a message of {length} bytes is too large: this channel takes {most}")]
    TooLarge {
        /// Its length.
        length: usize,
        /// The longest that fits.
        most: usize,
    },
    /// The peer has closed the channel.
    #[error("closed by the peer")]
    Closed,
    /// The peer no longer answers.
    #[error("link lost: the peer does not answer")]
    LinkLost,
    /// The device has failed, or the connection could not be made.
    #[error(transparent)]
    Device(crate::Error),
}

impl From<crate::Error> for ChannelError {
    fn from(error: crate::Error) -> Self {
        use crate::{Error, Failure, Status};
        match error {
            Error::TimedOut => ChannelError::TimedOut,
            Error::Failed(Failure(Status::Closed | Status::Flushed)) => ChannelError::Closed,
            Error::Failed(Failure(Status::RetriesExceeded)) => ChannelError::LinkLost,
            error => ChannelError::Device(error),
        }
    }
}

impl From<ChannelError> for io::Error {
    fn from(error: ChannelError) -> Self {
        let kind = match error {
            ChannelError::TimedOut => io::ErrorKind::TimedOut,
            ChannelError::WouldBlock => io::ErrorKind::WouldBlock,
            ChannelError::TooLarge { .. } => io::ErrorKind::InvalidInput,
            ChannelError::Closed => io::ErrorKind::BrokenPipe,
            ChannelError::LinkLost => io::ErrorKind::ConnectionAborted,
            ChannelError::Device(_) => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}
