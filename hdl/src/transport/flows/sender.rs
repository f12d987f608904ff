//! Sends expected messages, probes for what has been lost, and sends only that again.
//!
//! A connection's messages start in order, and repairs go first. A probe follows the packets that it
//! asks about far enough behind that it overtakes none. A visit sends at most one packet, and takes
//! five cycles on a wide profile. One that finds no room changes nothing, and is made again.
//!
//! The receiver drops what comes before its announcement. So if that must go again, a flow that has
//! heard nothing *resyncs*: it starts again from its first packet.

use tidewire_spec::counters::Counter;
use tidewire_spec::flows::signals::FlowPsn;
use tidewire_spec::flows::{FIRST_GRANT_PACKETS, FLOWS, GRANT_PACKETS, Verdict};
use tidewire_spec::headers::signals::{Aeth, JobHeader, Reth};
use tidewire_spec::rings::Status;
use tidewire_spec::wire::{Opcode, PSN_BITS, ack_timeout_us};

use super::intake::intake;
use super::laps::{Visited, laps};
use super::reports::Report;
use super::{WORD_BITS, WORD_LOG2};
use crate::context::{Context, TIME_BITS};
use crate::link::{Transport, job_reth};
use crate::rtl::*;
use crate::stream::{Outbox, Stream, round_robin};
use crate::table::{Engine, Mirror, highest};
use crate::transport::lanes::Lanes;
use crate::transport::numbers::last_packet;
use crate::transport::pacer::Pace;
use crate::transport::round_trip::Trips;
use crate::transport::segmenter::{Kind, Segment};
use crate::transport::timer::wait_us;

/// A probe waits until so many more packets have gone, or else for a round trip.
const REORDER_PACKETS: usize = 24;
/// A flow keeps 2^this reports' holes. It hears of any others again.
const REPAIRS_LOG2: usize = 4;

bundle! {
    struct State {
        /// The connection's last message has all been sent once.
        started: Sig,
        /// The first packet that has never been sent, and the first word that is not granted, or zero.
        next: Sig,
        granted: Sig,
        /// How far it had come before a resync.
        reached: Sig,
        /// Its queue of repairs.
        head: Sig,
        tail: Sig,
        probe: Probe,
        whole: Sig,
    }

    struct Probe {
        /// One is needed, for the packets before `until`.
        armed: Sig,
        until: Sig,
        sent: Sig,
        /// Zero, or after one that had no answer how long it waits. That doubles up to the connection's
        /// timeout, and from there on each counts as a retry.
        backoff: Sig,
        retries: Sig,
        /// The time, and the count of all packets, from which it waits.
        since: Sig,
        mark: Sig,
    }
}

/// What the sender must heed.
pub struct Surroundings<'a> {
    pub paces: &'a Mirror<Pace>,
    pub trips: &'a Trips,
    /// Pulses when a pace or a round trip may have changed.
    pub changed: Sig,
}

