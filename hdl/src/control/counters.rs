//! The counters. Each has only its low bits in flip-flops; a sweep carries them into RAM.

use tidewire_spec::counters::Counter;
use tidewire_spec::record::Code;

use crate::context::Context;
use crate::rtl::*;

/// Returns a counter's number and its value, a different one in each cycle.
pub fn counters(cx: &Context) -> [Sig; 2] {
    // Enough for all that can happen in one sweep: a frame takes at least three cycles on a narrow path.
    let low_bits = cx.profile.by_width(5, 8);
    module("counters", || {
        let events = cx.take_events();
        let lows = (0..1 << Counter::BITS).map(|number| {
            let sources = events.iter().filter(|(counter, _)| *counter as usize == number);
            let pulses: Vec<_> = sources.map(|&(_, event)| flag("event", event, high())).collect();
            if pulses.is_empty() {
                return zero(low_bits);
            }
            let count = reg("low", low_bits);
            count.next(pulses.into_iter().fold(count.q, Sig::plus));
            count.q
        });
        let lows: Vec<_> = lows.collect();

        let next = counter("next", Counter::BITS, high());
        let (number, low) = (next, pick(next, &lows)).delayed("swept");
        let filled = flag("filled", next.all(), zero(1));
        let totals = Ram::new("totals", zero(32), Counter::ALL.len()).in_lut_ram();
        let exists = number.lt(Counter::ALL.len());
        let old = totals.read(high(), next).when(exists & flag("was_filled", filled, high()));
        let total = cat([low, old.above(low_bits).plus(low.lt(old.low(low_bits)))]);
        totals.write(exists, number, total);
        [number, total]
    })
}
