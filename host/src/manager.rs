//! Connecting by address and port, through the standard connection manager that `librdmacm` speaks.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::commands::{Command, EventKind, Object, PRIVATE_BYTES, Refusal};

use crate::device::Device;
use crate::{Card, Connection, Endpoint, Error, Mtu, Options, Result, State};

/// A port on which the card takes requests for connections. Dropping it rejects those that wait.
pub struct Listener {
    device: Rc<Device>,
    port: u16,
}

/// A peer's request for a connection. Dropping it rejects it; after a minute it lapses.
pub struct Incoming {
    /// Who asks.
    pub peer: Ipv4Addr,
    /// The MTU that the connection will have.
    pub mtu: Mtu,
    /// What the peer has sent along, and then zeros: 56 bytes.
    pub private_data: Vec<u8>,
    device: Rc<Device>,
    /// Until it is decided.
    number: Option<u32>,
}

impl Card {
    /// Starts to take requests on `port`. A card listens on at most 8.
    pub fn listen(&self, port: u16) -> Result<Listener> {
        self.device.command(Command::Listen, Object { number: port.into() }, |refusal| {
            match refusal {
                Refusal::Exhausted => Error::Exhausted("listeners"),
                Refusal::InUse => Error::PortInUse(port),
                _ => Error::Invalid("nothing can listen on port 0"),
            }
        })?;
        Ok(Listener { device: self.device.clone(), port })
    }
}

impl Listener {
    /// The next request, unless none comes within `timeout`.
    pub fn next(&self, timeout: Duration) -> Result<Option<Incoming>> {
        let found = self.device.wait_for_mail(timeout, |mail| {
            mail.requests
                .remove(mail.requests.iter().position(|(event, _)| event.port == self.port)?)
        })?;
        Ok(found.map(|(event, private_data)| Incoming {
            peer: Ipv4Addr::from_bits(event.ip),
            mtu: event.mtu,
            private_data,
            device: self.device.clone(),
            number: Some(event.object),
        }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.device.destroy(Command::Unlisten, self.port.into());
        while let Ok(Some(_rejected)) = self.next(Duration::ZERO) {}
    }
}

impl Incoming {
    /// Refuses it, with at most 148 bytes for the peer.
    pub fn reject(mut self, private_data: &[u8]) -> Result<()> {
        self.refuse(private_data)
    }

    fn refuse(&mut self, private_data: &[u8]) -> Result<()> {
        let Some(number) = self.number else { return Ok(()) };
        self.device.write_private_data(private_data, PRIVATE_BYTES[2])?;
        // If the peer has given up meanwhile, that is just as good.
        self.device.destroy(Command::Reject, number);
        self.number = None;
        Ok(())
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        _ = self.refuse(&[]);
    }
}

impl Connection {
    /// Opens it to the peer that asks, with at most 196 bytes for that. The peer chooses the MTU, and
    /// how often this end retries after RNR NAKs.
    pub fn accept(
        &mut self,
        mut incoming: Incoming,
        options: &Options,
        private_data: &[u8],
    ) -> Result<()> {
        let number = incoming.number.filter(|_| Rc::ptr_eq(&incoming.device, self.device()));
        let number = number.ok_or(Error::Invalid("the request came to another card"))?;
        self.device().write_private_data(private_data, PRIVATE_BYTES[1])?;
        self.open(
            Command::Accept,
            (Endpoint { ip: incoming.peer, qpn: 0, psn: 0 }, number),
            options,
            State::Ready,
        )?;
        incoming.number = None;
        Ok(())
    }

    /// Asks `peer` for a connection, with at most 56 bytes for it. [`Connection::established`] has the answer.
    pub fn dial(
        &mut self,
        peer: SocketAddrV4,
        options: &Options,
        private_data: &[u8],
    ) -> Result<()> {
        // An answer that has not been fetched keeps one of the firmware's few slots.
        self.device().collect_mail()?;
        self.device().write_private_data(private_data, PRIVATE_BYTES[0])?;
        self.open(
            Command::Dial,
            (Endpoint { ip: *peer.ip(), qpn: 0, psn: 0 }, peer.port().into()),
            options,
            State::Dialling,
        )
    }

    /// Waits for the answer to a dial, and returns the peer's 196 bytes of private data. After
    /// [`Error::TimedOut`] it may be called again. After a refusal the connection is new again.
    pub fn established(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        if self.requests.borrow().state == State::New {
            return Err(Error::NotConnected);
        }
        let letter =
            self.device().wait_for_mail(timeout, |mail| mail.dials.remove(&self.endpoint.qpn))?;
        let (event, private_data) = letter.ok_or(Error::TimedOut)?;
        let (state, outcome) = match event.kind {
            EventKind::Established => (State::Ready, Ok(private_data)),
            EventKind::Rejected => {
                (State::New, Err(Error::Rejected { reason: event.reason, private_data }))
            }
            _ => (State::New, Err(Error::Unanswered(Ipv4Addr::from_bits(event.ip)))),
        };
        let current = &mut self.requests.borrow_mut().state;
        if *current == State::Dialling {
            *current = state;
        }
        outcome
    }
}
