//! Keeps an item for an engine that may need several visits to finish with it.

use super::Stream;
use crate::rtl::*;

/// An item that is offered until its consumer says that it is finished.
pub struct Revisit<T> {
    /// The kept item if it is unfinished, else the next. It may change while it waits.
    pub offer: Stream<T>,
    /// The item that was taken last.
    pub held: T,
}

impl<T: Bundle> Stream<T> {
    /// The wire must pulse as each visit ends, with whether the item needs another.
    pub fn revisit(self, name: &str) -> (Revisit<T>, Wire<(Sig, Sig)>) {
        let (ended, kept) = (wire_like("ended", (low(), low())), reg("kept", 1));
        let again = ended.q.0.mux(ended.q.1, kept.q);
        kept.next(again);
        let held = self.data.sampled(name, self.fire());
        let offer = Stream::new(again | self.valid, again.mux(held, self.data));
        self.ready.drive(offer.ready.q & !again);
        (Revisit { offer, held }, ended)
    }
}
