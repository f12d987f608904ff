//! Says where each expected packet lands, notes that it has come, and answers probes.
//!
//! Each flow has a ring of words with a bit for each packet, which follows the first that is missing.
//! A visit takes five cycles on a wide profile: one for a packet, and one for each word that a probe
//! covers. All else passes straight through, in order.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::flows::signals::FlowPsn;
use tidewire_spec::flows::{FIRST_GRANT_PACKETS, FLOWS, GRANT_PACKETS, REPORT_PACKETS, Verdict};
use tidewire_spec::rings::{INDEX_BITS, Queue, Status};
use tidewire_spec::wire::PSN_BITS;

use super::reports::{Report, Reports};
use super::{WORD_BITS, WORD_LOG2};
use crate::context::Context;
use crate::dma::Purpose;
use crate::link::job_of;
use crate::rtl::*;
use crate::stream::Stream;
use crate::table::Engine;
use crate::transport::landing::Landing;
use crate::transport::numbers::{last_packet, mtu_bytes, offset_of, packet_at};

bundle! {
    /// What the responder knows of a packet on a flow. Its other headers are the landing's `target`.
    pub struct Arrival {
        /// At most one of these: an announcement that has been taken, a packet of a message, a probe.
        announces: Sig,
        brings: Sig,
        probes: Sig,
        psn: FlowPsn<Sig>,
        /// Its sender's flow has one of ours, and which.
        held: Sig,
        row: Sig,
        /// Its message has been announced, at some time.
        announced: Sig,
        lane: Sig,
    }

    struct State {
        generation: Sig,
        number: Sig,
        /// The receive descriptor, and the message's length.
        index: Sig,
        length: Sig,
        /// The packets that are still to come.
        missing: Sig,
        /// The words before `base` are full. Those from `blank` on hold what an earlier lap has left.
        base: Sig,
        blank: Sig,
    }
}

/// The words that a grant covers.
fn window(profile: &Profile) -> usize {
    profile.by_width(FIRST_GRANT_PACKETS, GRANT_PACKETS) / REPORT_PACKETS
}

