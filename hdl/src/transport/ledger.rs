//! What the requester and the completer share: each connection's requests that await their acks.
//!
//! They form a linked list, whose tail is always an empty slot. Each connection owns two slots, so it
//! can always have one request outstanding. The rest come from a pool that all share.

use tidewire_spec::Profile;
use tidewire_spec::wire::PSN_BITS;

use crate::rtl::*;
use crate::table::{Mirror, Pool};

/// The requester sees acked PSNs without this many low bits.
pub const COARSE_BITS: usize = 4;
/// The width of a count of a connection's READs.
pub const READ_BITS: usize = 5;

bundle! {
    /// Names a slot. Zero is the first of the connection's own.
    pub struct Link {
        number: Sig,
        shared: Sig,
    }

    /// A request that has been sent, at least in part.
    pub struct Entry {
        /// The PSN after its last.
        end: Sig,
        is_read: Sig,
        signalled: Sig,
        next: Link,
    }

    /// How far the requester has come.
    pub struct Issued {
        /// The low bits of the index after the newest entry.
        entered: Sig,
        /// The PSN after the highest ever sent.
        high: Sig,
        /// It has sent nothing since it was told to go back or to hold.
        silent: Sig,
    }

    /// How far the completer has come.
    pub struct Retired {
        /// The low bits of the oldest entry's index.
        oldest: Sig,
        /// The first PSN that is not acked, without its low bits.
        unacked: Sig,
        reads: Sig,
    }
}

/// The requester writes `entries` and `issued`, and takes from `pool`. The completer does the rest.
pub struct Ledger {
    pub entries: Ram<Entry>,
    pub pool: Pool,
    pub issued: Mirror<Issued>,
    pub retired: Mirror<Retired>,
    /// Pulse when a READ is entered and when one is retired.
    pub reads: [Wire; 2],
    /// The card has as many READs outstanding as a peer like it can hold.
    pub reads_full: Sig,
    /// Pulse when the last response to a READ is on its way to memory, and when it is there.
    pub placing: [Wire; 2],
    /// Pulses when the requester sends.
    pub sent: Wire,
    /// A link, for its widths.
    pub link: Link,
    /// The low bits of an index that suffice to compare two of a connection's.
    pub index_bits: usize,
}

impl Ledger {
    pub fn new(profile: &Profile) -> Self {
        let (slots, rows) = (profile.request_pool, profile.connections);
        assert!(slots >= 2 * rows, "each idle connection may keep one shared slot as its tail");
        let link = Link { number: zero(log2(slots)), shared: low() };
        let index_bits = (log2(slots) + 2).min(16);
        let entry = Entry { end: zero(PSN_BITS), is_read: low(), signalled: low(), next: link };
        let issued = Issued { entered: zero(index_bits), high: zero(PSN_BITS), silent: low() };
        let retired = Retired {
            oldest: zero(index_bits),
            unacked: zero(PSN_BITS - COARSE_BITS),
            reads: zero(READ_BITS),
        };
        let reads = [wire("read_entered", 1), wire("read_retired", 1)];
        Ledger {
            entries: Ram::new("entries", entry, 2 * slots),
            pool: Pool::new("pool", slots),
            issued: Mirror::new("issued", issued, rows),
            retired: Mirror::new("retired", retired, rows),
            reads,
            reads_full: up_down("reads", log2(profile.read_pool) + 1, reads[0].q, reads[1].q).msb(),
            placing: [wire("placing", 1), wire("placed", 1)],
            sent: wire("sent", 1),
            link,
            index_bits,
        }
    }
}

impl Link {
    /// Its address among the entries.
    pub fn address(self, connection: Sig) -> Sig {
        let own = cat([self.number.bit(0), connection]).zext(self.number.width());
        cat([self.shared.mux(self.number, own), self.shared])
    }

    /// One of the connection's own slots that is not this one.
    pub fn other_own(self) -> Link {
        Link { number: (!self.number.bit(0)).zext(self.number.width()), shared: low() }
    }
}
