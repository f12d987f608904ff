//! RoCEv2 on the wire (InfiniBand Architecture Specification, volume 1, chapter 9 and annex A17).

use crate::codes;

/// The width of a packet sequence number, a message sequence number and a queue pair number.
pub const PSN_BITS: usize = 24;

codes! {
    /// The opcodes of the base transport header (BTH) that the card speaks.
    Opcode: 8 bits {
        /// Any other.
        Unknown = 0xff,
        /// The first packet of a SEND.
        SendFirst = 0x00,
        /// A middle packet of a SEND.
        SendMiddle = 0x01,
        /// The last packet of a SEND.
        SendLast = 0x02,
        /// The same, with an immediate word.
        SendLastImmediate = 0x03,
        /// A SEND of one packet.
        SendOnly = 0x04,
        /// The same, with an immediate word.
        SendOnlyImmediate = 0x05,
        /// The first packet of a WRITE, with a RETH.
        WriteFirst = 0x06,
        /// A middle packet of a WRITE.
        WriteMiddle = 0x07,
        /// The last packet of a WRITE.
        WriteLast = 0x08,
        /// The same, with an immediate word.
        WriteLastImmediate = 0x09,
        /// A WRITE of one packet, with a RETH.
        WriteOnly = 0x0a,
        /// The same, and then an immediate word.
        WriteOnlyImmediate = 0x0b,
        /// A READ, with a RETH and no payload.
        ReadRequest = 0x0c,
        /// The first response to a READ, with an AETH.
        ReadResponseFirst = 0x0d,
        /// A middle response to a READ.
        ReadResponseMiddle = 0x0e,
        /// The last response to a READ, with an AETH.
        ReadResponseLast = 0x0f,
        /// The only response to a READ, with an AETH.
        ReadResponseOnly = 0x10,
        /// An ack or NAK: an AETH and no payload.
        Acknowledge = 0x11,
        /// The answer to an atomic: an AETH and the old word.
        AtomicAcknowledge = 0x12,
        /// A compare-and-swap: an address, a key, the new word and the one to compare with.
        CompareSwap = 0x13,
        /// A fetch-and-add, laid out likewise.
        FetchAdd = 0x14,
        /// An unreliable datagram, with a DETH.
        Datagram = 0x64,
        /// The same, and then an immediate word.
        DatagramImmediate = 0x65,
        /// A congestion notification (CNP): 16 reserved bytes.
        Congestion = 0x81,
        /// Our own: a fragment for a receive context, with a `JobHeader`.
        Eager = 0xc0,
        /// Our own: announces a message on a flow, as a request in the connection's sequence. The
        /// `JobHeader`'s offset is a `FlowPsn`, and the message's length follows.
        FlowRequest = 0xc1,
        /// Our own: a packet of that message, with a `JobHeader`.
        Expected = 0xc2,
        /// Our own: asks which of its packets are missing. The `JobHeader`'s offset is how many to look at.
        FlowProbe = 0xc3,
        /// Our own: the answer. The `JobHeader`'s offset is how many packets are granted. Then come a
        /// packet's number, and a word with a bit for each of the 32 from there that is missing.
        FlowReport = 0xc4,
    }

    /// The top three bits of an AETH's syndrome.
    AckKind: 3 bits {
        /// Everything up to and including the PSN has arrived. The low bits are a credit count.
        Ack = 0,
        /// There is no receive buffer for the PSN. The low bits say how long to wait.
        ReceiverNotReady = 1,
        /// The low bits are a [`NakCode`].
        Nak = 3,
    }

    /// Why the request with a NAK's PSN was refused.
    NakCode: 5 bits {
        /// It never arrived, but a later one did.
        Sequence = 0,
        /// It broke the protocol.
        InvalidRequest = 1,
        /// Its key, rights or bounds were wrong.
        RemoteAccess = 2,
        /// The responder could not carry it out.
        RemoteOperation = 3,
    }
}

/// The credit count of an ack that carries none.
pub const NO_CREDIT_COUNT: u8 = 0x1f;

/// The wait for an ack that a timeout's exponent stands for. Zero stands for no timeout at all.
pub const fn ack_timeout_us(exponent: u8) -> u32 {
    5 << if exponent < 28 { exponent } else { 28 }
}

/// The wait that an RNR NAK's timer code asks for (table 45).
pub const fn rnr_delay_us(code: u8) -> u32 {
    match code {
        0 => 10 << 16,
        1 => 10,
        _ => (10 + 5 * (code as u32 % 2)) << (code / 2),
    }
}
