//! Link management: neighbours, signals, keepalive, the second port, loopback, resets and the event ring.
//!
//! A [`Monitor`](crate::Monitor) and an [`EventReader`] only read. A [`LinkControl`] changes things, from
//! the card's owner or from any other program. Its settings belong to the card, and outlast both.

mod control;
mod mailbox;
mod ring;
mod view;

pub use control::{Delivery, LinkControl, Recipient};
pub use ring::{Entry, EventReader, Reading};
pub use tidewire_spec::link::{CLOSING, EventCode, PortId, Presence, SIGNALS, SecondPort, Side};
pub use view::{LinkStatus, Neighbour};
