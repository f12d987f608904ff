//! A send ring or a receive ring, with the requests that the card holds on it.

use std::collections::VecDeque;
use std::rc::Rc;

use tidewire_spec::record::Record;
use tidewire_spec::registers::HostRegister;
use tidewire_spec::rings::{Descriptor, Doorbell, LIST_PIECES, MAX_MESSAGE_BYTES, Piece};

use crate::ring::{Ring, RingSpace};
use crate::{Error, Request, Result, Work};

/// The most data that an inline request holds.
pub const MAX_INLINE_BYTES: usize = LIST_PIECES * Piece::BYTES;

pub(crate) struct WorkRing {
    space: Rc<RingSpace>,
    pub ring: Ring<Descriptor>,
    /// Each slot's list or inline data. It is made when one is first needed.
    attachments: Option<Ring<Piece>>,
    /// From the oldest slot that the card may still read. An inline request, or one that is over, is `None`.
    pub requests: VecDeque<Option<Request>>,
    /// After the last request.
    pub tail: u16,
    /// What the card has been told of that.
    pub announced: u16,
}

impl WorkRing {
    pub fn new(space: &Rc<RingSpace>, slots: usize) -> Result<Self> {
        let ring = Ring::new(space, slots)?;
        Ok(WorkRing {
            space: space.clone(),
            requests: VecDeque::with_capacity(ring.slots),
            ring,
            attachments: None,
            tail: 0,
            announced: 0,
        })
    }

    pub fn check_room(&self) -> Result<()> {
        (self.requests.len() < self.ring.slots).then_some(()).ok_or(Error::Full)
    }

    /// Writes the next slot's attachment, and returns a descriptor that names it.
    fn attach(&mut self, pieces: [Piece; LIST_PIECES]) -> Result<Descriptor> {
        let first = (usize::from(self.tail) & (self.ring.slots - 1)) * LIST_PIECES;
        if self.attachments.is_none() {
            self.attachments = Some(Ring::with_slots(&self.space, self.ring.slots * LIST_PIECES)?);
        }
        let attachments = self.attachments.as_ref().expect("just made");
        (first..).zip(pieces).for_each(|(index, piece)| attachments.write(index, piece));
        let (lkey, local_address) = attachments.place(first);
        Ok(Descriptor { lkey, local_address, ..Default::default() })
    }

    /// Checks a request's buffers, and returns a descriptor that names them.
    pub fn lend(&mut self, request: &mut Request) -> Result<Descriptor> {
        self.check_room()?;
        if !request.buffers().all(|buffer| buffer.belongs_to(&self.space.device)) {
            return Err(Error::Invalid("the buffer belongs to another card"));
        }
        if request.work == Work::Receive {
            request.buffers_mut().for_each(|buffer| buffer.set_len(buffer.capacity()));
        }
        if request.more.is_empty() {
            let Piece { length, lkey, address } = request.buffer.lend();
            return Ok(Descriptor { length, lkey, local_address: address, ..Default::default() });
        }
        let length: usize = request.buffers().map(|buffer| buffer.len()).sum();
        if request.more.len() >= LIST_PIECES || length > MAX_MESSAGE_BYTES as usize {
            return Err(Error::Invalid("a request holds at most 8 buffers, and 2 GiB"));
        }
        let mut pieces = [Piece::default(); LIST_PIECES];
        pieces.iter_mut().zip(request.buffers()).for_each(|(piece, buffer)| *piece = buffer.lend());
        Ok(Descriptor { listed: true, length: length as u32, ..self.attach(pieces)? })
    }

    /// Copies `data` beside the next slot, and returns a descriptor that names it.
    pub fn inline(&mut self, data: &[u8]) -> Result<Descriptor> {
        self.check_room()?;
        let mut bytes = [0; MAX_INLINE_BYTES];
        bytes
            .get_mut(..data.len())
            .ok_or(Error::Invalid("inline data is at most 128 bytes"))?
            .copy_from_slice(data);
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        let pieces = std::array::from_fn(|piece| {
            Piece::from_fn(|index| word(piece * Piece::LAYOUT.words + index))
        });
        Ok(Descriptor { inline: true, length: data.len() as u32, ..self.attach(pieces)? })
    }

    pub fn push(&mut self, descriptor: Descriptor, request: Option<Request>) {
        self.ring.write(self.tail.into(), descriptor);
        self.requests.push_back(request);
        self.tail = self.tail.wrapping_add(1);
    }

    pub fn announce(&mut self, doorbell: HostRegister, ring: u16) {
        if std::mem::replace(&mut self.announced, self.tail) != self.tail {
            self.space
                .device
                .write(doorbell, Doorbell { index: self.tail, ring, ..Default::default() });
        }
    }

    /// How many slots come before the one at `index`, if that is in use.
    pub fn before(&self, index: u16) -> Option<usize> {
        self.requests
            .len()
            .checked_sub(self.tail.wrapping_sub(index).into())
            .filter(|&n| n < self.requests.len())
    }
}
