//! Tells the host and the peer how each landing ended. After a connection's first failure, neither
//! hears anything more of it.

use tidewire_spec::counters::Counter;
use tidewire_spec::rings::signals::Completion;
use tidewire_spec::rings::{Queue, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::ReportRow;

use super::completions::Report;
use super::landing::Outcome;
use super::replies::{Answer, Reply, refusal};
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Outbox, Stream};
use crate::table::Engine;

/// Returns what goes to completion rings, and what goes to the peer. The close token waits until
/// earlier completions have `drained` into the DMA engine, where a fence covers them.
pub fn reporter(
    cx: &Context,
    outcomes: Stream<Outcome>,
    drained: Sig,
) -> (Stream<Report>, Stream<Reply>) {
    let profile = &cx.profile;
    module("reporter", || {
        let Outcome { status, close, completes, answer, .. } = outcomes.data;
        let events = outcomes.filter(status.any() | close | completes | answer.acks | answer.reads);
        let events = events.map(|outcome| (outcome.connection, outcome));
        let engine: Engine<_, ReportRow<Sig>, _> =
            Engine::new(cx, Table::Report, profile.connections, low(), events);
        let Outcome { connection, status, close, queue, index, completes, length, answer, source } =
            engine.event;
        let (row, silenced) = (engine.row.settings, !engine.row.in_use | engine.row.state);

        // Firmware has closed the connection, or an earlier failure has been reported.
        let heard = (!silenced & !status.is(Status::Flushed)).delayed("heard");
        let (fails, (report_box, reply_box)) =
            (status.any(), (Outbox::new("report"), Outbox::new("reply")));
        engine.commit(
            engine.after(1),
            report_box.empty & reply_box.empty & (drained | !close),
            fails & engine.row.in_use,
            high(),
        );
        cx.count(Counter::ConnectionFailures, engine.done & heard & fails);

        let ring = queue.is(Queue::Receive).mux(row.receive_completions, row.send_completions);
        let completion = Completion {
            status,
            queue,
            index,
            connection: connection.zext(16),
            length,
            phase: low(),
        };
        let nak = Answer {
            acks: !queue.is(Queue::Send),
            reads: low(),
            repeats: low(),
            aeth: refusal(status, answer.aeth.msn),
            ..answer
        };
        let answer = fails.mux(nak, answer);
        let answers = close | (heard & (answer.acks | answer.reads));
        (
            report_box.send(engine.done & heard & (fails | completes), Report { ring, completion }),
            reply_box.send(engine.done & answers, Reply { connection, close, answer, source }),
        )
    })
}
