//! A simulated card for a driver in another process, through a UNIX socket and shared memory.

mod client;
mod server;

use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

pub use client::{RemotePlatform, Role};
use sendfd::SendWithFd;
pub use server::{Handover, Server};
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
        /// Answers with one if the card is now the caller's. Any other caller may only read.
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
    fn send(self, socket: &UnixStream, files: &[RawFd]) -> io::Result<()> {
        socket.send_with_fd(self.to_words().map(u32::to_le_bytes).as_flattened(), files).map(drop)
    }

    fn from_bytes(bytes: &[u8; Call::BYTES]) -> Call {
        Call::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word]))
    }

    fn receive(mut socket: &UnixStream) -> io::Result<Call> {
        let mut bytes = [0; Call::BYTES];
        socket.read_exact(&mut bytes).map(|()| Call::from_bytes(&bytes))
    }
}
