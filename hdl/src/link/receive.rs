//! Keeps each frame's payload until the frame has passed its checks, and then hands the packet on.
//!
//! It never stalls the MAC: a frame for which there is no room is dropped whole, and counted.

use tidewire_spec::counters::Counter;

use super::parser::{Packet, Parsed, parser};
use super::{Incoming, Pressure};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Beat, Stream, last_byte, read_out};

/// Takes a beat in each cycle in which `valid` is high. Returns packets, and their payload's beats.
pub fn receive(
    cx: &Context,
    valid: Sig,
    beat: Beat,
) -> ((Stream<Incoming>, Stream<Sig>), Pressure) {
    let profile = &cx.profile;
    let depth = profile.receive_buffer_bytes / profile.beat_bytes();
    module("receive", || {
        let Parsed { valid, data, last, payload_starts, good, packet, pause, lane_pause } =
            parser(cx, valid, beat);
        cx.busy(valid);

        // Each pointer has one bit more than an address, so that full and empty differ.
        let bits = log2(depth) + 1;
        let (head, committed, tail) =
            (reg("head", bits), reg("committed", bits), reg("tail", bits));
        let (first, spilled) = (reg_reset("first", high()), reg("spilled", 1));
        let restart = first.q | payload_starts;
        let at = restart.mux(committed.q, tail.q);
        let full = at.eq(head.q ^ depth);
        let spilling = full | (spilled.q & !restart);
        let slots = Ram::new("buffer", data, depth);
        slots.write(valid & !full, at.low(bits - 1), data);
        tail.load(valid, at.plus(!full));
        first.load(valid, last);
        spilled.load(valid, spilling);

        let has_payload = packet.payload.length.any();
        let accepted = Stream::new(good & !(has_payload & spilling), packet);
        cx.count(Counter::RxOverflow, good & !accepted.fire());
        let more = last_byte(packet.payload.lane, packet.payload.length).1;
        committed.load(accepted.fire() & has_payload, committed.q + more.resize(bits) + 1);

        let held = if profile.is_narrow() { accepted.half("accepted") } else { accepted };
        let slots_for_packets = profile.by_width(42, 1024);
        let packets = held.queue("packets", profile, slots_for_packets).map(Packet::incoming);
        cx.busy(packets.valid);

        let (payload, pop) = read_out(slots, head.q.ne(committed.q), head.q.low(bits - 1));
        head.load(pop, head.q + 1);

        let waiting =
            up_down("waiting", bits_for(2 * slots_for_packets), accepted.fire(), packets.fire());
        let used = (committed.q - head.q).delayed("used");
        let is_over = |eighths: usize| {
            used.gt(depth * eighths / 8) | waiting.gt(slots_for_packets * eighths / 8)
        };
        (
            (packets, payload),
            Pressure {
                heard: pause,
                heard_lanes: lane_pause,
                filling: is_over(3),
                drained: !is_over(2),
            },
        )
    })
}
