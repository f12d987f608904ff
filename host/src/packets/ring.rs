//! A packet ring on the card: its descriptors, its head, and its restarts.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use tidewire_spec::commands::{Command, NewPacketRing};
use tidewire_spec::packets::{EDITS_AT, LANES, PACKET_PIECES, RingState, SEAL_BYTES};
use tidewire_spec::record::Record;
use tidewire_spec::registers::HostRegister;
use tidewire_spec::rings::{
    Completion, Descriptor, Doorbell, MAX_FRAME_BYTES, Operation, Piece, Status,
};
use tidewire_spec::tables::RingRow;

use super::{Fate, Header, Packet, Sent};
use crate::device::DOMAIN;
use crate::error::require;
use crate::ring::{Ring, RingSpace};
use crate::work_ring::WorkRing;
use crate::{Error, Failure, Result};

/// Within a batch, the card writes the head back after this many packets.
const REPORT_EVERY: usize = 16;

/// What a packet ring is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingOptions {
    /// How many packets it holds at least: up to 16,384.
    pub depth: usize,
    /// Its lane: up to 7.
    pub lane: u8,
    /// What the card stamps on sealed packets of our own opcodes.
    pub job_key: u16,
}

impl Default for RingOptions {
    fn default() -> Self {
        RingOptions { depth: 256, lane: 0, job_key: 0 }
    }
}

/// What the card may read for as long as a packet is on the ring, and who hears of its end.
pub(super) enum Cargo {
    Packet(Packet, Rc<RefCell<VecDeque<Sent>>>),
    Fragment(Header, Rc<super::fragments::Request>),
}

impl Cargo {
    fn end(self, fate: Fate) {
        match self {
            Cargo::Packet(packet, inbox) => {
                packet.header.ended(fate);
                inbox.borrow_mut().push_back(Sent { packet, fate });
            }
            Cargo::Fragment(header, request) => {
                header.ended(fate);
                request.note(fate);
            }
        }
    }
}

pub(super) struct CardRing {
    pub space: Rc<RingSpace>,
    pub qpn: u32,
    /// Its place on the status page, and the number of its head.
    place: u8,
    head_ring: u16,
    head: Ring<Completion>,
    work: WorkRing<Cargo>,
    restarts: u16,
    /// Its head holds a failure.
    halted: bool,
    down: bool,
}

/// What a head holds before the card first writes it.
fn nothing_sent() -> Completion {
    Completion { index: u16::MAX, ..Default::default() }
}

impl CardRing {
    pub fn new(space: &Rc<RingSpace>, options: &RingOptions) -> Result<Self> {
        space.status()?;
        require(
            options.depth <= 1 << 14 && usize::from(options.lane) < LANES,
            "a packet ring holds at most 16,384 packets, on a lane up to 7",
        )?;
        let (work, head) =
            (WorkRing::new(space, options.depth, PACKET_PIECES)?, Ring::with_slots(space, 2)?);
        head.write(0, nothing_sent());
        let ring = RingRow { lane: options.lane, ..work.ring.row() };
        let new = NewPacketRing {
            ring: ring.to_number(),
            head: head.row().to_number(),
            domain: DOMAIN,
            job_key: options.job_key,
        };
        let created = space.device.create(Command::CreatePacketRing, new, "packet rings")?;
        let (qpn, place, head_ring) = (created.object, created.place, created.head_ring);
        Ok(CardRing {
            space: space.clone(),
            qpn,
            place,
            head_ring,
            head,
            work,
            restarts: 0,
            halted: false,
            down: false,
        })
    }

    pub fn state(&self) -> RingState {
        match self.space.status().map(|page| page.ring(self.place).state) {
            _ if self.down => RingState::Down,
            Ok(RingState::Running) if self.halted => RingState::Halting,
            Ok(RingState::Running) if self.work.requests.is_empty() => RingState::Idle,
            state => state.unwrap_or_default(),
        }
    }

    pub fn depth(&self) -> usize {
        self.work.ring.slots
    }

    /// How many packets it can take now. A halted ring has no room until it has started again.
    pub fn room(&self) -> Result<usize> {
        match self.halted {
            _ if self.down => Err(Error::Failed(Failure(Status::Closed))),
            true if self.state() == RingState::Frozen => Err(Error::Frozen),
            true => Ok(0),
            false => Ok(self.depth() - self.work.requests.len()),
        }
    }

