//! Sends acks, NAKs and READ responses, in order within each connection.
//!
//! READs wait in a linked list for each connection, in a pool that all share, and connections take
//! turns of one packet. An ack that cannot go at once waits behind them, where a newer one replaces
//! it. So this stage never waits for the wire.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::{Aeth, Reth};
use tidewire_spec::rings::Status;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::ReplyRow;
use tidewire_spec::wire::{AckKind, NO_CREDIT_COUNT, NakCode, Opcode, PSN_BITS};

use super::lanes::Lanes;
use super::pacer::Pace;
use super::segmenter::{Kind, Segment};
use crate::context::Context;
use crate::dma::{List, Purpose};
use crate::link::Transport;
use crate::rtl::*;
use crate::stream::{Outbox, Stream, round_robin};
use crate::table::{Engine, Mirror, Pool, Records, Turns};

bundle! {
    /// What the peer is owed for a request.
    pub struct Answer {
        /// An ack or NAK.
        acks: Sig,
        /// READ responses, or with `atomic` an atomic's answer.
        reads: Sig,
        atomic: Sig,
        /// It is owed nothing, not even a NAK.
        is_datagram: Sig,
        /// The request had come before.
        repeats: Sig,
        psn: Sig,
        aeth: Aeth<Sig>,
        }

    /// What a READ or an atomic asks for. An atomic's answer comes in place of the address.
    pub struct Source {
        reth: Reth<Sig>,
        /// The READ responses, less one.
        more: Sig,
    }

    /// An answer, or the close token.
    pub struct Reply {
        connection: Sig,
        close: Sig,
        /// The peer is owed a congestion notification.
        notifies: Sig,
        answer: Answer,
        source: Source,
    }

    /// A READ that waits.
    struct Job {
        source: Reth<Sig>,
        psn: Sig,
        more: Sig,
        msn: Sig,
        repeats: Sig,
        atomic: Sig,
    }

    /// An ack that waits, or the close token.
    struct Owed {
        due: Sig,
        close: Sig,
        psn: Sig,
        aeth: Aeth<Sig>,
    }

    struct State {
        head: Sig,
        tail: Sig,
        jobs: Sig,
        /// So many jobs at the head are no longer wanted.
        stale: Sig,
        /// The packets sent of the job at the head.
        packet: Sig,
        /// The PSNs from `from` up to `to` will be sent anyway.
        from: Sig,
        to: Sig,
        owed: Owed,
        notify: Sig,
        queued: Sig,
        /// It has left the queue until the pacer lets it go.
        paced: Sig,
    }
}

impl Answer {
    /// The widths of the fields. As a value, it is no answer.
    pub fn shape() -> Self {
        Answer {
            acks: low(),
            reads: low(),
            atomic: low(),
            is_datagram: low(),
            repeats: low(),
            psn: zero(PSN_BITS),
            aeth: blank(),
        }
    }
}

impl Reply {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        Reply {
            connection: zero(profile.connection_bits()),
            close: low(),
            notifies: low(),
            answer: Answer::shape(),
            source: Source { reth: blank(), more: zero(PSN_BITS) },
        }
    }
}

/// The NAK for a request that failed with `status`.
pub fn refusal(status: Sig, msn: Sig) -> Aeth<Sig> {
    let codes = [
        (status.is(Status::RemoteAccess), NakCode::RemoteAccess),
        (status.is_one_of(&[Status::InvalidRequest, Status::LocalLength]), NakCode::InvalidRequest),
    ];
    Aeth { kind: code(AckKind::Nak), detail: first_code(codes, NakCode::RemoteOperation), msn }
}

