//! Reading the event ring.

use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use tidewire_spec::link::{
    self, EVENT_SLOTS_AT, EVENTS_BEGUN_AT, EVENTS_FINISHED_AT, MAX_EVENTS, entry_depth, in_window,
};
use tidewire_spec::record::Bits;
use tidewire_spec::registers::HOST_MAILBOX;

use super::{EventCode, PortId, SecondPort, Side};
use crate::Monitor;

/// Something that has happened. It displays as a phrase, without its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// When, since the card's reset.
    pub time: Duration,
    /// What. It also says what the values are.
    pub code: EventCode,
    /// The queue pair number of the connection that it is about, or zero.
    pub channel: u32,
    /// A value.
    pub first: u32,
    /// Another.
    pub second: u16,
}

/// What a reader has not seen before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// How many entries, just before these, were overwritten unread.
    pub lost: u32,
    /// Oldest first.
    pub entries: Vec<Entry>,
}

/// One reader's place in a card's event ring. The default is the card's reset. Readers do not affect each other.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventReader {
    next: u32,
}

fn word(card: &Monitor, offset: usize) -> u32 {
    card.0.platform.read(HOST_MAILBOX + offset)
}

impl EventReader {
    /// A reader that skips all that has happened so far.
    pub fn from_now(card: &Monitor) -> Self {
        EventReader { next: word(card, EVENTS_FINISHED_AT) }
    }

    /// The entries since the last call.
    pub fn read(&mut self, card: &Monitor) -> Reading {
        let (end, slots) = (word(card, EVENTS_FINISHED_AT), word(card, EVENT_SLOTS_AT));
        // A card that has gone, or whose firmware has yet to start, has no ring.
        if end == self.next || !slots.is_power_of_two() || slots as usize > MAX_EVENTS {
            return Reading::default();
        }
        // A count that has gone back is that of a card which has been reset.
        let unread = end.wrapping_sub(std::mem::replace(&mut self.next, end));
        let unread = if unread.cast_signed() < 0 { end } else { unread };
        let entry = |back| {
            let link::Entry { time_us, code, channel, first, second } =
                card.0.read(in_window(entry_depth(end.wrapping_sub(back), slots)));
            Entry { time: Duration::from_micros(time_us), code, channel, first, second }
        };
        // Newest first, as those are the last that the firmware will overwrite.
        let mut entries: Vec<_> = (1..=unread.min(slots)).map(entry).collect();
        let intact = slots.saturating_sub(word(card, EVENTS_BEGUN_AT).wrapping_sub(end));
        entries.truncate(intact as usize);
        entries.reverse();
        Reading { lost: unread - entries.len() as u32, entries }
    }
}

impl Entry {
    /// Its first value as an address.
    pub fn ip(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.first)
    }

    /// Its second value as a port.
    pub fn port(&self) -> PortId {
        PortId::from_bits(self.second.into())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        use EventCode as Code;
        let (&Entry { channel, first, second, .. }, ip) = (self, self.ip());
        let name = |code: &dyn fmt::Debug| format!("{code:?}").to_lowercase();
        let (port, side) = (name(&self.port()), name(&Side::from_bits(second.into())));
        let either = |no, yes| if second == 0 { no } else { yes };
        match self.code {
            Code::Unknown => write!(out, "an event of other firmware"),
            Code::Started => write!(out, "firmware started"),
            Code::NewOwner => write!(out, "new owner"),
            Code::Address if first == 0 => write!(out, "no address"),
            Code::Address => write!(out, "address {ip}/{second}"),
            Code::LinkUp => write!(out, "link up"),
            Code::LinkDown => write!(out, "link down"),
            Code::PortUp => write!(out, "{port} port has a carrier"),
            Code::PortDown => write!(out, "{port} port has lost its carrier"),
            Code::ActivePort => write!(out, "traffic moved to the {port} port"),
            Code::LoopFound => write!(out, "loop found, forwarding stopped"),
            Code::LoopGone => write!(out, "loop gone, forwarding resumed"),
            Code::NeighbourAlive => write!(out, "neighbour {ip} alive"),
            Code::NeighbourOneWay => write!(out, "neighbour {ip} is heard but does not answer"),
            Code::NeighbourLost => write!(out, "neighbour {ip} lost"),
            Code::SignalReceived => write!(out, "signal {second} from {ip}"),
            Code::SignalSent => write!(out, "signal {second} acknowledged by {first}"),
            Code::SignalUnanswered => write!(out, "signal {second} not acknowledged by {first}"),
            Code::ResetBegun => write!(out, "{side} side in reset for {first} ms"),
            Code::ResetEnded => write!(out, "{side} side out of reset"),
            Code::Keepalive if first == 0 => write!(out, "keepalive off"),
            Code::Keepalive => write!(out, "keepalive every {first} ms"),
            Code::SecondPort => {
                write!(out, "second port: {}", name(&SecondPort::from_bits(second.into())))
            }
            Code::Loopback => write!(out, "loopback {}", either("off", "on")),
            Code::SelfTest => write!(out, "self-test {}", either("failed", "passed")),
            Code::ConnectionOpened => write!(out, "connection {channel:#x} open to {ip}"),
            Code::ConnectionClosed => write!(out, "connection {channel:#x} closed"),
            Code::Overrun => write!(out, "completion ring {first} overrun"),
            Code::Frozen => write!(out, "frozen"),
            Code::Thawed => write!(out, "thawed"),
        }
    }
}
