//! What the host asks of the firmware, and the mailbox through which it does.
//!
//! The host writes a command's arguments to the mailbox and its number to the command register. Once
//! that register reads zero again, the mailbox holds a [`Reply`].

use crate::tables::Mtu;
use crate::{codes, records};

/// The size of the mailbox, at the start of the firmware's RAM.
pub const MAILBOX_BYTES: usize = 0x800;
/// Where a command's arguments lie in the mailbox. Its address 0 is null to the firmware.
pub const ARGUMENTS_AT: usize = 0x20;
/// Where the [`Reply`] lies.
pub const REPLY_AT: usize = 0x40;
/// Where the count of all bytes ever logged lies.
pub const LOG_HEAD_AT: usize = 0x50;
/// Where the log lies: a ring of `defmt` frames, each ended by a zero. New bytes replace old ones.
pub const LOG_AT: usize = 0x400;
/// The size of the log.
pub const LOG_BYTES: usize = 0x400;

codes! {
    /// A request to the firmware.
    Command: 4 bits {
        /// None.
        None = 0,
        /// Destroys all that the host has created. No arguments.
        Reset = 1,
        /// Takes an [`Address`].
        SetAddress = 2,
        /// Takes a `RegionRow`, whose entropy the firmware chooses, and returns its key.
        CreateRegion = 3,
        /// Takes a key as an [`Object`]. Once it is done, no DMA touches the region.
        DestroyRegion = 4,
        /// Takes a `RingRow`, and returns the ring's number.
        CreateReceiveRing = 5,
        /// Takes a ring's number as an [`Object`].
        DestroyReceiveRing = 6,
        /// Takes a `RingRow`, and returns the ring's number.
        CreateCompletionRing = 7,
        /// Takes a ring's number as an [`Object`].
        DestroyCompletionRing = 8,
        /// Takes a [`NewConnection`], and returns its queue pair number and first PSN.
        CreateConnection = 9,
        /// Takes a [`Connect`], finds the next hop by ARP, and opens the connection.
        Connect = 10,
        /// Takes a queue pair number as an [`Object`]. Once it is done, the connection does no DMA.
        DestroyConnection = 11,
    }

    /// Why a command failed.
    Refusal: 4 bits {
        /// It did not.
        None = 0,
        /// An argument is out of range, or names nothing that the host has created.
        Invalid = 1,
        /// The card has no free object of that kind.
        Exhausted = 2,
        /// The card has no address yet.
        NoAddress = 3,
        /// The next hop does not answer ARP.
        Unreachable = 4,
        /// The peer is in another subnet, and there is no gateway.
        NoRoute = 5,
    }
}

records! {
    /// How a command ended.
    Reply: 3 words {
        /// Why it failed.
        refusal: Refusal = 0..4,
        /// What it created.
        object: u32 = 32..64,
        /// The PSN of a new connection's first request.
        first_psn: u32 = 64..88,
    }

    /// Something that the host has created.
    Object: 1 words {
        /// Its key or number.
        number: u32 = 0..32,
    }

    /// The card's place in the network. Addresses are numbers, first octet highest.
    Address: 4 words {
        /// Its MAC address.
        mac: u64 = 0..48,
        /// The length of its subnet's prefix.
        prefix: u8 = 48..54,
        /// Its IPv4 address.
        ip: u32 = 64..96,
        /// The router for other subnets, or zero.
        gateway: u32 = 96..128,
    }

    /// What a connection is made of.
    NewConnection: 4 words {
        /// Its send ring: a `RingRow`.
        send_ring: u64 = 0..64,
        /// Its protection domain. Domain 0 is the firmware's.
        domain: u16 = 64..76,
        /// The ring that its receive buffers come from.
        receive_ring: u16 = 80..92,
        /// The completion ring for what it sends.
        send_completions: u16 = 96..108,
        /// The completion ring for what it receives.
        receive_completions: u16 = 112..124,
    }

    /// A connection's peer, and the terms on which they talk. See the fields of the tables' rows.
    Connect: 6 words {
        /// The connection's queue pair number.
        qpn: u32 = 0..24,
        /// The path's MTU.
        mtu: Mtu = 24..27,
        /// The peer may WRITE.
        remote_write: bool = 27..28,
        /// The peer may READ.
        remote_read: bool = 28..29,
        /// The PSN of its first request.
        first_psn: u32 = 32..56,
        /// The IPv4 type of service.
        tos: u8 = 56..64,
        /// The peer's queue pair number.
        peer_qpn: u32 = 64..88,
        /// The IPv4 time to live.
        ttl: u8 = 88..96,
        /// The PSN of the peer's first request.
        peer_psn: u32 = 96..120,
        /// The peer's IPv4 address.
        peer_ip: u32 = 128..160,
        /// The ack timeout's exponent.
        timeout: u8 = 160..165,
        /// Resends after timeouts.
        retries: u8 = 165..168,
        /// Resends after RNR NAKs.
        rnr_retries: u8 = 168..171,
        /// The timer code in its own RNR NAKs.
        rnr_timer: u8 = 171..176,
        /// The most READs outstanding.
        max_reads: u8 = 176..181,
        /// The logarithm of the most packets unacknowledged.
        log2_window: u8 = 184..188,
    }
}
