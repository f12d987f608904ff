//! Tidewire's firmware, built for the card's core.
#![no_std]

/// What goes in the card's RAM, from the reset vector on.
pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/firmware.bin"));

/// The program with its symbols, from which its log is decoded.
pub const ELF: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/firmware.elf"));