/// Returns the landings, and a pulse with each flow that is free again.
pub fn placer(
    cx: &Context,
    arrivals: Stream<(Landing, Arrival)>,
    reports: Reports,
) -> (Stream<Landing>, (Sig, Sig)) {
    let (profile, (landing, arrival)) = (&cx.profile, arrivals.data);
    let Arrival { announces, brings, probes, psn, .. } = arrival;
    module("placer", || {
        let [ours, others] = arrivals.split(announces | brings | probes);
        let visiting = wire("visiting", 1);
        let shape = State {
            generation: psn.generation,
            number: zero(32),
            index: zero(INDEX_BITS),
            length: zero(32),
            missing: zero(PSN_BITS),
            base: zero(WORD_BITS),
            blank: zero(WORD_BITS),
        };
        let visits = Stream::new(ours.valid & !visiting.q, (arrival.row, ()));
        let engine = Engine::without_settings(cx, FLOWS, shape, visits);
        visiting.drive(engine.visiting);
        let (old, job, mtu) = (engine.row.state, job_of(landing.target), landing.mtu);

        // First cycle: whose it is, and which word it concerns.
        let (scanned, cursor) = (reg("scanned", log2(window(profile))), reg("cursor", WORD_BITS));
        let packet = packet_at(job.offset, mtu);
        let facts = [
            arrival.held
                & old.missing.any()
                & psn.generation.eq(old.generation)
                & job.message.eq(old.number),
            packet,
            first_of([(brings, packet.above(WORD_LOG2)), (scanned.q.any(), cursor.q)], old.base),
            old.length.zext(33) - job.offset.zext(33),
            last_packet(landing.target.length, mtu),
        ];
        let [current, packet, word, rest, last] = facts.delayed("facts");

        // Second cycle: where that word lies, and whether a packet has the length that its place needs.
        let slot = |word: Sig| cat([word.low(log2(window(profile))), engine.number]);
        let bitmaps = Ram::new("bitmaps", zero(REPORT_PACKETS), FLOWS * window(profile));
        let stored = bitmaps.read(engine.after(1), slot(word));
        let (length, full) = (landing.payload.length.zext(33), mtu_bytes(mtu).zext(33));
        let fits = offset_of(packet, mtu).eq(job.offset)
            & packet.low(psn.sequence.width()).eq(psn.sequence)
            & !rest.msb()
            & length.any()
            & length.eq(rest.min(full));
        // A probe's offset is the number of packets that it asks about.
        let asked = job.offset.low(PSN_BITS).zext(PSN_BITS + 1)
            - cat([zero(WORD_LOG2), word]).zext(PSN_BITS + 1);
        let covered = (asked.low(WORD_LOG2).mask_below(REPORT_PACKETS)
            | asked.above(WORD_LOG2).any().fill(REPORT_PACKETS))
        .when(!asked.msb());
        let placed = [
            fits,
            word.lt(old.base),
            (word - old.base).lt(window(profile)),
            word.lt(old.blank),
            word.gt(old.blank),
            covered,
            asked.msb() | asked.le(REPORT_PACKETS) | scanned.q.all(),
        ];
        let [fits, is_behind, granted, is_kept, skips, covered, is_final] =
            placed.delayed("placed");

        // Third cycle: what the word holds.
        let (bits, bit) =
            (stored.when(is_kept), lit(REPORT_PACKETS, 1).shift_left(packet.low(WORD_LOG2)));
        let found =
            [bits | bit, (bits & bit).any(), covered & !bits, bits.all() & word.eq(old.base)];
        let [bits, repeats, holes, passes] = found.delayed("found");
        let room = reports.room.sampled("room", engine.after(2));

        // Fourth cycle: what to do. A packet that skips words clears one in each visit.
        let (sound, scans) = (brings & current & fits, probes & current);
        let clears = sound & granted & skips;
        let places = sound & granted & !skips & !repeats;
        let finishes = places & old.missing.eq(1);
        let again = clears | (scans & !is_final);
        let opened = State {
            generation: psn.generation,
            number: job.message,
            index: landing.outcome.completion.index,
            length: landing.target.length,
            missing: last + 1,
            ..old.zeroed()
        };
        let advanced = State {
            missing: old.missing - places.zext(PSN_BITS),
            base: old.base.plus(scans & passes),
            blank: old.blank.plus(clears | (places & !is_kept)),
            ..old
        };
        let state = announces.mux(opened, advanced);
        let reporting = room & (announces | finishes | (probes & (!again | holes.any())));

        let (decided, lands) = (engine.after(3), !again | reporting);
        let taken = wire("taken", 1);
        let offered = flag("offered", decided & lands, taken.q);
        let ended = flag("ended", taken.q | (decided & !lands), high());
        engine.commit(ended, high(), announces | current, state);
        let done = engine.done;
        ours.ready.drive(done & !again);
        bitmaps.write(
            done & (clears | places),
            slot(clears.mux(old.blank, word)),
            bits.when(places),
        );
        scanned.load(done, (scanned.q + 1).when(scans & again));
        cursor.load(done, word + 1);
        let duplicate = sound & (is_behind | (granted & repeats));
        cx.count(Counter::RxDuplicates, done & duplicate);
        cx.count(Counter::RxUngranted, done & brings & (!current | (fits & !granted & !is_behind)));

        let is_whole = finishes | (probes & !current & arrival.announced);
        let verdicts = [(is_whole, Verdict::Whole), (announces | current, Verdict::Granted)];
        let report = Report {
            connection: landing.outcome.connection,
            flow: psn.flow,
            generation: psn.generation,
            number: job.message,
            verdict: first_code(verdicts, Verdict::Unknown),
            granted: state.base + window(profile),
            word,
            holes: holes.when(scans),
        };
        reports.add.drive((done & reporting, (report, arrival.lane)));

        let mut out = landing;
        let (misfit, outcome) = (brings & current & !fits, &mut out.outcome);
        outcome.status = misfit.mux(code(Status::InvalidRequest), outcome.status);
        outcome.completes = outcome.completes | finishes;
        outcome.reports = reporting;
        outcome.completion.solicited = outcome.completion.solicited | brings;
        outcome.completion.queue = brings.mux(code(Queue::FlowIn), outcome.completion.queue);
        outcome.completion.index = brings.mux(old.index, outcome.completion.index);
        out.purpose = places.mux(code(Purpose::LocalWrite), out.purpose);
        out.packet = brings.mux(packet, out.packet);
        let out = Stream::new(others.valid | offered, out);
        others.ready.drive(out.ready.q);
        taken.drive(offered & out.ready.q);
        (out, (done & finishes, engine.number))
    })
}
