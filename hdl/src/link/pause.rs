//! Flow control, for the link (IEEE 802.3, annex 31B) and by priority (annex 31D): obeys pause frames,
//! and sends them if asked to. A priority is a lane.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Ethernet;
use tidewire_spec::headers::{ETHERTYPE_CONTROL, IP_AT, PAUSE_ADDRESS};
use tidewire_spec::packets::LANES;
use tidewire_spec::registers::signals::Ports;

use crate::context::Context;
use crate::rtl::*;
use crate::stream::Stream;

/// The opcode of a pause frame.
pub const PAUSE_OPCODE: u16 = 1;
/// The opcode of one that pauses by priority.
pub const LANE_PAUSE_OPCODE: u16 = 0x101;
/// A lane's pause is counted in steps of 2^this quanta, and lasts up to two steps too long.
const STEP_LOG2: usize = 4;
/// A pause is counted in quanta of 2^this bit times.
const QUANTUM_LOG2: usize = 9;

/// What the receive side knows.
#[derive(Clone, Copy)]
pub struct Pressure {
    /// Pulses, with its quanta, for each pause frame.
    pub heard: (Sig, Sig),
    /// Pulses for each that pauses by priority, with a bit for each lane that it names, and their quanta.
    pub heard_lanes: (Sig, (Sig, [Sig; LANES])),
    /// The buffer has little more room than the frames that may come before a pause takes effect.
    pub filling: Sig,
    /// It has room again.
    pub drained: Sig,
}

/// Whether any of `quanta`, counted from the last `start`, are left. `reset` ends them.
fn lasts(cx: &Context, (start, quanta): (Sig, Sig), reset: Sig) -> Sig {
    let left = reg("bits_left", 16 + QUANTUM_LOG2 + 1);
    let running = left.q.msb();
    left.load(running, left.q - cx.profile.wire_bits());
    left.load(start, cat([zero(QUANTUM_LOG2), quanta, quanta.any()]));
    left.clear(reset);
    cx.busy(running);
    running
}

/// A bit for each lane that the peer has paused.
pub fn paused_lanes(cx: &Context, pressure: Pressure) -> Sig {
    module("lane_pauses", || {
        let (heard, (named, quanta)) = pressure.heard_lanes;
        let bits = reg("bits", QUANTUM_LOG2 + STEP_LOG2 + 1);
        bits.next(bits.q.low(bits.q.width() - 1).zext(bits.q.width()) + cx.profile.wire_bits());
        let paused = cat((0..cx.profile.lanes).map(|lane| {
            let (starts, paused, left) = (
                heard & named.bit(lane),
                reg("paused", 1),
                reg_like("left", zero(16 - STEP_LOG2 + 1)),
            );
            left.load(bits.q.msb(), left.q - 1);
            paused.clear(bits.q.msb() & left.q.msb());
            left.load(starts, quanta[lane].above(STEP_LOG2).zext(left.q.width()));
            paused.load(starts, quanta[lane].any());
            paused.clear(cx.ports.q.send_reset);
            paused.q
        }));
        cx.busy(paused.any());
        paused
    })
}

/// Returns whether the peer has paused us, and the first bytes of each pause frame to send.
pub fn pause(cx: &Context, pressure: Pressure) -> (Sig, Stream<Sig>) {
    module("pause", || {
        let own = cx.addresses.q;
        let Ports { send_reset, receive_reset, .. } = cx.ports.q;
        let filling = pressure.filling & own.port.sends_pause & !receive_reset;
        let (wanted, told) =
            (flag("wanted", filling, pressure.drained | receive_reset), reg("told", 1));
        let (sent, stops) = (wire("sent", 1), reg("stops", 1));
        // The longest pause is asked for, and asked for again when half of it is over.
        let fresh = lasts(cx, (sent.q, lit(16, 0x8000).when(stops.q)), low());
        let due = flag("due", (wanted.ne(told.q) | (wanted & !fresh)) & !sent.q, sent.q);
        stops.load(!due, wanted);
        told.load(sent.q, stops.q);

        let ethernet = Ethernet {
            destination: lit(48, PAUSE_ADDRESS),
            source: own.mac,
            ethertype: lit(16, ETHERTYPE_CONTROL),
        };
        let (lanes, quanta) =
            (own.port.paused_lanes.low(cx.profile.lanes).zext(LANES), stops.q.fill(16));
        let each = cat(lanes.chunks(1).into_iter().rev().map(|named| quanta.when(named)));
        let request = lanes.any().mux(
            cat([lanes.zext(16), lit(16, LANE_PAUSE_OPCODE)]),
            cat([quanta, lit(16, PAUSE_OPCODE)]),
        );
        let frames =
            Stream::new(due, cat([each, request, encode(ethernet).low(8 * IP_AT)]).swap_bytes());
        sent.drive(frames.fire());
        cx.count(Counter::TxPauses, sent.q);
        cx.count(Counter::RxPauses, pressure.heard.0 | pressure.heard_lanes.0);
        (lasts(cx, pressure.heard, send_reset), frames)
    })
}
