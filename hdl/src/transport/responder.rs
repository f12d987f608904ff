//! Checks the order and form of a peer's requests, and says where each lands and how to answer it.
//!
//! Keys and bounds are checked further on. A packet that fails there halts the connection, so this
//! stage need not wait to hear of it.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::headers::JOB_VERSION;
use tidewire_spec::headers::signals::{Aeth, Deth, Reth};
use tidewire_spec::packets::SLOT_BYTES;
use tidewire_spec::rings::signals::{Completion, Doorbell};
use tidewire_spec::rings::{INDEX_BITS, Queue, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::ResponderRow;
use tidewire_spec::wire::{AckKind, NO_CREDIT_COUNT, NakCode, Opcode, PSN_BITS};

use super::atomics::Operands;
use super::flows::{Arrival, Grants, Report, grants};
use super::landing::{Landing, Outcome};
use super::numbers::{connection_of, is_for, is_from_peer, last_packet, mtu_bytes, too_long};
use super::receive_rings::receive_rings;
use super::replies::{Answer, Source};
use crate::context::Context;
use crate::dma::Purpose;
use crate::link::{Incoming, job_of};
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
        /// In a context, these two are the next slot of eager memory, and the frames dropped.
        expected: Sig,
        msn: Sig,
        /// The expected packet has been NAKed, which is done only once.
        refused: Sig,
        message: Message,
        /// How many messages on flows it has taken.
        announced: Option<Sig>,
    }

    /// What an opcode says. A raw frame, an eager packet or a datagram is a SEND of one packet.
    struct Form {
        is_send: Sig,
        is_write: Sig,
        is_read: Sig,
        is_atomic: Sig,
        is_datagram: Sig,
        is_eager: Sig,
        is_notification: Sig,
        /// It belongs to a flow. Of those packets only an announcement is a request, and that is a SEND.
        on_flow: Sig,
        announces: Sig,
        has_immediate: Sig,
        first: Sig,
        last: Sig,
    }
}

/// What the responder produces.
pub struct Accepted {
    pub landings: Stream<(Landing, Arrival)>,
    /// What peers say of our flows.
    pub reports: Stream<Report>,
    /// One for each landing whose answer reads. They go round the landing, which has no use for them.
    pub sources: Stream<(Source, Operands)>,
    /// Pulses, with its connection, for each congestion notification.
    pub congested: (Sig, Sig),
}

