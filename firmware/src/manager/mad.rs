//! The connection manager's messages (InfiniBand, chapter 12.6), with the IP addressing of annex A11.

use smoltcp::wire::Ipv4Packet;
use tidewire_spec::commands::PRIVATE_BYTES;
use tidewire_spec::headers::*;
use tidewire_spec::wire::Opcode;

/// The length of a management datagram.
const MAD_BYTES: usize = 256;
/// Where one starts in its frame, after the DETH.
const MAD_AT: usize = EXTENSION_AT + 8;
/// The length of its frame, without the ICRC.
pub const FRAME_BYTES: usize = MAD_AT + MAD_BYTES;
/// The Q_Key of every connection manager.
const QKEY: u32 = 0x8001_0000;
/// Base version 1, the connection manager's class in its version 2, and the method Send.
const PREFIX: u32 = 0x0107_0203;
/// Where a message starts in its datagram.
const BODY: usize = 24;

/// A big-endian field: its first bit in the datagram, and its width. It lies within four bytes.
#[derive(Clone, Copy)]
pub struct Field(u16, u8);

/// A field of the message, at a byte and a bit in that, counted from the top.
const fn at(byte: usize, bit: u16, width: u8) -> Field {
    Field(8 * (BODY + byte) as u16 + bit, width)
}

const CLASS: Field = Field(0, 32);
pub const TRANSACTION: [Field; 2] = [Field(64, 32), Field(96, 32)];
pub const ATTRIBUTE: Field = Field(128, 16);
/// What the sender calls the connection, and what the receiver does.
pub const SENDER_ID: Field = at(0, 0, 32);
pub const RECEIVER_ID: Field = at(4, 0, 32);

/// REQ.
pub mod request {
    use super::*;
    pub const KIND: u32 = 0x10;
    /// The service's top half is zero, and then come its port space and its port.
    pub const SERVICE_TOP: Field = at(8, 0, 32);
    pub const PORT_SPACE: Field = at(12, 0, 16);
    pub const TCP_PORTS: u32 = 0x0106;
    pub const PORT: Field = at(14, 0, 16);
    pub const GUID: usize = BODY + 16;
    pub const QPN: Field = at(32, 0, 24);
    pub const RESPONDER_RESOURCES: Field = at(35, 0, 8);
    pub const INITIATOR_DEPTH: Field = at(39, 0, 8);
    pub const RECEIVER_TIMEOUT: Field = at(43, 0, 5);
    /// Zero for RC.
    pub const TRANSPORT: Field = at(43, 5, 2);
    /// The PSN at which the *receiver* is to start, here and in a reply.
    pub const PSN: Field = at(44, 0, 24);
    pub const SENDER_TIMEOUT: Field = at(47, 0, 5);
    pub const RETRIES: Field = at(47, 5, 3);
    pub const PKEY: Field = at(48, 0, 16);
    /// From 1 for 256 bytes.
    pub const MTU: Field = at(50, 0, 4);
    pub const RNR_RETRIES: Field = at(50, 5, 3);
    pub const MANAGER_RETRIES: Field = at(51, 0, 4);
    pub const LIDS: Field = at(52, 0, 32);
    /// For the sender and the receiver: the 0xffff that marks an IPv4 GID, and its address.
    pub const GIDS: [[Field; 2]; 2] =
        [[at(66, 0, 16), at(68, 0, 32)], [at(82, 0, 16), at(84, 0, 32)]];
    pub const TOS: Field = at(92, 0, 8);
    pub const TTL: Field = at(93, 0, 8);
    pub const ACK_TIMEOUT: Field = at(95, 0, 5);
    pub const IP_VERSION: Field = at(141, 0, 4);
    pub const SOURCE_PORT: Field = at(142, 0, 16);
    pub const ADDRESSES: [Field; 2] = [at(156, 0, 32), at(172, 0, 32)];
    pub const PRIVATE: usize = MAD_BYTES - PRIVATE_BYTES[0];
}

/// MRA: a request has arrived, but its answer will take a while.
pub mod patience {
    use super::*;
    pub const KIND: u32 = 0x11;
    pub const TIMEOUT: Field = at(9, 0, 5);
}

/// REJ.
pub mod reject {
    use super::*;
    pub const KIND: u32 = 0x12;
    /// 0 for a request, 1 for a reply.
    pub const MESSAGE: Field = at(8, 0, 2);
    pub const REASON: Field = at(10, 0, 16);
    pub const PRIVATE: usize = MAD_BYTES - PRIVATE_BYTES[2];
    pub const UNKNOWN_ID: u32 = 6;
    pub const NO_LISTENER: u32 = 8;
    pub const WRONG_TRANSPORT: u32 = 9;
    pub const WRONG_MTU: u32 = 26;
    pub const BY_APPLICATION: u32 = 28;
}

/// REP.
pub mod reply {
    use super::*;
    pub const KIND: u32 = 0x13;
    pub const QPN: Field = at(12, 0, 24);
    pub const PSN: Field = at(20, 0, 24);
    pub const RESPONDER_RESOURCES: Field = at(24, 0, 8);
    pub const INITIATOR_DEPTH: Field = at(25, 0, 8);
    pub const RNR_RETRIES: Field = at(27, 0, 3);
    pub const GUID: usize = BODY + 28;
    pub const PRIVATE: usize = MAD_BYTES - PRIVATE_BYTES[1];
}

