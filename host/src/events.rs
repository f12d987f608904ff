//! What the firmware has to tell, sorted for those who wait for it.

use std::collections::{HashMap, VecDeque};
use std::net::Ipv4Addr;
use std::time::Duration;

use tidewire_spec::commands::{
    self, Command, EVENT_AT, EventKind, Object, PRIVATE_AT, PRIVATE_BYTES,
};
use tidewire_spec::registers::{HOST_MAILBOX, Interrupts};

use crate::device::Device;
use crate::link::{Entry, EventCode, EventReader, PortId, Presence, Reading};
use crate::{Address, Error, Monitor, Result};

/// Older events than so many are forgotten, if nobody asks for them.
const KEPT_EVENTS: usize = 1024;

/// Something that has happened to the card as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The link has come up.
    LinkUp,
    /// The link has gone down.
    LinkDown,
    /// DHCP has given the card an address, or taken it away.
    Address(Option<Ipv4Addr>),
    /// The completion ring with this number has overrun. This driver's own queues never do.
    Overrun(u16),
    /// The card has frozen. Its status page says why.
    Frozen,
    /// A neighbour has sent a signal.
    Signal {
        /// From 0 to 3.
        signal: u8,
        /// The neighbour.
        from: Ipv4Addr,
    },
    /// A neighbour is new, or stands differently.
    Neighbour(Ipv4Addr, Presence),
    /// Traffic has moved to this port.
    ActivePort(PortId),
    /// The card has stopped forwarding to break a loop, or has started again.
    Looped(bool),
    /// The event ring has overrun by so many entries, which may have held any of the last four kinds.
    Missed(u32),
}

impl Event {
    /// What an entry of the event ring has for the card's owner, that the firmware does not tell it otherwise.
    fn from_entry(entry: &Entry) -> Option<Event> {
        let neighbour = |presence| Event::Neighbour(entry.ip(), presence);
        Some(match entry.code {
            EventCode::SignalReceived => {
                Event::Signal { signal: entry.second as u8, from: entry.ip() }
            }
            EventCode::NeighbourAlive => neighbour(Presence::Alive),
            EventCode::NeighbourOneWay => neighbour(Presence::OneWay),
            EventCode::NeighbourLost => neighbour(Presence::Lost),
            EventCode::ActivePort => Event::ActivePort(entry.port()),
            EventCode::LoopFound => Event::Looped(true),
            EventCode::LoopGone => Event::Looped(false),
            _ => return None,
        })
    }
}

/// An event of the connection manager's, and its private data.
pub(crate) type Letter = (commands::Event, Vec<u8>);

#[derive(Default)]
pub(crate) struct Mail {
    pub events: VecDeque<Event>,
    pub requests: VecDeque<Letter>,
    /// ARP frames, for the host's own IP stack.
    pub arp: VecDeque<Vec<u8>>,
    /// How each dial has ended, by queue pair number.
    pub dials: HashMap<u32, Letter>,
    /// The owner's place in the event ring.
    pub ring: EventReader,
}

impl Mail {
    /// The oldest event, if there is one here or in the ring of `card`.
    pub fn next_event(&mut self, card: &Monitor) -> Option<Event> {
        if self.events.is_empty() {
            let Reading { lost, entries } = self.ring.read(card);
            self.events.extend((lost > 0).then_some(Event::Missed(lost)));
            self.events.extend(entries.iter().filter_map(Event::from_entry));
        }
        self.events.pop_front()
    }
}

impl Device {
    /// Fetches all that the firmware has.
    pub fn collect_mail(&self) -> Result<()> {
        loop {
            self.command(Command::NextEvent, Object::default(), |_| Error::NoAnswer)?;
            let word = |offset| self.platform.read(HOST_MAILBOX + offset);
            let (event, mut mail) =
                (self.read::<commands::Event>(HOST_MAILBOX + EVENT_AT), self.mail.borrow_mut());
            let letter = |bytes| {
                (
                    event,
                    (0..bytes)
                        .step_by(4)
                        .flat_map(|at| word(PRIVATE_AT + at).to_le_bytes())
                        .collect(),
                )
            };
            let [asked, accepted, rejected] = PRIVATE_BYTES;
            match event.kind {
                EventKind::None => return Ok(()),
                EventKind::LinkUp => mail.events.push_back(Event::LinkUp),
                EventKind::LinkDown => mail.events.push_back(Event::LinkDown),
                EventKind::Overrun => mail.events.push_back(Event::Overrun(event.object as u16)),
                EventKind::Address => {
                    let ip = Ipv4Addr::from_bits(event.ip);
                    self.address.update(|address| Address { ip, ..address });
                    mail.events.push_back(Event::Address((event.ip != 0).then_some(ip)));
                }
                EventKind::Frozen => mail.events.push_back(Event::Frozen),
                EventKind::Arp if mail.arp.len() < KEPT_EVENTS => {
                    mail.arp.push_back(letter(event.object as usize).1)
                }
                EventKind::Arp => {}
                EventKind::Request => mail.requests.push_back(letter(asked)),
                EventKind::Established => _ = mail.dials.insert(event.object, letter(accepted)),
                EventKind::Rejected | EventKind::Unanswered => {
                    _ = mail.dials.insert(event.object, letter(rejected))
                }
            }
            let excess = mail.events.len().saturating_sub(KEPT_EVENTS);
            mail.events.drain(..excess);
        }
    }

    /// Waits until `take` finds what it wants, or for at most `timeout`.
    pub fn wait_for_mail<T>(
        &self,
        timeout: Duration,
        mut take: impl FnMut(&mut Mail) -> Option<T>,
    ) -> Result<Option<T>> {
        let look = || self.collect_mail().map(|()| take(&mut self.mail.borrow_mut())).transpose();
        self.wait_for(Interrupts { event: true, ..Default::default() }, timeout, look).transpose()
    }

    /// Puts private data of at most `most` bytes, and then zeros, where the next command finds it.
    pub fn write_private_data(&self, data: &[u8], most: usize) -> Result<()> {
        let mut bytes = vec![0; most];
        bytes.get_mut(..data.len()).ok_or(Error::PrivateDataTooLong(most))?.copy_from_slice(data);
        for (index, &word) in bytes.as_chunks().0.iter().enumerate() {
            self.platform.write(HOST_MAILBOX + PRIVATE_AT + 4 * index, u32::from_le_bytes(word));
        }
        Ok(())
    }
}
