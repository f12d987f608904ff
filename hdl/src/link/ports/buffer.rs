//! Holds one port's arriving frames until the places that they go to are free.
//!
//! It never stalls the MAC. A frame with none ahead of it goes on while it is still arriving, two
//! cycles behind, at a beat a cycle. Any other waits until it is whole, or is dropped whole if there
//! is no room. One that has begun to leave and outgrows the buffer is cut short and marked bad.

use tidewire_spec::counters::Counter;

use super::routes::Route;
use super::{Arriving, lead};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Beat, Stream, read_out};

/// Room for the beats that arrive between the buffer filling and that being known.
const SPARE_BEATS: usize = 4;

/// Returns each frame's beats, with its `route` as it was when the frame was released to leave.
pub fn buffer(cx: &Context, (valid, beat): Arriving, route: Route) -> Stream<(Beat, Route)> {
    let profile = &cx.profile;
    let depth = profile.by_width(8 << 10, 32 << 10) / profile.beat_bytes();
    module("buffer", || {
        // Beats up to `released` may leave. A frame is dropped by moving `tail` back there.
        let [head, released, tail] =
            ["head", "released", "tail"].map(|name| reg(name, log2(depth)));
        let used = tail.q - head.q;
        let full = flag("full", used.ge(depth - SPARE_BEATS), high());
        let (leaving, spilled) = (reg("leaving", 1), reg("spilled", 1));
        let spilling = full | spilled.q;

        let is_next = head.q.eq(released.q) & (!any(route.ports) | used.ge(lead(profile)));
        let waits = valid & !leaving.q & route.anywhere();
        let routes = Stream::new(waits & !spilling & (beat.last | is_next), route);
        let keeps = valid & (leaving.q | routes.fire());
        let (last, cut) = (beat.last | full, full & !beat.last);
        let dropped = valid & beat.last & !keeps;

        // The narrow path's beat, with its marks, is just one block RAM wide.
        let stored = [beat.data, beat.last_lane(), last, cut | (beat.bad & last)];
        let slots = Ram::new("slots", stored, depth);
        let writes = keeps | (valid & !spilling);
        slots.write(writes, tail.q, stored);
        tail.load(writes, tail.q + 1);
        tail.load(dropped, released.q);
        released.load(keeps, tail.q + 1);
        leaving.load(keeps, !last);
        spilled.load(valid, spilling & !beat.last);
        cx.count(Counter::PortOverflow, dropped & route.anywhere());
        cx.count(Counter::RxDiscarded, dropped & !route.anywhere());
        cx.busy(valid);

        let (beats, pop) = read_out(slots, head.q.ne(released.q), head.q);
        head.load(pop, head.q + 1);
        let beats = beats.map(|[data, lane, last, bad]| Beat {
            data,
            keep: Beat::keep_through(lane, last),
            last,
            bad,
        });
        let routes = routes.fifo("routes", profile.by_width(64, 256));
        // A place to which these frames never go stays a constant, and so costs no logic.
        let known = routes.data.fields().into_iter().zip(route.fields());
        let route = route.with_fields(
            known.map(|(kept, given)| if given.constant().is_some() { given } else { kept }),
        );
        beats.join(routes.with(route).repeat_until(beats.data.last))
    })
}