/// RTU.
pub const READY: u32 = 0x14;

/// DREQ.
pub mod leave {
    use super::*;
    pub const KIND: u32 = 0x15;
    pub const RECEIVER_QPN: Field = at(8, 0, 24);
}

/// DREP.
pub const LEFT: u32 = 0x16;

/// A machine: its IPv4 address, and the MAC address of the next hop to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Host {
    /// Its IPv4 address.
    pub ip: u32,
    /// That MAC address.
    pub mac: [u8; 6],
}

/// A message, and the machine that it comes from or goes to.
#[derive(Clone, Copy)]
pub struct Message {
    pub(super) peer: Host,
    pub(super) bytes: [u8; MAD_BYTES],
}

impl Message {
    pub(super) const EMPTY: Message =
        Message { peer: Host { ip: 0, mac: [0; 6] }, bytes: [0; MAD_BYTES] };

    /// The message in a frame, if it has one. The gateware has checked its ICRC.
    pub fn parse(frame: &[u8], own_ip: u32) -> Option<Message> {
        let (headers, rest) = frame.split_first_chunk::<MAD_AT>()?;
        let is = |at: usize, bytes: &[u8]| headers[at..].starts_with(bytes);
        let is_udp = is(TAG_AT, &[0x08, 0x00, 0x45])
            && is(IP_AT + 9, &[PROTOCOL_UDP])
            && is(IP_AT + 16, &own_ip.to_be_bytes());
        let is_whole =
            headers[IP_AT + 6] & 0x3f == 0 && headers[IP_AT + 7] == 0 && headers[0] & 1 == 0;
        let is_managed = is(UDP_AT + 2, &ROCE_PORT.to_be_bytes())
            && is(BTH_AT, &[Opcode::Datagram as u8])
            && is(BTH_AT + 5, &[0, 0, 1]);
        let peer = Host {
            ip: u32::from_be_bytes(*headers[IP_AT + 12..].first_chunk()?),
            mac: *headers[6..].first_chunk()?,
        };
        let message = Message { peer, bytes: *rest.first_chunk()? };
        (is_udp
            && is_whole
            && is_managed
            && is(EXTENSION_AT, &QKEY.to_be_bytes())
            && message.get(CLASS) == PREFIX)
            .then_some(message)
    }

    /// Writes its frame, of [`FRAME_BYTES`], to which the gateware adds the ICRC.
    pub fn emit(&self, own: Host, frame: &mut [u8]) {
        let length_from = |at: usize| ((FRAME_BYTES + CRC_BYTES - at) as u16).to_be_bytes();
        let parts: [&[u8]; 16] = [
            &self.peer.mac,
            &own.mac,
            &[0x08, 0x00, 0x45, 0],
            &length_from(IP_AT),
            &[0, 0, 0x40, 0, 64, PROTOCOL_UDP, 0, 0],
            &own.ip.to_be_bytes(),
            &self.peer.ip.to_be_bytes(),
            &[0xc0, 0],
            &ROCE_PORT.to_be_bytes(),
            &length_from(UDP_AT),
            &[0, 0, Opcode::Datagram as u8, 0, 0xff, 0xff],
            &MANAGEMENT_QPN.to_be_bytes(),
            &[0; 4],
            &QKEY.to_be_bytes(),
            &MANAGEMENT_QPN.to_be_bytes(),
            &self.bytes,
        ];
        let mut at = 0;
        for part in parts {
            frame[at..][..part.len()].copy_from_slice(part);
            at += part.len();
        }
        Ipv4Packet::new_unchecked(&mut frame[IP_AT..]).fill_checksum();
    }

    /// Makes this a message of `kind`, for the same peer and transaction. `ids` are the sender's and the receiver's.
    pub(super) fn rewrite(&mut self, kind: u32, ids: [u32; 2]) {
        self.bytes[16..].fill(0);
        self.set(&[
            (CLASS, PREFIX),
            (Field(32, 32), 0),
            (ATTRIBUTE, kind),
            (SENDER_ID, ids[0]),
            (RECEIVER_ID, ids[1]),
        ]);
    }

    fn word(&self, Field(start, width): Field) -> (usize, u32, u32) {
        let at = usize::from(start / 8);
        let word =
            self.bytes[at..at + 4].iter().fold(0, |upper, &byte| upper << 8 | u32::from(byte));
        (at, word, u32::from(32 - width - (start % 8) as u8))
    }

    #[inline(never)]
    pub(super) fn get(&self, field: Field) -> u32 {
        let (_, word, shift) = self.word(field);
        word >> shift & u32::MAX >> (32 - field.1)
    }

    #[inline(never)]
    pub(super) fn set(&mut self, values: &[(Field, u32)]) {
        for &(field, value) in values {
            let ((at, word, shift), mask) = (self.word(field), u32::MAX >> (32 - field.1));
            self.bytes[at..at + 4].copy_from_slice(
                &(word & !(mask << shift) | (value & mask) << shift).to_be_bytes(),
            );
        }
    }

    /// Copies in as much of `bytes` as fits from `at` on.
    pub(super) fn put(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..].iter_mut().zip(bytes).for_each(|(place, &byte)| *place = byte);
    }
}
