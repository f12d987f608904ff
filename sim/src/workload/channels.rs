//! Moves a run of messages from one host to the other, over channels.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::time::Duration;

use tidewire_host::channel::{Channel, ChannelError, ChannelOptions, Outgoing};

use super::flow::{Messages, Shape, Traffic};
use super::testbed::Tally;
use super::{Operation, Testbed};
use crate::{Error, Simulation};

const PORT: u16 = 7471;
/// The most buffers that a channel has.
const MOST_BUFFERS: usize = 1024;

/// The writer's end, the reader's, and the number of each message between them with when it was sent.
struct Ends {
    writer: Channel,
    reader: Channel,
    on_the_way: VecDeque<(u64, Duration)>,
    /// A buffer that has come free.
    next: Option<Outgoing>,
}

impl Ends {
    /// What a message of `length` is on the wire.
    fn way(&self, length: usize) -> Operation {
        if self.writer.is_for_flow(length) { Operation::Channel } else { Operation::Send }
    }
}

/// Each message goes on the next channel that has a free buffer.
pub(super) struct Channels<'a, M> {
    messages: M,
    tally: Tally,
    testbed: &'a Testbed,
    shape: Shape,
    ends: Vec<Ends>,
    produced: u64,
    exhausted: bool,
}

fn unless_blocked<T>(outcome: Result<T, ChannelError>) -> Result<Option<T>, ChannelError> {
    if matches!(outcome, Err(ChannelError::WouldBlock)) { Ok(None) } else { outcome.map(Some) }
}

impl<'a, M: Messages> Channels<'a, M> {
    pub fn new(testbed: &'a Testbed, shape: Shape, messages: M) -> Result<Self, Error> {
        let Shape {
            route: [from, to], message_bytes, connections, depth, rate_limit, flows, ..
        } = shape;
        if rate_limit.is_some() {
            return Err(Error::Invalid("a channel has no rate limit".into()));
        }
        let connection = testbed.options(connections);
        let keepalive = ChannelOptions::default().keepalive.max(10 * connection.ack_timeout);
        let options = ChannelOptions {
            buffers: depth.min(MOST_BUFFERS),
            buffer_bytes: message_bytes.max(1),
            keepalive,
            flows,
            connection,
        };
        let (listener, patience) =
            (Channel::listen(&testbed.cards[to], PORT, &options)?, Duration::from_secs(60));
        let connect = |_| {
            let mut dialling = Channel::dial(
                &testbed.cards[from],
                SocketAddrV4::new(Simulation::address(to).ip, PORT),
                &options,
            )?;
            let reader = listener.accept_timeout(patience)?;
            Ok(Ends {
                writer: dialling.established(patience)?,
                reader,
                on_the_way: VecDeque::new(),
                next: None,
            })
        };
        let ends = (0..connections).map(connect).collect::<Result<_, Error>>()?;
        Ok(Channels {
            messages,
            tally: Tally::default(),
            testbed,
            shape,
            ends,
            produced: 0,
            exhausted: false,
        })
    }
}

impl<M: Messages> Traffic for Channels<'_, M> {
    fn tally(&self) -> (&Tally, usize) {
        (&self.tally, self.shape.route[1])
    }

    fn is_finished(&self) -> bool {
        self.exhausted && self.tally.messages == self.produced
    }

    fn start(&mut self) -> Result<(), Error> {
        loop {
            let before = self.produced;
            for ends in &mut self.ends {
                let buffer = ends.next.take().map_or_else(
                    || unless_blocked(ends.writer.try_take()),
                    |next| Ok(Some(next)),
                )?;
                let Some(mut buffer) = buffer.filter(|_| !self.exhausted) else { continue };
                let Some(length) = self
                    .messages
                    .produce(self.produced, &mut buffer[..self.shape.message_bytes])?
                else {
                    self.exhausted = true;
                    break;
                };
                ends.on_the_way.push_back((self.produced, self.testbed.simulation.now()));
                buffer.send(length)?;
                self.produced += 1;
            }
            if self.produced == before {
                return Ok(());
            }
        }
    }

    fn collect(&mut self) -> Result<bool, Error> {
        let before = self.tally.messages;
        for ends in &mut self.ends {
            while let Some(message) = unless_blocked(ends.reader.try_receive())? {
                let (number, sent) =
                    ends.on_the_way.pop_front().ok_or(Error::Corrupted(self.produced))?;
                self.messages.consume(number, &message)?;
                self.tally.count(
                    message.len(),
                    self.testbed.simulation.now() - sent,
                    self.testbed.wire_ps(ends.way(message.len()), message.len()),
                );
            }
            if ends.next.is_none() {
                ends.next = unless_blocked(ends.writer.try_take())?;
            }
        }
        Ok(self.tally.messages > before
            || (!self.exhausted && self.ends.iter().any(|ends| ends.next.is_some())))
    }
}
