//! The real driver and firmware, against the Verilated gateware.

mod control;
mod errors;
mod interop;
mod recovery;
mod support;
mod transfers;
mod wire;
