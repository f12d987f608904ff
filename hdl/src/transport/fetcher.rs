//! Takes send rings in turn, and reads their descriptors ahead of the requester, in batches.
//!
//! Only rings with work are in the queue of turns, so idle connections cost nothing. It never waits
//! for its consumer: a ring that cannot fetch now queues for another turn.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::rings::INDEX_BITS;
use tidewire_spec::rings::signals::Doorbell;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RingRow;

use crate::context::Context;
use crate::dma::{Dma, Fetch, Fetched, MAX_BATCH, Ring};
use crate::rtl::*;
use crate::stream::{Outbox, Stream, round_robin};
use crate::table::{Engine, Turns};

bundle! {
    /// Tells the fetcher which descriptor the requester needs next.
    pub struct Seek {
        connection: Sig,
        index: Sig,
        /// Fetch nothing until the next seek.
        stop: Sig,
    }

    /// A descriptor, or the close token.
    pub struct Work {
        connection: Sig,
        close: Sig,
        fetched: Fetched,
    }

    struct Event {
        /// One bit each: a doorbell, a seek, a close, a turn.
        source: Sig,
        index: Sig,
        stop: Sig,
    }

    struct State {
        /// After the last descriptor posted.
        tail: Sig,
        /// The next to fetch.
        next: Sig,
        queued: Sig,
        stopped: Sig,
        closing: Sig,
    }
}

impl Seek {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        Seek { connection: zero(profile.connection_bits()), index: zero(INDEX_BITS), stop: low() }
    }
}

/// Returns the descriptors, and a pulse whenever it attends to another connection than the last.
pub fn fetcher(
    cx: &Context,
    dma: &mut Dma,
    doorbells: Stream<Doorbell<Sig>>,
    seeks: Stream<Seek>,
    closes: Stream<Sig>,
) -> (Stream<Work>, Sig) {
    let profile = &cx.profile;
    module("fetcher", || {
        let (turns, outbox) = (Turns::new(cx), Outbox::new("fetch"));
        let event =
            |ring: Sig, index, stop| (ring.zext(doorbells.data.ring.width()), (index, stop));
        let no_index = zero(INDEX_BITS);
        let events = round_robin(&[
            doorbells.map(|bell| event(bell.ring, bell.index, low())),
            seeks.map(|seek| event(seek.connection, seek.index, seek.stop)),
            closes.map(|connection| event(connection, no_index, low())),
            turns.next.gate(outbox.empty).map(|connection| event(connection, no_index, low())),
        ]);
        let events = events.map(|next| {
            let (ring, (index, stop)) = next.item;
            (ring, Event { source: next.source, index, stop })
        });
        let shape =
            State { tail: no_index, next: no_index, queued: low(), stopped: low(), closing: low() };
        let engine: Engine<_, RingRow<Sig>, _> =
            Engine::new(cx, Table::SendRing, profile.connections, shape, events);
        let (event, ring, old) = (engine.event, engine.row.settings, engine.row.state);
        let [doorbell, seek, close, turn] = [0, 1, 2, 3].map(|bit| event.source.bit(bit));
        let connection = engine.number.low(profile.connection_bits());

        // No doorbell can bring more than a ringful, nor take descriptors back.
        let brought = event.index - old.tail;
        let possible = (brought & !ring.log2_slots.mask_below(INDEX_BITS)).is_zero()
            | brought.eq(lit(INDEX_BITS, 1).shift_left(ring.log2_slots));
        let exists = engine.row.in_use & ring.valid & !old.closing;
        let state = State {
            tail: doorbell.mux(event.index, old.tail),
            next: seek.mux(event.index, old.next),
            queued: old.queued & !turn,
            stopped: seek.mux(event.stop, old.stopped),
            closing: old.closing | close,
        };
        let pending = state.tail - state.next;
        let heeded = turn | (exists & (possible | !doorbell));
        let (heeded, (state, pending)) = (heeded, (state, pending)).delayed("applied");

        let decided = engine.after(1);
        let may_fetch = engine.at(decided, outbox.empty & (turn | (!state.queued & turns.none)));
        let batch_bits = log2(MAX_BATCH);
        let in_batch =
            lit(batch_bits + 1, MAX_BATCH) - state.next.low(batch_bits).zext(batch_bits + 1);
        let more = pending.gt(in_batch.zext(INDEX_BITS));
        let count = more.mux(in_batch, pending.low(batch_bits + 1)).when(!state.closing);
        let wants = state.closing | (pending.any() & !state.stopped);
        let fetches = wants & may_fetch;
        let queues = wants & !state.queued & (!may_fetch | (more & !state.closing));
        let next = state.next + count.when(fetches).zext(INDEX_BITS);
        engine.commit(
            decided,
            high(),
            heeded,
            State { next, queued: state.queued | queues, ..state },
        );

        let done = engine.done & heeded;
        cx.count(Counter::BadDoorbells, engine.done & doorbell & !heeded);
        let wasted = turn & wants & !may_fetch;
        turns.end(engine.done & turn, wasted);
        turns.join(done & queues & !wasted, connection);
        let fetch = Fetch { ring: Ring::of(profile, ring), index: state.next, count };
        let fetches = outbox.send(done & fetches, (fetch, (connection, state.closing)));
        let switched = done & wants & connection.ne(connection.sampled("previous", done & wants));
        let fetched = dma.fetch("descriptors", fetches, profile.by_width(16, 128));
        (
            fetched.map(|(fetched, (connection, close))| Work { connection, close, fetched }),
            switched,
        )
    })
}
