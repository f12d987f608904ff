//! Turns a transfer whose buffer is a list into one for each piece that it touches.
//!
//! Nothing is kept between packets: each reads the list again, and walks it from the start.

use tidewire_spec::record::Record;
use tidewire_spec::rings::signals::Piece;
use tidewire_spec::rings::{self, LIST_PIECES, Status};

use super::{Access, Dma, LENGTH_BITS, Purpose, Transfer};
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
            let (transfer, tag) = transfers.data;
            let Transfer { access, status, .. } = transfer;
            let listed = transfer.listed & access.length.any() & status.is_zero();
            let end = access.offset + access.length.zext(32);
            let misfit = transfer.listed & status.is_zero() & access.at_end & end.ne(access.total);
            let plain = Transfer {
                status: misfit.mux(code(Status::LocalLength), status),
                access: Access {
                    purpose: access.purpose.when(listed | !transfer.listed),
                    ..access
                },
                listed,
                ..transfer
            };
            let list = Access {
                purpose: code(Purpose::Attachment),
                address: cat([zero(6), access.address.above(6)]),
                total: lit(32, bytes),
                offset: zero(32),
                length: lit(LENGTH_BITS, bytes).when(listed),
                at_end: low(),
                ..access
            };

            // Lists are rare, so all else goes round, unless it would overtake one.
            let (entered, left) = (wire("entered", 1), wire("left", 1));
            let inside = up_down("inside", log2(profile.in_flight) + 2, entered.q, left.q);
            let [slow, direct] = transfers.split(transfer.listed | inside.any());
            entered.drive(slow.fire());
            let (lists, beats) =
                self.read("list", slow.with((list, (plain, tag))), profile.by_width(2, 16) * bytes);
            left.drive(lists.fire());
            let (read_status, (whole, tag)) = lists.data;
            let pieces = match rings::Piece::BYTES.checked_div(profile.beat_bytes()) {
                Some(count @ 1..) => beats.gather_words(count),
                _ => beats.into_words(8 * rings::Piece::BYTES),
            };
            let piece: Piece<Sig> = decode(pieces.data);

            let stepped = wire("stepped", 1);
            let (number, is_final) = position(LIST_PIECES, stepped.q);
            let walked = reg_like("walked", (whole.access.offset, whole.payload));
            let (skip, rest) = number.is_zero().mux((whole.access.offset, whole.payload), walked.q);
            // The final piece takes all that is left, so a list that is too short fails its check.
            let beyond = piece.length.zext(33) - skip.zext(33);
            let fits = is_final | (!beyond.msb() & beyond.ge(rest.length.zext(33)));
            let length = fits.mux(rest.length, beyond.low(LENGTH_BITS).when(!beyond.msb()));
            let next_skip = (zero(32) - beyond.low(32)).when(beyond.msb());
            let [length, next_skip] = [length, next_skip].delayed("measured");
            let measured =
                flag("measured", lists.valid & pieces.valid & whole.listed & !stepped.q, high());

            let steps = lists
                .repeat_until(is_final | !whole.listed)
                .gate(measured | !whole.listed)
                .join_if(whole.listed, pieces);
            stepped.drive(steps.fire() & whole.listed);
            let (payload, remaining) = rest.split(length);
            walked.load(stepped.q, (next_skip, remaining));
            let part = Transfer {
                status: whole.status.any().mux(whole.status, read_status),
                access: Access {
                    key: piece.lkey,
                    address: piece.address,
                    total: piece.length,
                    offset: skip,
                    length,
                    at_end: low(),
                    ..whole.access
                },
                listed: low(),
                payload,
                last: whole.last & length.eq(rest.length),
            };
            let parts = steps
                .filter(!whole.listed | length.any())
                .with((whole.listed.mux(part, whole), tag));
            let merged = by_priority(&[parts, direct]).map(|next| next.item);
            merged.register("part", &profile)
        })
    }
}
