//! The read channels of the memory port, with many reads in flight.
//!
//! Each client has made room for what it asks for, so data is never held up.

use tidewire_spec::Profile;
use tidewire_spec::rings::Status;

use super::bursts::{Burst, address_channel, bursts};
use super::check::Checked;
use super::{Loaded, WordAccess};
use crate::rtl::*;
use crate::stream::{Stream, position};

/// What has been read.
pub struct Reads {
    /// A pulse for each beat, with one bit for each client and the data.
    pub beat: (Sig, (Sig, Sig)),
    /// Each access, once its last beat has come, with its client.
    pub finished: Stream<(Loaded, Sig)>,
    /// Reads of the card's own RAM.
    pub card: Stream<WordAccess>,
}

/// Carries out `accesses`. `card_word` is the card's RAM's answer, a cycle after it takes a read.
pub fn reader(profile: &Profile, accesses: Stream<(Checked, Sig)>, card_word: Sig) -> Reads {
    module("reader", || {
        let [asked, awaited] = bursts(profile, accesses).fork();
        address_channel(profile, "m_axi_ar", asked);
        let awaited = awaited.map(|burst| burst.for_card(profile));
        let awaited = awaited.queue("awaited", profile, 2 * profile.in_flight);
        let Burst { status, on_card, span, beat, more, last, tag: client } = awaited.data;
        let moves = span.length.any();

        let count = reg("count", more.width());
        let (ending, arriving) = (count.q.eq(more), wire("arriving", 1));
        count.load(arriving.q, (count.q + 1).when(!ending));
        let (ended, failed) = (wire("ended", 1), reg("failed", 1));
        let finished = Stream::new(ended.q & last, ());
        let willing = awaited.valid & finished.ready.q;

        let (card, card_beat) = card_beats(
            profile,
            willing & moves & on_card,
            beat + count.q.resize(beat.width()),
            card_word,
        );
        let from_bus = willing & awaited.data.on_bus();
        output("m_axi_rready", from_bus);
        let bus_beat = from_bus & input("m_axi_rvalid", 1);
        arriving.drive(bus_beat | card_beat.0);
        ended.drive(moves.mux(arriving.q & ending, willing));
        awaited.ready.drive(ended.q);

        let failing = failed.q | (bus_beat & input("m_axi_rresp", 2).msb());
        failed.next(failing & !finished.valid);
        let status = failing.mux(code(Status::MemoryError), status);
        let data = on_card.mux(card_beat.1, input("m_axi_rdata", profile.width));
        let finished = finished.with((Loaded { status, span }, client)).slice("finished", profile);
        Reads { beat: (arriving.q, (client, data)), finished, card }
    })
}

/// Reads the beat numbered `beat` from the card's RAM while `wanted`, one word at a time.
fn card_beats(
    profile: &Profile,
    wanted: Sig,
    beat: Sig,
    word: Sig,
) -> (Stream<WordAccess>, (Sig, Sig)) {
    let (count, asked) = (profile.width / 32, reg("asked", 1));
    let (index, _) = position(count, asked.q);
    let access = WordAccess { word: cat([index, beat]), strobes: zero(4), data: zero(32) };
    let accesses = Stream::new(wanted & !asked.q, access);
    asked.next(accesses.fire());
    let beats = Stream::new(asked.q, word).gather_words(count);
    (accesses, (beats.take(high()), beats.data))
}
