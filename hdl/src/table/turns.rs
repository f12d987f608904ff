//! The connections that wait for an engine's attention, oldest first.

use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Fifo, Stream};

/// A queue with room for every connection. Its owner keeps each from being in it twice.
#[derive(Clone, Copy)]
pub struct Turns {
    /// Whose turn it is.
    pub next: Stream<Sig>,
    /// Nobody is waiting.
    pub none: Sig,
    joining: Wire<(Sig, Sig)>,
    ended: Wire<(Sig, Sig)>,
}

impl Turns {
    /// An empty queue.
    pub fn new(cx: &Context) -> Self {
        let joining = wire_like("joining", (low(), zero(cx.profile.connection_bits())));
        let queue =
            Fifo::new("turns", Stream::new(joining.q.0, joining.q.1), cx.profile.connections);
        let (turn, ended) = queue.out.revisit("turn");
        cx.busy(turn.offer.valid);
        let none = !queue.out.valid & queue.behind.is_zero() & !turn.kept;
        Turns { next: turn.offer, none, joining, ended }
    }

    /// Must pulse as each turn ends. One that was `wasted` comes again first: at the back of the
    /// queue, it could meet a full consumer every time.
    pub fn end(&self, pulse: Sig, wasted: Sig) {
        self.ended.drive((pulse, wasted));
    }

    /// Adds `connection` at each `pulse`.
    pub fn join(&self, pulse: Sig, connection: Sig) {
        self.joining.drive((pulse, connection));
    }
}
