//! One register between an engine, which decides in a single cycle, and a consumer that may stall.

use super::Stream;
use crate::rtl::*;

/// Holds one item. Its owner fills it only while it is empty.
#[derive(Clone, Copy)]
pub struct Outbox {
    /// Nothing is in it. Only the owner's own `send` makes this fall.
    pub empty: Sig,
    full: Reg,
}

impl Outbox {
    /// An empty one.
    #[track_caller]
    pub fn new(name: &str) -> Self {
        let full = reg(&format!("{name}_valid"), 1);
        Outbox { empty: !full.q, full }
    }

    /// Puts `item` in at each `pulse`, and offers it from the next cycle.
    #[track_caller]
    pub fn send<T: Bundle>(self, pulse: Sig, item: T) -> Stream<T> {
        let out = Stream::new(self.full.q, item.sampled("outbox", self.empty));
        self.full.next(self.full.q.mux(!out.ready.q, pulse));
        out
    }
}
