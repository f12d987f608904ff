//! Checks the order and form of a peer's requests, and says where each lands and how to answer it.
//!
//! Keys and bounds are checked further on. A packet that fails there halts the connection, so this
//! stage need not wait to hear of it.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::{Aeth, Reth};
use tidewire_spec::rings::signals::Doorbell;
use tidewire_spec::rings::{INDEX_BITS, Queue, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::ResponderRow;
use tidewire_spec::wire::{AckKind, NO_CREDIT_COUNT, NakCode, Opcode, PSN_BITS};

use super::landing::Landing;
use super::numbers::{connection_of, is_from_peer, last_packet, mtu_bytes, too_long};
use super::receive_rings::receive_rings;
use super::replies::Answer;
use crate::context::Context;
use crate::dma::Purpose;
use crate::link::Incoming;
use crate::rtl::*;
use crate::stream::{Outbox, Stream};
use crate::table::Engine;

bundle! {
    /// A message of several packets that has begun to arrive.
    struct Message {
        is_send: Sig,
        is_write: Sig,
        /// The packets so far.
        packets: Sig,
        /// Where a WRITE goes.
        target: Reth<Sig>,
        /// The receive descriptor that a SEND has taken.
        index: Sig,
    }

    struct State {
        expected: Sig,
        msn: Sig,
        /// The expected packet has been NAKed, which is done only once.
        refused: Sig,
        message: Message,
    }

    /// What an opcode says. A raw frame is a SEND of one packet.
    struct Form {
        is_send: Sig,
        is_write: Sig,
        is_read: Sig,
        first: Sig,
        last: Sig,
    }
}

/// Serves `packets`, with buffers from the receive rings that `doorbells` announce.
pub fn responder(
    cx: &Context,
    packets: Stream<Incoming>,
    doorbells: Stream<Doorbell<Sig>>,
) -> Stream<Landing> {
    let profile = &cx.profile;
    module("responder", || {
        let rings = receive_rings(cx, doorbells);
        let psn = zero(PSN_BITS);
        let message = Message {
            is_send: low(),
            is_write: low(),
            packets: psn,
            target: blank(),
            index: zero(INDEX_BITS),
        };
        let shape = State { expected: psn, msn: psn, refused: low(), message };
        let events = packets
            .gate(rings.available)
            .map(|packet| (connection_of(profile, packet), (packet, form(packet))));
        let engine: Engine<_, ResponderRow<Sig>, _> =
            Engine::new(cx, Table::Responder, profile.connections, shape, events);
        let ((packet, form), row, old) = (engine.event, engine.row.settings, engine.row.state);
        let (transport, length) = (packet.transport, packet.payload.length);
        rings.read.drive((engine.loaded, row.receive_ring.low(profile.connection_bits())));
        rings.locked.drive(engine.visiting);

        // First cycle: whose it is, where it lies in the sequence, and whether it is well formed.
        let reliable = transport.opcode.above(5).is_zero()
            & is_from_peer(profile, packet, row.peer_ip, row.generation);
        let known = engine.row.in_use & row.open & row.raw.mux(packet.raw, reliable);
        let continues =
            (form.is_send & old.message.is_send) | (form.is_write & old.message.is_write);
        let in_turn = form.first.mux(!old.message.is_send & !old.message.is_write, continues);
        let sized = form.last.mux(length.le(mtu_bytes(row.mtu)), length.eq(mtu_bytes(row.mtu)));
        let sound =
            packet.raw | (in_turn & sized & !(form.is_read & too_long(transport.reth.length)));
        let allowed =
            form.is_send | (form.is_write & row.remote_write) | (form.is_read & row.remote_read);
        let status = first_code(
            [(!sound, Status::InvalidRequest), (!allowed, Status::RemoteAccess)],
            Status::Ok,
        );
        let more = last_packet(transport.reth.length, row.mtu).when(form.is_read);
        let expected = old.expected + row.first_psn;
        let [known, status, more, expected] = [known, status, more, expected].delayed("facts");

        // Second cycle: what becomes of it.
        let ahead = (transport.psn - expected).when(!packet.raw);
        let needs_buffer = form.is_send & form.first;
        let lacks_buffer = status.is_zero() & needs_buffer & !rings.has_buffer;
        let is_next = known & ahead.is_zero();
        let verdicts = [
            is_next & !lacks_buffer,
            is_next & lacks_buffer,
            known & ahead.msb(),
            known & ahead.any() & !ahead.msb(),
        ];
        let [accepted, not_ready, duplicate, early] = verdicts.delayed("verdict");

        // Third cycle: the new state, and the answer.
        let begun = Message {
            is_send: form.is_send,
            is_write: form.is_write,
            packets: psn,
            target: transport.reth,
            index: rings.index,
        };
        let message = form.first.mux(begun, old.message);
        let state = State {
            expected: old.expected + more.when(accepted) + accepted.zext(PSN_BITS),
            msn: old.msn.plus(accepted & form.last),
            refused: !accepted,
            message: Message {
                is_send: message.is_send & !form.last,
                is_write: message.is_write & !form.last,
                packets: message.packets + 1,
                ..message
            },
        };
        let naks = !packet.raw & (not_ready | (early & !old.refused));
        let outbox = Outbox::new("landing");
        let decided = flag("decided", rings.loaded, high());
        engine.commit(
            decided,
            outbox.empty,
            accepted | naks,
            State { message: accepted.mux(state.message, old.message), ..state },
        );
        let done = engine.done;
        rings.take.drive(done & accepted & needs_buffer & status.is_zero());

        let rereads = duplicate & form.is_read & row.remote_read & !too_long(transport.reth.length);
        let acks = !packet.raw & !form.is_read & transport.ack_request & (accepted | duplicate);
        let verdict = |kind: AckKind, detail| (code(kind), detail);
        let (kind, detail) = first_of(
            [
                (not_ready, verdict(AckKind::ReceiverNotReady, row.rnr_timer)),
                (early, verdict(AckKind::Nak, code(NakCode::Sequence))),
            ],
            verdict(AckKind::Ack, lit(5, NO_CREDIT_COUNT)),
        );
        let reads = (accepted & form.is_read) | rereads;
        let answer = Answer {
            acks: acks | naks,
            reads,
            repeats: duplicate,
            psn: rereads.mux(transport.psn, expected - duplicate.zext(PSN_BITS)),
            aeth: Aeth { kind, detail, msn: state.msn },
            more,
        };
        for (counter, event) in [
            (Counter::RxNoConnection, !known & !packet.raw),
            (Counter::RxNoBuffer, packet.raw & !accepted),
            (Counter::RxDuplicates, duplicate),
            (Counter::RxOutOfSequence, early),
        ] {
            cx.count(counter, done & event);
        }

        let purposes = [(form.is_send, Purpose::LocalWrite), (form.is_write, Purpose::RemoteWrite)];
        let landing = Landing {
            connection: engine.number,
            status: status.when(accepted),
            close: low(),
            raw: packet.raw,
            payload: packet.payload,
            purpose: first_code(purposes, Purpose::RemoteRead).when(accepted & status.is_zero()),
            ring: rings.ring,
            index: message.index,
            target: message.target,
            packet: message.packets,
            mtu: row.mtu,
            last: form.last,
            queue: first_code(
                [(form.is_send & status.is_zero(), Queue::Receive)],
                Queue::Connection,
            ),
            completes: accepted & form.is_send & form.last,
            answer,
        };
        outbox.send(done & (accepted | answer.acks | reads | length.any()), landing)
    })
}

fn form(packet: Incoming) -> Form {
    use Opcode::*;
    let is = |opcodes: &[Opcode]| !packet.raw & packet.transport.opcode.is_one_of(opcodes);
    Form {
        is_send: packet.raw | is(&[SendFirst, SendMiddle, SendLast, SendOnly]),
        is_write: is(&[WriteFirst, WriteMiddle, WriteLast, WriteOnly]),
        is_read: is(&[ReadRequest]),
        first: packet.raw | is(&[SendFirst, SendOnly, WriteFirst, WriteOnly, ReadRequest]),
        last: packet.raw | is(&[SendLast, SendOnly, WriteLast, WriteOnly, ReadRequest]),
    }
}
