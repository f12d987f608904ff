//! Reads the payload of any one packet of any message, for requests and READ responses alike.
//!
//! It keeps no state, so resending and resuming are nothing special. A request that fails here is
//! reported to the completer, and a READ response that fails becomes a NAK.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Reth;
use tidewire_spec::rings::{INDEX_BITS, Status};
use tidewire_spec::wire::Opcode;

use super::completer::{Note, NoteKind};
use super::numbers::{mtu_bytes, offset_of};
use super::replies::refusal;
use crate::context::Context;
use crate::dma::{Access, Dma, LENGTH_BITS, Span, Transfer};
use crate::link::{Outgoing, Transport};
use crate::rtl::*;
use crate::stream::{Stream, round_robin};

bundle! {
    /// One packet to send. Its RETH describes the whole message.
    pub struct Segment {
        connection: Sig,
        /// It has failed already.
        status: Sig,
        kind: Kind,
        mtu: Sig,
        /// Its number in the message.
        packet: Sig,
        last: Sig,
        /// Where the message is in memory.
        purpose: Sig,
        listed: Sig,
        lkey: Sig,
        address: Sig,
        transport: Transport,
    }

    /// What a segment is, if it is no reliable request.
    pub struct Kind {
        raw: Sig,
        seal: Sig,
        is_reply: Sig,
        /// It is no packet, but the close token.
        close: Sig,
    }
}

/// What the segmenter produces.
pub struct Sent {
    pub packets: Stream<Outgoing>,
    pub payload: Stream<Sig>,
    pub notes: Stream<Note>,
    /// Each packet that counts against a rate: its connection, and its headers and payload in bytes.
    pub charges: Stream<[Sig; 2]>,
    /// Pulses when the close token arrives.
    pub closed: Sig,
}

/// Takes `requests` and `replies` in turn.
pub fn segmenter(
    cx: &Context,
    dma: &mut Dma,
    requests: Stream<Segment>,
    replies: Stream<Segment>,
) -> Sent {
    module("segmenter", || {
        let segments = round_robin(&[requests, replies]).map(|next| next.item);
        let segments = segments
            .map(|segment| (segment, offset_of(segment.packet, segment.mtu)))
            .half("segment");
        let (segment, offset) = segments.data;
        let Segment { connection, status, kind, transport, .. } = segment;
        let reth = Reth {
            address: transport.reth.address + offset.zext(64),
            length: transport.reth.length - offset,
            ..transport.reth
        };
        let moves = status.is_zero() & !transport.is_bare();
        let length =
            segment.last.mux(reth.length.low(LENGTH_BITS), mtu_bytes(segment.mtu)).when(moves);
        let access = Access {
            purpose: segment.purpose,
            connection,
            key: segment.lkey,
            address: segment.address,
            total: transport.reth.length,
            offset,
            length,
            at_end: low(),
        };
        let at = transport.payload_at(cx.addresses.q.port.vlan.any()).when(!kind.raw);
        let payload =
            Span { lane: at.low(log2(cx.profile.beat_bytes())), length, continued: low() };
        let transfer = Transfer { status, access, listed: segment.listed, payload, last: high() };
        let tag = (Transport { reth, ..transport }, ((connection, kind), payload));
        let [loads, charges] =
            segments.with(((transfer, tag), at)).register("transfer", &cx.profile).fork();
        let ((transfer, (transport, _)), at) = charges.data;
        let charges = charges.filter(!transport.is(&[Opcode::Acknowledge, Opcode::Congestion]));
        let charges =
            charges.with([transfer.access.connection, at + transfer.payload.length]).half("charge");
        let (loaded, beats) = dma.load(loads.map(|(load, _)| load));

        let (status, (transport, ((connection, Kind { raw, seal, is_reply, close }), payload))) =
            loaded.data;
        let failed = status.any();
        let [packets, notes] = loaded.fork();
        let kind = failed.mux(code(NoteKind::Failed), code(NoteKind::Sent));
        let note = Note {
            connection,
            kind,
            psn: transport.psn,
            index: transport.aeth.msn.low(INDEX_BITS),
            status,
        };
        let notes = notes
            .filter(!is_reply & (failed | raw | transport.is_datagram()))
            .with(note)
            .half("note");
        let nak = Transport {
            opcode: code(Opcode::Acknowledge),
            aeth: refusal(status, transport.aeth.msn),
            ..transport
        };
        let send = !close & (!failed | (is_reply & !status.is(Status::Flushed)));
        cx.count(Counter::TxCongestion, loaded.fire() & transport.is(&[Opcode::Congestion]));
        let packet = Outgoing {
            send,
            raw,
            seal,
            discard: failed,
            connection,
            transport: failed.mux(nak, transport),
            payload,
        };
        Sent {
            packets: packets.with(packet),
            payload: beats,
            notes,
            charges,
            closed: loaded.fire() & close,
        }
    })
}
