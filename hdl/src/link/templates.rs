//! Header templates: keeps them, and makes a frame's header from one and its edits.
//!
//! It works on a 32-bit word a cycle, and takes another for each edit. A frame goes on only once its
//! whole header is in a buffer, so that it has no gap.

use tidewire_spec::headers::{IP_AT, UDP_AT};
use tidewire_spec::packets::signals::Edit;
use tidewire_spec::packets::{MAX_EDITS, TEMPLATE_BYTES, TEMPLATES};

use super::Outgoing;
use crate::context::Context;
use crate::rtl::*;
use crate::stream::{Stream, read_out};

/// The width of the sum of an IPv4 header's 16-bit words.
pub const SUM_BITS: usize = 20;
/// Where the IPv4 length, its checksum and the UDP length lie in a frame without a VLAN tag.
const LEFT_BLANK: [usize; 3] = [IP_AT + 2, IP_AT + 10, UDP_AT + 4];

/// The templates' ends.
pub struct Templates {
    /// Each frame, with the sum of its IPv4 header. The fields that the card sets are left zero.
    pub packets: Stream<(Outgoing, Sig)>,
    /// The beats of those headers, but for frames that are discarded.
    pub headers: Stream<Sig>,
    /// Must pulse for each beat of a frame that saves its header: its template, position and data.
    pub save: Wire<(Sig, [Sig; 3])>,
    /// Must be high while such a frame has left here, and is not yet saved.
    pub saving: Wire,
}

/// Passes `packets` on in order.
pub fn templates(cx: &Context, packets: Stream<Outgoing>, edits: Stream<[Sig; 2]>) -> Templates {
    let profile = &cx.profile;
    let (word_bits, lane_bits) = (log2(TEMPLATE_BYTES / 4), log2(profile.width / 32));
    module("templates", || {
        let save = wire_like(
            "save",
            (low(), [zero(log2(TEMPLATES)), zero(word_bits - lane_bits), zero(profile.width)]),
        );
        let (saves, [saved, saved_at, data]) = save.q;
        let stored = Ram::new("stored", data, TEMPLATES * TEMPLATE_BYTES / profile.beat_bytes());
        stored.write(saves, cat([saved_at, saved]), data);

        let (Outgoing { framing, discard, transport, .. }, saving) =
            (packets.data, wire("saving", 1));
        let (recipe, last_word) = (transport.recipe(), transport.recipe().last_byte.above(2));
        let (working, next, read_all, built) =
            (reg("working", 1), reg("next", word_bits), reg("read_all", 1), reg("built", 1));
        working.next(packets.valid & framing.uses & !saving.q & !packets.ready.q);
        let (beats, reads) = read_out(
            stored,
            working.q & !read_all.q,
            cat([next.q.above(lane_bits), recipe.template]),
        );
        next.load(reads, next.q + 1);
        read_all.load(reads, next.q.eq(last_word));
        let position = next.q.sampled("position", reads);
        let words = beats
            .map(|beat| [position, pick(position.low(lane_bits), &beat.chunks(32)).swap_bytes()]);
        let (words, edited) =
            edit(words, (working.q, recipe.edits), one_by_one(cx, edits), built.q);

        let [position, word] = words.data;
        let halves = |offsets: &[usize]| {
            let untagged = position - cx.addresses.q.port.vlan.any().zext(word_bits);
            let has = |half: usize| {
                any(offsets.iter().filter(|&at| at % 4 == half).map(|at| untagged.eq(at / 4)))
            };
            [has(2), has(0)]
        };
        let blank = cat(halves(&LEFT_BLANK).map(|blank| (blank & recipe.sets_lengths).fill(16)));
        let in_ip = halves(&(IP_AT..UDP_AT).step_by(2).collect::<Vec<_>>());
        let words = words.with(([position, word & !blank], in_ip)).stage("word");
        let ([position, word], in_ip) = words.data;
        let total = reg("sum", SUM_BITS);
        let terms = word
            .chunks(16)
            .into_iter()
            .zip(in_ip)
            .map(|(half, counts)| half.when(counts).zext(SUM_BITS));
        total.load(words.fire(), total.q + sum(terms));
        built.load(words.fire(), position.eq(last_word));
        let headers = buffer(
            cx,
            words.filter(!discard).with([position, word.swap_bytes(), position.eq(last_word)]),
        );

        let out = packets.gate(!framing.uses | (built.q & edited)).with((packets.data, total.q));
        [next, read_all, built, total].into_iter().for_each(|register| register.clear(!working.q));
        built.clear(out.fire());
        Templates { packets: out, headers, save, saving }
    })
}

/// Each edit as its word's position, a mask and the new bits.
fn one_by_one(cx: &Context, lists: Stream<[Sig; 2]>) -> Stream<[Sig; 3]> {
    let ([count, words], number) = (lists.data, reg("edit", bits_for(MAX_EDITS)));
    let last = (number.q + 1).eq(count);
    let edits =
        lists.repeat_until(last).with(decode::<Edit<Sig>>(pick(number.q, &words.chunks(32))));
    number.load(edits.fire(), (number.q + 1).when(!last));
    let edits = edits.fifo("edits", cx.profile.by_width(16, 256));
    let Edit { value, word, start, more } = edits.data;
    let mask = cat([high(), more.mask_below(value.width() - 1)]);
    edits
        .with([word, mask.zext(32).shift_left(start), value.zext(32).shift_left(start)])
        .stage("edit")
}

/// Applies the next `count` of `edits` to `words`, while `working`. Once the header is `built`, any
/// that are left named no word in turn, and are dropped. Also returns whether none is left.
fn edit(
    words: Stream<[Sig; 2]>,
    (working, count): (Sig, Sig),
    edits: Stream<[Sig; 3]>,
    built: Sig,
) -> (Stream<[Sig; 2]>, Sig) {
    let (used, full, held) =
        (reg("used", count.width()), reg("full", 1), reg_like("held", words.data));
    let ([position, word], [target, mask, bits], finished) = (held.q, edits.data, used.q.eq(count));
    let matches = target.eq(position);
    let applies = edits.take(!finished & ((full.q & matches) | built));
    used.load(applies, used.q + 1);
    used.clear(!working);
    held.load(applies, [position, (word & !mask) | (bits & mask)]);
    let out = Stream::new(full.q & (finished | (edits.valid & !matches)), held.q);
    let advance = !full.q | out.fire();
    held.load(words.take(advance), words.data);
    full.load(advance, words.valid);
    (out, finished)
}

/// Collects words, each with its position and whether it ends its header, into beats.
fn buffer(cx: &Context, words: Stream<[Sig; 3]>) -> Stream<Sig> {
    let profile = &cx.profile;
    let (depth, per_beat) =
        (profile.by_width(1, 4) * TEMPLATE_BYTES / profile.beat_bytes(), profile.width / 32);
    let ([position, word, last], bits) = (words.data, log2(depth) + 1);
    let (head, tail, lane) = (reg("head", bits), reg("tail", bits), position.low(log2(per_beat)));
    let writes = words.take(tail.q.ne(head.q ^ depth));
    let slots = Ram::new("headers", zero(profile.width), depth);
    slots.write(
        writes.zext(per_beat).shift_left(lane),
        tail.q.low(bits - 1),
        cat(vec![word; per_beat]),
    );
    tail.load(writes & (last | lane.all()), tail.q + 1);
    let (beats, pop) = read_out(slots, head.q.ne(tail.q), head.q.low(bits - 1));
    head.load(pop, head.q + 1);
    beats
}
