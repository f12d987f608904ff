//! Link management: its frames, its mailbox, the neighbour map and the event ring.
//!
//! It has a mailbox of its own, as a card's owner may be using the other at any moment. A caller writes
//! a ticket of its choice to [`HostRegister::Manage`], and has the mailbox if it reads that back. It
//! writes a [`LinkRequest`], then the ticket to that register again, waits for a [`LinkReply`] with its
//! ticket, and writes zero to the register. All else here is only read, so watchers need no turn.

use crate::headers::{IP_AT, TAG_AT, is_group};
use crate::record::Record;
use crate::registers::{HOST_MAILBOX, HOST_WINDOW, HostRegister, WINDOW_BYTES};
use crate::{codes, records};

/// The EtherType of a [`Message`]: IEEE 802's first for local experiments.
pub const ETHERTYPE_LINK: u16 = 0x88b5;
/// "TW", which tells our frames from those of other experiments.
const MAGIC: u16 = 0x5457;
const VERSION: u8 = 1;
/// The most that a [`Message::log2_spread_us`] may be.
pub const MAX_LOG2_SPREAD_US: u8 = 19;

/// The nodes that the neighbour map holds.
pub const NEIGHBOURS: usize = 64;
/// The entries of the event ring, on a card that has the RAM. Others have a lower power of two.
pub const MAX_EVENTS: usize = 1024;
/// The signals are numbered from zero to below this.
pub const SIGNALS: u8 = 4;
/// The signal that ends the receiver's connections to the sender.
pub const CLOSING: u8 = 0;
/// The keepalive periods that a card takes.
pub const KEEPALIVE_MS: core::ops::RangeInclusive<u32> = 10..=60_000;
/// The period of a card that has been given none, while it uses its second port or looks for neighbours.
pub const DEFAULT_KEEPALIVE_MS: u32 = 50;
/// How long a side can be held in reset.
pub const RESET_MS: core::ops::RangeInclusive<u32> = 1..=60_000;

/// Where the [`LinkRequest`] lies in the mailbox.
pub const LINK_REQUEST_AT: usize = 0x200;
/// Where the [`LinkReply`] lies.
pub const LINK_REPLY_AT: usize = 0x210;
/// Where the [`LinkState`] lies.
pub const LINK_STATE_AT: usize = 0x220;
/// Where the size of the event ring lies, in entries.
pub const EVENT_SLOTS_AT: usize = 0x230;
/// Where the count of entries ever begun lies. Those a whole ring behind it cannot be trusted.
pub const EVENTS_BEGUN_AT: usize = 0x234;
/// Where the count of entries ever finished lies.
pub const EVENTS_FINISHED_AT: usize = 0x238;

/// How far below the end of the firmware's RAM a [`Neighbour`] starts.
pub const fn neighbour_depth(slot: usize) -> usize {
    (1 + slot) * Neighbour::BYTES
}

/// The same for the `number`th [`Entry`] of all, in a ring of `slots`.
pub const fn entry_depth(number: u32, slots: u32) -> usize {
    NEIGHBOURS * Neighbour::BYTES + (1 + (number & slots.wrapping_sub(1)) as usize) * Entry::BYTES
}

/// Where the host sees what lies at such a depth.
pub const fn in_window(depth: usize) -> usize {
    HOST_WINDOW + WINDOW_BYTES - depth
}

/// Whether link management writes at `offset` on the host's port. Such writes need not be the owner's.
pub fn is_management(offset: usize) -> bool {
    let request = HOST_MAILBOX + LINK_REQUEST_AT;
    offset == HostRegister::Manage.offset()
        || (request..request + LinkRequest::BYTES).contains(&offset)
}

