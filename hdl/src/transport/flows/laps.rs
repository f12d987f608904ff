//! Gives each flow that is in use a turn, in order, and skips an unused one in a cycle.
//!
//! It goes round again if anything has happened, and otherwise sleeps until the earliest deadline.

use tidewire_spec::flows::FLOWS;

use super::FLOW_BITS;
use crate::context::{Context, TIME_BITS};
use crate::rtl::*;
use crate::stream::Stream;
use crate::transport::timer::earliest;

/// A flow sends at most 2^this packets in a turn.
const BURST_LOG2: usize = 4;

bundle! {
    /// How a visit of a turn has ended.
    pub struct Visited {
        /// The flow wants another at once, and has sent a packet in this one.
        stays: Sig,
        sent: Sig,
        /// A bit for its lane, if it has anything to send.
        wanting: Sig,
        /// It waits until `deadline`.
        timed: Sig,
        deadline: Sig,
    }
}

/// The sender's side.
pub struct Laps {
    /// The flow to visit.
    pub turns: Stream<Sig>,
    /// Must pulse as each such visit ends.
    pub visited: Wire<(Sig, Visited)>,
    /// The lanes in which flows have something to send.
    pub backlog: Sig,
    /// Every flow has had a visit since `thorough` rose.
    pub complete: Sig,
    /// Whether a timer runs, and the earliest time at which one may expire.
    pub next_timer: (Sig, Sig),
}

/// `active` has a bit for each flow. A pulse of `stir` asks for a lap.
pub fn laps(cx: &Context, active: Sig, stir: Sig, thorough: Sig) -> Laps {
    let shape = Visited {
        stays: low(),
        sent: low(),
        wanting: zero(cx.profile.lanes),
        timed: low(),
        deadline: zero(TIME_BITS),
    };
    let visited = wire_like("visited", (low(), shape));
    module("laps", || {
        let (ended, Visited { stays, sent, wanting, timed, deadline }) = visited.q;
        let (flow, burst, going) =
            (reg("flow", FLOW_BITS), reg("burst", BURST_LOG2), reg("going", 1));
        let (under_way, is_active) = (reg("under_way", 1), pick(flow.q, &active.chunks(1)));
        let turns = Stream::new(going.q & !under_way.q & is_active, flow.q);
        under_way.next(turns.fire() | (under_way.q & !ended));
        let moves =
            (going.q & !under_way.q & !is_active) | (ended & (!stays | (sent & burst.q.all())));
        flow.load(moves, flow.q + 1);
        burst.next(burst.q.plus(ended & sent).when(!moves));

        let start = wire("start", 1);
        let (known, next) = earliest((ended & timed, deadline), start.q);
        let due = flag("due", known & cx.has_come(next) & !going.q, high());
        let needed = flag("needed", stir | thorough | due | (ended & wanting.any()), start.q);
        start.drive(needed & !going.q);
        // With no flow left, it need not go round to forget its deadline and its lanes.
        going.next((start.q & active.any()) | (going.q & !(moves & flow.q.all())));
        cx.busy(needed | going.q);

        let [this_lap, last_lap] = ["wanting", "wanted"].map(|name| reg(name, wanting.width()));
        this_lap.next(this_lap.q.when(!start.q) | wanting.when(ended));
        last_lap.load(start.q, this_lap.q);
        last_lap.clear(!going.q & !needed);

        // The visit that was under way as `thorough` rose does not count.
        let passed = reg("passed", FLOW_BITS + 1);
        passed.next(passed.q.plus(moves).when(thorough));
        let complete = passed.q.gt(FLOWS) | active.is_zero();
        Laps {
            turns,
            visited,
            backlog: this_lap.q | last_lap.q,
            complete,
            next_timer: (known, next),
        }
    })
}
