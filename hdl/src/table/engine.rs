//! Visits one row of a table for each event: read, decide, write.
//!
//! The event and the row stand still throughout a visit, so the owner may spread its decision over
//! any number of plain registers. On a wide profile the next visit starts in the cycle in which this
//! one is written, so a decision that takes `n` registers gives an event every `n + 1` cycles, for
//! the same row or another.

use tidewire_spec::record::Fields;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::NoRow;

use super::store::{Row, Store};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::Stream;

/// A visit in progress.
pub struct Engine<E, S, T> {
    /// The number of the row.
    pub number: Sig,
    /// The event.
    pub event: E,
    /// The row. Its state must not be trusted unless it is in use.
    pub row: Row<S, T>,
    /// High for the first cycle in which `row` stands.
    pub loaded: Sig,
    /// High in the cycle in which an event is taken, with the number of its row.
    pub starting: (Sig, Sig),
    /// High from the cycle after an event is taken until its visit is done.
    pub visiting: Sig,
    /// High for the last cycle of the visit.
    pub done: Sig,
    /// Pulses, with the row's number, when firmware zeroes a row's state.
    pub renewed: (Sig, Sig),
    /// How many rows are in use.
    pub rows_in_use: Sig,
    write: Wire<(Sig, T)>,
    finish: Wire,
    written: Sig,
}

impl<E: Bundle, T: Bundle> Engine<E, NoRow<Sig>, T> {
    /// The same for a table that firmware has no part in. Its state starts undefined.
    pub fn without_settings(cx: &Context, rows: usize, shape: T, events: Stream<(Sig, E)>) -> Self {
        Engine::new(cx, None, rows, shape, events)
    }
}

impl<E: Bundle, S: Fields<Sig>, T: Bundle> Engine<E, S, T> {
    /// Serves `events`, each with the number of its row, from a table with state like `shape`.
    pub fn new(
        cx: &Context,
        table: impl Into<Option<Table>>,
        rows: usize,
        shape: T,
        events: Stream<(Sig, E)>,
    ) -> Self {
        let store = Store::new(cx, table, rows, events.data.0.width(), shape);
        let (start, finish) = (wire("start", 1), wire("done", 1));
        let visiting = flag("visiting", start.q, finish.q);
        let free = !visiting | (finish.q & !cx.profile.is_narrow());
        start.drive(events.take(free & store.available));
        store.read.drive((start.q, events.data.0));
        store.locked.drive(visiting);
        cx.busy(visiting);
        let Store { row, loaded, renewed, rows_in_use, write, written, .. } = store;
        let (number, event) =
            (events.data.0.sampled("number", start.q), events.data.1.sampled("event", start.q));
        Engine {
            number,
            event,
            row,
            loaded,
            starting: (start.q, events.data.0),
            visiting,
            done: finish.q,
            renewed,
            rows_in_use,
            write,
            finish,
            written,
        }
    }

    /// A pulse `cycles` after `loaded`.
    pub fn after(&self, cycles: usize) -> Sig {
        (0..cycles).fold(self.loaded, |pulse, _| flag("step", pulse, high()))
    }

    /// `value` as it is at `pulse`, from then on.
    pub fn at(&self, pulse: Sig, value: Sig) -> Sig {
        pulse.mux(value, value.sampled("held", pulse))
    }

    /// Ends the visit, once `decided` has pulsed and `unblocked` is high. If `store`, stores `next`.
    ///
    /// `store` and `next` must stand still from `decided` until `done`, and `unblocked` must not
    /// fall. `store` must be low for a row that is not in use, whose number may be past the table.
    pub fn commit(&self, decided: Sig, unblocked: Sig, store: Sig, next: T) {
        let waiting = reg("committing", 1);
        let decided = decided | waiting.q;
        waiting.next(decided & !self.done);
        self.write.drive((decided & unblocked & store, next));
        self.finish.drive(self.written | (decided & unblocked & !store));
    }
}
