//! What goes into a packet ring, and what comes out.

use super::Header;
use crate::{Buffer, Failure};

/// One Ethernet frame, without its FCS. The card pads a short one.
#[derive(Debug)]
pub struct Packet {
    /// Its bytes, or those after a template's.
    pub buffer: Buffer,
    /// Up to 63 more buffers, which follow the first.
    pub more: Vec<Buffer>,
    /// What it has to do with a template.
    pub header: Header,
    /// It is RoCE. The card pads it, adds its ICRC, and in our own opcodes stamps the ring's job key.
    pub seal: bool,
    /// The card reports it at once, with an interrupt. Others are reported by the end of their batch.
    pub urgent: bool,
    /// Any number, for its sender's use.
    pub id: u64,
}

impl Packet {
    /// A frame that is sent as it is.
    pub fn new(buffer: Buffer) -> Self {
        Packet { buffer, more: vec![], header: Header::Plain, seal: false, urgent: false, id: 0 }
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &Buffer> + Clone {
        std::iter::once(&self.buffer).chain(&self.more)
    }
}

/// How a packet ended. Only the first kind reaches the wire, and no part of the others does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The card has read it, and sends it.
    Sent,
    /// It has halted its ring.
    Failed(Failure),
    /// It was on the ring when that halted or froze.
    Aborted,
    /// It was on the ring when that was shut down.
    ShutDown,
}

/// A packet that is over. Each gets exactly one, in order.
#[derive(Debug)]
pub struct Sent {
    /// The packet, as it was.
    pub packet: Packet,
    /// How it ended.
    pub fate: Fate,
}
