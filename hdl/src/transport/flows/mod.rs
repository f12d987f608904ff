//! Expected flows: selective repeat between two cards. `tidewire_spec::flows` has the protocol.
//!
//! ```text
//! requester ─▶ intake ─▶ announcement ─▶ responder, grants ─▶ placer ─▶ landing
//!                ▼                          ▲         │         ▼
//!              sender ─▶ packets, probes ───┘         │      reports ─▶ wire
//!                ▲                                    │
//!                └─────────── the peer's reports ─────┘
//! ```

mod grants;
mod intake;
mod laps;
mod placer;
mod reports;
mod sender;

pub use grants::{Grants, grants};
pub use placer::Arrival;
pub use reports::Report;
pub use sender::Surroundings;
use tidewire_spec::flows::{FLOWS, REPORT_PACKETS};
use tidewire_spec::wire::PSN_BITS;

use super::landing::Landing;
use super::lanes::Lanes;
use super::segmenter::Segment;
use crate::context::{Context, TIME_BITS};
use crate::rtl::*;
use crate::stream::Stream;

const FLOW_BITS: usize = FLOWS.ilog2() as usize;
/// A message's packets are tracked in *words*, each of which fills one report.
const WORD_LOG2: usize = REPORT_PACKETS.ilog2() as usize;
/// The width of a word's number in its message.
const WORD_BITS: usize = PSN_BITS - WORD_LOG2;

/// What the flows produce.
pub struct Flows {
    /// The requester's packets, and their own.
    pub segments: Vec<Stream<Segment>>,
    /// The responder's landings.
    pub landings: Stream<Landing>,
    /// Pulses with each receiving flow that is free again.
    pub finished: (Sig, Sig),
    /// Whether a timer runs, and the earliest time at which one may expire.
    pub next_timer: (Sig, Sig),
}

/// The wires that close the flows' loops: for `finished`, and for `settled`.
pub fn pulses() -> [Wire<(Sig, Sig)>; 2] {
    [wire_like("finished", (low(), zero(FLOW_BITS))), wire_like("settled", (low(), low()))]
}

/// Takes the requester's packets and all that the responder brings. With no surroundings, the card
/// has no flows. `settled` pulses as each landing that `reports` ends, with whether it has succeeded.
pub fn flows(
    cx: &Context,
    (lanes, surroundings): (&Lanes, Option<Surroundings>),
    requests: Stream<Segment>,
    (arrivals, heard): (Stream<(Landing, Arrival)>, Stream<Report>),
    settled: (Sig, Sig),
) -> Flows {
    let Some(surroundings) = surroundings else {
        heard.ready.drive(high());
        lanes.backlog[2].drive(zero(cx.profile.lanes));
        return Flows {
            segments: vec![requests],
            landings: arrivals.map(|(landing, _)| landing),
            finished: (low(), zero(FLOW_BITS)),
            next_timer: (low(), zero(TIME_BITS)),
        };
    };
    module("flows", || {
        let ([requests, packets], next_timer) =
            sender::sender(cx, (lanes, surroundings), requests, heard);
        let (reports, answers) = reports::reports(cx, lanes, settled);
        let (landings, finished) = placer::placer(cx, arrivals, reports);
        Flows { segments: vec![requests, packets, answers], landings, finished, next_timer }
    })
}