/// Returns the requester's `segments`, its own, and its next timer. `reports` are the peers'.
pub fn sender(
    cx: &Context,
    (lanes, Surroundings { paces, trips, changed }): (&Lanes, Surroundings),
    segments: Stream<Segment>,
    reports: Stream<Report>,
) -> ([Stream<Segment>; 2], (Sig, Sig)) {
    let profile = &cx.profile;
    module("sender", || {
        let (active, stir) = (reg("active", FLOWS), wire("stir", 1));
        let intake = intake(cx, segments, active.q);
        let laps = laps(cx, active.q, stir.q | changed | intake.announced.0, intake.closing.0);
        let repeats = intake.repeats;
        let named = [reports, repeats].map(|named| named.with(named.data.flow));
        let events = round_robin(&[laps.turns, named[0], named[1], intake.opens]).map(|next| {
            let Report { connection, generation, number, .. } =
                next.source.bit(2).mux(repeats.data, reports.data);
            (next.item, (next.source, Report { connection, generation, number, ..reports.data }))
        });
        let (count, queue) = (reg("packets", 8), zero(REPAIRS_LOG2 + 1));
        let probe = Probe {
            armed: low(),
            until: zero(PSN_BITS),
            sent: low(),
            backoff: zero(TIME_BITS),
            retries: zero(4),
            since: zero(TIME_BITS),
            mark: count.q,
        };
        let shape = State {
            started: low(),
            next: zero(PSN_BITS),
            granted: zero(WORD_BITS),
            reached: zero(bits_for(FIRST_GRANT_PACKETS)),
            head: queue,
            tail: queue,
            probe,
            whole: low(),
        };
        let engine = Engine::without_settings(cx, FLOWS, shape, events);
        let (flow, (source, report), old) = (engine.number, engine.event, engine.row.state);
        let [turn, reported, repeated, opens] = [0, 1, 2, 3].map(|bit| source.bit(bit));
        // A message has more words than a state, so both stand from here.
        let (message, loaded) = intake.messages.read(engine.starting.0, engine.starting.1);

        // First cycle: where the flow stands. A narrow profile's block RAM is slow, so that takes two.
        let slot = |index: Sig| cat([index.low(REPAIRS_LOG2), flow]);
        let repairs = Ram::new("repairs", [report.word, report.holes], FLOWS << REPAIRS_LOG2);
        let owner = (loaded, message.connection);
        let read = ((paces.read(owner), trips.read(owner)), repairs.read(loaded, slot(old.head)));
        let (first, ((pace, (known, [timeout, retries])), [word, holes])) =
            match profile.is_narrow() {
                true => (flag("first", loaded, high()), read.delayed("read")),
                false => (loaded, read),
            };
        let third = flag("third", flag("second", first, high()), high());
        // Each flow's generation until it has sent its message once, and then zero.
        let streaming = Ram::new("streaming", message.generation, FLOWS);
        let is_active = |flow: Sig| pick(flow, &active.q.chunks(1));
        let [earlier, its_generation] = message.after;
        let facts = [
            is_active(flow),
            !is_active(earlier)
                | its_generation.is_zero()
                | streaming.read_now(earlier).ne(its_generation),
            intake.closing.0,
            intake.closing.1.eq(message.connection),
            report.connection.eq(message.connection)
                & report.generation.eq(message.generation)
                & report.number.eq(message.number),
            last_packet(message.length, message.mtu),
            cx.now.q,
        ];
        let [in_use, may_start, closing, is_closed, is_meant, last, now] =
            facts.sampled("facts", loaded);

        // Second cycle: what it has to send, and how long its probe waits.
        let (patience, backoff) = (known.patience_us(profile).zext(TIME_BITS), old.probe.backoff);
        let wait = backoff.any().mux(backoff, patience);
        let within_grant = old.granted.any().mux(
            old.next.above(WORD_LOG2).lt(old.granted),
            !known.wary & old.next.lt(FIRST_GRANT_PACKETS),
        );
        let measured = [
            old.next.le(last),
            old.next.eq(last),
            old.next.lt(old.reached.zext(PSN_BITS)),
            within_grant,
            old.probe.since + old.probe.sent.mux(wait, patience >> 1),
            !old.probe.sent & (count.q - old.probe.mark).ge(REORDER_PACKETS),
            cat([!highest(cat(holes.chunks(1).into_iter().rev())), word]),
            holes & (holes - 1),
        ];
        let [has_more, is_last, is_again, within_grant, deadline, outrun, lost, still_lost] =
            measured.delayed("measured");
        let longer = backoff.any().mux(backoff << 1, patience);
        let [longer, at_limit] =
            [longer, wait.ge(wait_us(timeout, ack_timeout_us))].delayed("limit");

        let [has_repair, is_spent] =
            [old.head.ne(old.tail), old.probe.retries.gt(retries.zext(4))].delayed("counted");

        // Third cycle: whether it may.
        let (lane, outbox) = (message.lane, Outbox::new("segment"));
        let in_lane = pick(lane, &lanes.eligible.q.chunks(1)) & !lanes.is_paused(lane);
        let chances = [
            outbox.empty,
            in_lane,
            lanes.open.q,
            outrun | !(now - deadline).msb(),
            lost.lt(old.next),
        ];
        let [has_box, in_lane, is_open, is_due, was_sent] = chances.sampled("chances", third);

        // Fourth cycle: what it does.
        let (working, started) = (turn & in_use & !closing, old.started | may_start);
        let is_over = old.whole | (old.probe.sent & is_due & at_limit & is_spent);
        let wants_probe = old.probe.armed & is_due & !has_repair;
        let streams = started & has_more & within_grant;
        let wants = working & !is_over & (wants_probe | (!pace.held & (has_repair | streams)));
        let sends = wants & has_box & in_lane & is_open;
        let (probes, repairs_one) = (sends & wants_probe, sends & has_repair);
        let (sends_new, ends) = (sends & !wants_probe & !has_repair, working & is_over & has_box);

        let heard = reported & in_use & is_meant;
        let granted = heard & report.verdict.is(Verdict::Granted);
        let queues = granted & report.holes.any() & !(old.tail - old.head).msb();
        let resyncs = repeated & in_use & is_meant & old.granted.is_zero() & !old.whole;
        let next = old.next.plus(sends_new);
        // A message that may outgrow its grant probes from early on, which is how the grant moves.
        let is_midway =
            last.ge(FIRST_GRANT_PACKETS) & old.next.low(log2(FIRST_GRANT_PACKETS / 4)).all();
        let arms = (sends_new & !old.probe.sent & (is_last | (!old.probe.armed & is_midway)))
            | (working & started & has_more & !within_grant & !old.probe.armed)
            | (granted & old.probe.sent);
        let times_out = probes & old.probe.sent;
        let (since, mark) =
            (arms | probes | repairs_one).mux((now, count.q), (old.probe.since, old.probe.mark));
        let probe = Probe {
            armed: old.probe.armed | arms,
            until: arms.mux(next, old.probe.until),
            sent: probes | (old.probe.sent & !granted),
            backoff: (times_out & !at_limit).mux(longer, backoff).when(!granted),
            // A receiver that has no buffer yet is waited for.
            retries: old.probe.retries.plus(times_out & at_limit).when(!heard),
            since,
            mark,
        };
        let state = State {
            started,
            next,
            granted: granted.mux(report.granted, old.granted),
            reached: old.reached,
            head: old.head.plus(repairs_one & still_lost.is_zero()),
            tail: old.tail.plus(queues),
            probe,
            whole: old.whole | (heard & report.verdict.is(Verdict::Whole)),
        };
        let changes = opens | resyncs | heard | sends | arms | (working & !old.started & may_start);
        let reached = is_again.mux(old.reached, old.next.low(old.reached.width())).when(resyncs);
        let fresh = State { started: may_start | (resyncs & old.started), reached, ..old.zeroed() };
        engine.commit(
            flag("decided", third, high()),
            high(),
            changes,
            (opens | resyncs).mux(fresh, state),
        );

        let done = engine.done;
        repairs.write(
            done & (queues | repairs_one),
            slot(queues.mux(old.tail, old.head)),
            queues.mux([report.word, report.holes], [word, still_lost]),
        );
        streaming.write(
            done & (opens | (sends_new & is_last)),
            flow,
            message.generation.when(opens),
        );
        let only = |(pulse, flow): (Sig, Sig)| pulse.zext(FLOWS).shift_left(flow);
        let leaves = ends | opens | (turn & closing & is_closed);
        active.next((active.q & !only((done & leaves, flow))) | only(intake.announced));
        let carries = sends_new | (repairs_one & was_sent);
        count.load(done & carries, count.q + 1);
        cx.count(
            Counter::Retransmitted,
            done & ((repairs_one & was_sent) | (sends_new & is_again)),
        );
        cx.count(Counter::FlowTimeouts, done & times_out);

        stir.drive(done & (changes | (working & is_over)));
        intake.served.drive((done & opens) | (intake.closing.0 & laps.complete));
        let visited = Visited {
            stays: wants & in_lane,
            sent: sends,
            wanting: wants.zext(profile.lanes).shift_left(lane),
            timed: working & old.probe.armed & !has_repair,
            deadline,
        };
        laps.visited.drive((done & turn, visited));
        lanes.backlog[2].drive(laps.backlog);

        let packet = has_repair.mux(lost, old.next).when(carries);
        let (sequence, generation) = (packet.low(log2(GRANT_PACKETS)), message.generation);
        let job = JobHeader {
            message: message.number,
            offset: old.probe.until.when(probes).zext(32),
            ..blank()
        };
        let segment = Segment {
            connection: message.connection,
            lane,
            status: code(Status::RetriesExceeded).when(ends & !old.whole),
            kind: Kind {
                unreliable: high(),
                fresh: high(),
                flow: high(),
                signalled: ends,
                ..Kind::shape()
            },
            mtu: message.mtu,
            packet,
            last: packet.eq(last),
            purpose: message.purpose,
            list: message.list,
            lkey: message.lkey,
            address: message.address,
            transport: Transport {
                opcode: carries.mux(code(Opcode::Expected), code(Opcode::FlowProbe)),
                psn: encode(FlowPsn { sequence, generation, flow }).low(PSN_BITS),
                reth: Reth { length: message.length, ..job_reth(job) },
                aeth: Aeth { msn: flow.zext(PSN_BITS), ..blank() },
                ..Transport::shape()
            },
        };
        ([intake.segments, outbox.send(done & (carries | probes | ends), segment)], laps.next_timer)
    })
}
