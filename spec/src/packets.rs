//! The packet service: frames that the host builds, and the contexts in which frames arrive.
//!
//! A *packet ring* is the send ring of a raw connection. A *context* has a header ring and eager
//! memory, both in one region and both counted in slots of [`SLOT_BYTES`].

use crate::{codes, records};

/// The most packet rings on a card.
pub const PACKET_RINGS: usize = 16;
/// The most pieces that a packet is gathered from.
pub const PACKET_PIECES: usize = 64;
/// The header templates on a card.
pub const TEMPLATES: usize = 32;
/// The longest template.
pub const TEMPLATE_BYTES: usize = 128;
/// The most edits in a packet.
pub const MAX_EDITS: usize = 9;
/// Where the [`Edit`]s lie in a packet's descriptor, in order of their words.
pub const EDITS_AT: usize = 24;
/// What sealing can add to a frame: padding and the ICRC.
pub const SEAL_BYTES: usize = 6;
/// The unit of a context's memory. A shorter frame goes whole into its header slot.
pub const SLOT_BYTES: usize = 128;
/// The UDP ports that can be steered. The first is DHCP's, which the firmware keeps.
pub const STEERED_PORTS: usize = 8;
/// The most lanes.
pub const LANES: usize = 8;
/// The largest weight of a lane.
pub const MAX_WEIGHT: u8 = 64;

/// The size of the status page, which starts with a [`CardStatus`].
pub const STATUS_BYTES: usize = 256;
/// Where the text of the last freeze lies in it, ended by zeros.
pub const REASON_AT: usize = 64;
/// The longest such text.
pub const REASON_BYTES: usize = 64;
/// Where each packet ring's [`RingStatus`] lies in it.
pub const RINGS_AT: usize = 128;

codes! {
    /// Where a packet ring stands.
    RingState: 3 bits {
        /// It does not exist.
        Down = 0,
        /// Firmware is setting it up.
        Starting = 1,
        /// It holds no packet. Only the driver knows this; the card says `Running`.
        Idle = 2,
        /// It sends.
        Running = 3,
        /// A packet has failed, and no more are sent.
        Halting = 4,
        /// The card has let go of its packets.
        Cleaning = 5,
        /// The whole card is frozen.
        Frozen = 6,
    }
}

records! {
    /// What becomes of a packet's header. It takes the place of its descriptor's `rkey`.
    Recipe: 1 words {
        /// The template to save or to use.
        template: u8 = 0..5,
        /// The frame's first 128 bytes become that template.
        saves: bool = 5..6,
        /// The frame starts with that template, and goes on with the buffer.
        uses: bool = 6..7,
        /// The card sets the IPv4 length and checksum, and the UDP length, in such a header.
        sets_lengths: bool = 7..8,
        /// How much of the template is used, less one byte.
        last_byte: u8 = 8..15,
        /// How many edits there are.
        edits: u8 = 16..20,
    }

    /// Replaces a run of bits in a template's copy.
    Edit: 1 words {
        /// The new bits.
        value: u16 = 0..16,
        /// The big-endian 32-bit word of the header that holds them.
        word: u8 = 16..21,
        /// The lowest of them.
        start: u8 = 21..26,
        /// How many, less one.
        more: u8 = 26..30,
    }

    /// The start of the status page.
    CardStatus: 2 words {
        /// The card does no DMA.
        frozen: bool = 0..1,
        /// The PHY has a link.
        link_up: bool = 8..9,
        /// How often it has frozen. It wraps.
        freezes: u16 = 16..32,
        /// Its IPv4 address, or zero.
        ip: u32 = 32..64,
    }

    /// One packet ring, on the status page.
    RingStatus: 2 words {
        /// Where it stands.
        state: RingState = 0..3,
        /// How often it has started again, empty and from index 0. The low bit is its epoch.
        restarts: u16 = 16..32,
    }
}
