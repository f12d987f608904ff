//! What the transport asks of memory.
//!
//! Each call takes a stream of requests with tags, keeps many in flight, and returns the tags in order.

use tidewire_spec::record::Record;
use tidewire_spec::rings::{self, signals::Descriptor};

use super::check::Request;
use super::engine::{PayloadClient, ReadClient, RecordClient};
use super::reader::ReadBeat;
use super::{Access, Dma, Fetch, Purpose, Transfer};
use crate::rtl::*;
use crate::stream::{Beat, Fifo, Inlet, Realign, Stream, last_byte, read_out, realign};

/// The two ends of a client.
struct Tracked<R, T> {
    /// The requests that go to the engine.
    requests: Stream<R>,
    /// Takes their statuses, and always has room.
    finished: Inlet<Sig>,
    /// Every tag, with its status: `Ok` if it did not go to the engine.
    results: Stream<(Sig, T)>,
}

/// Keeps only the results that are `last`, each with the first failure since the one before.
pub(super) fn first_failure<T: Bundle>(results: Stream<(Sig, T)>, last: Sig) -> Stream<(Sig, T)> {
    let ((status, tag), so_far) = (results.data, reg("first_failure", 4));
    let status = so_far.q.any().mux(so_far.q, status);
    so_far.load(results.fire(), status.when(!last));
    results.with((status, tag)).filter(last)
}

