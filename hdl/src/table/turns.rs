//! The connections that wait for an engine's attention: a queue for each lane, oldest first.

use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Stream, read_out};

/// A counter for each lane, of which one moves at a time.
#[derive(Clone)]
pub struct PerLane {
    /// Every lane's.
    pub all: Vec<Sig>,
    /// That of the lane that may move.
    pub chosen: Sig,
}

impl PerLane {
    /// Adds `step` to `lane`'s counter at each `pulse`.
    pub fn new(name: &str, width: usize, (pulse, lane): (Sig, Sig), step: Sig) -> Self {
        let counters: Vec<_> = (0..1 << lane.width()).map(|_| reg(name, width)).collect();
        let all: Vec<_> = counters.iter().map(|counter| counter.q).collect();
        let chosen = pick(lane, &all);
        let next = chosen + step.zext(width);
        for (number, counter) in counters.into_iter().enumerate() {
            counter.load(pulse & lane.eq(number), next);
        }
        PerLane { all, chosen }
    }

    /// A bit for each lane whose counter differs from `other`'s.
    pub fn differs(&self, other: &PerLane) -> Sig {
        cat(self.all.iter().zip(&other.all).map(|(one, &other)| one.ne(other)))
    }
}

/// The number of the highest bit that is set.
pub fn highest(lanes: Sig) -> Sig {
    let bits = log2(lanes.width());
    first_of((1..lanes.width()).rev().map(|lane| (lanes.bit(lane), lit(bits, lane))), zero(bits))
}

/// Each queue has room for every connection. Its owner keeps each from being in them twice.
#[derive(Clone, Copy)]
pub struct Turns {
    /// Whose turn it is.
    pub next: Stream<Sig>,
    /// A bit for each lane in which a connection waits, apart from those that are `under_way`.
    pub waiting: Sig,
    /// A turn has left its queue, and has not ended.
    pub under_way: Sig,
    /// The lanes that may have a turn. The highest goes first.
    pub allowed: Wire,
    joining: Wire<(Sig, [Sig; 2])>,
    ended: Wire<(Sig, Sig)>,
}

impl Turns {
    /// Empty queues.
    pub fn new(cx: &Context) -> Self {
        let (profile, bits) = (&cx.profile, cx.profile.connection_bits());
        let joining = wire_like("joining", (low(), [zero(profile.lane_bits()), zero(bits)]));
        let allowed = wire("allowed", profile.lanes);
        module("turns", || {
            let ((joins, [lane, connection]), leaving) =
                (joining.q, wire_like("leaving", (low(), joining.q.1[0])));
            let tails = PerLane::new("tail", bits + 1, (joins, lane), high());
            let heads = PerLane::new("head", bits + 1, leaving.q, high());
            let slots = Ram::new("slots", connection, profile.lanes * profile.connections);
            slots.write(joins, cat([tails.chosen.low(bits), lane]), connection);

            // The choice takes a cycle, so a turn leaves at most in every other.
            let waiting = heads.differs(&tails);
            let (open, chosen) =
                (waiting & allowed.q, highest(waiting & allowed.q).delayed("chosen"));
            let ready = flag("chose", open.any() & !leaving.q.0, high());
            let (turns, leaves) = read_out(slots, ready, cat([heads.chosen.low(bits), chosen]));
            leaving.drive((leaves, chosen));

            let (turn, ended) = turns.revisit("turn");
            let under_way = up_down("under_way", 2, leaves, ended.q.0 & !ended.q.1).any();
            cx.busy(under_way | waiting.any());
            Turns { next: turn.offer, waiting, under_way, allowed, joining, ended }
        })
    }

    /// Whether a connection in `lane` would be the next to have a turn there.
    pub fn none_in(&self, lane: Sig) -> Sig {
        !pick(lane, &self.waiting.chunks(1)) & !self.under_way
    }

    /// Must pulse as each turn ends. One that was `wasted` comes again first: at the back of the
    /// queue, it could meet a full consumer every time.
    pub fn end(&self, pulse: Sig, wasted: Sig) {
        self.ended.drive((pulse, wasted));
    }

    /// Adds `connection` to `lane` at each `pulse`.
    pub fn join(&self, pulse: Sig, lane: Sig, connection: Sig) {
        self.joining.drive((pulse, [lane, connection]));
    }
}
