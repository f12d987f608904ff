//! Link-level flow control (IEEE 802.3, annex 31B): obeys pause frames, and sends them if asked to.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Ethernet;
use tidewire_spec::headers::{ETHERTYPE_CONTROL, IP_AT, PAUSE_ADDRESS};

use crate::context::Context;
use crate::rtl::*;
use crate::stream::Stream;

/// The opcode of a pause frame.
pub const PAUSE_OPCODE: u16 = 1;
/// A pause is counted in quanta of 2^this bit times.
const QUANTUM_LOG2: usize = 9;

/// What the receive side knows.
#[derive(Clone, Copy)]
pub struct Pressure {
    /// Pulses, with its quanta, for each pause frame.
    pub heard: (Sig, Sig),
    /// The buffer has little more room than the frames that may come before a pause takes effect.
    pub filling: Sig,
    /// It has room again.
    pub drained: Sig,
}

/// Whether any of `quanta`, counted from the last `start`, are left.
fn lasts(cx: &Context, start: Sig, quanta: Sig) -> Sig {
    let left = reg("bits_left", 16 + QUANTUM_LOG2 + 1);
    let running = left.q.msb();
    left.load(running, left.q - cx.profile.link_mbps / cx.profile.clock_mhz);
    left.load(start, cat([zero(QUANTUM_LOG2), quanta, quanta.any()]));
    cx.busy(running);
    running
}

/// Returns whether the peer has paused us, and the first bytes of each pause frame to send.
pub fn pause(cx: &Context, pressure: Pressure) -> (Sig, Stream<Sig>) {
    module("pause", || {
        let own = cx.addresses.q;
        let (wanted, told) = (
            flag("wanted", pressure.filling & own.port.sends_pause, pressure.drained),
            reg("told", 1),
        );
        let (sent, stops) = (wire("sent", 1), reg("stops", 1));
        // The longest pause is asked for, and asked for again when half of it is over.
        let fresh = lasts(cx, sent.q, lit(16, 0x8000).when(stops.q));
        let due = flag("due", (wanted.ne(told.q) | (wanted & !fresh)) & !sent.q, sent.q);
        stops.load(!due, wanted);
        told.load(sent.q, stops.q);

        let ethernet = Ethernet {
            destination: lit(48, PAUSE_ADDRESS),
            source: own.mac,
            ethertype: lit(16, ETHERTYPE_CONTROL),
        };
        let frames = Stream::new(
            due,
            cat([stops.q.fill(16), lit(16, PAUSE_OPCODE), encode(ethernet).low(8 * IP_AT)])
                .swap_bytes(),
        );
        sent.drive(frames.fire());
        cx.count(Counter::TxPauses, sent.q);
        cx.count(Counter::RxPauses, pressure.heard.0);
        (lasts(cx, pressure.heard.0, pressure.heard.1), frames)
    })
}
