//! The byte-wide half of the gigabit MAC: preamble, gap, and the crossing to the PHY's clocks.
//!
//! Frames on the core's side end in their FCS. The core's clock must move more than 1 Gb/s.

use crate::rtl::*;
use crate::stream::{Beat, Stream, read_out};

const PREAMBLE: u8 = 0x55;
const START_OF_FRAME: u8 = 0xd5;
const PREAMBLE_BYTES: usize = 8;
const GAP_BYTES: usize = 12;
/// The beats that each clock crossing holds.
pub const CROSSING_BEATS: usize = 16;

bundle! {
    /// One direction of a GMII port (IEEE 802.3, clause 35).
    pub struct Gmii {
        data: Sig,
        enable: Sig,
        error: Sig,
    }
}

/// Two registers, against metastability. At most one bit of `value` may change at a time.
fn synchronise(name: &str, value: Sig) -> Sig {
    value.delayed(name).delayed(name)
}

/// Runs `describe` on `clock`, with the current domain's reset.
fn on_clock<R>(clock: Sig, describe: impl FnOnce() -> R) -> R {
    let reset = in_reset();
    let reset = clock_domain(clock, low(), || synchronise("reset", reset));
    clock_domain(clock, reset, describe)
}

/// A count of `step`, as an address and in Gray code, which has one more bit.
fn gray_counter(name: &str, step: Sig) -> (Sig, Sig) {
    let bits = log2(CROSSING_BEATS) + 1;
    let (count, gray) = (counter(name, bits, step), reg(&format!("{name}_gray"), bits));
    gray.load(step, (count + 1) ^ ((count + 1) >> 1));
    (count.low(bits - 1), gray.q)
}

/// A queue between two clocks. Each half is described in its own domain.
struct Crossing {
    slots: Ram<Beat>,
    head: Wire,
    tail: Wire,
}

impl Crossing {
    fn new(width: usize) -> Self {
        let bits = log2(CROSSING_BEATS) + 1;
        let slots = Ram::new("crossing", Beat::shape(width), CROSSING_BEATS);
        Crossing { slots, head: wire("head", bits), tail: wire("tail", bits) }
    }

    fn enter(&self, beats: Stream<Beat>) {
        let (address, tail) = gray_counter("tail", beats.fire());
        let lap = 3 * CROSSING_BEATS / 2;
        self.slots.write(
            beats.take(tail.ne(synchronise("head", self.head.q) ^ lap)),
            address,
            beats.data,
        );
        self.tail.drive(tail);
    }

    fn leave(&self) -> Stream<Beat> {
        let popping = wire("pop", 1);
        let (address, head) = gray_counter("head", popping.q);
        let (beats, pop) = read_out(self.slots, head.ne(synchronise("tail", self.tail.q)), address);
        popping.drive(pop);
        self.head.drive(head);
        beats
    }
}

/// Sends `frames`, which have no gaps, on the 125 MHz `clock`. A bad one ends with an error.
pub fn gmii_transmit(clock: Sig, frames: Stream<Beat>) -> Gmii {
    module("gmii_transmit", || {
        let crossing = Crossing::new(frames.data.data.width());
        crossing.enter(frames);
        on_clock(clock, || {
            let beats = crossing.leave().half("beat");
            let Beat { data, keep, last, bad } = beats.data;
            // One bit for each byte of the gap and the preamble: cheaper in time than a counter.
            let (lead, sending) =
                (reg_reset("lead", lit(GAP_BYTES + PREAMBLE_BYTES, 1)), reg("sending", 1));
            let (bytes, kept) = (reg_like("bytes", data), reg("kept", keep.width()));
            let ending = reg("ending", 1);
            let spent = !kept.q.bit(1);
            let ended = sending.q & spent & ending.q;
            let load = lead.q.msb() | (sending.q & spent & !ending.q);
            beats.ready.drive(load);
            bytes.next(load.mux(data, bytes.q >> 8));
            kept.next(load.mux(keep, kept.q >> 1));
            ending.load(load, last);
            sending.next(lead.q.msb() | (sending.q & !ended));
            lead.load(
                !lead.q.bit(GAP_BYTES - 1) | beats.valid,
                (lead.q << 1) | ended.zext(lead.q.width()),
            );

            let preamble = lead.q.msb().mux(lit(8, START_OF_FRAME), lit(8, PREAMBLE));
            let enable = flag("enable", sending.q | lead.q.above(GAP_BYTES).any(), high());
            Gmii {
                data: sending.q.mux(bytes.q.low(8), preamble).delayed("data"),
                enable,
                error: flag("error", sending.q & bad.sampled("bad", load), high()),
            }
        })
    })
}

/// Receives frames on the PHY's `clock`, as beats of `width` bits. Returns a pulse with each beat.
pub fn gmii_receive(clock: Sig, pins: Gmii, width: usize) -> (Sig, Beat) {
    module("gmii_receive", || {
        let crossing = Crossing::new(width);
        on_clock(clock, || {
            let ahead = pins.delayed("pins");
            let Gmii { data, enable, error } = ahead.delayed("byte");
            let within = flag("within", enable & data.eq(START_OF_FRAME), !enable);
            let (taking, last) = (within & enable, !ahead.enable);
            let keep = reg("keep", width / 8);
            let next = (keep.q << 1) | 1;
            let whole = next.msb() | last;
            keep.next(next.when(taking & !whole));
            let lanes =
                (next & !keep.q).chunks(1).into_iter().map(|lane| data.sampled("lane", lane));
            let bad = flag("bad", taking & error, !within);
            let (keep, last) = (next, last).delayed("beat");
            let beat = Beat { data: cat(lanes), keep, last, bad };
            crossing.enter(Stream::new(flag("whole", taking & whole, high()), beat));
        });
        let beats = crossing.leave();
        (beats.take(high()), beats.data)
    })
}
