//! A card that another process has, through a UNIX socket.
//!
//! The server is the card's owner, with [`Card::serve`](crate::Card::serve), or a simulator, which also
//! lends the card out. A [`RemotePlatform`] is the other end of both.

mod client;
mod owner;
mod switchboard;

use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

pub use client::{RemotePlatform, Role};
pub use owner::OwnerSocket;
use sendfd::SendWithFd;
pub use switchboard::{OwnersCall, Switchboard};
use tidewire_spec::record::Record;
use tidewire_spec::{codes, records};

codes! {
    /// What a driver asks. Only some have an answer, which is a `Call` with a value.
    Verb: 8 bits {
        /// Ends a `Wait`, if that has not been answered.
        Cancel = 0,
        /// Answers with the register at `offset`.
        Read = 1,
        /// Writes the value there.
        Write = 2,
        /// Puts the file that comes with it on the bus, and answers with its address, or zero.
        Map = 3,
        /// Takes the memory at that address off the bus.
        Unmap = 4,
        /// Answers when the card interrupts, or after so many nanoseconds.
        Wait = 5,
        /// Answers with the time in nanoseconds.
        Now = 6,
        /// Answers with one if the card is now the caller's. Any other caller may only read, and
        /// write to link management.
        Own = 7,
    }
}

records! {
    /// One message, in either direction.
    Call: 3 words {
        /// What it asks.
        verb: Verb = 0..8,
        /// A register's offset.
        offset: u16 = 16..32,
        /// Its argument, or the answer.
        value: u64 = 32..96,
    }
}

impl Call {
    fn answer(value: u64) -> Call {
        Call { value, ..Default::default() }
    }

    fn send(self, socket: &UnixStream, files: &[RawFd]) -> io::Result<()> {
        socket.send_with_fd(&self.to_le_bytes::<{ Call::BYTES }>(), files).map(drop)
    }

    fn receive(mut socket: &UnixStream) -> io::Result<Call> {
        let mut bytes = [0; Call::BYTES];
        socket.read_exact(&mut bytes).map(|()| Call::from_le_bytes(&bytes))
    }
}
