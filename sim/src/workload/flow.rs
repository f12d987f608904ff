//! Moves a run of messages from one host to the other, through a fixed number of slots.

use std::time::Duration;

use tidewire_host::{
    Buffer, CompletionQueue, Connection, Depth, Exposed, Options, Request, Rights, Status, Work,
};

use super::testbed::Tally;
use super::{Operation, Testbed};
use crate::Error;

/// Where messages come from, and where they go.
pub(super) trait Messages {
    /// Fills in the next message and returns its length, unless there are no more.
    fn produce(&mut self, number: u64, data: &mut [u8]) -> Result<Option<usize>, Error>;
    /// Takes a message that has arrived. Those of one connection come in order.
    fn consume(&mut self, number: u64, data: &[u8]) -> Result<(), Error>;
}

/// Messages on their way from one host to another.
pub(super) trait Traffic {
    /// What has arrived, and at which card.
    fn tally(&self) -> (&Tally, usize);

    fn is_finished(&self) -> bool;

    /// Why it is not finished, when nothing moves any more.
    fn stalled(&self) -> Error {
        Error::Stalled
    }

    /// Starts the messages for which there is room.
    fn start(&mut self) -> Result<(), Error>;

    /// Hands over the messages that have arrived. Returns whether anything has ended.
    fn collect(&mut self) -> Result<bool, Error>;
}

/// The size of a flow.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub operation: Operation,
    /// The card whose host has the data, and the one whose host gets it.
    pub route: [usize; 2],
    /// Channels may use flows.
    pub flows: bool,
    pub rate_limit: Option<u64>,
    pub message_bytes: usize,
    pub connections: usize,
    /// The messages in flight on each connection.
    pub depth: usize,
}

/// Message `n` takes slot `n` modulo their count, on connection `n` modulo theirs.
pub(super) struct Flow<'a, M> {
    tally: Tally,
    messages: M,
    testbed: &'a Testbed,
    shape: Shape,
    /// The active end of each connection, and the passive end.
    connections: Vec<[Connection; 2]>,
    queues: [CompletionQueue; 2],
    /// Each slot's buffer at the active end, while it is free.
    free: Vec<Option<Buffer>>,
    /// When the message in each slot was posted.
    posted: Vec<Duration>,
    /// The slots at the passive end, for WRITEs and READs.
    exposed: Exposed,
    scratch: Vec<u8>,
    produced: u64,
    outstanding: usize,
    exhausted: bool,
}

impl<'a, M: Messages> Flow<'a, M> {
    pub fn new(testbed: &'a Testbed, shape: Shape, messages: M) -> Result<Self, Error> {
        let Shape {
            operation,
            route: [from, to],
            rate_limit,
            message_bytes,
            connections: count,
            depth,
            ..
        } = shape;
        let [active, passive] = if operation.is_fetch() { [to, from] } else { [from, to] }
            .map(|card| &testbed.cards[card]);
        let (slots, sends) = (count * depth, operation == Operation::Send);
        let queues = [
            active.completion_queue(slots + 2 * count)?,
            passive.completion_queue(slots + 2 * count)?,
        ];
        let (options, mut connections) = (testbed.options(count), vec![]);
        // The responses to a READ may come no faster than the limit.
        let paced = rate_limit.map_or(Duration::ZERO, |rate| {
            Duration::from_secs(8 * 8 * testbed.mtu.bytes() as u64).div_f64(rate.max(1) as f64)
        });
        let options = Options { ack_timeout: options.ack_timeout + paced, ..options };
        for _ in 0..count {
            let mut near = queues[0].connection(Depth { send: depth, receive: 0 })?;
            let mut far =
                queues[1].connection(Depth { send: 0, receive: if sends { depth } else { 0 } })?;
            near.connect(far.endpoint(), &options)?;
            far.connect(near.endpoint(), &options)?;
            if rate_limit.is_some() {
                if operation.is_fetch() { &mut far } else { &mut near }
                    .set_rate_limit(rate_limit)?;
            }
            connections.push([near, far]);
        }
        if sends {
            for (slot, buffer) in passive.buffers(slots, message_bytes)?.into_iter().enumerate() {
                let request = Request { id: slot as u64, ..Request::new(Work::Receive, buffer) };
                connections[slot % count][1].post(request).map_err(tidewire_host::Error::from)?;
            }
        }
        Ok(Flow {
            tally: Tally::default(),
            messages,
            testbed,
            shape,
            connections,
            queues,
            free: active.buffers(slots, message_bytes)?.into_iter().map(Some).collect(),
            exposed: passive.expose(if sends { 0 } else { slots * message_bytes }, Rights::All)?,
            scratch: vec![0; if sends { 0 } else { message_bytes }],
            posted: vec![Duration::ZERO; slots],
            produced: 0,
            outstanding: 0,
            exhausted: false,
        })
    }

    fn slot(&self, number: u64) -> usize {
        (number % self.free.len() as u64) as usize
    }
}

