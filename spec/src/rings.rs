//! What travels on rings, and the doorbells that announce it.
//!
//! A ring is 2^n slots inside a region that has the ring right. Its *index* counts slots for ever,
//! modulo 2^16; the slot is the index modulo the ring's size. Each connection has the send ring of
//! its own number. Receive rings and completion rings are objects of their own.

use crate::{codes, records};

/// The width of a ring index.
pub const INDEX_BITS: usize = 16;
/// The logarithm of the largest ring's size: half the index space, so that full and empty differ.
pub const MAX_RING_LOG2: u8 = 15;
/// The longest message.
pub const MAX_MESSAGE_BYTES: u32 = 1 << 31;
/// The longest frame that the card sends or accepts, without its FCS: MTU 4096 with every header.
pub const MAX_FRAME_BYTES: usize = 4200;
/// A gather or scatter list is read in chunks of so many pieces.
pub const LIST_PIECES: usize = 8;
/// The atomics that a connection remembers, and so the most that its peer may have outstanding.
pub const PAST_ATOMICS: usize = 16;
/// A received datagram starts with a global route header, whose last 20 bytes are its IPv4 header.
pub const GRH_BYTES: usize = 40;

codes! {
    /// What a send descriptor asks for.
    Operation: 4 bits {
        /// No valid operation: it fails with `BadDescriptor`.
        Invalid = 0,
        /// Send the buffer to the peer's next receive buffer. On a raw connection, send it as a frame.
        Send = 1,
        /// Write the buffer to the peer's memory.
        Write = 2,
        /// Read the peer's memory into the buffer.
        Read = 3,
        /// Replace the peer's 64-bit word by `operand` if it equals `compare`. The buffer, of 8 bytes,
        /// gets the old word, big-endian.
        CompareSwap = 4,
        /// Add `operand` to the peer's 64-bit word. The buffer gets the old word, likewise.
        FetchAdd = 5,
        /// Send the buffer on a flow. `rkey` is its `FlowPsn`, `remote_address` the grant's number, and
        /// `operand` the `FlowPsn` of the connection's last such message, or zero. The card has the buffer
        /// until both the descriptor and the flow have completed.
        Expected = 6,
    }

    /// How a request ended. Every failure ends its connection.
    Status: 4 bits {
        /// It succeeded.
        Ok = 0,
        /// The local key is wrong, or its region lacks the right or does not hold the whole buffer.
        LocalProtection = 1,
        /// A message or READ response does not fit its buffer.
        LocalLength = 2,
        /// Memory replied with an error.
        MemoryError = 3,
        /// The descriptor has an unknown operation or an impossible length.
        BadDescriptor = 4,
        /// The connection had failed or been closed before the request could finish.
        Flushed = 5,
        /// The remote key is wrong, or its region lacks the right or does not hold the whole range.
        RemoteAccess = 6,
        /// The request broke the protocol, or was too long for the receive buffer.
        InvalidRequest = 7,
        /// The peer could not carry out a valid request.
        RemoteOperation = 8,
        /// The peer did not answer.
        RetriesExceeded = 9,
        /// The peer had no receive buffer, too many times.
        RnrRetriesExceeded = 10,
        /// The peer's response does not match the request.
        BadResponse = 11,
        /// The connection has been closed. This is its last completion.
        Closed = 12,
        /// The descriptor or a piece has another lap's generation: the doorbell was ahead of it.
        Stale = 13,
        /// The list does not go from a first piece to a last.
        Unended = 14,
    }

    /// What a completion reports on.
    Queue: 3 bits {
        /// A descriptor on the connection's send ring. Unsignalled ones before it succeeded.
        Send = 0,
        /// A descriptor on the connection's receive ring.
        Receive = 1,
        /// No descriptor: the connection is closed, or a peer's request has failed it.
        Connection = 2,
        /// A flow that this card sends on, which is free again. The index is the flow.
        FlowOut = 3,
        /// The message that a flow brings to the receive descriptor with this index.
        FlowIn = 4,
    }
}

