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
}
