//! What the DMA engine's clients ask for, and what they are told.

use tidewire_spec::record::Code;
use tidewire_spec::rings::INDEX_BITS;
use tidewire_spec::rings::signals::{Completion, Descriptor, Key};
use tidewire_spec::tables::RING_UNIT_BYTES;
use tidewire_spec::tables::signals::RingRow;
use tidewire_spec::{Profile, codes};

use crate::rtl::*;

/// The width of the length of one access: at most a frame.
pub const LENGTH_BITS: usize = 13;
/// The most descriptors in one fetch. No ring has fewer slots.
pub const MAX_BATCH: usize = 8;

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

    /// Where some payload lies in a stream of beats. It starts a new beat, at byte `lane`.
    pub struct Span {
        lane: Sig,
        /// With zero, there are no beats.
        length: Sig,
    }

    /// A read that is over.
    pub struct Loaded {
        status: Sig,
        /// What waits in the client's buffer. The client takes it out even after a failure.
        span: Span,
    }

    /// A write of received payload.
    pub struct Placement {
        /// An earlier stage's verdict. A failure stands, and halts the connection like any other.
        status: Sig,
        /// Its length is that of `payload`, or else zero, which only checks and discards the payload.
        access: Access,
        /// What it takes out of the receive buffer, whatever becomes of it.
        payload: Span,
    }

    /// Where a ring lies: the fields of its `RingRow`.
    pub struct Ring {
        region: Sig,
        offset: Sig,
        log2_slots: Sig,
    }

    /// Reads `count` descriptors from `index` on, which must not pass a multiple of [`MAX_BATCH`].
    ///
    /// A count of zero reads nothing, and yields one successful item with an undefined descriptor.
    pub struct Fetch {
        ring: Ring,
        index: Sig,
        count: Sig,
    }

    /// One descriptor of a fetch. After a failure its contents are undefined.
    pub struct Fetched {
        status: Sig,
        index: Sig,
        descriptor: Descriptor<Sig>,
    }

    /// One word of the card's own RAM.
    pub struct WordAccess {
        /// Its address in words.
        word: Sig,
        /// The bytes to write. With none, it reads.
        strobes: Sig,
        data: Sig,
    }

    /// A completion, and where it goes.
    pub struct Slot {
        /// Without this, nothing is written, but it keeps its place in the order.
        write: Sig,
        ring: Ring,
        index: Sig,
        completion: Completion<Sig>,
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

impl Span {
    /// The widths of the fields. As a value, it is no payload.
    pub fn shape(profile: &Profile) -> Self {
        Span { lane: zero(log2(profile.beat_bytes())), length: zero(LENGTH_BITS) }
    }
}

impl Ring {
    /// The ring that a row describes.
    pub fn of(profile: &Profile, row: RingRow<Sig>) -> Self {
        let region = row.region.low(profile.region_bits());
        Ring { region, offset: row.offset, log2_slots: row.log2_slots }
    }

    /// An access to `count` slots of `slot_bytes` each, from `index` on.
    pub(super) fn access(
        self,
        profile: &Profile,
        slot_bytes: usize,
        index: Sig,
        count: Sig,
    ) -> Access {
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
