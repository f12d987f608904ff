//! The one time base, and what a simulator needs to skip the time in which nothing happens.

use crate::context::{Context, TIME_BITS};
use crate::rtl::*;
use crate::stream::position;

/// The card is idle once nothing has been busy for 2^this cycles.
const QUIET_LOG2: usize = 6;

/// Counts microseconds, and `skipped` more in each cycle.
pub fn time_base(cx: &Context, skipped: Sig) {
    module("clock", || {
        let (_, tick) = position(cx.profile.clock_mhz, high());
        let now = reg("now", TIME_BITS);
        now.next((now.q + skipped).plus(tick));
        cx.now.drive(now.q);
    });
}

/// Shows a simulator when the card is idle, and the transport's and the firmware's `timers`: whether
/// each runs, and its end. Returns the microseconds that the simulator skips.
pub fn skipping(cx: &Context, timers: [(Sig, Sig); 3]) -> Sig {
    output("now_us", cx.now.q);
    for (name, (running, end)) in ["timer", "pacer", "alarm"].into_iter().zip(timers) {
        output(&format!("{name}_set"), running);
        output(&format!("{name}_us"), end);
    }
    let quiet = reg("quiet", QUIET_LOG2);
    quiet.next(quiet.q.plus(!quiet.q.all()).when(!flag("busy", any(cx.take_busy()), high())));
    output("idle", quiet.q.all());
    input("skip_us", TIME_BITS)
}
