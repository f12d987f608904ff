//! Reads the headers of arriving frames, and checks all that needs no connection state.
//!
//! It never stalls. Beats leave four cycles after they arrive, and the last brings the verdict.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::*;
use tidewire_spec::link::ETHERTYPE_LINK;
use tidewire_spec::packets::{LANES, STEERED_PORTS};
use tidewire_spec::profile::Mac;
use tidewire_spec::rings::MAX_FRAME_BYTES;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::SteeringRow;
use tidewire_spec::wire::Opcode;

use super::crc::{FCS_START, ICRC_START, Mark, as_invariant, verify};
use super::headers::{HEADER_BYTES, Headers, IP_VERSION, fold_carries, word_sum};
use super::pause::{LANE_PAUSE_OPCODE, PAUSE_OPCODE};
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
    pub packet: Packet,
    /// Pulses, with its quanta, for a pause frame.
    pub pause: (Sig, Sig),
    /// Pulses, with its lanes and their quanta, for one that pauses by priority.
    pub lane_pause: (Sig, (Sig, [Sig; LANES])),
}

bundle! {
    /// An [`Incoming`], with each bit of its headers once.
    pub struct Packet {
        raw: Sig,
        is_udp: Sig,
        tagged: Sig,
        congested: Sig,
        source_ip: Sig,
        bth: [Sig; 5],
        extension: Sig,
        payload: Span,
    }

    /// What the headers say. Each part is right from the beat that completes its header.
    struct Seen {
        addressed: Sig,
        roce: Sig,
        tagged: Sig,
        congested: Sig,
        pauses: Sig,
        pauses_lanes: Sig,
        is_udp: Sig,
        /// One bit for each row of the steering table that it matches.
        steering: Sig,
        /// It is RoCE for the firmware.
        managed: Sig,
        /// It is RoCE, but its headers are kept too.
        whole: Sig,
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
        let steering: Vec<SteeringRow<Sig>> =
            cx.table_in_registers(Table::Steering, STEERED_PORTS + 1);
        let steering = if profile.packets { &steering[..] } else { &[] };
        let (headers, tag) = capture(valid, beat.data, position.q);
        let (valid, (beat, position)) =
            (flag("valid_1", valid, high()), (beat, position.q).delayed("first"));

        let passing = Passing { beat, position, last_lane: beat.last_lane() };
        let (valid, (passing, seen)) = (
            flag("valid_2", valid, high()),
            (passing, examine(cx, headers, tag, steering)).delayed("second"),
        );
        let Passing { beat, position, last_lane } = passing;

        let end = Mark::at(seen.packet_end, position);
        let past_headers = position.ge(EXTENSION_AT >> lane_bits);
        let end = Mark { here: end.here & past_headers, ..end };
        let icrc_good = module("icrc", || {
            verify(
                ICRC_START,
                valid,
                beat.last,
                as_invariant(beat.data, position, seen.tagged),
                end,
            )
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
        let payload_starts =
            seen.roce & !seen.whole & past_headers & Mark::at(seen.payload_at, position).here;
        let measured =
            ((beat, seen), [frame_length, length, checksum_good, payload_starts]).delayed("third");
        let ((beat, seen), [frame_length, length, checksum_good, payload_starts]) = measured;

        let consistent = seen.well_formed
            & checksum_good
            & seen.packet_end.lt(frame_length)
            & !length.msb()
            & (seen.may_have_payload | length.is_zero());
        let sized = frame_length.ge(SHORTEST_FRAME_BYTES) & frame_length.le(MAX_FRAME_BYTES);
        let kept = length.low(LENGTH_BITS) + seen.payload_at.when(seen.whole);
        let payload = Span {
            lane: seen.payload_at.low(lane_bits).when(seen.roce & !seen.whole),
            length: (seen.roce & !seen.managed).mux(kept, frame_length),
            continued: low(),
        };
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
        let Headers { ip, bth, extension, .. } = headers;
        let raw = !seen.roce | seen.managed;
        let rows = steering.iter().map(|row| row.context.low(profile.connection_bits()));
        let context = first_of(
            seen.steering.chunks(1).into_iter().zip(rows),
            zero(profile.connection_bits()),
        );
        let qpn =
            cat([raw.mux(context, bth.qpn.low(context.width())), bth.qpn.above(context.width())]);
        let packet = Packet {
            raw,
            is_udp: seen.is_udp,
            tagged: seen.tagged,
            congested: seen.congested,
            source_ip: ip.source,
            bth: [bth.opcode, bth.psn, bth.ack_request, bth.solicited, qpn],
            extension,
            payload,
        };
        cx.count(Counter::RxMarked, good & seen.roce & seen.congested);
        // A pause frame's fields lie where an IP header would.
        let pause = (good & seen.pauses, ip.length);
        let quanta = std::array::from_fn(|lane| encode(ip).above(16 * (LANES - 1 - lane)).low(16));
        let lane_pause = (good & seen.pauses_lanes, (ip.length.low(LANES), quanta));
        Parsed {
            valid,
            data: beat.data,
            last: beat.last,
            payload_starts,
            good: good & !seen.pauses & !seen.pauses_lanes,
            packet,
            pause,
            lane_pause,
        }
    })
}

impl Packet {
    /// With each field under its own name.
    pub fn incoming(self) -> Incoming {
        let Packet {
            raw,
            is_udp,
            tagged,
            congested,
            source_ip,
            bth: [opcode, psn, ack_request, solicited, qpn],
            extension,
            payload,
        } = self;
        let transport = Transport { opcode, psn, ack_request, solicited, ..Transport::shape() }
            .with_extension(extension);
        Incoming { raw, is_udp, tagged, congested, source_ip, qpn, transport, payload }
    }
}

/// Keeps the headers as they pass, and apart from them whether there is a VLAN tag, and its VLAN.
fn capture(valid: Sig, data: Sig, position: Sig) -> (Headers, [Sig; 2]) {
    let words = data.chunks(8 * TAG_BYTES);
    let word = |number: usize| (position.eq(number / words.len()), words[number % words.len()]);
    let (at_tag, tag) = word(TAG_AT / TAG_BYTES);
    let (is_tag, vlan) = (tag.swap_bytes().above(16).eq(ETHERTYPE_VLAN), tag.swap_bytes().low(12));
    let kept = [is_tag, vlan.when(is_tag)].sampled("tag", valid & at_tag);
    let tagged = at_tag.mux(is_tag, kept[0]);
    let headers = (0..HEADER_BYTES.div_ceil(TAG_BYTES)).map(|number| {
        let (here, data) =
            (tagged & (number >= TAG_AT / TAG_BYTES)).mux(word(number + 1), word(number));
        data.sampled("header", valid & here)
    });
    (Headers::from_bytes(cat(headers)), kept)
}

fn examine(
    cx: &Context,
    headers: Headers,
    [tagged, vlan]: [Sig; 2],
    steering: &[SteeringRow<Sig>],
) -> Seen {
    let (Headers { ethernet, ip, udp, bth, .. }, own) = (headers, cx.addresses.q);
    let (ours, group) = (ethernet.destination.eq(own.mac), ethernet.destination.bit(40));
    let is_udp = ethernet.ethertype.eq(ETHERTYPE_IPV4)
        & ip.version.eq(IP_VERSION)
        & ip.protocol.eq(PROTOCOL_UDP)
        & ip.fragment.is_zero();
    let length = ip.length.low(LENGTH_BITS);
    let lengths_agree = ip.length.le(MAX_FRAME_BYTES)
        & ip.length.low(2).is_zero()
        & udp.length.eq((length - (UDP_AT - IP_AT)).zext(16));
    let [pauses, pauses_lanes] = [PAUSE_OPCODE, LANE_PAUSE_OPCODE].map(|opcode| {
        ethernet.ethertype.eq(ETHERTYPE_CONTROL) & cat([ip.tos, ip.version]).eq(opcode) & !tagged
    });
    // An atomic's answer is placed in memory like a READ's.
    let answers = bth.opcode.is(Opcode::AtomicAcknowledge);
    let transport = Transport {
        opcode: answers.mux(code(Opcode::ReadResponseOnly), bth.opcode),
        ..Transport::shape()
    };
    let managed = bth.qpn.eq(MANAGEMENT_QPN);
    let roce = ours & is_udp & ip.destination.eq(own.ip) & udp.destination.eq(ROCE_PORT);
    let matches = steering.iter().enumerate().map(|(number, row)| match number {
        STEERED_PORTS => {
            !roce & ethernet.ethertype.ne(ETHERTYPE_ARP) & ethernet.ethertype.ne(ETHERTYPE_LINK)
        }
        _ => !roce & is_udp & udp.destination.eq(row.port),
    });
    Seen {
        addressed: (ours | group) & (pauses | pauses_lanes | vlan.eq(own.port.vlan)),
        roce,
        is_udp,
        steering: cat(matches),
        tagged,
        congested: ip.tos.low(2).eq(ECN_MARKED),
        pauses,
        pauses_lanes,
        managed,
        whole: managed | transport.is_datagram() | transport.is(&[Opcode::Eager]),
        well_formed: lengths_agree & bth.version.is_zero() & bth.pkey.low(15).all(),
        word_sum: word_sum(ip),
        payload_at: transport.payload_at(tagged),
        packet_end: length
            + tagged.mux(lit(LENGTH_BITS, IP_AT + TAG_BYTES - 1), lit(LENGTH_BITS, IP_AT - 1)),
        pad: bth.pad,
        may_have_payload: !transport.is_bare(),
    }
}
