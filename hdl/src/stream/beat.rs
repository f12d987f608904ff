//! Frames and payloads, a bus word at a time.

use crate::rtl::*;

bundle! {
    /// Part of a run of bytes. Byte 0 is in the lowest bits.
    pub struct Beat {
        data: Sig,
        /// One bit for each byte that counts. The others are undefined.
        keep: Sig,
        last: Sig,
        /// On the last beat: the frame is bad.
        bad: Sig,
    }
}

impl Beat {
    /// The widths of the fields, for a bus of `width` bits.
    pub fn shape(width: usize) -> Self {
        Beat { data: zero(width), keep: zero(width / 8), last: low(), bad: low() }
    }

    /// The data, with the bytes that do not count set to zero.
    pub fn kept(self) -> Sig {
        cat(self
            .data
            .chunks(8)
            .into_iter()
            .zip(self.keep.chunks(1))
            .map(|(byte, keep)| byte.when(keep)))
    }

    /// The `keep` of a beat that is whole, unless it is `last`: then it ends at `lane`.
    pub fn keep_through(lane: Sig, last: Sig) -> Sig {
        !(ones(1 << lane.width()) << 1).shift_left(lane | (!last).fill(lane.width()))
    }

    /// The lane of the last byte that counts, if they start at lane 0.
    pub fn last_lane(self) -> Sig {
        let (end, bits) = (self.keep & !(self.keep >> 1), log2(self.keep.width()));
        one_hot_mux((0..end.width()).map(|lane| (end.bit(lane), lit(bits, lane))))
    }
}