/// Serves `packets`, with buffers from the receive rings that `doorbells` announce. `finished`
/// pulses with each receiving flow that is free again.
pub fn responder(
    cx: &Context,
    packets: Stream<Incoming>,
    doorbells: Stream<Doorbell<Sig>>,
    finished: (Sig, Sig),
) -> Accepted {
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
        let announced = (profile.flows > 0).then(|| zero(32));
        let shape = State { expected: psn, msn: psn, refused: low(), message, announced };
        let events = packets
            .gate(rings.available)
            .map(|packet| (connection_of(profile, packet), (packet, form(profile, packet))));
        let engine: Engine<_, ResponderRow<Sig>, _> =
            Engine::new(cx, Table::Responder, profile.connections, shape, events);
        let ((packet, form), row, old) = (engine.event, engine.row.settings, engine.row.state);
        let (transport, length) = (packet.transport, packet.payload.length);
        let (deth, unordered) = (
            decode::<Deth<Sig>>(transport.reth.address),
            packet.raw | form.is_datagram | form.is_eager,
        );
        let (job, flow) = (job_of(transport.reth), transport.flow_psn());
        let asked = (engine.loaded, [engine.number, flow.flow]);
        let Grants { held, vacant, take } = grants(profile, asked, finished, engine.renewed);
        let is_context = row.context & profile.packets;
        rings.read.drive((engine.loaded, row.receive_ring.low(profile.connection_bits())));
        rings.locked.drive(engine.visiting);

        // First cycle: whose it is, where it lies in the sequence, and whether it is well formed.
        let from_peer = is_from_peer(profile, packet, row.peer_ip, row.generation);
        let addressed =
            form.is_datagram & is_for(profile, packet, row.generation) & deth.qkey.eq(row.peer_ip);
        let is_open = engine.row.in_use & row.open;
        let for_job = is_open
            & job.version.eq(JOB_VERSION)
            & is_context.mux(
                form.is_eager & is_for(profile, packet, row.generation),
                form.on_flow & from_peer & row.takes_flows,
            );
        let is_own_job = for_job & job.job_key.eq(row.job_key);
        let steered = packet.raw | is_own_job;
        let reliable =
            is_own_job | (from_peer & (transport.opcode.above(5).is_zero() | form.is_notification));
        let known = is_open
            & first_of([(row.raw | is_context, steered), (row.datagram, addressed)], reliable);
        let continues =
            (form.is_send & old.message.is_send) | (form.is_write & old.message.is_write);
        let in_turn = form.first.mux(!old.message.is_send & !old.message.is_write, continues);
        let sized = form.last.mux(length.le(mtu_bytes(row.mtu)), length.eq(mtu_bytes(row.mtu)));
        let overlong = (form.is_read | form.announces) & too_long(transport.reth.length);
        let void = form.announces & (transport.reth.length.is_zero() | flow.generation.is_zero());
        let may_fetch = (form.is_read & row.remote_read) | (form.is_atomic & row.remote_atomic);
        let allowed = form.is_send | (form.is_write & row.remote_write) | may_fetch;
        let faults = [
            (!unordered & (!in_turn | !sized | overlong | void), Status::InvalidRequest),
            (!allowed, Status::RemoteAccess),
        ];
        let (header_bytes, slot_bits) = (packet.header_bytes(), log2(SLOT_BYTES));
        let more_slots =
            (length + !header_bytes).above(slot_bits).when(length.above(slot_bits).any());
        let more = last_packet(transport.reth.length, row.mtu).when(form.is_read)
            | more_slots.when(is_context).zext(PSN_BITS);
        let [known, status, more, expected] =
            [known, first_code(faults, Status::Ok), more, old.expected + row.first_psn]
                .delayed("facts");

        // Second cycle: what becomes of it.
        let status = (form.announces & held.0).mux(code(Status::InvalidRequest), status);
        let ahead = (transport.psn - expected).when(!unordered);
        let is_request = known & !form.is_notification & (form.announces | !form.on_flow);
        let needs_buffer =
            status.is_zero() & ((form.is_send & form.first) | (form.is_write & form.has_immediate));
        let eager_full = is_context
            & (rings.eager_end - old.expected.low(INDEX_BITS))
                .le(more.low(more_slots.width()).zext(INDEX_BITS));
        let is_next = is_request & ahead.is_zero();
        let lacks_buffer =
            needs_buffer & (!rings.has_buffer | eager_full | (form.announces & !vacant.0));
        let verdicts = [
            is_next & !lacks_buffer,
            is_next & lacks_buffer,
            is_request & ahead.msb(),
            is_request & ahead.any() & !ahead.msb(),
        ];
        let [accepted, not_ready, duplicate, early] = verdicts.delayed("verdict");

        // Third cycle: the new state, and the answer.
        let target = Reth {
            length: form.is_atomic.mux(lit(32, 8), transport.reth.length),
            ..transport.reth
        };
        let begun = Message {
            is_send: form.is_send,
            is_write: form.is_write,
            packets: psn,
            target,
            index: old.message.index,
        };
        let message = Message {
            index: needs_buffer.mux(rings.index, old.message.index),
            ..form.first.mux(begun, old.message)
        };
        let going_on = Message {
            is_send: message.is_send & !form.last,
            is_write: message.is_write & !form.last,
            packets: message.packets + 1,
            ..message
        };
        let state = State {
            expected: old.expected + more.when(accepted) + accepted.zext(PSN_BITS),
            msn: old.msn.plus(is_context.mux(not_ready, accepted & form.last)),
            refused: !accepted,
            message: accepted.mux(going_on, old.message),
            announced: old.announced.map(|count| count.plus(accepted & form.announces)),
        };
        let naks = !unordered & (not_ready | (early & !old.refused));
        let [outbox, source_box, report_box] = ["landing", "source", "report"].map(Outbox::new);
        engine.commit(
            flag("decided", rings.loaded, high()),
            outbox.empty & source_box.empty & report_box.empty,
            accepted | naks | (is_context & not_ready),
            state,
        );
        let (done, takes) = (engine.done, accepted & needs_buffer);
        rings.take.drive(done & takes);

        let fetches = form.is_read | form.is_atomic;
        let refetches = duplicate & may_fetch & !overlong;
        let verdict = |kind: AckKind, detail| (code(kind), detail);
        let (kind, detail) = first_of(
            [
                (not_ready, verdict(AckKind::ReceiverNotReady, row.rnr_timer)),
                (early, verdict(AckKind::Nak, code(NakCode::Sequence))),
            ],
            verdict(AckKind::Ack, lit(5, NO_CREDIT_COUNT)),
        );
        let reads = (accepted & fetches) | refetches;
        let answer = Answer {
            acks: naks | (!unordered & !fetches & transport.ack_request & (accepted | duplicate)),
            reads,
            atomic: reads & form.is_atomic,
            repeats: duplicate,
            is_datagram: unordered,
            psn: refetches.mux(transport.psn, expected - duplicate.zext(PSN_BITS)),
            aeth: Aeth { kind, detail, msn: state.msn },
        };
        let notified = known & form.is_notification;
        for (counter, event) in [
            (Counter::RxNoConnection, !known & !for_job),
            (Counter::RxWrongJob, !known & for_job),
            (Counter::RxNoBuffer, unordered & not_ready & !is_context),
            (Counter::RxContextFull, not_ready & is_context),
            (Counter::RxDuplicates, duplicate),
            (Counter::RxOutOfSequence, early),
            (Counter::RxCongestion, notified),
        ] {
            cx.count(counter, done & event);
        }

        let sound = accepted & status.is_zero();
        let on_flow = |opcode| known & form.on_flow & transport.is(&[opcode]);
        let arrival = Arrival {
            announces: sound & form.announces,
            brings: on_flow(Opcode::Expected),
            probes: on_flow(Opcode::FlowProbe),
            psn: flow,
            held: held.0,
            row: form.announces.mux(vacant.1, held.1),
            announced: old
                .announced
                .map_or(low(), |count| (job.message - count).msb().delayed("announced")),
            lane: row.lane.low(profile.lane_bits()),
        };
        take.drive(done & arrival.announces);
        let receives = sound & (form.is_send | form.has_immediate);
        let completion = Completion {
            queue: first_code([(receives, Queue::Receive)], Queue::Connection),
            index: message.index,
            on_flow: form.announces,
            has_immediate: form.has_immediate,
            written: form.is_write,
            solicited: transport.solicited & !packet.raw,
            immediate: is_context.mux(
                cat([
                    zero(slot_bits),
                    old.expected.low(INDEX_BITS) & row.log2_eager.mask_below(INDEX_BITS),
                ])
                .zext(32),
                transport.immediate,
            ),
            source_qpn: is_context.mux(old.msn, deth.source_qpn),
            header_bytes: header_bytes.low(slot_bits),
            ..blank()
        };
        let outcome = Outcome {
            connection: engine.number,
            status: status.when(accepted),
            close: low(),
            takes,
            ends_read: low(),
            completes: receives & form.last,
            congested: (is_request | arrival.brings) & !unordered & packet.congested,
            reports: low(),
            completion,
            answer,
        };
        let operands = Operands {
            swaps: transport.is(&[Opcode::CompareSwap]),
            operand: transport.operand,
            compare: transport.compare,
        };
        // A context's buffer runs from eager memory to the last byte of this frame's header slot.
        let header_slot =
            rings.ring.access(profile, SLOT_BYTES, rings.index, low()).address.low(32);
        let context =
            Reth { address: zero(64), rkey: row.peer_ip, length: header_slot | (SLOT_BYTES - 1) };
        let purposes = [
            (form.is_send, Purpose::LocalWrite),
            (form.is_write, Purpose::RemoteWrite),
            (form.is_atomic, Purpose::RemoteAtomic),
        ];
        let landing = Landing {
            raw: packet.raw,
            packs: sound & is_context,
            target: is_context.mux(context, message.target),
            datagram: sound & form.is_datagram,
            tagged: packet.tagged,
            payload: packet.payload,
            purpose: first_code(purposes, Purpose::RemoteRead).when(sound),
            ring: rings.ring,
            packet: message.packets,
            mtu: row.mtu,
            last: form.last,
            outcome,
        };
        let lands = accepted | answer.acks | reads | arrival.probes | length.any();
        let sources = source_box.send(done & reads, (Source { reth: target, more }, operands));
        Accepted {
            landings: outbox.send(done & lands, (landing, arrival)),
            reports: report_box
                .send(done & on_flow(Opcode::FlowReport), Report::of(engine.number, transport)),
            sources: sources.queue("sources", profile, profile.by_width(1, 64)),
            congested: (done & notified, engine.number),
        }
    })
}

