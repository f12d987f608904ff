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
}

impl Turns {
    /// An empty queue.
    pub fn new(cx: &Context) -> Self {
        let joining = wire_like("joining", (low(), zero(cx.profile.connection_bits())));
        let queue =
            Fifo::new("turns", Stream::new(joining.q.0, joining.q.1), cx.profile.connections);
        cx.busy(queue.out.valid);
        Turns { next: queue.out, none: !queue.out.valid & queue.behind.is_zero(), joining }
    }

    /// Adds `connection` at each `pulse`.
    pub fn join(&self, pulse: Sig, connection: Sig) {
        self.joining.drive((pulse, connection));
    }
}
