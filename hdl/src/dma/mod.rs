//! The one DMA engine: checks each access against the region table, and moves it over AXI4.

mod access;
mod bursts;
mod check;
mod clients;
mod engine;
mod lists;
mod pages;
mod reader;
mod writer;

pub use access::*;
pub use engine::{Dma, DmaPorts, outstanding_at};
pub use reader::ReadBeat;
