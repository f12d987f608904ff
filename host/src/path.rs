//! Where datagrams go.

use std::net::Ipv4Addr;
use std::rc::Rc;

use tidewire_spec::commands::Command;
use tidewire_spec::headers::mac_octets;

use crate::device::Device;
use crate::packets::ContextAddress;
use crate::{Card, Endpoint, Error, Options, Result};

/// The way to one machine, for datagrams. It must outlive those that are sent on it.
pub struct Path {
    device: Rc<Device>,
    row: u16,
    mac: [u8; 6],
    ip: Ipv4Addr,
}

/// A queue pair on the machine that a [`Path`] leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub(crate) path: u16,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
}

impl Card {
    /// Finds `ip` by ARP. Of the `options`, only the type of service and the lane count.
    pub fn path(&self, ip: Ipv4Addr, options: &Options) -> Result<Path> {
        let peer = Endpoint { ip, qpn: 0, psn: 0 };
        // Nothing slows a datagram's sender down, so it must not claim that it would react to ECN.
        let terms =
            Options { ecn: false, ..*options }.command(self.device.sizes, peer, (peer, 0))?;
        let reply = self.device.command(Command::CreatePath, terms, |refusal| {
            Error::on_the_way(refusal, ip, "paths")
        })?;
        Ok(Path {
            device: self.device.clone(),
            row: reply.object as u16,
            mac: mac_octets(reply.mac),
            ip,
        })
    }
}

impl Path {
    /// The receive context there whose queue pair number is `qpn`.
    pub fn context(&self, qpn: u32) -> ContextAddress {
        ContextAddress { mac: self.mac, ip: self.ip, qpn }
    }

    /// The queue pair `qpn` there, whose Q_Key is `qkey`.
    pub fn to(&self, qpn: u32, qkey: u32) -> Destination {
        Destination { path: self.row, qpn, qkey }
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        self.device.destroy(Command::DestroyPath, self.row.into());
    }
}
