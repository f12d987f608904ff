//! Reads the headers of arriving frames, and checks all that needs no connection state.
//!
//! It never stalls. Beats leave four cycles after they arrive, and the last brings the verdict.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::*;
use tidewire_spec::profile::Mac;
use tidewire_spec::rings::MAX_FRAME_BYTES;
use tidewire_spec::wire::Opcode;

use super::crc::{FCS_START, ICRC_START, Mark, as_invariant, verify};
use super::headers::{HEADER_BYTES, Headers, IP_VERSION, fold_carries, word_sum};
use super::{Incoming, Transport};
use crate::context::Context;
use crate::dma::{LENGTH_BITS, Span};
use crate::rtl::*;
use crate::stream::Beat;

/// An ARP packet that nobody has padded.
const SHORTEST_FRAME_BYTES: usize = 42;

/// A beat, and what is known of its frame.
pub struct Parsed {
    pub valid: Sig,
    pub data: Sig,
    pub last: Sig,
    /// The beats before this one hold no payload.
    pub payload_starts: Sig,
    /// On the last beat: the frame has passed every check.
    pub good: Sig,
    /// On the last beat of a good frame.
    pub packet: Incoming,
}

bundle! {
    /// What the headers say. Each part is right from the beat that completes its header.
    struct Seen {
        addressed: Sig,
        roce: Sig,
        well_formed: Sig,
        word_sum: Sig,
        payload_at: Sig,
        /// The offset of the ICRC's last byte.
        packet_end: Sig,
        pad: Sig,
        may_have_payload: Sig,
    }

    /// A beat on its way through.
    struct Passing {
        beat: Beat,
        position: Sig,
        last_lane: Sig,
    }
}

/// Parses the frames whose beats pass while `valid` is high.
pub fn parser(cx: &Context, valid: Sig, beat: Beat) -> Parsed {
    let profile = &cx.profile;
    let lane_bits = log2(profile.beat_bytes());
    let fcs_bytes = if profile.mac == Mac::Gigabit { CRC_BYTES } else { 0 };
    module("parser", || {
        // The position sticks at its top, where the frame is too long.
        let position = reg("position", LENGTH_BITS - lane_bits);
        position.load(valid & !position.q.all(), position.q + 1);
        position.clear(valid & beat.last);
        let words = 0..HEADER_BYTES.div_ceil(profile.beat_bytes());
        let headers = Headers::from_bytes(cat(
            words.map(|n| beat.data.sampled("header", valid & position.q.eq(n)))
        ));
        let (valid, (beat, position)) =
            (flag("valid_1", valid, high()), (beat, position.q).delayed("first"));

        let passing = Passing { beat, position, last_lane: beat.last_lane() };
        let (valid, (passing, seen)) =
            (flag("valid_2", valid, high()), (passing, examine(cx, headers)).delayed("second"));
        let Passing { beat, position, last_lane } = passing;

        let end = Mark::at(seen.packet_end, position);
        let past_headers = position.ge(EXTENSION_AT >> lane_bits);
        let end = Mark { here: end.here & past_headers, ..end };
        let icrc_good = module("icrc", || {
            verify(ICRC_START, valid, beat.last, as_invariant(beat.data, position), end)
        });
        let fcs_good = match profile.mac {
            Mac::Gigabit => module("fcs", || {
                verify(
                    FCS_START,
                    valid,
                    beat.last,
                    beat.data,
                    Mark { here: beat.last, lane: last_lane },
                )
            }),
            Mac::Hard => high(),
        };

        let frame_length = cat([last_lane, position]) + 1 - fcs_bytes;
        let overhead = seen.payload_at + seen.pad.zext(LENGTH_BITS) + (CRC_BYTES - 1);
        let length = seen.packet_end.zext(LENGTH_BITS + 1) - overhead.zext(LENGTH_BITS + 1);
        let checksum_good = fold_carries(seen.word_sum).all();
        let payload_starts = seen.roce & past_headers & Mark::at(seen.payload_at, position).here;
        let measured =
            ((beat, seen), [frame_length, length, checksum_good, payload_starts]).delayed("third");
        let ((beat, seen), [frame_length, length, checksum_good, payload_starts]) = measured;

        let consistent = seen.well_formed
            & checksum_good
            & seen.packet_end.lt(frame_length)
            & !length.msb()
            & (seen.may_have_payload | length.is_zero());
        let sized = frame_length.ge(SHORTEST_FRAME_BYTES) & frame_length.le(MAX_FRAME_BYTES);
        let payload = seen.roce.mux(
            Span { lane: seen.payload_at.low(lane_bits), length: length.low(LENGTH_BITS) },
            Span { lane: zero(lane_bits), length: frame_length },
        );
        let judged =
            (((beat, seen), payload), [consistent, sized, payload_starts]).delayed("fourth");
        let (((beat, seen), payload), [consistent, sized, payload_starts]) = judged;
        let valid = flag("valid_4", flag("valid_3", valid, high()), high());

        let mut good = valid & beat.last;
        cx.count(Counter::RxFrames, good);
        for (counter, fault) in [
            (Counter::RxBadFcs, beat.bad | !fcs_good),
            (Counter::RxMalformed, !sized),
            (Counter::RxMisaddressed, !seen.addressed),
            (Counter::RxMalformed, seen.roce & !consistent),
            (Counter::RxBadIcrc, seen.roce & !icrc_good),
        ] {
            cx.count(counter, good & fault);
            good = good & !fault;
        }

        // On a narrow path, the next frame is still too far from these fields to have replaced them.
        let headers =
            (0..profile.by_width(0, 3)).fold(headers, |headers, _| headers.delayed("carried"));
        let packet = Incoming {
            raw: !seen.roce,
            source_ip: headers.ip.source,
            qpn: headers.bth.qpn,
            transport: transport(headers),
            payload,
        };
        Parsed { valid, data: beat.data, last: beat.last, payload_starts, good, packet }
    })
}

fn transport(Headers { bth, reth, aeth, .. }: Headers) -> Transport {
    Transport { opcode: bth.opcode, psn: bth.psn, ack_request: bth.ack_request, reth, aeth }
}

fn examine(cx: &Context, headers: Headers) -> Seen {
    let (Headers { ethernet, ip, udp, bth, .. }, own) = (headers, cx.addresses.q);
    let (ours, group) = (ethernet.destination.eq(own.mac), ethernet.destination.bit(40));
    let is_udp = ethernet.ethertype.eq(ETHERTYPE_IPV4)
        & ip.version.eq(IP_VERSION)
        & ip.protocol.eq(PROTOCOL_UDP);
    let length = ip.length.low(LENGTH_BITS);
    let lengths_agree = ip.length.le(MAX_FRAME_BYTES)
        & ip.length.low(2).is_zero()
        & udp.length.eq((length - (UDP_AT - IP_AT)).zext(16));
    Seen {
        addressed: ours | group,
        roce: ours
            & is_udp
            & ip.fragment.is_zero()
            & ip.destination.eq(own.ip)
            & udp.destination.eq(ROCE_PORT),
        well_formed: lengths_agree & bth.version.is_zero() & bth.pkey.low(15).all(),
        word_sum: word_sum(ip),
        payload_at: transport(headers).payload_at(),
        packet_end: length + (IP_AT - 1),
        pad: bth.pad,
        may_have_payload: !bth.opcode.is_one_of(&[Opcode::ReadRequest, Opcode::Acknowledge]),
    }
}
