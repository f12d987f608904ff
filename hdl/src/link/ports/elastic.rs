//! Lets the second port run a little ahead of the main one, or behind it, so that a frame which
//! leaves by both has a gap on neither.
//!
//! A frame starts once it is whole or has its lead in hand. One beat a cycle.

use super::lead;
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Beat, Fifo, Stream};

const DEPTH: usize = 32;
/// With fewer beats than this waiting, there is room for all that the main port's MAC takes at once.
const LOW_BEATS: usize = 8;

/// Returns the frames, and whether another may start to come in.
pub fn elastic(cx: &Context, frames: Stream<Beat>) -> (Stream<Beat>, Sig) {
    module("elastic", || {
        let Fifo { out, behind } = Fifo::new("beats", frames, DEPTH);
        let ends = |beats: Stream<Beat>| beats.fire() & beats.data.last;
        let whole = up_down("whole", bits_for(DEPTH + 1), ends(frames), ends(out));
        let started = reg("started", 1);
        let out = out.gate(started.q | whole.any() | behind.ge(lead(&cx.profile)));
        started.load(out.fire(), !out.data.last);
        cx.busy(out.valid);
        (out, behind.lt(LOW_BEATS))
    })
}
