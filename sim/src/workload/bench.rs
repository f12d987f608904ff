//! Measures a stream of equal messages, each of which is checked at the far end.

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use tidewire_spec::rings::MAX_MESSAGE_BYTES;

use super::flow::{Flow, Messages, Shape, run};
use super::{Latency, Operation, Report, Testbed};
use crate::Error;

/// The most that is in flight, in bytes and in messages, unless that leaves a connection fewer than two.
const IN_FLIGHT: (usize, usize) = (16 << 20, 1024);
/// The most DMA memory that a benchmark takes for one host's slots.
const MOST_BYTES: usize = 4 << 30;

/// What to measure.
#[derive(Clone, Copy, Debug)]
pub struct Bench {
    /// How messages travel.
    pub operation: Operation,
    /// The length of each.
    pub size: usize,
    /// How many, in each direction.
    pub count: u64,
    /// How many connections share them, in each direction.
    pub connections: usize,
    /// Card 1's host sends as much at the same time, on connections of its own.
    pub both_ways: bool,
    /// Send one at a time, and measure each.
    pub latency: bool,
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

/// Runs a benchmark. `progress` is told how many messages have arrived.
pub fn bench(
    testbed: &Testbed,
    what: Bench,
    mut progress: impl FnMut(u64),
) -> Result<Report, Error> {
    let Bench { operation, size, count, connections, both_ways, latency } = what;
    let directions = if both_ways { 2 } else { 1 };
    let most = testbed.cards[0].max_connections() / directions;
    let require = |holds: bool, rule: String| holds.then_some(()).ok_or(Error::Invalid(rule));
    require(
        (1..=most).contains(&connections),
        format!("this profile takes from 1 to {most} connections"),
    )?;
    require(size <= MAX_MESSAGE_BYTES as usize, "a message is at most 2 GiB".into())?;
    require(count > 0, "a benchmark needs at least one message".into())?;
    require(
        !latency || (connections == 1 && !both_ways),
        "latency is measured on one connection, one way".into(),
    )?;
    let depth = ((IN_FLIGHT.0 / size.max(1)).min(IN_FLIGHT.1) / connections).max(2);
    let depth = if latency { 1 } else { depth.min(count.div_ceil(connections as u64) as usize) };
    require(
        depth * connections * size <= MOST_BYTES,
        "so many connections with such large messages need over 4 GiB".into(),
    )?;

    let flow = |from| {
        Flow::new(
            testbed,
            Shape { operation, from, message_bytes: size, connections, depth },
            Pattern { size, count, expected: vec![0; size] },
        )
    };
    let mut flows = (0..directions).map(flow).collect::<Result<Vec<_>, _>>()?;
    let (mut timed, mut samples) = (0, [vec![], vec![]]);
    let between = |flows: &[Flow<Pattern>]| {
        let arrived = flows.iter().map(|flow| flow.tally.messages).sum();
        progress(arrived);
        if latency && std::mem::replace(&mut timed, arrived) < arrived {
            let world = testbed.simulation.0.borrow();
            let active = &world.cards[usize::from(operation == Operation::Read)];
            for (samples, end) in samples
                .iter_mut()
                .zip([active.mac.first_frame.unwrap_or(0), world.cards[1].memory.last_write])
            {
                samples.push(end.saturating_sub(active.registers.last_doorbell));
            }
        }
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
    Ok(Report { latency, ..report })
}
