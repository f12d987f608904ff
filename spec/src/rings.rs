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
    }

    /// What a completion reports on.
    Queue: 2 bits {
        /// A descriptor on the connection's send ring. Unsignalled ones before it succeeded.
        Send = 0,
        /// A descriptor on the connection's receive ring.
        Receive = 1,
        /// No descriptor: a peer's request failed, and with it the connection.
        Connection = 2,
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
        /// The buffer's length in bytes.
        length: u32 = 32..64,
        /// The buffer's address in its region.
        local_address: u64 = 64..128,
        /// The key of the buffer's region.
        lkey: u32 = 128..160,
        /// The key of the peer's region.
        rkey: u32 = 160..192,
        /// The address in the peer's region.
        remote_address: u64 = 192..256,
    }

    /// One slot of a completion ring.
    ///
    /// A connection's first failure is its last completion: what is still on its rings is flushed.
    Completion: 8 words {
        /// How it ended.
        status: Status = 0..4,
        /// Which ring the descriptor was on.
        queue: Queue = 8..10,
        /// The descriptor's index on that ring.
        index: u16 = 16..32,
        /// The connection's index.
        connection: u16 = 32..48,
        /// The length of a received message.
        length: u32 = 64..96,
        /// Set on the ring's first lap, clear on the second, and so on. It is written last.
        phase: bool = 255..256,
    }

    /// Tells the card how far software has come on a ring.
    Doorbell: 1 words {
        /// The index after the last descriptor posted, or after the last completion read.
        index: u16 = 0..16,
        /// The ring.
        ring: u16 = 16..31,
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
