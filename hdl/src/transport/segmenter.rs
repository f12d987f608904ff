//! Reads the payload of any one packet of any message, for requests and READ responses alike.
//!
//! It keeps no place in a message, so resending and resuming are nothing special. A reliable request
//! that fails here is reported to the completer, and a READ response that fails becomes a NAK. A frame
//! or a datagram is over once it has been read, and after one fails, its connection sends no more.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::headers::CRC_BYTES;
use tidewire_spec::headers::signals::Reth;
use tidewire_spec::record::Code;
use tidewire_spec::rings::{INDEX_BITS, MAX_FRAME_BYTES, Queue, Status};
use tidewire_spec::tables::Mtu;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use super::completer::{Note, NoteKind};
use super::lanes::Passing;
use super::numbers::{mtu_bytes, offset_of};
use super::replies::refusal;
use super::reporter::Departure;
use crate::context::Context;
use crate::dma::{Access, Dma, LENGTH_BITS, List, Purpose, Span, Transfer};
use crate::link::{Framing, Outgoing, Transport};
use crate::rtl::*;
use crate::stream::{Fifo, Stream, round_robin};
use crate::table::Flags;

/// A packet of 2^this bytes takes the wire longer than it takes to charge its lane.
const LONG_LOG2: usize = 9;

bundle! {
    /// One packet to send. Its RETH describes the whole message.
    pub struct Segment {
        connection: Sig,
        lane: Sig,
        /// It has failed already.
        status: Sig,
        kind: Kind,
        mtu: Sig,
        /// Its number in the message.
        packet: Sig,
        last: Sig,
        /// Where the message is in memory.
        purpose: Sig,
        list: List,
        lkey: Sig,
        address: Sig,
        transport: Transport,
    }

    /// What a segment is, if it is no reliable request.
    pub struct Kind {
        framing: Framing,
        /// It is a frame or a datagram, its connection's first, and reported even if it succeeds.
        unreliable: Sig,
        fresh: Sig,
        signalled: Sig,
        is_reply: Sig,
        /// It is a flow's, and if `signalled` no packet but its end. From the requester: it opens one.
        flow: Sig,
        /// It is no packet, but the close token: on its way to the completer, or at its end.
        close: Sig,
    }
}

impl Kind {
    /// The widths of the fields. As a value, it is a reliable request.
    pub fn shape() -> Self {
        let [unreliable, fresh, signalled, is_reply, flow, close] = [low(); 6];
        Kind { framing: Framing::shape(), unreliable, fresh, signalled, is_reply, flow, close }
    }
}

impl Segment {
    /// A packet of `connection` that has no payload, and as yet no headers.
    pub fn bare(profile: &Profile, connection: Sig) -> Self {
        Segment {
            connection,
            lane: zero(profile.lane_bits()),
            status: code(Status::Ok),
            kind: Kind::shape(),
            mtu: zero(Mtu::BITS),
            packet: zero(PSN_BITS),
            last: high(),
            purpose: code(Purpose::Nothing),
            list: List::of(blank()),
            lkey: zero(32),
            address: zero(64),
            transport: Transport::shape(),
        }
    }
}

/// What the segmenter produces.
pub struct Sent {
    pub packets: Stream<Outgoing>,
    pub payload: Stream<Sig>,
    pub notes: Stream<Note>,
    pub departures: Stream<Departure>,
    pub passing: Passing,
    /// Each packet that counts against a rate: its connection, and its headers and payload in bytes.
    pub charges: Stream<[Sig; 2]>,
    /// Pulses when the close token arrives.
    pub closed: Sig,
}

