//! Turns packets into frames: looks up the path, builds the headers, and adds padding and CRCs.
//!
//! Once a frame has started, it has no gaps.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::{Bth, Ethernet, Ipv4, Udp};
use tidewire_spec::headers::*;
use tidewire_spec::profile::Mac;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::PathRow;

use super::Outgoing;
use super::crc::{FCS_START, ICRC_START, Mark, as_invariant, seal};
use super::framer::{Plan, framer};
use super::headers::{Headers, IP_VERSION, fold_carries, word_sum};
use crate::context::Context;
use crate::dma::LENGTH_BITS;
use crate::rtl::*;
use crate::stream::{Beat, Realign, Stream, realign};
use crate::table::look_up;

/// Sends each of `packets`, with its span of `payload`.
pub fn transmit(cx: &Context, packets: Stream<Outgoing>, payload: Stream<Sig>) -> Stream<Beat> {
    let profile = &cx.profile;
    module("transmit", || {
        let [jobs, packets] =
            packets.map(|packet| (packet, payload_at(packet))).half("packet").fork();
        let jobs = jobs.map(|(packet, at)| Realign {
            from_lane: packet.payload.lane,
            to_lane: at.low(packet.payload.lane.width()),
            length: packet.payload.length,
            discard: packet.discard,
        });
        let jobs =
            jobs.filter(jobs.data.length.any()).queue("jobs", profile, profile.by_width(1, 8));
        let payload = realign(profile, jobs, payload);

        let packets = packets.filter(packets.data.0.send).map(|(packet, at)| {
            let length = packet.payload.length.when(!packet.discard);
            (
                packet.connection,
                (packet, [at, length, at + length + padding(length).zext(LENGTH_BITS)]),
            )
        });
        let routed = look_up(cx, Table::Path, packets);
        let (path, (packet, [at, length, covered])) = routed.data;
        let headers = headers(cx, path, packet, length, covered);
        let sum = word_sum(Ipv4 { length: zero(16), ..headers.ip });
        let summed =
            routed.derive("summed", profile, (plan(cx, packet.raw, at, length, covered), sum));

        let ((path, (packet, [_, length, covered])), (plan, sum)) = summed.data;
        let headers = self::headers(cx, path, packet, length, covered);
        let checksum = !fold_carries(sum + headers.ip.length.zext(sum.width()));
        let ready = summed.with((packet.raw, (plan, headers))).derive("ready", profile, checksum);
        let frames = ready.map(|((raw, (plan, headers)), checksum)| {
            (plan, Headers { ip: Ipv4 { checksum, ..headers.ip }, ..headers }.to_bytes().when(!raw))
        });

        let beats = framer(profile, frames, payload);
        let (beat, marks) = beats.data;
        // Headers and padded payload always end two bytes into a word.
        let lane = cat([lit(2, (EXTENSION_AT - 1) % 4), marks.before_icrc.lane.above(2)]);
        let mut beats = module("icrc", || {
            seal(
                ICRC_START,
                beats,
                as_invariant(beat.data, marks.position),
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

fn payload_at(packet: Outgoing) -> Sig {
    packet.transport.payload_at().when(!packet.raw)
}

fn padding(length: Sig) -> Sig {
    zero(2) - length.low(2)
}

/// `covered` is the length of the headers and the padded payload.
fn plan(cx: &Context, raw: Sig, payload_at: Sig, length: Sig, covered: Sig) -> Plan {
    let last = raw.mux(length - 1, covered + (CRC_BYTES - 1));
    let before_fcs = last.lt(MIN_FRAME_BYTES).mux(lit(LENGTH_BITS, MIN_FRAME_BYTES - 1), last);
    let last_byte = before_fcs + if cx.profile.mac == Mac::Gigabit { CRC_BYTES } else { 0 };
    Plan {
        has_payload: length.any(),
        payload_at,
        has_icrc: !raw,
        before_icrc: covered - 1,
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
    let length_from = |offset: usize| (covered - (offset - CRC_BYTES)).zext(16);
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
            migrated: high(),
            pad: padding(length),
            pkey: lit(16, DEFAULT_PKEY),
            qpn: path.peer_qpn,
            ack_request: transport.ack_request,
            psn: transport.psn,
            ..blank()
        },
        reth: transport.reth.when(transport.has_reth()),
        aeth: transport.aeth.when(transport.has_aeth()),
    }
}
