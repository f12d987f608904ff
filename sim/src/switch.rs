//! A store-and-forward Ethernet switch, with a finite queue at each output.

use std::collections::{HashMap, VecDeque};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use smoltcp::wire::Ipv4Packet;
use tidewire_spec::Profile;
use tidewire_spec::headers::*;

use crate::card::{Frame, byte_ps, wire_time_ps};

/// The bytes in one quantum of a pause.
const QUANTUM_BYTES: u64 = 64;

/// A switch, and the cards on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Switch {
    /// From 2 to 64.
    pub cards: usize,
    /// The most that waits at one output. More is dropped.
    pub buffer_bytes: usize,
    /// From this depth on it marks packets for ECN as they leave: a few at first, and all from four times as deep.
    pub ecn_bytes: Option<usize>,
    /// It pauses the senders to an output that is more than half full.
    pub pause: bool,
}

impl Switch {
    /// Settings that suit the link rate of `profile`.
    pub fn new(cards: usize, profile: &Profile) -> Self {
        let buffer_bytes = profile.by_width(512 << 10, 4 << 20);
        Switch { cards, buffer_bytes, ecn_bytes: Some(buffer_bytes / 16), pause: true }
    }
}

#[derive(Default)]
struct Port {
    queue: VecDeque<Frame>,
    queued_bytes: usize,
    /// When its output is next free, and until when its card has paused it.
    free_ps: u64,
    paused_ps: u64,
    /// Until when its card has been paused.
    pausing_ps: u64,
}

pub struct Fabric {
    settings: Switch,
    profile: Profile,
    ports: Vec<Port>,
    learned: HashMap<[u8; 6], usize>,
    dice: SmallRng,
    pub dropped: u64,
}

impl Fabric {
    pub fn new(settings: Switch, profile: Profile, seed: u64) -> Self {
        let ports = (0..settings.cards).map(|_| Port::default()).collect();
        Fabric {
            settings,
            profile,
            ports,
            learned: HashMap::new(),
            dice: SmallRng::seed_from_u64(seed),
            dropped: 0,
        }
    }

    pub fn deepest_queue_bytes(&self) -> usize {
        self.ports.iter().map(|port| port.queued_bytes).max().unwrap_or(0)
    }

    /// Takes a frame from a card. Returns a pause frame for that card, if it needs one.
    pub fn accept(&mut self, from: usize, mut frame: Frame) -> Option<Frame> {
        let header = *frame.bytes.first_chunk::<{ IP_AT + 4 }>().filter(|_| !frame.bad_fcs)?;
        let (byte_ps, number) =
            (byte_ps(&self.profile), |at: usize| u16::from_be_bytes([header[at], header[at + 1]]));
        frame.start_ps += wire_time_ps(&self.profile, frame.bytes.len());
        if number(TAG_AT) == ETHERTYPE_CONTROL {
            self.ports[from].paused_ps =
                frame.start_ps + u64::from(number(IP_AT + 2)) * QUANTUM_BYTES * byte_ps;
            return None;
        }
        self.learned.insert(*header[6..].first_chunk()?, from);
        let outputs =
            self.learned.get(&header[..6]).map_or(0..self.ports.len(), |&port| port..port + 1);
        let deepest =
            outputs.filter(|&to| to != from).map(|to| self.enqueue(to, frame.clone())).max()?;

        // Long enough for the queue to come down to a quarter, if all its senders stop.
        let quarter = self.settings.buffer_bytes / 4;
        (self.settings.pause
            && deepest > 2 * quarter
            && self.ports[from].pausing_ps <= frame.start_ps)
            .then(|| {
                let quanta =
                    u16::try_from((deepest - quarter) as u64 / QUANTUM_BYTES).unwrap_or(u16::MAX);
                self.ports[from].pausing_ps =
                    frame.start_ps + u64::from(quanta) * QUANTUM_BYTES * byte_ps / 2;
                let mut bytes = [
                    &PAUSE_ADDRESS.to_be_bytes()[2..],
                    &[2; 6],
                    &ETHERTYPE_CONTROL.to_be_bytes(),
                    &[0, 1],
                    &quanta.to_be_bytes(),
                ]
                .concat();
                bytes.resize(MIN_FRAME_BYTES, 0);
                Frame { bytes, ..frame }
            })
    }

    /// Returns the queue's depth.
    fn enqueue(&mut self, to: usize, frame: Frame) -> usize {
        let port = &mut self.ports[to];
        if port.queued_bytes + frame.bytes.len() > self.settings.buffer_bytes {
            self.dropped += 1;
            return port.queued_bytes;
        }
        port.queued_bytes += frame.bytes.len();
        port.queue.push_back(frame);
        port.queued_bytes
    }

    /// When the next frame leaves.
    pub fn next_ps(&self) -> Option<u64> {
        self.ports.iter().filter_map(Port::next_ps).min()
    }

    /// Gives `deliver` each frame that has started to leave, with its port.
    pub fn advance(&mut self, now_ps: u64, mut deliver: impl FnMut(usize, Frame)) {
        for (number, port) in self.ports.iter_mut().enumerate() {
            while let Some(start_ps) = port.next_ps().filter(|&start| start <= now_ps) {
                let mut frame = port.queue.pop_front().expect("it has a next frame");
                port.queued_bytes -= frame.bytes.len();
                let excess = self.settings.ecn_bytes.map_or(0.0, |from| {
                    (port.queued_bytes as f64 / from.max(1) as f64 - 1.0) / 3.0
                });
                if excess > 0.0 && (excess >= 1.0 || self.dice.random_bool(excess * 0.05)) {
                    mark(&mut frame.bytes);
                }
                port.free_ps = start_ps + wire_time_ps(&self.profile, frame.bytes.len());
                deliver(number, Frame { start_ps, ..frame });
            }
        }
    }
}

impl Port {
    fn next_ps(&self) -> Option<u64> {
        self.queue.front().map(|frame| frame.start_ps.max(self.free_ps).max(self.paused_ps))
    }
}

/// Marks an IPv4 packet as having met congestion, if its sender allows that.
fn mark(frame: &mut [u8]) {
    let at = if frame[TAG_AT..IP_AT] == ETHERTYPE_VLAN.to_be_bytes() {
        IP_AT + TAG_BYTES
    } else {
        IP_AT
    };
    if frame[at - 2..at] == ETHERTYPE_IPV4.to_be_bytes()
        && let Ok(mut packet) = Ipv4Packet::new_checked(&mut frame[at..])
        && packet.ecn() != 0
        && packet.verify_checksum()
    {
        packet.set_ecn(ECN_MARKED);
        packet.fill_checksum();
    }
}
