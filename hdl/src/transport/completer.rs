//! Matches acks, NAKs and READ responses with the requests in the ledger, and keeps their timers.
//!
//! A visit retires at most one request. An event that covers more is visited again. It waits only
//! for memory and for the requester's table, never for the wire.

use tidewire_spec::codes;
use tidewire_spec::counters::Counter;
use tidewire_spec::rings::{INDEX_BITS, Queue, Status};
use tidewire_spec::tables::signals::CompleterRow;
use tidewire_spec::tables::{RETRY_FOR_EVER, Table};
use tidewire_spec::wire::{AckKind, NakCode, Opcode, ack_timeout_us, rnr_delay_us};

use super::landing::Landing;
use super::ledger::{COARSE_BITS, Ledger, Link, READ_BITS, Retired};
use super::numbers::{connection_of, is_from_peer, mtu_bytes};
use super::requester::{Position, Wake};
use super::round_trip::{Seen, Trip, Trips};
use super::timer::{sweep, wait_us};
use crate::context::{Context, TIME_BITS};
use crate::dma::{Purpose, Ring, Span};
use crate::link::Incoming;
use crate::rtl::*;
use crate::stream::{Outbox, Stream, by_priority, round_robin};
use crate::table::{Engine, Mirror};

codes! {
    /// What the completer is told from inside the card.
    NoteKind: 3 bits {
        /// Nothing: the event is a packet.
        Packet = 0,
        /// The requester waits, at this PSN, for progress.
        Parked = 1,
        /// The close token.
        Close = 2,
        /// A packet of this descriptor could not be sent.
        Failed = 3,
        /// Look at the timer.
        Sweep = 4,
    }
}

bundle! {
    /// An event from inside the card.
    pub struct Note {
        connection: Sig,
        kind: Sig,
        psn: Sig,
        index: Sig,
        status: Sig,
    }

    struct Event {
        note: Note,
        packet: Incoming,
    }

    /// A request that will fail once those before it have completed.
    struct Fault {
        index: Sig,
        /// `Ok` if there is none.
        status: Sig,
    }

    struct Timer {
        running: Sig,
        /// It times an RNR wait, not an ack.
        backing_off: Sig,
        deadline: Sig,
    }

    struct State {
        /// The first packet that is not acked.
        oldest: Position,
        head: Link,
        reads: Sig,
        timer: Timer,
        trip: Option<Trip>,
        retries: Sig,
        rnr_retries: Sig,
        /// The requester is parked until there is progress.
        awaited: Sig,
        /// It has been sent back, and there has been no progress since.
        rewound: Sig,
        fault: Fault,
        ended: Sig,
    }

    /// What an event says.
    struct Meaning {
        ack: Sig,
        response: Sig,
        sequence_nak: Sig,
        not_ready: Sig,
        /// A NAK that ends the connection, else `Ok`.
        refusal: Sig,
    }
}

/// What the completer produces.
pub struct Acked {
    pub landings: Stream<Landing>,
    pub wakes: Stream<Wake>,
    /// Whether a timer runs, and the earliest time at which one may expire.
    pub next_timer: (Sig, Sig),
    /// If the card has flows: what it knows of each round trip, and a pulse when that may have changed.
    pub trips: Option<(Trips, Sig)>,
}

