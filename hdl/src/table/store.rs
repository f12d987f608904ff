//! A table whose rows hold settings from firmware and state from gateware.
//!
//! Firmware's writes go between the owner's visits, so the owner never sees one half done. Writing
//! word 0 zeroes the row's state, and brings the next unused row into use: see `tidewire_spec::tables`.

use tidewire_spec::record::{Fields, Record};
use tidewire_spec::tables::Table;

use super::records::WordRam;
use crate::context::{Context, TableWrite};
use crate::rtl::*;
use crate::stream::Stream;

/// What a read returns.
#[derive(Clone, Copy)]
pub struct Row<S, T> {
    /// The row has been written since reset. If not, the rest is undefined.
    pub in_use: Sig,
    /// What firmware wrote.
    pub settings: S,
    /// What gateware wrote.
    pub state: T,
}

/// The owner's side of a table. It must drive every wire here.
pub struct Store<S, T> {
    /// A read may start: none is under way, and firmware is not waiting.
    pub available: Sig,
    /// Starts a read of a row, whose number may be wider than the table needs.
    pub read: Wire<(Sig, Sig)>,
    /// High for the first cycle in which `row` stands. It stays until the next read starts.
    pub loaded: Sig,
    /// The row that was read last. It includes a write that finished as the read started.
    pub row: Row<S, T>,
    /// Keeps firmware out, from the cycle after a read starts until the row's state is written.
    pub locked: Wire,
    /// Writes the state of the row that was read last. It is held until `written`.
    pub write: Wire<(Sig, T)>,
    /// The write finishes in this cycle.
    pub written: Sig,
    /// Pulses, with the row's number, when firmware writes word 0.
    pub renewed: (Sig, Sig),
    /// How many rows are in use.
    pub rows_in_use: Sig,
}

/// The signals that both ways of building a table work from.
struct Ports<T> {
    rows: usize,
    setting_words: usize,
    start: Sig,
    read_row: Sig,
    last_row: Sig,
    write: Sig,
    state: T,
    /// Valid only while the owner is out.
    firmware: Stream<TableWrite>,
}

struct Contents<T> {
    settings: Sig,
    state: T,
    reading: Sig,
    written: Sig,
}

impl<S: Fields<Sig>, T: Bundle> Store<S, T> {
    /// A table of `rows` rows with state like `shape`, read by numbers of `number_bits` bits.
    /// With no `table`, firmware has no part in it, and every row is in use.
    pub fn new(
        cx: &Context,
        table: impl Into<Option<Table>>,
        rows: usize,
        number_bits: usize,
        shape: T,
    ) -> Self {
        let (table, row_bits) = (table.into(), log2(rows));
        let read = wire_like("read", (low(), zero(number_bits)));
        let (locked, write) = (wire("locked", 1), wire_like("write", (low(), shape)));
        let (start, number) = read.q;
        module("table", || {
            let writes = table.map_or_else(
                || Stream::new(low(), TableWrite::shape(&cx.profile)),
                |table| cx.table_writes(table),
            );
            let reading = wire("reading", 1);
            let waiting = reg("firmware_waiting", 1);
            waiting.next(writes.valid & !writes.ready.q);
            let firmware = writes.gate(waiting.q & !locked.q & !reading.q);
            let firmware_row = firmware.data.row.low(row_bits);
            let renewed = firmware.fire() & firmware.data.word.is_zero();

            let rows_in_use = reg("rows_in_use", row_bits + 1);
            let is_next = rows_in_use.q.eq(firmware_row.zext(row_bits + 1));
            rows_in_use.load(renewed & is_next, rows_in_use.q + 1);
            let last_number = number.sampled("number", start);
            let compared = number_bits.max(row_bits + 1);
            let in_use =
                last_number.zext(compared).lt(rows_in_use.q.zext(compared)) | table.is_none();

            let ports = Ports {
                rows,
                setting_words: table.map_or(0, |_| S::Record::LAYOUT.words),
                start,
                read_row: number.low(row_bits),
                last_row: last_number.low(row_bits),
                write: write.q.0,
                state: write.q.1,
                firmware,
            };
            let contents = match cx.profile.is_narrow() {
                true => word_by_word(ports, cx.profile.table_word_bits()),
                false => all_at_once(ports),
            };
            reading.drive(contents.reading);
            Store {
                available: !waiting.q & !reading.q,
                read,
                loaded: flag("loading", start, !reading.q) & !reading.q,
                row: Row {
                    in_use,
                    settings: decode(contents.settings.zext(8 * S::Record::BYTES)),
                    state: contents.state,
                },
                locked,
                write,
                written: contents.written,
                renewed: (renewed, firmware_row),
                rows_in_use: rows_in_use.q,
            }
        })
    }
}

