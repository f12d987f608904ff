//! Turns a transfer whose buffer is a list into one for each piece that it touches.
//!
//! Nothing is kept between packets: each reads the list again, and walks it from the start.

use tidewire_spec::record::Record;
use tidewire_spec::rings::signals::Piece;
use tidewire_spec::rings::{self, LIST_PIECES, Status};

use super::{Access, Dma, LENGTH_BITS, List, Purpose, Transfer};
use crate::rtl::*;
use crate::stream::{Stream, by_priority, position};

impl Dma<'_> {
    /// Returns plain transfers. Each piece takes two cycles; a transfer with no list takes one.
    pub(super) fn walk_lists<T: Bundle>(
        &mut self,
        transfers: Stream<(Transfer, T)>,
    ) -> Stream<(Transfer, T)> {
        let (profile, bytes) = (self.cx.profile, LIST_PIECES * rings::Piece::BYTES);
        module("lists", || {
            let (transfer, tag_in) = transfers.data;
            let Transfer { access, status, list, .. } = transfer;
            let walks = list.used & access.length.any() & status.is_zero();
            let end = access.offset + access.length.zext(32);
            let misfit = list.used & status.is_zero() & access.at_end & end.ne(access.total);
            let transfers = transfers.settle("walks", &profile, [walks, misfit]);
            let [walks, misfit] = transfers.data.1;
            let plain = Transfer {
                status: misfit.mux(code(Status::LocalLength), status),
                access: Access { purpose: access.purpose.when(walks | !list.used), ..access },
                list: List { used: walks, ..list },
                ..transfer
            };

            // Lists are rare, so all else goes round, unless it would overtake one. On a narrow profile
            // there is no way round, but a transfer waits where it is, which spares two copies of it.
            let (entered, left) = (wire("entered", 1), wire("left", 1));
            let inside = up_down("inside", log2(profile.in_flight) + 2, entered.q, left.q);
            let [slow, direct] = transfers.split(list.used | inside.any() | profile.is_narrow());
            let chunk = reg("chunk", list.more_chunks.width());
            let last_chunk = chunk.q.eq(list.more_chunks) | !walks;
            let chunks = slow.repeat_until(last_chunk);
            chunk.load(chunks.fire(), (chunk.q + 1).when(!last_chunk));
            entered.drive(chunks.fire());
            let read = Access {
                purpose: code(Purpose::Attachment),
                address: cat([zero(6), access.address.above(6)]),
                total: cat([zero(log2(bytes)), chunk.q.zext(chunk.q.width() + 1) + 1]).zext(32),
                offset: cat([zero(log2(bytes)), chunk.q]).zext(32),
                length: lit(LENGTH_BITS, bytes).when(walks),
                at_end: low(),
                ..access
            };
            let room = (profile.by_width(0, profile.in_flight), profile.by_width(1, 16) * bytes);
            let (lists, beats) = self.read(
                "list",
                chunks.with((read, ((plain, [chunk.q.is_zero(), last_chunk]), tag_in))),
                room,
            );
            left.drive(lists.fire());
            let (read_status, ((whole, place), tag)) = lists.data;
            let pieces = match rings::Piece::BYTES.checked_div(profile.beat_bytes()) {
                Some(count @ 1..) => beats.gather_words(count),
                _ => beats.into_words(8 * rings::Piece::BYTES),
            };
            let parts = walk(lists.with((whole, place)), read_status, pieces.map(decode));
            let direct =
                direct.with((if profile.is_narrow() { parts.data } else { transfer }, tag_in));
            by_priority(&[parts.map(|part| (part, tag)), direct])
                .map(|next| next.item)
                .register("part", &profile)
        })
    }
}

/// Each item is one chunk of a transfer's list, and says whether that is its first and its last.
fn walk(
    chunks: Stream<(Transfer, [Sig; 2])>,
    read_status: Sig,
    pieces: Stream<Piece<Sig>>,
) -> Stream<Transfer> {
    let ((whole, [first_chunk, last_chunk]), piece, stepped) =
        (chunks.data, pieces.data, wire("stepped", 1));
    let (number, ends_chunk) = position(LIST_PIECES, stepped.q);
    let (starts, is_final) = (first_chunk & number.is_zero(), last_chunk & ends_chunk);
    let walked = reg_like("walked", (whole.access.offset, whole.payload));
    let (skip, rest) = starts.mux((whole.access.offset, whole.payload), walked.q);

    // The last piece takes all that is left, so a list that is too short fails its check.
    let beyond = piece.length.zext(33) - skip.zext(33);
    let fits = is_final | piece.last | (!beyond.msb() & beyond.ge(rest.length.zext(33)));
    let length = fits.mux(rest.length, beyond.low(LENGTH_BITS).when(!beyond.msb()));
    let next_skip = (zero(32) - beyond.low(32)).when(beyond.msb());
    // A packet that ends its message must also end the list, unless the list only receives it.
    let ends_message = !whole.access.purpose.is(Purpose::LocalWrite)
        & (whole.access.offset + whole.access.length.zext(32)).eq(whole.access.total);
    let unended = piece.first.ne(starts) | (!piece.last & (is_final | (ends_message & fits)));
    let faults =
        [(piece.generation.ne(whole.list.generation), Status::Stale), (unended, Status::Unended)];
    let [length, next_skip, fault] =
        [length, next_skip, first_code(faults, Status::Ok)].delayed("measured");

    let listed = whole.list.used;
    let measured = flag("measured", chunks.valid & pieces.valid & listed & !stepped.q, high());
    let steps =
        chunks.repeat_until(ends_chunk | !listed).gate(measured | !listed).join_if(listed, pieces);
    stepped.drive(steps.fire() & listed);
    let (payload, remaining) = rest.split(length);
    walked.load(stepped.q, (next_skip, remaining));
    let part = Transfer {
        status: read_status.any().mux(read_status, fault),
        access: Access {
            key: piece.lkey.zext(32),
            address: piece.address,
            total: piece.length,
            offset: skip,
            length,
            at_end: low(),
            ..whole.access
        },
        list: whole.list,
        payload,
        last: whole.last & length.eq(rest.length),
    };
    steps.filter(!listed | length.any()).with(listed.mux(part, whole))
}
