//! What the driver needs from the machine that a card is in.
#![allow(unsafe_code, reason = "DMA memory is a raw pointer")]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

/// The way to one card.
pub trait Platform {
    /// Reads the register at `offset` bytes. All ones means that the card is gone.
    fn read(&self, offset: usize) -> u32;
    /// Writes a register, after every earlier write to registers or DMA memory.
    fn write(&self, offset: usize, value: u32);
    /// At least `bytes` of zeroed memory that the card can reach.
    fn allocate(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>>;
    /// Returns when the card's interrupt line is high, or after `timeout`, or sooner.
    fn wait(&self, timeout: Duration);
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
}

/// Memory that is contiguous on the card's bus. Dropping it frees it.
///
/// # Safety
/// [`bytes`](Self::bytes) must always return the same initialised memory, aligned to 4 KiB, which
/// only the driver and the card's DMA at [`bus_address`](Self::bus_address) touch until it is dropped.
pub unsafe trait DmaMemory {
    /// Where the host sees it.
    fn bytes(&self) -> NonNull<[u8]>;
    /// Where the card sees it.
    fn bus_address(&self) -> u64;
    /// Makes what the host has written to `range` visible to the card. A coherent bus needs nothing.
    fn hand_to_card(&self, _range: Range<usize>) {}
    /// Makes what the card has written to `range` visible to the host. A coherent bus needs nothing.
    fn hand_back(&self, _range: Range<usize>) {}
}