impl<S> Store<S, ()> {
    /// Ties off the wires that a table without state has no use for.
    pub fn read_only(self) -> Self {
        self.locked.drive(low());
        self.write.drive((low(), ()));
        self
    }
}

/// Pairs each item with the settings in the row that it names. One a cycle, on a wide profile.
pub fn look_up<S: Fields<Sig> + Copy, T: Bundle>(
    cx: &Context,
    table: Table,
    items: Stream<(Sig, T)>,
) -> Stream<(S, T)> {
    let (number, item) = items.data;
    let store = Store::new(cx, table, 1 << number.width(), number.width(), ()).read_only();
    let (start, taken) = (wire("start", 1), wire("taken", 1));
    let occupied = flag("occupied", start.q, taken.q);
    start.drive(items.take(store.available & (!occupied | taken.q)));
    store.read.drive((start.q, number));
    let waiting = reg("waiting", 1);
    let out =
        Stream::new(store.loaded | waiting.q, (store.row.settings, item.sampled("item", start.q)));
    waiting.next(out.valid & !out.ready.q);
    taken.drive(out.fire());
    out
}

/// One RAM for each word of settings, and one for the state, with forwarding.
fn all_at_once<T: Bundle>(ports: Ports<T>) -> Contents<T> {
    let Ports { rows, start, read_row, last_row, write, state, firmware, .. } = ports;
    let TableWrite { row, word, data, .. } = firmware.data;
    let (row, writing) = (row.low(log2(rows)), firmware.take(high()));
    let settings = cat((0..ports.setting_words).map(|index| {
        let column = Ram::new("settings", data, rows);
        column.write(writing & word.eq(index), row, data);
        column.read(start, read_row)
    }));

    let states = Ram::new("state", state, rows);
    let renew = writing & word.is_zero();
    states.write(write | renew, writing.mux(row, last_row), state.when(!writing));
    let forward = (write & read_row.eq(last_row)).sampled("forward", start);
    let state = forward.mux(state.sampled("forwarded", start), states.read(start, read_row));
    Contents { settings, state, reading: low(), written: write }
}

/// One RAM for everything: the words of settings, then those of state.
fn word_by_word<T: Bundle>(ports: Ports<T>, word_bits: usize) -> Contents<T> {
    let Ports { rows, setting_words, start, read_row, last_row, write, state, firmware } = ports;
    let state_words = state.pack().chunks(word_bits);
    let words = WordRam::new("rows", word_bits, setting_words + state_words.len(), rows);
    let (read, reading) = words.read(start, read_row);
    let (settings, stored) = read.split_at(setting_words);

    // Firmware's own word goes first. Then state is written, or zeroed, a word a cycle.
    let TableWrite { row, word, data, .. } = firmware.data;
    let renews = word.is_zero() & !state_words.is_empty();
    let zeroing = reg("zeroing", 1);
    let setting = firmware.valid & !zeroing.q;
    let position = reg("writing", bits_for(state_words.len().saturating_sub(1)));
    let last = position.q.eq(state_words.len().saturating_sub(1));
    position.load(write | zeroing.q, position.q.plus(high()).when(!last));
    zeroing.next(zeroing.q.mux(!last, setting & renews));
    firmware.ready.drive(zeroing.q.mux(last, !renews));

    let width = words.word_bits();
    let (state_word, state_data) = match state_words.is_empty() {
        true => (word.resize(width), zero(word_bits)),
        false => (position.q.zext(width) + setting_words, pick(position.q, &state_words)),
    };
    let row = write.mux(last_row, row.low(log2(rows)));
    let address = words.address(row, setting.mux(word.resize(width), state_word));
    let data = state_data.when(write) | data.zext(word_bits).when(setting);
    words.ram.write(write | firmware.valid, address, data);
    Contents {
        settings: cat(settings.iter().map(|word| word.low(32))),
        state: state.unpack(cat(stored.iter().copied())),
        reading,
        written: write & last,
    }
}
