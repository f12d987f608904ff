//! Shares the check, the reader and the writer among the engine's clients.
//!
//! Reads and writes enter the check only when there is room behind it, so neither holds up the other.

use super::bursts::bursts;
use super::check::{Checked, Request, check};
use super::pages::translate;
use super::reader::{ReadBeat, reader};
use super::writer::writer;
use super::{Access, Span, Transfer, WordAccess};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Inlet, Realign, Stream, by_priority, realign, round_robin};

/// A client that reads.
pub(super) struct ReadClient {
    pub requests: Stream<Request>,
    /// Pulses, before each read's data, with where that starts in its first beat.
    pub checked: Wire<(Sig, Sig)>,
    pub beats: Inlet<ReadBeat>,
}

/// The client that writes received payload.
pub(super) struct PayloadClient {
    pub transfers: Stream<Transfer>,
    pub payload: Stream<Sig>,
    pub finished: Inlet<Sig>,
}

/// A client that writes small records.
pub(super) struct RecordClient {
    pub accesses: Stream<Access>,
    pub records: Stream<Sig>,
    pub finished: Inlet<Sig>,
}

/// The engine, while its clients are being described.
pub struct Dma<'a> {
    pub(super) cx: &'a Context,
    pub(super) readers: Vec<ReadClient>,
    pub(super) payload: Option<PayloadClient>,
    pub(super) writers: Vec<RecordClient>,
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

bundle! {
    /// Whose an access is: one bit for each client that reads, and for each that writes records.
    struct Origin {
        reader: Sig,
        writer: Sig,
        /// What it takes out of the receive buffer.
        payload: Span,
    }
}

impl<'a> Dma<'a> {
    /// An engine with no clients yet.
    pub fn new(cx: &'a Context) -> Self {
        Dma { cx, readers: vec![], payload: None, writers: vec![] }
    }

    /// Builds the engine and its memory port, `m_axi`.
    pub fn finish(self) -> DmaPorts {
        let Dma { cx, readers, payload, writers } = self;
        let (placer, profile) = (payload.expect("a client that places payload"), &cx.profile);
        let (card_word, fence, fencing) =
            (wire("card_word", 32), wire("fence", 1), wire("fencing", 1));
        module("dma", || {
            let none = Origin {
                reader: zero(readers.len()),
                writer: zero(writers.len()),
                payload: Span::shape(profile),
            };
            let reads =
                round_robin(&readers.iter().map(|client| client.requests).collect::<Vec<_>>());
            let reads = reads.map(|read| (read.item, Origin { reader: read.source, ..none }));
            let placements =
                placer.transfers.map(|Transfer { status, access, payload, .. }| {
                    (Request { status, places: high(), access }, Origin { payload, ..none })
                });
            let stores = writers.iter().enumerate().map(|(bit, client)| {
                let origin = Origin { writer: lit(writers.len(), 1 << bit), ..none };
                client
                    .accesses
                    .map(|access| (Request { status: zero(4), places: low(), access }, origin))
            });
            let writes = round_robin(&stores.chain([placements]).collect::<Vec<_>>())
                .map(|write| write.item);

            let (room, left) = (profile.by_width(1, 8), wire_like("left", [low(); 2]));
            let admitted = [reads.limit(room, left.q[0]), writes.limit(room, left.q[1])];
            let (valid, (checked, origin)) =
                check(cx, round_robin(&admitted).map(|next| next.item));
            let lane = checked.address.low(none.payload.lane.width());
            let to_read = Stream::new(valid & origin.reader.any(), (checked, origin.reader))
                .queue("to_read", profile, room);
            let allowed =
                Checked { length: checked.length.when(checked.status.is_zero()), ..checked };
            let to_write = Stream::new(
                valid & origin.reader.is_zero(),
                (allowed, (origin.writer, origin.payload)),
            );
            let to_write = to_write.queue("to_write", profile, room);
            left.drive([to_read.fire(), to_write.fire()]);

            let [to_realign, to_write] = to_write.fork();
            let jobs = to_realign.map(|(checked, (_, payload))| Realign {
                from_lane: payload.lane,
                to_lane: checked.address.low(payload.lane.width()),
                length: payload.length,
                discard: checked.length.is_zero(),
                retains: payload.continued,
                joins: low(),
            });
            let jobs =
                jobs.filter(jobs.data.length.any()).queue("jobs", profile, profile.by_width(1, 64));
            let aligned = realign(profile, jobs, placer.payload);
            let forget = fence.q | fencing.q;
            let for_writing = translate(
                profile,
                bursts(profile, to_write.map(|(checked, (writer, _))| (checked, writer))),
                forget,
            );
            let records: Vec<_> = writers.iter().map(|client| client.records).collect();
            let (written, card_writes) =
                writer(profile, for_writing.bursts.slice("write", profile), aligned, &records);
            let [status, client] = written.data;
            let sinks = writers
                .into_iter()
                .enumerate()
                .map(|(bit, writer)| (client.bit(bit), writer.finished));
            written.with(status).deal(sinks.chain([(client.is_zero(), placer.finished)]));

            // The two translators are clients of the reader as well.
            let (for_reading, clients) =
                (translate(profile, bursts(profile, to_read), forget), readers.len());
            let look_ups = [for_writing.look_ups, for_reading.look_ups];
            let look_ups = [0, 1].map(|bit| {
                look_ups[bit].map(|burst| burst.tagged(lit(clients + 2, 1 << (clients + bit))))
            });
            let data_reads =
                for_reading.bursts.map(|burst| burst.tagged(burst.tag.zext(clients + 2)));
            let all_reads =
                by_priority(&[look_ups[0], look_ups[1], data_reads]).map(|next| next.item);
            let all_reads = all_reads.register("read", profile);
            let (beats, card_reads) = reader(profile, all_reads, card_word.q);
            let (beat, owner) = beats.data;
            let mut inlets = vec![];
            for (bit, client) in readers.into_iter().enumerate() {
                client.checked.drive((valid & origin.reader.bit(bit), lane));
                inlets.push(client.beats);
            }
            inlets.extend([for_writing.entries, for_reading.entries]);
            beats.with(beat).deal(owner.chunks(1).into_iter().zip(inlets));

            let read = beats.fire() & beat.last & owner.low(clients).any();
            let waits = [(reads.fire(), read), (writes.fire(), written.fire())];
            fencing
                .drive(any(waits.map(|(began, ended)| outstanding_at(cx, fence.q, began, ended))));
            let card_accesses = by_priority(&[card_writes, card_reads]).map(|access| access.item);
            DmaPorts { card_accesses, card_word, fence, fencing: fencing.q }
        })
    }
}

/// From the cycle after `fence`: whether anything that had begun by then has not ended. Things end in order.
pub fn outstanding_at(cx: &Context, fence: Sig, began: Sig, ended: Sig) -> Sig {
    let ended = flag("ended", ended, high());
    let outstanding = up_down("outstanding", bits_for(6 * cx.profile.in_flight + 16), began, ended);
    cx.busy(outstanding.any());
    let before = reg("before_fence", outstanding.width());
    let count = fence.mux(outstanding, before.q);
    before.next(count - (ended & count.any()).zext(count.width()));
    before.q.any()
}