codes! {
    /// What a [`Message`] is.
    MessageKind: 8 bits {
        /// None that this version knows.
        Unknown = 0,
        /// Asks for the receiver's identity. Repeated, it is the keepalive.
        Ask = 1,
        /// Answers all that the sender has heard from the receiver since its last answer.
        Answer = 2,
        /// A signal.
        Signal = 3,
        /// What a card sends to itself in its self-test.
        Test = 4,
    }

    /// One of a card's Ethernet ports.
    PortId: 1 bits {
        /// The one that every card has.
        Main = 0,
        /// The other.
        Second = 1,
    }

    /// What the second port is for.
    SecondPort: 2 bits {
        /// Nothing.
        Off = 0,
        /// It takes over while the main port's path is dead.
        Reserve = 1,
        /// It leads to the next card of a chain, and frames for other nodes pass through.
        Bypass = 2,
    }

    /// One direction of a card's link.
    Side: 1 bits {
        /// To the wire.
        Send = 0,
        /// From it.
        Receive = 1,
    }

    /// How a neighbour stands.
    Presence: 2 bits {
        /// Nothing has been heard from it for three keepalive periods.
        Lost = 0,
        /// It is heard, but for as long has not answered: the way to it is dead.
        OneWay = 1,
        /// Neither.
        Alive = 2,
    }

    /// What a [`LinkRequest`] asks for.
    LinkCommand: 4 bits {
        /// None that this version knows.
        Unknown = 0,
        /// Sets the keepalive period to `ms`. Zero is none.
        SetKeepalive = 1,
        /// Gives the second port the use `choice`, a [`SecondPort`].
        SetSecondPort = 2,
        /// Turns loopback on if `choice` is one, and else off.
        SetLoopback = 3,
        /// Holds the [`Side`] `choice` in reset for `ms`, and replies at once.
        Reset = 4,
        /// Asks all nodes for their identity, for three short periods.
        Discover = 5,
        /// Sends the signal `choice` to `mac`, or to all if that is zero.
        Signal = 6,
        /// Sends a frame to itself in loopback.
        SelfTest = 7,
    }

    /// How a [`LinkRequest`] ended.
    Outcome: 4 bits {
        /// An argument is out of range.
        Invalid = 0,
        /// Well.
        Done = 1,
        /// The card has no MAC address yet.
        NoAddress = 2,
        /// The card was built without a second port, loopback and resets.
        Unsupported = 3,
        /// A neighbour has not acknowledged the signal, or the self-test's frame has not come back.
        Unanswered = 4,
    }

    /// What an [`Entry`] records, and what its values are.
    EventCode: 8 bits {
        /// None that this version knows.
        Unknown = 0,
        /// The firmware has started.
        Started = 1,
        /// A program has taken the card over.
        NewOwner = 2,
        /// The card has the IPv4 address `first`, or none, with a prefix of `second` bits.
        Address = 3,
        /// The link has come up.
        LinkUp = 4,
        /// The link has gone down.
        LinkDown = 5,
        /// The [`PortId`] `second` has gained its carrier.
        PortUp = 6,
        /// That port has lost it.
        PortDown = 7,
        /// Traffic has moved to that port.
        ActivePort = 8,
        /// The card has heard itself, and stopped forwarding.
        LoopFound = 9,
        /// It no longer hears itself.
        LoopGone = 10,
        /// The neighbour with the IPv4 address `first`, by the port `second`, is new or is back.
        NeighbourAlive = 11,
        /// That neighbour is heard, but does not answer.
        NeighbourOneWay = 12,
        /// That neighbour is lost.
        NeighbourLost = 13,
        /// The neighbour with the IPv4 address `first` has sent the signal `second`.
        SignalReceived = 14,
        /// `first` neighbours have acknowledged the signal `second`.
        SignalSent = 15,
        /// `first` neighbours have not.
        SignalUnanswered = 16,
        /// The [`Side`] `second` is held in reset for `first` milliseconds.
        ResetBegun = 17,
        /// That side runs again.
        ResetEnded = 18,
        /// The keepalive period has been set to `first` milliseconds.
        Keepalive = 19,
        /// The second port has been given the use `second`, a [`SecondPort`].
        SecondPort = 20,
        /// Loopback is on if `second` is one, and else off.
        Loopback = 21,
        /// The self-test has passed if `second` is one, and else failed.
        SelfTest = 22,
        /// The connection `channel` is open to the IPv4 address `first`.
        ConnectionOpened = 23,
        /// That connection has been closed.
        ConnectionClosed = 24,
        /// The completion ring `first` has overrun.
        Overrun = 25,
        /// The card has frozen.
        Frozen = 26,
        /// It has been thawed.
        Thawed = 27,
    }
}

