//! Puts received payload in memory, and keeps everything that must wait for that in order behind it.
//!
//! A SEND or a READ response finds its buffer by reading the descriptor again, so nothing is kept
//! between packets.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Reth;
use tidewire_spec::record::Code;
use tidewire_spec::rings::{INDEX_BITS, Queue, Status};
use tidewire_spec::tables::Mtu;
use tidewire_spec::wire::PSN_BITS;

use super::numbers::offset_of;
use super::replies::Answer;
use crate::context::Context;
use crate::dma::{Access, Dma, Fetch, Placement, Purpose, Ring, Span};
use crate::rtl::*;
use crate::stream::{Stream, round_robin};

bundle! {
    /// What the responder or the completer has made of an event.
    pub struct Landing {
        connection: Sig,
        status: Sig,
        close: Sig,
        raw: Sig,
        payload: Span,
        /// `LocalWrite` goes to descriptor `index` of `ring`, and the others to `target`.
        purpose: Sig,
        ring: Ring,
        index: Sig,
        target: Reth<Sig>,
        /// The packet's number in its message.
        packet: Sig,
        mtu: Sig,
        last: Sig,
        /// What a completion would report on.
        queue: Sig,
        /// It is reported even if it succeeds.
        completes: Sig,
        answer: Answer,
    }

    /// A landing that memory has confirmed, or that has failed.
    pub struct Outcome {
        connection: Sig,
        status: Sig,
        close: Sig,
        queue: Sig,
        index: Sig,
        completes: Sig,
        /// The length of the message so far.
        length: Sig,
        answer: Answer,
        /// What a READ asks for.
        source: Reth<Sig>,
    }
}

impl Landing {
    /// The widths of the fields. As a value, it does nothing.
    pub fn shape(profile: &Profile) -> Self {
        Landing {
            connection: zero(profile.connection_bits()),
            status: zero(Status::BITS),
            close: low(),
            raw: low(),
            payload: Span::shape(profile),
            purpose: zero(Purpose::BITS),
            ring: Ring::of(profile, blank()),
            index: zero(INDEX_BITS),
            target: blank(),
            packet: zero(PSN_BITS),
            mtu: zero(Mtu::BITS),
            last: low(),
            queue: zero(Queue::BITS),
            completes: low(),
            answer: Answer::shape(),
        }
    }
}

/// Lands what `sources` bring. Drives `landed` with a pulse as it takes each that has payload.
pub fn landing(
    cx: &Context,
    dma: &mut Dma,
    sources: [Stream<Landing>; 2],
    payload: Stream<Sig>,
    landed: Wire,
) -> Stream<Outcome> {
    module("landing", || {
        let [completer, responder] = sources;
        // Only the responder has a target, so choosing one would be a waste.
        let completer =
            completer.map(|landing| Landing { target: responder.data.target, ..landing });
        let merged = round_robin(&[completer, responder]).map(|next| next.item);
        landed.drive(merged.fire() & merged.data.payload.length.any());
        let fetches = merged.half("merged").map(|landing| {
            let count = landing.purpose.is(Purpose::LocalWrite).zext(4);
            (
                Fetch { ring: landing.ring, index: landing.index, count },
                (landing, offset_of(landing.packet, landing.mtu)),
            )
        });
        let fetches = fetches.map(|(fetch, (landing, offset))| {
            (
                fetch,
                (
                    Landing { ring: landing.ring.zeroed(), packet: zero(PSN_BITS), ..landing },
                    offset,
                ),
            )
        });

        let found = dma.fetch("descriptors", fetches, cx.profile.by_width(4, 256));
        let (fetched, (landing, offset)) = found.data;
        let Landing {
            connection,
            close,
            purpose,
            payload: span,
            queue,
            index,
            completes,
            answer,
            ..
        } = landing;
        let buffer = Reth {
            address: fetched.descriptor.local_address,
            rkey: fetched.descriptor.lkey,
            length: fetched.descriptor.length,
        };
        let target = purpose.is(Purpose::LocalWrite).mux(buffer, landing.target);
        // A frame that is too long for its buffer is only dropped: its descriptor completes, empty.
        let oversize = landing.raw & purpose.any() & target.length.lt(span.length.zext(32));
        cx.count(Counter::RxNoBuffer, found.fire() & oversize);
        let length = span.length.when(!oversize);
        let access = Access {
            purpose,
            connection,
            key: target.rkey,
            address: target.address,
            total: target.length,
            offset,
            length,
            at_end: landing.last & (purpose.is(Purpose::RemoteWrite) | queue.is(Queue::Send)),
        };
        let status = landing.status | fetched.status;
        let outcome = Outcome {
            connection,
            status: zero(4),
            close,
            queue,
            index,
            completes,
            length: offset + length.zext(32),
            answer,
            source: landing.target,
        };
        let placements =
            found.with((Placement { status, access, payload: span }, outcome)).half("placement");
        dma.place(placements, payload).map(|(status, outcome)| Outcome { status, ..outcome })
    })
}
