//! Whole jobs between two cards, through the driver: what `tidewire sim copy` and `bench` run.
//!
//! One program plays both hosts. It passes connection numbers, keys and free slots between them by
//! hand; only the messages cross the cable.

mod bench;
mod channels;
mod copy;
mod flow;
mod frames;
mod testbed;

pub use bench::{Bench, Progress, bench};
pub use copy::copy;
pub use testbed::{Latency, Report, Testbed};

/// How messages get from card 0's host to card 1's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Card 0 WRITEs them.
    Write,
    /// Card 1 READs them.
    Read,
    /// Card 0 SENDs them.
    Send,
    /// Card 0 sends them on a channel.
    Channel,
    /// Card 1 fetches each, of 8 bytes, with a fetch-and-add. Only for benchmarks.
    Atomic,
    /// Card 0 sends each as a UDP frame, from a packet ring to a context. Only for benchmarks.
    Packet,
}

impl Operation {
    /// The verbs that move any data.
    pub const ALL: [Operation; 3] = [Operation::Write, Operation::Read, Operation::Send];

    /// Whether the receiving card is the one that asks.
    fn is_fetch(self) -> bool {
        matches!(self, Operation::Read | Operation::Atomic)
    }
}
