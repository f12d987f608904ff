//! Moves a run of UDP frames from one host's packet rings to a context at the other.

use std::time::Duration;

use etherparse::PacketBuilder;
use tidewire_host::packets::{
    Context, ContextOptions, Fate, MAX_FRAME_BYTES, Packet, PacketRing, RingOptions, Steering,
};
use tidewire_host::{Buffer, Failure, Status};
use tidewire_spec::headers::{BTH_AT, MIN_FRAME_BYTES};

use super::Testbed;
use super::flow::{Messages, Shape, Traffic};
use super::testbed::Tally;
use crate::card::wire_time_ps;
use crate::{Error, Simulation};

/// Each sender has a port of its own, from this one on.
const FIRST_PORT: u16 = 9000;
/// A frame's payload starts with its number.
const NUMBER_BYTES: usize = 8;
/// The bytes of a frame that are not its message.
pub(super) const OVERHEAD_BYTES: usize = BTH_AT + NUMBER_BYTES;

/// Frame `n` goes on ring `n` modulo their count.
pub(super) struct Frames<'a, M> {
    tally: Tally,
    messages: M,
    testbed: &'a Testbed,
    shape: Shape,
    rings: Vec<PacketRing>,
    context: Context,
    free: Vec<Buffer>,
    /// When each frame on its way was posted, by its number modulo their count.
    posted: Vec<Option<Duration>>,
    produced: u64,
    exhausted: bool,
}

impl<'a, M: Messages> Frames<'a, M> {
    pub fn new(testbed: &'a Testbed, shape: Shape, messages: M) -> Result<Self, Error> {
        let Shape {
            route: [from, to], message_bytes: size, connections, depth, rate_limit, ..
        } = shape;
        if !(MIN_FRAME_BYTES..=MAX_FRAME_BYTES).contains(&size) || rate_limit.is_some() {
            return Err(Error::Invalid(
                "a packet has from 60 to 4,200 bytes, and no rate limit".into(),
            ));
        }
        let ([source, destination], port) =
            ([from, to].map(Simulation::address), FIRST_PORT + from as u16);
        let mut free =
            testbed.cards[from].buffers(connections * depth, size.next_multiple_of(64))?;
        for buffer in &mut free {
            buffer.set_len(size);
            let builder = PacketBuilder::ethernet2(source.mac, destination.mac).ipv4(
                source.ip.octets(),
                destination.ip.octets(),
                64,
            );
            builder
                .udp(port, port)
                .write(&mut &mut buffer[..], &vec![0; size - BTH_AT])
                .map_err(std::io::Error::other)?;
            // No checksum.
            buffer[BTH_AT - 2..BTH_AT].fill(0);
        }
        let ring = |_| {
            testbed.cards[from]
                .packet_ring(&RingOptions { depth: depth * connections, ..Default::default() })
        };
        Ok(Frames {
            tally: Tally::default(),
            messages,
            testbed,
            shape,
            rings: (0..connections).map(ring).collect::<Result<_, _>>()?,
            context: testbed.cards[to].context(&ContextOptions {
                steering: Steering::Port(port),
                ..Default::default()
            })?,
            posted: vec![None; free.len()],
            free,
            produced: 0,
            exhausted: false,
        })
    }
}

impl<M: Messages> Traffic for Frames<'_, M> {
    fn tally(&self) -> (&Tally, usize) {
        (&self.tally, self.shape.route[1])
    }

    fn is_finished(&self) -> bool {
        self.exhausted && self.tally.messages == self.produced
    }

    fn stalled(&self) -> Error {
        Error::Lost(self.produced - self.tally.messages)
    }

    /// Like any driver that is fast, it rings for many frames at once.
    fn start(&mut self) -> Result<(), Error> {
        let slots = self.posted.len() as u64;
        if self.produced - self.tally.messages > slots - slots.div_ceil(8) {
            return Ok(());
        }
        while !self.exhausted && self.posted[(self.produced % slots) as usize].is_none() {
            let Some(mut buffer) = self.free.pop() else { break };
            buffer[BTH_AT..OVERHEAD_BYTES].copy_from_slice(&self.produced.to_be_bytes());
            self.exhausted =
                self.messages.produce(self.produced, &mut buffer[OVERHEAD_BYTES..])?.is_none();
            if !self.exhausted {
                self.posted[(self.produced % slots) as usize] = Some(self.testbed.simulation.now());
                self.rings[self.produced as usize % self.shape.connections]
                    .push(Packet::new(buffer))
                    .map_err(tidewire_host::Error::from)?;
                self.produced += 1;
            }
        }
        self.rings.iter_mut().for_each(PacketRing::submit);
        Ok(())
    }

    fn collect(&mut self) -> Result<bool, Error> {
        let (before, profile) = (
            (self.tally.messages, self.free.len()),
            self.testbed.simulation.0.borrow().config.profile,
        );
        while let Some(sent) = self.rings.iter_mut().find_map(PacketRing::poll) {
            match sent.fate {
                Fate::Sent => self.free.push(sent.packet.buffer),
                Fate::Failed(failure) => return Err(failure.into()),
                Fate::Aborted | Fate::ShutDown => return Err(Failure(Status::Flushed).into()),
            }
        }
        while let Some(frame) = self.context.receive()? {
            let (number, message) =
                frame.payload.split_first_chunk().ok_or(Error::Corrupted(self.tally.messages))?;
            let (number, slots) = (u64::from_be_bytes(*number), self.posted.len() as u64);
            self.messages.consume(number, message)?;
            // A repeat does not count.
            let Some(posted) = self.posted[(number % slots) as usize].take() else { continue };
            let bytes = self.shape.message_bytes;
            self.tally.count(
                bytes,
                self.testbed.simulation.now() - posted,
                wire_time_ps(&profile, bytes),
            );
        }
        Ok((self.tally.messages, self.free.len()) != before)
    }
}