/// Takes its `sources` in turn.
pub fn segmenter(cx: &Context, dma: &mut Dma, sources: &[Stream<Segment>]) -> Sent {
    module("segmenter", || {
        let segments = round_robin(sources).map(|next| next.item);
        let segments = segments
            .map(|segment| (segment, offset_of(segment.packet, segment.mtu)))
            .half("segment");
        let (segment, offset) = segments.data;
        let Segment { connection, status, kind, transport, .. } = segment;
        let is_long =
            |segment: Segment| !segment.last | segment.transport.reth.length.above(LONG_LOG2).any();
        let uncharged = any(sources
            .iter()
            .chain(&[segments.with(segment)])
            .map(|stream| stream.valid & is_long(stream.data)));
        // An expected packet has its offset where a RETH has its key.
        let reth = Reth {
            address: transport.reth.address + offset.when(!kind.flow).zext(64),
            rkey: transport.reth.rkey | offset.when(kind.flow),
            length: transport.reth.length - offset,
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
        let at = kind.framing.payload_at(cx, transport);
        let payload =
            Span { lane: at.low(log2(cx.profile.beat_bytes())), length, continued: low() };
        let transfer = Transfer { status, access, list: segment.list, payload, last: high() };
        let tag = (Transport { reth, ..transport }, ((connection, kind), payload));
        let [loads, charges] = segments
            .with(((transfer, tag), [at, segment.lane]))
            .register("transfer", &cx.profile)
            .fork();
        let ((transfer, (transport, ((_, kind), _))), [at, lane]) = charges.data;
        // The framing that is added to every charge includes an ICRC, which a plain frame lacks.
        let bytes = at + transfer.payload.length
            - lit(LENGTH_BITS, CRC_BYTES).when(kind.framing.is_plain());
        let charges = charges.filter(transfer.status.is_zero() & !kind.close);
        let uncharged =
            uncharged | (charges.valid & transfer.payload.length.above(LONG_LOG2).any());
        let charge = (charges.fire(), [lane, bytes]);
        let charges = charges.filter(!transport.is(&[Opcode::Acknowledge, Opcode::Congestion]));
        let charges = charges.with([transfer.access.connection, bytes]).half("charge");

        let (loaded, Fifo { out: beats, behind: waiting }) = dma.load(loads.map(|(load, _)| load));
        // While the wire keeps up, one frame arrives as another leaves.
        let backed_up = flag(
            "backed_up",
            waiting.gt(MAX_FRAME_BYTES * 5 / 4 / cx.profile.beat_bytes()),
            high(),
        );
        let passing = Passing { charge, uncharged, backed_up };

        let (status, (transport, ((connection, kind), payload))) = loaded.data;
        let (Kind { framing, unreliable, is_reply, flow, close, .. }, index) =
            (kind, transport.aeth.msn.low(INDEX_BITS));
        let halted = Flags::new("halted", cx.profile.connections);
        let was_halted = unreliable & !kind.fresh & halted.read(connection);
        let failed = status.any() | was_halted;
        halted.write(loaded.fire() & unreliable, connection, failed);

        let [packets, departures, notes] = loaded.fork();
        let departure = Departure {
            connection,
            status: (framing.raw & status.is(Status::Flushed)).mux(code(Status::Closed), status),
            queue: flow.mux(code(Queue::FlowOut), code(Queue::Send)),
            index,
            urgent: framing.raw & transport.solicited,
        };
        // What has flushed a flow is on its way to the reporter, and must not be overtaken.
        let silent = was_halted | (flow & status.is(Status::Flushed));
        let departures = departures.filter(unreliable & !silent & (status.any() | kind.signalled));
        let note = Note {
            connection,
            kind: close.mux(code(NoteKind::Close), code(NoteKind::Failed)),
            psn: transport.psn,
            index,
            status,
        };
        let notes = notes
            .filter(!is_reply & (close | (status.any() & !unreliable)))
            .gate(!departures.valid)
            .with(note)
            .half("note");

        let nak = Transport {
            opcode: code(Opcode::Acknowledge),
            aeth: refusal(status, transport.aeth.msn),
            ..transport
        };
        let send = !close
            & !(flow & kind.signalled)
            & (!failed | (is_reply & !status.is(Status::Flushed)));
        cx.count(Counter::TxCongestion, loaded.fire() & transport.is(&[Opcode::Congestion]));
        let packet = Outgoing {
            send,
            framing,
            discard: failed,
            connection,
            transport: failed.mux(nak, transport),
            payload,
        };
        Sent {
            packets: packets.with(packet),
            payload: beats,
            notes,
            departures: departures.with(departure).half("departure"),
            passing,
            charges,
            closed: loaded.fire() & close & is_reply,
        }
    })
}
