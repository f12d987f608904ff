//! Memory that is registered with the card, and the rules that keep Rust and DMA apart.
#![allow(unsafe_code, reason = "DMA memory is a raw pointer")]

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;
use std::sync::atomic::{Ordering, fence};

use tidewire_spec::commands::Command;
use tidewire_spec::record::Record;
use tidewire_spec::rings::{MAX_MESSAGE_BYTES, Piece};
use tidewire_spec::tables::RegionRow;

use crate::device::{DOMAIN, Device};
use crate::{DmaMemory, Error, Pages, Result};

/// DMA memory, and the table of its pages if they are scattered.
struct Mapping {
    memory: Box<dyn DmaMemory>,
    _table: Option<Box<dyn DmaMemory>>,
    /// Its place and length.
    row: RegionRow,
}

impl Mapping {
    fn new(device: &Device, bytes: usize, contiguous: bool) -> Result<Self> {
        let platform = &device.platform;
        let memory = if contiguous {
            platform.allocate(bytes.max(1))
        } else {
            platform.allocate_pages(bytes.max(1))
        }?;
        assert!(memory.bytes().len() >= bytes, "the platform allocated too little");
        memory.hand_to_card(0..bytes);
        let row = RegionRow {
            domain: DOMAIN,
            length: bytes as u64,
            bus_address: memory.bus_address(),
            ..Default::default()
        };
        let Some(Pages { log2_size, first_offset, addresses }) = memory.pages() else {
            return Ok(Mapping { memory, _table: None, row });
        };
        let entries: Vec<u8> = addresses.iter().flat_map(|address| address.to_le_bytes()).collect();
        let table = platform.allocate(entries.len())?;
        assert!(table.bytes().len() >= entries.len(), "the platform allocated too little");
        // SAFETY: the table is new, and large enough.
        unsafe {
            table
                .bytes()
                .cast::<u8>()
                .as_ptr()
                .copy_from_nonoverlapping(entries.as_ptr(), entries.len())
        };
        table.hand_to_card(0..entries.len());
        let row = RegionRow {
            paged: true,
            log2_page: log2_size,
            first_offset,
            bus_address: table.bus_address(),
            ..row
        };
        Ok(Mapping { memory, _table: Some(table), row })
    }
}

/// DMA memory with a row in the card's table. It is freed only once the card has let go of it.
pub(crate) struct Region {
    device: Rc<Device>,
    mapping: Rc<Mapping>,
    pub key: u32,
}

impl Region {
    /// `rights` gives the rights and the start.
    pub fn new(device: &Rc<Device>, bytes: usize, rights: RegionRow) -> Result<Self> {
        Region::register(device, Rc::new(Mapping::new(device, bytes, rights.rings)?), rights)
    }

    /// The same memory in another row. It must not be one that holds buffers.
    pub fn again(&self, rights: RegionRow) -> Result<Self> {
        Region::register(&self.device, self.mapping.clone(), rights)
    }

    fn register(device: &Rc<Device>, mapping: Rc<Mapping>, rights: RegionRow) -> Result<Self> {
        let RegionRow { domain, length, bus_address, paged, log2_page, first_offset, .. } =
            mapping.row;
        let row =
            RegionRow { domain, length, bus_address, paged, log2_page, first_offset, ..rights };
        Ok(Region {
            key: device.create(Command::CreateRegion, row, "regions")?.object,
            device: device.clone(),
            mapping,
        })
    }

    /// Its place and length.
    pub fn row(&self) -> &RegionRow {
        &self.mapping.row
    }

    fn memory(&self) -> &dyn DmaMemory {
        &*self.mapping.memory
    }

    fn pointer(&self, range: Range<usize>) -> *mut u8 {
        let length = self.mapping.row.length;
        assert!(
            range.start <= range.end && range.end as u64 <= length,
            "bytes {range:?} do not fit in {length}"
        );
        self.memory().bytes().cast::<u8>().as_ptr().wrapping_add(range.start)
    }

    /// Copies out of memory that holds no buffers.
    pub fn copy_out(&self, offset: usize, into: &mut [u8]) {
        let range = offset..offset.wrapping_add(into.len());
        let from = self.pointer(range.clone());
        self.memory().hand_back(range);
        fence(Ordering::Acquire);
        // SAFETY: it is in bounds, and nothing borrows it. DMA at the same time can only mix old bytes with new.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
    }

    /// Lends memory that holds no buffers.
    ///
    /// # Safety
    /// Neither the card nor `copy_in` may write to `range` while it is lent.
    pub unsafe fn view(&self, range: Range<usize>) -> &[u8] {
        self.memory().hand_back(range.clone());
        // SAFETY: it is in bounds, and the caller keeps writers out.
        unsafe { std::slice::from_raw_parts(self.pointer(range.clone()), range.len()) }
    }

    /// Copies into memory that holds no buffers.
    pub fn copy_in(&self, offset: usize, from: &[u8]) {
        let range = offset..offset.wrapping_add(from.len());
        // SAFETY: as in `copy_out`.
        unsafe { self.pointer(range.clone()).copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        self.memory().hand_to_card(range);
        fence(Ordering::Release);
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
            std::mem::forget(self.mapping.clone());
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
    pub(crate) fn lend(&self) -> Piece {
        self.lend_part(0..self.length)
    }

    /// The same for some of its bytes.
    pub(crate) fn lend_part(&self, part: Range<usize>) -> Piece {
        let start = self.offset + part.start;
        self.region.memory().hand_to_card(start..start + part.len());
        Piece {
            length: part.len() as u32,
            address: start as u64,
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
