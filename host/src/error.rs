//! What can go wrong outside a request.

use std::io;
use std::net::Ipv4Addr;

use tidewire_spec::commands::Refusal;

use crate::Failure;

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a driver call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The ID register holds this instead.
    #[error("this is not a Tidewire card: its ID register reads {0:#010x}")]
    NotTidewire(u32),
    /// The card's layout hash is this instead.
    #[error(
        "the card was built from other register layouts ({0:#010x}) than this driver; build both from one version"
    )]
    OtherLayout(u32),
    /// The firmware has stopped.
    #[error("the card's firmware has stopped; reset the card")]
    Crashed,
    /// The card has been removed, or its simulator has ended.
    #[error("the card has gone")]
    Gone,
    /// The firmware did not finish a command.
    #[error("the card's firmware does not answer; reset the card")]
    NoAnswer,
    /// The link did not come up.
    #[error("the link is down; check the cable")]
    LinkDown,
    /// The card has no more of these.
    #[error("the card has no more {0}; drop some first")]
    Exhausted(&'static str),
    /// This argument is out of range.
    #[error("{0}")]
    Invalid(&'static str),
    /// This peer, or the router to it, does not answer ARP.
    #[error("retries exceeded: nothing answers ARP on the way to {0}")]
    Unreachable(Ipv4Addr),
    /// This peer is in another subnet.
    #[error("there is no route to {0}; give the card a gateway")]
    NoRoute(Ipv4Addr),
    /// The card has no IP address.
    #[error("the card has no address: DHCP has not answered")]
    NoAddress,
    /// Something listens on this port already.
    #[error("port {0} is in use")]
    PortInUse(u16),
    /// Private data may have at most so many bytes here.
    #[error("this private data is at most {0} bytes")]
    PrivateDataTooLong(usize),
    /// The peer has refused the connection.
    #[error("the peer has rejected the connection: {}", rejection(*reason))]
    Rejected {
        /// The standard code (InfiniBand 12.6.7.2).
        reason: u16,
        /// What the peer has sent along, and then zeros: 148 bytes.
        private_data: Vec<u8>,
    },
    /// This peer's connection manager does not answer, or has withdrawn its request.
    #[error("the connection manager at {0} does not answer")]
    Unanswered(Ipv4Addr),
    /// The time to wait is over.
    #[error("timed out")]
    TimedOut,
    /// The platform could not allocate DMA memory.
    #[error("no DMA memory: {0}")]
    Memory(#[from] io::Error),
    /// Linux has no RDMA device of this name.
    #[error("there is no RDMA device {wanted}; {}", devices(found))]
    NoDevice {
        /// The name.
        wanted: String,
        /// Those that it has.
        found: Vec<String>,
    },
    /// This call of libibverbs or librdmacm has failed.
    #[error("{0}: {1}")]
    Verbs(&'static str, io::Error),
    /// The card is frozen.
    #[error("the card is frozen; thaw it first")]
    Frozen,
    /// The card has never been opened.
    #[error("the card has no MAC address yet; open it first")]
    NoMac,
    /// The card's profile has one port.
    #[error("this card has no second port, and so no loopback and no reset of one side")]
    OnePort,
    /// The self-test's frame did not come back.
    #[error("the self-test has failed: a frame sent in loopback did not come back")]
    SelfTestFailed,
    /// No card with this address answers.
    #[error("no neighbour has the address {0}")]
    NoNeighbour(Ipv4Addr),
    /// A signal has not been acknowledged by all that it was for.
    #[error("{unanswered} of {} neighbours did not acknowledge the signal", acknowledged + unanswered)]
    SignalUnanswered {
        /// The cards that have.
        acknowledged: usize,
        /// Those that have not. It may still have reached them.
        unanswered: usize,
    },
    /// The TAP interface could not be made or read.
    #[error("cannot use the TAP interface, which needs /dev/net/tun and CAP_NET_ADMIN: {0}")]
    Interface(io::Error),
    /// The ring or its completion queue has no room.
    #[error("too many requests are outstanding; poll for completions first")]
    Full,
    /// Every flow is in use.
    #[error("no flow is free; wait for one, or send the ordinary way")]
    NoFlow,
    /// The connection has no peer yet.
    #[error("the connection has no peer; connect it first")]
    NotConnected,
    /// The connection has ended like this.
    #[error("the connection has failed: {0}")]
    Failed(Failure),
}

pub(crate) fn require(holds: bool, rule: &'static str) -> Result<()> {
    holds.then_some(()).ok_or(Error::Invalid(rule))
}

fn devices(names: &[String]) -> String {
    match names {
        [] => "there is none at all, or rdma-core and its providers are not installed".into(),
        _ => format!("there is {}", names.join(", ")),
    }
}

fn rejection(reason: u16) -> String {
    match reason {
        8 => "nothing listens on that port".into(),
        26 => "it cannot use this MTU".into(),
        28 => "its application said no".into(),
        _ => format!("reason {reason}"),
    }
}

impl Error {
    /// Explains the refusal of a command that leads to `peer`, and needs one of the card's `things`.
    pub(crate) fn on_the_way(refusal: Refusal, peer: Ipv4Addr, things: &'static str) -> Error {
        match refusal {
            Refusal::Unreachable => Error::Unreachable(peer),
            Refusal::Lapsed => Error::Unanswered(peer),
            Refusal::NoRoute => Error::NoRoute(peer),
            Refusal::NoAddress => Error::NoAddress,
            Refusal::Exhausted => Error::Exhausted(things),
            _ => Error::Invalid("the connection has been closed"),
        }
    }
}
