//! Turns packets into frames: looks up the path, builds the headers, and adds padding and CRCs.
//!
//! Once a frame has started, it has no gaps.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::{Bth, Ethernet, Ipv4, Udp};
use tidewire_spec::headers::*;
use tidewire_spec::profile::Mac;
use tidewire_spec::rings::signals::Destination;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::PathRow;
use tidewire_spec::wire::Opcode;

use super::Outgoing;
use super::crc::{FCS_START, ICRC_START, Mark, as_invariant, seal};
use super::framer::{Frame, Plan, framer};
use super::headers::{Headers, IP_VERSION, fold_carries, word_sum};
use super::pause::{Pressure, pause};
use crate::context::Context;
use crate::dma::{LENGTH_BITS, Span};
use crate::rtl::*;
use crate::stream::{Beat, Stream, last_byte};
use crate::table::look_up;

/// Sends each of `packets`, with its span of `payload`.
pub fn transmit(
    cx: &Context,
    packets: Stream<Outgoing>,
    payload: Stream<Sig>,
    pressure: Pressure,
) -> Stream<Beat> {
    let (profile, vlan) = (&cx.profile, cx.addresses.q.port.vlan);
    module("transmit", || {
        let [spans, packets] = packets
            .map(|packet| (packet, packet.transport.payload_at(vlan.any()).when(!packet.raw)))
            .half("packet")
            .fork();
        let spans = spans
            .filter(spans.data.0.payload.length.any())
            .map(|(packet, _)| (packet.payload, packet.discard));
        let payload = marked(spans.queue("spans", profile, profile.by_width(1, 8)), payload);

        let packets = packets.filter(packets.data.0.send).map(|(packet, at)| {
            let (length, to) = (packet.payload.length.when(!packet.discard), destination(packet));
            let row = packet
                .transport
                .is_datagram()
                .mux(to.path.low(profile.connection_bits() + 1), cat([packet.connection, low()]));
            (
                row,
                (
                    packet,
                    [at, length, at + length + padding(length).when(!packet.raw).zext(LENGTH_BITS)],
                ),
            )
        });
        let routed = look_up(cx, Table::Path, packets);
        let (path, (packet, [at, length, covered])) = routed.data;
        let sum =
            word_sum(Ipv4 { length: zero(16), ..headers(cx, path, packet, length, covered).ip });
        let plan = plan(
            cx,
            (packet.raw & !packet.seal, vlan.any() & (packet.seal | !packet.raw)),
            [at, length, covered],
        );
        let summed = routed.derive("summed", profile, (plan, sum));

        let ((path, (packet, [_, length, covered])), (plan, sum)) = summed.data;
        let headers = headers(cx, path, packet, length, covered);
        let checksum = !fold_carries(sum + headers.ip.length.zext(sum.width()));
        let tag = cat([vlan, low(), path.priority, lit(16, ETHERTYPE_VLAN)]).swap_bytes();
        let ready =
            summed.with(([packet.raw, tag], (plan, headers))).derive("ready", profile, checksum);
        let frames = ready.map(|(([raw, tag], (plan, headers)), checksum)| {
            let headers = Headers { ip: Ipv4 { checksum, ..headers.ip }, ..headers }.to_bytes();
            Frame { plan, headers: headers.when(!raw), tag: tag.when(!raw) }
        });

        let (paused, pauses) = pause(cx, pressure);
        let plan = Plan {
            has_payload: low(),
            ..self::plan(cx, (high(), low()), [0, 1, 1].map(|bytes| lit(LENGTH_BITS, bytes)))
        };
        let pauses = pauses.map(|bytes| Frame {
            plan,
            headers: bytes.zext(frames.data.headers.width()),
            ..frames.data
        });
        let beats = framer(profile, [pauses, frames], paused, payload);
        let (beat, marks) = beats.data;
        // Headers and padded payload always end two bytes into a word.
        let lane = cat([lit(2, (EXTENSION_AT - 1) % 4), marks.before_icrc.lane.above(2)]);
        let mut beats = module("icrc", || {
            seal(
                ICRC_START,
                beats,
                as_invariant(beat.data, marks.position, marks.tagged),
                Mark { lane, ..marks.before_icrc },
            )
        });
        if profile.mac == Mac::Gigabit {
            beats = module("fcs", || {
                seal(FCS_START, beats, beats.data.0.data, beats.data.1.before_fcs)
            });
        }
        cx.count(Counter::TxFrames, beats.fire() & beats.data.0.last);
        cx.busy(beats.valid);
        beats.map(|(beat, _)| beat)
    })
}

