//! Opening a card, and making its objects.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::commands::{self, Command, Object};
use tidewire_spec::headers::mac_number;
use tidewire_spec::registers::{HostRegister, Interrupts, Moderation};

use crate::device::Device;
use crate::link::EventReader;
use crate::ring::RingSpace;
use crate::{Buffer, CompletionQueue, Counter, Error, Event, Exposed, Platform, Result, Rights};

/// A card's place in the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Its MAC address.
    pub mac: [u8; 6],
    /// Its IPv4 address. If that is unspecified, DHCP gives this and the next two.
    pub ip: Ipv4Addr,
    /// The length of its subnet's prefix.
    pub prefix: u8,
    /// The router for other subnets.
    pub gateway: Option<Ipv4Addr>,
    /// Its VLAN: from 1 to 4,094.
    pub vlan: Option<u16>,
    /// Send pause frames when the receive buffer fills. Those that arrive are always obeyed.
    pub send_pause: bool,
    /// Slow connections down when their peers report congestion (DCQCN).
    pub congestion_control: bool,
}

impl Address {
    /// A fixed address, with no gateway or VLAN.
    pub fn fixed(mac: [u8; 6], ip: Ipv4Addr, prefix: u8) -> Self {
        Address {
            mac,
            ip,
            prefix,
            gateway: None,
            vlan: None,
            send_pause: false,
            congestion_control: true,
        }
    }

    /// An address from DHCP: see [`Card::wait_for_address`].
    pub fn dhcp(mac: [u8; 6]) -> Self {
        Address::fixed(mac, Ipv4Addr::UNSPECIFIED, 0)
    }
}

/// An open card. Its objects keep it open, so it may be dropped before them.
pub struct Card {
    pub(crate) device: Rc<Device>,
    pub(crate) rings: Rc<RingSpace>,
}

impl Card {
    /// Takes the card over, destroying whatever an earlier owner has left, and gives it an address.
    pub fn open(platform: impl Platform + 'static, address: Address) -> Result<Card> {
        let invalid = || {
            Error::Invalid(
                "the card needs unicast addresses, a prefix of at most 32 bits, and a VLAN from 1 to 4,094",
            )
        };
        if address.prefix > 32 || address.vlan.is_some_and(|vlan| !(1..4095).contains(&vlan)) {
            return Err(invalid());
        }
        let card = Card::take_over(platform)?;
        let numbers = commands::Address {
            mac: mac_number(address.mac),
            prefix: address.prefix,
            vlan: address.vlan.unwrap_or(0),
            sends_pause: address.send_pause,
            congestion_control: address.congestion_control,
            ip: address.ip.to_bits(),
            gateway: address.gateway.map_or(0, Ipv4Addr::to_bits),
        };
        card.device.command(Command::SetAddress, numbers, |_| invalid())?;
        card.device.address.set(address);
        Ok(card)
    }

    /// The same, but the card keeps the address that it has.
    pub fn take_over(platform: impl Platform + 'static) -> Result<Card> {
        let device = Rc::new(Device::new(Box::new(platform))?);
        device.settle()?;
        device.command(Command::Reset, Object::default(), |_| Error::NoAnswer)?;
        device.write(HostRegister::Moderation, Moderation::default());
        let card = Card { rings: Rc::new(RingSpace::new(device.clone())?), device };
        card.device.address.set(card.address());
        card.device.mail.borrow_mut().ring = EventReader::from_now(&card.monitor());
        Ok(card)
    }

    /// Its place in the network, with what DHCP has given it.
    pub fn address(&self) -> Address {
        self.monitor().info().address
    }

    /// Its IPv4 address, once it has one.
    pub fn wait_for_address(&self, timeout: Duration) -> Result<Ipv4Addr> {
        self.device
            .wait_for_mail(timeout, |_| {
                Some(self.device.address.get().ip).filter(|ip| !ip.is_unspecified())
            })?
            .ok_or(Error::NoAddress)
    }

    /// The next event, unless none comes within `timeout`.
    pub fn next_event(&self, timeout: Duration) -> Result<Option<Event>> {
        self.device.wait_for_mail(timeout, |mail| mail.next_event(&self.monitor()))
    }

    /// Holds each completion interrupt back until `count` more completions have come, but for at most
    /// `delay`. They go up to 4,095 and to 4 ms; if either is zero, nothing is held back.
    pub fn moderate_interrupts(&self, delay: Duration, count: u16) -> Result<()> {
        if delay > Duration::from_millis(4) || count > 4095 {
            return Err(Error::Invalid("interrupts wait for at most 4 ms, or 4,095 completions"));
        }
        self.device.write(
            HostRegister::Moderation,
            Moderation { delay_us: delay.as_micros() as u16, count },
        );
        Ok(())
    }

    /// Waits until the link is up.
    pub fn wait_for_link(&self, timeout: Duration) -> Result<()> {
        let step = Duration::from_millis(1);
        let is_up = || self.device.health().link_up.then_some(());
        let steps = timeout.as_millis().max(1);
        (0..steps)
            .find_map(|_| self.device.wait_for(Interrupts::default(), step, is_up))
            .ok_or(Error::LinkDown)
    }

    /// The most connections that it can have at once.
    pub fn max_connections(&self) -> usize {
        (1 << self.device.sizes.connections) - 1
    }

    /// One zeroed buffer. It takes one of the card's regions, so make many with [`Card::buffers`].
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        Ok(self.buffers(1, bytes)?.remove(0))
    }

    /// `count` zeroed buffers of `bytes` each, which share one region. No peer can reach them.
    pub fn buffers(&self, count: usize, bytes: usize) -> Result<Vec<Buffer>> {
        Buffer::allocate(&self.device, count, bytes)
    }

    /// Zeroed memory that any peer of this card can reach, if it is told the key.
    pub fn expose(&self, bytes: usize, rights: Rights) -> Result<Exposed> {
        Exposed::allocate(&self.device, bytes, rights)
    }

    /// A queue for up to `capacity` outstanding requests, at most 32,000. A connection counts as two.
    pub fn completion_queue(&self, capacity: usize) -> Result<CompletionQueue> {
        CompletionQueue::new(&self.rings, capacity)
    }

    /// A counter, which wraps.
    pub fn counter(&self, counter: Counter) -> u32 {
        self.monitor().counter(counter)
    }
}
