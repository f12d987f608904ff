//! Joins the core to two Ethernet ports, as firmware's `Ports` register says.
//!
//! It adds one cycle on the way to the main port, and two on the way in. A beat a cycle passes
//! each way, with no cycle lost between frames. With one port it is only wires.

mod buffer;
mod crossbar;
mod elastic;
mod routes;

#[cfg(test)]
mod tests;

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;

use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Beat, Stream};

/// A beat, in each cycle in which the first net is high. Nothing can stall it.
pub type Arriving = (Sig, Beat);

bundle! {
    /// Pulses for firmware.
    pub struct Heard {
        /// A frame from the card's own address has arrived.
        looped: Sig,
        /// Link management's frame has arrived on each port.
        link: [Sig; 2],
    }
}

/// What leaves this block.
pub struct Joined {
    /// For the core.
    pub received: Arriving,
    /// For each port.
    pub sent: Vec<Stream<Beat>>,
    /// For firmware.
    pub heard: Heard,
}

/// The beats that must be in hand before a frame starts on a port, if the rest come at the link's
/// rate: more than a MAC takes at once, and a gap between frames.
fn lead(profile: &Profile) -> usize {
    profile.by_width(24, 8)
}

/// Takes the core's `own` frames, and what is `arriving` at each port.
pub fn ports(cx: &Context, own: Stream<Beat>, arriving: &[Arriving]) -> Joined {
    if let &[received] = arriving {
        return Joined {
            received,
            sent: vec![own],
            heard: Heard { looped: low(), link: [low(); 2] },
        };
    }
    module("ports", || {
        let own = routes::outgoing(cx, own);
        let verdicts = [0, 1].map(|port| routes::incoming(cx, port, arriving[port]));
        let [main, second] =
            [0, 1].map(|port| buffer::buffer(cx, arriving[port], verdicts[port].route));

        let has_room = wire("has_room", 1);
        let ([to_card, to_main, to_second], started) =
            crossbar::crossbar([own, main, second], [high(), high(), has_room.q]);
        let (to_second, room) = elastic::elastic(cx, to_second);
        has_room.drive(room);

        cx.count(Counter::TxDiscarded, started[0] & !own.data.1.anywhere());
        cx.count(Counter::Forwarded, started[1] & any(main.data.1.ports));
        cx.count(Counter::Forwarded, started[2] & any(second.data.1.ports));
        cx.busy(any([own.valid, main.valid, second.valid]));
        Joined {
            received: (to_card.take(high()), to_card.data),
            sent: vec![to_main, to_second],
            heard: Heard {
                looped: any(verdicts.map(|verdict| verdict.looped)),
                link: verdicts.map(|verdict| verdict.link),
            },
        }
    })
}
