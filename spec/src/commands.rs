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
pub const LOG_HEAD_AT: usize = 0x58;
/// Where [`Command::NextEvent`] puts its [`Event`].
pub const EVENT_AT: usize = 0x60;
/// Where the card's [`Address`] always lies, with what DHCP has given.
pub const ADDRESS_AT: usize = 0x80;
/// Where the connection manager's private data lies, on its way in or out.
pub const PRIVATE_AT: usize = 0x100;
/// The private data in a request for a connection, in its acceptance, and in its rejection.
pub const PRIVATE_BYTES: [usize; 3] = [56, 196, 148];
/// Where the log lies: a ring of `defmt` frames, each ended by a zero. New bytes replace old ones.
pub const LOG_AT: usize = 0x400;
/// The size of the log.
pub const LOG_BYTES: usize = 0x400;

codes! {
    /// A request to the firmware.
    Command: 5 bits {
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
        /// Takes a [`Connect`], of which only the peer's address and the IP fields count, and returns a
        /// row of the path table for datagrams.
        CreatePath = 12,
        /// Takes such a row as an [`Object`].
        DestroyPath = 13,
        /// Takes a [`Rate`].
        SetRate = 14,
        /// Takes a port as an [`Object`], and from then on reports requests for connections to it.
        Listen = 15,
        /// Takes a port as an [`Object`], and rejects the requests that wait there.
        Unlisten = 16,
        /// Takes a [`Connect`] and private data, and asks the peer's connection manager for the rest.
        Dial = 17,
        /// Takes a [`Connect`] and private data, and opens the connection that a request asks for.
        Accept = 18,
        /// Takes a request's number as an [`Object`], and private data.
        Reject = 19,
        /// Returns an [`Event`] and its private data.
        NextEvent = 20,
        /// Waits for all DMA that has begun. No arguments.
        Fence = 21,
        /// Takes the key of a region for rings as an [`Object`], and keeps the status page at its start.
        SetStatusPage = 22,
        /// Takes a [`NewPacketRing`], and returns a queue pair number, its place and its head.
        CreatePacketRing = 23,
        /// Takes a [`NewContext`], and returns a queue pair number.
        CreateContext = 24,
        /// Takes [`Lanes`].
        SetLanes = 25,
        /// Takes the reason as private data, ends every connection, and stops all DMA.
        Freeze = 26,
        /// Restarts the packet rings. Contexts must be opened again. No arguments.
        Thaw = 27,
    }

    /// What has happened.
    EventKind: 4 bits {
        /// Nothing more.
        None = 0,
        /// The link has come up.
        LinkUp = 1,
        /// The link has gone down.
        LinkDown = 2,
        /// DHCP has given the card the address `ip`, or taken it away if that is zero.
        Address = 3,
        /// The completion ring `object` has overrun, and takes no more.
        Overrun = 4,
        /// `ip` asks for a connection to `port`. `object` is the request's number.
        Request = 5,
        /// The dialled queue pair `object` is open.
        Established = 6,
        /// The peer has rejected it, for `reason`.
        Rejected = 7,
        /// The peer's connection manager does not answer.
        Unanswered = 8,
        /// An ARP frame of `object` bytes has come, as private data, for the default context.
        Arp = 9,
        /// The card has frozen.
        Frozen = 10,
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
        /// Something listens on that port already.
        InUse = 6,
        /// The request for a connection has been withdrawn, or has waited too long.
        Lapsed = 7,
        /// The card is frozen.
        Frozen = 8,
    }
}