/// Serves `responses` from the wire, and `notes` from the requester and the segmenter.
pub fn completer(
    cx: &Context,
    ledger: &Ledger,
    responses: Stream<Incoming>,
    notes: [Stream<Note>; 2],
) -> Acked {
    let profile = &cx.profile;
    module("completer", || {
        let nothing = notes[0].data.zeroed();
        let from_wire = |packet: Incoming| Note {
            connection: connection_of(profile, packet),
            psn: packet.transport.psn,
            ..nothing
        };
        let others =
            round_robin(&[responses.map(from_wire), notes[0], notes[1]]).map(|next| next.item);
        let sweep = sweep(cx, ledger.sent.q, others.valid);
        let sweeps = sweep.visits.map(|connection| Note {
            connection,
            kind: code(NoteKind::Sweep),
            ..others.data
        });
        let events = by_priority(&[sweeps, others])
            .map(|next| Event { note: next.item, packet: responses.data });
        let (events, again) = events.revisit("event");

        let timer = Timer { running: low(), backing_off: low(), deadline: zero(TIME_BITS) };
        let shape = State {
            oldest: Position::shape(),
            head: ledger.link,
            reads: zero(READ_BITS),
            timer,
            trip: (profile.flows > 0).then(Trip::shape),
            retries: zero(3),
            rnr_retries: zero(3),
            awaited: low(),
            rewound: low(),
            fault: Fault { index: zero(INDEX_BITS), status: zero(4) },
            ended: low(),
        };
        let visits = events.offer.map(|event| (event.note.connection, ()));
        let engine: Engine<_, CompleterRow<Sig>, _> =
            Engine::new(cx, Table::Completer, profile.connections, shape, visits);
        sweep.rows.drive(engine.rows_in_use);
        let (Event { note, packet }, connection) = (events.held, engine.number);
        let (row, old, issued) =
            (engine.row.settings, engine.row.state, ledger.issued.read(engine.starting));
        let (oldest, is) = (old.oldest, |kind| note.kind.is(kind));
        let entry = ledger.entries.read(engine.loaded, old.head.address(connection));

        // First cycle: what the event says, and how far ahead of the oldest packet it lies.
        let in_use = engine.row.in_use;
        let live = in_use & row.open & !old.ended;
        let known = live
            & (!is(NoteKind::Packet) | is_from_peer(profile, packet, row.peer_ip, row.generation));
        let expired = old.timer.running & cx.has_come(old.timer.deadline);
        let expired = expired.sampled("expired", engine.loaded);
        let listed = issued.entered.ne(oldest.index.low(ledger.index_bits));
        let facts =
            [live, known, listed, note.psn - row.first_psn - oldest.psn, issued.high - oldest.psn];
        let (meaning, [live, known, listed, ahead, unacked]) =
            (meaning(note, packet), facts).delayed("facts");
        // A resend that comes before the connection's own timeout does not count as a retry.
        let timeout = wait_us(row.timeout, ack_timeout_us);
        let patience = old.trip.map(|trip| trip.known.patience_us(profile));
        let (early, timeout) = patience.map_or((low(), timeout), |patience| {
            let early = row.adaptive & !patience.msb() & patience.zext(TIME_BITS).lt(timeout);
            (early.delayed("early"), early.mux(patience.zext(TIME_BITS), timeout))
        });

        // Second cycle: what that means for the oldest request.
        let length = packet.payload.length;
        let to_last = entry.end + !oldest.psn;
        let ends_message = packet.transport.opcode.is_one_of(&[
            Opcode::ReadResponseLast,
            Opcode::ReadResponseOnly,
            Opcode::AtomicAcknowledge,
        ]);
        let fits = to_last.is_zero().mux(
            ends_message & length.le(mtu_bytes(row.mtu)),
            !ends_message & length.eq(mtu_bytes(row.mtu)),
        );
        let faulted = old.fault.status.any() & old.fault.index.eq(oldest.index);
        let compared = [
            known & ahead.lt(unacked),
            ahead.any(),
            ahead.gt(to_last),
            ahead.eq(to_last),
            to_last.is_zero(),
            fits,
            faulted,
            unacked.any(),
        ];
        let [current, is_ahead, is_past, is_last, one_left, fits, faulted, any_unacked] =
            compared.delayed("compared");
        let reached = (oldest.psn + ahead).plus(meaning.ack).delayed("reached");
        let entry = entry.delayed("entry");

        // Third cycle: what to do.
        let Meaning { ack, response, sequence_nak, not_ready, refusal } = meaning;
        let fails_locally = live & faulted;
        let answer =
            current & !faulted & (ack | response | sequence_nak | not_ready | refusal.any());
        // Only a response completes a READ, so anything past an unanswered one shows a loss.
        let skips_read = answer & entry.is_read & (ack | is_ahead);
        let covers = answer & !entry.is_read & (is_past | (ack & is_last));
        let applies = answer & !skips_read & !covers;
        let places = applies & response & entry.is_read & fits;
        let retires = covers | (places & one_left);
        let progress = covers | places | (applies & (ack | is_ahead));
        let drains = in_use & !live & listed;

        let waiting = old.timer.backing_off & !progress;
        let sweeps = is(NoteKind::Sweep) & live & !faulted;
        let timed = any_unacked & !issued.silent.delayed("silent") & row.timeout.any();
        let times_out = sweeps & expired & !old.timer.backing_off & timed;
        let resumes = sweeps & expired & old.timer.backing_off;
        let backs_off = applies & not_ready & !waiting;
        let (retries, rnr_retries) =
            (old.retries.when(!progress & !backs_off), old.rnr_retries.when(!progress));
        let status = first_of(
            [
                (fails_locally, old.fault.status),
                (applies & response & !places, code(Status::BadResponse)),
                (times_out & !early & old.retries.eq(row.retries), code(Status::RetriesExceeded)),
                (
                    backs_off
                        & rnr_retries.eq(row.rnr_retries)
                        & row.rnr_retries.ne(RETRY_FOR_EVER),
                    code(Status::RnrRetriesExceeded),
                ),
            ],
            refusal.when(applies),
        );
        let fails = status.any();

        let parked = is(NoteKind::Parked) & live & !old.timer.backing_off;
        let nothing_in_flight = parked & !(is_ahead & ahead.le(unacked).delayed("within"));
        let loss = (skips_read | (applies & sequence_nak)) & !waiting & (progress | !old.rewound);
        let rewinds =
            loss | times_out | resumes | nothing_in_flight | (old.timer.backing_off & progress);
        let holds = fails | backs_off;
        let wakes = holds | rewinds | (old.awaited & progress);

        let psn = first_of(
            [(covers, entry.end), (places, oldest.psn + 1), (progress, reached)],
            oldest.psn,
        );
        let leaves = retires | drains;
        let closes = is(NoteKind::Close) & !live & !listed;
        let starts_timer = sweeps & timed & !old.timer.running;
        let wait =
            is(NoteKind::Packet).mux(wait_us(packet.transport.aeth.detail, rnr_delay_us), timeout);
        // The next tick may be no time away, so a wait takes one more.
        let deadline = (cx.now.q + wait.delayed("wait") + 1).sampled("deadline", engine.after(1));
        let stops_timer =
            progress | rewinds | fails | !live | (sweeps & !timed & !old.timer.backing_off);
        let timer = Timer {
            running: (backs_off & !fails) | starts_timer | (old.timer.running & !stops_timer),
            backing_off: backs_off | (old.timer.backing_off & !rewinds),
            deadline: (backs_off | starts_timer).mux(deadline, old.timer.deadline),
        };
        let seen = Seen {
            sweeps,
            any_unacked,
            resends: rewinds,
            overdue: times_out & early,
            not_ready: backs_off,
        };
        let trip =
            old.trip.map(|trip| trip.next(cx, engine.loaded, [oldest.psn, issued.high], seen));
        let notes_fault = is(NoteKind::Failed) & current & old.fault.status.is_zero();
        let state = State {
            oldest: Position {
                index: oldest.index.plus(leaves),
                first: retires.mux(entry.end, oldest.first),
                psn,
            },
            head: leaves.mux(entry.next, old.head),
            reads: old.reads.plus(leaves & entry.is_read),
            timer,
            trip: trip.map(|(trip, _)| trip),
            retries: retries.plus(times_out & !early),
            rnr_retries: rnr_retries.plus(backs_off),
            awaited: !wakes & (old.awaited | parked),
            rewound: loss | times_out | (old.rewound & !progress),
            fault: notes_fault.mux(Fault { index: note.index, status: note.status }, old.fault),
            ended: old.ended | fails | is(NoteKind::Close),
        };

        // An event comes back until it has had its whole effect.
        let unfinished = (covers & (is_past | old.fault.status.any()))
            | drains
            | notes_fault
            | fails_locally
            | (is(NoteKind::Close) & live)
            | (places & one_left & old.fault.status.any());
        let (landing_box, wake_box) = (Outbox::new("landing"), Outbox::new("wake"));
        engine.commit(engine.after(2), landing_box.empty & wake_box.empty, in_use, state);
        let done = engine.done;
        let spent = reg("payload_spent", 1);
        spent.load(done, unfinished & (spent.q | places));
        again.drive((done, unfinished));

        let retired = Retired {
            oldest: state.oldest.index.low(ledger.index_bits),
            unacked: psn.above(COARSE_BITS),
            reads: state.reads,
        };
        ledger.retired.show(done & in_use, connection, retired, engine.renewed);
        ledger.pool.give.drive((done & (leaves | closes) & old.head.shared, old.head.number));
        ledger.reads[1].drive(done & leaves & entry.is_read);
        sweep.running.drive((done & in_use & timer.running, timer.deadline));
        sweep.restart.drive(done & progress);
        let trips = trip.map(|(trip, measured)| {
            let shown = (trip.known, [row.timeout, row.retries]);
            let trips = Mirror::new("trips", shown, profile.connections);
            trips.show(done & in_use, connection, shown, engine.renewed);
            (trips, done & measured)
        });

        let from_wire = is(NoteKind::Packet);
        let first_visit = !flag("revisited", done & unfinished, done);
        for (counter, event) in [
            (Counter::RxNoConnection, from_wire & first_visit & !known),
            (Counter::RxStaleResponses, from_wire & first_visit & known & (!answer | skips_read)),
            (Counter::Timeouts, times_out),
            (Counter::SequenceNaks, applies & sequence_nak),
            (Counter::RnrNaks, applies & not_ready),
        ] {
            cx.count(counter, done & event);
        }

        let takes_payload = from_wire & !spent.q & (places | !unfinished);
        let mut landing = Landing::shape(profile);
        landing.payload = Span { length: length.when(takes_payload), ..packet.payload };
        landing.purpose = code(Purpose::LocalWrite).when(places);
        landing.ring = Ring {
            region: row.ring_region.low(profile.region_bits()),
            offset: row.ring_offset,
            log2_slots: row.ring_log2_slots,
        };
        (landing.packet, landing.mtu, landing.last) =
            (oldest.psn - oldest.first, row.mtu, one_left);
        let outcome = &mut landing.outcome;
        (outcome.connection, outcome.status, outcome.close) = (connection, status, closes);
        (outcome.completion.queue, outcome.completion.index) = (code(Queue::Send), oldest.index);
        (outcome.completes, outcome.congested) =
            (retires & entry.signalled, places & packet.congested);
        outcome.ends_read = places & one_left;
        ledger.placing[0].drive(done & outcome.ends_read);
        let lands = fails | closes | places | outcome.completes | landing.payload.length.any();
        let wake = Wake { connection, hold: holds, rewind: rewinds, oldest: state.oldest };
        Acked {
            landings: landing_box.send(done & lands, landing),
            wakes: wake_box.send(done & wakes, wake),
            next_timer: sweep.next,
            trips,
        }
    })
}

fn meaning(note: Note, packet: Incoming) -> Meaning {
    let (from_wire, aeth) = (note.kind.is(NoteKind::Packet), packet.transport.aeth);
    let has_verdict = packet.transport.opcode.is(Opcode::Acknowledge);
    let kind = |kind| from_wire & has_verdict & aeth.kind.is(kind);
    let refusals = [
        (aeth.detail.is(NakCode::Sequence), Status::Ok),
        (aeth.detail.is(NakCode::InvalidRequest), Status::InvalidRequest),
        (aeth.detail.is(NakCode::RemoteAccess), Status::RemoteAccess),
    ];
    Meaning {
        ack: kind(AckKind::Ack),
        response: from_wire & !has_verdict,
        sequence_nak: kind(AckKind::Nak) & aeth.detail.is(NakCode::Sequence),
        not_ready: kind(AckKind::ReceiverNotReady),
        refusal: first_code(refusals, Status::RemoteOperation).when(kind(AckKind::Nak)),
    }
}
