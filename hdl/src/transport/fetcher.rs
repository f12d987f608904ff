//! Takes send rings in turn, and reads their descriptors ahead of the requester, in batches.
//!
//! Only rings with work are in a queue of turns, so idle connections cost nothing. It never waits
//! for a lane: a ring that cannot fetch now queues for another turn.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::record::Record;
use tidewire_spec::rings::signals::Doorbell;
use tidewire_spec::rings::{Descriptor, INDEX_BITS};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RingRow;

use super::lanes::Lanes;
use super::work_queues::{Batch, WorkQueues, batch_size, depth, work_queues};
use crate::context::Context;
use crate::dma::{Dma, Ring};
use crate::rtl::*;
use crate::stream::{Outbox, Stream, round_robin};
use crate::table::{Engine, PerLane, Turns};

bundle! {
    /// Tells the fetcher which descriptor the requester needs next.
    pub struct Seek {
        connection: Sig,
        index: Sig,
        /// Fetch nothing until the next seek.
        stop: Sig,
    }

    struct Event {
        /// One bit each: a doorbell, a seek, a close, a turn.
        source: Sig,
        index: Sig,
        /// A doorbell's epoch, or whether a seek stops the ring.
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

/// Returns the descriptors, and a pulse with each connection that it attends to, and its lane.
pub fn fetcher(
    cx: &Context,
    dma: &mut Dma,
    lanes: &Lanes,
    doorbells: Stream<Doorbell<Sig>>,
    seeks: Stream<Seek>,
    closes: Stream<Sig>,
) -> (WorkQueues, (Sig, [Sig; 2])) {
    let profile = &cx.profile;
    module("fetcher", || {
        let (turns, outbox) = (Turns::new(cx), Outbox::new("fetch"));
        let event =
            |ring: Sig, index, stop| (ring.zext(doorbells.data.ring.width()), (index, stop));
        let no_index = zero(INDEX_BITS);
        let events = round_robin(&[
            doorbells.map(|bell| event(bell.ring, bell.index, bell.alternate)),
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
        let heeded = turn | (exists & ((possible & event.stop.eq(ring.epoch)) | !doorbell));
        let (heeded, (state, pending)) = (heeded, (state, pending)).delayed("applied");

        let decided = engine.after(1);
        let (lane, roomy) = (ring.lane.low(profile.lane_bits()), wire("roomy", profile.lanes));
        let is_first = !state.queued & turns.none_in(lane) & pick(lane, &roomy.q.chunks(1));
        let may_fetch = engine.at(decided, outbox.empty & (turn | is_first));
        let batch_bits = log2(batch_size(profile));
        let in_batch =
            lit(batch_bits + 1, 1 << batch_bits) - state.next.low(batch_bits).zext(batch_bits + 1);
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
        turns.join(done & queues & !wasted, lane, connection);
        let generation = state.next.shift_right(ring.log2_slots).low(2);
        let batch = Batch { lane, connection, close: state.closing, index: state.next, generation };
        let fetching = done & fetches;
        let fetches = outbox.send(fetching, (batch, (Ring::of(profile, ring), count)));
        let (batch, (ring, count)) = fetches.data;
        let [reads, batches] = fetches.fork();
        let beats = dma.beats(reads.filter(!batch.close).with(ring.access(
            profile,
            Descriptor::BYTES,
            batch.index,
            count,
        )));
        let queues = work_queues(
            cx,
            lanes,
            batches.with(batch).queue("batches", profile, profile.in_flight),
            beats,
        );

        // A turn leaves its queue only if its lane has room for it, and for all that may be ahead of it.
        let (bits, slack) =
            (log2(depth(profile)) + 1, profile.by_width(1, 6) * batch_size(profile));
        let promised = PerLane::new(
            "promised",
            bits,
            (fetches.fire(), batch.lane),
            count | batch.close.zext(count.width()),
        );
        let used =
            promised.all.iter().zip(&queues.heads.all).map(|(&promised, &head)| promised - head);
        lanes.expected.drive(promised.differs(&queues.heads));
        // A narrow profile has room for one at a time.
        let settled = (outbox.empty & !fetching) | !profile.is_narrow();
        roomy.drive(
            cat(used.map(|used| used.le(depth(profile) - slack) & settled)).delayed("roomy"),
        );
        turns.allowed.drive(roomy.q.when(!turns.under_way | !profile.is_narrow()));
        (queues, (done & wants, [lane, connection]))
    })
}