    /// Checks a packet, and writes its descriptor. `commit` must follow, with no other call between.
    pub fn describe(
        &mut self,
        pieces: impl Iterator<Item = Piece> + Clone,
        header: &Header,
        [seal, urgent]: [bool; 2],
    ) -> Result<()> {
        let encoded = header.encode(
            &self.space.templates,
            self.qpn,
            self.space.device.address.get().vlan.is_some(),
        )?;
        let length: usize = pieces.clone().map(|piece| piece.length as usize).sum();
        require(length + encoded.bytes > 0, "a packet cannot be empty")?;
        require(
            length + encoded.bytes + SEAL_BYTES * usize::from(seal) <= MAX_FRAME_BYTES,
            "a packet has at most 4,200 bytes, or 4,194 before it is sealed",
        )?;
        let signalled = urgent
            || (usize::from(self.work.tail) + 1).is_multiple_of(REPORT_EVERY.min(self.depth() / 2));
        let local = self.work.gather(pieces)?;
        self.work.write(Descriptor {
            operation: Operation::Send,
            signalled,
            solicited: urgent,
            seal,
            rkey: encoded.recipe.to_words()[0],
            ..local
        });
        let edits = encoded.edits.map(|edit| edit.to_words()[0].to_le_bytes());
        if encoded.recipe.edits > 0 {
            self.work.ring.write_bytes(self.work.tail.into(), EDITS_AT, edits.as_flattened());
        }
        header.pushed(self.qpn, length);
        Ok(())
    }

    pub fn commit(&mut self, cargo: Cargo) {
        self.work.advance(Some(cargo));
    }

    /// Starts the packets that have been pushed, and has the card report the last.
    pub fn submit(&mut self) {
        if !self.down && !self.halted && self.work.announced != self.work.tail {
            self.work.signal_last();
            let ring = self.space.device.row_of(self.qpn);
            self.work.announce(
                HostRegister::SendDoorbell,
                Doorbell { ring, alternate: self.restarts & 1 == 1, ..Default::default() },
            );
        }
    }

    fn oldest(&self) -> u16 {
        self.work.tail.wrapping_sub(self.work.requests.len() as u16)
    }

    /// Asks for an interrupt as soon as the card has anything new to report.
    pub fn arm(&self) {
        if !self.down {
            let bell = Doorbell {
                index: self.oldest(),
                ring: self.head_ring,
                arm: true,
                ..Default::default()
            };
            self.space.device.write(HostRegister::CompletionDoorbell, bell);
        }
    }

    fn end(&mut self, count: usize, fate: Fate) {
        let count = count.min(self.work.requests.len());
        self.work.requests.drain(..count).flatten().for_each(|cargo| cargo.end(fate));
    }

    fn read_head(&mut self) {
        let Completion { status, index, .. } = self.head.read(0);
        if !self.halted {
            self.halted = status != Status::Ok;
            self.end(
                index.wrapping_add(u16::from(!self.halted)).wrapping_sub(self.oldest()).into(),
                Fate::Sent,
            );
            self.end(
                usize::from(self.halted && status != Status::Closed),
                Fate::Failed(Failure(status)),
            );
        }
    }

    /// Ends the packets that are over, and follows the card if it has started the ring again.
    pub fn reap(&mut self) {
        // The head is final before a restart shows, so it is read second.
        let Some(status) =
            self.space.status().ok().filter(|_| !self.down).map(|page| page.ring(self.place))
        else {
            return;
        };
        self.read_head();
        if status.restarts != self.restarts && status.state == RingState::Running {
            self.end(usize::MAX, Fate::Aborted);
            self.head.write(0, nothing_sent());
            (self.restarts, self.halted, self.work.tail, self.work.announced) =
                (status.restarts, false, 0, 0);
        }
    }

    /// Takes it off the card, and ends all its packets.
    pub fn shut_down(&mut self) {
        self.reap();
        if std::mem::replace(&mut self.down, true) {
            return;
        }
        if self.space.device.destroy(Command::DestroyConnection, self.qpn) {
            self.read_head();
            self.end(usize::MAX, Fate::ShutDown);
        } else {
            std::mem::forget(std::mem::take(&mut self.work.requests));
        }
    }
}

impl Drop for CardRing {
    fn drop(&mut self) {
        self.shut_down();
    }
}
