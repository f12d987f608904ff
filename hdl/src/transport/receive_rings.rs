//! Hands out the descriptors of receive rings, which connections may share.

use tidewire_spec::counters::Counter;
use tidewire_spec::rings::INDEX_BITS;
use tidewire_spec::rings::signals::Doorbell;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RingRow;

use crate::context::Context;
use crate::dma::Ring;
use crate::rtl::*;
use crate::stream::Stream;
use crate::table::{Mirror, Store};

/// One ring, as read for one packet.
pub struct ReceiveRing {
    /// A read may start: firmware is not waiting to write.
    pub available: Sig,
    /// A pulse reads the ring with this number.
    pub read: Wire<(Sig, Sig)>,
    /// Pulses when the fields below stand.
    pub loaded: Sig,
    /// Where it lies.
    pub ring: Ring,
    /// Its next descriptor.
    pub index: Sig,
    /// That descriptor has been posted.
    pub has_buffer: Sig,
    /// In a context: the index after the last free slot of eager memory.
    pub eager_end: Sig,
    /// A pulse takes it.
    pub take: Wire,
    /// Keeps firmware out, from before the read until the descriptor is taken.
    pub locked: Wire,
}

/// The table of rings, whose tails follow `doorbells`.
pub fn receive_rings(cx: &Context, doorbells: Stream<Doorbell<Sig>>) -> ReceiveRing {
    let (profile, bits) = (&cx.profile, cx.profile.connection_bits());
    module("rings", || {
        let store: Store<RingRow<Sig>, Sig> =
            Store::new(cx, Table::ReceiveRing, profile.connections, bits, zero(INDEX_BITS));
        let tails = Mirror::new("tails", zero(INDEX_BITS), profile.connections);
        let (rung, bell) = (doorbells.take(!store.renewed.0), doorbells.data);
        let exists = bell.ring.lt(store.rows_in_use.zext(bell.ring.width()));
        let eager_ends = Mirror::new("eager_ends", zero(INDEX_BITS), profile.connections);
        for (mirror, chosen) in [(tails, !bell.alternate), (eager_ends, bell.alternate)] {
            mirror.show(rung & exists & chosen, bell.ring.low(bits), bell.index, store.renewed);
        }
        cx.count(Counter::BadDoorbells, rung & !exists);

        let (row, take) = (store.row, wire("take", 1));
        store.write.drive((take.q, row.state + 1));
        ReceiveRing {
            available: store.available,
            read: store.read,
            loaded: store.loaded,
            ring: Ring::of(profile, row.settings),
            index: row.state,
            has_buffer: row.in_use & row.settings.valid & row.state.ne(tails.read(store.read.q)),
            eager_end: eager_ends.read(store.read.q),
            take,
            locked: store.locked,
        }
    })
}
