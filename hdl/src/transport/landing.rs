//! Puts received payload in memory, and keeps everything that must wait for that in order behind it.
//!
//! A SEND or a READ response finds its buffer by reading the descriptor again, so nothing is kept
//! between packets.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Reth;
use tidewire_spec::headers::{IP_AT, TAG_BYTES, UDP_AT};
use tidewire_spec::record::Code;
use tidewire_spec::rings::signals::Completion;
use tidewire_spec::rings::{GRH_BYTES, Queue, Status};
use tidewire_spec::tables::Mtu;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use super::atomics::Operands;
use super::numbers::offset_of;
use super::replies::Answer;
use crate::context::Context;
use crate::dma::{Access, Dma, Fetch, LENGTH_BITS, Purpose, Ring, Span, Transfer};
use crate::link::Transport;
use crate::rtl::*;
use crate::stream::{Stream, position, round_robin};

bundle! {
    /// What the responder or the completer has made of an event.
    pub struct Landing {
        raw: Sig,
        /// Its payload starts with a datagram's headers, which may include a VLAN tag.
        datagram: Sig,
        tagged: Sig,
        payload: Span,
        /// `LocalWrite` goes to the descriptor on `ring` that the completion names, and the others to
        /// the outcome's `source`.
        purpose: Sig,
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
        completion: Completion<Sig>,
        answer: Answer,
        /// What a peer's request names.
        source: Reth<Sig>,
        operands: Operands,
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
            completion: blank(),
            answer: Answer::shape(),
            source: blank(),
            operands: Operands { swaps: low(), operand: zero(64), compare: zero(64) },
        };
        Landing {
            raw: low(),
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
        // Only the responder has these, so choosing would be a waste.
        let Outcome { source, operands, .. } = responder.data.outcome;
        let completer = completer.map(|landing| Landing {
            outcome: Outcome { source, operands, ..landing.outcome },
            ..landing
        });
        let merged = round_robin(&[completer, responder]).map(|next| next.item);
        landed.drive(merged.fire() & merged.data.payload.length.any());
        let fetches = merged.half("merged").map(|landing| {
            let count = landing.purpose.is(Purpose::LocalWrite).zext(4);
            let rest = Landing { ring: landing.ring.zeroed(), packet: zero(PSN_BITS), ..landing };
            (
                Fetch { ring: landing.ring, index: landing.outcome.completion.index, count },
                (rest, offset_of(landing.packet, landing.mtu)),
            )
        });

        let found = dma.fetch("descriptors", fetches, cx.profile.by_width(4, 256));
        let (fetched, (landing, offset)) = found.data;
        let (Landing { purpose, payload: span, outcome, .. }, descriptor) =
            (landing, fetched.descriptor);
        let local = purpose.is(Purpose::LocalWrite);
        let target = local.mux(
            Reth {
                address: descriptor.local_address,
                rkey: descriptor.lkey,
                length: descriptor.length,
            },
            outcome.source,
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
        let status = outcome.status | fetched.status;
        let transfer = Transfer {
            status,
            access,
            listed: local & descriptor.listed,
            payload: span,
            last: high(),
        };
        let completion = Completion {
            oversize,
            length: offset + length.when(!oversize).zext(32),
            ..outcome.completion
        };
        let outcome = Outcome { status: zero(Status::BITS), completion, ..outcome };
        let parts = [landing.datagram & !oversize, landing.tagged, headers];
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
/// that, and the headers before each go nowhere. Each item says if it is one, if it is tagged, and
/// where its payload starts.
fn in_parts(items: Stream<((Transfer, Outcome), [Sig; 3])>) -> Stream<(Transfer, Outcome)> {
    let ((whole, outcome), [datagram, tagged, headers]) = items.data;
    let stepped = wire("stepped", 1);
    let (part, is_final) = position(4, stepped.q);
    let parts = items.repeat_until(is_final | !datagram);
    stepped.drive(parts.fire() & datagram);

    let ip_bytes = UDP_AT - IP_AT;
    let ip_at = tagged.mux(lit(LENGTH_BITS, IP_AT + TAG_BYTES), lit(LENGTH_BITS, IP_AT));
    let rest = reg_like("rest", whole.payload);
    let from = part.is_zero().mux(whole.payload, rest.q);
    let (payload, remaining) = from.split(pick(
        part,
        &[ip_at, lit(LENGTH_BITS, ip_bytes), headers - ip_at - ip_bytes, rest.q.length],
    ));
    rest.load(stepped.q, remaining);
    let (moves, offset) =
        (part.bit(0), is_final.mux(lit(32, GRH_BYTES), lit(32, GRH_BYTES - ip_bytes)));
    let access = Access {
        purpose: whole.access.purpose.when(moves),
        offset,
        length: payload.length.when(moves),
        ..whole.access
    };
    parts
        .with((datagram.mux(Transfer { access, payload, last: is_final, ..whole }, whole), outcome))
}
