//! Knows whose message each receiving flow holds: which connection's, and on which of its sender's flows.
//!
//! It compares all at once, and answers in the next cycle. A connection may take a flow while it holds
//! fewer than four times as many as are free. So busy ones get equal shares, and none can have them all.

use tidewire_spec::Profile;
use tidewire_spec::flows::FLOWS;

use super::FLOW_BITS;
use crate::rtl::*;
use crate::table::highest;

/// The answer for one packet, from the cycle after the question.
#[derive(Clone, Copy)]
pub struct Grants {
    /// Its sender's flow has one of ours, and which.
    pub held: (Sig, Sig),
    /// One of ours is free for it, and which.
    pub vacant: (Sig, Sig),
    /// A pulse gives that one to the packet's sender.
    pub take: Wire,
}

/// Looks up a connection and a sender's flow at each pulse of `asked`. They stand until `take`.
/// A pulse of `finished` frees the flow that it names, and one of `renewed` all of a connection's.
pub fn grants(
    profile: &Profile,
    (asked, [connection, flow]): (Sig, [Sig; 2]),
    finished: (Sig, Sig),
    renewed: (Sig, Sig),
) -> Grants {
    let take = wire("take", 1);
    if profile.flows == 0 {
        return Grants { held: (low(), zero(FLOW_BITS)), vacant: (low(), zero(FLOW_BITS)), take };
    }
    module("grants", || {
        let used = reg("used", FLOWS);
        let count = |bits: Sig| sum(bits.chunks(1).into_iter().map(|bit| bit.zext(FLOW_BITS + 1)));
        let [free, vacant] = [count(!used.q), highest(!used.q)].sampled("vacant", asked);
        let only = |(pulse, number): (Sig, Sig)| pulse.zext(FLOWS).shift_left(number);
        let taken = only((take.q, vacant));
        let owners: Vec<_> = taken
            .chunks(1)
            .into_iter()
            .map(|taken| [connection, flow].sampled("owner", taken))
            .collect();

        // Firmware renews a row only between packets, so one comparison serves both.
        let named = renewed.0.mux(renewed.1, connection);
        let its = cat(owners.iter().map(|owner| owner[0].eq(named))) & used.q;
        let matches = its & cat(owners.iter().map(|owner| owner[1].eq(flow)));
        used.next((used.q & !its.when(renewed.0) & !only(finished)) | taken);
        let [its, matches] = [its, matches].sampled("matches", asked);
        let may_take = count(its).above(2).zext(free.width()).lt(free);
        Grants { held: (matches.any(), highest(matches)), vacant: (may_take, vacant), take }
    })
}
