//! What anyone may read of the link: how it is set up, and the neighbour map.

use std::net::Ipv4Addr;
use std::time::Duration;

use tidewire_spec::headers::mac_octets;
use tidewire_spec::link::{self, LINK_STATE_AT, LinkState, NEIGHBOURS, in_window, neighbour_depth};
use tidewire_spec::record::Bits;
use tidewire_spec::registers::{HOST_MAILBOX, HostRegister, Ports};

use super::{PortId, Presence, SecondPort};
use crate::Monitor;

/// How often a slot is read while the firmware keeps changing it.
const READINGS: usize = 8;

/// Another card on the same network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its MAC address.
    pub mac: [u8; 6],
    /// Its IPv4 address, which is unspecified while it has none.
    pub ip: Ipv4Addr,
    /// The port by which it is reached.
    pub port: PortId,
    /// How it stood at the last keepalive or discovery.
    pub presence: Presence,
}

/// How the link is set up, and how it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStatus {
    /// Whether the main port has a carrier, and the second.
    pub carriers: [bool; 2],
    /// What the second port is for, if the card has one.
    pub second_port: Option<SecondPort>,
    /// The port that carries the traffic, unless both do in a bypass.
    pub active: PortId,
    /// It has stopped forwarding, to break a loop.
    pub looped: bool,
    /// It hears only itself.
    pub loopback: bool,
    /// Whether the send side is held in reset, and the receive side.
    pub in_reset: [bool; 2],
    /// The keepalive period in force.
    pub keepalive: Option<Duration>,
    /// Frames of link management's EtherType that were dropped as malformed. It wraps.
    pub malformed: u32,
    /// Frames that were dropped because the map had no room for their sender. It wraps.
    pub crowded_out: u32,
}

impl Monitor {
    /// How the link is set up, and how it stands.
    pub fn link_status(&self) -> LinkStatus {
        let ports: Ports = self.0.read(HostRegister::Ports.offset());
        let LinkState { keepalive_ms, second_port, looped, malformed, crowded_out } =
            self.0.read(HOST_MAILBOX + LINK_STATE_AT);
        LinkStatus {
            carriers: [ports.main_up, ports.second_up],
            second_port: ports.has_second.then_some(second_port),
            active: PortId::from_bits(ports.second_active.into()),
            looped,
            loopback: ports.loopback,
            in_reset: [ports.send_reset, ports.receive_reset],
            keepalive: (keepalive_ms != 0).then(|| Duration::from_millis(keepalive_ms.into())),
            malformed,
            crowded_out,
        }
    }

    /// The cards that this one has heard: at most 64. [`LinkControl::discover`](super::LinkControl::discover)
    /// looks for more.
    pub fn neighbours(&self) -> Vec<Neighbour> {
        let read = |slot| self.0.read::<link::Neighbour>(in_window(neighbour_depth(slot)));
        // Two readings that agree are not half of one node and half of its successor.
        let settled =
            |slot| (0..READINGS).find_map(|_| Some(read(slot)).filter(|&a| a == read(slot)));
        (0..NEIGHBOURS)
            .filter_map(settled)
            .take_while(|slot| slot.mac != 0)
            .map(|link::Neighbour { mac, ip, port, presence }| Neighbour {
                mac: mac_octets(mac),
                ip: Ipv4Addr::from_bits(ip),
                port,
                presence,
            })
            .collect()
    }
}