records! {
    /// How a command ended.
    Reply: 5 words {
        /// Why it failed.
        refusal: Refusal = 0..4,
        /// A new packet ring's place on the status page.
        place: u8 = 8..16,
        /// The number of its head, among the completion rings.
        head_ring: u16 = 16..32,
        /// What it created.
        object: u32 = 32..64,
        /// The PSN of a new connection's first request.
        first_psn: u32 = 64..88,
        /// The MAC address of a new path's next hop.
        mac: u64 = 96..144,
    }

    /// Something that has happened. Its kind says which fields count.
    Event: 4 words {
        /// What.
        kind: EventKind = 0..4,
        /// The MTU of a connection that is asked for or established.
        mtu: Mtu = 4..7,
        /// A port.
        port: u16 = 16..32,
        /// What it has happened to.
        object: u32 = 32..64,
        /// An IPv4 address.
        ip: u32 = 64..96,
        /// A rejection's code (InfiniBand 12.6.7.2).
        reason: u16 = 96..112,
    }

    /// The most that a connection may send.
    Rate: 2 words {
        /// Its queue pair number.
        qpn: u32 = 0..24,
        /// On the wire, in kb/s. Zero is no limit.
        kbps: u32 = 32..64,
    }

    /// Something that the host has created.
    Object: 1 words {
        /// Its key or number.
        number: u32 = 0..32,
    }

    /// The card's place in the network. Addresses are numbers, first octet highest.
    Address: 5 words {
        /// Its MAC address.
        mac: u64 = 0..48,
        /// The length of its subnet's prefix.
        prefix: u8 = 48..54,
        /// It sends pause frames when its receive buffer fills.
        sends_pause: bool = 54..55,
        /// It slows connections down when it is notified of congestion.
        congestion_control: bool = 55..56,
        /// Its IPv4 address, or zero for DHCP.
        ip: u32 = 64..96,
        /// The router for other subnets, or zero.
        gateway: u32 = 96..128,
        /// Its VLAN, or zero.
        vlan: u16 = 128..140,
    }

    /// What a connection is made of.
    NewConnection: 8 words {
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
        /// Its ring of past atomics: a `RingRow`.
        atomic_ring: u64 = 128..192,
        /// It is for datagrams, and so opens at once.
        datagram: bool = 192..193,
        /// The longest datagram that it sends.
        mtu: Mtu = 196..199,
        /// The lane of its datagrams.
        lane: u8 = 200..203,
        /// The Q_Key of the datagrams that it takes.
        qkey: u32 = 224..256,
    }

    /// What a packet ring is made of.
    NewPacketRing: 5 words {
        /// The ring: a `RingRow`.
        ring: u64 = 0..64,
        /// Its head: a `RingRow` of one slot.
        head: u64 = 64..128,
        /// Its protection domain.
        domain: u16 = 128..140,
        /// What the card stamps on its packets of our own opcodes.
        job_key: u16 = 144..160,
    }

    /// What a receive context is made of. Eager packets find it by its queue pair number.
    NewContext: 5 words {
        /// The key of its memory.
        key: u32 = 0..32,
        /// Its protection domain.
        domain: u16 = 32..44,
        /// What eager packets must bring.
        job_key: u16 = 48..64,
        /// The receive ring that is its header ring.
        header_ring: u16 = 64..76,
        /// Its completion ring.
        completions: u16 = 80..92,
        /// The logarithm of its slots of eager memory.
        log2_eager: u8 = 96..100,
        /// It takes all frames that go nowhere else.
        default: bool = 100..101,
        /// It takes the UDP datagrams for this port, unless that is zero.
        port: u16 = 112..128,
        /// A context that a freeze or an error has stopped, and that this one replaces, or zero.
        replaces: u32 = 128..152,
    }

    /// How lanes share the link.
    Lanes: 3 words {
        /// A byte for each, lane 0 lowest: from 1 to 64.
        weights: u64 = 0..64,
        /// A bit for each that the card's own pause frames stop. With none, they stop the link.
        paused: u8 = 64..72,
    }

    /// A connection's peer, and the terms on which they talk. See the fields of the tables' rows.
    Connect: 8 words {
        /// The connection's queue pair number.
        qpn: u32 = 0..24,
        /// The path's MTU.
        mtu: Mtu = 24..27,
        /// The peer may WRITE.
        remote_write: bool = 27..28,
        /// The peer may READ.
        remote_read: bool = 28..29,
        /// The peer may send atomics.
        remote_atomic: bool = 29..30,
        /// The peer may send on flows.
        takes_flows: bool = 30..31,
        /// It resends early, by the round trip that it measures.
        adaptive: bool = 31..32,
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
        /// Its lane, which is also the priority in a VLAN tag.
        lane: u8 = 188..191,
        /// The port to dial, or the number of the request to accept.
        service: u32 = 192..224,
        /// What its packets on flows bring, and what the peer's must.
        job_key: u16 = 224..240,
    }
}
