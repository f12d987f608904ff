//! Looks up the page of each burst in a region whose pages are scattered.
//!
//! The table is in memory. Look-ups are pipelined like any other read, so a run of pages costs one
//! memory latency and not one each, and only the last page needs remembering. Other bursts go straight on.

use tidewire_spec::Profile;
use tidewire_spec::rings::Status;

use super::bursts::Burst;
use super::reader::ReadBeat;
use crate::rtl::*;
use crate::stream::{Inlet, Stream, by_priority};

const SMALLEST_LOG2: usize = 12;
const LARGEST_LOG2: usize = 30;
const ENTRY_BYTES: usize = 8;

bundle! {
    /// A region's page table.
    pub struct Pages {
        used: Sig,
        /// Its bus address, in entries.
        table: Sig,
        log2_size: Sig,
    }
}

/// The translator's ends.
pub struct Translated<T> {
    pub bursts: Stream<Burst<T>>,
    /// Reads of the table.
    pub look_ups: Stream<Burst<()>>,
    /// Takes their data.
    pub entries: Inlet<ReadBeat>,
}

/// Gives `bursts` their bus addresses, in order. While `forget` is high, no page is remembered.
pub fn translate<T: Bundle>(
    profile: &Profile,
    bursts: Stream<(Burst<T>, Pages)>,
    forget: Sig,
) -> Translated<T> {
    let (lane_bits, depth) = (log2(profile.beat_bytes()), profile.by_width(2, 32));
    module("pages", || {
        let (burst, pages) = bursts.data;
        let (paged, left) = (pages.used & burst.on_bus(), wire("left", 1));
        let (entered, bits) = (wire("entered", 1), log2(depth) + 1);
        let inside = up_down("inside", bits, entered.q, left.q);
        let [slow, direct] = bursts.split(paged | inside.any());
        let slow = slow.gate(!inside.msb());
        entered.drive(slow.fire());

        let larger = pages.log2_size - SMALLEST_LOG2;
        let page = burst.beat.above(SMALLEST_LOG2 - lane_bits).shift_right(larger);
        let slow = slow
            .with(((burst, [paged, larger]), pages.table + page.zext(pages.table.width())))
            .half("entry");
        let ((_, [paged, _]), entry) = slow.data;
        let noted = slow.fire() & paged;
        let known = flag("known", noted & !forget, forget);
        let slow = slow
            .with((slow.data, paged & !(known & entry.eq(entry.sampled("last_entry", noted)))))
            .half("fresh");
        let [look_ups, waiting] = slow.fork();

        let ((_, entry), fresh) = slow.data;
        let address = cat([zero(log2(ENTRY_BYTES)), entry]);
        let look_up = Burst {
            beat: address.above(lane_bits),
            lane: address.low(lane_bits),
            more: lit(burst.more.width(), ENTRY_BYTES.div_ceil(profile.beat_bytes()) - 1),
            last: high(),
            ..burst.zeroed().tagged(())
        };
        let (entries, beats) = Stream::later("entry", ReadBeat::shape(profile));
        let found = beats
            .record(profile, ENTRY_BYTES)
            .map(|(status, entry)| (status, entry.bits(lane_bits..profile.address_bits)));
        let found = found.queue("found", profile, depth);

        let waiting =
            waiting.map(|((item, _), fresh)| (item, fresh)).queue("waiting", profile, depth);
        let ((burst, [paged, larger]), fresh_here) = waiting.data;
        let joined = waiting.join_if(fresh_here, found);
        let (status, frame) = fresh_here.mux(found.data, found.data.sampled("page", found.fire()));
        let within =
            cat([ones(SMALLEST_LOG2 - lane_bits), larger.mask_below(LARGEST_LOG2 - SMALLEST_LOG2)])
                .zext(frame.width());
        let beat = paged.mux((frame & !within) | (burst.beat & within), burst.beat);
        let status = (paged & status.any()).mux(code(Status::MemoryError), burst.status);
        left.drive(joined.fire());
        let merged = by_priority(&[
            joined.with(Burst { beat, status, ..burst }),
            direct.map(|(burst, _)| burst),
        ]);
        Translated {
            bursts: merged.map(|next| next.item),
            look_ups: look_ups.filter(fresh).with(look_up),
            entries,
        }
    })
}
