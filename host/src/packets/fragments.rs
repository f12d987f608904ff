//! Requests that send a message to a context as eager fragments, whose headers the card makes.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use etherparse::{EtherType, Ethernet2Header, IpNumber, Ipv4Header, UdpHeader};
use tidewire_spec::headers::*;
use tidewire_spec::packets::PACKET_PIECES;
use tidewire_spec::record::Record;
use tidewire_spec::rings::Piece;
use tidewire_spec::wire::Opcode;

use super::ring::Cargo;
use super::{Edit, Fate, Header, PacketRing, Template};
use crate::error::require;
use crate::{Address, Buffer, Error, Mtu, Rejected, Result};

/// The headers of an eager packet, without a VLAN tag.
const HEADER_BYTES: usize = EXTENSION_AT + JobHeader::BYTES;

/// A context on another card: see [`Path::context`](crate::Path::context).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextAddress {
    pub(crate) mac: [u8; 6],
    pub(crate) ip: Ipv4Addr,
    pub(crate) qpn: u32,
}

/// What a request sends. Nothing is sent again if it is lost.
#[derive(Debug)]
pub struct Message {
    /// Where to.
    pub to: ContextAddress,
    /// Its bytes, in up to 63 buffers.
    pub buffers: Vec<Buffer>,
    /// The length of each fragment but the last: up to 4,096.
    pub fragment_bytes: usize,
    /// Any number, which each fragment carries with its offset.
    pub number: u32,
}

/// What a slot of the completion ring says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It holds no request.
    Free,
    /// Its request is not over.
    Queued,
    /// All its fragments have been sent.
    Complete,
    /// A fragment has ended like this. Only those before it were sent.
    Error(Fate),
}

pub(super) struct Request {
    message: Message,
    /// Those of its first fragment.
    headers: Buffer,
    length: usize,
    /// Its bytes that have gone on the ring.
    pushed: Cell<usize>,
    failure: Cell<Option<Fate>>,
}

impl Request {
    pub fn note(&self, fate: Fate) {
        self.failure.update(|first| first.or((fate != Fate::Sent).then_some(fate)));
    }

    fn has_more(&self) -> bool {
        self.failure.get().is_none() && self.pushed.get() < self.length
    }

    fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = Piece> + Clone {
        self.message.buffers.iter().scan(0, move |end, buffer| {
            let start = std::mem::replace(end, *end + buffer.len());
            Some(buffer.lend_part(
                range.start.clamp(start, *end) - start..range.end.clamp(start, *end) - start,
            ))
        })
    }
}

/// Sends messages as fragments, and reports each in the slot of a completion ring that the caller chose.
///
/// A request longer than the packet ring goes on whenever any slot is looked at.
pub struct Fragments {
    ring: PacketRing,
    template: Template,
    slots: Vec<Option<Rc<Request>>>,
    spare_headers: Vec<Buffer>,
    /// The requests with fragments still to push, oldest first.
    unsent: VecDeque<Rc<Request>>,
}

impl PacketRing {
    /// Another sender on this ring, with a completion ring of `slots`. It takes a template and a region.
    pub fn fragments(&self, slots: usize) -> Result<Fragments> {
        require(slots <= 1 << 15, "a ring holds at most 32,768 entries")?;
        let space = self.ring.borrow().space.clone();
        Ok(Fragments {
            ring: self.sender(),
            template: Template::new(&space.templates)?,
            slots: vec![None; slots],
            spare_headers: Buffer::allocate(&space.device, slots, HEADER_BYTES + TAG_BYTES)?,
            unsent: VecDeque::with_capacity(slots),
        })
    }
}

impl Fragments {
    /// Starts a request in `slot`, which must be free.
    pub fn send(&mut self, slot: usize, message: Message) -> Result<(), Rejected<Message>> {
        let (device, length) = (
            self.ring.ring.borrow().space.device.clone(),
            message.buffers.iter().map(|buffer| buffer.len()).sum(),
        );
        let rules = [
            (
                matches!(self.slots.get(slot), Some(None)),
                "the completion ring has no such free slot",
            ),
            (
                (1..=u32::MAX as usize).contains(&length),
                "a message cannot be empty, and is shorter than 4 GiB",
            ),
            (
                message.buffers.len() < PACKET_PIECES,
                "a message is gathered from at most 63 buffers",
            ),
            (
                (1..=Mtu::Bytes4096.bytes()).contains(&message.fragment_bytes),
                "a fragment has from 1 to 4,096 bytes",
            ),
            (
                message.buffers.iter().all(|buffer| buffer.belongs_to(&device)),
                "the buffer belongs to another card",
            ),
        ];
        if let Err(error) = rules.into_iter().try_for_each(|(holds, rule)| require(holds, rule)) {
            return Err(Rejected { error, request: Box::new(message) });
        }
        let mut headers = self.spare_headers.pop().expect("each free slot has one");
        write_headers(
            &mut headers,
            &device.address.get(),
            &message,
            length.min(message.fragment_bytes),
        );
        let request =
            Rc::new(Request { message, headers, length, pushed: 0.into(), failure: None.into() });
        self.slots[slot] = Some(request.clone());
        self.unsent.push_back(request);
        self.push_fragments();
        Ok(())
    }

