//! The one handshake, and the parts that buffer, merge and reshape it.
//!
//! An item moves when `valid` and `ready` are both high. `valid` never waits for `ready`, and once
//! raised it holds, with its data, until the item is taken.

mod arbiter;
mod beat;
mod fifo;
mod outbox;
mod realign;
mod revisit;
mod slice;
mod words;

#[cfg(test)]
mod tests;

pub use arbiter::{Granted, by_priority, round_robin};
pub use beat::Beat;
pub use fifo::{Fifo, read_out};
pub use outbox::Outbox;
pub use realign::{Realign, last_byte, realign};
pub(crate) use words::position;

use crate::rtl::*;

/// Items that flow to one consumer, which drives `ready`.
#[derive(Clone, Copy)]
#[must_use = "a stream needs a consumer"]
pub struct Stream<T> {
    /// An item is on offer.
    pub valid: Sig,
    /// The consumer takes it.
    pub ready: Wire,
    /// The item.
    pub data: T,
}

/// The producer's end of a stream whose consumer was described first.
#[must_use = "an inlet needs a producer"]
pub struct Inlet<T> {
    offer: Wire<(Sig, T)>,
    ready: Sig,
}

impl<T: Bundle> Inlet<T> {
    /// Connects the producer.
    #[track_caller]
    pub fn connect(self, source: Stream<T>) {
        self.offer.drive((source.valid, source.data));
        source.ready.drive(self.ready);
    }
}

impl<T: Bundle> Stream<T> {
    /// Offers `data` while `valid` is high.
    #[track_caller]
    pub fn new(valid: Sig, data: T) -> Self {
        Stream { valid: valid.sized(1), ready: wire("ready", 1), data }
    }

    /// A stream of items like `shape`, whose producer is connected later.
    #[track_caller]
    pub fn later(name: &str, shape: T) -> (Inlet<T>, Self) {
        let offer = wire_like(name, (low(), shape));
        let stream = Stream::new(offer.q.0, offer.q.1);
        (Inlet { offer, ready: stream.ready.q }, stream)
    }

    /// A stream from the design's ports `name_valid`, `name_ready` and `name_field`.
    pub fn input(name: &str, shape: T) -> Self {
        let stream = Stream::new(input(&format!("{name}_valid"), 1), input_bundle(name, shape));
        output(&format!("{name}_ready"), stream.ready.q);
        stream
    }

    /// Ends the stream at the design's ports `name_valid`, `name_ready` and `name_field`.
    pub fn output(self, name: &str) {
        output(&format!("{name}_valid"), self.valid);
        output_bundle(name, self.data);
        self.ready.drive(input(&format!("{name}_ready"), 1));
    }

    /// High in each cycle in which an item moves.
    pub fn fire(self) -> Sig {
        self.valid & self.ready.q
    }

    /// Consumes the stream whenever `ready` is high, and tells when an item moves.
    #[track_caller]
    pub fn take(self, ready: Sig) -> Sig {
        self.ready.drive(ready);
        self.valid & ready
    }

    /// The same handshake, carrying `data` instead.
    pub fn with<U>(self, data: U) -> Stream<U> {
        Stream { valid: self.valid, ready: self.ready, data }
    }

    /// Changes each item, combinationally.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Stream<U> {
        self.with(change(self.data))
    }

    /// Holds items back until `open` is high. It must stay so until the item has moved.
    #[track_caller]
    pub fn gate(self, open: Sig) -> Self {
        let out = Stream::new(self.valid & open, self.data);
        self.ready.drive(out.ready.q & open);
        out
    }

    /// Lets items pass while fewer than `most` have passed and not been `returned`.
    #[track_caller]
    pub fn limit(self, most: usize, returned: Sig) -> Self {
        let away = up_down("away", log2(most) + 1, self.fire(), returned);
        self.gate(!away.msb())
    }

    /// Offers each item again and again, until it is taken while `last` is high.
    #[track_caller]
    pub fn repeat_until(self, last: Sig) -> Self {
        let out = Stream::new(self.valid, self.data);
        self.ready.drive(out.ready.q & last);
        out
    }

    /// Pairs the items for which `wanted` is high with one from `other`, and the rest with junk.
    #[track_caller]
    pub fn join_if<U: Bundle>(self, wanted: Sig, other: Stream<U>) -> Stream<(T, U)> {
        let out = self.gate(other.valid | !wanted);
        other.ready.drive(out.ready.q & self.valid & wanted);
        out.with((self.data, other.data))
    }

    /// Drops the items for which `keep` is low.
    #[track_caller]
    pub fn filter(self, keep: Sig) -> Self {
        let out = Stream::new(self.valid & keep, self.data);
        self.ready.drive(out.ready.q | !keep);
        out
    }

    /// Sends the items for which `first` is high to the first stream, and the rest to the second.
    #[track_caller]
    pub fn split(self, first: Sig) -> [Self; 2] {
        let outs = [first, !first].map(|chosen| Stream::new(self.valid & chosen, self.data));
        self.ready.drive(first.mux(outs[0].ready.q, outs[1].ready.q));
        outs
    }

    /// Gives each item to the one consumer whose condition holds.
    #[track_caller]
    pub fn deal(self, consumers: impl IntoIterator<Item = (Sig, Inlet<T>)>) {
        self.ready.drive(any(consumers.into_iter().map(|(chosen, inlet)| {
            let branch = Stream::new(self.valid & chosen, self.data);
            inlet.connect(branch);
            chosen & branch.ready.q
        })));
    }

    /// Gives each item to `N` consumers, which may take it in different cycles.
    #[track_caller]
    pub fn fork<const N: usize>(self) -> [Self; N] {
        let outs = [(); N].map(|()| {
            let taken = reg("taken", 1);
            (taken, Stream::new(self.valid & !taken.q, self.data))
        });
        let moved = self.take(all(outs.map(|(taken, out)| taken.q | out.ready.q)));
        outs.map(|(taken, out)| {
            taken.next((taken.q | out.fire()) & !moved);
            out
        })
    }

    /// Pairs each item with one from `other`.
    #[track_caller]
    pub fn join<U: Bundle>(self, other: Stream<U>) -> Stream<(T, U)> {
        let out = Stream::new(self.valid & other.valid, (self.data, other.data));
        self.ready.drive(out.ready.q & other.valid);
        other.ready.drive(out.ready.q & self.valid);
        out
    }
}
