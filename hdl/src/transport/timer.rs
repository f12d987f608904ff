//! One timer for each connection, without one counter for each: a sweep visits every row in use.
//!
//! It sweeps only after something has been sent or when the earliest deadline has come. It takes the
//! completer's spare visits, and one in every few when there are none.

use crate::context::{Context, TIME_BITS};
use crate::rtl::*;
use crate::stream::Stream;

/// A sweep waits at most 2^this cycles for each visit.
const PATIENCE_LOG2: usize = 6;

/// The sweep's side of the completer.
pub struct Sweep {
    /// The rows to visit.
    pub visits: Stream<Sig>,
    /// Whether a timer runs, and the earliest time at which one may expire.
    pub next: (Sig, Sig),
    /// Must pulse, with the deadline, after every visit that leaves a timer running.
    pub running: Wire<(Sig, Sig)>,
    /// Must pulse when a visit stops a timer that may need starting again.
    pub restart: Wire,
    /// How many rows are in use.
    pub rows: Wire,
}

/// The wait in microseconds that a timer's five-bit `code` stands for.
pub fn wait_us(code: Sig, meaning: fn(u8) -> u32) -> Sig {
    pick(code, &(0..32).map(|code| lit(TIME_BITS, meaning(code))).collect::<Vec<_>>())
}

/// Whether any deadline has been `shown` since the last `start`, and the earliest. It is two cycles late.
pub fn earliest((shown, deadline): (Sig, Sig), start: Sig) -> (Sig, Sig) {
    let (known, earliest) = (reg("known", 1), reg("earliest", TIME_BITS));
    let (shown, deadline) = (flag("shown", shown, high()), deadline.delayed("deadline"));
    earliest.load(shown & (start | !known.q | (deadline - earliest.q).msb()), deadline);
    known.next(shown | (known.q & !start));
    (known.q, earliest.q)
}

/// The earlier of two such timers.
pub fn earlier(one: (Sig, Sig), other: (Sig, Sig)) -> (Sig, Sig) {
    (one.0 & (!other.0 | (one.1 - other.1).msb())).mux(one, other)
}

/// `sent` pulses when a timer may need starting, and `contested` is high while others want a visit.
pub fn sweep(cx: &Context, sent: Sig, contested: Sig) -> Sweep {
    let bits = cx.profile.connection_bits();
    let (running, rows) = (wire_like("running", (low(), zero(TIME_BITS))), wire("rows", bits + 1));
    let restart = wire("restart", 1);
    module("sweep", || {
        let (row, active, patience) =
            (reg("row", bits), reg("active", 1), reg("patience", PATIENCE_LOG2));
        let tick = cx.now.q.bit(0).ne(cx.now.q.bit(0).delayed("tick"));
        let start = wire("start", 1);
        let (known, earliest) = earliest(running.q, start.q);
        let needed =
            flag("needed", sent | restart.q | (known & cx.has_come(earliest) & !active.q), start.q);
        start.drive(needed & tick & !active.q & rows.q.any());

        let visits = Stream::new(active.q & (!contested | patience.q.all()), row.q);
        let last = (row.q.zext(bits + 1) + 1).eq(rows.q);
        row.load(visits.fire(), (row.q + 1).when(!last));
        active.next(start.q | (active.q & !(visits.fire() & last)));
        patience.next(patience.q.plus(!patience.q.all()).when(active.q & !visits.fire()));
        cx.busy(needed | active.q);
        Sweep { visits, next: (known, earliest), running, restart, rows }
    })
}
