//! The real driver and firmware, against the Verilated gateware.

mod channels;
mod contexts;
mod control;
mod datagrams;
mod errors;
mod flows;
mod interop;
mod lanes;
mod link;
mod manager;
mod net;
mod network;
mod operations;
mod packets;
mod ports;
mod recovery;
mod support;
mod transfers;
mod wire;
