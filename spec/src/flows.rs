//! Expected flows: SENDs between two Tidewire cards, of which only the lost packets go again.
//!
//! The sender announces a message with one request in its connection's sequence, which takes the next
//! receive buffer as a SEND would. The message's packets then say where they belong, and land in any
//! order. The sender probes, and the receiver reports what is missing and how much more it grants.
//!
//! Each of these packets has a `JobHeader`, whose `message` is the grant's number: how many expected
//! messages the connection has had before, in that direction.

use crate::{codes, records};

/// The flows that a card can send on at once, and those that it can receive on.
pub const FLOWS: usize = 32;
/// A report covers so many packets, from a multiple of that.
pub const REPORT_PACKETS: usize = 32;
/// The most packets that a grant reaches past the first that is missing.
pub const GRANT_PACKETS: usize = 2048;
/// The least. A sender may go so far before it has heard from the receiver.
pub const FIRST_GRANT_PACKETS: usize = 512;

codes! {
    /// What a report says of a message.
    Verdict: 2 bits {
        /// Its announcement has not been taken.
        Unknown = 0,
        /// It has a buffer, and a grant.
        Granted = 1,
        /// All of it is in memory.
        Whole = 2,
    }
}

records! {
    /// The PSN of a packet on a flow.
    FlowPsn: 1 words {
        /// The low bits of the packet's number in its message.
        sequence: u16 = 0..11,
        /// Differs each time that the flow is used. Zero is never valid.
        generation: u8 = 11..19,
        /// The sender's flow.
        flow: u8 = 19..24,
    }
}
