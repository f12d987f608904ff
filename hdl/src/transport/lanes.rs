//! Shares the link among the lanes: deficit round robin, in which the highest lane with credit goes first.
//!
//! Bytes are charged as packets reach the segmenter, and debts are carried, so shares are exact on
//! average. What has passed here keeps its order. So while several lanes are in use, packets pass no
//! faster than the wire takes them, and a new one finds at most two ahead, at any memory latency.

use tidewire_spec::packets::MAX_WEIGHT;
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::LaneRow;

use crate::context::Context;
use crate::dma::LENGTH_BITS;
use crate::link::FRAMING_BYTES;
use crate::rtl::*;

/// In a round, a lane gets 2^this bytes for each unit of its weight.
const QUANTUM_LOG2: usize = 10;
/// Credit is counted in 2^this bytes. What a packet leaves over is charged with the next.
const UNIT_LOG2: usize = 4;

/// What the requester and the replies are told. A mask has a bit for each lane.
#[derive(Clone, Copy)]
pub struct Lanes {
    /// The peer has paused these.
    pub paused: Sig,
    /// These may be served. While a close token is on its way the paused ones may too, as it waits in a lane.
    pub eligible: Wire,
    /// The wire can take another packet.
    pub open: Wire,
    /// The requester, the replies and the flows each drive a mask of the lanes in which they have work.
    pub backlog: [Wire; 3],
    /// The fetcher drives a mask of those that have descriptors, or soon will.
    pub expected: Wire,
}

/// What the segmenter reports.
pub struct Passing {
    /// Pulses, with its lane and its bytes of headers and payload, for each packet.
    pub charge: (Sig, [Sig; 2]),
    /// A long packet has been let go, and not yet charged.
    pub uncharged: Sig,
    /// Packets wait in the send buffer, although they could go.
    pub backed_up: Sig,
}

impl Lanes {
    /// Declares the wires.
    pub fn new(paused: Sig) -> Self {
        let mask = |name| wire(name, paused.width());
        Lanes {
            paused,
            eligible: mask("eligible"),
            open: wire("open", 1),
            expected: mask("expected"),
            backlog: ["requests", "replies", "flows"].map(mask),
        }
    }

    /// Whether the peer has paused `lane`.
    pub fn is_paused(&self, lane: Sig) -> Sig {
        pick(lane, &self.paused.chunks(1))
    }

    /// The lanes that have work that could go.
    fn wanting(&self) -> Sig {
        (self.backlog[0].q | self.backlog[1].q | self.backlog[2].q) & !self.paused
    }

    /// Whether any lane but `lane` has work that could go.
    pub fn is_rivalled(&self, lane: Sig) -> Sig {
        (self.wanting() & !lit(self.paused.width(), 1).shift_left(lane)).any()
    }

    /// Drives the wires, once the segmenter has been described.
    pub fn schedule(&self, cx: &Context, passing: Passing, closing: Sig) {
        if cx.profile.lanes == 1 {
            cx.table_writes(Table::Lane).ready.drive(high());
            self.eligible.drive(high());
            return self.open.drive(high());
        }
        module("lanes", || {
            let (charged, [lane, bytes]) = passing.charge;
            let charge =
                (flag("charged", charged, high()), [lane, bytes + FRAMING_BYTES].delayed("charge"));
            let wanting = self.wanting();

            // A descriptor may be just behind another lane's payload, so the wire waits a moment for it.
            let (coming, waited) = (
                self.expected.q & !wanting & !self.paused,
                reg("waited", cx.profile.by_width(8, 6)),
            );
            waited.next(waited.q.plus(self.open.q & !waited.q.msb()).when(coming.any()));
            let wanting = (wanting | coming.when(!waited.q.msb())).delayed("wanting");

            let [in_credit, nearly] = credits(cx, charge, wanting).map(|lanes| lanes & wanting);
            let best = in_credit.any().mux(only_highest(in_credit), only_highest(nearly));
            let served = (best | (!cx.addresses.q.port.shares).fill(best.width())) & !self.paused;
            self.eligible.drive((served | self.paused.when(closing)).delayed("eligible"));
            let clear = wire_is_clear(cx, (charge.0, charge.1[1]), passing.backed_up)
                & !passing.uncharged
                & !charge.0;
            self.open.drive(flag("open", clear | !cx.addresses.q.port.shares, high()));
        });
    }
}

fn only_highest(lanes: Sig) -> Sig {
    cat((0..lanes.width()).map(|lane| lanes.bit(lane) & lanes.above(lane + 1).is_zero()))
}

/// Returns the lanes that are in credit. When none that is `wanting` is, a round pays each its weight.
/// Also returns those that owe at most a quantum, which keep the wire busy meanwhile.
fn credits(
    cx: &Context,
    (charged, [charged_lane, bytes]): (Sig, [Sig; 2]),
    wanting: Sig,
) -> [Sig; 2] {
    let lanes = cx.profile.lanes;
    let rows: Vec<LaneRow<Sig>> = cx.table_in_registers(Table::Lane, lanes);
    let quantum_bits = log2(MAX_WEIGHT.into()) + QUANTUM_LOG2 - UNIT_LOG2;
    let balances: Vec<_> = (0..lanes).map(|_| reg("credit", quantum_bits + 3)).collect();
    let in_credit = !cat(balances.iter().map(|balance| balance.q.msb()));

    let leftover = reg("leftover", UNIT_LOG2);
    let total = bytes + leftover.q.zext(LENGTH_BITS);
    leftover.load(charged, total.low(UNIT_LOG2));
    let paid = reg("paid", log2(lanes));
    let pays = !charged & (paid.q.any() | (wanting.any() & (wanting & in_credit).is_zero()));
    paid.load(pays, paid.q + 1);
    let weight = pick(paid.q, &rows).more_weight.zext(log2(MAX_WEIGHT.into()) + 1) + 1;
    let width = balances[0].q.width();
    let step = charged.mux(
        zero(width) - total.above(UNIT_LOG2).zext(width),
        cat([zero(QUANTUM_LOG2 - UNIT_LOG2), weight]).zext(width),
    );
    let (moves, [lane, step]) = (
        flag("moves", charged | pays, high()),
        [charged.mux(charged_lane, paid.q), step].delayed("step"),
    );

    // A lane saves up for a short gap in its work, but no more.
    let old = pick(lane, &balances.iter().map(|balance| balance.q).collect::<Vec<_>>());
    let is_rich = !old.msb() & old.above(quantum_bits).any();
    for (number, balance) in balances.iter().enumerate() {
        balance.load(moves & lane.eq(number) & (step.msb() | !is_rich), old + step);
    }
    [
        in_credit,
        in_credit
            | cat(balances.iter().map(|balance| balance.q.above(QUANTUM_LOG2 - UNIT_LOG2).all())),
    ]
}

/// Follows the wire's work, and says when little is left. It runs slow while the real wire is behind.
fn wire_is_clear(cx: &Context, (charged, bytes): (Sig, Sig), backed_up: Sig) -> Sig {
    let (rate, width) = (cx.profile.wire_bits(), LENGTH_BITS + 6);
    // The time from here until the next packet is charged.
    let lead = rate * cx.profile.by_width(64, 12);
    let bits = reg("backlog_bits", width);
    let sent =
        backed_up.mux(lit(width, rate - rate.div_ceil(8)), lit(width, rate)).when(bits.q.ge(rate));
    bits.next(
        (bits.q - sent + cat([zero(3), bytes]).zext(width).when(charged))
            .when(cx.addresses.q.port.shares),
    );
    bits.q.lt(lead)
}
