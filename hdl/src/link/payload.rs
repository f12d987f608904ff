//! Takes each frame's beats out of the send buffer, and marks the bytes that count.
//!
//! A frame that the host has built also gets its template's header in front, gives its own header to
//! a template, and has its job key stamped. One beat a cycle, with a latency of two.

use tidewire_spec::headers::{BTH_AT, EXTENSION_AT, TAG_BYTES};
use tidewire_spec::packets::TEMPLATE_BYTES;
use tidewire_spec::wire::Opcode;

use super::templates::Templates;
use super::{Framing, Outgoing};
use crate::context::Context;
use crate::dma::LENGTH_BITS;
use crate::rtl::*;
use crate::stream::{Beat, Stream, last_byte};

/// Where the job key lies in a frame without a VLAN tag.
const JOB_KEY_AT: usize = EXTENSION_AT + 2;

bundle! {
    /// What a frame takes from the buffers.
    struct Run {
        framing: Framing,
        discard: Sig,
        /// Where the bytes from the send buffer start, from the first beat of the run.
        start: Sig,
        length: Sig,
        template: Sig,
        job_key: Sig,
    }
}

/// Each of `packets` comes with where its payload starts. `beats` are the send buffer's.
pub fn payload(
    cx: &Context,
    packets: Stream<(Outgoing, Sig)>,
    beats: Stream<Sig>,
    templates: &Templates,
) -> Stream<Beat> {
    let (profile, (packet, at)) = (&cx.profile, packets.data);
    let (lane_bits, start_bits) = (log2(profile.beat_bytes()), bits_for(TEMPLATE_BYTES));
    module("payload", || {
        let Outgoing { discard, payload: span, transport, .. } = packet;
        let framing = Framing {
            uses: packet.framing.uses & !discard,
            saves: packet.framing.saves & !discard,
            ..packet.framing
        };
        let start = framing.uses.mux(at.low(start_bits), span.lane.zext(start_bits));
        let run = Run {
            framing,
            discard,
            start,
            length: span.length,
            template: transport.recipe().template,
            job_key: transport.psn.low(16),
        };
        let entering = packets.filter(span.length.any() | framing.uses).with(run);
        let runs = entering.queue("runs", profile, profile.by_width(1, 8));
        let runs = runs
            .map(|run| (run, last_byte(zero(lane_bits), run.length + run.start.zext(LENGTH_BITS))))
            .stage("run");
        let (run, (last_lane, more)) = runs.data;

        let (count, past_start) = (reg("count", more.width()), reg("past_start", 1));
        let (last, first_lane) = (count.q.eq(more), run.start.low(lane_bits));
        let at_start =
            !past_start.q & count.q.low(start_bits - lane_bits).eq(run.start.above(lane_bits));
        let from_header = run.framing.uses & !past_start.q & !(at_start & first_lane.is_zero());
        let out = runs
            .repeat_until(last)
            .join_if((past_start.q | at_start) & run.length.any(), beats)
            .join_if(from_header, templates.headers);
        count.load(out.fire(), (count.q + 1).when(!last));
        past_start.load(out.fire(), (past_start.q | at_start) & !last);

        let in_template = count.q.above(log2(TEMPLATE_BYTES) - lane_bits).is_zero();
        let saves = out.fire() & run.framing.saves;
        templates.save.drive((
            saves & in_template,
            [run.template, count.q.low(log2(TEMPLATE_BYTES) - lane_bits), beats.data],
        ));
        templates
            .saving
            .drive(up_down("saving", 4, entering.fire() & framing.saves, saves & last).any());

        let from_buffer = ones(profile.beat_bytes())
            .shift_left(first_lane.when(at_start))
            .when(past_start.q | at_start);
        let choices = beats
            .data
            .chunks(8)
            .into_iter()
            .zip(templates.headers.data.chunks(8))
            .zip(from_buffer.chunks(1));
        let data = cat(
            choices.map(|((own, header), chosen)| (chosen | !profile.packets).mux(own, header))
        );
        let keep = Beat::keep_through(last_lane, last)
            & (from_buffer | run.framing.uses.fill(from_buffer.width()));
        let data = if profile.packets { stamp(cx, run, (count.q, out.fire()), data) } else { data };
        out.filter(!run.discard).with(Beat { data, keep, last, bad: low() }).stage("beat")
    })
}

/// Puts the job key in beat `position` of a sealed frame that has one of our own opcodes.
fn stamp(cx: &Context, run: Run, (position, step): (Sig, Sig), data: Sig) -> Sig {
    let (mut bytes, width) = (data.chunks(8), cx.profile.beat_bytes());
    let tagged = cx.addresses.q.port.vlan.any();
    let places = |at: usize| {
        [(!tagged, at), (tagged, at + TAG_BYTES)]
            .map(|(chosen, at)| (chosen & position.eq(at / width), at % width))
    };
    let opcodes = places(BTH_AT).map(|(here, lane)| (here, bytes[lane].ge(Opcode::Eager as u8)));
    let (here, is_own) = (any(opcodes.map(|(here, _)| here)), one_hot_mux(opcodes));
    let kept = is_own.sampled("own_opcode", step & here);
    let is_own = if (BTH_AT + TAG_BYTES) / width < JOB_KEY_AT / width {
        kept
    } else {
        here.mux(is_own, kept)
    };
    for (at, byte) in (JOB_KEY_AT..).zip(run.job_key.swap_bytes().chunks(8)) {
        for (here, lane) in places(at) {
            bytes[lane] = (here & is_own & run.framing.seal).mux(byte, bytes[lane]);
        }
    }
    cat(bytes)
}
