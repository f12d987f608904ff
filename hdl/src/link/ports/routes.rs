//! Decides where each frame goes, from its addresses and the `Ports` register.
//!
//! An arriving frame's route is known in the cycle of its twelfth byte. The core's own frames
//! pass through one register, at a beat a cycle.

use tidewire_spec::headers::{MIN_FRAME_BYTES, PAUSE_ADDRESS};
use tidewire_spec::registers::{LINK_GROUP, PORT_GROUPS};

use super::Arriving;
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Beat, Stream};

const MAC_BYTES: usize = 6;
const LAST_ADDRESS_BYTE: usize = 2 * MAC_BYTES - 1;

bundle! {
    /// The places to which a frame goes.
    pub struct Route {
        card: Sig,
        ports: [Sig; 2],
    }
}

impl Route {
    pub fn anywhere(self) -> Sig {
        any(self.fields())
    }
}

/// What an arriving frame's addresses say.
#[derive(Clone, Copy)]
pub struct Verdict {
    /// With each beat: nowhere until the addresses have passed.
    pub route: Route,
    /// Pulses for a frame from the card's own address.
    pub looped: Sig,
    /// Pulses for another node's frame to link management.
    pub link: Sig,
}

/// The first `bytes` of a MAC address, in the order of a beat.
fn prefix(address: Sig, bytes: usize) -> Sig {
    address.swap_bytes().low(8 * bytes)
}

fn is_active(cx: &Context, port: usize) -> Sig {
    cx.ports.q.second_active.eq(port)
}

/// Gives the core's frames their routes, which count on a frame's first beat.
pub fn outgoing(cx: &Context, frames: Stream<Beat>) -> Stream<(Beat, Route)> {
    let settings = cx.ports.q;
    module("outgoing", || {
        let named = PORT_GROUPS.map(|group| frames.data.data.low(32).eq(prefix(lit(48, group), 4)));
        frames.map(|beat| (beat, named)).skid("own").map(|(beat, named)| {
            let has_link = [settings.main_up, settings.second_up];
            let ports = [0, 1].map(|port| {
                let usual = settings.bypass.mux(has_link[port], is_active(cx, port));
                any(named).mux(named[port], usual) & !settings.loopback
            });
            let route = Route { card: settings.loopback & !settings.receive_reset, ports };
            (beat, route.when(!settings.send_reset))
        })
    })
}

/// Judges the frames that arrive at `port`.
pub fn incoming(cx: &Context, port: usize, (valid, beat): Arriving) -> Verdict {
    let (settings, own, width) = (cx.ports.q, cx.addresses.q.mac, cx.profile.width);
    let (lanes, shortest) = (width / 8, MIN_FRAME_BYTES + cx.profile.fcs_bytes());
    module("incoming", || {
        // A bit for each beat of the shortest frame, and none after those.
        let position = reg_reset("position", lit(shortest.div_ceil(lanes), 1));
        position.load(valid, beat.last.mux(lit(position.q.width(), 1), position.q << 1));
        let holds = |at: usize, pattern: Sig| {
            let (from, to) = (8 * at, 8 * at + pattern.width());
            all((from / width..to.div_ceil(width)).map(|number| {
                let (start, end) = (from.max(number * width), to.min((number + 1) * width));
                let found = beat.data.bits(start - number * width..end - number * width);
                let (same, here) =
                    (found.eq(pattern.bits(start - from..end - from)), position.q.bit(number));
                here.mux(same, same.sampled("matched", here))
            }))
        };
        let ours = holds(0, prefix(own, MAC_BYTES));
        let looped = holds(MAC_BYTES, prefix(own, MAC_BYTES));
        let (group, link) = (holds(0, high()), holds(0, prefix(lit(48, LINK_GROUP), 3)));
        // Pause frames, and the others that no bridge passes on (IEEE 802.1Q, table 8-1).
        let local = holds(0, prefix(lit(48, PAUSE_ADDRESS), 5));

        let brings = |byte: usize| position.q.bit(byte / lanes) & beat.keep.bit(byte % lanes);
        let has = |byte: usize| brings(byte) | position.q.low(byte / lanes + 1).is_zero();
        let foreign = has(LAST_ADDRESS_BYTE) & !looped;
        let runt = beat.last & !has(shortest - 1);
        // The active port's frames all go to the core, which counts what is wrong with them.
        let wanted = settings.bypass.mux(
            foreign & (ours | group),
            is_active(cx, port) | (foreign & (link | (ours & settings.hears_standby))),
        );
        let onward = settings.bypass & settings.forwards & foreign & !ours & !local & !runt;
        let mut ports = [settings.main_up, settings.second_up].when(onward);
        ports[port] = low();
        let route =
            Route { card: wanted & !settings.receive_reset, ports }.when(!settings.loopback);
        let [looped, link] = [looped, link & !looped]
            .map(|is| flag("heard", valid & brings(LAST_ADDRESS_BYTE) & is, high()));
        Verdict { route, looped, link }
    })
}
