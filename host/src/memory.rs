//! Memory that is registered with the card, and the rules that keep Rust and DMA apart.
#![allow(unsafe_code, reason = "DMA memory is a raw pointer")]

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;
use std::sync::atomic::{Ordering, fence};

use tidewire_spec::commands::Command;
use tidewire_spec::record::Record;
use tidewire_spec::rings::{Descriptor, MAX_MESSAGE_BYTES};
use tidewire_spec::tables::RegionRow;

use crate::device::{DOMAIN, Device};
use crate::{DmaMemory, Error, Result};

/// Where exposed memory starts on the wire, which so learns nothing of the host's addresses.
const WIRE_ADDRESS: u64 = 1 << 44;

/// DMA memory with a row in the card's table. It is freed only once the card has let go of it.
pub(crate) struct Region {
    device: Rc<Device>,
    memory: Option<Box<dyn DmaMemory>>,
    pub key: u32,
}

impl Region {
    /// `row` gives the rights and the start.
    pub fn new(device: &Rc<Device>, bytes: usize, row: RegionRow) -> Result<Self> {
        let memory = device.platform.allocate(bytes.max(1))?;
        assert!(memory.bytes().len() >= bytes, "the platform allocated too little");
        memory.hand_to_card(0..bytes);
        let row = RegionRow {
            domain: DOMAIN,
            length: bytes as u64,
            bus_address: memory.bus_address(),
            ..row
        };
        let key = device.create(Command::CreateRegion, row, "regions")?.object;
        Ok(Region { device: device.clone(), memory: Some(memory), key })
    }

    fn memory(&self) -> &dyn DmaMemory {
        self.memory.as_deref().expect("it is taken only in `drop`")
    }

    fn pointer(&self, range: Range<usize>) -> *mut u8 {
        let bytes = self.memory().bytes();
        assert!(range.start <= range.end && range.end <= bytes.len());
        bytes.cast::<u8>().as_ptr().wrapping_add(range.start)
    }

    /// Writes a record at `offset`, which is a multiple of four, for the card to read.
    pub fn write_record<R: Record>(&self, offset: usize, record: R) {
        let range = offset..offset + R::BYTES;
        let words = self.pointer(range.clone()).cast::<u32>();
        for (index, word) in record.to_words().as_ref().iter().enumerate() {
            // SAFETY: it is in bounds and aligned, and no reference to a ring's memory is ever made.
            unsafe { words.add(index).write_volatile(word.to_le()) };
        }
        self.memory().hand_to_card(range);
        fence(Ordering::Release);
    }

    /// Reads a record that the card may be writing. A later call sees at least as much.
    pub fn read_record<R: Record>(&self, offset: usize) -> R {
        let range = offset..offset + R::BYTES;
        let words = self.pointer(range.clone()).cast::<u32>();
        self.memory().hand_back(range);
        // SAFETY: as in `write_record`.
        let record = R::from_fn(|index| u32::from_le(unsafe { words.add(index).read_volatile() }));
        fence(Ordering::Acquire);
        record
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !self.device.destroy(Command::DestroyRegion, self.key) {
            std::mem::forget(self.memory.take());
        }
    }
}

/// Bytes that a request can send or fill. It reads as a slice of its length.
pub struct Buffer {
    region: Rc<Region>,
    offset: usize,
    capacity: usize,
    length: usize,
}

impl Buffer {
    pub(crate) fn allocate(device: &Rc<Device>, count: usize, bytes: usize) -> Result<Vec<Buffer>> {
        let total = count.checked_mul(bytes).filter(|_| bytes <= MAX_MESSAGE_BYTES as usize);
        let total = total.ok_or(Error::Invalid("a buffer holds at most 2 GiB"))?;
        let region = Rc::new(Region::new(
            device,
            total,
            RegionRow { local_write: true, ..Default::default() },
        )?);
        Ok((0..count)
            .map(|n| Buffer {
                region: region.clone(),
                offset: n * bytes,
                capacity: bytes,
                length: bytes,
            })
            .collect())
    }

    /// The most that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Sets how much of it the next request uses.
    ///
    /// # Panics
    /// If `length` is more than its capacity.
    pub fn set_len(&mut self, length: usize) {
        assert!(
            length <= self.capacity,
            "{length} bytes do not fit in a buffer of {}",
            self.capacity
        );
        self.length = length;
    }

    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.length
    }

    pub(crate) fn belongs_to(&self, device: &Rc<Device>) -> bool {
        Rc::ptr_eq(&self.region.device, device)
    }

    /// Describes it to the card. The caller must keep it from its user until [`Buffer::take_back`].
    pub(crate) fn lend(&self) -> Descriptor {
        self.region.memory().hand_to_card(self.range());
        Descriptor {
            length: self.length as u32,
            local_address: self.offset as u64,
            lkey: self.region.key,
            ..Default::default()
        }
    }

    pub(crate) fn take_back(&self) {
        self.region.memory().hand_back(self.range());
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: buffers do not overlap, no peer has rights to them, and the card writes to one
        // only while a connection owns it.
        unsafe { std::slice::from_raw_parts(self.region.pointer(self.range()), self.length) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.region.pointer(self.range()), self.length) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.length, self.capacity)
    }
}

/// What peers may do with exposed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    /// READ it.
    Read,
    /// WRITE to it.
    Write,
    /// Both.
    ReadWrite,
}

/// Where a WRITE or a READ goes in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteBuffer {
    /// The first byte's address.
    pub address: u64,
    /// The region's remote key.
    pub key: u32,
}

/// Memory that a peer may change at any time, which is why it is copied and never borrowed.
pub struct Exposed {
    region: Region,
    length: usize,
}

impl Exposed {
    pub(crate) fn allocate(device: &Rc<Device>, length: usize, rights: Rights) -> Result<Self> {
        let (remote_read, remote_write) = (rights != Rights::Write, rights != Rights::Read);
        let row =
            RegionRow { remote_read, remote_write, start: WIRE_ADDRESS, ..Default::default() };
        Ok(Exposed { region: Region::new(device, length, row)?, length })
    }

    /// What a peer needs to reach it from byte `offset` on.
    pub fn remote(&self, offset: usize) -> RemoteBuffer {
        RemoteBuffer { address: WIRE_ADDRESS.wrapping_add(offset as u64), key: self.region.key }
    }

    fn range(&self, offset: usize, length: usize) -> Range<usize> {
        let end = offset.checked_add(length).filter(|&end| end <= self.length);
        offset
            ..end.unwrap_or_else(|| {
                panic!("{length} bytes at {offset} do not fit in {}", self.length)
            })
    }

    /// Copies out of it.
    ///
    /// # Panics
    /// If the bytes from `offset` on are too few.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let range = self.range(offset, into.len());
        self.region.memory().hand_back(range.clone());
        fence(Ordering::Acquire);
        // SAFETY: it is in bounds, and nothing borrows it. DMA at the same time can only mix old bytes with new.
        unsafe { self.region.pointer(range).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
    }

    /// Copies into it.
    ///
    /// # Panics
    /// If the bytes from `offset` on are too few.
    pub fn write(&mut self, offset: usize, from: &[u8]) {
        let range = self.range(offset, from.len());
        // SAFETY: as in `read`.
        unsafe {
            self.region.pointer(range.clone()).copy_from_nonoverlapping(from.as_ptr(), from.len())
        };
        self.region.memory().hand_to_card(range);
        fence(Ordering::Release);
    }
}
