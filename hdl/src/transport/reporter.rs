//! Tells the host and the peer how each landing ended.
//!
//! After a connection's first failure, the peer hears nothing more. The host only gets back the
//! receive descriptors that the connection has taken, as others may share their ring, and then its end.

use tidewire_spec::counters::Counter;
use tidewire_spec::rings::signals::Completion;
use tidewire_spec::rings::{INDEX_BITS, Queue, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::ReportRow;

use super::atomics::Operands;
use super::completions::Report;
use super::landing::Outcome;
use super::replies::{Answer, Reply, Source, refusal};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Outbox, Stream, by_priority};
use crate::table::Engine;

/// A connection sends at most one congestion notification in so many microseconds.
const NOTIFY_INTERVAL_US: usize = 50;

bundle! {
    /// How a frame, a datagram or a flow that was to be sent has ended.
    pub struct Departure {
        connection: Sig,
        status: Sig,
        queue: Sig,
        index: Sig,
        /// It asks for an interrupt.
        urgent: Sig,
    }

    struct State {
        silenced: Sig,
        /// It has taken this receive descriptor, and not completed it.
        holding: Sig,
        held: Sig,
        /// The low bits of the time of its last congestion notification.
        notified: Sig,
    }
}

/// What the reporter produces.
pub struct Told {
    /// For completion rings.
    pub reports: Stream<Report>,
    /// For the peer.
    pub answers: Stream<(Reply, Operands)>,
    /// Pulses for each flow's report, with whether it may go to the peer too.
    pub flow_reports: (Sig, Sig),
}

/// There is one of `sources` for each outcome that reads.
///
/// The close token waits until earlier completions, and its own, have `drained` into the DMA engine,
/// where a fence covers them.
pub fn reporter(
    cx: &Context,
    (outcomes, sources): (Stream<Outcome>, Stream<(Source, Operands)>),
    departures: Stream<Departure>,
    drained: Sig,
) -> Told {
    let profile = &cx.profile;
    module("reporter", || {
        let Outcome { status, close, takes, completes, congested, reports, answer, .. } =
            outcomes.data;
        let events = outcomes.filter(
            status.any()
                | close
                | takes
                | completes
                | congested
                | reports
                | answer.acks
                | answer.reads,
        );
        let departures =
            departures.map(|Departure { connection, status, queue, index, urgent }| Outcome {
                connection,
                status,
                close: low(),
                takes: low(),
                completes: high(),
                congested: low(),
                reports: low(),
                completion: Completion {
                    queue,
                    index,
                    solicited: urgent,
                    ..outcomes.data.completion
                },
                answer: Answer { acks: low(), reads: low(), ..answer },
                ..outcomes.data
            });
        let events =
            by_priority(&[departures, events]).map(|next| (next.item.connection, next.item));
        let shape =
            State { silenced: low(), holding: low(), held: zero(INDEX_BITS), notified: zero(16) };
        let engine: Engine<_, ReportRow<Sig>, _> =
            Engine::new(cx, Table::Report, profile.connections, shape, events);
        let Outcome {
            connection,
            status,
            close,
            takes,
            completes,
            congested,
            answer,
            completion,
            ..
        } = engine.event;
        let (row, old, in_use) = (engine.row.settings, engine.row.state, engine.row.in_use);

        // `Flushed` means that firmware has closed the connection, or that it has failed before.
        let heard = in_use & !old.silenced & !status.is(Status::Flushed);
        let now = cx.now.q.low(16).sampled("now", engine.starting.0);
        let [heard, notifies] =
            [heard, heard & congested & (now - old.notified).ge(NOTIFY_INTERVAL_US)]
                .delayed("heard");
        let (fails, is_receive) = (status.any(), completion.queue.is(Queue::Receive));
        let reports = close | heard.mux(fails | completes, takes);
        let state = State {
            silenced: old.silenced | fails | close,
            holding: (heard & is_receive).mux(!reports, old.holding),
            held: (heard & takes).mux(completion.index, old.held),
            notified: notifies.mux(now, old.notified),
        };
        let (report_box, reply_box) = (Outbox::new("report"), Outbox::new("reply"));
        engine.commit(engine.after(1), report_box.empty & reply_box.empty, in_use, state);
        cx.count(
            Counter::ConnectionFailures,
            engine.done & heard & fails & !status.is(Status::Closed),
        );

        let queue = close
            .mux(old.holding.mux(code(Queue::Receive), code(Queue::Connection)), completion.queue);
        let status =
            first_of([(close, code(Status::Closed)), (!heard, code(Status::Flushed))], status);
        let ring = queue
            .is_one_of(&[Queue::Receive, Queue::FlowIn])
            .mux(row.receive_completions, row.send_completions);
        let completion = Completion {
            status,
            queue,
            index: close.mux(old.held, completion.index),
            connection: connection.zext(16),
            ..completion
        };
        let nak = Answer {
            acks: !queue.is_one_of(&[Queue::Send, Queue::FlowOut]) & !answer.is_datagram,
            aeth: refusal(status, answer.aeth.msn),
            psn: answer.psn,
            ..Answer::shape()
        };
        let (has_source, answer) = (answer.reads, fails.mux(nak, answer));
        let answers = close | notifies | (heard & (answer.acks | answer.reads));
        let replies = reply_box.send(
            engine.done & (answers | has_source),
            (answer, [connection, close, notifies, answers, has_source]),
        );
        let ((answer, [connection, close, notifies, answers, has_source]), (source, operands)) =
            (replies.data, sources.data);
        let replies = replies
            .join_if(has_source, sources)
            .filter(answers)
            .with((Reply { connection, close, notifies, answer, source }, operands));
        let clear = flag(
            "clear",
            replies.valid & !replies.ready.q & report_box.empty & drained,
            replies.fire(),
        );
        Told {
            reports: report_box.send(engine.done & reports, Report { ring, completion }),
            answers: replies.gate(clear | !replies.data.0.close),
            flow_reports: (engine.done & engine.event.reports, heard & !fails),
        }
    })
}
