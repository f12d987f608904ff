//! Reliable connections: who sends next, what each packet means, and what completes.
//!
//! ```text
//! doorbell ─▶ fetcher ─▶ requester ─▶ segmenter ─▶ link ─▶ dispatch ─▶ responder, completer
//!                           ▲            ▲                                 ▼
//!                       completer     replies ◀─ atomics ◀─ reporter ◀─ landing
//!                                                            └─▶ completions
//! ```
//!
//! Flows have a sender between requester and segmenter, and a placer between responder and landing.
//!
//! Each stage is an engine with a table of its own. PSNs in tables count from the connection's first
//! PSN, so that a zeroed row is a new connection.
//!
//! The *close token* travels from the fetcher through the requester, segmenter, completer, reporter,
//! replies and segmenter again. Each gives up what it holds for that connection, so none is left when it arrives.

mod atomics;
mod completer;
mod completions;
mod dispatch;
mod fetcher;
mod flows;
mod landing;
mod lanes;
mod ledger;
mod numbers;
mod pacer;
mod receive_rings;
mod replies;
mod reporter;
mod request;
mod requester;
mod responder;
mod round_trip;
mod segmenter;
mod timer;
mod work_queues;

pub use completions::Completed;
use tidewire_spec::rings::signals::Doorbell;

use crate::context::Context;
use crate::control::TransportPorts;
use crate::dma::Dma;
use crate::link::{Incoming, Sending};
use crate::rtl::*;
use crate::stream::Stream;

/// Connects the stages. Takes packets with their payload, and returns those to send.
pub fn transport(
    cx: &Context,
    dma: &mut Dma,
    (packets, payload): (Stream<Incoming>, Stream<Sig>),
    paused_lanes: Sig,
) -> (Sending, TransportPorts) {
    let profile = &cx.profile;
    module("transport", || {
        let [send, receive, complete] = ["send", "receive", "complete"]
            .map(|name| Stream::later(name, blank::<Doorbell<Sig>>()));
        let (close, closes) = Stream::later("close", zero(profile.connection_bits()));
        let ledger = module("ledger", || ledger::Ledger::new(profile));

        let (seek, seeks) = Stream::later("seek", fetcher::Seek::shape(profile));
        let (wake, wakes) = Stream::later("wake", requester::Wake::shape(profile));
        let (release, releases) = Stream::later("release", zero(profile.connection_bits()));
        let (paces, [for_requests, for_replies]) =
            (module("paces", || pacer::paces(profile)), releases.fork());
        let (lanes, closed) = (lanes::Lanes::new(paused_lanes), wire("closed", 1));
        let closing = flag("closing", closes.fire(), closed.q);
        let (work, attended) = fetcher::fetcher(cx, dma, &lanes, send.1, seeks, closes);
        let requests = requester::requester(
            cx,
            &ledger,
            &lanes,
            (&work, attended),
            wakes,
            (&paces, for_requests),
        );
        seek.connect(requests.seeks);

        let (reply, replies) = Stream::later("reply", replies::Reply::shape(profile));
        let replies = replies::replies(cx, &lanes, replies, (&paces, for_replies));

        let landed = wire("landed", 1);
        let [responses, requests_in] = dispatch::dispatch(packets, landed.q);
        let (note, notes) = Stream::later("note", requests.notes.data);
        let acked = completer::completer(cx, &ledger, responses, [requests.notes, notes]);
        wake.connect(acked.wakes);
        let [finished, settled] = flows::pulses();
        let accepted = responder::responder(cx, requests_in, receive.1, finished.q);
        let around = acked.trips.as_ref().map(|(trips, measured)| flows::Surroundings {
            paces: &paces,
            trips,
            changed: *measured | releases.fire(),
        });
        let arriving = (accepted.landings, accepted.reports);
        let mut flows = flows::flows(cx, (&lanes, around), requests.segments, arriving, settled.q);
        finished.drive(flows.finished);

        flows.segments.push(replies);
        let sent = segmenter::segmenter(cx, dma, &flows.segments);
        note.connect(sent.notes);
        lanes.schedule(cx, sent.passing, closing);
        closed.drive(sent.closed);
        let (released, next_release) = pacer::pacer(cx, &paces, sent.charges);
        release.connect(released);

        let outcomes = landing::landing(cx, dma, [acked.landings, flows.landings], payload, landed);
        ledger.placing[1].drive(outcomes.fire() & outcomes.data.ends_read);
        let drained = wire("drained", 1);
        let reporter::Told { reports, answers, flow_reports } =
            reporter::reporter(cx, (outcomes, accepted.sources), sent.departures, drained.q);
        settled.drive(flow_reports);
        reply.connect(atomics::atomics(cx, dma, answers));
        let ports = TransportPorts {
            doorbells: [send.0, receive.0, complete.0],
            completed: completions::completions(cx, dma, reports, complete.1, drained),
            close,
            closing,
            congested: accepted.congested,
            timers: [timer::earlier(acked.next_timer, flows.next_timer), next_release],
        };
        (Sending { packets: sent.packets, payload: sent.payload, edits: requests.edits }, ports)
    })
}
