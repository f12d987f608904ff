//! Opening a card, and making its objects.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::commands::{self, Command, Object};
use tidewire_spec::registers::{HOST_COUNTERS, Interrupts};

use crate::device::Device;
use crate::ring::RingSpace;
use crate::{Buffer, CompletionQueue, Counter, Error, Exposed, Platform, Result, Rights};

/// A card's place in the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Its MAC address.
    pub mac: [u8; 6],
    /// Its IPv4 address.
    pub ip: Ipv4Addr,
    /// The length of its subnet's prefix.
    pub prefix: u8,
    /// The router for other subnets.
    pub gateway: Option<Ipv4Addr>,
}

/// An open card. Its objects keep it open, so it may be dropped before them.
pub struct Card {
    pub(crate) device: Rc<Device>,
    rings: Rc<RingSpace>,
    ip: Ipv4Addr,
}

impl Card {
    /// Takes the card over, destroying whatever an earlier owner has left, and gives it an address.
    pub fn open(platform: impl Platform + 'static, address: Address) -> Result<Card> {
        let invalid =
            || Error::Invalid("the card needs unicast addresses, and a prefix of at most 32 bits");
        if address.prefix > 32 {
            return Err(invalid());
        }
        let device = Rc::new(Device::new(Box::new(platform))?);
        device.settle()?;
        device.command(Command::Reset, Object::default(), |_| Error::NoAnswer)?;
        let numbers = commands::Address {
            mac: address.mac.iter().fold(0, |upper, &octet| upper << 8 | u64::from(octet)),
            prefix: address.prefix,
            ip: address.ip.to_bits(),
            gateway: address.gateway.map_or(0, Ipv4Addr::to_bits),
        };
        device.command(Command::SetAddress, numbers, |_| invalid())?;
        Ok(Card { rings: Rc::new(RingSpace::new(device.clone())), device, ip: address.ip })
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

    /// A queue for up to `capacity` outstanding requests and connections together, at most 32,000.
    pub fn completion_queue(&self, capacity: usize) -> Result<CompletionQueue> {
        CompletionQueue::new(&self.rings, self.ip, capacity)
    }

    /// A counter, which wraps.
    pub fn counter(&self, counter: Counter) -> u32 {
        self.device.platform.read(HOST_COUNTERS + 4 * counter as usize)
    }
}
