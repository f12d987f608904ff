//! The headers of a RoCEv2 frame. Each is one big-endian number, so its last field comes first here.

use crate::records;
use crate::wire::Opcode;

/// The EtherType of IPv4.
pub const ETHERTYPE_IPV4: u16 = 0x0800;
/// The EtherType of ARP.
pub const ETHERTYPE_ARP: u16 = 0x0806;
/// The EtherType of a VLAN tag, which moves all after the addresses by [`TAG_BYTES`].
pub const ETHERTYPE_VLAN: u16 = 0x8100;
/// Where a VLAN tag goes.
pub const TAG_AT: usize = 12;
/// The length of a VLAN tag.
pub const TAG_BYTES: usize = 4;
/// The EtherType of a pause frame (IEEE 802.3, annex 31B).
pub const ETHERTYPE_CONTROL: u16 = 0x8808;
/// Where pause frames go.
pub const PAUSE_ADDRESS: u64 = 0x0180_c200_0001;
/// The two ECN bits of a packet that has met congestion.
pub const ECN_MARKED: u8 = 3;
/// The version in a [`JobHeader`].
pub const JOB_VERSION: u8 = 1;
/// The queue pair of the connection manager.
pub const MANAGEMENT_QPN: u32 = 1;
/// The IP protocol number of UDP.
pub const PROTOCOL_UDP: u8 = 17;
/// The UDP port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;
/// The default partition, with full membership.
pub const DEFAULT_PKEY: u16 = 0xffff;

/// Where the IPv4 header starts in a frame.
pub const IP_AT: usize = 14;
/// Where the UDP header starts.
pub const UDP_AT: usize = 34;
/// Where the base transport header starts.
pub const BTH_AT: usize = 42;
/// Where an extended header, or else the payload, starts.
pub const EXTENSION_AT: usize = 54;
/// The length of the ICRC, and of the FCS.
pub const CRC_BYTES: usize = 4;
/// Shorter frames are padded to this length, before their FCS.
pub const MIN_FRAME_BYTES: usize = 60;

/// The bytes that routers may change, which count as ones in the ICRC: type of service, time to
/// live, both checksums, and the BTH's congestion bits.
pub const VARIANT_BYTES: [usize; 7] =
    [IP_AT + 1, IP_AT + 8, IP_AT + 10, IP_AT + 11, UDP_AT + 6, UDP_AT + 7, BTH_AT + 4];

/// A MAC address as a number, first octet highest.
pub fn mac_number(mac: [u8; 6]) -> u64 {
    mac.iter().fold(0, |upper, &octet| upper << 8 | u64::from(octet))
}

/// A MAC address from its number.
pub fn mac_octets(mac: u64) -> [u8; 6] {
    let [_, _, octets @ ..] = mac.to_be_bytes();
    octets
}

/// Whether a MAC address is a group's.
pub fn is_group(mac: u64) -> bool {
    mac >> 40 & 1 == 1
}

/// The length of the tag for `vlan`. Zero stands for no VLAN, and has none.
pub fn tag_bytes(vlan: u16) -> usize {
    if vlan == 0 { 0 } else { TAG_BYTES }
}

/// Puts that tag into a frame which has been written [`tag_bytes`] into `room`, and then starts with it.
///
/// # Panics
/// If the frame lacks its two addresses.
pub fn insert_tag(room: &mut [u8], vlan: u16) {
    if vlan != 0 {
        room.copy_within(TAG_BYTES..TAG_BYTES + TAG_AT, 0);
        room[TAG_AT..][..TAG_BYTES]
            .copy_from_slice([ETHERTYPE_VLAN, vlan].map(u16::to_be_bytes).as_flattened());
    }
}

