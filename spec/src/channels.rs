//! What the two ends of a channel tell each other in the connection manager's private data.
//!
//! A peer that sends no [`Hello`] is a plain verbs program, and gets plain SENDs.

use crate::records;

/// What a [`Hello`] starts with: "TWC1".
pub const HELLO_MAGIC: u32 = u32::from_le_bytes(*b"TWC1");

records! {
    /// One end's pool, and where it takes credits.
    Hello: 7 words {
        /// [`HELLO_MAGIC`].
        magic: u32 = 0..32,
        /// The longest message that it takes.
        buffer_bytes: u32 = 32..64,
        /// How many it takes before it has freed any.
        buffers: u32 = 64..96,
        /// The key of its credit word.
        key: u32 = 96..128,
        /// That word's address. Its peer WRITEs there how many buffers it has freed, modulo 2^32.
        address: u64 = 128..192,
        /// What its messages on flows bring.
        job_key: u16 = 192..208,
        /// It takes such messages, if they bring the same.
        flows: bool = 208..209,
    }
}
