//! A send ring or a receive ring, with the requests that the card holds on it.

use std::collections::VecDeque;
use std::rc::Rc;

use tidewire_spec::record::Record;
use tidewire_spec::registers::HostRegister;
use tidewire_spec::rings::{Descriptor, Doorbell, LIST_PIECES, MAX_MESSAGE_BYTES, Piece};

use crate::error::require;
use crate::ring::{Ring, RingSpace};
use crate::{Buffer, Error, Request, Result, Work};

/// The most data that an inline request holds.
pub const MAX_INLINE_BYTES: usize = LIST_PIECES * Piece::BYTES;

pub(crate) struct WorkRing<T = Request> {
    space: Rc<RingSpace>,
    pub ring: Ring<Descriptor>,
    /// Each slot's list or inline data. It is made when one is first needed.
    attachments: Option<Ring<Piece>>,
    /// The most pieces in one.
    pieces: usize,
    /// From the oldest slot that the card may still read. An inline request, or one that is over, is `None`.
    pub requests: VecDeque<Option<T>>,
    /// After the last request.
    pub tail: u16,
    /// What the card has been told of that.
    pub announced: u16,
}

impl WorkRing {
    /// Checks a request's buffers, and returns a descriptor that names them.
    pub fn lend(&mut self, request: &mut Request) -> Result<Descriptor> {
        self.check_room()?;
        require(
            request.buffers().all(|buffer| buffer.belongs_to(&self.space.device)),
            "the buffer belongs to another card",
        )?;
        if request.work == Work::Receive {
            request.buffers_mut().for_each(|buffer| buffer.set_len(buffer.capacity()));
        }
        let length: usize = request.buffers().map(|buffer| buffer.len()).sum();
        require(
            request.more.len() < LIST_PIECES && length <= MAX_MESSAGE_BYTES as usize,
            "a request holds at most 8 buffers, and 2 GiB",
        )?;
        self.gather(request.buffers().map(Buffer::lend))
    }

    /// Copies `data` beside the next slot, and returns a descriptor that names it.
    pub fn inline(&mut self, data: &[u8]) -> Result<Descriptor> {
        self.check_room()?;
        require(data.len() <= MAX_INLINE_BYTES, "inline data is at most 128 bytes")?;
        let (attachments, first, local) = self.attachment()?;
        attachments.write_bytes(first, 0, data);
        Ok(Descriptor { inline: true, length: data.len() as u32, ..local })
    }

    pub fn push(&mut self, descriptor: Descriptor, request: Option<Request>) {
        self.write(descriptor);
        self.advance(request);
    }
}

impl<T> WorkRing<T> {
    /// Each of its `slots` may have a list of up to `pieces`.
    pub fn new(space: &Rc<RingSpace>, slots: usize, pieces: usize) -> Result<Self> {
        let ring = Ring::new(space, slots)?;
        Ok(WorkRing {
            space: space.clone(),
            requests: VecDeque::with_capacity(ring.slots),
            ring,
            attachments: None,
            pieces,
            tail: 0,
            announced: 0,
        })
    }

    fn check_room(&self) -> Result<()> {
        (self.requests.len() < self.ring.slots).then_some(()).ok_or(Error::Full)
    }

    fn generation(&self) -> u8 {
        (self.tail >> self.ring.slots.ilog2()) as u8 & 3
    }

    /// Where the next slot's attachment starts, and a descriptor that names it.
    fn attachment(&mut self) -> Result<(&Ring<Piece>, usize, Descriptor)> {
        let first = (usize::from(self.tail) & (self.ring.slots - 1)) * self.pieces;
        if self.attachments.is_none() {
            self.attachments = Some(Ring::with_slots(&self.space, self.ring.slots * self.pieces)?);
        }
        let attachments = self.attachments.as_ref().expect("just made");
        let (lkey, local_address) = attachments.place(first);
        Ok((attachments, first, Descriptor { lkey, local_address, ..Default::default() }))
    }

    /// A descriptor for the next slot that names `pieces`: through a list, if more than one has any bytes.
    pub fn gather(&mut self, pieces: impl Iterator<Item = Piece>) -> Result<Descriptor> {
        let (mut pieces, generation) =
            (pieces.filter(|piece| piece.length > 0).peekable(), self.generation());
        let mut piece = pieces.next().unwrap_or_default();
        if pieces.peek().is_none() {
            return Ok(Descriptor {
                length: piece.length,
                lkey: piece.lkey,
                local_address: piece.address,
                ..Default::default()
            });
        }
        let (attachments, first, mut list) = self.attachment()?;
        for number in 0.. {
            let next = pieces.next();
            attachments.write(
                first + number,
                Piece { first: number == 0, last: next.is_none(), generation, ..piece },
            );
            (list.length, list.more_chunks) =
                (list.length + piece.length, (number / LIST_PIECES) as u8);
            let Some(next) = next else { break };
            piece = next;
        }
        Ok(Descriptor { listed: true, ..list })
    }

    /// Fills the next slot.
    pub fn write(&mut self, descriptor: Descriptor) {
        self.ring
            .write(self.tail.into(), Descriptor { generation: self.generation(), ..descriptor });
    }

    /// Gives that slot to `request`.
    pub fn advance(&mut self, request: Option<T>) {
        self.requests.push_back(request);
        self.tail = self.tail.wrapping_add(1);
    }

    /// Has the card report the newest request, of which it has not yet been told.
    pub fn signal_last(&mut self) {
        let last = self.tail.wrapping_sub(1).into();
        let flags = Descriptor { signalled: true, ..self.ring.read(last) }.to_words()[0];
        self.ring.write_bytes(last, 0, &flags.to_le_bytes());
    }

    /// Rings `bell`, with the index after the newest request, unless the card has had that.
    pub fn announce(&mut self, register: HostRegister, bell: Doorbell) {
        if std::mem::replace(&mut self.announced, self.tail) != self.tail {
            self.space.device.write(register, Doorbell { index: self.tail, ..bell });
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