/// The frame without its VLAN tag, if it has one.
pub fn remove_tag(frame: &mut [u8]) -> &mut [u8] {
    let tag = frame.get(TAG_AT..TAG_AT + TAG_BYTES);
    if !tag.is_some_and(|tag| tag.starts_with(&ETHERTYPE_VLAN.to_be_bytes())) {
        return frame;
    }
    frame.copy_within(..TAG_AT, TAG_BYTES);
    &mut frame[TAG_BYTES..]
}

records! {
    /// Ethernet II: the low 14 bytes.
    Ethernet: 4 words {
        /// What follows.
        ethertype: u16 = 0..16,
        /// The sender.
        source: u64 = 16..64,
        /// The next hop.
        destination: u64 = 64..112,
    }

    /// IPv4 without options (RFC 791).
    Ipv4: 5 words {
        /// The receiver.
        destination: u32 = 0..32,
        /// The sender.
        source: u32 = 32..64,
        /// The complement of the ones' complement sum of the header's other 16-bit words.
        checksum: u16 = 64..80,
        /// What follows.
        protocol: u8 = 80..88,
        /// The time to live.
        ttl: u8 = 88..96,
        /// The fragment's offset and the "more fragments" flag: zero in a whole packet.
        fragment: u16 = 96..110,
        /// Routers must not fragment it.
        dont_fragment: bool = 110..111,
        /// Zero.
        reserved: bool = 111..112,
        /// Tells fragments of different packets apart.
        identification: u16 = 112..128,
        /// The packet's length, this header included.
        length: u16 = 128..144,
        /// The type of service.
        tos: u8 = 144..152,
        /// 0x45: version 4, and five words of header.
        version: u8 = 152..160,
    }

    /// UDP (RFC 768).
    Udp: 2 words {
        /// Zero in RoCEv2.
        checksum: u16 = 0..16,
        /// The datagram's length, this header included.
        length: u16 = 16..32,
        /// The receiver's port.
        destination: u16 = 32..48,
        /// Spreads connections over a network's paths.
        source: u16 = 48..64,
    }

    /// The base transport header (InfiniBand 9.2).
    Bth: 3 words {
        /// The packet sequence number.
        psn: u32 = 0..24,
        /// The responder must acknowledge this packet.
        ack_request: bool = 31..32,
        /// The receiver's queue pair.
        qpn: u32 = 32..56,
        /// Set in a congestion notification.
        backward_congestion: bool = 62..63,
        /// The partition key.
        pkey: u16 = 64..80,
        /// Zero.
        version: u8 = 80..84,
        /// The bytes added to the payload to make a multiple of four.
        pad: u8 = 84..86,
        /// Set while no alternate path is armed.
        migrated: bool = 86..87,
        /// The receiver should be woken.
        solicited: bool = 87..88,
        /// What the packet is.
        opcode: Opcode = 88..96,
    }

    /// The RDMA extended transport header (9.3.3).
    Reth: 4 words {
        /// The length of the whole message.
        length: u32 = 0..32,
        /// The region's key.
        rkey: u32 = 32..64,
        /// The address in the region.
        address: u64 = 64..128,
    }

    /// The datagram extended transport header (9.3.2).
    Deth: 2 words {
        /// The sender's queue pair.
        source_qpn: u32 = 0..24,
        /// Must equal the receiver's.
        qkey: u32 = 32..64,
    }

    /// What follows the BTH in our own opcodes.
    JobHeader: 3 words {
        /// Where the payload lies in its message.
        offset: u32 = 0..32,
        /// The sender's number for that message.
        message: u32 = 32..64,
        /// Keeps jobs apart. The sending card writes it.
        job_key: u16 = 64..80,
        /// In a flow's report: a `Verdict`.
        verdict: u8 = 80..82,
        /// [`JOB_VERSION`].
        version: u8 = 88..96,
    }

    /// The ack extended transport header (9.3.5).
    Aeth: 1 words {
        /// How many messages the responder has finished.
        msn: u32 = 0..24,
        /// A credit count, a timer code or a NAK code.
        detail: u8 = 24..29,
        /// An `AckKind`.
        kind: u8 = 29..32,
    }
}
