//! A thin layer over Rust-HDL's syntax tree, in which ordinary Rust functions build hardware.
//!
//! A [`Sig`] is a net that knows its width. Operators demand equal widths and never widen, so an
//! expression means the same in Rust and in Verilog; a mismatch panics with the caller's line.
//! [`module`] groups logic into a Verilog module, whose ports are whatever crosses its boundary.
//! [`elaborate`] runs such a description and prints it through Rust-HDL.
//!
//! ```
//! use tidewire_hdl::rtl::*;
//!
//! let design = elaborate("blinker", || {
//!     let count = counter("count", 24, input("enable", 1));
//!     output("led", count.msb());
//! });
//! assert!(design.verilog.contains("module blinker"));
//! ```

mod block;
mod bundle;
mod code;
mod logic;
mod lower;
mod names;
mod netlist;
mod signal;
mod storage;

#[cfg(test)]
pub mod bench;
#[cfg(test)]
mod tests;

pub(crate) use bundle::bundle;
pub use bundle::{
    Bundle, Wire, blank, decode, encode, input_bundle, output_bundle, wire, wire_like,
};
pub use code::{code, first_code};
pub use logic::{all, any, bits_for, first_of, log2, one_hot_mux, pick, sum};
pub use lower::{Design, Direction, Port, elaborate};
pub use netlist::{clock_domain, in_reset, input, module, output};
pub use signal::{Operand, Sig, big_lit, cat, high, lit, low, ones, zero};
pub use storage::{Ram, Reg, counter, flag, reg, reg_like, reg_reset, up_down};
