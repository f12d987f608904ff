//! The one description of everything that gateware, firmware and driver must agree on.
#![no_std]

pub mod counters;
pub mod profile;
pub mod record;
pub mod rings;
pub mod tables;
pub mod wire;

pub use profile::Profile;
