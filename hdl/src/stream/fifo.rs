//! Queues in RAM.

use tidewire_spec::Profile;

use super::Stream;
use crate::rtl::*;

/// The reading end of a queue.
#[derive(Clone, Copy)]
pub struct Fifo<T> {
    /// The oldest item.
    pub out: Stream<T>,
    /// How many items wait behind it.
    pub behind: Sig,
}

impl<T: Bundle> Fifo<T> {
    /// Room for `depth` items, a power of two, and one more at the output.
    ///
    /// Latency two cycles, one item a cycle. `ready` upstream does not depend on `ready` downstream.
    #[track_caller]
    pub fn new(name: &str, source: Stream<T>, depth: usize) -> Self {
        let bits = log2(depth);
        module(name, || {
            let (push, pop) = (wire("push", 1), wire("pop", 1));
            let behind = up_down("behind", bits + 1, push.q, pop.q);
            push.drive(source.take(!behind.msb()));
            let slots = Ram::new("slots", source.data, depth);
            slots.write(push.q, counter("tail", bits, push.q), source.data);

            let (out, popping) = read_out(slots, behind.any(), counter("head", bits, pop.q));
            pop.drive(popping);
            Fifo { out, behind }
        })
    }
}

/// Offers the slot at `head` while one is `waiting`. Also returns when `head` must move on.
pub fn read_out<T: Bundle>(slots: Ram<T>, waiting: Sig, head: Sig) -> (Stream<T>, Sig) {
    let (full, ready) = (reg("valid", 1), wire("ready", 1));
    let advance = !full.q | ready.q;
    full.load(advance, waiting);
    let pop = advance & waiting;
    (Stream { valid: full.q, ready, data: slots.read(pop, head) }, pop)
}

impl<T: Bundle> Stream<T> {
    /// Passes through a [`Fifo`].
    #[track_caller]
    pub fn fifo(self, name: &str, depth: usize) -> Self {
        Fifo::new(name, self, depth).out
    }

    /// Holds at least `depth` per-packet records in the way that costs `profile` least.
    ///
    /// A few wait in a chain of flip-flops, and move every other cycle. More go in RAM, which a
    /// narrow profile fills a word at a time.
    #[track_caller]
    pub fn queue(self, name: &str, profile: &Profile, depth: usize) -> Self {
        if depth <= 4 {
            return module(name, || (0..depth).fold(self, |stream, _| stream.half("slot")));
        }
        let packed = self.map(Bundle::pack);
        let words = packed.data.width().div_ceil(profile.table_word_bits());
        if words <= 1 {
            return self.fifo(name, depth.next_power_of_two());
        }
        module(name, || {
            let stored = packed.into_words(profile.table_word_bits());
            let stored = stored.fifo("words", (depth * words).next_power_of_two());
            stored.gather_words(words).map(|packed| self.data.unpack(packed))
        })
    }
}
