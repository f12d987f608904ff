//! What a channel needs of the device under it.

use std::net::SocketAddrV4;
use std::ops::DerefMut;
use std::time::Duration;

use crate::{Failure, Options, RemoteBuffer, Result};

/// The most WRITEs of its peer's word that a link has on their way, beside its messages.
pub(crate) const WRITES: usize = 32;

/// Something that channels run on.
pub trait Device {
    /// One reliable connection.
    type Link: Link;
    /// A port on which it listens.
    type Port;

    /// Starts to listen.
    fn open_port(&self, port: u16) -> Result<Self::Port>;

    /// A link for the next request, unless none comes within `timeout`, and that request's private data.
    /// The link holds `depth` messages each way.
    fn next_request(
        &self,
        port: &Self::Port,
        depth: usize,
        timeout: Duration,
    ) -> Result<(Self::Link, Vec<u8>)>;

    /// Such a link, on its way to `peer`.
    fn reach(&self, peer: SocketAddrV4, depth: usize) -> Result<Self::Link>;
}

/// What has happened on a link.
pub enum News<B> {
    /// A message is in the peer's memory.
    Sent(B),
    /// One has arrived, and the buffer has its length.
    Received(B),
    /// Nothing more will happen.
    Ended(Failure),
}

/// A reliable connection, with a word that its peer can WRITE.
pub trait Link: Sized {
    /// Registered memory, which reads as a slice of its length.
    type Buffer: DerefMut<Target = [u8]>;

    /// Zeroed buffers.
    fn buffers(&self, count: usize, bytes: usize) -> Result<Vec<Self::Buffer>>;

    /// Sets a buffer's length, within the size that it was made with.
    fn set_len(buffer: &mut Self::Buffer, length: usize);

    /// Where its word is.
    fn word_place(&self) -> RemoteBuffer;

    /// What that holds.
    fn word(&self) -> u32;

    /// Whether its device has flows, and resends by the round trip that it measures.
    fn has_flows(&self) -> bool {
        false
    }

    /// Whether one of them is free.
    fn has_free_flow(&self) -> bool {
        false
    }

    /// Asks for the connection, or accepts the request for it.
    fn open(&mut self, options: &Options, private_data: &[u8]) -> Result<()>;

    /// After asking: waits for the peer's private data.
    fn established(&mut self, timeout: Duration) -> Result<Vec<u8>>;

    /// Offers a buffer for a message. If the link has ended, that shows in its news.
    /// Unless it is `urgent`, the device need not hear of it until the next WRITE.
    fn receive(&mut self, buffer: Self::Buffer, urgent: bool);

    /// Sends a buffer, likewise. An `expected` one takes a free flow.
    fn send(&mut self, buffer: Self::Buffer, expected: bool);

    /// WRITEs a word, or no bytes. Returns false if it has no room now.
    fn write(&mut self, word: Option<(RemoteBuffer, u32)>) -> bool;

    /// The next thing that has happened.
    fn news(&mut self) -> Option<News<Self::Buffer>>;

    /// Ends it, and tells the peer.
    fn close(&mut self);

    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    /// Returns once any of `links` may have news, or after `timeout`.
    fn sleep(links: &[&Self], timeout: Duration);
}
