//! A host's DMA memory, and where it lies on its card's bus.
#![allow(unsafe_code, reason = "the driver and the simulated bus share this memory")]

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;

use tidewire_host::DmaMemory;

const PAGE: usize = 4096;

/// Every live allocation, by bus address.
#[derive(Clone)]
pub struct Pages {
    mapped: Rc<RefCell<BTreeMap<u64, NonNull<[u8]>>>>,
    bus: Range<u64>,
}

struct Allocation {
    pages: Pages,
    bus_address: u64,
    bytes: NonNull<[u8]>,
    /// What was allocated, which has room to align `bytes`.
    block: (NonNull<u8>, Layout),
}

// SAFETY: the memory is zeroed and aligned, and only `Pages` reaches it besides the driver.
unsafe impl DmaMemory for Allocation {
    fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }

    fn bus_address(&self) -> u64 {
        self.bus_address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.pages.mapped.borrow_mut().remove(&self.bus_address);
        // SAFETY: it was allocated like this, and the bus can no longer reach it.
        unsafe { dealloc(self.block.0.as_ptr(), self.block.1) }
    }
}

impl Pages {
    /// Allocations go in the upper half of a bus of `address_bits`, so that its top bit is used.
    pub fn new(address_bits: usize) -> Self {
        Pages {
            mapped: Rc::default(),
            bus: 1 << (address_bits - 1)..u64::MAX >> (64 - address_bits),
        }
    }

    /// An unmapped page follows each allocation.
    pub fn allocate(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>> {
        let exhausted = || io::Error::from(io::ErrorKind::OutOfMemory);
        let length = bytes
            .checked_next_multiple_of(PAGE)
            .filter(|&length| length < 1 << 40)
            .ok_or_else(exhausted)?;
        let mut mapped = self.mapped.borrow_mut();
        let mut bus_address = self.bus.start;
        for (&start, taken) in mapped.iter() {
            if start - bus_address >= (length + PAGE) as u64 {
                break;
            }
            bus_address = start + (taken.len() + PAGE) as u64;
        }
        if self.bus.end.saturating_sub(bus_address) < length as u64 {
            return Err(exhausted());
        }
        // With no alignment asked for, the system hands out pages that cost nothing until they are used.
        let layout = Layout::array::<u8>(length + PAGE).map_err(|_| exhausted())?;
        // SAFETY: the size is not zero, and the aligned start leaves `length` bytes of the block.
        let (block, start) = unsafe {
            let block = NonNull::new(alloc_zeroed(layout)).ok_or_else(exhausted)?;
            (block, block.add(block.align_offset(PAGE)))
        };
        let bytes = NonNull::slice_from_raw_parts(start, length);
        mapped.insert(bus_address, bytes);
        Ok(Box::new(Allocation { pages: self.clone(), bus_address, bytes, block: (block, layout) }))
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
