//! Puts received payload in memory, and keeps everything that must wait for that in order behind it.
//!
//! A SEND or a READ response finds its buffer by reading the descriptor again, so nothing is kept
//! between packets.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Reth;
use tidewire_spec::headers::{IP_AT, TAG_BYTES, UDP_AT};
use tidewire_spec::packets::SLOT_BYTES;
use tidewire_spec::record::Code;
use tidewire_spec::rings::signals::Completion;
use tidewire_spec::rings::{GRH_BYTES, Queue, Status};
use tidewire_spec::tables::Mtu;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use super::numbers::offset_of;
use super::replies::Answer;
use crate::context::Context;
use crate::dma::{Access, Dma, Fetch, LENGTH_BITS, List, Purpose, Ring, Span, Transfer};
use crate::link::Transport;
use crate::rtl::*;
use crate::stream::{Stream, round_robin};

bundle! {
    /// What the responder or the completer has made of an event.
    pub struct Landing {
        raw: Sig,
        /// It is for a context, whose memory is `target`.
        packs: Sig,
        /// Its payload starts with a datagram's headers, which may include a VLAN tag.
        datagram: Sig,
        tagged: Sig,
        payload: Span,
        /// Outside a context, `LocalWrite` goes to the descriptor on `ring` that the completion names.
        purpose: Sig,
        target: Reth<Sig>,
        ring: Ring,
        /// The packet's number in its message.
        packet: Sig,
        mtu: Sig,
        last: Sig,
        outcome: Outcome,
    }

    /// What follows from a landing, once memory has confirmed it or it has failed.
    pub struct Outcome {
        connection: Sig,
        status: Sig,
        close: Sig,
        /// It has just taken a receive descriptor.
        takes: Sig,
        /// It is reported even if it succeeds.
        completes: Sig,
        /// It was the last response to a READ or an atomic.
        ends_read: Sig,
        /// It had an ECN mark.
        congested: Sig,
        /// A flow's report waits for it.
        reports: Sig,
        completion: Completion<Sig>,
        answer: Answer,
    }
}

bundle! {
    /// How a transfer is cut up.
    struct Parts {
        datagram: Sig,
        packs: Sig,
        tagged: Sig,
        /// Where a datagram's payload starts.
        headers: Sig,
    }
}

impl Landing {
    /// The widths of the fields. As a value, it does nothing.
    pub fn shape(profile: &Profile) -> Self {
        let outcome = Outcome {
            connection: zero(profile.connection_bits()),
            status: zero(Status::BITS),
            close: low(),
            takes: low(),
            completes: low(),
            ends_read: low(),
            congested: low(),
            reports: low(),
            completion: blank(),
            answer: Answer::shape(),
        };
        Landing {
            raw: low(),
            packs: low(),
            target: blank(),
            datagram: low(),
            tagged: low(),
            payload: Span::shape(profile),
            purpose: zero(Purpose::BITS),
            ring: Ring::of(profile, blank()),
            packet: zero(PSN_BITS),
            mtu: zero(Mtu::BITS),
            last: low(),
            outcome,
        }
    }
}