fn form(profile: &Profile, Incoming { raw, transport, .. }: Incoming) -> Form {
    use Opcode::*;
    let is = |opcodes: &[Opcode]| !raw & transport.is(opcodes);
    let (is_datagram, is_atomic) = (!raw & transport.is_datagram(), !raw & transport.is_atomic());
    let is_eager = is(&[Eager]);
    let on_flow = !raw & transport.is_on_flow() & (profile.flows > 0);
    let announces = on_flow & is(&[FlowRequest]);
    let only = raw
        | on_flow
        | is_eager
        | is_datagram
        | is_atomic
        | is(&[SendOnly, SendOnlyImmediate, WriteOnly, WriteOnlyImmediate, ReadRequest]);
    Form {
        is_send: raw
            | announces
            | is_eager
            | is_datagram
            | is(&[
                SendFirst,
                SendMiddle,
                SendLast,
                SendLastImmediate,
                SendOnly,
                SendOnlyImmediate,
            ]),
        is_write: is(&[
            WriteFirst,
            WriteMiddle,
            WriteLast,
            WriteLastImmediate,
            WriteOnly,
            WriteOnlyImmediate,
        ]),
        is_read: is(&[ReadRequest]),
        is_atomic,
        is_datagram,
        is_eager,
        on_flow,
        announces,
        is_notification: is(&[Congestion]),
        has_immediate: !raw & transport.has_immediate(),
        first: only | is(&[SendFirst, WriteFirst]),
        last: only | is(&[SendLast, SendLastImmediate, WriteLast, WriteLastImmediate]),
    }
}
