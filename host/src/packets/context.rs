//! Receive contexts: a header ring and eager memory, which the card fills without descriptors.

use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::commands::{Command, NewContext, Refusal};
use tidewire_spec::headers::{BTH_AT, EXTENSION_AT, JobHeader, TAG_BYTES, UDP_AT};
use tidewire_spec::packets::SLOT_BYTES;
use tidewire_spec::record::Record;
use tidewire_spec::registers::{HostRegister, Interrupts};
use tidewire_spec::rings::{Completion, Doorbell, Key, MAX_FRAME_BYTES, Status};
use tidewire_spec::tables::{RING_UNIT_BYTES, RegionRow, RingRow};

use crate::completion_ring::CompletionRing;
use crate::device::DOMAIN;
use crate::error::require;
use crate::memory::Region;
use crate::ring::RingSpace;
use crate::{Card, Error, Failure, Result};

/// The card hears of free slots once they make up this share of either ring.
const RELEASE_SHARE: usize = 8;

/// What a context takes, besides the eager packets for its queue pair number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Steering {
    /// Nothing.
    #[default]
    EagerOnly,
    /// Whole IPv4 datagrams for this UDP port. A card steers at most 7.
    Port(u16),
    /// Every frame that goes nowhere else, but for ARP and DHCP. The card then leaves ping to its host.
    Default,
}

/// What a context is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextOptions {
    /// What it takes.
    pub steering: Steering,
    /// Eager packets with any other are dropped.
    pub job_key: u16,
    /// How many frames it holds: up to 16,384, rounded up to a power of two.
    pub frames: usize,
    /// How much payload, in slots of 128 bytes: up to 4 MiB, rounded likewise. Each frame takes a slot at least.
    pub eager_bytes: usize,
}

impl Default for ContextOptions {
    fn default() -> Self {
        ContextOptions {
            steering: Steering::default(),
            job_key: 0,
            frames: 1024,
            eager_bytes: 1 << 20,
        }
    }
}

/// A frame that has arrived, where the card has put it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Its Ethernet header, and those of a UDP datagram or an eager packet.
    pub headers: &'a [u8],
    /// The rest. That of a datagram or an eager packet is without padding or ICRC.
    pub payload: &'a [u8],
    /// How many frames the context had dropped before it, for want of room. It wraps at 2^24.
    pub dropped: u32,
}

impl Frame<'_> {
    /// If it is an eager packet: its message's number, and its offset in that.
    pub fn fragment(&self) -> Option<(u32, usize)> {
        let words =
            self.headers.get(EXTENSION_AT..)?.last_chunk::<{ JobHeader::BYTES }>()?.as_chunks().0;
        let job = JobHeader::from_fn(|word| u32::from_be_bytes(words[words.len() - 1 - word]));
        Some((job.message, job.offset as usize))
    }
}

/// A context's rings on the card, since it was last opened.
struct Rings {
    space: Rc<RingSpace>,
    completions: CompletionRing,
    header_ring: u16,
    /// For the header ring and eager memory: the slots that have been read, and those that the card knows of.
    read: [u16; 2],
    released: [u16; 2],
}

impl Drop for Rings {
    fn drop(&mut self) {
        self.space.device.destroy(Command::DestroyReceiveRing, self.header_ring.into());
    }
}

/// Takes frames off the wire. When it is full it drops and counts them, and harms no other.
pub struct Context {
    options: ContextOptions,
    qpn: u32,
    rings: Rings,
    /// A freeze or an error has closed it on the card.
    stopped: bool,
    /// The slots of the header ring and of eager memory, and where the former starts.
    slots: [usize; 2],
    headers_at: usize,
    memory: Region,
}

impl Card {
    /// A receive context. It takes a connection, a completion queue and a region.
    pub fn context(&self, options: &ContextOptions) -> Result<Context> {
        self.rings.status()?;
        require(
            options.frames <= 1 << 14 && options.eager_bytes <= 4 << 20,
            "a context holds at most 16,384 frames, and 4 MiB",
        )?;
        require(options.steering != Steering::Port(0), "nothing can listen on port 0")?;
        let slots = [
            options.frames.max(8),
            options.eager_bytes.max(2 * MAX_FRAME_BYTES).div_ceil(SLOT_BYTES),
        ]
        .map(usize::next_power_of_two);
        let headers_at =
            (slots[1] * SLOT_BYTES + MAX_FRAME_BYTES).next_multiple_of(slots[0] * SLOT_BYTES);
        let memory = Region::new(
            &self.device,
            headers_at + slots[0] * SLOT_BYTES,
            RegionRow { local_write: true, ..Default::default() },
        )?;
        let rings = Rings::new(&self.rings, &memory, (headers_at, slots))?;
        let mut context =
            Context { options: *options, qpn: 0, rings, stopped: true, slots, headers_at, memory };
        context.open(None).map(|()| context)
    }
}

impl Rings {
    fn new(
        space: &Rc<RingSpace>,
        memory: &Region,
        (headers_at, slots): (usize, [usize; 2]),
    ) -> Result<Self> {
        let completions = CompletionRing::new(space, slots[0] + 2)?;
        let (region, offset) =
            (Key::from_words(&[memory.key]).region, (headers_at / RING_UNIT_BYTES) as u32);
        let row =
            RingRow { log2_slots: slots[0].ilog2() as u8, offset, region, ..Default::default() };
        let header_ring =
            space.device.create(Command::CreateReceiveRing, row, "connections")?.object as u16;
        let mut rings = Rings {
            space: space.clone(),
            completions,
            header_ring,
            read: [0; 2],
            released: [0; 2],
        };
        (0..2).for_each(|which| rings.release(which, slots[which]));
        Ok(rings)
    }

