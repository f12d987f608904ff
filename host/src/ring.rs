//! Rings in DMA memory. Many share a region, as a card has fewer regions than rings.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::rc::Rc;

use tidewire_spec::record::Record;
use tidewire_spec::rings::{Key, MAX_RING_LOG2};
use tidewire_spec::tables::{RING_UNIT_BYTES, RegionRow, RingRow};

use crate::device::Device;
use crate::flows::FlowPool;
use crate::memory::Region;
use crate::packets::Templates;
use crate::status::StatusPage;
use crate::{Error, Result};

/// The least that a region for rings holds.
const REGION_BYTES: usize = 256 << 10;
const FEWEST_SLOTS: usize = 8;

type Place = (Rc<Region>, usize);

/// What a card's rings share: the free places for them, by size and aligned to it, its status
/// page, its templates and its flows.
pub(crate) struct RingSpace {
    pub device: Rc<Device>,
    free: RefCell<BTreeMap<usize, Vec<Place>>>,
    status: Option<StatusPage>,
    pub templates: Rc<Templates>,
    pub flows: FlowPool,
}

impl RingSpace {
    pub fn new(device: Rc<Device>) -> Result<Self> {
        let status = device.sizes.packets.then(|| StatusPage::new(&device)).transpose()?;
        let flows = FlowPool::new(device.sizes);
        Ok(RingSpace { device, free: RefCell::default(), status, templates: Rc::default(), flows })
    }

    /// The status page, which a card has if it has the packet service.
    pub fn status(&self) -> Result<&StatusPage> {
        self.status.as_ref().ok_or(Error::Invalid("this card has no packet service"))
    }

    /// Takes a free place, or else half of a larger one.
    fn take(&self, bytes: usize) -> Result<Place> {
        if let Some(place) = self.free.borrow_mut().entry(bytes).or_default().pop() {
            return Ok(place);
        }
        if bytes >= REGION_BYTES {
            return Ok((
                Rc::new(Region::new(
                    &self.device,
                    bytes,
                    RegionRow { rings: true, ..Default::default() },
                )?),
                0,
            ));
        }
        let (region, offset) = self.take(2 * bytes)?;
        self.give(bytes, (region.clone(), offset + bytes));
        Ok((region, offset))
    }

    fn give(&self, bytes: usize, place: Place) {
        self.free.borrow_mut().entry(bytes).or_default().push(place);
    }
}

/// A ring of records. The card must have forgotten it before it is dropped.
pub(crate) struct Ring<R: Record> {
    space: Rc<RingSpace>,
    place: Place,
    pub slots: usize,
    records: PhantomData<R>,
}

impl<R: Record + Default> Ring<R> {
    /// A zeroed ring of at least `slots`.
    pub fn new(space: &Rc<RingSpace>, slots: usize) -> Result<Self> {
        if slots > 1 << MAX_RING_LOG2 {
            return Err(Error::Invalid("a ring holds at most 32,768 entries"));
        }
        Ring::with_slots(space, slots.max(FEWEST_SLOTS).next_power_of_two())
    }

    /// A zeroed array of `slots`, a power of two, of any size.
    pub fn with_slots(space: &Rc<RingSpace>, slots: usize) -> Result<Self> {
        let ring = Ring {
            space: space.clone(),
            place: space.take(slots * R::BYTES)?,
            slots,
            records: PhantomData,
        };
        (0..slots).for_each(|index| ring.write(index, R::default()));
        Ok(ring)
    }

    /// Describes it to the card.
    pub fn row(&self) -> RingRow {
        let (region, offset) = &self.place;
        let region = Key::from_words(&[region.key]).region;
        RingRow {
            valid: true,
            log2_slots: self.slots.ilog2() as u8,
            offset: (offset / RING_UNIT_BYTES) as u32,
            region,
            ..Default::default()
        }
    }

    fn offset(&self, index: usize) -> usize {
        self.place.1 + (index & (self.slots - 1)) * R::BYTES
    }

    /// The key and address of a slot.
    pub fn place(&self, index: usize) -> (u32, u64) {
        (self.place.0.key, self.offset(index) as u64)
    }

    pub fn write(&self, index: usize, record: R) {
        self.place.0.write_record(self.offset(index), record);
    }

    /// Writes from byte `within` of a slot on.
    pub fn write_bytes(&self, index: usize, within: usize, bytes: &[u8]) {
        self.place.0.copy_in(self.offset(index) + within, bytes);
    }

    pub fn read(&self, index: usize) -> R {
        self.place.0.read_record(self.offset(index))
    }
}

impl<R: Record> Drop for Ring<R> {
    fn drop(&mut self) {
        self.space.give(self.slots * R::BYTES, self.place.clone());
    }
}
