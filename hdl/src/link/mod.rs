//! Between packets and the cable: headers, ICRC, the receive buffer and the MAC.

mod packets;

pub use packets::*;
