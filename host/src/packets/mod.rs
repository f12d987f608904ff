//! Frames that the host builds, beside RDMA: the card as an ordinary NIC, or for your own protocols.
//!
//! A [`PacketRing`] sends [`Packet`]s, whose headers the card can make from a [`Template`].
//! [`Fragments`] cuts messages into such packets. A [`Context`] receives. [`LaneMap`] spreads rings over lanes.

mod context;
mod fragments;
mod header;
mod lanes;
mod packet;
mod ring;
mod sender;

pub use context::{Context, ContextOptions, Frame, Steering};
pub use fragments::{ContextAddress, Fragments, Message, Progress};
pub(crate) use header::Templates;
pub use header::{Edit, Header, Template};
pub use lanes::{LaneMap, Lanes};
pub use packet::{Fate, Packet, Sent};
pub use ring::RingOptions;
pub use sender::PacketRing;
pub use tidewire_spec::packets::{LANES, MAX_EDITS, PACKET_PIECES as MAX_BUFFERS, RingState};
pub use tidewire_spec::rings::MAX_FRAME_BYTES;
