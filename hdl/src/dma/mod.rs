//! The one DMA engine: checks each access against the region table, and moves it over AXI4.

mod access;

pub use access::*;
