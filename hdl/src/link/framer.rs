//! Lays a frame out in beats: headers, payload, and zeros where padding and CRCs belong.
//!
//! One beat a cycle, with a latency of one. A frame starts only once its payload is on offer.

use tidewire_spec::Profile;

use super::crc::Mark;
use crate::rtl::*;
use crate::stream::{Beat, Stream};

bundle! {
    /// Where things lie in a frame, as offsets in bytes.
    pub struct Plan {
        has_payload: Sig,
        payload_at: Sig,
        has_icrc: Sig,
        before_icrc: Sig,
        before_fcs: Sig,
        last_byte: Sig,
    }

    /// What the CRCs need to know about a beat.
    pub struct Marks {
        position: Sig,
        before_icrc: Mark,
        before_fcs: Mark,
    }
}

/// `frames` bring their headers, which are zero from `payload_at` on. `payload` is aligned to follow.
pub fn framer(
    profile: &Profile,
    frames: Stream<(Plan, Sig)>,
    payload: Stream<Beat>,
) -> Stream<(Beat, Marks)> {
    let lane_bits = log2(profile.beat_bytes());
    module("framer", || {
        let (plan, headers) = frames.data;
        let position = reg("position", plan.last_byte.width() - lane_bits);
        let end = Mark::at(plan.last_byte, position.q);
        let (started, within) = (reg("started", 1), reg("within_payload", 1));
        let in_payload = within.q | (plan.has_payload & Mark::at(plan.payload_at, position.q).here);

        let frames = frames.gate(started.q | payload.valid | !plan.has_payload);
        let beats = frames.repeat_until(end.here).join_if(in_payload, payload);
        position.load(beats.fire(), (position.q + 1).when(!end.here));
        started.load(beats.fire(), !end.here);
        within.load(beats.fire(), in_payload & !payload.data.last);

        let mut words = headers.chunks(profile.width);
        words.resize(words.len().next_power_of_two(), zero(profile.width));
        let header = pick(position.q, &words).when(position.q.above(log2(words.len())).is_zero());
        let data =
            header | Beat { keep: payload.data.keep.when(in_payload), ..payload.data }.kept();
        let beat =
            Beat { data, keep: Beat::keep_through(end.lane, end.here), last: end.here, bad: low() };
        let before_icrc = Mark::at(plan.before_icrc, position.q);
        let marks = Marks {
            position: position.q,
            before_icrc: Mark { here: before_icrc.here & plan.has_icrc, ..before_icrc },
            before_fcs: Mark::at(plan.before_fcs, position.q),
        };
        beats.with((beat, marks)).stage("beat")
    })
}
