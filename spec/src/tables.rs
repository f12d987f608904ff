//! The settings that firmware gives to each stage of the pipelines: one row for each object.
//!
//! Firmware writes a row a word at a time, **word 0 last**. Writing word 0 also zeroes the state that
//! the gateware keeps beside the settings. After reset no row is in use, and the rows of a table must
//! first come into use in the order 0, 1, 2 and so on.
//!
//! To close a connection, firmware clears `open` in its [`ResponderRow`] and [`DomainRow`], sends the
//! *close token* down the pipelines, waits for it, and then waits for a DMA fence. Its other rows may
//! be rewritten only after that. To destroy a region it clears `valid` and waits for a fence.

use crate::record::Record;
use crate::{codes, records};

/// The width of a protection domain's number.
pub const DOMAIN_BITS: usize = 12;
/// The unit, in bytes, of a ring's place in its region.
pub const RING_UNIT_BYTES: usize = 64;
/// The words that each row takes up in the firmware's address space.
pub const ROW_WORDS: usize = 8;
/// A `rnr_retries` that never runs out.
pub const RETRY_FOR_EVER: u8 = 7;
/// The unit of a [`RateRow`] is 2^-this microseconds.
pub const RATE_FRACTION_BITS: usize = 21;
/// The largest exponent in a [`RateRow`].
pub const MAX_RATE_EXPONENT: usize = 17;

codes! {
    /// The tables, numbered as in the firmware's address space.
    Table: 4 bits {
        /// [`RegionRow`], by region.
        Region = 0,
        /// [`DomainRow`], by connection.
        Domain = 1,
        /// [`RingRow`], by connection: its send ring.
        SendRing = 2,
        /// [`RingRow`], by receive ring.
        ReceiveRing = 3,
        /// [`RingRow`], by completion ring.
        CompletionRing = 4,
        /// [`RequesterRow`], by connection.
        Requester = 5,
        /// [`CompleterRow`], by connection.
        Completer = 6,
        /// [`ResponderRow`], by connection.
        Responder = 7,
        /// [`ReplyRow`], by connection.
        Reply = 8,
        /// [`ReportRow`], by connection.
        Report = 9,
        /// [`PathRow`], by connection, and as many rows again for datagrams, in any order.
        Path = 10,
        /// [`RingRow`], by connection: its ring of past atomics.
        Atomic = 11,
        /// [`RateRow`], by connection.
        Rate = 12,
        /// [`SteeringRow`], for each steered port, and one more for all other frames.
        Steering = 13,
        /// [`LaneRow`], by lane.
        Lane = 14,
    }

    /// The most payload that one packet carries.
    Mtu: 3 bits {
        /// 256 bytes.
        Bytes256 = 0,
        /// 512 bytes.
        Bytes512 = 1,
        /// 1,024 bytes.
        Bytes1024 = 2,
        /// 2,048 bytes.
        Bytes2048 = 3,
        /// 4,096 bytes.
        Bytes4096 = 4,
    }
}

impl RateRow {
    /// The row for a rate in kb/s, to 0.8% and never above it. It goes from 504 kb/s to 131 Gb/s.
    pub fn for_kbps(kbps: u32) -> Self {
        // The time for a byte is 8000 × 2^21 / kbps = 125 × 2^27 / kbps, and a small core divides slowly.
        let kbps = kbps.clamp(504, 131_000_000);
        let bits = 32 - kbps.leading_zeros();
        let top = if bits > 16 { kbps >> (bits - 16) } else { kbps << (16 - bits) };
        let (quotient, exponent) = ((125u32 << 16).div_ceil(top), 27 - bits);
        let (mantissa, exponent) = match exponent.checked_sub(MAX_RATE_EXPONENT as u32) {
            Some(excess @ 1..) => (quotient << excess, MAX_RATE_EXPONENT as u32),
            _ => (quotient, exponent),
        };
        RateRow { mantissa: mantissa.min(255) as u8, exponent: exponent as u8 }
    }
}

impl RingRow {
    /// As a field of a command.
    pub fn to_number(self) -> u64 {
        let [low, high] = self.to_words().map(u64::from);
        high << 32 | low
    }

    /// From such a field.
    pub fn from_number(number: u64) -> Self {
        RingRow::from_words(&[number as u32, (number >> 32) as u32])
    }
}

