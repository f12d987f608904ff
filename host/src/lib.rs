//! The driver for Tidewire RDMA cards.
//!
//! [`Card::open`] takes any [`Platform`]. A card makes [`Buffer`]s, [`Exposed`] memory and
//! [`CompletionQueue`]s, and a queue makes [`Connection`]s. A [`Request`] takes its buffer with it,
//! and its [`Completion`] gives it back, so the card never holds memory that Rust has freed or lent
//! out. Everything is released when it is dropped. Posting and polling take no system call, no
//! allocation and no register read.
//!
//! Most programs need only a [`channel`]. [`packets`] has the calls for frames that the host builds itself.
//!
//! `sim/examples/hello.rs` is a whole program.

mod card;
pub mod channel;
mod completion_ring;
mod connection;
mod device;
mod error;
mod events;
mod exposed;
mod flows;
pub mod link;
#[cfg(feature = "log")]
mod log;
mod manager;
mod memory;
mod monitor;
#[cfg(feature = "net")]
pub mod net;
mod options;
mod outstanding;
pub mod packets;
mod path;
mod platform;
mod queue;
mod receives;
#[cfg(feature = "remote")]
pub mod remote;
mod request;
mod ring;
mod status;
#[cfg(feature = "verbs")]
pub mod verbs;
mod work_ring;

pub use card::{Address, Card};
pub use connection::{Connection, Depth, State};
pub use error::{Error, Result};
pub use events::Event;
pub use exposed::{Exposed, Handle, RemoteBuffer, Rights};
#[cfg(feature = "log")]
pub use log::Log;
pub use manager::{Incoming, Listener};
pub use memory::Buffer;
pub use monitor::{Info, Monitor};
pub use options::{Endpoint, Options};
pub use path::{Destination, Path};
pub use platform::{DmaMemory, Pages, Platform};
pub use queue::CompletionQueue;
pub use receives::SharedReceives;
pub use request::{Completion, Failure, Flags, Received, Rejected, Request, Work};
pub use status::CardStatus;
pub use tidewire_spec::counters::Counter;
pub use tidewire_spec::rings::Status;
pub use tidewire_spec::tables::Mtu;
pub use work_ring::MAX_INLINE_BYTES;