/// Turns `replies` into packets.
pub fn replies(
    cx: &Context,
    lanes: &Lanes,
    replies: Stream<Reply>,
    (paces, releases): (&Mirror<Pace>, Stream<Sig>),
) -> Stream<Segment> {
    let profile = &cx.profile;
    module("replies", || {
        let (turns, outbox, pool) =
            (Turns::new(cx), Outbox::new("segment"), Pool::new("pool", profile.read_pool));
        let events = round_robin(&[
            turns.next.gate(outbox.empty),
            replies.with(replies.data.connection),
            releases,
        ]);

        let events = events.map(|next| (next.item, (next.source, replies.data)));
        let (slot, psn) = (pool.slot.zeroed(), zero(PSN_BITS));
        let owed = Owed { due: low(), close: low(), psn, aeth: blank() };
        let count = zero(slot.width() + 1);
        let shape = State {
            head: slot,
            tail: slot,
            jobs: count,
            stale: count,
            packet: psn,
            from: psn,
            to: psn,
            owed,
            notify: low(),
            queued: low(),
            paced: low(),
        };
        let engine: Engine<_, ReplyRow<Sig>, _> =
            Engine::new(cx, Table::Reply, profile.connections, shape, events);
        let (connection, (from, Reply { close, notifies, answer, source, .. }), old) =
            (engine.number, engine.event, engine.row.state);

        let ([turn, brought, released], held) =
            ([0, 1, 2].map(|bit| from.bit(bit)), paces.read(engine.starting).held);
        let new_job = Job {
            source: source.reth,
            psn: answer.psn,
            more: source.more,
            msn: answer.aeth.msn,
            repeats: answer.repeats,
            atomic: answer.atomic,
        };
        let (jobs, links) = (
            Records::new("jobs", profile, new_job, profile.read_pool),
            Ram::new("links", slot, profile.read_pool),
        );
        let (job, loaded) = jobs.read(engine.loaded, old.head);
        let second = links.read(engine.loaded, old.head);

        // A repeated READ that will be answered anyway is ignored. An earlier one replaces them all.
        let is_before = |psn: Sig| (answer.psn - psn).msb();
        let overlaps = answer.repeats & old.jobs.ne(old.stale) & is_before(old.to);
        let [busy, overlaps, goes_back] =
            [old.jobs.any(), overlaps, is_before(old.from)].delayed("facts");
        let job = (busy | profile.is_narrow()).mux(job, new_job);
        let wants_slot = brought & !close & answer.reads & (!overlaps | goes_back);
        let lane = engine.row.settings.lane.low(profile.lane_bits());
        let [has_box, paused, has_slot, new_slot] =
            [outbox.empty, lanes.is_paused(lane), pool.available, pool.slot]
                .sampled("room", loaded);
        let room = has_box & !paused;
        let [last, job_psn] = [old.packet.eq(job.more), job.psn + old.packet].delayed("response");

        // A short READ with nothing before it needs no turn. A narrow profile has the time for one.
        let unhindered =
            !busy & !old.owed.due & !old.notify & !notifies & !held & !cx.addresses.q.port.shares;
        let at_once = wants_slot & last & room & unhindered & !profile.is_narrow();
        let appends = wants_slot & has_slot & !at_once;
        let flushes = brought & (close | (wants_slot & overlaps));
        let drops = turn & old.stale.any();
        // A congestion notification belongs to no sequence, and goes first.
        let notify = (old.notify | (brought & notifies)) & !flushes;
        let warns = turn & notify & !drops & room;
        let may_respond = turn & busy & !drops & !notify & room;
        let (responds, pauses) = (may_respond & !held, may_respond & held);
        let pops = drops | (responds & last);
        // A repeated ack says nothing that a waiting NAK does not.
        let keeps_nak = answer.repeats & old.owed.due & !old.owed.aeth.kind.is(AckKind::Ack);
        let owes = brought & (close | (answer.acks & !keeps_nak & !old.owed.close));
        let owed =
            owes.mux(Owed { due: high(), close, psn: answer.psn, aeth: answer.aeth }, old.owed);
        let settles = owed.due
            & !busy
            & !appends
            & !notify
            & has_box
            & (owed.close | !paused)
            & (turn | !old.queued);

        let count = old.jobs + (pops.fill(count.width()) | appends.zext(count.width()));
        let starts = appends & (flushes | old.jobs.eq(old.stale));
        let paced = (old.paced | pauses) & !released & !flushes;
        let wants_turn = (notify & !warns) | (!paced & (count.any() | (owed.due & !settles)));
        let state = State {
            head: first_of([(pops, second), (!busy, new_slot)], old.head),
            tail: appends.mux(new_slot, old.tail),
            jobs: count,
            stale: flushes.mux(old.jobs, old.stale - drops.zext(count.width())),
            packet: old.packet.plus(responds).when(!pops),
            from: first_of([(responds, job_psn + 1), (starts, answer.psn)], old.from),
            to: appends.mux(answer.psn + source.more + 1, old.to),
            owed: Owed { due: owed.due & !settles, ..owed },
            notify: notify & !warns,
            queued: wants_turn | (old.queued & !turn),
            paced,
        };

        let (decided, stored) = (flag("decided", loaded, high()), wire("stored", 1));
        let storing = Stream::new(
            appends & (decided | flag("storing", decided & !stored.q, stored.q)),
            (new_slot, new_job),
        );
        jobs.write(storing);
        stored.drive(storing.fire() | !appends);
        engine.commit((decided | storing.valid) & stored.q, high(), high(), state);
        let done = engine.done;
        links.write(done & appends & busy, old.tail, new_slot);
        pool.take.drive(done & appends);
        pool.give.drive((done & pops, old.head));
        let wasted = !drops & !has_box;
        turns.end(done & turn, wasted);
        turns.join(done & wants_turn & turn.mux(!wasted, !old.queued), lane, connection);
        // While lanes share the link, the next turn is chosen only once the wire can take its packet.
        let waits = cx.addresses.q.port.shares & (turns.under_way | !outbox.empty | !lanes.open.q);
        turns.allowed.drive(lanes.eligible.q.when(!waits));
        let serving = (turns.under_way | !outbox.empty)
            .zext(profile.lanes)
            .shift_left(lane.sampled("served", done & turn));
        lanes.backlog[1].drive(turns.waiting | serving);
        cx.count(Counter::RxReadPoolFull, done & wants_slot & !has_slot & !at_once);
        cx.count(Counter::RepeatedResponses, done & (responds | at_once) & job.repeats);

        use Opcode::*;
        let place = cat([old.packet.is_zero(), last]);
        let opcode = pick(
            place,
            &[ReadResponseMiddle, ReadResponseFirst, ReadResponseLast, ReadResponseOnly].map(code),
        );
        let opcode = job.atomic.mux(code(AtomicAcknowledge), opcode);
        let aeth = Aeth { kind: code(AckKind::Ack), detail: lit(5, NO_CREDIT_COUNT), msn: job.msn };
        let ((opcode, psn), aeth) = (busy | at_once)
            .mux(((opcode, job_psn), aeth), ((code(Acknowledge), owed.psn), owed.aeth));
        let transport = Transport {
            opcode: warns.mux(code(Congestion), opcode),
            psn: psn.when(!warns),
            aeth,
            reth: Reth { length: job.source.length, ..blank() },
            operand: job.source.address,
            ..Transport::shape()
        };
        let segment = Segment {
            connection,
            lane,
            status: zero(4),
            kind: Kind { is_reply: high(), close: settles & owed.close, ..Kind::shape() },
            mtu: engine.row.settings.mtu,
            packet: old.packet,
            last,
            purpose: code(Purpose::RemoteRead),
            list: List::of(blank()),
            lkey: job.source.rkey,
            address: job.source.address,
            transport,
        };
        outbox.send(done & (responds | at_once | settles | warns), segment)
    })
}