impl Mtu {
    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        256 << self as usize
    }
}

records! {
    /// The settings of a table that is the gateware's alone.
    NoRow: 1 words {
        /// Zero.
        unused: bool = 0..1,
    }

    /// A piece of memory that the card may reach.
    RegionRow: 8 words {
        /// The row holds a region.
        valid: bool = 0..1,
        /// Received messages and READ responses may be written to it.
        local_write: bool = 1..2,
        /// A peer may WRITE to it.
        remote_write: bool = 2..3,
        /// A peer may READ it.
        remote_read: bool = 3..4,
        /// It holds rings, and no key reaches it. It starts at address 0, on a 64-byte boundary.
        rings: bool = 4..5,
        /// It lies in the card's own RAM, not behind the memory port.
        on_card: bool = 5..6,
        /// A peer may change it with atomics.
        remote_atomic: bool = 6..7,
        /// Its pages are scattered, and `bus_address` names a table of their 64-bit bus addresses.
        paged: bool = 7..8,
        /// The entropy of its key.
        entropy: u16 = 8..20,
        /// Only connections of this domain reach it.
        domain: u16 = 20..32,
        /// Its first byte's address in descriptors and on the wire.
        start: u64 = 32..96,
        /// Its length in bytes.
        length: u64 = 96..144,
        /// The logarithm of the size of those pages: 12 to 30.
        log2_page: u8 = 144..149,
        /// Its first byte's address on the bus.
        bus_address: u64 = 160..224,
        /// Where its first byte lies in the first of those pages.
        first_offset: u32 = 224..254,
    }

    /// What a connection may reach.
    DomainRow: 1 words {
        /// Without this, nothing.
        open: bool = 0..1,
        /// Its protection domain.
        domain: u16 = 20..32,
    }

    /// Where a ring lies.
    RingRow: 2 words {
        /// The ring exists.
        valid: bool = 0..1,
        /// It is a packet ring's *head*: one slot, which each completion overwrites until one is a failure.
        overwrites: bool = 1..2,
        /// The logarithm of its number of slots: 3 to 15.
        log2_slots: u8 = 4..8,
        /// Its first slot's offset in the region, in units of 64 bytes: a multiple of the ring's size.
        offset: u32 = 12..32,
        /// The region's row.
        region: u16 = 32..44,
        /// A send ring's lane.
        lane: u8 = 44..47,
        /// What a send ring's doorbells must bring. It changes when the ring restarts.
        epoch: bool = 47..48,
    }

    /// How a connection turns descriptors into packets.
    RequesterRow: 2 words {
        /// It may send. Descriptors must not be posted before this is set.
        open: bool = 0..1,
        /// Each descriptor is a whole frame, which is done once it has been sent.
        raw: bool = 1..2,
        /// Each descriptor is a datagram, likewise.
        datagram: bool = 2..3,
        /// The path's MTU.
        mtu: Mtu = 4..7,
        /// The PSN of its first request, or if it is raw, its job key.
        first_psn: u32 = 8..32,
        /// The most READs that it has outstanding, at least 1.
        max_reads: u8 = 32..37,
        /// The logarithm of the most packets that it leaves unacknowledged: 5 to 15.
        log2_window: u8 = 40..44,
        /// The bits of its queue pair number above the connection's index, shifted down.
        generation: u16 = 48..60,
    }

    /// How a connection treats the answers to its requests.
    CompleterRow: 4 words {
        /// It may send.
        open: bool = 0..1,
        /// The path's MTU.
        mtu: Mtu = 4..7,
        /// The PSN of its first request.
        first_psn: u32 = 8..32,
        /// The peer's IPv4 address. Packets from any other are dropped.
        peer_ip: u32 = 32..64,
        /// The bits of its queue pair number above the connection's index, shifted down.
        generation: u16 = 64..76,
        /// It waits 5 µs × 2^`timeout` for an ack, at most 2^28; zero means for ever.
        timeout: u8 = 76..81,
        /// How often it resends without progress before it gives up.
        retries: u8 = 81..84,
        /// How often it resends after an RNR NAK before it gives up; 7 means for ever.
        rnr_retries: u8 = 84..87,
        /// As [`RingRow::log2_slots`] of its send ring.
        ring_log2_slots: u8 = 87..91,
        /// Before its first timeout it resends sooner, by the round trip that it measures.
        adaptive: bool = 91..92,
        /// As [`RingRow::offset`] of its send ring.
        ring_offset: u32 = 96..116,
        /// As [`RingRow::region`] of its send ring.
        ring_region: u16 = 116..128,
    }

    /// How a connection treats its peer's requests.
    ResponderRow: 4 words {
        /// It accepts packets.
        open: bool = 0..1,
        /// It takes the frames that are steered to it, whole, in receive buffers.
        raw: bool = 1..2,
        /// The peer may WRITE.
        remote_write: bool = 2..3,
        /// The peer may READ.
        remote_read: bool = 3..4,
        /// The path's MTU.
        mtu: Mtu = 4..7,
        /// The peer may send atomics.
        remote_atomic: bool = 7..8,
        /// The PSN of the peer's first request.
        first_psn: u32 = 8..32,
        /// The peer's IPv4 address, or for datagrams the Q_Key. Packets with any other are dropped.
        /// In a context: the key of its memory.
        peer_ip: u32 = 32..64,
        /// The bits of its queue pair number above the connection's index, shifted down.
        generation: u16 = 64..76,
        /// The ring that its receive buffers come from.
        receive_ring: u16 = 76..88,
        /// The timer code that its RNR NAKs carry.
        rnr_timer: u8 = 88..93,
        /// It takes datagrams, and nothing else.
        datagram: bool = 93..94,
        /// It is a context. Its receive ring is its header ring, and eager memory starts at address 0.
        context: bool = 94..95,
        /// The peer may send on flows.
        takes_flows: bool = 95..96,
        /// What packets of our own opcodes must bring.
        job_key: u16 = 96..112,
        /// The logarithm of the slots of eager memory. A frame that starts in the last runs on past it.
        log2_eager: u8 = 112..116,
        /// The lane of its reports on flows.
        lane: u8 = 116..119,
    }

    /// How a connection answers READs.
    ReplyRow: 1 words {
        /// The path's MTU.
        mtu: Mtu = 4..7,
        /// Its lane.
        lane: u8 = 8..11,
    }

    /// Where a connection's completions go.
    ReportRow: 1 words {
        /// The completion ring for its send ring, and for failures that have no descriptor.
        send_completions: u16 = 0..12,
        /// The completion ring for received messages.
        receive_completions: u16 = 16..28,
    }

    /// How a connection's packets are addressed. Addresses are numbers, first octet highest.
    PathRow: 5 words {
        /// The peer's queue pair number.
        peer_qpn: u32 = 0..24,
        /// The IPv4 type of service.
        tos: u8 = 24..32,
        /// The peer's IPv4 address.
        peer_ip: u32 = 32..64,
        /// The next hop's MAC address.
        peer_mac: u64 = 64..112,
        /// The UDP source port.
        source_port: u16 = 112..128,
        /// The IPv4 time to live.
        ttl: u8 = 128..136,
        /// The priority in a VLAN tag.
        priority: u8 = 136..139,
        /// What its packets of our own opcodes bring.
        job_key: u16 = 144..160,
    }

    /// Where frames that are not RoCE for this card go. ARP always goes to the firmware.
    SteeringRow: 1 words {
        /// The context's row, or zero for the firmware.
        context: u16 = 0..12,
        /// The UDP destination port.
        port: u16 = 16..32,
    }

    /// A lane's share of the link.
    LaneRow: 1 words {
        /// Its weight, less one.
        more_weight: u8 = 0..6,
    }

    /// How fast a connection may send. Its rate is in word 1, so that a change keeps its state.
    RateRow: 2 words {
        /// Each byte on the wire takes this × 2^`exponent` × 2^-21 µs. Zero is no limit.
        mantissa: u8 = 32..40,
        /// From 0 to 17.
        exponent: u8 = 40..45,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_kept_to_within_one_percent_and_never_exceeded() {
        for kbps in (0..1250).map(|step| (504.0 * 1.01f64.powi(step)) as u32) {
            let RateRow { mantissa, exponent } = RateRow::for_kbps(kbps);
            let kept =
                (8000u64 << RATE_FRACTION_BITS) as f64 / (u64::from(mantissa) << exponent) as f64;
            assert!((0.99..=1.0).contains(&(kept / f64::from(kbps))), "{kbps} kb/s became {kept}");
        }
    }
}
