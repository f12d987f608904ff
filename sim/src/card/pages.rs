//! A host's DMA memory, and where it lies on its card's bus.
#![allow(unsafe_code, reason = "the driver and the simulated bus share this memory")]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;

use memmap2::{MmapOptions, MmapRaw};
use tidewire_host::DmaMemory;

const PAGE: usize = 4096;

/// Every live allocation or page, by bus address.
#[derive(Clone)]
pub struct Pages {
    mapped: Rc<RefCell<BTreeMap<u64, NonNull<[u8]>>>>,
    bus: Range<u64>,
    /// Where the search for room starts, so that a freed address stays unmapped for long.
    cursor: Rc<Cell<u64>>,
}

struct Allocation {
    pages: Pages,
    /// Where each of its pieces is mapped, and their size if they are pages.
    pieces: Vec<u64>,
    page_bytes: Option<usize>,
    memory: MmapRaw,
}

// SAFETY: the memory is zeroed and aligned, and only `Pages` reaches it besides the driver.
unsafe impl DmaMemory for Allocation {
    fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(
            NonNull::new(self.memory.as_mut_ptr()).expect("it is mapped"),
            self.memory.len(),
        )
    }

    fn bus_address(&self) -> u64 {
        self.pieces[0]
    }

    fn pages(&self) -> Option<tidewire_host::Pages> {
        let within = self.page_bytes? as u64 - 1;
        let addresses = self.pieces.iter().map(|piece| piece & !within).collect();
        Some(tidewire_host::Pages {
            log2_size: within.count_ones() as u8,
            first_offset: (self.pieces[0] & within) as u32,
            addresses,
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.pieces.iter().for_each(|piece| _ = self.pages.mapped.borrow_mut().remove(piece));
    }
}

impl Pages {
    /// Allocations go in the upper half of a bus of `address_bits`, so that its top bit is used.
    pub fn new(address_bits: usize) -> Self {
        Pages {
            mapped: Rc::default(),
            cursor: Rc::default(),
            bus: 1 << (address_bits - 1)..u64::MAX >> (64 - address_bits),
        }
    }

    /// Maps `bytes` at `offset` past a multiple of `align`, with an unmapped page on each side.
    fn map(&self, bytes: NonNull<[u8]>, align: u64, offset: u64) -> Option<u64> {
        let (mut mapped, guard) = (self.mapped.borrow_mut(), PAGE as u64);
        let address = [self.cursor.get().max(self.bus.start), self.bus.start]
            .into_iter()
            .find_map(|mut from| {
                loop {
                    let start = from.checked_next_multiple_of(align)?.checked_add(offset)?;
                    let end = start
                        .checked_add(bytes.len() as u64 + guard)
                        .filter(|&end| end <= self.bus.end)?;
                    match mapped
                        .range(..end)
                        .next_back()
                        .map(|(start, taken)| start + taken.len() as u64 + guard)
                    {
                        Some(taken_until) if taken_until > start => from = taken_until,
                        _ => return Some(start),
                    }
                }
            })?;
        self.cursor.set(address + bytes.len() as u64 + guard);
        mapped.insert(address, bytes);
        Some(address)
    }

    /// With `page_bytes`, it lies on such pages in reverse order, and starts 4 KiB before the end of the first.
    pub fn allocate(
        &self,
        bytes: usize,
        page_bytes: Option<usize>,
    ) -> io::Result<Box<dyn DmaMemory>> {
        let length = bytes
            .checked_next_multiple_of(PAGE)
            .filter(|&length| length < 1 << 40)
            .ok_or(io::ErrorKind::OutOfMemory)?;
        self.place(MmapOptions::new().len(length).no_reserve_swap().map_anon()?.into(), page_bytes)
    }

    /// Puts memory that another process also has on the bus.
    pub fn share(&self, memory: MmapRaw) -> io::Result<Box<dyn DmaMemory>> {
        self.place(memory, None)
    }

    fn place(&self, memory: MmapRaw, page_bytes: Option<usize>) -> io::Result<Box<dyn DmaMemory>> {
        let exhausted = || io::Error::from(io::ErrorKind::OutOfMemory);
        let mut allocation = Allocation { pages: self.clone(), pieces: vec![], page_bytes, memory };
        let (start, length) = (allocation.bytes().cast::<u8>(), allocation.memory.len());
        let (page, first) = page_bytes.map_or((PAGE, length), |page| (page, PAGE));
        let mut end = length;
        for from in (first..length).step_by(page).rev().chain([0]) {
            // SAFETY: `from` lies within the allocation.
            let piece = NonNull::slice_from_raw_parts(unsafe { start.add(from) }, end - from);
            allocation.pieces.push(
                self.map(piece, page as u64, if from == 0 { (page - PAGE) as u64 } else { 0 })
                    .ok_or_else(exhausted)?,
            );
            end = from;
        }
        allocation.pieces.reverse();
        Ok(Box::new(allocation))
    }

    /// Where the host sees `length` bytes at `address`.
    ///
    /// # Panics
    /// If they are not mapped, which is a fault in the gateware or the driver.
    fn find(&self, address: u64, length: usize) -> *mut u8 {
        let mapped = self.mapped.borrow();
        let found = mapped
            .range(..=address)
            .next_back()
            .filter(|(start, bytes)| (address - *start) as usize + length <= bytes.len());
        let (start, bytes) = found
            .unwrap_or_else(|| panic!("the card reached for {address:#x}, which is not mapped"));
        bytes.cast::<u8>().as_ptr().wrapping_add((address - start) as usize)
    }

    /// The addresses at which the host sees `length` bytes at `address`.
    pub fn host_range(&self, address: u64, length: usize) -> Range<usize> {
        let start = self.find(address, length).addr();
        start..start + length
    }

    /// The bus address of each copy of `wanted` that starts on a multiple of four.
    pub fn search(&self, wanted: &[u8]) -> Vec<u64> {
        let mut found = vec![];
        for (&start, piece) in self.mapped.borrow().iter() {
            let mut bytes = vec![0; piece.len()];
            self.read(start, &mut bytes);
            found.extend(
                (start..)
                    .zip(bytes.windows(wanted.len()))
                    .step_by(4)
                    .filter(|(_, run)| *run == wanted)
                    .map(|(address, _)| address),
            );
        }
        found
    }

    pub fn read(&self, address: u64, into: &mut [u8]) {
        // SAFETY: the bytes are mapped, and the driver runs on this thread, so not now.
        unsafe {
            self.find(address, into.len()).copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        }
    }

    /// Writes the bytes whose bits are set in `strobes`.
    pub fn write(&self, address: u64, data: &[u8], strobes: u64) {
        let start = self.find(address, data.len());
        for (lane, &byte) in data.iter().enumerate().filter(|(lane, _)| strobes >> lane & 1 == 1) {
            // SAFETY: as in `read`.
            unsafe { start.add(lane).write(byte) }
        }
    }
}
