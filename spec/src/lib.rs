//! The one description of everything that gateware, firmware and driver must agree on.
#![cfg_attr(not(test), no_std)]

pub mod channels;
pub mod commands;
pub mod counters;
pub mod flows;
pub mod handle;
mod hash;
pub mod headers;
pub mod link;
pub mod packets;
pub mod profile;
pub mod record;
pub mod registers;
pub mod rings;
pub mod settings;
pub mod tables;
pub mod wire;

pub use hash::LAYOUT_HASH;
pub use profile::Profile;
