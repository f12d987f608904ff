//! The RAM that is not plain Rust data: the mailbox, what DMA reaches, and all that lies above the stack.
#![allow(unsafe_code, reason = "memory that the host and the DMA engine share")]

use core::mem::MaybeUninit;
use core::ptr::with_exposed_provenance_mut;

use tidewire_firmware::objects::Memory;
use tidewire_spec::commands::{ARGUMENTS_AT, PRIVATE_AT, PRIVATE_BYTES};
use tidewire_spec::record::Record;
use tidewire_spec::registers::Sizes;
use tidewire_spec::rings::{Completion, Descriptor};
use tidewire_spec::tables::{RING_UNIT_BYTES, RingRow};

use crate::board::Board;

/// The slots of each ring.
pub const RING_SLOTS: usize = 8;
/// Room for a frame of the usual Ethernet MTU, with a VLAN tag.
pub const FRAME_BYTES: usize = 1520;
/// The frames that can wait for the firmware.
pub const RECEIVE_BUFFERS: usize = 3;

/// A word, or a byte, of the mailbox.
pub fn mailbox<T: Copy>(offset: usize) -> &'static volatile_register::RW<T> {
    // SAFETY: the linker leaves the mailbox alone, and callers pass the offsets in `tidewire_spec`.
    unsafe { &*with_exposed_provenance_mut(offset) }
}

/// Stores a word, or a byte, in the mailbox.
pub fn post<T: Copy + 'static>(offset: usize, value: T) {
    // SAFETY: nothing in the mailbox is Rust's.
    unsafe { mailbox(offset).write(value) }
}

/// The address so far below the end of the RAM. Watchers read what lies there, so it is like the mailbox.
pub fn below_end(depth: usize) -> usize {
    (usize::from(Board.sizes().firmware_pages) << 12) - depth
}

/// The arguments of the host's command.
pub fn arguments<R: Record>() -> R {
    read_record(ARGUMENTS_AT)
}

pub fn read_record<R: Record>(offset: usize) -> R {
    R::from_fn(|word| mailbox(offset + 4 * word).read())
}

pub fn write_record(offset: usize, record: impl Record) {
    record
        .to_words()
        .as_ref()
        .iter()
        .enumerate()
        .for_each(|(word, &value)| post(offset + 4 * word, value));
}

/// Where the connection manager's private data lies. The host keeps out while a command runs.
pub fn with_private_data<R>(action: impl FnOnce(&mut [u8]) -> R) -> R {
    // SAFETY: it lies in the mailbox, and no caller asks for it twice at once.
    action(unsafe {
        core::slice::from_raw_parts_mut(with_exposed_provenance_mut(PRIVATE_AT), PRIVATE_BYTES[1])
    })
}

/// What the DMA engine reads and writes. Each ring is aligned to its size.
#[repr(C, align(512))]
pub struct Shared {
    send: [<Descriptor as Record>::Words; RING_SLOTS],
    receive: [<Descriptor as Record>::Words; RING_SLOTS],
    completions: [<Completion as Record>::Words; RING_SLOTS],
    /// The receive buffers, and then the one for sending.
    buffers: [[u8; FRAME_BYTES]; RECEIVE_BUFFERS + 1],
}

/// The only way to [`Shared`]. It is never borrowed whole, as the card may be writing to part of it.
pub struct SharedRam(*mut Shared);

impl SharedRam {
    /// The send, receive and completion rings.
    pub fn rings(&self) -> [RingRow; 3] {
        use core::mem::offset_of;
        [offset_of!(Shared, send), offset_of!(Shared, receive), offset_of!(Shared, completions)]
            .map(|offset| RingRow {
                valid: true,
                log2_slots: RING_SLOTS.ilog2() as u8,
                offset: ((self.0.expose_provenance() + offset) / RING_UNIT_BYTES) as u32,
                ..Default::default()
            })
    }

    /// Writes a descriptor to the send ring, or else the receive ring.
    pub fn post(&mut self, send: bool, index: u16, descriptor: Descriptor) {
        let slot = usize::from(index) % RING_SLOTS;
        let descriptor =
            Descriptor { generation: (usize::from(index) / RING_SLOTS) as u8, ..descriptor };
        // SAFETY: the slot lies in `Shared`, and the card only reads it.
        unsafe {
            let ring = if send { &raw mut (*self.0).send } else { &raw mut (*self.0).receive };
            (&raw mut (*ring)[slot]).write_volatile(descriptor.to_words());
        }
    }

    /// The completion at `index`, once the card has written it.
    pub fn completion(&self, index: u16) -> Option<Completion> {
        // SAFETY: the slot lies in `Shared`, and any bits are valid words.
        let read = || unsafe {
            (&raw const (*self.0).completions[usize::from(index) % RING_SLOTS]).read_volatile()
        };
        // The phase is written last, so the rest is whole only in a read that comes after seeing it.
        let ready = Completion::from_words(&read()).phase == (usize::from(index) & RING_SLOTS == 0);
        ready.then(|| Completion::from_words(&read()))
    }

    /// A frame buffer. Its address on the card is the same as the core's.
    pub fn buffer(&self, number: usize) -> *mut [u8; FRAME_BYTES] {
        // SAFETY: the index is checked, so the buffer lies in `Shared`.
        unsafe { &raw mut (*self.0).buffers[number] }
    }
}

/// Divides up the RAM. It must be called only once. It also returns where the rest starts.
pub fn take(sizes: Sizes) -> (SharedRam, Memory<'static>, usize) {
    // Zeroing all of this would only slow the start.
    #[unsafe(link_section = ".uninit")]
    static mut SHARED: MaybeUninit<Shared> = MaybeUninit::uninit();
    unsafe extern "C" {
        static _stack_start: u8;
    }

    let shared = (&raw mut SHARED).cast::<Shared>();
    let mut free = (&raw const _stack_start).addr();
    // SAFETY: this runs once, before the card knows of the rings. Nothing else uses the RAM above the
    // stack, the last line checks that there is enough, and any bits are valid for what is put there.
    unsafe {
        (&raw mut (*shared).completions).write_volatile(Default::default());
        unsafe fn carve<T>(free: &mut usize, log2_count: u8) -> &'static mut [T] {
            let start = with_exposed_provenance_mut(*free);
            *free += size_of::<T>() << log2_count;
            // SAFETY: as above.
            unsafe { core::slice::from_raw_parts_mut(start, 1 << log2_count) }
        }
        let memory = Memory {
            regions: carve(&mut free, sizes.regions),
            receive_rings: carve(&mut free, sizes.connections),
            completion_rings: carve(&mut free, sizes.completion_rings),
            connections: carve(&mut free, sizes.connections),
            parts: carve(&mut free, sizes.connections),
            peers: carve(&mut free, sizes.connections),
            limits: carve(&mut free, sizes.connections),
            paths: carve(&mut free, sizes.connections),
        };
        assert!(free <= below_end(0));
        (SharedRam(shared), memory, free)
    }
}
