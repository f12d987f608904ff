//! The firmware's decisions, apart from the hardware that they act on, so that a host can test them.
#![cfg_attr(not(test), no_std)]

pub mod congestion;
pub mod link;
pub mod manager;
pub mod neighbours;
pub mod objects;
pub mod phy;
pub mod slots;