impl<M: Messages> Traffic for Flow<'_, M> {
    fn tally(&self) -> (&Tally, usize) {
        (&self.tally, self.shape.route[1])
    }

    fn is_finished(&self) -> bool {
        self.exhausted && self.outstanding == 0
    }

    fn start(&mut self) -> Result<(), Error> {
        let (first, count) = (self.produced, self.connections.len());
        while !self.exhausted {
            let (id, slot) = (self.produced, self.slot(self.produced));
            let Some(mut buffer) = self.free[slot].take() else { break };
            let (offset, reads) =
                (slot * self.shape.message_bytes, self.shape.operation.is_fetch());
            buffer.set_len(buffer.capacity());
            let Some(length) =
                self.messages.produce(id, if reads { &mut self.scratch } else { &mut buffer })?
            else {
                (self.exhausted, self.free[slot]) = (true, Some(buffer));
                break;
            };
            buffer.set_len(length);
            if reads {
                self.exposed.write(offset, &self.scratch[..length]);
            }
            self.posted[slot] = self.testbed.simulation.now();
            let work = match self.shape.operation {
                Operation::Send | Operation::Packet | Operation::Channel => Work::Send,
                Operation::Write => Work::Write(self.exposed.remote(offset)),
                Operation::Read => Work::Read(self.exposed.remote(offset)),
                Operation::Atomic => Work::FetchAdd(self.exposed.remote(offset), 1),
            };
            self.connections[slot % count][0]
                .push(Request { id, ..Request::new(work, buffer) })
                .map_err(tidewire_host::Error::from)?;
            self.produced += 1;
            self.outstanding += if work == Work::Send { 2 } else { 1 };
        }
        for number in (first..self.produced).take(count) {
            self.connections[number as usize % count][0].submit();
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<bool, Error> {
        let before = self.outstanding;
        while let Some(done) = self.queues[1].poll().or_else(|| self.queues[0].poll()) {
            let (slot, length) = (self.slot(done.id), done.buffer.len());
            let ends = &mut self.connections[slot % self.shape.connections];
            if let Err(failure) = done.result {
                let cause = ends
                    .iter()
                    .find_map(Connection::failure)
                    .filter(|_| failure.0 == Status::Flushed);
                return Err(cause.unwrap_or(failure).into());
            }
            self.outstanding -= 1;
            match done.work {
                Work::Send | Work::Expected | Work::SendTo(_) | Work::CompareSwap { .. } => {}
                Work::FetchAdd(..) => {
                    self.messages.consume(done.id, &done.original().unwrap_or(0).to_le_bytes())?
                }
                Work::Read(_) | Work::Receive => self.messages.consume(done.id, &done.buffer)?,
                Work::Write(_) => {
                    self.exposed.read(slot * self.shape.message_bytes, &mut self.scratch[..length]);
                    self.messages.consume(done.id, &self.scratch[..length])?;
                }
            }
            if done.work != Work::Send {
                self.tally.count(
                    length,
                    self.testbed.simulation.now() - self.posted[slot],
                    self.testbed.wire_ps(self.shape.operation, length),
                );
            }
            if done.work == Work::Receive {
                let request = Request {
                    id: done.id + self.free.len() as u64,
                    ..Request::new(Work::Receive, done.buffer)
                };
                ends[1].post(request).map_err(tidewire_host::Error::from)?;
            } else {
                self.free[slot] = Some(done.buffer);
            }
        }
        Ok(self.outstanding < before)
    }
}

/// Runs `flows` to their ends. `between` is called before each round of new messages.
pub(super) fn run(
    testbed: &Testbed,
    flows: &mut [&mut dyn Traffic],
    mut between: impl FnMut(&[&mut dyn Traffic]) -> Result<(), Error>,
) -> Result<Tally, Error> {
    // Far longer than any retries take, and free to wait for, as idle time is skipped.
    const PATIENCE: Duration = Duration::from_secs(3600);
    loop {
        between(flows)?;
        flows.iter_mut().try_for_each(|flow| flow.start())?;
        if flows.iter().all(|flow| flow.is_finished()) {
            let (mut all, mut into) = (Tally::default(), vec![0; testbed.cards.len()]);
            for (tally, to) in flows.iter().map(|flow| flow.tally()) {
                (all.bytes, all.messages) =
                    (all.bytes + tally.bytes, all.messages + tally.messages);
                all.times += &tally.times;
                into[to] += tally.wire_ps;
            }
            return Ok(Tally { wire_ps: into.into_iter().max().unwrap_or(0), ..all });
        }
        let collect = || {
            flows.iter_mut().map(|flow| flow.collect()).find(|ended| !matches!(ended, Ok(false)))
        };
        let Some(ended) = testbed.simulation.run_until(PATIENCE, collect) else {
            return Err(flows
                .iter()
                .find(|flow| !flow.is_finished())
                .map_or(Error::Stalled, |flow| flow.stalled()));
        };
        ended?;
    }
}
