//! The real driver and firmware, against the Verilated gateware.

mod control;
mod datagrams;
mod errors;
mod interop;
mod manager;
mod network;
mod operations;
mod recovery;
mod support;
mod transfers;
mod wire;