records! {
    /// The start of a frame, without any VLAN tag. It is one big-endian number, so its end comes first here.
    Message: 10 words {
        /// Numbers a signal or a test. In an answer, the last signal that has come from the receiver.
        sequence: u32 = 0..32,
        /// The sender's IPv4 address, or zero.
        ip: u32 = 32..64,
        /// The answer may take up to 2^this µs, so that those of many nodes do not come at once.
        log2_spread_us: u8 = 64..72,
        /// A bit for the [`PortId`] by which an ask has left. An answer has those of all that it answers.
        ports: u8 = 72..74,
        /// An ask has left by a port on standby, which hears only answers to the group.
        standby: bool = 74..75,
        /// A signal's number.
        signal: u8 = 76..78,
        /// The MAC address of the card that it is for, or zero for all.
        receiver: u64 = 80..128,
        /// The MAC address of the card that it is from.
        sender: u64 = 128..176,
        /// What it is.
        kind: MessageKind = 176..184,
        /// One.
        version: u8 = 184..192,
        /// "TW".
        magic: u16 = 192..208,
        /// [`ETHERTYPE_LINK`].
        ethertype: u16 = 208..224,
        /// The frame's source: `sender`, or on standby an address made from that.
        source: u64 = 224..272,
        /// The frame's destination: `receiver`, or a group.
        destination: u64 = 272..320,
    }

    /// A request to link management. Its command says which fields count.
    LinkRequest: 4 words {
        /// A neighbour's MAC address.
        mac: u64 = 0..48,
        /// What to do.
        command: LinkCommand = 48..52,
        /// A small number.
        choice: u8 = 56..64,
        /// A time in milliseconds.
        ms: u32 = 64..96,
        /// Written last. The request waits while this differs from the reply's.
        ticket: u32 = 96..128,
    }

    /// How it ended.
    LinkReply: 2 words {
        /// Whether it worked.
        outcome: Outcome = 0..4,
        /// The neighbours that have acknowledged a signal.
        acknowledged: u8 = 8..16,
        /// Those that should have, and have not.
        unanswered: u8 = 16..24,
        /// The request's. Written last.
        ticket: u32 = 32..64,
    }

    /// What the `Ports` register does not say.
    LinkState: 3 words {
        /// The keepalive period in force, or zero.
        keepalive_ms: u32 = 0..16,
        /// What the second port is for.
        second_port: SecondPort = 16..18,
        /// The card has stopped forwarding, to break a loop.
        looped: bool = 18..19,
        /// Frames of our EtherType that were dropped as malformed. It wraps.
        malformed: u32 = 32..64,
        /// Frames that were dropped because the map had no room for their sender. It wraps.
        crowded_out: u32 = 64..96,
    }

    /// A slot of the neighbour map.
    Neighbour: 3 words {
        /// Its MAC address, or zero if the slot is free.
        mac: u64 = 0..48,
        /// The port by which it is reached.
        port: PortId = 48..49,
        /// How it stands.
        presence: Presence = 56..58,
        /// Its IPv4 address, or zero.
        ip: u32 = 64..96,
    }

    /// An entry of the event ring.
    Entry: 4 words {
        /// When it happened, in microseconds since the card's reset.
        time_us: u64 = 0..48,
        /// A value.
        second: u16 = 48..64,
        /// The queue pair number of the connection that it is about, or zero.
        channel: u32 = 64..88,
        /// What happened.
        code: EventCode = 88..96,
        /// Another value.
        first: u32 = 96..128,
    }
}

impl Message {
    /// Whether a frame has our EtherType.
    pub fn is_in(frame: &[u8]) -> bool {
        frame.get(TAG_AT..IP_AT) == Some(&ETHERTYPE_LINK.to_be_bytes())
    }

    /// The message in a frame, unless that is malformed. What follows it is ignored.
    pub fn parse(frame: &[u8]) -> Option<Message> {
        let (words, _) = frame.first_chunk::<{ Self::BYTES }>()?.as_chunks();
        let message = Message::from_fn(|word| u32::from_be_bytes(words[words.len() - 1 - word]));
        ((message.ethertype, message.magic, message.version) == (ETHERTYPE_LINK, MAGIC, VERSION)
            && message.kind != MessageKind::Unknown
            && message.sender != 0
            && !is_group(message.sender)
            && message.log2_spread_us <= MAX_LOG2_SPREAD_US)
            .then_some(message)
    }

    /// Fills `frame` with it, and then zeros. It supplies the EtherType, the magic and the version.
    pub fn emit(&self, frame: &mut [u8]) {
        let whole = Message { ethertype: ETHERTYPE_LINK, magic: MAGIC, version: VERSION, ..*self };
        frame.fill(0);
        for (place, word) in frame.as_chunks_mut().0.iter_mut().zip(whole.to_words().iter().rev()) {
            *place = word.to_be_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written from the table in `docs/link.md`.
    const SIGNAL: [u8; 40] = [
        2, 0, 0, 0, 0, 9, 6, 0, 0, 0, 0, 1, 0x88, 0xb5, b'T', b'W', 1, 3, 2, 0, 0, 0, 0, 1, 2, 0,
        0, 0, 0, 9, 0x36, 14, 192, 0, 2, 1, 1, 2, 3, 4,
    ];

    #[test]
    fn a_message_is_laid_out_as_documented() {
        let message = Message::parse(&SIGNAL).unwrap();
        let Message { kind, sender, receiver, signal, standby, ports, ip, sequence, .. } = message;
        assert_eq!((kind, sender, receiver), (MessageKind::Signal, 2 << 40 | 1, 2 << 40 | 9));
        assert_eq!((signal, standby, ports, ip, sequence), (3, true, 2, 0xc000_0201, 0x0102_0304));
        let mut frame = [7; 60];
        Message { ethertype: 0, magic: 0, version: 0, ..message }.emit(&mut frame);
        assert_eq!(frame[..], [&SIGNAL[..], &[0; 20]].concat());
    }

    #[test]
    fn what_is_short_or_out_of_range_is_malformed() {
        assert!((0..SIGNAL.len()).all(|length| Message::parse(&SIGNAL[..length]).is_none()));
        for (at, byte) in [(13, 0xb6), (14, 0), (16, 2), (17, 0), (17, 5), (18, 3), (31, 20)] {
            let mut frame = SIGNAL;
            frame[at] = byte;
            assert_eq!(Message::parse(&frame), None, "byte {at}");
        }
    }
}