impl Dma<'_> {
    /// Keeps the tags of up to `depth` items in order; with none, each item waits where it is. Only
    /// those that are `needed` go to the engine.
    fn track<R: Bundle, T: Bundle>(
        &self,
        items: Stream<(R, T)>,
        needed: Sig,
        depth: usize,
    ) -> Tracked<R, T> {
        let (profile, returned) = (&self.cx.profile, wire("returned", 1));
        let [requests, tags] =
            if depth == 0 { items } else { items.limit(depth, returned.q) }.fork();
        let tags = tags.map(|(_, tag)| (needed, tag)).queue("tags", profile, depth);
        let (finished, statuses) = Stream::later("status", zero(4));
        let results = tags.join_if(tags.data.0, statuses.queue("statuses", profile, depth.max(1)));
        returned.drive(results.fire());
        self.cx.busy(tags.valid);
        Tracked {
            requests: requests.filter(needed).map(|(request, _)| request),
            finished,
            results: results.map(|((needed, tag), status)| (status.when(needed), tag)),
        }
    }

    /// Adds a client that reads. Returns where each read starts in its first beat, and its beats.
    fn reader(&mut self, requests: Stream<(Sig, Access)>) -> ((Sig, Sig), Stream<ReadBeat>) {
        let shape = ReadBeat::shape(&self.cx.profile);
        let (checked, (inlet, beats)) =
            (wire_like("checked", (low(), shape.lane)), Stream::later("beat", shape));
        let requests = requests.map(|(status, access)| Request { status, places: low(), access });
        self.readers.push(ReadClient { requests, checked, beats: inlet });
        (checked.q, beats)
    }

    /// Reads into a buffer of `depth` beats, once it has room for the `beats` that a request fills.
    /// `align` turns the data into writes, of which the last to each beat has its top byte or `last`.
    fn buffered(
        &mut self,
        (requests, finished): (Stream<(Sig, Access)>, Inlet<Sig>),
        (beats, depth): (Sig, usize),
        align: impl FnOnce((Sig, Sig), Stream<Sig>) -> Stream<Beat>,
    ) -> Fifo<Sig> {
        let (bits, width) = (log2(depth) + 1, self.cx.profile.width);
        let (promised, tail, head) = (reg("promised", bits), reg("tail", bits), reg("head", bits));
        let after = promised.q + beats.resize(bits);
        let fits = (after - head.q).le(depth);
        let fitted = flag("fitted", requests.valid & !requests.ready.q & fits, high());
        let admitted = requests.gate(if self.cx.profile.is_narrow() { fitted } else { fits });
        promised.load(admitted.fire(), after);

        let (checked, arriving) = self.reader(admitted);
        let [data, statuses] = arriving.fork();
        finished.connect(statuses.filter(arriving.data.last).with(arriving.data.status));
        let writes = align(checked, data.with(arriving.data.data));
        let (writing, Beat { data, keep, last, .. }) = (writes.take(high()), writes.data);
        let slots = Ram::new("buffer", zero(width), depth);
        slots.write(
            if keep.constant().is_some() { writing } else { keep.when(writing) },
            tail.q.low(bits - 1),
            data,
        );
        tail.load(writing & (keep.msb() | last), tail.q + 1);
        let (out, pop) = read_out(slots, head.q.ne(tail.q), head.q.low(bits - 1));
        head.load(pop, head.q + 1);
        Fifo { out, behind: tail.q - head.q }
    }

    /// Reads whole beats into a buffer, with `depth` tags as in `track`. Returns each when its data is there.
    pub(super) fn read<T: Bundle>(
        &mut self,
        name: &str,
        accesses: Stream<(Access, T)>,
        (depth, buffer_bytes): (usize, usize),
    ) -> (Stream<(Sig, T)>, Stream<Sig>) {
        let (profile, length) = (self.cx.profile, accesses.data.0.length);
        module(name, || {
            let Tracked { requests, finished, results } = self.track(accesses, length.any(), depth);
            let size =
                (length.above(log2(profile.beat_bytes())), buffer_bytes / profile.beat_bytes());
            let whole =
                |data| Beat { data, keep: ones(profile.beat_bytes()), last: low(), bad: low() };
            (
                results,
                self.buffered(
                    (requests.map(|access| (zero(4), access)), finished),
                    size,
                    |_, data| data.map(whole),
                )
                .out,
            )
        })
    }

    /// Reads whole beats for a client that has room for them all.
    pub fn beats(&mut self, accesses: Stream<Access>) -> Stream<ReadBeat> {
        self.reader(accesses.map(|access| (zero(4), access))).1
    }

    /// Reads aligned records of `bytes`, which are taken at once. Returns each status and record.
    pub fn peek(&mut self, accesses: Stream<Access>, bytes: usize) -> Stream<(Sig, Sig)> {
        let profile = self.cx.profile;
        self.beats(accesses).record(&profile, bytes).half("record")
    }

    /// Reads descriptors, up to `ahead` before they are taken. Returns each with its status and tag.
    pub fn fetch<T: Bundle>(
        &mut self,
        fetches: Stream<(Fetch, T)>,
        ahead: usize,
    ) -> Stream<((Sig, Descriptor<Sig>), T)> {
        let (profile, bytes) = (self.cx.profile, rings::Descriptor::BYTES);
        let accesses = fetches.map(|(Fetch { ring, index, wanted }, tag)| {
            (ring.access(&profile, bytes, index, wanted), (wanted, tag))
        });
        let (read, beats) = self.read("descriptors", accesses, (profile.in_flight, ahead * bytes));
        let (status, (wanted, tag)) = read.data;
        let images = beats.gather_words(bytes / profile.beat_bytes());
        read.join_if(wanted, images).with(((status, decode(images.data)), tag))
    }

    /// Gathers payload into the send buffer, where `transfers` say. Returns each packet's status when
    /// it is whole, and the buffer, whose beats are there even after a failure.
    pub fn load<T: Bundle>(
        &mut self,
        transfers: Stream<(Transfer, T)>,
    ) -> (Stream<(Sig, T)>, Fifo<Sig>) {
        let profile = self.cx.profile;
        module("load", || {
            let parts = self
                .walk_lists(transfers)
                .map(|(part, tag)| (part, ([part.last, part.status], tag)));
            let Transfer { payload, .. } = parts.data.0;
            let Tracked { requests, finished, results } =
                self.track(parts, payload.length.any(), profile.in_flight);
            // A beat that the next part goes on in is counted with that part.
            let (lane, more) = last_byte(payload.lane, payload.length);
            let size = (
                more.plus(lane.all() | !payload.continued),
                profile.send_buffer_bytes / profile.beat_bytes(),
            );
            let spans =
                Stream::new(requests.fire(), payload).queue("spans", &profile, profile.in_flight);
            let beats = self.buffered(
                (requests.map(|part| (part.status, part.access)), finished),
                size,
                |checked, data| {
                    let lanes = Stream::new(checked.0, checked.1).queue(
                        "lanes",
                        &profile,
                        profile.in_flight,
                    );
                    let jobs = spans.join(lanes).map(|(span, from_lane)| Realign {
                        from_lane,
                        to_lane: span.lane,
                        length: span.length,
                        discard: low(),
                        retains: low(),
                        joins: span.continued,
                    });
                    realign(&profile, jobs, data)
                },
            );
            let (status, ([last, earlier], tag)) = results.data;
            (first_failure(results.with((earlier.any().mux(earlier, status), tag)), last), beats)
        })
    }

    /// Scatters `payload` where `transfers` say. Returns each packet's status once memory has replied.
    pub fn place<T: Bundle>(
        &mut self,
        transfers: Stream<(Transfer, T)>,
        payload: Stream<Sig>,
    ) -> Stream<(Sig, T)> {
        module("place", || {
            let parts = self.walk_lists(transfers).map(|(part, tag)| (part, (part.last, tag)));
            let Transfer { status, access, payload: span, .. } = parts.data.0;
            let needed = status.any() | !access.purpose.is(Purpose::Nothing) | span.length.any();
            let Tracked { requests, finished, results } =
                self.track(parts, needed, self.cx.profile.in_flight);
            self.payload = Some(PayloadClient { transfers: requests, payload, finished });
            let (status, (last, tag)) = results.data;
            first_failure(results.with((status, tag)), last)
        })
    }

    /// Writes aligned records, with up to `depth` in flight. Returns each status once memory has
    /// replied. An access of no length writes nothing, but keeps its place in the order.
    pub fn store<T: Bundle>(
        &mut self,
        stores: Stream<((Access, Sig), T)>,
        depth: usize,
    ) -> Stream<(Sig, T)> {
        let profile = self.cx.profile;
        module("store", || {
            let Tracked { requests, finished, results } =
                self.track(stores, stores.data.0.0.length.any(), depth);
            let [accesses, records] = requests.fork();
            let records = records.map(|(_, record)| record).queue(
                "records",
                &profile,
                profile.by_width(1, depth.min(16)),
            );
            self.writers.push(RecordClient {
                accesses: accesses.map(|(access, _)| access),
                records,
                finished,
            });
            results
        })
    }
}
