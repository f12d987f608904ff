//! What a simulation is made of, and why it may not start.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tidewire_spec::Profile;

use crate::Switch;

/// The chance, from 0 to 1, that each thing happens to a frame. Each direction has its own dice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// It vanishes.
    pub loss: f64,
    /// One bit flips. Half of such IP frames get a new, good FCS, as after a fault inside a switch.
    pub corrupt: f64,
    /// It arrives twice.
    pub duplicate: f64,
    /// It is held back for as long as one to three frames of its size take.
    pub reorder: f64,
}

/// What card 0's cable leads to.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cable {
    /// Card 1.
    #[default]
    SecondCard,
    /// A switch, with the other cards on it.
    Switch(Switch),
    /// The TAP device with this name, which is made if need be. Time passes as on a socket.
    Tap(String),
    /// Nothing. [`Simulation::inject`](crate::Simulation::inject) can play the other end.
    Open,
    /// A UNIX datagram socket, on which a datagram is a frame without its FCS.
    /// While the card is idle, its time follows the wall clock.
    Socket {
        /// The socket to create, where frames for the card arrive.
        own: PathBuf,
        /// The socket to which the card's frames go.
        peer: PathBuf,
    },
}

/// Everything that decides a run.
#[derive(Clone, Debug)]
pub struct Config {
    /// One of [`Profile::ALL`].
    pub profile: Profile,
    /// Decides every random choice, the cards' own included.
    pub seed: u64,
    /// What is at the other end.
    pub cable: Cable,
    /// What happens to frames.
    pub faults: Faults,
    /// The cable's round-trip time.
    pub round_trip: Duration,
    /// The cycles that memory takes to answer: 250 is like PCIe.
    pub memory_latency: u32,
    /// The chance, below 1, that each channel of memory stalls in a cycle.
    pub memory_stalls: f64,
    /// Scatters buffers and exposed memory over pages of this size: a power of two from 4 KiB to 1 GiB.
    pub page_bytes: Option<usize>,
    /// Records both directions, as sent and without FCS, in simulated nanoseconds.
    pub pcap: Option<PathBuf>,
    /// Records card 0's waveforms here, and the others' beside it with `.1` and so on before the extension.
    pub vcd: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Config {
            profile: Profile::GIGABIT,
            seed: 1,
            cable: Cable::default(),
            faults: Faults::default(),
            round_trip: Duration::ZERO,
            memory_latency: 4,
            memory_stalls: 0.0,
            page_bytes: None,
            pcap: None,
            vcd: None,
        }
    }
}

impl Config {
    /// How many cards there are.
    pub fn cards(&self) -> usize {
        match self.cable {
            Cable::SecondCard => 2,
            Cable::Switch(switch) => switch.cards,
            _ => 1,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Faults { loss, corrupt, duplicate, reorder } = self.faults;
        let chances =
            [loss, corrupt, duplicate, reorder].iter().all(|chance| (0.0..=1.0).contains(chance));
        let rules = [
            (
                chances && (0.0..1.0).contains(&self.memory_stalls),
                "a chance is a fraction from 0 to 1",
            ),
            (
                self.page_bytes.is_none_or(|bytes| {
                    bytes.is_power_of_two() && (12..=30).contains(&bytes.ilog2())
                }),
                "a page is a power of two from 4 KiB to 1 GiB",
            ),
            ((1..=64).contains(&self.cards()), "a switch takes at most 64 cards"),
            (
                !matches!(&self.cable, Cable::Tap(name) if name.is_empty() || name.len() > 15),
                "a TAP device's name has from 1 to 15 bytes",
            ),
            (self.round_trip <= Duration::from_secs(10), "a round trip takes at most 10 s"),
            (self.memory_latency <= 100_000, "memory latency is at most 100,000 cycles"),
        ];
        rules
            .into_iter()
            .try_for_each(|(holds, rule)| holds.then_some(()).ok_or(Error::Invalid(rule.into())))
    }
}

/// Why a simulation, or a workload on it, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no model of this profile.
    #[error("the simulator was built without this form of profile {0}; is TIDEWIRE_PROFILES set?")]
    ProfileNotBuilt(&'static str),
    /// A setting is out of range.
    #[error("{0}")]
    Invalid(String),
    /// A file or socket could not be used.
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// A workload could not get or hand over its data.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The driver failed.
    #[error(transparent)]
    Driver(#[from] tidewire_host::Error),
    /// A channel failed.
    #[error(transparent)]
    Channel(#[from] tidewire_host::channel::ChannelError),
    /// A request failed.
    #[error(transparent)]
    Request(#[from] tidewire_host::Failure),
    /// This message arrived changed.
    #[error("message {0} arrived changed")]
    Corrupted(u64),
    /// So many packets did not arrive.
    #[error("{0} packets did not arrive, and nothing sends a packet again")]
    Lost(u64),
    /// The cards stopped working on a workload, without an error.
    #[error("the cards have stopped making progress")]
    Stalled,
}
