//! Turns descriptors into packets, one a visit, and gives each its PSN.
//!
//! It keeps no descriptor. To resend, to wait, or to let another connection go first, it tells the
//! fetcher where to go on from, and drops what was fetched ahead. It never waits for the wire:
//! a visit that finds no room changes nothing, and is made again.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Aeth;
use tidewire_spec::packets::signals::Recipe;
use tidewire_spec::packets::{EDITS_AT, MAX_EDITS};
use tidewire_spec::rings::{INDEX_BITS, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RequesterRow;
use tidewire_spec::wire::PSN_BITS;

use super::completer::{Note, NoteKind};
use super::fetcher::Seek;
use super::lanes::Lanes;
use super::ledger::{COARSE_BITS, Entry, Issued, Ledger, Link, READ_BITS};
use super::pacer::Pace;
use super::request::{asked, headers};
use super::segmenter::{Kind, Segment};
use super::work_queues::WorkQueues;
use crate::context::Context;
use crate::dma::{List, Purpose, outstanding_at};
use crate::link::{Framing, Transport};
use crate::rtl::*;
use crate::stream::{Outbox, Stream, by_priority};
use crate::table::{Engine, Mirror};

/// A long message asks for an ack once in 2^this packets. Only there does it pause or give way.
const ACK_INTERVAL_LOG2: usize = 3;
/// A connection that cannot send holds on to its descriptors for at most 2^this cycles.
const LINGER_LOG2: usize = 12;

bundle! {
    /// A place in a connection's requests.
    pub struct Position {
        /// The descriptor.
        index: Sig,
        /// The PSN of its first packet.
        first: Sig,
        /// The packet.
        psn: Sig,
    }

    /// The completer's word to the requester.
    pub struct Wake {
        connection: Sig,
        /// Send nothing until the next.
        hold: Sig,
        /// Go back to `oldest`.
        rewind: Sig,
        oldest: Position,
    }

    struct State {
        position: Position,
        issued: Issued,
        tail: Link,
        reads: Sig,
        /// Its last packet asked for an ack, so it may pause. An unreliable packet always counts as such.
        asked_for_ack: Sig,
        /// It waits for the completer, and for the pacer.
        parked: Sig,
        paced: Sig,
        closed: Sig,
    }
}

impl Position {
    /// The widths of the fields.
    pub fn shape() -> Self {
        Position { index: zero(INDEX_BITS), first: zero(PSN_BITS), psn: zero(PSN_BITS) }
    }
}

impl Wake {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        Wake {
            connection: zero(profile.connection_bits()),
            hold: low(),
            rewind: low(),
            oldest: Position::shape(),
        }
    }
}

/// What the requester produces.
pub struct Requests {
    pub segments: Stream<Segment>,
    pub seeks: Stream<Seek>,
    pub notes: Stream<Note>,
    /// For each packet with any edits: how many, and all their words.
    pub edits: Stream<[Sig; 2]>,
}

