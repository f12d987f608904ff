//! The write channels of the memory port, which carry received payload and completions.
//!
//! An access is finished when memory has replied to its last burst.

use tidewire_spec::Profile;
use tidewire_spec::record::Record;
use tidewire_spec::rings::{self, Status, signals::Completion};

use super::bursts::{Burst, address_channel, bursts};
use super::check::Checked;
use super::{Span, WordAccess};
use crate::rtl::*;
use crate::stream::{Realign, Stream, position, realign};

bundle! {
    /// Where an access's data comes from.
    pub struct Origin {
        is_completion: Sig,
        /// What it takes out of the receive buffer.
        payload: Span,
    }

    /// A burst whose data has gone.
    struct Written {
        status: Sig,
        on_bus: Sig,
        last: Sig,
        is_completion: Sig,
    }
}

/// What has been written.
pub struct Writes {
    /// Each access's status, and whether it was a completion.
    pub finished: Stream<(Sig, Sig)>,
    /// Writes to the card's own RAM.
    pub card: Stream<WordAccess>,
}

/// Carries out `accesses`. Each takes its span of `payload`, or one of `completions`.
pub fn writer(
    profile: &Profile,
    accesses: Stream<(Checked, Origin)>,
    payload: Stream<Sig>,
    completions: Stream<Completion<Sig>>,
) -> Writes {
    module("writer", || {
        let [to_realign, to_cut] = accesses.fork();
        let jobs = to_realign.map(|(checked, Origin { payload, .. })| Realign {
            from_lane: payload.lane,
            to_lane: checked.address.low(payload.lane.width()),
            length: payload.length,
            discard: checked.length.is_zero(),
        });
        let jobs =
            jobs.filter(jobs.data.length.any()).queue("jobs", profile, profile.by_width(1, 8));
        let aligned = realign(profile, jobs, payload);

        let to_cut = to_cut.map(|(checked, origin)| (checked, origin.is_completion));
        let [asked, due] = bursts(profile, to_cut).fork();
        address_channel(profile, "m_axi_aw", asked);
        let due =
            due.map(|burst| burst.for_card(profile)).queue("due", profile, profile.by_width(1, 8));
        let Burst { status, on_card, span, beat, more, last, tag: is_completion } = due.data;
        let (moves, on_bus) = (span.length.any(), due.data.on_bus());

        let count = reg("count", more.width());
        let ending = count.q.eq(more);
        let steps = due.join_if(is_completion, completions).repeat_until(ending);
        let steps = steps.join_if(moves & !is_completion, aligned);
        count.load(steps.fire(), (count.q + 1).when(!ending));
        let completion = completion_beat(profile, completions.data, span.lane, count.q);
        let (data, strobes) = is_completion.mux(completion, (aligned.data.data, aligned.data.keep));

        let [beats, written] = steps.fork();
        let [to_card, to_bus] = beats.filter(moves).split(on_card);
        output("m_axi_wdata", data);
        output("m_axi_wstrb", strobes);
        output("m_axi_wlast", ending);
        output("m_axi_wvalid", to_bus.valid);
        to_bus.ready.drive(input("m_axi_wready", 1));
        let card = card_words(to_card.with((data, strobes)), beat + count.q.resize(beat.width()));

        // The card's RAM sends no reply, so its bursts count as written only once they have gone.
        let written = written.gate(!to_card.valid).filter(ending);
        let written = written.with(Written { status, on_bus, last, is_completion });
        Writes {
            finished: await_replies(written.queue("written", profile, 2 * profile.in_flight)),
            card,
        }
    })
}

/// The data and strobes of beat `count` of a completion that starts at byte `lane`.
fn completion_beat(
    profile: &Profile,
    completion: Completion<Sig>,
    lane: Sig,
    count: Sig,
) -> (Sig, Sig) {
    let (image, bytes) = (encode(completion), rings::Completion::BYTES);
    if profile.beat_bytes() <= bytes {
        return (pick(count, &image.chunks(profile.width)), ones(profile.beat_bytes()));
    }
    let places = 0..profile.beat_bytes() / bytes;
    let strobes = places.clone().map(|place| lane.above(log2(bytes)).eq(place).fill(bytes));
    (cat(places.map(|_| image)), cat(strobes))
}

/// Writes beats of data and strobes to the card's RAM, one word at a time.
fn card_words(beats: Stream<(Sig, Sig)>, beat: Sig) -> Stream<WordAccess> {
    let (data, strobes) = (beats.data.0.chunks(32), beats.data.1.chunks(4));
    let step = wire("step", 1);
    let (index, last) = position(data.len(), step.q);
    let words = beats.repeat_until(last);
    step.drive(words.fire());
    let access = WordAccess {
        word: cat([index, beat]),
        strobes: pick(index, &strobes),
        data: pick(index, &data),
    };
    words.with(access).half("card")
}

fn await_replies(written: Stream<Written>) -> Stream<(Sig, Sig)> {
    let Written { status, on_bus, last, is_completion } = written.data;
    let replies = Stream::new(input("m_axi_bvalid", 1), input("m_axi_bresp", 2).msb());
    output("m_axi_bready", replies.ready.q);
    let answered = written.join_if(on_bus, replies);
    let failed = reg("failed", 1);
    let failing = failed.q | (on_bus & replies.data);
    failed.load(answered.fire(), failing & !last);
    answered.filter(last).with((failing.mux(code(Status::MemoryError), status), is_completion))
}
