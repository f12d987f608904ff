//! Tidewire cards under Verilator, for the real driver: the real Verilog and the real firmware, with
//! memory and a faulty network around them. A run is a function of its [`Config`].
//!
//! ```
//! use tidewire_sim::{Config, Simulation};
//!
//! let simulation = Simulation::new(&Config::default())?;
//! let card = simulation.open(0)?;
//! assert_eq!(card.max_connections(), 63);
//! # Ok::<(), tidewire_sim::Error>(())
//! ```

mod cable;
mod card;
mod config;
mod network;
mod server;
mod simulation;
mod switch;
pub mod workload;
mod world;

pub use config::{Cable, Config, Error, Faults};
pub use network::Fate;
pub use server::{Handover, Server};
pub use simulation::{SimulatedPlatform, Simulation};
pub use switch::Switch;
pub use tidewire_spec::Profile;
