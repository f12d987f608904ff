//! The card as an IP host: `smoltcp` speaks DHCP and answers ARP and ping, and connections find their next hop.

use core::net::Ipv4Addr;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken};
use smoltcp::socket::dhcpv4;
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};
use tidewire_firmware::manager::{self, Host, Message};
use tidewire_firmware::neighbours::{Neighbours, REQUEST_BYTES, next_hop};
use tidewire_spec::commands::{Address, Refusal};
use tidewire_spec::headers::{ETHERTYPE_ARP, IP_AT, TAG_AT, TAG_BYTES, mac_octets};
use tidewire_spec::link::{self, EventCode};
use tidewire_spec::registers::Port;

use crate::board::Board;
use crate::frames::{Frames, Sender};
use crate::journal;
use crate::memory::FRAME_BYTES;

const ARP_INTERVAL_US: u64 = 100_000;
const ARP_ATTEMPTS: u8 = 30;

pub struct Network<'a> {
    /// Its IP address is zero while it has none.
    pub address: Address,
    /// DHCP has changed that, and the host has not been told.
    pub renumbered: bool,
    /// The port's settings that are not part of the address.
    port: Port,
    /// ARP frames that the host's own IP stack needs too, oldest first.
    pub overheard: heapless::Deque<[u8; REQUEST_BYTES], 4>,
    pub frames: Frames,
    interface: Option<Interface>,
    sockets: SocketSet<'a>,
    dhcp: Option<SocketHandle>,
    neighbours: Neighbours,
    /// The ARP requests sent for the command in progress, and when to act again.
    asking: Option<(u8, u64)>,
}

