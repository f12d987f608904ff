//! Beside the data path: the RV32 core, the registers, the time base and the counters.

mod ports;

pub use ports::*;