records! {
    /// One slot of a send ring or a receive ring. A receive ring uses only the buffer.
    ///
    /// The card may read it again until its completion, or a later one on a send ring, is written.
    Descriptor: 16 words {
        /// What to do.
        operation: Operation = 0..4,
        /// Write a completion even on success.
        signalled: bool = 8..9,
        /// Ask for the receiver to be woken even if it waits only for solicited messages. On a
        /// packet ring: interrupt the host when its completion is written.
        solicited: bool = 9..10,
        /// Start only once the data of every earlier READ and atomic is in memory.
        fence: bool = 10..11,
        /// The buffer lies in a region for rings, so the data needs no region of its own.
        inline: bool = 11..12,
        /// The address and key name a list of [`Piece`]s, 64-byte aligned, in a region for rings.
        listed: bool = 12..13,
        /// A SEND or WRITE also carries `immediate`.
        has_immediate: bool = 13..14,
        /// On a raw connection: the frame is RoCE, and needs its padding, job key and ICRC.
        seal: bool = 14..15,
        /// The low bits of the ring's lap: the index over the number of slots.
        generation: u8 = 16..18,
        /// The list's chunks of [`LIST_PIECES`], less one.
        more_chunks: u8 = 20..23,
        /// The buffer's length in bytes.
        length: u32 = 32..64,
        /// The buffer's address in its region.
        local_address: u64 = 64..128,
        /// The key of the buffer's region.
        lkey: u32 = 128..160,
        /// The key of the peer's region, a datagram's Q_Key, or a packet's `Recipe`.
        rkey: u32 = 160..192,
        /// The address in the peer's region.
        remote_address: u64 = 192..256,
        /// A word for the receiver's completion.
        immediate: u32 = 256..288,
        /// What an atomic adds or stores.
        operand: u64 = 320..384,
        /// What an atomic compares with, or a datagram's [`Destination`].
        compare: u64 = 384..448,
    }

    /// Part of a gather or scatter list. Those that are not needed have no length.
    Piece: 4 words {
        /// Its length in bytes.
        length: u32 = 0..32,
        /// The key of its region.
        lkey: u32 = 32..56,
        /// It starts the list.
        first: bool = 56..57,
        /// It ends the list.
        last: bool = 57..58,
        /// That of its descriptor.
        generation: u8 = 58..60,
        /// Its address in that region.
        address: u64 = 64..128,
    }

    /// Where a datagram goes.
    Destination: 2 words {
        /// The queue pair.
        qpn: u32 = 0..24,
        /// The row of the path table.
        path: u16 = 32..48,
    }

    /// One slot of a connection's ring of past atomics, from which repeated ones are answered.
    PastAtomic: 4 words {
        /// The word as it was before.
        original: u64 = 0..64,
        /// The request's PSN.
        psn: u32 = 64..88,
    }

    /// One slot of a completion ring.
    ///
    /// After a connection's first failure, it only returns the receive descriptors that it has taken.
    Completion: 8 words {
        /// How it ended.
        status: Status = 0..4,
        /// Which ring the descriptor was on.
        queue: Queue = 4..7,
        /// The message has only been announced. The card has its buffer until its flow completes.
        on_flow: bool = 9..10,
        /// The message brought `immediate`.
        has_immediate: bool = 10..11,
        /// It was a WRITE, which left the receive buffer untouched.
        written: bool = 11..12,
        /// Its sender asked for the receiver to be woken.
        solicited: bool = 12..13,
        /// A datagram or frame did not fit the buffer, and is lost. The connection carries on.
        oversize: bool = 13..14,
        /// The descriptor's index on that ring.
        index: u16 = 16..32,
        /// The connection's index.
        connection: u16 = 32..48,
        /// In a context: the length of the frame's headers.
        header_bytes: u8 = 48..55,
        /// The length of a received message.
        length: u32 = 64..96,
        /// The sender's immediate word. In a context: the address of the payload in eager memory.
        immediate: u32 = 96..128,
        /// The queue pair that sent a datagram. In a context: how many frames it has dropped so far.
        source_qpn: u32 = 128..152,
        /// Set on the ring's first lap, clear on the second, and so on. It is written last.
        phase: bool = 255..256,
    }

    /// Tells the card how far software has come on a ring.
    Doorbell: 1 words {
        /// The index after the last descriptor posted, or after the last completion read.
        index: u16 = 0..16,
        /// The ring.
        ring: u16 = 16..29,
        /// On a send ring: its epoch, or the doorbell is ignored. On a context's receive ring: the
        /// index is after the last free slot of eager memory, not of the header ring.
        alternate: bool = 29..30,
        /// With `arm`: a new completion counts only if it is solicited or a failure.
        solicited_only: bool = 30..31,
        /// On a completion ring: interrupt once, as soon as it holds a completion after `index`.
        arm: bool = 31..32,
    }

    /// A region's local and remote key.
    Key: 1 words {
        /// Differs each time that the row is reused.
        entropy: u16 = 0..12,
        /// The region's row.
        region: u16 = 12..24,
        /// Zero in every valid key.
        reserved: u8 = 24..32,
    }
}
