//! Two open cards, and the measurement of what they do.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tidewire_host::{Card, Counter, Mtu, Options};
use tidewire_spec::headers::{Aeth, CRC_BYTES, EXTENSION_AT, JobHeader, Reth};
use tidewire_spec::record::Record;

use super::Operation;
use crate::card::wire_time_ps;
use crate::{Cable, Config, Error, Simulation};

/// Two cards on one cable, or more on a switch, open and with their links up.
pub struct Testbed {
    /// In order.
    pub cards: Vec<Card>,
    /// What they run in.
    pub simulation: Simulation,
    /// The MTU of a workload's connections.
    pub mtu: Mtu,
}

/// What a workload measured, from its first doorbell to its last completion.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// Payload that arrived, in both directions together.
    pub bytes: u64,
    /// Messages that arrived, likewise.
    pub messages: u64,
    /// Simulated time, in cycles of the profile's clock.
    pub cycles: u64,
    /// Payload over simulated time.
    pub goodput_gbps: f64,
    /// The goodput if these messages' frames had followed each other with no pause.
    pub limit_gbps: f64,
    /// Requests and READ responses that were sent again.
    pub retransmitted_packets: u64,
    /// The simulator's own speed. Cycles that it skipped do not count.
    pub sim_cycles_per_second: f64,
    /// The median and the 99th percentile of the cycles from posting a message to seeing it arrive.
    pub message_cycles: [u64; 2],
    /// With several flows: what the slowest had moved when the first finished, over their mean.
    pub slowest_share: Option<f64>,
    /// If messages went one at a time.
    pub latency: Option<Latency>,
}

/// Medians, from the cycle in which the card takes the doorbell.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    /// Until the first beat of the request leaves the card.
    pub doorbell_to_wire_cycles: u64,
    /// Until the last write to the receiving host's memory: for a SEND or READ, that is the completion.
    pub one_way_cycles: u64,
}

/// What has arrived.
pub(super) struct Tally {
    pub bytes: u64,
    pub messages: u64,
    /// The time that it took up on the wire, in the busier direction.
    pub wire_ps: u64,
    /// How long each message took, in nanoseconds.
    pub times: Histogram<u64>,
}

impl Tally {
    /// Counts a message of `bytes`, which took `time` to arrive and `wire_ps` of the wire's.
    pub fn count(&mut self, bytes: usize, time: Duration, wire_ps: u64) {
        (self.bytes, self.messages, self.wire_ps) =
            (self.bytes + bytes as u64, self.messages + 1, self.wire_ps + wire_ps);
        self.times += time.as_nanos() as u64;
    }
}

impl Default for Tally {
    fn default() -> Self {
        Tally {
            bytes: 0,
            messages: 0,
            wire_ps: 0,
            times: Histogram::new(3).expect("three digits are possible"),
        }
    }
}

impl Testbed {
    /// Starts the cards: those on the switch if `config` has one, and else two.
    pub fn new(config: &Config, mtu: Mtu) -> Result<Self, Error> {
        let cable = if let Cable::Switch(_) = config.cable {
            config.cable.clone()
        } else {
            Cable::SecondCard
        };
        let config = Config { cable, ..config.clone() };
        let simulation = Simulation::new(&config)?;
        Ok(Testbed {
            cards: (0..config.cards())
                .map(|card| simulation.open(card))
                .collect::<Result<_, _>>()?,
            simulation,
            mtu,
        })
    }

    /// Options with timeouts just long enough for this cable, when `connections` share it.
    pub fn options(&self, connections: usize) -> Options {
        let world = self.simulation.0.borrow();
        let frame_ps = wire_time_ps(&world.config.profile, self.mtu.bytes() + EXTENSION_AT);
        let memory_ps = 8 * u64::from(world.config.memory_latency) * world.period_ps;
        // Eight packets between acks, those in the send buffer, the other direction's, and each one's turn.
        let queued_ps = (24 + 2 * connections as u64) * (frame_ps + memory_ps / 8) + memory_ps;
        let switch_ps = match world.config.cable {
            Cable::Switch(switch) => 4 * wire_time_ps(&world.config.profile, switch.buffer_bytes),
            _ => 0,
        };
        let queued_ps = queued_ps + switch_ps;
        let queued =
            Duration::from_nanos(queued_ps / 1000).div_f64(1.0 - world.config.memory_stalls);
        let ack_timeout = 2 * world.config.round_trip + queued + Duration::from_micros(5);
        Options {
            mtu: self.mtu,
            ack_timeout,
            rnr_delay: Duration::from_micros(10),
            ..Options::default()
        }
    }

    /// The time that the frames with a message's payload take up on the wire. A channel's is on a flow.
    pub(super) fn wire_ps(&self, operation: Operation, bytes: usize) -> u64 {
        let (profile, mtu) = (self.simulation.0.borrow().config.profile, self.mtu.bytes());
        let packets = bytes.div_ceil(mtu).max(1);
        let frame = |packet: usize| {
            let extension = match operation {
                Operation::Write if packet == 0 => Reth::BYTES,
                Operation::Read if packet == 0 || packet + 1 == packets => Aeth::BYTES,
                Operation::Atomic => Aeth::BYTES,
                Operation::Channel => JobHeader::BYTES,
                _ => 0,
            };
            EXTENSION_AT
                + extension
                + (bytes - packet * mtu).min(mtu).next_multiple_of(4)
                + CRC_BYTES
        };
        (0..packets).map(|packet| wire_time_ps(&profile, frame(packet))).sum()
    }

    /// The requests and READ responses that all cards have sent again.
    pub fn retransmitted(&self) -> u64 {
        let counts = self.cards.iter().flat_map(|card| {
            [Counter::Retransmitted, Counter::RepeatedResponses]
                .map(|counter| card.counter(counter))
        });
        counts.map(u64::from).sum()
    }

    pub(super) fn measure(
        &self,
        work: impl FnOnce() -> Result<Tally, Error>,
    ) -> Result<Report, Error> {
        let clocks = || {
            let world = self.simulation.0.borrow();
            (world.now_ps, world.cycles_run)
        };
        let (resent, (start_ps, start_cycle), wall) =
            (self.retransmitted(), clocks(), Instant::now());
        let Tally { bytes, messages, wire_ps, times } = work()?;
        let ((end_ps, end_cycle), seconds) = (clocks(), wall.elapsed().as_secs_f64());
        let gbps = |ps: u64| 8000.0 * bytes as f64 / ps.max(1) as f64;
        let period_ps = self.simulation.0.borrow().period_ps;
        Ok(Report {
            bytes,
            messages,
            cycles: (end_ps - start_ps) / period_ps,
            goodput_gbps: gbps(end_ps - start_ps),
            limit_gbps: gbps(wire_ps),
            retransmitted_packets: self.retransmitted() - resent,
            sim_cycles_per_second: (end_cycle - start_cycle) as f64 / seconds,
            message_cycles: [0.5, 0.99]
                .map(|quantile| 1000 * times.value_at_quantile(quantile) / period_ps),
            slowest_share: None,
            latency: None,
        })
    }
}
