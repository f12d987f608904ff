//! Reads the payload of any one packet of any message, for requests and READ responses alike.
//!
//! It keeps no state, so resending and resuming are nothing special. A request that fails here is
//! reported to the completer, and a READ response that fails becomes a NAK.

use tidewire_spec::headers::signals::Reth;
use tidewire_spec::rings::{INDEX_BITS, Status};
use tidewire_spec::wire::Opcode;

use super::completer::{Note, NoteKind};
use super::numbers::{mtu_bytes, offset_of};
use super::replies::refusal;
use crate::context::Context;
use crate::dma::{Access, Dma, LENGTH_BITS, Purpose};
use crate::link::{Outgoing, Transport};
use crate::rtl::*;
use crate::stream::{Stream, round_robin};

bundle! {
    /// One packet to send. Its RETH describes the whole message.
    pub struct Segment {
        connection: Sig,
        /// It has failed already.
        status: Sig,
        raw: Sig,
        /// It is no packet, but the close token.
        close: Sig,
        is_reply: Sig,
        mtu: Sig,
        /// Its number in the message.
        packet: Sig,
        last: Sig,
        /// The key and address of the message in memory.
        lkey: Sig,
        address: Sig,
        transport: Transport,
    }
}

/// What the segmenter produces.
pub struct Sent {
    pub packets: Stream<Outgoing>,
    pub payload: Stream<Sig>,
    pub notes: Stream<Note>,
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
    let profile = &cx.profile;
    module("segmenter", || {
        let segments = round_robin(&[requests, replies]).map(|next| next.item);
        let segments = segments
            .map(|segment| (segment, offset_of(segment.packet, segment.mtu)))
            .half("segment");
        let (segment, offset) = segments.data;
        let Segment { connection, status, is_reply, transport, .. } = segment;
        let reth = Reth {
            address: transport.reth.address + offset.zext(64),
            length: transport.reth.length - offset,
            ..transport.reth
        };
        let moves = status.is_zero()
            & !transport.opcode.is_one_of(&[Opcode::ReadRequest, Opcode::Acknowledge]);
        let access = Access {
            purpose: is_reply.mux(code(Purpose::RemoteRead), code(Purpose::LocalRead)).when(moves),
            connection,
            key: segment.lkey,
            address: segment.address,
            total: transport.reth.length,
            offset,
            length: segment.last.mux(reth.length.low(LENGTH_BITS), mtu_bytes(segment.mtu)),
            at_end: low(),
        };
        let tag = (
            Transport { reth, ..transport },
            [connection, status, segment.raw, segment.close, is_reply],
        );
        let (loaded, payload) = dma.read(
            "payload",
            segments.with((access, tag)).stage("access"),
            profile.send_buffer_bytes,
        );

        let (read, (transport, [connection, status, raw, close, is_reply])) = loaded.data;
        let status = status | read.status;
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
        let nak = Transport {
            opcode: code(Opcode::Acknowledge),
            aeth: refusal(status, transport.aeth.msn),
            ..transport
        };
        let send = !close & (!failed | (is_reply & !status.is(Status::Flushed)));
        let transport = failed.mux(nak, transport);
        Sent {
            packets: packets.with(Outgoing {
                send,
                raw,
                discard: failed,
                connection,
                transport,
                payload: read.span,
            }),
            payload,
            notes: notes.filter(!is_reply & (failed | raw)).with(note).half("note"),
            closed: loaded.fire() & close,
        }
    })
}
