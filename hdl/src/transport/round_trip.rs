//! Measures a connection's round trip, and from that how long to wait for an answer.
//!
//! It times one packet at a time, in the completer's sweeps, which follow every packet and every ack.

use tidewire_spec::Profile;
use tidewire_spec::rings::MAX_FRAME_BYTES;
use tidewire_spec::wire::PSN_BITS;

use crate::context::Context;
use crate::rtl::*;
use crate::table::Mirror;

/// A wait that has the top one of these bits grows no more.
const PATIENCE_BITS: usize = 21;
/// The round trip that is assumed until one has been measured.
const FIRST_TRIP_US: usize = 250;
/// A wait also allows for so many frames, as only every eighth asks for an ack.
const SLACK_FRAMES: usize = 16;

bundle! {
    /// What the completer keeps for each connection.
    pub struct Trip {
        /// It times the packets before `mark`, and has not resent any since.
        timing: Sig,
        clean: Sig,
        mark: Sig,
        since: Sig,
        /// The low bits of the first PSN that had not been sent at the last sweep.
        swept: Sig,
        known: Known,
    }

    /// What flows see of that.
    pub struct Known {
        /// In microseconds: zero until the first measurement or timeout.
        patience: Sig,
        /// The peer has sent an RNR NAK, so it may have no room for what it has not granted.
        wary: Sig,
    }
}

/// What a visit has found. Each stands by its third cycle.
pub struct Seen {
    /// It is a sweep's, and there are packets that await their ack.
    pub sweeps: Sig,
    pub any_unacked: Sig,
    pub resends: Sig,
    /// The wait has proved too short.
    pub overdue: Sig,
    pub not_ready: Sig,
}

/// Where the completer shows each connection's [`Known`], with its timeout's exponent and its retries.
pub type Trips = Mirror<(Known, [Sig; 2])>;

impl Known {
    /// How many microseconds to wait for an answer.
    pub fn patience_us(self, profile: &Profile) -> Sig {
        let first = lit(PATIENCE_BITS, 2 * FIRST_TRIP_US + slack_us(profile));
        self.patience.any().mux(self.patience, first)
    }
}

fn slack_us(profile: &Profile) -> usize {
    (8 * SLACK_FRAMES * MAX_FRAME_BYTES).div_ceil(profile.link_mbps)
}

impl Trip {
    /// The widths of the fields.
    pub fn shape() -> Self {
        Trip {
            timing: low(),
            clean: low(),
            mark: zero(PSN_BITS),
            since: zero(PATIENCE_BITS + 2),
            swept: zero(8),
            known: Known { patience: zero(PATIENCE_BITS), wary: low() },
        }
    }

    /// The state after a visit that began at `loaded`, and whether that has ended a measurement.
    /// `oldest` is the first PSN that is not acked, and `high` the first that has not been sent.
    pub fn next(
        self,
        cx: &Context,
        loaded: Sig,
        [oldest, high]: [Sig; 2],
        seen: Seen,
    ) -> (Self, Sig) {
        let now = cx.now.q.low(self.since.width());
        let (now, trip) = (now, now - self.since).sampled("trip", loaded);
        let (measured, patience) = (self.known.patience.any(), self.known.patience_us(&cx.profile));
        let swept = high.low(self.swept.width());
        let [acked, has_sent, mark, doubled] = [
            self.timing & !(oldest - self.mark).msb(),
            swept.ne(self.swept),
            measured.mux(high, oldest + 1),
            patience << 1,
        ]
        .delayed("timed");
        let sample = trip.above(PATIENCE_BITS - 2).any().mux(
            lit(PATIENCE_BITS, 1 << (PATIENCE_BITS - 1)),
            (trip.low(PATIENCE_BITS) << 1) + slack_us(&cx.profile),
        );
        let [sample, shorter] = [sample, sample.lt(self.known.patience)].delayed("sample");

        // An ack may be for either copy of a packet that went twice, so it gives only an upper bound.
        let ends = seen.sweeps & acked;
        let starts = seen.sweeps & seen.any_unacked & has_sent & (acked | !self.timing);
        let patience = first_of(
            [(seen.overdue, doubled), (ends & (self.clean | shorter | !measured), sample)],
            self.known.patience,
        );
        let next = Trip {
            timing: starts | (self.timing & !ends),
            clean: (starts | self.clean) & !seen.resends & !seen.not_ready,
            mark: starts.mux(mark, self.mark),
            since: starts.mux(now, self.since),
            swept: seen.sweeps.mux(swept, self.swept),
            known: Known { patience, wary: self.known.wary | seen.not_ready },
        };
        (next, ends)
    }
}