/// Serves `work` from the fetcher, which says whom it has `attended` to.
pub fn requester(
    cx: &Context,
    ledger: &Ledger,
    lanes: &Lanes,
    (work, attended): (&WorkQueues, (Sig, [Sig; 2])),
    wakes: Stream<Wake>,
    (paces, releases): (&Mirror<Pace>, Stream<Sig>),
) -> Requests {
    let profile = &cx.profile;
    module("requester", || {
        let boxes = ["segment", "seek", "note", "edits"].map(Outbox::new);
        let events = by_priority(&[
            wakes.map(|wake| (wake.connection, wake)),
            releases.map(|connection| (connection, wakes.data)),
            work.offer.map(|connection| (connection, wakes.data)),
        ]);
        let events = events
            .map(|next| (next.item.0, ([next.source.bit(0), next.source.bit(1)], next.item.1)));
        let issued =
            Issued { entered: zero(ledger.index_bits), high: zero(PSN_BITS), silent: low() };
        let shape = State {
            position: Position::shape(),
            issued,
            tail: ledger.link,
            reads: zero(READ_BITS),
            asked_for_ack: low(),
            parked: low(),
            paced: low(),
            closed: low(),
        };
        let engine: Engine<_, RequesterRow<Sig>, _> =
            Engine::new(cx, Table::Requester, profile.connections, shape, events);
        let (connection, ([woken, released], wake), row, old) =
            (engine.number, engine.event, engine.row.settings, engine.row.state);
        let (close, descriptor, unreliable) =
            (work.held.close, work.held.descriptor(), row.raw | row.datagram);
        let (position, retired) = (old.position, ledger.retired.read(engine.starting));
        let (works, pace) = (!woken & !released, paces.read(engine.starting));
        let closes = works & close;

        // First cycle: where the connection stands.
        let index = position.index.low(ledger.index_bits);
        let wanted = works
            & !close
            & row.open
            & !old.parked
            & !old.paced
            & work.held.index.eq(position.index);
        let in_flight = position.psn - cat([zero(COARSE_BITS), retired.unacked]);
        let window_full = (in_flight & !row.log2_window.mask_below(PSN_BITS)).any();
        let outstanding = old.issued.entered - retired.oldest;
        let facts = [
            wanted,
            !unreliable & index.eq(old.issued.entered),
            !unreliable & (index - retired.oldest).msb(),
            !unreliable & window_full,
            (old.reads - retired.reads).ge(row.max_reads),
            old.reads.ne(retired.reads),
            outstanding,
            position.psn - position.first,
        ];
        let (
            asked,
            [wanted, is_new, overtaken, window_full, reads_full, reading, outstanding, packet],
        ) = (asked(profile, work.held, row), facts).delayed("facts");

        // Second cycle: whether it may send.
        let interval = position.psn.low(ACK_INTERVAL_LOG2);
        let pool = ledger.pool;
        let alone = outstanding.is_zero();
        let has_slot =
            alone | (pool.available & outstanding.lt(pool.free.zext(outstanding.width())));
        let fenced = wanted & is_new & descriptor.fence;
        let may_enter =
            !(fenced & reading) & has_slot & !(asked.is_read & (reads_full | ledger.reads_full));
        let stuck = overtaken
            | (window_full & (packet.is_zero() | interval.is_zero()))
            | (is_new & !may_enter);
        let (held, paused) = (pace.held & old.asked_for_ack, lanes.is_paused(work.lane));
        let blocked = stuck | held | paused;
        let last = asked.is_read | packet.eq(asked.last_packet);
        let end = position.first + asked.last_packet + 1;
        let next_slot = alone.mux(old.tail.other_own(), Link { number: pool.slot, shared: high() });
        let contended = wire("contended", 1);
        let gives_way = contended.q
            & !last
            & position.psn.low(profile.by_width(ACK_INTERVAL_LOG2, ACK_INTERVAL_LOG2 + 1)).all();
        let [segment_box, seek_box, note_box, edit_box] = boxes.map(|outbox| outbox.empty);
        // To park costs a new fetch, so a connection that is alone first waits a little where it is.
        let lingered = reg("lingered", LINGER_LOG2);
        let lingers = wanted
            & blocked
            & !overtaken
            & !paused
            & !contended.q
            & !work.rivalled
            & !lingered.q.all();
        let second = engine.after(1);
        // Behind a fence, the responses that have come must also have reached memory.
        let (fence, awaiting) = (second & fenced & !reading, reg("awaiting", 1));
        let placing =
            outstanding_at(cx, fence & !awaiting.q, ledger.placing[0].q, ledger.placing[1].q);
        awaiting.load(second & works, fence);
        let settles = fence & (placing | !awaiting.q);
        let clear = (lanes.open.q & (edit_box | !asked.framing.uses)) | blocked | !wanted;
        let room = !works | (segment_box & note_box & clear & !lingers & !settles);
        let (next_slot, [room, stuck, held, blocked, gives_way]) =
            (next_slot, [room, stuck, held, blocked, gives_way]).sampled("chosen", second);
        let [last, end, resent] =
            [last, end, position.psn.ne(old.issued.high)].delayed("sequenced");

        // Third cycle: the new state.
        let (sends, pauses, parks) = (wanted & !blocked, wanted & blocked, wanted & stuck);
        let ack_request = last | interval.all() | pace.limited;
        let (enters, heeded) = (sends & is_new, (woken | (released & old.paced)) & !old.closed);
        let psn = last.mux(end, position.psn + 1);
        let advanced = Position {
            index: position.index.plus(last),
            first: last.mux(end, position.first),
            psn,
        };
        let state = State {
            position: first_of([(sends, advanced), (woken & wake.rewind, wake.oldest)], position),
            issued: Issued {
                entered: old.issued.entered.plus(enters),
                high: (sends & !resent).mux(psn, old.issued.high),
                silent: !sends & (old.issued.silent | (woken & (wake.rewind | wake.hold))),
            },
            tail: enters.mux(next_slot, old.tail),
            reads: old.reads.plus(enters & asked.is_read),
            asked_for_ack: sends.mux(ack_request, old.asked_for_ack),
            parked: woken.mux(wake.hold, old.parked | parks | closes),
            paced: (old.paced & !released) | (wanted & held & !parks),
            closed: closes,
        };
        let acts = room & (wanted | closes | heeded);
        engine.commit(engine.after(2), seek_box, acts, state);
        work.ended.drive((
            engine.done & works,
            (wanted | closes) & (!room | (sends & !last & !gives_way)),
        ));
        let done = engine.done & acts;
        awaiting.clear(done & works);
        let (sent, entered) = (done & sends, done & enters);

        let entry =
            Entry { end, is_read: asked.is_read, signalled: descriptor.signalled, next: next_slot };
        ledger.entries.write(entered, old.tail.address(connection), entry);
        pool.take.drive(entered & next_slot.shared);
        ledger.issued.show(done, connection, state.issued, engine.renewed);
        ledger.reads[0].drive(entered & asked.is_read);
        ledger.sent.drive(sent & !unreliable);
        cx.count(Counter::Retransmitted, sent & resent);

        let steps_aside = done & (pauses | (sends & gives_way));
        contended.drive(contention(attended, (sent, [work.lane, connection]), steps_aside));
        lingered.next(lingered.q.plus(!lingered.q.all()).when(!sent));

        // The close token follows the connection's packets. A packet ring hears where that left it.
        let headers = headers(work.held, (connection, row), [packet.is_zero(), last]);
        let segment = Segment {
            connection,
            lane: work.lane,
            status: closes.mux(code(Status::Flushed), asked.status),
            kind: Kind {
                framing: Framing { raw: row.raw, ..asked.framing.when(!closes) },
                unreliable,
                fresh: !old.asked_for_ack,
                signalled: descriptor.signalled,
                is_reply: low(),
                flow: enters & asked.on_flow,
                close: closes,
            },
            mtu: row.mtu,
            packet,
            last,
            purpose: descriptor.inline.mux(code(Purpose::Attachment), code(Purpose::LocalRead)),
            list: List::of(descriptor),
            lkey: descriptor.lkey,
            address: descriptor.local_address,
            transport: Transport {
                psn: position.psn.when(!row.raw) + row.first_psn,
                ack_request: ack_request & !row.datagram,
                // A request has no AETH. Its place carries the descriptor's index, for the report.
                aeth: Aeth { msn: position.index.zext(PSN_BITS), ..blank() },
                ..headers
            },
        };
        let seek =
            Seek { connection, index: state.position.index, stop: state.parked | state.paced };
        let note = Note {
            connection,
            kind: code(NoteKind::Parked),
            psn: segment.transport.psn,
            index: position.index,
            status: zero(4),
        };
        let count = decode::<Recipe<Sig>>(descriptor.rkey).edits;
        let edits = [count, work.held.image.above(8 * EDITS_AT).low(32 * MAX_EDITS)];
        Requests {
            segments: boxes[0].send(sent | (done & closes), segment),
            seeks: boxes[1].send(steps_aside | (done & !works), seek),
            notes: boxes[2].send(done & parks, note),
            edits: boxes[3].send(sent & asked.framing.uses & count.any(), edits),
        }
    })
}

/// Whether the lane of the latest work is shared: since a connection last stepped aside there, the
/// fetcher has `attended` to another, or another has `sent`. Each is a pulse, a lane and a connection.
fn contention(attended: (Sig, [Sig; 2]), sent: (Sig, [Sig; 2]), steps_aside: Sig) -> Sig {
    let (lane, lanes) = (sent.1[0], 1 << sent.1[0].width());
    let only = |pulse: Sig, lane: Sig| pulse.zext(lanes).shift_left(lane);
    let [switched, changed] = [attended, sent].map(|(pulse, pair)| {
        let (pulse, [lane, connection]) = (flag("served", pulse, high()), pair.delayed("served"));
        let (previous, row) =
            (Ram::new("previous", connection, lanes.max(2)), lane.zext(lane.width().max(1)));
        previous.write(pulse, row, connection);
        only(pulse & previous.read_now(row).ne(connection), lane)
    });
    let contended = reg("contended", lanes);
    contended.next(switched | changed | (contended.q & !only(steps_aside, lane)));
    pick(lane, &contended.q.chunks(1))
}