/// Marks the bytes of each span in the send buffer's `beats`, and drops those that are to be discarded.
fn marked(spans: Stream<(Span, Sig)>, beats: Stream<Sig>) -> Stream<Beat> {
    let spans = spans
        .map(|(span, discard)| (last_byte(span.lane, span.length), [span.lane, discard]))
        .stage("span");
    let ((last_lane, more), [first_lane, discard]) = spans.data;
    let count = reg("count", more.width());
    let last = count.q.eq(more);
    let out = spans.repeat_until(last).join(beats);
    count.load(out.fire(), (count.q + 1).when(!last));
    let keep = Beat::keep_through(last_lane, last)
        & ones(1 << first_lane.width()).shift_left(first_lane.when(count.q.is_zero()));
    out.filter(!discard).with(Beat { data: beats.data, keep, last, bad: low() }).stage("payload")
}

fn destination(packet: Outgoing) -> Destination<Sig> {
    decode(packet.transport.compare)
}

fn padding(length: Sig) -> Sig {
    zero(2) - length.low(2)
}

/// A `plain` frame has no ICRC. `covered` is the length of the headers and the padded payload.
fn plan(
    cx: &Context,
    (plain, tagged): (Sig, Sig),
    [payload_at, length, covered]: [Sig; 3],
) -> Plan {
    let before_icrc = covered - 1;
    let last = before_icrc + lit(LENGTH_BITS, CRC_BYTES).when(!plain);
    let before_fcs = last.lt(MIN_FRAME_BYTES).mux(lit(LENGTH_BITS, MIN_FRAME_BYTES - 1), last);
    let last_byte = before_fcs + if cx.profile.mac == Mac::Gigabit { CRC_BYTES } else { 0 };
    Plan {
        tagged,
        has_payload: length.any(),
        payload_at,
        has_icrc: !plain,
        before_icrc,
        before_fcs,
        last_byte,
    }
}

/// The headers, but for the IP checksum.
fn headers(
    cx: &Context,
    path: PathRow<Sig>,
    packet: Outgoing,
    length: Sig,
    covered: Sig,
) -> Headers {
    let (own, transport) = (cx.addresses.q, packet.transport);
    let length_from = |offset: usize| {
        let before = |tag: usize| lit(LENGTH_BITS, offset + tag - CRC_BYTES);
        (covered - own.port.vlan.any().mux(before(TAG_BYTES), before(0))).zext(16)
    };
    Headers {
        ethernet: Ethernet {
            destination: path.peer_mac,
            source: own.mac,
            ethertype: lit(16, ETHERTYPE_IPV4),
        },
        ip: Ipv4 {
            version: lit(8, IP_VERSION),
            tos: path.tos,
            length: length_from(IP_AT),
            dont_fragment: high(),
            ttl: path.ttl,
            protocol: lit(8, PROTOCOL_UDP),
            source: own.ip,
            destination: path.peer_ip,
            ..blank()
        },
        udp: Udp {
            source: path.source_port,
            destination: lit(16, ROCE_PORT),
            length: length_from(UDP_AT),
            ..blank()
        },
        bth: Bth {
            opcode: transport.opcode,
            solicited: transport.solicited,
            migrated: high(),
            pad: padding(length),
            pkey: lit(16, DEFAULT_PKEY),
            backward_congestion: transport.is(&[Opcode::Congestion]),
            qpn: transport.is_datagram().mux(destination(packet).qpn, path.peer_qpn),
            ack_request: transport.ack_request,
            psn: transport.psn,
            ..blank()
        },
        extension: transport.extension(),
    }
}
