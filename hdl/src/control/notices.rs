//! Tells firmware which rows something has happened to. Repeats merge, so none is ever lost.
//!
//! Each row has a bit in RAM. After a bit is set, a scan goes round them all, and waits at each that it finds.

use tidewire_spec::registers::signals::Notice;

use crate::context::Context;
use crate::rtl::*;

/// Notes `row` at each `pulse`. Returns a notice, which stands until a pulse on `take`.
pub fn notices(cx: &Context, (pulse, row): (Sig, Sig), take: Sig) -> Notice<Sig> {
    let rows = 1 << row.width();
    module("notices", || {
        let (pulse, row) = (flag("happened", pulse, high()), row.delayed("row"));
        let (scanned, found) = (reg("scanned", row.width()), reg("found", 1));
        let (left, wiping) =
            (reg_reset("left", lit(row.width() + 1, rows)), reg_reset("wiping", high()));
        let bits = Ram::new("bits", low(), rows);
        let is_set = bits.read_now(scanned.q) & !wiping.q;

        // The first lap after reset clears the RAM. A bit is cleared as it is found, so a repeat comes again.
        let steps = left.q.any() & !found.q & !pulse;
        bits.write(pulse | steps, pulse.mux(row, scanned.q), pulse);
        found.next((steps & is_set) | (found.q & !take));
        scanned.load(steps, scanned.q + 1);
        left.load(steps, left.q - 1);
        left.load(pulse, lit(row.width() + 1, rows));
        wiping.clear(left.q.is_zero());
        cx.busy(steps);
        Notice { row: scanned.q.sampled("notice", steps).zext(12), valid: found.q }
    })
}
