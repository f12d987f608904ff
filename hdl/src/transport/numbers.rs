//! The arithmetic of packets, MTUs and queue pair numbers.

use tidewire_spec::Profile;
use tidewire_spec::record::Code;
use tidewire_spec::rings::MAX_MESSAGE_BYTES;
use tidewire_spec::tables::Mtu;
use tidewire_spec::wire::PSN_BITS;

use crate::dma::LENGTH_BITS;
use crate::link::Incoming;
use crate::rtl::*;

/// `value(n)`, where 2^n is the MTU whose code is `mtu`.
fn by_mtu(mtu: Sig, value: impl Fn(usize) -> Sig) -> Sig {
    pick(mtu, &Mtu::ALL.iter().map(|(mtu, ..)| value(log2(mtu.bytes()))).collect::<Vec<_>>())
}

/// The MTU in bytes.
pub fn mtu_bytes(mtu: Sig) -> Sig {
    by_mtu(mtu, |shift| lit(LENGTH_BITS, 1 << shift))
}

/// Where the packet with this number starts in its message.
pub fn offset_of(packet: Sig, mtu: Sig) -> Sig {
    by_mtu(mtu, |shift| packet.zext(32) << shift)
}

/// The number of the packet that holds the byte at `offset`.
pub fn packet_at(offset: Sig, mtu: Sig) -> Sig {
    by_mtu(mtu, |shift| (offset >> shift).low(PSN_BITS))
}

/// The number of the last packet of a message of `length` bytes.
pub fn last_packet(length: Sig, mtu: Sig) -> Sig {
    packet_at(length - length.any().zext(32), mtu)
}

/// Whether no message may be this long.
pub fn too_long(length: Sig) -> Sig {
    length.msb() & length.ne(MAX_MESSAGE_BYTES)
}

/// The index of the connection that a packet is for.
pub fn connection_of(profile: &Profile, packet: Incoming) -> Sig {
    packet.qpn.low(profile.connection_bits())
}

/// Whether a packet is for this use of its connection's index.
pub fn is_for(profile: &Profile, packet: Incoming, generation: Sig) -> Sig {
    let above = packet.qpn.above(profile.connection_bits());
    !packet.raw & above.eq(generation.zext(above.width()))
}

/// Whether it also comes from the connection's peer. One whose peer is zero has none.
pub fn is_from_peer(profile: &Profile, packet: Incoming, peer_ip: Sig, generation: Sig) -> Sig {
    is_for(profile, packet, generation) & packet.source_ip.eq(peer_ip) & peer_ip.any()
}
