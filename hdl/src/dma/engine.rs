//! Shares the check, the reader and the writer among the engine's clients.
//!
//! Reads and writes enter the check only when there is room behind it, so neither holds up the other.

use tidewire_spec::rings::signals::Completion;

use super::check::{Checked, Request, check};
use super::reader::reader;
use super::writer::{Origin, writer};
use super::{Access, Loaded, Placement, Span, WordAccess};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Inlet, Stream, by_priority, round_robin};

/// A client that reads.
pub(super) struct ReadClient {
    pub accesses: Stream<Access>,
    pub beat: Wire<(Sig, Sig)>,
    pub finished: Inlet<Loaded>,
}

/// The client that writes received payload.
pub(super) struct PayloadClient {
    pub placements: Stream<Placement>,
    pub payload: Stream<Sig>,
    pub finished: Inlet<Sig>,
}

/// The client that writes completions.
pub(super) struct CompletionClient {
    pub accesses: Stream<Access>,
    pub completions: Stream<Completion<Sig>>,
    pub finished: Inlet<Sig>,
}

/// The engine, while its clients are being described.
pub struct Dma<'a> {
    pub(super) cx: &'a Context,
    pub(super) readers: Vec<ReadClient>,
    pub(super) payload: Option<PayloadClient>,
    pub(super) completions: Option<CompletionClient>,
}

/// What the control block serves.
pub struct DmaPorts {
    /// Accesses to the card's own RAM.
    pub card_accesses: Stream<WordAccess>,
    /// The data of each read of that RAM, a cycle after it was taken.
    pub card_word: Wire,
    /// A pulse starts a fence.
    pub fence: Wire,
    /// High from the next cycle until every access that had reached the check by then is over.
    pub fencing: Sig,
}

impl<'a> Dma<'a> {
    /// An engine with no clients yet.
    pub fn new(cx: &'a Context) -> Self {
        Dma { cx, readers: vec![], payload: None, completions: None }
    }

    /// Builds the engine and its memory port, `m_axi`.
    pub fn finish(self) -> DmaPorts {
        let Dma { cx, readers, payload, completions } = self;
        let (payload, completions) = payload.zip(completions).expect("both clients that write");
        let profile = &cx.profile;
        let (card_word, fence) = (wire("card_word", 32), wire("fence", 1));
        module("dma", || {
            let none = Origin { is_completion: low(), payload: Span::shape(profile) };
            let plain = |writes, access| Request { status: zero(4), writes, access };
            let reads =
                round_robin(&readers.iter().map(|client| client.accesses).collect::<Vec<_>>());
            let reads = reads.map(|read| (plain(low(), read.item), (read.source, none)));
            let nobody = zero(readers.len());
            let placements = payload.placements.map(|Placement { status, access, payload }| {
                (Request { status, writes: high(), access }, (nobody, Origin { payload, ..none }))
            });
            let slots = completions.accesses.map(|access| {
                (plain(high(), access), (nobody, Origin { is_completion: high(), ..none }))
            });
            let writes = round_robin(&[placements, slots]).map(|write| write.item);

            let room = profile.by_width(1, 8);
            let left = wire_like("left", [low(); 2]);
            let admitted = [reads.limit(room, left.q[0]), writes.limit(room, left.q[1])];
            let (valid, (checked, (client, origin))) =
                check(cx, round_robin(&admitted).map(|next| next.item));
            let to_read: Stream<(Checked, Sig)> =
                Stream::new(valid & client.any(), (checked, client));
            let to_read = to_read.queue("to_read", profile, room);
            let to_write = Stream::new(valid & client.is_zero(), (checked, origin))
                .queue("to_write", profile, room);
            left.drive([to_read.fire(), to_write.fire()]);

            let read = reader(profile, to_read, card_word.q);
            let (arriving, (owner, data)) = read.beat;
            let mut taken = vec![];
            for (index, client) in readers.into_iter().enumerate() {
                client.beat.drive((arriving & owner.bit(index), data));
                let (loaded, owner) = read.finished.data;
                let finished = Stream::new(read.finished.valid & owner.bit(index), loaded);
                client.finished.connect(finished);
                taken.push(finished.fire());
            }
            read.finished.ready.drive(any(taken));

            let written = writer(profile, to_write, payload.payload, completions.completions);
            let [completed, placed] = written.finished.split(written.finished.data.1);
            completions.finished.connect(completed.map(|(status, _)| status));
            payload.finished.connect(placed.map(|(status, _)| status));

            let fencing =
                [(reads.fire(), read.finished.fire()), (writes.fire(), written.finished.fire())]
                    .map(|(began, ended)| outstanding_at(cx, fence.q, began, ended));
            let card_accesses = by_priority(&[written.card, read.card]).map(|access| access.item);
            DmaPorts { card_accesses, card_word, fence, fencing: any(fencing) }
        })
    }
}

/// Whether any access that had begun by the last `fence` has not ended. They end in order.
fn outstanding_at(cx: &Context, fence: Sig, began: Sig, ended: Sig) -> Sig {
    let ended = flag("ended", ended, high());
    let outstanding = up_down("outstanding", bits_for(4 * cx.profile.in_flight + 8), began, ended);
    cx.busy(outstanding.any());
    let before = reg("before_fence", outstanding.width());
    let count = fence.mux(outstanding, before.q);
    before.next(count - (ended & count.any()).zext(count.width()));
    before.q.any()
}
