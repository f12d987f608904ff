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

use super::crc::{FCS_START, ICRC_START, Mark, as_invariant, seal};
use super::framer::{Frame, Plan, framer};
use super::headers::{Headers, IP_VERSION, fold_carries, word_sum};
use super::pause::{Pressure, pause};
use super::payload::payload;
use super::templates::{SUM_BITS, templates};
use super::{Framing, Outgoing, Sending};
use crate::context::Context;
use crate::dma::LENGTH_BITS;
use crate::rtl::*;
use crate::stream::{Beat, Stream};
use crate::table::look_up;

/// Returns the frames.
pub fn transmit(cx: &Context, sending: Sending, pressure: Pressure) -> Stream<Beat> {
    let (profile, vlan) = (&cx.profile, cx.addresses.q.port.vlan);
    module("transmit", || {
        let packets = sending
            .packets
            .map(|packet| (packet, packet.framing.payload_at(cx, packet.transport)))
            .half("packet");
        let (at, templates) =
            (packets.data.1, templates(cx, packets.map(|(packet, _)| packet), sending.edits));
        let (packet, header_sum) = templates.packets.data;

        let [runs, packets] = templates.packets.fork();
        let payload = payload(cx, runs.with((packet, at)), sending.payload, &templates);

        // To the framer, a template is part of the payload.
        let length = packet.payload.length.when(!packet.discard);
        let covered =
            at + length + padding(at + length).when(!packet.framing.is_plain()).zext(LENGTH_BITS);
        let row = packet.transport.is_datagram().mux(
            destination(packet).path.low(profile.connection_bits() + 1),
            cat([packet.connection, low()]),
        );
        let place = [
            at.when(!packet.framing.raw),
            length.any() | packet.framing.uses,
            padding(at + length),
            covered,
            header_sum,
        ];
        let routed =
            look_up(cx, Table::Path, packets.filter(packet.send).with((row, (packet, place))));

        let (path, (packet, [at, has_payload, pad, covered, header_sum])) = routed.data;
        let Framing { raw, seal: sealed, .. } = packet.framing;
        let sum = raw.mux(
            header_sum,
            word_sum(Ipv4 { length: zero(16), ..headers(cx, path, packet, pad, covered).ip })
                .resize(SUM_BITS),
        );
        let tagged = vlan.any() & (sealed | !raw | sets_lengths(packet));
        let plan = plan(cx, (packet.framing.is_plain(), tagged), [at, has_payload, covered]);
        let summed = routed.derive("summed", profile, (plan, sum));
        let ((path, (packet, [_, _, pad, covered, _])), (plan, sum)) = summed.data;
        let headers = headers(cx, path, packet, pad, covered);
        let checksum = !fold_carries(sum + headers.ip.length.zext(sum.width()));
        let tag = cat([vlan, low(), path.priority, lit(16, ETHERTYPE_VLAN)]).swap_bytes();
        let kind = [packet.framing.raw, packet.framing.seal, sets_lengths(packet), tag];
        let ready = summed.with((kind, (plan, headers))).derive("ready", profile, checksum);
        let frames =
            ready.map(|(([raw, sealed, sets_lengths, tag], (plan, headers)), checksum)| {
                // The host has left these fields zero in a frame of its own.
                let added = Headers {
                    ip: Ipv4 { length: headers.ip.length, checksum, ..blank() }.when(sets_lengths),
                    udp: Udp { length: headers.udp.length, ..blank() }.when(sets_lengths),
                    bth: Bth { pad: headers.bth.pad, ..blank() }.when(sealed),
                    ..headers.zeroed()
                };
                let whole = Headers { ip: Ipv4 { checksum, ..headers.ip }, ..headers };
                Frame { plan, headers: raw.mux(added, whole).to_bytes(), tag: tag.when(!raw) }
            });

        let (paused, pauses) = pause(cx, pressure);
        let plan = self::plan(cx, (high(), low()), [zero(LENGTH_BITS), low(), lit(LENGTH_BITS, 1)]);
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

fn sets_lengths(packet: Outgoing) -> Sig {
    packet.framing.uses & packet.transport.recipe().sets_lengths
}

fn destination(packet: Outgoing) -> Destination<Sig> {
    decode(packet.transport.compare)
}

/// What makes `length` bytes of headers and payload end where headers do in a word.
fn padding(length: Sig) -> Sig {
    lit(2, EXTENSION_AT % 4) - length.low(2)
}

/// A `plain` frame has no ICRC. `covered` is the length of the headers and the padded payload.
fn plan(
    cx: &Context,
    (plain, tagged): (Sig, Sig),
    [payload_at, has_payload, covered]: [Sig; 3],
) -> Plan {
    let before_icrc = covered - 1;
    let last = before_icrc + lit(LENGTH_BITS, CRC_BYTES).when(!plain);
    let before_fcs = last.lt(MIN_FRAME_BYTES).mux(lit(LENGTH_BITS, MIN_FRAME_BYTES - 1), last);
    let last_byte = before_fcs + if cx.profile.mac == Mac::Gigabit { CRC_BYTES } else { 0 };
    Plan { tagged, has_payload, payload_at, has_icrc: !plain, before_icrc, before_fcs, last_byte }
}

/// The headers, but for the IP checksum.
fn headers(cx: &Context, path: PathRow<Sig>, packet: Outgoing, pad: Sig, covered: Sig) -> Headers {
    let (own, transport) = (cx.addresses.q, packet.transport);
    let length_from = |offset: usize| {
        let before = |tag: usize| {
            pick(
                packet.framing.is_plain(),
                &[CRC_BYTES, 0].map(|icrc| lit(LENGTH_BITS, offset + tag - icrc)),
            )
        };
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
            pad,
            pkey: lit(16, DEFAULT_PKEY),
            backward_congestion: transport.is(&[Opcode::Congestion]),
            qpn: transport.is_datagram().mux(destination(packet).qpn, path.peer_qpn),
            ack_request: transport.ack_request,
            psn: transport.psn,
            ..blank()
        },
        extension: transport.extension((cx.profile.flows > 0).then_some(path.job_key)),
    }
}
