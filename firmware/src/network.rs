//! The card as an IP host: `smoltcp` answers ARP and ping, and connections find their next hop.

use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::{IpCidr, Ipv4Address};
use tidewire_firmware::neighbours::{Neighbours, REQUEST_BYTES, ethernet_address, next_hop};
use tidewire_spec::commands::{Address, Refusal};

use crate::frames::{Frames, Sender};
use crate::memory::FRAME_BYTES;

const ARP_INTERVAL_US: u64 = 100_000;
const ARP_ATTEMPTS: u8 = 30;

pub struct Network {
    frames: Frames,
    host: Option<(Address, Interface)>,
    neighbours: Neighbours,
    /// The ARP requests sent for the command in progress, and when to act again.
    asking: Option<(u8, u64)>,
}

impl Network {
    pub fn new(frames: Frames) -> Self {
        Network { frames, host: None, neighbours: Neighbours::default(), asking: None }
    }

    pub fn set_address(&mut self, own: Address, now_us: u64) -> Result<(), Refusal> {
        let (mac, ip) = (ethernet_address(own.mac), Ipv4Address::from_bits(own.ip));
        if !mac.is_unicast()
            || own.prefix > 32
            || ip.is_multicast()
            || ip.is_broadcast()
            || ip.is_unspecified()
        {
            return Err(Refusal::Invalid);
        }
        let mut interface =
            Interface::new(Config::new(mac.into()), &mut OneFrame(None), instant(now_us));
        interface
            .update_ip_addrs(|addresses| _ = addresses.push(IpCidr::new(ip.into(), own.prefix)));
        if own.gateway != 0 {
            _ = interface.routes_mut().add_default_ipv4_route(Ipv4Address::from_bits(own.gateway));
        }
        (self.host, self.neighbours) = (Some((own, interface)), Neighbours::default());
        Ok(())
    }

    /// Deals with the frames that have arrived.
    pub fn poll(&mut self, now_us: u64) {
        self.frames.poll();
        while self.frames.receive(|frame, sender| {
            self.neighbours.hear(frame, now_us);
            if let Some((_, interface)) = &mut self.host {
                interface.poll_ingress_single(
                    instant(now_us),
                    &mut OneFrame(Some((frame, sender))),
                    &mut SocketSet::new(&mut [][..]),
                );
            }
        }) {}
    }

    /// The MAC address of the next hop to `peer`. Until that is known or given up, call it again.
    pub fn resolve(&mut self, peer: u32, now_us: u64) -> Option<Result<u64, Refusal>> {
        let (attempts, due) = self.asking.take().unwrap_or_default();
        let Some((own, _)) = &self.host else { return Some(Err(Refusal::NoAddress)) };
        let Some(hop) = next_hop(own, peer) else { return Some(Err(Refusal::NoRoute)) };
        if let Some(mac) = self.neighbours.look_up(hop, now_us) {
            return Some(Ok(mac));
        }
        self.asking = Some((attempts, due));
        if now_us >= due {
            if attempts == ARP_ATTEMPTS {
                self.asking = None;
                return Some(Err(Refusal::Unreachable));
            }
            self.frames.sender()?.consume(REQUEST_BYTES, |frame| self.neighbours.ask(own, frame));
            self.asking = Some((attempts + 1, now_us + ARP_INTERVAL_US));
        }
        None
    }

    /// When `resolve` next has something to do.
    pub fn deadline_us(&self) -> u64 {
        self.asking.map_or(u64::MAX, |(_, due)| due)
    }
}

fn instant(now_us: u64) -> Instant {
    Instant::from_micros(now_us as i64)
}

/// A device that holds one received frame, and the way to answer it.
struct OneFrame<'a>(Option<(&'a [u8], Sender<'a>)>);

struct Received<'a>(&'a [u8]);

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<'a> Device for OneFrame<'a> {
    type RxToken<'b>
        = Received<'a>
    where
        Self: 'b;
    type TxToken<'b>
        = Sender<'a>
    where
        Self: 'b;

    fn receive(&mut self, _: Instant) -> Option<(Received<'a>, Sender<'a>)> {
        self.0.take().map(|(frame, sender)| (Received(frame), sender))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'a>> {
        None
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = FRAME_BYTES;
        capabilities
    }
}
