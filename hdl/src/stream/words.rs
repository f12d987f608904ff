//! Between wide items and runs of narrow words, least significant first.

use super::Stream;
use crate::rtl::*;

/// Counts `step` from zero to `count - 1` and round again. Returns the count and whether it is last.
pub(crate) fn position(count: usize, step: Sig) -> (Sig, Sig) {
    let position = reg("position", bits_for(count - 1));
    let last = position.q.eq(count - 1);
    position.load(step, position.q.plus(high()).when(!last));
    (position.q, last)
}

impl Stream<Sig> {
    /// Sends each item as words of `width` bits, one a cycle, with no latency.
    #[track_caller]
    pub fn into_words(self, width: usize) -> Self {
        let (words, ready) = (self.data.chunks(width), wire("ready", 1));
        let (position, last) = position(words.len(), self.valid & ready.q);
        self.ready.drive(ready.q & last);
        Stream { valid: self.valid, ready, data: pick(position, &words) }
    }

    /// Joins each `count` words into an item, with no latency: the last word is not copied.
    #[track_caller]
    pub fn gather_words(self, count: usize) -> Self {
        let (position, last) = position(count, self.fire());
        let earlier = (0..count - 1).map(|index| self.data.sampled("word", position.eq(index)));
        self.with(cat(earlier.chain([self.data]))).filter(last)
    }
}
