//! The write channels of the memory port, which carry received payload and small records.
//!
//! An access is finished when memory has replied to its last burst.

use tidewire_spec::Profile;
use tidewire_spec::rings::Status;

use super::WordAccess;
use super::bursts::{Burst, address_channel};
use crate::rtl::*;
use crate::stream::{Beat, Stream, position};

bundle! {
    /// A burst whose data has gone.
    struct Written {
        status: Sig,
        on_bus: Sig,
        last: Sig,
        client: Sig,
    }
}

/// Carries out `bursts`. A tag has one bit for each stream of `records`, and with none set the data
/// is `payload`. Each record is aligned to its size, and may be written in part.
///
/// Returns each access's status and tag, and the writes to the card's own RAM.
pub fn writer(
    profile: &Profile,
    bursts: Stream<Burst<Sig>>,
    payload: Stream<Beat>,
    records: &[Stream<Sig>],
) -> (Stream<[Sig; 2]>, Stream<WordAccess>) {
    module("writer", || {
        let [asked, due] = bursts.fork();
        address_channel(profile, "m_axi_aw", asked);
        let due =
            due.map(|burst| burst.for_card(profile)).queue("due", profile, profile.by_width(1, 8));
        let Burst { status, on_card, empty, lane, length, beat, more, last, tag: client } =
            due.data;
        let (on_bus, count) = (due.data.on_bus(), reg("count", more.width()));
        let (ending, beat) = (count.q.eq(more), beat + count.q.resize(beat.width()));

        let with_records = records.iter().enumerate().fold(due.with(()), |due, (bit, &record)| {
            due.join_if(client.bit(bit), record).with(())
        });
        let steps = with_records.repeat_until(ending).join_if(!empty & client.is_zero(), payload);
        count.load(steps.fire(), (count.q + 1).when(!ending));
        let record = one_hot_mux(records.iter().enumerate().map(|(bit, record)| {
            let copies = cat(vec![record.data; profile.width.div_ceil(record.data.width())]);
            (client.bit(bit), pick(beat, &copies.chunks(profile.width)))
        }));
        // Records are made of whole pairs of words.
        let pairs = (0..profile.beat_bytes())
            .map(|byte| (lit(lane.width(), byte & !7) - lane).lt(length) | length.is_zero());
        let (data, strobes) =
            client.any().mux((record, cat(pairs)), (payload.data.data, payload.data.keep));

        let [beats, written] = steps.fork();
        let [to_card, to_bus] = beats.filter(!empty & status.is_zero()).split(on_card);
        output("m_axi_wdata", data);
        output("m_axi_wstrb", strobes);
        output("m_axi_wlast", ending);
        output("m_axi_wvalid", to_bus.valid);
        to_bus.ready.drive(input("m_axi_wready", 1));
        let card = card_words(to_card.with((data, strobes)), beat);

        // The card's RAM sends no reply, so its bursts count as written only once they have gone.
        let written = written.gate(!to_card.valid).filter(ending).with(Written {
            status,
            on_bus,
            last,
            client,
        });
        (await_replies(written.queue("written", profile, 2 * profile.in_flight)), card)
    })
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

fn await_replies(written: Stream<Written>) -> Stream<[Sig; 2]> {
    let Written { status, on_bus, last, client } = written.data;
    let replies = Stream::new(input("m_axi_bvalid", 1), input("m_axi_bresp", 2).msb());
    output("m_axi_bready", replies.ready.q);
    let status = (on_bus & replies.data).mux(code(Status::MemoryError), status);
    super::clients::first_failure(written.join_if(on_bus, replies).with((status, client)), last)
        .map(|(status, client)| [status, client])
}
