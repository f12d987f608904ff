//! Per-object state in block RAM, and the engine that reads, changes and writes a row of it.
//!
//! This is where wide and narrow profiles differ most. A wide one reads a whole row in a cycle; a
//! narrow one packs the row into one block RAM and takes a cycle for each word. Their users see only
//! that a read or a write finishes sooner or later.

mod engine;
mod flags;
mod mirror;
mod pool;
mod records;
mod store;
mod turns;

pub use engine::Engine;
pub use flags::Flags;
pub use mirror::Mirror;
pub use pool::Pool;
pub use records::Records;
pub use store::{Row, Store, look_up};
pub use turns::{PerLane, Turns, highest};