/// Lands what `sources` bring. Drives `landed` with a pulse as it takes each that has payload.
pub fn landing(
    cx: &Context,
    dma: &mut Dma,
    [completer, responder]: [Stream<Landing>; 2],
    payload: Stream<Sig>,
    landed: Wire,
) -> Stream<Outcome> {
    module("landing", || {
        // Only the responder has a target, so choosing would be a waste.
        let completer =
            completer.map(|landing| Landing { target: responder.data.target, ..landing });
        let merged = round_robin(&[completer, responder]).map(|next| next.item);
        landed.drive(merged.fire() & merged.data.payload.length.any());
        let fetches = merged.half("merged").map(|landing| {
            let wanted = landing.purpose.is(Purpose::LocalWrite) & !landing.packs;
            let rest = Landing { ring: landing.ring.zeroed(), packet: zero(PSN_BITS), ..landing };
            // An announcement lands nothing, at its message's end: that checks the buffer's length.
            let Completion { index, on_flow, .. } = landing.outcome.completion;
            let offset = on_flow.mux(landing.target.length, offset_of(landing.packet, landing.mtu));
            (Fetch { ring: landing.ring, index, wanted }, (rest, offset))
        });

        let found = dma.fetch(fetches, cx.profile.by_width(4, 256));
        let ((fetch_status, descriptor), (landing, offset)) = found.data;
        let Landing { purpose, payload: span, outcome, .. } = landing;
        let local = purpose.is(Purpose::LocalWrite) & !landing.packs;
        let target = local.mux(
            Reth {
                address: descriptor.local_address,
                rkey: descriptor.lkey,
                length: descriptor.length,
            },
            landing.target,
        );
        let headers = datagram_headers(landing);
        let length = landing.datagram.mux(span.length - headers + GRH_BYTES, span.length);
        // Anyone can send these, so one that is too long for its buffer must not end the connection.
        let oversize = (landing.raw | landing.datagram) & local & target.length.lt(length.zext(32));
        cx.count(Counter::RxNoBuffer, found.fire() & oversize);
        let access = Access {
            purpose: purpose.when(!oversize),
            connection: outcome.connection,
            key: target.rkey,
            address: target.address,
            total: target.length,
            offset,
            length: span.length.when(!oversize),
            at_end: landing.last
                & (purpose.is(Purpose::RemoteWrite) | outcome.completion.queue.is(Queue::Send)),
        };
        let status = outcome.status | fetch_status;
        let transfer = Transfer {
            status,
            access,
            list: List { used: local & descriptor.listed, ..List::of(descriptor) },
            payload: span,
            last: high(),
        };
        let completion = Completion {
            oversize,
            length: offset + length.when(!oversize).zext(32),
            ..outcome.completion
        };
        let outcome = Outcome { status: zero(Status::BITS), completion, ..outcome };
        let parts = Parts {
            datagram: landing.datagram & !oversize,
            packs: landing.packs,
            tagged: landing.tagged,
            headers,
        };
        let transfers = in_parts(found.with(((transfer, outcome), parts)).half("transfer"));
        dma.place(transfers, payload).map(|(status, outcome)| Outcome { status, ..outcome })
    })
}

fn datagram_headers(landing: Landing) -> Sig {
    let opcode = landing
        .outcome
        .completion
        .has_immediate
        .mux(code(Opcode::DatagramImmediate), code(Opcode::Datagram));
    Transport { opcode, ..Transport::shape() }.payload_at(landing.tagged)
}

/// Cuts a datagram in four: its IP header goes to the end of the buffer's GRH, its payload after
/// that, and the headers before each go nowhere. Cuts a long frame for a context in two: its headers
/// go to their slot, and its payload to eager memory.
fn in_parts(items: Stream<((Transfer, Outcome), Parts)>) -> Stream<(Transfer, Outcome)> {
    let ((whole, outcome), Parts { datagram, packs, tagged, headers }) = items.data;
    let (part, splits) =
        (reg("part", 2), packs & whole.payload.length.above(log2(SLOT_BYTES)).any());
    let is_final = datagram.mux(part.q.all(), part.q.bit(0) | !splits);
    let parts = items.repeat_until(is_final);
    part.load(parts.fire(), (part.q + 1).when(!is_final));

    let ip_bytes = UDP_AT - IP_AT;
    let ip_at = tagged.mux(lit(LENGTH_BITS, IP_AT + TAG_BYTES), lit(LENGTH_BITS, IP_AT));
    let first = packs.mux(outcome.completion.header_bytes.zext(LENGTH_BITS), ip_at);
    let rest = reg_like("rest", whole.payload);
    let from = part.q.is_zero().mux(whole.payload, rest.q);
    let (front, remaining) =
        from.split(pick(part.q, &[first, lit(LENGTH_BITS, ip_bytes), headers - ip_at - ip_bytes]));
    rest.load(parts.fire(), remaining);
    let (payload, moves) = (is_final.mux(from, front), part.q.bit(0) | !datagram);
    let offset = first_of(
        [
            (datagram, is_final.mux(lit(32, GRH_BYTES), lit(32, GRH_BYTES - ip_bytes))),
            (
                packs,
                part.q.bit(0).mux(
                    outcome.completion.immediate,
                    whole.access.total & !lit(32, SLOT_BYTES - 1),
                ),
            ),
        ],
        whole.access.offset,
    );
    let length = (datagram | packs).mux(payload.length.when(moves), whole.access.length);
    let access =
        Access { purpose: whole.access.purpose.when(moves), offset, length, ..whole.access };
    parts.with((Transfer { access, payload, last: is_final, ..whole }, outcome))
}
