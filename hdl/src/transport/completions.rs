//! The one writer of completion rings, and the source of their interrupts.
//!
//! A completion for a ring that is full or missing is dropped and counted: it never overwrites one
//! that software has not read, and never holds up other rings.

use tidewire_spec::counters::Counter;
use tidewire_spec::rings::INDEX_BITS;
use tidewire_spec::rings::signals::{Completion, Doorbell};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RingRow;

use crate::context::Context;
use crate::dma::{Dma, Ring, Slot};
use crate::rtl::*;
use crate::stream::{Outbox, Stream, round_robin};
use crate::table::Engine;

bundle! {
    /// A completion, and the number of its ring.
    pub struct Report {
        ring: Sig,
        completion: Completion<Sig>,
    }

    struct State {
        /// The next slot to write.
        tail: Sig,
        /// The next that software will read.
        head: Sig,
        armed: Sig,
    }
}

/// Returns a pulse, with the ring's number, once an armed ring has a completion in memory. Drives
/// `drained` high while it holds nothing.
pub fn completions(
    cx: &Context,
    dma: &mut Dma,
    reports: Stream<Report>,
    doorbells: Stream<Doorbell<Sig>>,
    drained: Wire,
) -> (Sig, Sig) {
    let profile = &cx.profile;
    module("completions", || {
        let bell = doorbells.data;
        let events = round_robin(&[
            doorbells.with(bell.ring),
            reports.with(reports.data.ring.zext(bell.ring.width())),
        ]);
        let events =
            events.map(|next| (next.item, (next.source.bit(0), (bell, reports.data.completion))));
        let shape = State { tail: zero(INDEX_BITS), head: zero(INDEX_BITS), armed: low() };
        let engine: Engine<_, RingRow<Sig>, _> =
            Engine::new(cx, Table::CompletionRing, profile.completion_rings, shape, events);
        let ((rung, (bell, completion)), row, old) =
            (engine.event, engine.row.settings, engine.row.state);

        let head = rung.mux(bell.index, old.head);
        let size = lit(INDEX_BITS, 1).shift_left(row.log2_slots);
        let unread = old.tail - head;
        let fits = unread.lt(size) | (rung & unread.eq(size));
        let facts =
            [engine.row.in_use & row.valid & fits, unread.any(), (old.tail & size).is_zero()];
        let [heeded, has_unread, phase] = facts.delayed("facts");

        let armed = old.armed | (rung & bell.arm);
        let notifies = armed & (!rung | has_unread);
        let outbox = Outbox::new("slot");
        drained.drive(!engine.visiting & outbox.empty);
        let state = State { tail: old.tail.plus(!rung), head, armed: armed & !notifies };
        engine.commit(engine.after(1), outbox.empty, heeded, state);
        cx.count(Counter::BadDoorbells, engine.done & !heeded & rung);
        cx.count(Counter::CompletionsLost, engine.done & !heeded & !rung);

        let slot = Slot {
            write: !rung,
            ring: Ring::of(profile, row),
            index: old.tail,
            completion: Completion { phase, ..completion },
        };
        let ring = engine.number.low(log2(profile.completion_rings));
        let written = dma.complete(
            outbox.send(engine.done & heeded & (!rung | notifies), (slot, (notifies, ring))),
        );
        let (finished, (status, (notifies, ring))) = (written.take(high()), written.data);
        cx.count(Counter::CompletionsLost, finished & status.any());
        (finished & notifies, ring)
    })
}
