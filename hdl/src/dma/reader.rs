//! The read channels of the memory port, with many reads in flight.
//!
//! Each client has made room for what it asks for, so data is never held up for long. A read that
//! has failed still yields all its beats, so that nothing behind it need count differently.

use tidewire_spec::Profile;
use tidewire_spec::rings::Status;

use super::WordAccess;
use super::bursts::{Burst, address_channel};
use crate::rtl::*;
use crate::stream::{Stream, position};

bundle! {
    /// A beat of a read, aligned as it is in memory.
    pub struct ReadBeat {
        data: Sig,
        /// Where the read starts in its first beat.
        lane: Sig,
        last: Sig,
        /// How the read has gone so far.
        status: Sig,
    }
}

impl ReadBeat {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        ReadBeat {
            data: zero(profile.width),
            lane: zero(log2(profile.beat_bytes())),
            last: low(),
            status: zero(4),
        }
    }
}

impl Stream<ReadBeat> {
    /// Each read's status and data, when all are aligned records of `bytes`.
    pub fn record(self, profile: &Profile, bytes: usize) -> Stream<(Sig, Sig)> {
        let ReadBeat { data, lane, status, .. } = self.data;
        let records = match bytes.checked_div(profile.beat_bytes()) {
            Some(beats @ 1..) => self.with(data).gather_words(beats),
            _ => self.with(pick(lane.above(log2(bytes)), &data.chunks(8 * bytes))),
        };
        records.map(|record| (status, record))
    }
}

/// Carries out `bursts`, none of them empty. Returns their beats, each with its burst's tag, and the
/// reads of the card's own RAM, whose answer is `card_word` a cycle after it takes one.
pub fn reader(
    profile: &Profile,
    bursts: Stream<Burst<Sig>>,
    card_word: Sig,
) -> (Stream<(ReadBeat, Sig)>, Stream<WordAccess>) {
    module("reader", || {
        let [asked, awaited] = bursts.fork();
        address_channel(profile, "m_axi_ar", asked);
        let awaited = awaited.map(|burst| burst.for_card(profile)).queue(
            "awaited",
            profile,
            2 * profile.in_flight,
        );
        let Burst { status, lane, beat, more, last, tag, .. } = awaited.data;
        let (on_bus, count) = (awaited.data.on_bus(), reg("count", more.width()));
        let ending = count.q.eq(more);

        let on_card = awaited.data.on_card & status.is_zero();
        let (card, card_beats) = card_beats(
            profile,
            awaited.valid & on_card,
            beat + count.q.resize(beat.width()),
            card_word,
        );
        let bus_beats = Stream::new(input("m_axi_rvalid", 1), input("m_axi_rdata", profile.width));
        output("m_axi_rready", bus_beats.ready.q);
        let beats =
            awaited.repeat_until(ending).join_if(on_bus, bus_beats).join_if(on_card, card_beats);
        count.load(beats.fire(), (count.q + 1).when(!ending));

        let so_far = reg("status", 4);
        let status = first_of(
            [
                (so_far.q.any(), so_far.q),
                (on_bus & input("m_axi_rresp", 2).msb(), code(Status::MemoryError)),
            ],
            status,
        );
        so_far.load(beats.fire(), status.when(!(ending & last)));
        let data = on_card.mux(card_beats.data, bus_beats.data);
        (beats.with((ReadBeat { data, lane, last: ending & last, status }, tag)), card)
    })
}

/// Reads the beat numbered `beat` from the card's RAM while `wanted`, one word at a time.
fn card_beats(
    profile: &Profile,
    wanted: Sig,
    beat: Sig,
    word: Sig,
) -> (Stream<WordAccess>, Stream<Sig>) {
    let (count, asked) = (profile.width / 32, reg("asked", 1));
    let words = Stream::new(asked.q, word).half("word");
    let (index, _) = position(count, asked.q);
    let access = WordAccess { word: cat([index, beat]), strobes: zero(4), data: zero(32) };
    let accesses = Stream::new(wanted & !asked.q & !words.valid, access);
    asked.next(accesses.fire());
    (accesses, words.gather_words(count))
}