impl<'a> Network<'a> {
    #[inline(never)]
    pub fn new(frames: Frames, sockets: &'a mut [SocketStorage<'a>]) -> Self {
        let (address, neighbours) = Default::default();
        Board.set_address(&address, Port::default());
        Network {
            address,
            renumbered: false,
            port: Port::default(),
            overheard: heapless::Deque::new(),
            frames,
            interface: None,
            sockets: SocketSet::new(sockets),
            dhcp: None,
            neighbours,
            asking: None,
        }
    }

    pub fn host(&self) -> Host {
        host(&self.address)
    }

    /// With no IP address, it asks DHCP for one.
    pub fn configure(&mut self, address: Address, seed: u32, now_us: u64) -> Result<(), Refusal> {
        let (mac, ip) = (EthernetAddress(mac_octets(address.mac)), Ipv4Addr::from_bits(address.ip));
        if !mac.is_unicast() || address.prefix > 32 || ip.is_multicast() || ip.is_broadcast() {
            return Err(Refusal::Invalid);
        }
        let mut config = Config::new(mac.into());
        config.random_seed = address.mac ^ u64::from(seed) << 32;
        self.interface = Some(Interface::new(config, &mut OneFrame(None, None), instant(now_us)));
        if let Some(old) = self.dhcp.take() {
            self.sockets.remove(old);
        }
        self.dhcp = ip.is_unspecified().then(|| self.sockets.add(dhcpv4::Socket::new()));
        self.take_address(address);
        Ok(())
    }

    pub fn change_port(&mut self, change: impl FnOnce(&mut Port)) {
        change(&mut self.port);
        Board.set_address(&self.address, self.port);
    }

    fn take_address(&mut self, address: Address) {
        let Some(interface) = &mut self.interface else { return };
        let ip = Ipv4Addr::from_bits(address.ip);
        interface.update_ip_addrs(|addresses| {
            addresses.clear();
            if address.ip != 0 {
                _ = addresses.push(IpCidr::new(ip.into(), address.prefix));
                defmt::info!("address {}/{=u8}", ip, address.prefix);
            }
        });
        interface.routes_mut().update(|routes| routes.clear());
        if address.gateway != 0 {
            _ = interface.routes_mut().add_default_ipv4_route(Ipv4Addr::from_bits(address.gateway));
        }
        Board.set_address(&address, self.port);
        if (address.ip, address.prefix) != (self.address.ip, self.address.prefix) {
            journal::log(EventCode::Address, 0, address.ip, address.prefix.into());
        }
        (self.address, self.frames.vlan, self.neighbours) =
            (address, address.vlan, Neighbours::default());
    }

    /// Deals with one frame, if one waits. `manage` gets the connection
    /// manager's, and says whether it has turned one into an answer. `link` gets link management's.
    pub fn receive(
        &mut self,
        now_us: u64,
        host_listens: bool,
        manage: impl FnOnce(&mut Message) -> bool,
        link: impl FnOnce(&[u8]),
    ) {
        self.frames.poll();
        self.frames.receive(|frame, sender| {
            let own = host(&self.address);
            if link::Message::is_in(frame) {
                return link(frame);
            }
            self.neighbours.hear(frame, now_us);
            if let Some(&arp) = frame
                .first_chunk()
                .filter(|arp| host_listens && arp[TAG_AT..IP_AT] == ETHERTYPE_ARP.to_be_bytes())
            {
                _ = self.overheard.push_back(arp);
            }
            if let Some(mut message) = Message::parse(frame, own.ip) {
                if manage(&mut message) {
                    sender.send(manager::FRAME_BYTES, true, |frame| message.emit(own, frame));
                }
            } else if let Some(interface) = &mut self.interface {
                interface.poll_ingress_single(
                    instant(now_us),
                    &mut OneFrame(Some(frame), Some(sender)),
                    &mut self.sockets,
                );
            }
        })
    }

    /// If a frame can be sent now, sends the message that `next` returns.
    pub fn send<'m>(&mut self, next: impl FnOnce() -> Option<&'m Message>) {
        if let Some(sender) = self.frames.sender()
            && let Some(message) = next()
        {
            sender
                .send(manager::FRAME_BYTES, true, |frame| message.emit(host(&self.address), frame));
        }
    }

    /// Gets and renews a lease, if the card has no fixed address. Returns when to call it again.
    pub fn lease(&mut self, now_us: u64) -> u64 {
        let (Some(handle), Some(interface)) = (self.dhcp, &mut self.interface) else {
            return u64::MAX;
        };
        interface.poll_egress(
            instant(now_us),
            &mut OneFrame(None, self.frames.sender()),
            &mut self.sockets,
        );
        let next = interface
            .poll_at(instant(now_us), &self.sockets)
            .map_or(u64::MAX, |at| at.total_micros() as u64);
        let (ip, prefix, gateway) = match self.sockets.get_mut::<dhcpv4::Socket>(handle).poll() {
            None => return next,
            Some(dhcpv4::Event::Deconfigured) => (0, 0, 0),
            Some(dhcpv4::Event::Configured(lease)) => (
                lease.address.address().to_bits(),
                lease.address.prefix_len(),
                lease.router.map_or(0, Ipv4Addr::to_bits),
            ),
        };
        self.renumbered |= ip != self.address.ip;
        self.take_address(Address { ip, prefix, gateway, ..self.address });
        next
    }

    /// The MAC address of the next hop to `peer`. Until that is known or given up, call it again.
    pub fn resolve(&mut self, peer: u32, now_us: u64) -> Option<Result<[u8; 6], Refusal>> {
        let (attempts, due) = self.asking.take().unwrap_or_default();
        if self.address.ip == 0 {
            return Some(Err(Refusal::NoAddress));
        }
        if peer == self.address.ip && Board.read_ports().loopback {
            return Some(Ok(self.host().mac));
        }
        let Some(hop) = next_hop(&self.address, peer) else { return Some(Err(Refusal::NoRoute)) };
        if let Some(mac) = self.neighbours.look_up(hop, now_us) {
            return Some(Ok(mac));
        }
        self.asking = Some((attempts, due));
        if now_us >= due {
            if attempts == ARP_ATTEMPTS {
                self.asking = None;
                return Some(Err(Refusal::Unreachable));
            }
            self.frames
                .sender()?
                .send(REQUEST_BYTES, false, |frame| self.neighbours.ask(&self.address, frame));
            self.asking = Some((attempts + 1, now_us + ARP_INTERVAL_US));
        }
        None
    }

    /// When `resolve` next has something to do.
    pub fn deadline_us(&self) -> u64 {
        self.asking.map_or(u64::MAX, |(_, due)| due)
    }
}

fn host(address: &Address) -> Host {
    Host { ip: address.ip, mac: mac_octets(address.mac) }
}

fn instant(now_us: u64) -> Instant {
    Instant::from_micros(now_us as i64)
}

/// A device that holds at most one received frame, and the way to send one.
struct OneFrame<'a>(Option<&'a [u8]>, Option<Sender<'a>>);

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
        Some((Received(self.0.take()?), self.1.take()?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'a>> {
        self.1.take()
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = FRAME_BYTES - TAG_BYTES;
        capabilities
    }
}
