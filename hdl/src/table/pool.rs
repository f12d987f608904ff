//! Hands out the numbers of slots that all connections share.

use crate::rtl::*;
use crate::stream::{Fifo, Stream};

/// The free slots. Both wires must be driven.
#[derive(Clone, Copy)]
pub struct Pool {
    /// A slot is free. It stays so until it is taken.
    pub available: Sig,
    /// That slot.
    pub slot: Sig,
    /// How many are free.
    pub free: Sig,
    /// A pulse takes the slot.
    pub take: Wire,
    /// A pulse gives a slot back.
    pub give: Wire<(Sig, Sig)>,
}

impl Pool {
    /// `slots` slots, all free. They are first handed out in order, so no list needs filling.
    pub fn new(name: &str, slots: usize) -> Self {
        let bits = log2(slots);
        let (take, give) = (wire("take", 1), wire_like("give", (low(), zero(bits))));
        module(name, || {
            let returned = Fifo::new("returned", Stream::new(give.q.0, give.q.1), slots).out;
            let unused = reg("unused", bits + 1);
            let recycling = unused.q.msb();
            unused.load(take.q & !recycling, unused.q + 1);
            returned.ready.drive(take.q & recycling);
            let free = up_down("free", bits + 1, give.q.0, take.q) ^ slots;
            let slot = recycling.mux(returned.data, unused.q.low(bits));
            Pool { available: !recycling | returned.valid, slot, free, take, give }
        })
    }
}
