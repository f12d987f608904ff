//! The calls that change the link, or send on it.

use std::net::Ipv4Addr;
use std::time::Duration;

use tidewire_spec::headers::mac_number;
use tidewire_spec::link::{LinkCommand, LinkReply, LinkRequest, Outcome};

use super::{Neighbour, Presence, SecondPort, Side};
use crate::error::require;
use crate::{Card, Error, Monitor, Platform, Result};

/// How long [`LinkControl::reset`] holds a side: longer than any frame takes.
const RESET: Duration = Duration::from_millis(1);

/// Whom a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    /// Every card on the network. Those in the map that are not lost must acknowledge it.
    All,
    /// The card with this MAC address.
    Mac([u8; 6]),
    /// The card with this IPv4 address, which is looked for if it is not in the map.
    Ip(Ipv4Addr),
}

/// How a signal has fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The cards that have acknowledged it.
    pub acknowledged: usize,
}

/// Manages a card's link. Any number of these, in any programs, take turns.
pub struct LinkControl(Monitor);

impl Card {
    /// This card's link management.
    pub fn link(&self) -> LinkControl {
        LinkControl(self.monitor())
    }
}

fn milliseconds(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

fn request(command: LinkCommand, choice: u8) -> LinkRequest {
    LinkRequest { command, choice, ..Default::default() }
}

impl LinkControl {
    /// The link management of a card that someone else may own.
    pub fn new(platform: impl Platform + 'static) -> Result<Self> {
        Monitor::new(platform).map(LinkControl)
    }

    /// The view of the card, which has its link's status and its neighbours.
    pub fn monitor(&self) -> &Monitor {
        &self.0
    }

    /// `rule` is what the card demands of the arguments.
    fn run(&self, request: LinkRequest, rule: &'static str) -> Result<LinkReply> {
        let reply = self.0.0.manage(request)?;
        match reply.outcome {
            Outcome::Done | Outcome::Unanswered => Ok(reply),
            Outcome::Invalid => Err(Error::Invalid(rule)),
            Outcome::NoAddress => Err(Error::NoMac),
            Outcome::Unsupported => Err(Error::OnePort),
        }
    }

    fn run_plain(&self, command: LinkCommand, choice: u8) -> Result<LinkReply> {
        self.run(request(command, choice), "the card's firmware does not know this request")
    }

    /// Asks all neighbours for their identity once in each `period`, from 10 ms to a minute. With none,
    /// the card keeps quiet, unless it uses its second port: then the period is 50 ms.
    pub fn set_keepalive(&self, period: Option<Duration>) -> Result<()> {
        let ms = period.map_or(0, |period| milliseconds(period).max(1));
        let request = LinkRequest { ms, ..request(LinkCommand::SetKeepalive, 0) };
        self.run(request, "a keepalive period is from 10 ms to 60 s").map(drop)
    }

    /// Says what the second port is for.
    pub fn set_second_port(&self, mode: SecondPort) -> Result<()> {
        self.run_plain(LinkCommand::SetSecondPort, mode as u8).map(drop)
    }

    /// In loopback nothing leaves, the card hears only itself, and it can connect to its own address.
    pub fn set_loopback(&self, on: bool) -> Result<()> {
        self.run_plain(LinkCommand::SetLoopback, on.into()).map(drop)
    }

    /// Sends a frame through the card's send side and back through its receive side. That takes the card
    /// off the network for a moment, from which connections recover as from any loss.
    pub fn self_test(&self) -> Result<()> {
        let reply = self.run_plain(LinkCommand::SelfTest, 0)?;
        (reply.outcome == Outcome::Done).then_some(()).ok_or(Error::SelfTestFailed)
    }

    /// Resets one side, while the other runs on. Connections see that as a millisecond of loss.
    pub fn reset(&self, side: Side) -> Result<()> {
        self.hold_in_reset(side, RESET)?;
        let runs = || (!self.0.link_status().in_reset[side as usize]).then_some(());
        self.0.0.poll(1000 * RESET, runs)?.ok_or(Error::TimedOut)
    }

    /// The same for `time`, from 1 ms to a minute, but it returns at once.
    pub fn hold_in_reset(&self, side: Side, time: Duration) -> Result<()> {
        let request =
            LinkRequest { ms: milliseconds(time), ..request(LinkCommand::Reset, side as u8) };
        self.run(request, "a side is held in reset for 1 ms to 60 s").map(drop)
    }

    /// Asks all cards on the network for their identity, which takes 0.2 s, and returns the map.
    pub fn discover(&self) -> Result<Vec<Neighbour>> {
        self.run_plain(LinkCommand::Discover, 0)?;
        Ok(self.0.neighbours())
    }

    /// Sends a signal from 0 to 3 until it is acknowledged, for at most 0.8 s. Each card reports it once.
    /// [`CLOSING`](super::CLOSING) also makes each end the connections that it has with this card.
    pub fn signal(&self, signal: u8, to: Recipient) -> Result<Delivery> {
        const RULE: &str = "a signal is from 0 to 3, and goes to a unicast address or to all";
        require(to != Recipient::Mac([0; 6]), RULE)?;
        let mac = mac_number(match to {
            Recipient::All => [0; 6],
            Recipient::Mac(mac) => mac,
            Recipient::Ip(ip) => self.find(ip)?,
        });
        let reply = self.run(LinkRequest { mac, ..request(LinkCommand::Signal, signal) }, RULE)?;
        let (acknowledged, unanswered) = (reply.acknowledged.into(), reply.unanswered.into());
        match reply.outcome {
            Outcome::Done => Ok(Delivery { acknowledged }),
            _ => Err(Error::SignalUnanswered { acknowledged, unanswered }),
        }
    }

    fn find(&self, ip: Ipv4Addr) -> Result<[u8; 6]> {
        let among = |map: Vec<Neighbour>| {
            let is_it = |node: &Neighbour| node.ip == ip && node.presence != Presence::Lost;
            map.into_iter().find(is_it).map(|node| node.mac)
        };
        match among(self.0.neighbours()) {
            Some(mac) => Ok(mac),
            None => among(self.discover()?).ok_or(Error::NoNeighbour(ip)),
        }
    }
}
