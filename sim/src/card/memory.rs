//! Memory behind the card's AXI4 port, with latency, back-pressure and error replies.
//!
//! A write takes effect only as it is answered, so a read that does not wait for that sees old data.

use std::collections::VecDeque;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::model::{Model, Port};
use super::pages::Pages;
use crate::Config;

const SLAVE_ERROR: u64 = 2;
const WIDEST_BEAT: usize = 64;

struct Burst {
    address: u64,
    beats: usize,
    /// The cycle from which it may be answered.
    due: u64,
}

pub struct Memory {
    pub pages: Pages,
    /// Host addresses for which memory replies with an error.
    pub poisoned: Vec<Range<usize>>,
    /// The cycle in which a write last took effect.
    pub last_write: u64,
    /// Reads and writes, so far.
    pub bursts: u64,
    beat_bytes: usize,
    latency: u64,
    pub stalls: f64,
    rng: SmallRng,
    /// `valid`, `ready`, `addr` and `len` of each address channel.
    ar: [Port; 4],
    aw: [Port; 4],
    r: [Port; 4],
    w: [Port; 5],
    b: [Port; 3],
    reads: VecDeque<Burst>,
    writes: VecDeque<Burst>,
    /// Beats that have not taken effect, with their strobes.
    data: VecDeque<([u8; WIDEST_BEAT], u64)>,
    /// For each burst whose data is whole: its beats, and the cycle from which it may be answered.
    whole: VecDeque<(usize, u64)>,
    open_beats: usize,
    /// A read beat, or a write reply, is on offer.
    offering: [bool; 2],
}

impl Memory {
    pub fn new(model: &Model, config: &Config, seed: u64) -> Self {
        let address = ["valid", "ready", "addr", "len"];
        Memory {
            pages: Pages::new(config.profile.address_bits),
            poisoned: vec![],
            last_write: 0,
            bursts: 0,
            beat_bytes: config.profile.beat_bytes(),
            latency: config.memory_latency.into(),
            stalls: config.memory_stalls,
            rng: SmallRng::seed_from_u64(seed),
            ar: model.ports("m_axi_ar", address),
            aw: model.ports("m_axi_aw", address),
            r: model.ports("m_axi_r", ["valid", "ready", "data", "resp"]),
            w: model.ports("m_axi_w", ["valid", "ready", "data", "strb", "last"]),
            b: model.ports("m_axi_b", ["valid", "ready", "resp"]),
            reads: VecDeque::new(),
            writes: VecDeque::new(),
            data: VecDeque::new(),
            whole: VecDeque::new(),
            open_beats: 0,
            offering: [false; 2],
        }
    }

    fn willing(&mut self) -> bool {
        self.stalls == 0.0 || !self.rng.random_bool(self.stalls)
    }

    fn response(&self, address: u64) -> u64 {
        let hit = |bad: &Range<usize>| {
            let beat = self.pages.host_range(address, self.beat_bytes);
            bad.start < beat.end && beat.start < bad.end
        };
        if self.poisoned.iter().any(hit) { SLAVE_ERROR } else { 0 }
    }

    /// Sets the card's inputs for this cycle.
    pub fn drive(&mut self, model: &mut Model, cycle: u64) {
        for ready in [self.ar[1], self.aw[1], self.w[1]] {
            model.set_bit(ready, self.willing());
        }
        let [valid, _, data, response] = self.r;
        if !self.offering[0]
            && let Some(&Burst { address, due, .. }) = self.reads.front()
            && due <= cycle
            && self.willing()
        {
            self.pages.read(address, model.bytes_mut(data));
            model.set(response, self.response(address));
            self.offering[0] = true;
        }
        model.set_bit(valid, self.offering[0]);

        let [valid, _, response] = self.b;
        if !self.offering[1]
            && let (Some(&Burst { address, beats, due }), Some(&(sent, data_due))) =
                (self.writes.front(), self.whole.front())
            && due.max(data_due) <= cycle
            && self.willing()
        {
            assert_eq!(beats, sent, "a write burst has the wrong number of beats");
            model.set(response, self.apply(address, beats));
            (self.offering[1], self.last_write) = (true, cycle);
            self.writes.pop_front();
            self.whole.pop_front();
        }
        model.set_bit(valid, self.offering[1]);
    }

    fn apply(&mut self, address: u64, beats: usize) -> u64 {
        let mut response = 0;
        for address in (address..).step_by(self.beat_bytes).take(beats) {
            let (data, strobes) = self.data.pop_front().expect("the burst is whole");
            match self.response(address) {
                0 => self.pages.write(address, &data[..self.beat_bytes], strobes),
                error => response = error,
            }
        }
        response
    }

    fn take_burst(
        &mut self,
        model: &Model,
        [valid, ready, address, more]: [Port; 4],
        cycle: u64,
    ) -> Option<Burst> {
        (model.is_high(valid) && model.is_high(ready)).then(|| {
            let (address, beats) = (model.get(address), model.get(more) as usize + 1);
            assert!(
                address as usize % 4096 + beats * self.beat_bytes <= 4096,
                "a burst at {address:#x} crosses a 4 KiB boundary"
            );
            self.bursts += 1;
            Burst { address, beats, due: cycle + self.latency }
        })
    }

    /// Takes what moves at the coming clock edge.
    pub fn sample(&mut self, model: &Model, cycle: u64) {
        if self.offering[0] && model.is_high(self.r[1]) {
            let burst = self.reads.front_mut().expect("a beat was on offer");
            (burst.address, burst.beats) =
                (burst.address + self.beat_bytes as u64, burst.beats - 1);
            self.reads.pop_front_if(|burst| burst.beats == 0);
            self.offering[0] = false;
        }
        self.offering[1] &= !model.is_high(self.b[1]);
        let [read, write] =
            [self.ar, self.aw].map(|channel| self.take_burst(model, channel, cycle));
        self.reads.extend(read);
        self.writes.extend(write);
        let [valid, ready, data, strobes, last] = self.w;
        if model.is_high(valid) && model.is_high(ready) {
            let mut beat = [0; WIDEST_BEAT];
            beat[..self.beat_bytes].copy_from_slice(model.bytes(data));
            self.data.push_back((beat, model.get(strobes)));
            self.open_beats += 1;
            if model.is_high(last) {
                self.whole.push_back((std::mem::take(&mut self.open_beats), cycle + self.latency));
            }
        }
    }
}
