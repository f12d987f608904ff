//! The event ring, at the end of the RAM, where watchers read it through the host's window.

use tidewire_spec::link::*;
use tidewire_spec::record::Record;

use crate::board::{Board, Clock};
use crate::memory::{below_end, mailbox, post, write_record};

/// Starts an empty ring, as long as fits between `free_from` and the neighbour map.
pub fn start(free_from: usize) {
    let slots = below_end(neighbour_depth(NEIGHBOURS - 1)).saturating_sub(free_from) / Entry::BYTES;
    post(EVENT_SLOTS_AT, 1_u32 << slots.min(MAX_EVENTS).ilog2());
    post(EVENTS_BEGUN_AT, 0_u32);
    post(EVENTS_FINISHED_AT, 0_u32);
    log(EventCode::Started, 0, 0, 0);
}

/// Adds an entry in place of the oldest.
pub fn log(code: EventCode, channel: u32, first: u32, second: u16) {
    let entry = Entry { time_us: Clock.now_us(), code, channel, first, second };
    let number: u32 = mailbox(EVENTS_FINISHED_AT).read();
    post(EVENTS_BEGUN_AT, number.wrapping_add(1));
    write_record(below_end(entry_depth(number, mailbox(EVENT_SLOTS_AT).read())), entry);
    post(EVENTS_FINISHED_AT, number.wrapping_add(1));
}

/// Adds one that is about no connection, and wakes the card's owner, for which it may be news.
pub fn report(code: EventCode, first: u32, second: u16) {
    log(code, 0, first, second);
    Board.wake_host();
}
