//! Tidewire's gateware. `docs/architecture.md` shows how the parts fit together.

mod card;
pub mod context;
pub mod control;
pub mod dma;
pub mod link;
pub mod rtl;
pub mod stream;
pub mod table;
pub mod transport;

pub use card::{card, card_on_gmii, card_to_simulate};
