//! Between packets and the cable: headers, ICRC, the receive buffer and the MAC.

mod crc;
mod framer;
mod gmii;
mod headers;
mod packets;
mod parser;
mod pause;
mod payload;
mod ports;
mod receive;
mod templates;
mod transmit;

#[cfg(test)]
mod tests;

pub use gmii::{Gmii, gmii_receive, gmii_transmit};
pub use packets::*;
pub use pause::{Pressure, paused_lanes};
pub use ports::{Arriving, Heard, Joined, ports};
pub use receive::receive;
pub use transmit::transmit;
