//! The driver for Tidewire RDMA cards.
//!
//! [`Card::open`] takes any [`Platform`]. A card makes [`Buffer`]s, [`Exposed`] memory and
//! [`CompletionQueue`]s, and a queue makes [`Connection`]s. A [`Request`] takes its buffer with it,
//! and its [`Completion`] gives it back, so the card never holds memory that Rust has freed or lent
//! out. Everything is released when it is dropped. Posting and polling take no system call, no
//! allocation and no register read.
//!
//! `sim/examples/hello.rs` is a whole program.

mod card;
mod connection;
mod device;
mod error;
#[cfg(feature = "log")]
mod log;
mod memory;
mod options;
mod platform;
mod queue;
mod request;
mod ring;

pub use card::{Address, Card};
pub use connection::{Connection, Depth};
pub use error::{Error, Result};
#[cfg(feature = "log")]
pub use log::Log;
pub use memory::{Buffer, Exposed, RemoteBuffer, Rights};
pub use options::{Endpoint, Options};
pub use platform::{DmaMemory, Platform};
pub use queue::CompletionQueue;
pub use request::{Completion, Failure, Rejected, Request, Work};
pub use tidewire_spec::counters::Counter;
pub use tidewire_spec::rings::Status;
pub use tidewire_spec::tables::Mtu;
