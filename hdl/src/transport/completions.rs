//! The one writer of completion rings, and the source of their interrupts.
//!
//! A completion for a ring that is full or missing is dropped and counted: it never overwrites one
//! that software has not read, and never holds up other rings. A ring that has overrun takes no more.
//! Nor does a packet ring's head once it holds a failure; until then its index is that of the packets.

use tidewire_spec::counters::Counter;
use tidewire_spec::record::Record;
use tidewire_spec::rings::signals::{Completion, Doorbell};
use tidewire_spec::rings::{self, INDEX_BITS, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RingRow;

use crate::context::Context;
use crate::dma::{Dma, Ring};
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
        /// It is armed only for completions that are solicited or failures.
        choosy: Sig,
        overrun: Sig,
    }
}

/// Pulses, each with the number of a ring.
pub struct Completed {
    /// A completion is in memory.
    pub written: (Sig, Sig),
    /// An armed ring has a completion in memory.
    pub notified: (Sig, Sig),
    /// A ring takes no more.
    pub overrun: (Sig, Sig),
    /// Memory has refused a completion. This pulse has no number.
    pub refused: Sig,
}

/// Serves `reports` and `doorbells`. Drives `drained` high while it holds nothing.
pub fn completions(
    cx: &Context,
    dma: &mut Dma,
    reports: Stream<Report>,
    doorbells: Stream<Doorbell<Sig>>,
    drained: Wire,
) -> Completed {
    let profile = &cx.profile;
    module("completions", || {
        let bell = doorbells.data;
        let events = round_robin(&[
            doorbells.with(bell.ring),
            reports.with(reports.data.ring.zext(bell.ring.width())),
        ]);
        let events =
            events.map(|next| (next.item, (next.source.bit(0), (bell, reports.data.completion))));
        let shape = State {
            tail: zero(INDEX_BITS),
            head: zero(INDEX_BITS),
            armed: low(),
            choosy: low(),
            overrun: low(),
        };
        let engine: Engine<_, RingRow<Sig>, _> =
            Engine::new(cx, Table::CompletionRing, profile.completion_rings, shape, events);
        let ((rung, (bell, completion)), row, old) =
            (engine.event, engine.row.settings, engine.row.state);

        let head = rung.mux(bell.index, old.head);
        let size = lit(INDEX_BITS, 1).shift_left(row.log2_slots);
        let unread = old.tail - head;
        let overwrites = row.overwrites & profile.packets;
        let fits = overwrites | unread.lt(size) | (rung & unread.eq(size));
        let facts = [
            engine.row.in_use & row.valid & !old.overrun,
            fits,
            unread.any(),
            (old.tail & size).is_zero(),
        ];
        let [exists, fits, has_unread, phase] = facts.delayed("facts");

        let (heeded, overruns, arms) = (
            exists & fits,
            exists & !rung & (!fits | (overwrites & completion.status.any())),
            rung & bell.arm,
        );
        let (armed, choosy) = (
            old.armed | arms,
            arms.mux(bell.solicited_only & (old.choosy | !old.armed), old.choosy),
        );
        let urgent = overwrites & !rung & completion.solicited;
        let notifies = (armed | urgent)
            & rung.mux(
                has_unread & !choosy,
                !choosy | completion.solicited | completion.status.any(),
            );
        let outbox = Outbox::new("slot");
        drained.drive(!engine.visiting & outbox.empty);
        let state = State {
            tail: (overwrites & !rung).mux(completion.index, old.tail).plus(!rung),
            head,
            armed: armed & !notifies,
            choosy,
            overrun: overruns,
        };
        engine.commit(engine.after(1), outbox.empty, heeded | overruns, state);
        let ignored = engine.done & !heeded & !(engine.row.in_use & overwrites);
        cx.count(Counter::BadDoorbells, ignored & rung);
        cx.count(Counter::CompletionsLost, ignored & !rung);

        let slot =
            Ring::of(profile, row).access(profile, rings::Completion::BYTES, old.tail, !rung);
        let ring = engine.number.low(log2(profile.completion_rings));
        let store = ((slot, encode(Completion { phase, ..completion })), [!rung, notifies, ring]);
        let stored = dma.store(
            outbox.send(engine.done & heeded & (!rung | notifies), store),
            profile.in_flight,
        );
        let (finished, (status, [wrote, notifies, stored_ring])) =
            (stored.take(high()), stored.data);
        cx.count(Counter::CompletionsLost, finished & status.any());
        Completed {
            written: (finished & wrote, stored_ring),
            notified: (finished & notifies, stored_ring),
            overrun: (engine.done & overruns, ring),
            refused: finished & status.is(Status::MemoryError),
        }
    })
}
