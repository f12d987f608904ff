//! Holds the descriptors that have been read ahead: a queue for each lane, so that none waits for another.
//!
//! The first of the best lane stays on offer until the requester has finished with it. To change lane
//! takes three cycles, and the time to read one descriptor.

use tidewire_spec::Profile;
use tidewire_spec::record::Record;
use tidewire_spec::rings::signals::Descriptor;
use tidewire_spec::rings::{self, INDEX_BITS, Status};

use super::lanes::Lanes;
use crate::context::Context;
use crate::dma::ReadBeat;
use crate::rtl::*;
use crate::stream::Stream;
use crate::table::{PerLane, highest};

bundle! {
    /// A read of descriptors, or the close token, which has none.
    pub struct Batch {
        lane: Sig,
        connection: Sig,
        close: Sig,
        /// That of the first. The rest lie in the same aligned batch.
        index: Sig,
        generation: Sig,
    }

    /// What is kept with a descriptor, in place of its unused last word.
    struct Label {
        connection: Sig,
        close: Sig,
        index: Sig,
        unreadable: Sig,
        stale: Sig,
    }

    /// A descriptor, or the close token. After a failure the descriptor is undefined.
    pub struct Work {
        connection: Sig,
        close: Sig,
        index: Sig,
        status: Sig,
        /// The descriptor as it was in memory.
        image: Sig,
    }
}

impl Work {
    /// Its fields.
    pub fn descriptor(self) -> Descriptor<Sig> {
        decode(self.image)
    }
}

/// The most descriptors in one read. No ring has fewer slots.
pub fn batch_size(profile: &Profile) -> usize {
    profile.by_width(4, 8)
}

/// The descriptors in each queue.
pub fn depth(profile: &Profile) -> usize {
    profile.by_width(8, 128)
}

/// The requester's side.
pub struct WorkQueues {
    /// The connection of the work on offer. It may change while it waits.
    pub offer: Stream<Sig>,
    /// The work that was taken last, and its lane.
    pub held: Work,
    pub lane: Sig,
    /// Must pulse as each visit ends, with whether the work needs another.
    pub ended: Wire<(Sig, Sig)>,
    /// Another lane has work.
    pub rivalled: Sig,
    /// How many descriptors have left each queue.
    pub heads: PerLane,
}

/// Stores the `beats` of `batches`, for which there must be room.
pub fn work_queues(
    cx: &Context,
    lanes: &Lanes,
    batches: Stream<Batch>,
    beats: Stream<ReadBeat>,
) -> WorkQueues {
    let profile = &cx.profile;
    let (word_bits, slot_bits) =
        (log2(rings::Descriptor::BYTES / profile.beat_bytes()), log2(depth(profile)));
    module("queues", || {
        let slots = Ram::new("slots", beats.data.data, profile.lanes << (slot_bits + word_bits));
        let (tails, label) = store(profile, slots, batches, beats);

        let (lane, finished) = (reg("lane", profile.lane_bits()), wire("finished", 1));
        let heads = PerLane::new("head", slot_bits + 1, (finished.q, lane.q), high());
        let backlog = heads.differs(&tails);
        lanes.backlog[0].drive(backlog);
        cx.busy(backlog.any());
        let open = backlog & lanes.eligible.q;
        let (any_open, best) =
            (flag("any_open", open.any(), high()), highest(open).delayed("best"));
        let (visiting, changed) = (wire("visiting", 1), reg("changed", 1));
        let changes = any_open & best.ne(lane.q) & !visiting.q;
        lane.load(changes, best);
        changed.next(changes);

        // The cursor runs ahead of the head, and goes back to it when the lane changes.
        let (cursor, full, advance) =
            (reg("cursor", slot_bits + 1 + word_bits), reg("full", 1), wire("advance", 1));
        let reads = advance.q & cursor.q.above(word_bits).ne(pick(lane.q, &tails.all));
        cursor.load(reads, cursor.q + 1);
        cursor.load(changed.q, cat([zero(word_bits), heads.chosen]));
        full.load(advance.q, reads);
        full.clear(changes | changed.q);
        let out = slots.read(reads, cat([cursor.q.low(word_bits + slot_bits), lane.q]));
        let word = cursor.q.low(word_bits).sampled("word", reads);
        let earlier = (0..(1 << word_bits) - 1)
            .map(|number: usize| out.sampled("descriptor", word.eq(number)));
        let next = Stream::new(full.q & word.all(), unpacked(cat(earlier.chain([out])), label));
        advance.drive(!next.valid | next.ready.q);

        // A wide profile copies the work, so that the next is at hand as a visit ends.
        let ended = wire_like("ended", (low(), low()));
        finished.drive(ended.q.0 & !ended.q.1);
        let (offer, held) = if profile.is_narrow() {
            next.ready.drive(finished.q);
            (Stream::new(next.valid, next.data), next.data)
        } else {
            let (work, again) = next.revisit("work");
            again.drive((ended.q.0 | changes, ended.q.1 & !changes));
            (work.offer, work.held)
        };
        let offer = offer.gate(any_open & best.eq(lane.q)).map(|work| work.connection);
        visiting.drive(flag("visiting", offer.fire(), ended.q.0));
        let rivalled = flag("rivalled", lanes.is_rivalled(lane.q), high());
        WorkQueues { offer, held, lane: lane.q, ended, rivalled, heads }
    })
}

/// Returns how many descriptors have entered each queue, and the shape of a label.
fn store(
    profile: &Profile,
    slots: Ram,
    batches: Stream<Batch>,
    beats: Stream<ReadBeat>,
) -> (PerLane, Label) {
    let (word_bits, batch_bits) =
        (log2(rings::Descriptor::BYTES / profile.beat_bytes()), log2(batch_size(profile)));
    let (Batch { lane, connection, close, index, generation }, ReadBeat { data, status, last, .. }) =
        (batches.data, beats.data);
    let writes = batches.repeat_until(close | last).join_if(!close, beats).take(high());
    let position = reg("position", word_bits + batch_bits);
    position.load(writes, (position.q + 1).when(!close & !last));
    let word = close.mux(ones(word_bits), position.q.low(word_bits));

    let differs = decode::<Descriptor<Sig>>(data.zext(8 * rings::Descriptor::BYTES))
        .generation
        .ne(generation);
    let label = Label {
        connection,
        close,
        index: cat([
            index.low(batch_bits) + position.q.above(word_bits),
            index.bits(batch_bits..INDEX_BITS),
        ]),
        unreadable: status.any(),
        stale: word.is_zero().mux(differs, differs.sampled("stale", word.is_zero())),
    };
    let top = word.all().mux(label.pack().zext(32), data.above(profile.width - 32));
    let tails = PerLane::new("tail", log2(depth(profile)) + 1, (writes & word.all(), lane), high());
    slots.write(
        writes,
        cat([word, tails.chosen.low(log2(depth(profile))), lane]),
        cat([data.low(profile.width - 32), top]),
    );
    (tails, label)
}

fn unpacked(image: Sig, shape: Label) -> Work {
    let Label { connection, close, index, unreadable, stale } =
        shape.unpack(image.above(image.width() - 32));
    let status =
        first_code([(unreadable, Status::MemoryError), (stale, Status::Stale)], Status::Ok);
    Work { connection, close, index, status, image }
}
