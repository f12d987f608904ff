//! Tidewire's gateware. `docs/architecture.md` shows how the parts fit together.

pub mod context;
pub mod control;
pub mod dma;
pub mod link;
pub mod rtl;
pub mod stream;
pub mod table;
