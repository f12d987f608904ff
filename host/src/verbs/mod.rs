//! Channels on any Linux RDMA device, through the system's libibverbs and librdmacm.
//!
//! Those are loaded when a program starts. Where they are absent, only [`Verbs::open`] fails.

mod link;
mod sys;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use link::VerbsLink;
use sys::{Id, event};

use crate::channel::Device;
use crate::{Error, Result};

/// How long it looks for a peer's next hop.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);

/// A Linux RDMA device.
pub struct Verbs {
    name: String,
}

impl Verbs {
    /// The device `name`, such as `rxe0` or `mlx5_0`.
    pub fn open(name: &str) -> Result<Self> {
        match sys::device_names() {
            names if names.iter().any(|found| found == name) => Ok(Verbs { name: name.into() }),
            names => Err(Error::NoDevice { wanted: name.into(), found: names }),
        }
    }
}

/// A port on which a [`Verbs`] device listens.
pub struct Port(Id);

impl Device for Verbs {
    type Link = VerbsLink;
    type Port = Port;

    fn open_port(&self, port: u16) -> Result<Port> {
        let id = Id::new()?;
        id.listen(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port)).map_err(|error| match error {
            Error::Verbs(_, cause) if cause.kind() == std::io::ErrorKind::AddrInUse => {
                Error::PortInUse(port)
            }
            error => error,
        })?;
        Ok(Port(id))
    }

    fn next_request(
        &self,
        port: &Port,
        depth: usize,
        timeout: Duration,
    ) -> Result<(VerbsLink, Vec<u8>)> {
        loop {
            let event = port.0.next_event(timeout)?.ok_or(Error::TimedOut)?;
            // A request that has come to another device is rejected as it is dropped.
            if let Some(id) = event.request.filter(|id| id.device_name() == self.name) {
                return Ok((VerbsLink::new(id, depth, None)?, event.private_data));
            }
        }
    }

    fn reach(&self, peer: SocketAddrV4, depth: usize) -> Result<VerbsLink> {
        let id = Id::new()?;
        let step = |expected| match id.next_event(2 * RESOLVE_TIMEOUT)? {
            Some(event) if event.kind == expected => Ok(()),
            _ => Err(Error::Unreachable(*peer.ip())),
        };
        id.resolve_address(peer, RESOLVE_TIMEOUT)
            .and_then(|()| step(event::RDMA_CM_EVENT_ADDR_RESOLVED))?;
        id.resolve_route(RESOLVE_TIMEOUT)
            .and_then(|()| step(event::RDMA_CM_EVENT_ROUTE_RESOLVED))?;
        if id.device_name() != self.name {
            return Err(Error::Invalid("the route to that peer goes through another RDMA device"));
        }
        VerbsLink::new(id, depth, Some(*peer.ip()))
    }
}
