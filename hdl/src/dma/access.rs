//! What the DMA engine's clients ask for, and what they are told.

use tidewire_spec::record::Code;
use tidewire_spec::rings::INDEX_BITS;
use tidewire_spec::rings::signals::{Descriptor, Key};
use tidewire_spec::tables::RING_UNIT_BYTES;
use tidewire_spec::tables::signals::RingRow;
use tidewire_spec::{Profile, codes};

use crate::rtl::*;

/// The width of the length of one access: at most a frame.
pub const LENGTH_BITS: usize = 13;

codes! {
    /// On whose behalf memory is reached, and so which right it takes.
    Purpose: 3 bits {
        /// Nothing is checked or moved. It keeps its place in the order, and succeeds.
        Nothing = 0,
        /// A ring. Of the key only the region counts, and the connection does not count at all.
        Ring = 1,
        /// The payload of our own request. Any region of the connection's domain may be read.
        LocalRead = 2,
        /// A received message or READ response.
        LocalWrite = 3,
        /// A peer's READ.
        RemoteRead = 4,
        /// A peer's WRITE.
        RemoteWrite = 5,
        /// A peer's atomic, which must be aligned.
        RemoteAtomic = 6,
        /// A list or inline data, in a region for rings that has the connection's domain.
        Attachment = 7,
    }
}

bundle! {
    /// Moves bytes `offset..offset + length` of the buffer of `total` bytes at `address`.
    ///
    /// The whole buffer is checked each time, so that a bad message fails before its first byte
    /// moves. An empty buffer needs no valid key.
    pub struct Access {
        purpose: Sig,
        connection: Sig,
        key: Sig,
        address: Sig,
        total: Sig,
        offset: Sig,
        length: Sig,
        /// These must be the buffer's last bytes.
        at_end: Sig,
    }

    /// Where some payload lies in a stream of beats. It starts at byte `lane` of a beat.
    pub struct Span {
        lane: Sig,
        /// With zero, there are no beats.
        length: Sig,
        /// More of the same payload follows, from the next byte.
        continued: Sig,
    }

    /// Whether an address and key name a list of pieces, and what its descriptor says of that.
    pub struct List {
        used: Sig,
        more_chunks: Sig,
        generation: Sig,
    }

    /// Moves all or part of a packet's payload between memory and the card's buffer.
    pub struct Transfer {
        /// An earlier stage's verdict. A failure stands, and if it is a write's, halts the connection.
        status: Sig,
        /// Its length is that of `payload`. A write's may be zero: then it only checks and discards.
        access: Access,
        list: List,
        /// What it puts in the send buffer or takes from the receive buffer, whatever becomes of it.
        payload: Span,
        /// It is the packet's last part. Only that gets a result: the first failure of them all.
        last: Sig,
    }

    /// Where a ring lies: the fields of its `RingRow`.
    pub struct Ring {
        region: Sig,
        offset: Sig,
        log2_slots: Sig,
    }

    /// Reads a descriptor. If it is not `wanted`, that succeeds, and the descriptor is undefined.
    pub struct Fetch {
        ring: Ring,
        index: Sig,
        wanted: Sig,
    }

    /// One word of the card's own RAM.
    pub struct WordAccess {
        /// Its address in words.
        word: Sig,
        /// The bytes to write. With none, it reads.
        strobes: Sig,
        data: Sig,
    }

}

impl Access {
    /// The widths of the fields. As a value, it is an access that does nothing.
    pub fn shape(profile: &Profile) -> Self {
        Access {
            purpose: zero(Purpose::BITS),
            connection: zero(profile.connection_bits()),
            key: zero(32),
            address: zero(64),
            total: zero(32),
            offset: zero(32),
            length: zero(LENGTH_BITS),
            at_end: low(),
        }
    }
}

impl List {
    /// That of a descriptor.
    pub fn of(descriptor: Descriptor<Sig>) -> Self {
        let Descriptor { listed, more_chunks, generation, .. } = descriptor;
        List { used: listed, more_chunks, generation }
    }
}

impl Span {
    /// The widths of the fields. As a value, it is no payload.
    pub fn shape(profile: &Profile) -> Self {
        Span { lane: zero(log2(profile.beat_bytes())), length: zero(LENGTH_BITS), continued: low() }
    }

    /// Its first `length` bytes, and the rest.
    pub fn split(self, length: Sig) -> (Span, Span) {
        let rest = Span {
            lane: self.lane + length.low(self.lane.width()),
            length: self.length - length,
            ..self
        };
        (Span { length, continued: self.continued | length.ne(self.length), ..self }, rest)
    }
}

impl Ring {
    /// The ring that a row describes.
    pub fn of(profile: &Profile, row: RingRow<Sig>) -> Self {
        let region = row.region.low(profile.region_bits());
        Ring { region, offset: row.offset, log2_slots: row.log2_slots }
    }

    /// An access to `count` slots of `slot_bytes` each, from `index` on.
    pub fn access(self, profile: &Profile, slot_bytes: usize, index: Sig, count: Sig) -> Access {
        let start = cat([zero(log2(RING_UNIT_BYTES)), self.offset]);
        let slot = index & self.log2_slots.mask_below(INDEX_BITS);
        let bytes = |slots| cat([zero(log2(slot_bytes)), slots]);
        Access {
            purpose: code(Purpose::Ring),
            key: encode(Key { region: self.region.zext(12), ..blank() }),
            address: (start | bytes(slot).zext(start.width())).zext(64),
            total: bytes(count).zext(32),
            length: bytes(count).zext(LENGTH_BITS),
            ..Access::shape(profile)
        }
    }
}
