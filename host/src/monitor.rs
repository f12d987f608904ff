//! Watching a card through its registers alone, which does not disturb its owner.

use std::net::Ipv4Addr;
use std::rc::Rc;

use tidewire_spec::commands::{self, ADDRESS_AT};
use tidewire_spec::headers::mac_octets;
use tidewire_spec::record::Code;
use tidewire_spec::registers::{HOST_COUNTERS, HOST_MAILBOX, HostRegister};

use crate::device::Device;
use crate::{Address, Card, Counter, Error, Platform, Result};

/// What a card is, and how it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The width of its data path in bits.
    pub width: usize,
    /// The most connections that it can have at once.
    pub connections: usize,
    /// It has lanes and the packet service.
    pub packets: bool,
    /// The PHY has a link.
    pub link_up: bool,
    /// Its firmware has stopped.
    pub crashed: bool,
    /// Its place in the network, with what DHCP has given it.
    pub address: Address,
}

/// Reads a card, and changes nothing.
pub struct Monitor(pub(crate) Rc<Device>);

impl Card {
    /// A view of this card.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.device.clone())
    }
}

impl Monitor {
    /// A view of a card that someone else may own.
    pub fn new(platform: impl Platform + 'static) -> Result<Self> {
        Device::new(Box::new(platform)).map(Rc::new).map(Monitor)
    }

    /// Fails if the card has gone, after which all else reads as ones.
    pub fn check(&self) -> Result<()> {
        let id = self.0.platform.read(HostRegister::Id.offset());
        if id == tidewire_spec::registers::ID { Ok(()) } else { Err(Error::Gone) }
    }

    /// What it is, and how it stands.
    pub fn info(&self) -> Info {
        let (sizes, health) = (self.0.sizes, self.0.health());
        let numbers: commands::Address = self.0.read(HOST_MAILBOX + ADDRESS_AT);
        let address = Address {
            mac: mac_octets(numbers.mac),
            ip: Ipv4Addr::from_bits(numbers.ip),
            prefix: numbers.prefix,
            gateway: (numbers.gateway != 0).then(|| Ipv4Addr::from_bits(numbers.gateway)),
            vlan: (numbers.vlan != 0).then_some(numbers.vlan),
            send_pause: numbers.sends_pause,
            congestion_control: numbers.congestion_control,
        };
        let (width, connections) = (8 << sizes.beat_bytes, (1 << sizes.connections) - 1);
        Info {
            width,
            connections,
            packets: sizes.packets,
            link_up: health.link_up,
            crashed: health.crashed,
            address,
        }
    }

    /// A counter, which wraps.
    pub fn counter(&self, counter: Counter) -> u32 {
        self.0.platform.read(HOST_COUNTERS + 4 * counter as usize)
    }

    /// Every counter, with its name.
    pub fn counters(&self) -> Vec<(&'static str, u32)> {
        Counter::ALL.iter().map(|&(counter, name, _)| (name, self.counter(counter))).collect()
    }

    /// Every register's name, offset and value. Those that are only written read zero.
    pub fn registers(&self) -> Vec<(&'static str, usize, u32)> {
        let read = |&(register, name, _): &(HostRegister, _, _)| {
            (name, register.offset(), self.0.platform.read(register.offset()))
        };
        HostRegister::ALL.iter().map(read).collect()
    }
}