    fn release(&mut self, which: usize, slots: usize) {
        self.released[which] = self.read[which];
        let index = self.read[which].wrapping_add(slots as u16);
        let bell =
            Doorbell { index, ring: self.header_ring, alternate: which == 1, ..Default::default() };
        self.space.device.write(HostRegister::ReceiveDoorbell, bell);
    }
}

impl Context {
    /// Opens it on the card, with new `rings` if it has been open before.
    fn open(&mut self, rings: Option<Rings>) -> Result<()> {
        let (ContextOptions { steering, job_key, .. }, on) =
            (self.options, rings.as_ref().unwrap_or(&self.rings));
        let port = if let Steering::Port(port) = steering { port } else { 0 };
        let new = NewContext {
            key: self.memory.key,
            domain: DOMAIN,
            job_key,
            header_ring: on.header_ring,
            completions: on.completions.number,
            log2_eager: self.slots[1].ilog2() as u8,
            default: steering == Steering::Default,
            port,
            replaces: self.qpn,
        };
        let created =
            on.space.device.command(Command::CreateContext, new, |refusal| match refusal {
                Refusal::InUse if port == 0 => Error::Exhausted("default contexts"),
                Refusal::InUse => Error::PortInUse(port),
                _ => Error::Exhausted("connections or steered ports"),
            })?;
        (self.qpn, self.stopped) = (created.object, false);
        rings.into_iter().for_each(|rings| self.rings = rings);
        Ok(())
    }

    /// What a sender of eager packets must be told.
    pub fn qpn(&self) -> u32 {
        self.qpn
    }

    /// The next frame, if there is one. The card gets its memory back at the next call.
    ///
    /// A freeze or a memory error stops a context. It starts again at the first call that finds it
    /// empty and the card not frozen.
    pub fn receive(&mut self) -> Result<Option<Frame<'_>>> {
        Ok(self.next_entry()?.map(|entry| self.frame(entry)))
    }

    #[allow(unsafe_code, reason = "a frame is lent where the card has written it")]
    fn frame(&mut self, entry: Completion) -> Frame<'_> {
        let (length, header_bytes) = (entry.length as usize, usize::from(entry.header_bytes));
        let slot = self.headers_at + (usize::from(entry.index) & (self.slots[0] - 1)) * SLOT_BYTES;
        let (payload_at, eager_slots) = match length < SLOT_BYTES {
            true => (slot + header_bytes, 1),
            false => (entry.immediate as usize, (length - header_bytes).div_ceil(SLOT_BYTES)),
        };
        self.rings.read = [
            self.rings.read[0].wrapping_add(1),
            self.rings.read[1].wrapping_add(eager_slots as u16),
        ];
        let ranges = [
            slot..slot + header_bytes.min(length),
            payload_at..payload_at + length.saturating_sub(header_bytes),
        ];
        // SAFETY: the card has finished with these slots, and gets them back only in a call that needs `&mut self`.
        let [headers, mut payload] = ranges.map(|range| unsafe { self.memory.view(range) });
        if [BTH_AT, BTH_AT + TAG_BYTES].contains(&header_bytes)
            && let Some(&[high, low, _, _]) = headers.last_chunk()
        {
            payload = &payload[..payload
                .len()
                .min(usize::from(u16::from_be_bytes([high, low])).saturating_sub(BTH_AT - UDP_AT))];
        }
        Frame { headers, payload, dropped: entry.source_qpn }
    }

    fn next_entry(&mut self) -> Result<Option<Completion>> {
        for (which, slots) in self.slots.into_iter().enumerate() {
            if usize::from(self.rings.read[which].wrapping_sub(self.rings.released[which]))
                >= slots / RELEASE_SHARE
            {
                self.rings.release(which, slots);
            }
        }
        while let Some(entry) = self.rings.completions.next() {
            match entry.status {
                Status::Ok => return Ok(Some(entry)),
                Status::Closed | Status::Flushed => self.stopped = true,
                status => {
                    self.stopped = true;
                    return Err(Error::Failed(Failure(status)));
                }
            }
        }
        if self.stopped && !self.rings.space.status()?.card().frozen {
            match Rings::new(&self.rings.space, &self.memory, (self.headers_at, self.slots))
                .and_then(|rings| self.open(Some(rings)))
            {
                Ok(()) | Err(Error::Frozen) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether `receive` has anything to do. If not, the card interrupts as soon as it has.
    pub(crate) fn ready_or_arm(&self) -> bool {
        let ready = self.rings.completions.has_next();
        if !ready {
            self.rings.completions.ring_doorbell(Doorbell { arm: true, ..Default::default() });
        }
        ready
    }

    /// The same as `receive`, but it sleeps for up to `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Frame<'_>>> {
        let device = self.rings.space.device.clone();
        let look = || loop {
            match self.next_entry().transpose() {
                None if self.ready_or_arm() => {}
                found => break found,
            }
        };
        let found =
            device.wait_for(Interrupts { completion: true, ..Default::default() }, timeout, look);
        Ok(found.transpose()?.map(|entry| self.frame(entry)))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // If this fails, so does every later command, and the memory is never freed.
        self.rings.space.device.destroy(Command::DestroyConnection, self.qpn);
    }
}
