//! Keeps each frame's payload until the frame has passed its checks, and then hands the packet on.
//!
//! It never stalls the MAC: a frame for which there is no room is dropped whole, and counted.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Aeth;

use super::parser::{Parsed, parser};
use super::{Incoming, Transport};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Beat, Stream, last_byte, read_out};

/// Takes a beat in each cycle in which `valid` is high. Returns packets, and their payload's beats.
pub fn receive(cx: &Context, valid: Sig, beat: Beat) -> (Stream<Incoming>, Stream<Sig>) {
    let profile = &cx.profile;
    let depth = profile.receive_buffer_bytes / profile.beat_bytes();
    module("receive", || {
        let Parsed { valid, data, last, payload_starts, good, packet } = parser(cx, valid, beat);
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

        // An AETH lies where a RETH's address would, so it need not be stored too.
        let stored =
            Incoming { transport: Transport { aeth: blank(), ..packet.transport }, ..packet };
        let has_payload = packet.payload.length.any();
        let accepted = Stream::new(good & !(has_payload & spilling), stored);
        cx.count(Counter::RxOverflow, good & !accepted.fire());
        let more = last_byte(packet.payload.lane, packet.payload.length).1;
        committed.load(accepted.fire() & has_payload, committed.q + more.resize(bits) + 1);

        let held = if profile.is_narrow() { accepted.half("accepted") } else { accepted };
        let packets = held.queue("packets", profile, profile.by_width(64, 1024)).map(|packet| {
            let aeth: Aeth<Sig> = decode(packet.transport.reth.address.above(32));
            Incoming { transport: Transport { aeth, ..packet.transport }, ..packet }
        });
        cx.busy(packets.valid);

        let (payload, pop) = read_out(slots, head.q.ne(committed.q), head.q.low(bits - 1));
        head.load(pop, head.q + 1);
        (packets, payload)
    })
}
