//! The card as a Linux TAP interface, so that ordinary IP programs run beside RDMA.
//!
//! The interface has the card's own addresses. RoCE never reaches it, and the card keeps ARP and DHCP.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use tidewire_spec::headers::{IP_AT, TAG_BYTES, insert_tag, remove_tag, tag_bytes};
use tidewire_spec::registers::Interrupts;
use tun_rs::{DeviceBuilder, Layer, SyncDevice};

use crate::error::require;
use crate::packets::{
    Context, ContextOptions, MAX_FRAME_BYTES, Packet, PacketRing, RingOptions, Steering,
};
use crate::{Buffer, Card, Error, Result};

/// The frames on their way from Linux to the wire.
const DEPTH: usize = 128;
/// The largest MTU.
pub const MAX_MTU: u16 = (MAX_FRAME_BYTES - IP_AT - TAG_BYTES) as u16;

/// A TAP interface, which goes away when this is dropped.
pub struct Interface<'a> {
    card: &'a Card,
    tap: SyncDevice,
    ring: PacketRing,
    context: Context,
    free: Vec<Buffer>,
    /// A frame for which the ring had no room.
    held: Option<Packet>,
    scratch: Vec<u8>,
}

impl Card {
    /// Creates the interface `name`, gives it the card's address, and brings it up. That needs `CAP_NET_ADMIN`.
    pub fn interface(&self, name: &str, mtu: u16) -> Result<Interface<'_>> {
        require((1..16).contains(&name.len()), "an interface's name has from 1 to 15 bytes")?;
        require((68..=MAX_MTU).contains(&mtu), "an interface's MTU goes from 68 to 4,182")?;
        let address = self.address();
        if address.ip.is_unspecified() {
            return Err(Error::NoAddress);
        }
        let builder = DeviceBuilder::new()
            .name(name)
            .layer(Layer::L2)
            .mtu(mtu)
            .mac_addr(address.mac)
            .ipv4(address.ip, address.prefix, None);
        let tap = builder.build_sync().and_then(|tap| tap.set_nonblocking(true).map(|()| tap));
        Ok(Interface {
            card: self,
            tap: tap.map_err(Error::Interface)?,
            ring: self.packet_ring(&RingOptions { depth: DEPTH, ..Default::default() })?,
            context: self
                .context(&ContextOptions { steering: Steering::Default, ..Default::default() })?,
            free: self.buffers(DEPTH, MAX_FRAME_BYTES)?,
            held: None,
            scratch: Vec::with_capacity(MAX_FRAME_BYTES),
        })
    }
}

/// An interface that is down takes nothing, and a frame for it is lost as on any other.
fn deliver(tap: &SyncDevice, frame: &[u8]) {
    _ = tap.send(frame);
}

impl Interface<'_> {
    /// Moves the frames that wait, in both directions. Only [`Interface::wait`] fetches the card's ARP frames.
    pub fn pump(&mut self) -> Result<()> {
        std::mem::take(&mut self.card.device.mail.borrow_mut().arp)
            .iter()
            .for_each(|frame| deliver(&self.tap, frame));
        for _ in 0..DEPTH {
            let Some(frame) = self.context.receive()? else { break };
            self.scratch.clear();
            self.scratch.extend(frame.headers.iter().chain(frame.payload));
            deliver(&self.tap, remove_tag(&mut self.scratch));
        }

        self.free.extend(std::iter::from_fn(|| self.ring.poll()).map(|sent| sent.packet.buffer));
        while let Some(packet) = self
            .held
            .take()
            .map_or_else(|| self.read_frame(), |held| Ok(Some(held)))
            .map_err(Error::Interface)?
        {
            if let Err(rejected) = self.ring.push(packet) {
                self.held = Some(*rejected.request);
                break;
            }
        }
        self.ring.submit();
        Ok(())
    }

    fn read_frame(&mut self) -> io::Result<Option<Packet>> {
        let vlan = self.card.device.address.get().vlan.unwrap_or(0);
        let Some(buffer) = self.free.last_mut() else { return Ok(None) };
        buffer.set_len(MAX_FRAME_BYTES);
        let length = match self.tap.recv(&mut buffer[tag_bytes(vlan)..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            read => read?.max(IP_AT),
        };
        insert_tag(buffer, vlan);
        buffer.set_len(tag_bytes(vlan) + length);
        Ok(self.free.pop().map(Packet::new))
    }

    /// Sleeps until `pump` has work, or for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        let device = &self.card.device;
        let pending = device.take_interrupts(Interrupts {
            completion: true,
            event: true,
            ..Default::default()
        });
        if pending.event {
            return device.collect_mail();
        }
        if self.context.ready_or_arm() {
            return Ok(());
        }
        if self.free.is_empty() || self.held.is_some() {
            self.ring.arm();
            device.platform.wait(timeout);
        } else {
            device.platform.wait_or_readable(timeout, self.tap.as_fd());
        }
        Ok(())
    }
}
