//! Measures a stream of equal messages, each of which is checked at the far end.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use tidewire_spec::rings::MAX_MESSAGE_BYTES;

use super::channels::Channels;
use super::flow::{Flow, Messages, Shape, Traffic, run};
use super::frames::{Frames, OVERHEAD_BYTES};
use super::{Latency, Operation, Report, Testbed};
use crate::Error;

/// The most that is in flight, in bytes and in messages, unless that leaves a connection fewer than two.
const IN_FLIGHT: (usize, usize) = (16 << 20, 1024);
/// The most DMA memory that a benchmark takes for one host's slots.
const MOST_BYTES: usize = 4 << 30;

/// What to measure. Every card but the last sends to that one.
#[derive(Clone, Copy, Debug)]
pub struct Bench {
    /// How messages travel.
    pub operation: Operation,
    /// The length of each. An atomic's is 8, and a packet's is that of its frame.
    pub size: usize,
    /// How many, from each sender.
    pub count: u64,
    /// How many connections, or packet rings, share them, from each sender.
    pub connections: usize,
    /// The last card sends as much back at the same time, on connections of its own.
    pub both_ways: bool,
    /// Send one at a time, and measure each.
    pub latency: bool,
    /// Each connection's limit, in bits a second.
    pub rate_limit: Option<u64>,
    /// The messages that each connection has in flight. By default, enough to fill the link.
    pub buffers: Option<usize>,
    /// Channels send every message the ordinary way, not on flows.
    pub go_back_n: bool,
}

impl Bench {
    /// One connection, one way, as fast as it goes.
    pub fn new(operation: Operation, size: usize, count: u64) -> Self {
        Bench {
            operation,
            size,
            count,
            connections: 1,
            both_ways: false,
            latency: false,
            rate_limit: None,
            buffers: None,
            go_back_n: false,
        }
    }
}

/// How a benchmark stands.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Since the first doorbell.
    pub elapsed: Duration,
    /// The messages that have arrived.
    pub messages: u64,
    /// The frame bytes that each card has sent since reset.
    pub sent_bytes: Vec<u64>,
    /// The depth of the switch's deepest queue.
    pub queue_bytes: usize,
}

/// Random bytes that differ from message to message.
struct Pattern {
    size: usize,
    count: u64,
    expected: Vec<u8>,
}

impl Messages for Pattern {
    fn produce(&mut self, number: u64, data: &mut [u8]) -> Result<Option<usize>, Error> {
        SmallRng::seed_from_u64(number).fill_bytes(data);
        Ok((number < self.count).then_some(self.size))
    }

    fn consume(&mut self, number: u64, data: &[u8]) -> Result<(), Error> {
        SmallRng::seed_from_u64(number).fill_bytes(&mut self.expected);
        (data == self.expected).then_some(()).ok_or(Error::Corrupted(number))
    }
}

/// Runs a benchmark. `watch` is called whenever messages have arrived.
pub fn bench(
    testbed: &Testbed,
    what: Bench,
    mut watch: impl FnMut(&Progress) -> std::io::Result<()>,
) -> Result<Report, Error> {
    let Bench {
        operation,
        size,
        count,
        connections,
        both_ways,
        latency,
        rate_limit,
        buffers,
        go_back_n,
    } = what;
    let last = testbed.cards.len() - 1;
    let routes: Vec<_> = (0..last)
        .flat_map(|card| [[card, last], [last, card]].into_iter().take(1 + usize::from(both_ways)))
        .collect();
    let most = testbed.cards[0].max_connections() / routes.len();
    let require = |holds: bool, rule: String| holds.then_some(()).ok_or(Error::Invalid(rule));
    require(most > 0, "this profile has too few connections for so many senders".into())?;
    require(
        (1..=most).contains(&connections),
        format!("this profile takes from 1 to {most} connections"),
    )?;
    require(size <= MAX_MESSAGE_BYTES as usize, "a message is at most 2 GiB".into())?;
    require(size == 8 || operation != Operation::Atomic, "an atomic has 8 bytes".into())?;
    require(count > 0, "a benchmark needs at least one message".into())?;
    require(
        !latency || (connections == 1 && routes.len() == 1),
        "latency is measured on one connection, one way".into(),
    )?;
    require(
        buffers.is_none_or(|count| (1..=IN_FLIGHT.1).contains(&count)),
        "buffers go from 1 to 1,024".into(),
    )?;
    let depth =
        buffers.unwrap_or(((IN_FLIGHT.0 / size.max(1)).min(IN_FLIGHT.1) / connections).max(2));
    let depth = if latency { 1 } else { depth.min(count.div_ceil(connections as u64) as usize) };
    require(
        depth * connections * size * routes.len() <= MOST_BYTES,
        "so many connections with such large messages need over 4 GiB".into(),
    )?;

    let flow = |&route| {
        let shape = Shape {
            operation,
            route,
            message_bytes: size,
            connections,
            depth,
            rate_limit,
            flows: !go_back_n,
        };
        let pattern = |size| Pattern { size, count, expected: vec![0; size] };
        Ok::<Box<dyn Traffic>, Error>(match operation {
            Operation::Packet => {
                Box::new(Frames::new(testbed, shape, pattern(size.saturating_sub(OVERHEAD_BYTES)))?)
            }
            Operation::Channel => Box::new(Channels::new(testbed, shape, pattern(size))?),
            _ => Box::new(Flow::new(testbed, shape, pattern(size))?),
        })
    };
    let mut flows = routes.iter().map(flow).collect::<Result<Vec<_>, _>>()?;
    let mut flows: Vec<&mut dyn Traffic> = flows.iter_mut().map(|flow| &mut **flow as _).collect();
    let (mut progress, mut start, mut samples, mut slowest_share) =
        (Progress::default(), None, [vec![], vec![]], None);
    let between = |flows: &[&mut dyn Traffic]| {
        let (arrived, now) =
            (flows.iter().map(|flow| flow.tally().0.messages).sum(), testbed.simulation.now());
        if flows.len() > 1 && flows.iter().any(|flow| flow.tally().0.messages == count) {
            let slowest = flows.iter().map(|flow| flow.tally().0.messages).min().unwrap_or(0);
            slowest_share.get_or_insert(slowest as f64 * flows.len() as f64 / arrived as f64);
        }
        let world = testbed.simulation.0.borrow();
        if latency && progress.messages < arrived {
            let receiver = &world.cards[1];
            let active = if operation.is_fetch() { receiver } else { &world.cards[0] };
            for (samples, end) in samples
                .iter_mut()
                .zip([active.macs[0].first_frame.unwrap_or(0), receiver.memory.last_write])
            {
                samples.push(end.saturating_sub(active.registers.last_doorbell));
            }
        }
        (progress.elapsed, progress.messages) = (now - *start.get_or_insert(now), arrived);
        progress.sent_bytes.clone_from(&world.network.sent_bytes);
        progress.queue_bytes =
            world.switch.as_ref().map_or(0, |switch| switch.deepest_queue_bytes());
        drop(world);
        Ok(watch(&progress)?)
    };
    let report = testbed.measure(|| run(testbed, &mut flows, between))?;
    let [to_wire, one_way] = samples.map(|mut samples| {
        samples.sort_unstable();
        samples.get(samples.len() / 2).copied()
    });
    let latency = to_wire.zip(one_way).map(|(doorbell_to_wire_cycles, one_way_cycles)| Latency {
        doorbell_to_wire_cycles,
        one_way_cycles,
    });
    Ok(Report { latency, slowest_share, ..report })
}
