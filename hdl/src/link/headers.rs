//! Between the bytes at the start of a frame and the fields of its headers.

use tidewire_spec::headers::signals::{Bth, Ethernet, Ipv4, Udp};
use tidewire_spec::headers::{BTH_AT, EXTENSION_AT, IP_AT, UDP_AT};

use super::EXTENSION_BYTES;
use crate::rtl::*;

/// The length of the longest run of headers.
pub const HEADER_BYTES: usize = EXTENSION_AT + EXTENSION_BYTES;
/// An IPv4 header's first byte, when it has no options.
pub const IP_VERSION: u8 = 0x45;

bundle! {
    /// Every header of a RoCEv2 frame. A VLAN tag is not among them.
    pub struct Headers {
        ethernet: Ethernet<Sig>,
        ip: Ipv4<Sig>,
        udp: Udp<Sig>,
        bth: Bth<Sig>,
        extension: Sig,
    }
}

impl Headers {
    /// Reads a frame's first [`HEADER_BYTES`].
    pub fn from_bytes(frame: Sig) -> Self {
        let between = |from: usize, to: usize| frame.bits(8 * from..8 * to).swap_bytes();
        Headers {
            ethernet: decode(between(0, IP_AT)),
            ip: decode(between(IP_AT, UDP_AT)),
            udp: decode(between(UDP_AT, BTH_AT)),
            bth: decode(between(BTH_AT, EXTENSION_AT)),
            extension: frame.bits(8 * EXTENSION_AT..8 * HEADER_BYTES),
        }
    }

    /// A frame's first [`HEADER_BYTES`].
    pub fn to_bytes(self) -> Sig {
        let fixed = [
            encode(self.ethernet).low(8 * IP_AT),
            encode(self.ip),
            encode(self.udp),
            encode(self.bth),
        ];
        cat(fixed.map(Sig::swap_bytes).into_iter().chain([self.extension]))
    }
}

/// The plain sum of an IPv4 header's 16-bit words.
pub fn word_sum(ip: Ipv4<Sig>) -> Sig {
    let mut terms = encode(ip).chunks(16);
    terms.sort_by_key(|term| term.constant().is_some());
    while terms.len() > 1 {
        let width = terms[0].width() + 1;
        let add = |pair: &[Sig]| pair.iter().fold(zero(width), |sum, term| sum + term.zext(width));
        terms = terms.chunks(2).map(add).collect();
    }
    terms[0]
}

/// A plain sum as a ones' complement sum of 16 bits.
pub fn fold_carries(sum: Sig) -> Sig {
    let once = sum.low(16).zext(17) + sum.above(16).zext(17);
    once.low(16).plus(once.msb())
}
