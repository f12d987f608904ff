//! The four things that the transport asks of memory.
//!
//! Each takes a stream of requests with tags, keeps many in flight, and returns the tags in order.

use tidewire_spec::record::Record;
use tidewire_spec::rings::{Completion, Descriptor};

use super::engine::{CompletionClient, PayloadClient, ReadClient};
use super::{Access, Dma, Fetch, Fetched, Loaded, Placement, Purpose, Slot, Span};
use crate::rtl::*;
use crate::stream::{Fifo, Inlet, Stream};

/// The two ends of a client.
struct Tracked<R, O, T> {
    /// The requests that go to the engine.
    requests: Stream<R>,
    /// Takes their outcomes, and always has room.
    finished: Inlet<O>,
    /// Every tag, with its outcome: zero if it did not go to the engine.
    results: Stream<(O, T)>,
}

impl Dma<'_> {
    /// Keeps the tags of `items` in order. Only those that are `needed` go to the engine.
    fn track<R: Bundle, O: Bundle, T: Bundle>(
        &self,
        items: Stream<(R, T)>,
        needed: Sig,
        outcome: O,
    ) -> Tracked<R, O, T> {
        let profile = &self.cx.profile;
        let returned = wire("returned", 1);
        let [requests, tags] = items.limit(profile.in_flight, returned.q).fork();
        let tags = tags.map(|(_, tag)| (needed, tag)).queue("tags", profile, profile.in_flight);
        let (finished, outcomes) = Stream::later("outcome", outcome);
        let outcomes = outcomes.queue("outcomes", profile, profile.in_flight);
        let results = tags.join_if(tags.data.0, outcomes);
        returned.drive(results.fire());
        self.cx.busy(tags.valid);
        Tracked {
            requests: requests.filter(needed).map(|(request, _)| request),
            finished,
            results: results.map(|((needed, tag), outcome)| (outcome.when(needed), tag)),
        }
    }

    /// Reads into a buffer of `buffer_bytes`, once there is room. Returns each tag when its data is
    /// whole, and the buffer's beats, aligned as they were in memory.
    pub fn read<T: Bundle>(
        &mut self,
        name: &str,
        accesses: Stream<(Access, T)>,
        buffer_bytes: usize,
    ) -> (Stream<(Loaded, T)>, Stream<Sig>) {
        let profile = self.cx.profile;
        let (lane_bits, depth) = (log2(profile.beat_bytes()), buffer_bytes / profile.beat_bytes());
        module(name, || {
            let beat = wire_like("beat", (low(), zero(profile.width)));
            let buffer = Fifo::new("buffer", Stream::new(beat.q.0, beat.q.1), depth);

            // Its alignment is not known yet, so a read is promised two beats more than its length.
            let bits = log2(depth) + 2;
            let access = accesses.data.0;
            let needed = !access.purpose.is(Purpose::Nothing);
            let most = access.length.above(lane_bits).resize(bits) + 2;
            let promised = reg("promised", bits);
            let outcome = Loaded { status: zero(4), span: Span::shape(&profile) };
            let Tracked { requests, finished, results } = self.track(accesses, needed, outcome);
            let admitted = requests.gate((promised.q + buffer.behind.zext(bits) + most).le(depth));

            let (outcomes, ended) = Stream::later("ended", outcome);
            let promises = Stream::new(admitted.fire(), most).fifo("promises", profile.in_flight);
            let kept = promises.take(ended.fire());
            promised.next(promised.q + most.when(admitted.fire()) - promises.data.when(kept));
            finished.connect(ended);
            self.readers.push(ReadClient { accesses: admitted, beat, finished: outcomes });
            (results, buffer.out)
        })
    }

    /// Reads descriptors, up to `ahead` before they are taken. Returns each with its fetch's tag.
    pub fn fetch<T: Bundle>(
        &mut self,
        name: &str,
        fetches: Stream<(Fetch, T)>,
        ahead: usize,
    ) -> Stream<(Fetched, T)> {
        let profile = self.cx.profile;
        let accesses = fetches.map(|(Fetch { ring, index, count }, tag)| {
            let access = ring.access(&profile, Descriptor::BYTES, index, count);
            let access = Access { purpose: access.purpose.when(count.any()), ..access };
            (access, ((index, count), tag))
        });
        let (batches, beats) = self.read(name, accesses, ahead * Descriptor::BYTES);
        module("unbatch", || {
            let (loaded, ((first, count), tag)) = batches.data;
            let position = reg("position", log2(super::MAX_BATCH));
            let last = (position.q.zext(count.width()) + 1).ge(count);
            let images = beats.gather_words(Descriptor::BYTES / profile.beat_bytes());
            let out = batches.repeat_until(last).join_if(loaded.span.length.any(), images);
            position.load(out.fire(), (position.q + 1).when(!last));
            let index =
                cat([first.low(position.q.width()) + position.q, first.above(position.q.width())]);
            out.with((
                Fetched { status: loaded.status, index, descriptor: decode(images.data) },
                tag,
            ))
        })
    }

    /// Writes `payload` where `placements` say. Returns each status once memory has replied.
    pub fn place<T: Bundle>(
        &mut self,
        placements: Stream<(Placement, T)>,
        payload: Stream<Sig>,
    ) -> Stream<(Sig, T)> {
        module("place", || {
            let Placement { status, access, payload: span } = placements.data.0;
            let needed = status.any() | !access.purpose.is(Purpose::Nothing) | span.length.any();
            let Tracked { requests, finished, results } = self.track(placements, needed, status);
            self.payload = Some(PayloadClient { placements: requests, payload, finished });
            results
        })
    }

    /// Writes completions. Returns each status once memory has replied.
    pub fn complete<T: Bundle>(&mut self, slots: Stream<(Slot, T)>) -> Stream<(Sig, T)> {
        let profile = self.cx.profile;
        module("complete", || {
            let Tracked { requests, finished, results } =
                self.track(slots, slots.data.0.write, zero(4));
            let [accesses, completions] = requests.fork();
            let accesses = accesses
                .map(|slot| slot.ring.access(&profile, Completion::BYTES, slot.index, high()));
            let completions = completions.map(|slot| slot.completion);
            let completions = completions.queue("completions", &profile, profile.by_width(1, 16));
            self.completions = Some(CompletionClient { accesses, completions, finished });
            results
        })
    }
}
