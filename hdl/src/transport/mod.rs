//! Reliable connections: who sends next, what each packet means, and what completes.
//!
//! ```text
//! doorbell ─▶ fetcher ─▶ requester ─▶ segmenter ─▶ link ─▶ dispatch ─▶ responder, completer
//!                           ▲            ▲                                 ▼
//!                       completer     replies ◀─ atomics ◀─ reporter ◀─ landing
//!                                                            └─▶ completions
//! ```
//!
//! Each stage is an engine with a table of its own. PSNs in tables count from the connection's first
//! PSN, so that a zeroed row is a new connection.
//!
//! The *close token* travels from the fetcher through the requester, completer, reporter, replies
//! and segmenter. Each gives up what it holds for that connection, so none is left when it arrives.

mod atomics;
mod completer;
mod completions;
mod dispatch;
mod fetcher;
mod landing;
mod ledger;
mod numbers;
mod pacer;
mod receive_rings;
mod replies;
mod reporter;
mod request;
mod requester;
mod responder;
mod segmenter;
mod timer;

pub use completions::Completed;
use tidewire_spec::rings::signals::Doorbell;

use crate::context::Context;
use crate::control::TransportPorts;
use crate::dma::Dma;
use crate::link::{Incoming, Outgoing};
use crate::rtl::*;
use crate::stream::Stream;

/// Connects the stages. Takes packets with their payload, and returns the same.
pub fn transport(
    cx: &Context,
    dma: &mut Dma,
    (packets, payload): (Stream<Incoming>, Stream<Sig>),
) -> ((Stream<Outgoing>, Stream<Sig>), TransportPorts) {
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
        let fetched = fetcher::fetcher(cx, dma, send.1, seeks, closes);
        let requests = requester::requester(cx, &ledger, fetched, wakes, (&paces, for_requests));
        seek.connect(requests.seeks);

        let (reply, replies) = Stream::later("reply", replies::Reply::shape(profile));
        let replies = replies::replies(cx, replies, (&paces, for_replies));
        let sent = segmenter::segmenter(cx, dma, requests.segments, replies);

        let (released, next_release) = pacer::pacer(cx, &paces, sent.charges);
        release.connect(released);

        let landed = wire("landed", 1);
        let [responses, requests_in] = dispatch::dispatch(packets, landed.q);
        let acked = completer::completer(cx, &ledger, responses, [requests.notes, sent.notes]);
        wake.connect(acked.wakes);
        let (arrivals, congested) = responder::responder(cx, requests_in, receive.1);
        let outcomes = landing::landing(cx, dma, [acked.landings, arrivals], payload, landed);

        ledger.placing[1].drive(outcomes.fire() & outcomes.data.ends_read);

        let drained = wire("drained", 1);
        let (reports, answers) = reporter::reporter(cx, outcomes, drained.q);
        reply.connect(atomics::atomics(cx, dma, answers));
        let ports = TransportPorts {
            doorbells: [send.0, receive.0, complete.0],
            completed: completions::completions(cx, dma, reports, complete.1, drained),
            close,
            closed: sent.closed,
            congested,
            timers: [acked.next_timer, next_release],
        };
        ((sent.packets, sent.payload), ports)
    })
}
