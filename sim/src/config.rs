//! What a simulation is made of, and why it may not start.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tidewire_spec::Profile;

use crate::Switch;

/// The chance, from 0 to 1, that each thing happens to a frame. Each direction has its own dice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Faults {
    /// It vanishes.
    pub loss: f64,
    /// One bit flips. Half of such IP frames get a new, good FCS, as after a fault inside a switch.
    pub corrupt: f64,
    /// It arrives twice.
    pub duplicate: f64,
    /// It is held back for as long as one to `reorder_depth` frames of its size take.
    pub reorder: f64,
    /// Not a chance, but a number of frames: from 1 to 65,535, and 3 by default.
    pub reorder_depth: u16,
}

impl Default for Faults {
    fn default() -> Self {
        Faults { loss: 0.0, corrupt: 0.0, duplicate: 0.0, reorder: 0.0, reorder_depth: 3 }
    }
}

/// What card 0's main port leads to. Second ports have no cable unless this says so.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cable {
    /// Card 1.
    #[default]
    SecondCard,
    /// Card 1, by two cables: main port to main port, and second to second.
    MainAndReserve,
    /// A row of cards, with each one's main port joined to the second port of the next.
    Chain {
        /// From 2 to 64.
        cards: usize,
        /// The last is joined to card 0 too.
        looped: bool,
    },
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

/// A card's number, and one of its ports: 0 for the main one.
pub(crate) type End = (usize, usize);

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
            Cable::SecondCard | Cable::MainAndReserve => 2,
            Cable::Chain { cards, .. } => cards,
            Cable::Switch(switch) => switch.cards,
            _ => 1,
        }
    }

    /// The other end of the cable at a card's port, if it has one. Beyond a single card, that is card 1.
    pub(crate) fn far_end(&self, (card, port): End) -> Option<End> {
        match (&self.cable, port) {
            (&Cable::Chain { cards, looped }, _) => {
                let (next, wraps) = match port {
                    0 => ((card + 1) % cards, card + 1 == cards),
                    _ => ((card + cards - 1) % cards, card == 0),
                };
                (looped || !wraps).then_some((next, 1 - port))
            }
            (Cable::MainAndReserve, _) | (_, 0) => Some((usize::from(card == 0), port)),
            _ => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Faults { loss, corrupt, duplicate, reorder, reorder_depth } = self.faults;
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
            (reorder_depth > 0, "a reordered frame is held back by at least one frame"),
            ((1..=64).contains(&self.cards()), "a switch or a chain takes from 1 to 64 cards"),
            (
                self.profile.ports > 1
                    || !matches!(self.cable, Cable::MainAndReserve | Cable::Chain { .. }),
                "those cables need a profile with two ports",
            ),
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
