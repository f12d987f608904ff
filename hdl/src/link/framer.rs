//! Lays a frame out in beats: headers, payload, and zeros where padding and CRCs belong.
//!
//! One beat a cycle, with a latency of one. A frame starts only once its payload is on offer.

use tidewire_spec::Profile;
use tidewire_spec::headers::{TAG_AT, TAG_BYTES};

use super::crc::Mark;
use crate::rtl::*;
use crate::stream::{Beat, Stream};

bundle! {
    /// Where things lie in a frame, as offsets in bytes.
    pub struct Plan {
        /// It has a VLAN tag, its own or one from `Frame::tag`.
        tagged: Sig,
        has_payload: Sig,
        payload_at: Sig,
        has_icrc: Sig,
        before_icrc: Sig,
        before_fcs: Sig,
        last_byte: Sig,
    }

    /// A frame to lay out.
    pub struct Frame {
        plan: Plan,
        /// Without the tag, and zero where the payload goes.
        headers: Sig,
        tag: Sig,
    }

    /// What the CRCs need to know about a beat.
    pub struct Marks {
        position: Sig,
        tagged: Sig,
        before_icrc: Mark,
        before_fcs: Mark,
    }
}

/// The beat at `position` of the headers, with the tag put in if there is one.
fn header_beat(profile: &Profile, Frame { plan, headers, tag }: Frame, position: Sig) -> Sig {
    let choose = |bytes: Sig, position: Sig| {
        let mut words = bytes.chunks(profile.width);
        words.resize(words.len().next_power_of_two(), zero(profile.width));
        pick(position, &words).when(position.above(log2(words.len())).is_zero())
    };
    if profile.beat_bytes() == TAG_BYTES {
        let at = TAG_AT / TAG_BYTES;
        let moved = plan.tagged & position.gt(at);
        return (plan.tagged & position.eq(at))
            .mux(tag, choose(headers, position - moved.zext(position.width())));
    }
    let tagged = cat([headers.low(8 * TAG_AT), tag, headers.above(8 * TAG_AT)]);
    choose(plan.tagged.mux(tagged, headers.zext(tagged.width())), position)
}

/// Sends `urgent` frames first, which have no payload, and starts none of `frames` while `paused`.
pub fn framer(
    profile: &Profile,
    [urgent, frames]: [Stream<Frame>; 2],
    paused: Sig,
    payload: Stream<Beat>,
) -> Stream<(Beat, Marks)> {
    let lane_bits = log2(profile.beat_bytes());
    module("framer", || {
        let (started, within, hurrying) =
            (reg("started", 1), reg("within_payload", 1), reg("hurrying", 1));
        let may_start = !paused & !urgent.valid & (payload.valid | !frames.data.plan.has_payload);
        let frames = frames.gate(!hurrying.q & (started.q | may_start));
        hurrying.load(!started.q & urgent.valid, high());
        hurrying.clear(urgent.fire());
        let chosen =
            Stream::new(frames.valid | hurrying.q, hurrying.q.mux(urgent.data, frames.data));
        frames.ready.drive(chosen.ready.q);
        urgent.ready.drive(chosen.ready.q & hurrying.q);

        let plan = chosen.data.plan;
        let position = reg("position", plan.last_byte.width() - lane_bits);
        let end = Mark::at(plan.last_byte, position.q);
        let in_payload = within.q | (plan.has_payload & Mark::at(plan.payload_at, position.q).here);
        let beats = chosen.repeat_until(end.here).join_if(in_payload, payload);
        position.load(beats.fire(), (position.q + 1).when(!end.here));
        started.load(beats.fire(), !end.here);
        within.load(beats.fire(), in_payload & !payload.data.last);

        let data = header_beat(profile, chosen.data, position.q)
            | Beat { keep: payload.data.keep.when(in_payload), ..payload.data }.kept();
        let beat =
            Beat { data, keep: Beat::keep_through(end.lane, end.here), last: end.here, bad: low() };
        let before_icrc = Mark::at(plan.before_icrc, position.q);
        let marks = Marks {
            position: position.q,
            tagged: plan.tagged,
            before_icrc: Mark { here: before_icrc.here & plan.has_icrc, ..before_icrc },
            before_fcs: Mark::at(plan.before_fcs, position.q),
        };
        beats.with((beat, marks)).stage("beat")
    })
}