    fn push_fragments(&mut self) {
        self.ring.reap();
        while let Some(request) = self.unsent.front().cloned() {
            if !request.has_more() {
                self.unsent.pop_front();
                continue;
            }
            match self.push_fragment(&request) {
                Ok(()) => {}
                Err(Error::Full | Error::Frozen) => break,
                Err(Error::Failed(_)) => request.note(Fate::ShutDown),
                // The ring has just started again, and the packet that saved the template was aborted.
                Err(_) => request.note(Fate::Aborted),
            }
        }
        self.ring.submit();
    }

    /// The first fragment brings its headers, and saves them. The others change their PSN and offset.
    fn push_fragment(&mut self, request: &Rc<Request>) -> Result<()> {
        let (start, template, bytes) =
            (request.pushed.get(), self.template.clone(), request.headers.len());
        let end = request.length.min(start + request.message.fragment_bytes);
        let word = |at: usize, value: u32| {
            [(0, value >> 16), (2, value)]
                .map(|(half, value)| Edit::half((at + half) as u8, value as u16))
        };
        let psn = (start / request.message.fragment_bytes) as u32 & 0xff_ffff;
        let edits =
            || [word(bytes - JobHeader::BYTES - 4, psn), word(bytes - 4, start as u32)].concat();
        let header = if start == 0 {
            Header::Save(template)
        } else {
            Header::Use { template, bytes, edits: edits(), set_lengths: true }
        };
        let pieces = (start == 0)
            .then(|| request.headers.lend())
            .into_iter()
            .chain(request.pieces(start..end));
        self.ring.take_slot(|ring| {
            require(request.has_more(), "an earlier fragment has failed")?;
            ring.describe(pieces, &header, [true, false])
        })?;
        self.ring.ring.borrow_mut().commit(Cargo::Fragment(header, request.clone()));
        request.pushed.set(end);
        Ok(())
    }

    /// How the request in `slot` stands.
    pub fn progress(&mut self, slot: usize) -> Progress {
        self.push_fragments();
        match self.slots.get(slot).and_then(Option::as_ref) {
            None => Progress::Free,
            Some(request) if Rc::strong_count(request) > 1 => Progress::Queued,
            Some(request) => request.failure.get().map_or(Progress::Complete, Progress::Error),
        }
    }

    /// The same, once it is no longer queued or `timeout` is over.
    pub fn wait(&mut self, slot: usize, timeout: Duration) -> Progress {
        let mut sleeper = self.ring.sender();
        let over = |_: &mut PacketRing| {
            Some(self.progress(slot)).filter(|&progress| progress != Progress::Queued)
        };
        sleeper.sleep_until(timeout, over).unwrap_or(Progress::Queued)
    }

    /// Frees `slot` and returns its message, if that is over.
    pub fn take(&mut self, slot: usize) -> Option<Message> {
        let request =
            self.slots.get_mut(slot)?.take_if(|request| Rc::strong_count(request) == 1)?;
        let Request { message, headers, .. } = Rc::into_inner(request)?;
        self.spare_headers.push(headers);
        Some(message)
    }
}

fn big_endian<R: Record>(record: R) -> Vec<u8> {
    record.to_words().as_ref().iter().rev().flat_map(|word| word.to_be_bytes()).collect()
}

/// The headers of a first fragment with `payload` bytes, but for what the card adds.
fn write_headers(into: &mut Buffer, own: &Address, message: &Message, payload: usize) {
    let ContextAddress { mac, ip, qpn } = message.to;
    let length = (HEADER_BYTES - UDP_AT + payload.next_multiple_of(4) + CRC_BYTES) as u16;
    let ethernet =
        Ethernet2Header { source: own.mac, destination: mac, ether_type: EtherType::IPV4 }
            .to_bytes();
    let mut ip = Ipv4Header::new(length, 64, IpNumber::UDP, own.ip.octets(), ip.octets())
        .expect("a fragment fits");
    ip.header_checksum = ip.calc_header_checksum();
    let udp = UdpHeader {
        source_port: 0xc000 | qpn as u16,
        destination_port: ROCE_PORT,
        length,
        checksum: 0,
    };
    let bth = Bth { opcode: Opcode::Eager, pkey: DEFAULT_PKEY, qpn, ..Default::default() };
    let job = JobHeader { version: JOB_VERSION, message: message.number, ..Default::default() };
    let vlan = own.vlan.unwrap_or(0);
    let room = &[0; TAG_BYTES][..tag_bytes(vlan)];
    let bytes =
        [room, &ethernet, &ip.to_bytes(), &udp.to_bytes(), &big_endian(bth), &big_endian(job)]
            .concat();
    into.set_len(bytes.len());
    into.copy_from_slice(&bytes);
    insert_tag(into, vlan);
}
