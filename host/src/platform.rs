//! What the driver needs from the machine that a card is in.
#![allow(unsafe_code, reason = "DMA memory is a raw pointer")]

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::time::Duration;

/// The way to one card.
pub trait Platform {
    /// Reads the register at `offset` bytes. All ones means that the card is gone.
    fn read(&self, offset: usize) -> u32;
    /// Writes a register, after every earlier write to registers or DMA memory.
    fn write(&self, offset: usize, value: u32);
    /// At least `bytes` of zeroed memory that is contiguous on the card's bus.
    fn allocate(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>>;
    /// The same, but its pages may be scattered.
    fn allocate_pages(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>> {
        self.allocate(bytes)
    }
    /// Returns when the card's interrupt line is high, or after `timeout`, or sooner.
    fn wait(&self, timeout: Duration);
    /// The same, but it also returns when `other` can be read.
    fn wait_or_readable(&self, timeout: Duration, _other: BorrowedFd) {
        self.wait(timeout.min(Duration::from_millis(1)));
    }

    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    /// A second way to the card's registers and time, which another thread may use beside this one.
    fn for_another_thread(&self) -> io::Result<Box<dyn Platform + Send>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only one thread can reach this card"))
    }
}

/// Where scattered memory lies on the card's bus.
pub struct Pages {
    /// The logarithm of their size: 12 to 30.
    pub log2_size: u8,
    /// Where the memory starts in the first.
    pub first_offset: u32,
    /// The bus address of each, aligned to its size.
    pub addresses: Vec<u64>,
}

/// Memory that the card can reach. Dropping it frees it.
///
/// # Safety
/// [`bytes`](Self::bytes) must always return the same initialised memory, aligned to 4 KiB, which
/// only the driver and the card's DMA at its bus address or pages touch until it is dropped.
pub unsafe trait DmaMemory {
    /// Where the host sees it.
    fn bytes(&self) -> NonNull<[u8]>;
    /// Where the card sees it.
    fn bus_address(&self) -> u64;
    /// Where the card sees it instead, if it is scattered.
    fn pages(&self) -> Option<Pages> {
        None
    }
    /// Makes what the host has written to `range` visible to the card. A coherent bus needs nothing.
    fn hand_to_card(&self, _range: Range<usize>) {}
    /// Makes what the card has written to `range` visible to the host. A coherent bus needs nothing.
    fn hand_back(&self, _range: Range<usize>) {}
}
