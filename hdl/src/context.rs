//! The card-wide services that any module may use, so that none is threaded through by hand.

use std::cell::RefCell;

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::record::{Code, Fields};
use tidewire_spec::registers::signals::{Port, Ports};
use tidewire_spec::tables::{ROW_WORDS, Table};

use crate::rtl::*;
use crate::stream::Stream;

/// The width of the time base, which counts microseconds and wraps.
pub const TIME_BITS: usize = 32;

bundle! {
    /// The card's own addresses, as numbers with the first octet highest.
    pub struct Addresses {
        mac: Sig,
        ip: Sig,
        port: Port<Sig>,
    }

    /// One word that firmware writes to a table.
    pub struct TableWrite {
        table: Sig,
        row: Sig,
        word: Sig,
        data: Sig,
    }
}

impl TableWrite {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        let rows = profile.regions.max(2 * profile.connections).max(profile.completion_rings);
        let (table, row, word) = (zero(Table::BITS), zero(log2(rows)), zero(log2(ROW_WORDS)));
        TableWrite { table, row, word, data: zero(32) }
    }
}

/// Made first, used by every module, and served last by `control`.
pub struct Context {
    /// The card's size.
    pub profile: Profile,
    /// The one time base.
    pub now: Wire,
    /// What firmware has set.
    pub addresses: Wire<Addresses>,
    /// How the Ethernet ports are used, and their links.
    pub ports: Wire<Ports<Sig>>,
    /// No connection but the firmware's may move payload.
    pub frozen: Wire,
    table_write: Wire<(Sig, TableWrite)>,
    table_taken: RefCell<Vec<Sig>>,
    events: RefCell<Vec<(Counter, Sig)>>,
    busy: RefCell<Vec<Sig>>,
}

impl Context {
    /// Declares the shared wires.
    pub fn new(profile: &Profile) -> Self {
        Context {
            profile: *profile,
            now: wire("now", TIME_BITS),
            addresses: wire_like("own", Addresses { mac: zero(48), ip: zero(32), port: blank() }),
            ports: wire_like("ports", blank()),
            frozen: wire("frozen", 1),
            table_write: wire_like("table_write", (low(), TableWrite::shape(profile))),
            table_taken: RefCell::default(),
            events: RefCell::default(),
            busy: RefCell::default(),
        }
    }

    /// Whether `time` has come, within half of the time base's range.
    pub fn has_come(&self, time: Sig) -> Sig {
        !(self.now.q - time).msb()
    }

    /// Adds one to `counter` in each cycle in which `event` is high.
    #[track_caller]
    pub fn count(&self, counter: Counter, event: Sig) {
        self.events.borrow_mut().push((counter, event.sized(1)));
    }

    /// Keeps the card from reporting idle, so that a simulator does not skip time.
    ///
    /// The card is idle after 64 cycles in which nothing was busy, so short stages need not say so.
    #[track_caller]
    pub fn busy(&self, working: Sig) {
        self.busy.borrow_mut().push(working.sized(1));
    }

    /// The firmware's writes to `table`.
    pub fn table_writes(&self, table: Table) -> Stream<TableWrite> {
        let (valid, write) = self.table_write.q;
        let writes = Stream::new(valid & write.table.is(table), write);
        self.table_taken.borrow_mut().push(writes.fire());
        writes
    }

    /// A table of one word a row, in flip-flops that reset to zero.
    pub fn table_in_registers<R: Fields<Sig>>(&self, table: Table, rows: usize) -> Vec<R> {
        let writes = self.table_writes(table);
        let (written, TableWrite { row, data, .. }) = (writes.take(high()), writes.data);
        let word = |number: usize| {
            let word = reg("setting", 32);
            word.load(written & row.low(bits_for(rows - 1)).eq(number), data);
            decode(word.q)
        };
        (0..rows).map(word).collect()
    }

    /// Feeds the tables, once all have been described. A write to no table is never taken.
    pub fn serve_tables(&self, writes: Stream<TableWrite>) {
        self.table_write.drive((writes.valid, writes.data));
        writes.ready.drive(any(self.table_taken.take()));
    }

    /// Every source of every counter, once all have been described.
    pub fn take_events(&self) -> Vec<(Counter, Sig)> {
        self.events.take()
    }

    /// Everything that can be busy, once all have been described.
    pub fn take_busy(&self) -> Vec<Sig> {
        self.busy.take()
    }
}
