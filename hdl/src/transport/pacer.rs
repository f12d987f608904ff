//! Keeps each connection to its rate, counting requests and READ responses together.
//!
//! A packet is charged after it has been let go. A connection that is ahead of its rate is then
//! *held*, until a sweep finds that its time has come. So the rate is exact on average.

use tidewire_spec::Profile;
use tidewire_spec::tables::signals::RateRow;
use tidewire_spec::tables::{MAX_RATE_EXPONENT, RATE_FRACTION_BITS, Table};

use super::timer::sweep;
use crate::context::{Context, TIME_BITS};
use crate::link::FRAMING_BYTES;
use crate::rtl::*;
use crate::stream::{Outbox, Stream, by_priority};
use crate::table::{Engine, Mirror};

/// The bits of a time that lie below the microsecond.
const FRACTION_BITS: usize = 14;

bundle! {
    /// What the senders see of a connection's rate.
    pub struct Pace {
        limited: Sig,
        held: Sig,
    }
}

/// Where the pacer shows each connection's [`Pace`].
pub fn paces(profile: &Profile) -> Mirror<Pace> {
    Mirror::new("paces", Pace { limited: low(), held: low() }, profile.connections)
}

/// Serves `charges`. Returns each connection as it is let go, and the pacer's next timer.
pub fn pacer(
    cx: &Context,
    paces: &Mirror<Pace>,
    charges: Stream<[Sig; 2]>,
) -> (Stream<Sig>, (Sig, Sig)) {
    let profile = &cx.profile;
    module("pacer", || {
        let sweep = sweep(cx, low(), charges.valid);
        let [connection, bytes] = charges.data;
        let events = by_priority(&[sweep.visits, charges.with(connection)])
            .map(|next| (next.item, [next.source.bit(1), bytes + FRAMING_BYTES]));
        let shape = (low(), zero(TIME_BITS + FRACTION_BITS));
        let engine: Engine<_, RateRow<Sig>, _> =
            Engine::new(cx, Table::Rate, profile.connections, shape, events);
        let ([charged, bytes], rate, (was_held, due)) =
            (engine.event, engine.row.settings, engine.row.state);
        sweep.rows.drive(engine.rows_in_use);
        sweep.restart.drive(low());

        // A connection may make up for this much time in which it did not send: enough for its way back
        // through the sweep and the fetcher, and for another connection's frames.
        let credit_us = profile.by_width(256, 16);
        let now = cx.now.q.sampled("now", engine.starting.0);
        let rested = !was_held & (now - due.above(FRACTION_BITS)).gt(credit_us);
        // It saves none up while it has no limit, so that a cut takes effect at once.
        let limited = rate.mantissa.any();
        let earliest = now - lit(TIME_BITS, credit_us).when(limited);
        let from = (rested | !limited).mux(cat([zero(FRACTION_BITS), earliest]), due);
        let width = bytes.width() + rate.mantissa.width();
        let terms = rate
            .mantissa
            .chunks(1)
            .into_iter()
            .enumerate()
            .map(|(bit, set)| (bytes.zext(width) << bit).when(set));
        let (from, product) = (from, sum(terms)).delayed("product");

        let cost = product
            .zext(width + MAX_RATE_EXPONENT)
            .shift_left(rate.exponent)
            .above(RATE_FRACTION_BITS - FRACTION_BITS);
        let due = charged.mux(from + cost.zext(from.width()), due).delayed("due");

        let due_us = due.above(FRACTION_BITS);
        let held = limited & (charged | was_held) & (now - due_us).msb();
        let (outbox, in_use) = (Outbox::new("release"), engine.row.in_use);
        engine.commit(engine.after(2), outbox.empty, in_use, (held, due));
        let done = engine.done & in_use;
        paces.show(done, engine.number, Pace { limited, held }, engine.renewed);
        sweep.running.drive((done & held, due_us));
        (outbox.send(done & was_held & !held, engine.number), sweep.next)
    })
}
