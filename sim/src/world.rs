//! The cards and the cable between them, in simulated time.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::cable::SocketCable;
use crate::card::{Frame, PS_PER_US, SimulatedCard};
use crate::network::Network;
use crate::{Cable, Config, Error};

/// While the card is busy, a socket is read once in so many cycles.
const SOCKET_INTERVAL: u64 = 64;

pub struct World {
    pub config: Config,
    pub cards: Vec<SimulatedCard>,
    pub network: Network,
    pub now_ps: u64,
    pub period_ps: u64,
    /// The cycles that have really been run, without those that were skipped.
    pub cycles_run: u64,
    socket: Option<SocketCable>,
}

impl World {
    pub fn new(config: &Config) -> Result<Self, Error> {
        config.check()?;
        let mut seeds = SmallRng::seed_from_u64(config.seed);
        let network = Network::new(config, seeds.random())?;
        let mut cards = vec![];
        for number in 0..if config.cable == Cable::SecondCard { 2 } else { 1 } {
            let mut card = SimulatedCard::new(config, seeds.random())?;
            if let Some(path) = &config.vcd {
                let beside = path
                    .with_extension("1")
                    .with_added_extension(path.extension().unwrap_or_default());
                let path = if number == 0 { path.clone() } else { beside };
                card.model.trace(&path).map_err(|error| Error::File(path, error))?;
            }
            cards.push(card);
        }
        let socket = match &config.cable {
            Cable::Socket { own, peer } => {
                Some(SocketCable::new(own, peer).map_err(|error| Error::File(own.clone(), error))?)
            }
            _ => None,
        };
        let period_ps = PS_PER_US / config.profile.clock_mhz as u64;
        Ok(World {
            config: config.clone(),
            cards,
            network,
            now_ps: 0,
            period_ps,
            cycles_run: 0,
            socket,
        })
    }

    /// The time `after` from now.
    pub fn deadline_ps(&self, after: Duration) -> u64 {
        u64::try_from(after.as_nanos() * 1000)
            .map_or(u64::MAX, |after| self.now_ps.saturating_add(after))
    }

    /// Puts a frame on the cable at end 0 or 1.
    pub fn send(&mut self, from: usize, frame: Frame) {
        self.network.carry(from, frame, |frame| {
            match (self.cards.get_mut(1 - from), &mut self.socket) {
                (Some(card), _) => card.mac.deliver(frame),
                (None, Some(socket)) if !frame.bad_fcs => socket.send(frame.bytes),
                (None, _) => {}
            }
        });
    }

    /// Runs one cycle. If every card is idle, that also skips time, but not past `deadline_ps`.
    pub fn step(&mut self, deadline_ps: u64) {
        let idle = self.cards.iter().map(|card| card.idle_us(self.now_ps)).min().unwrap_or(0);
        let mut skip_us = match idle {
            0 => 0,
            _ => idle.min(deadline_ps.saturating_sub(self.now_ps) / PS_PER_US).min(1 << 30),
        };
        let mut heard = None;
        if let Some(socket) = &mut self.socket
            && (skip_us > 0 || self.cycles_run.is_multiple_of(SOCKET_INTERVAL))
        {
            let (frame, waited) = socket.receive(Duration::from_micros(skip_us));
            (heard, skip_us) = (frame, waited.as_micros() as u64);
        }
        for number in 0..self.cards.len() {
            if let Some(frame) =
                self.cards[number].tick(self.now_ps, self.period_ps, skip_us as u32)
            {
                self.send(number, frame);
            }
        }
        self.cycles_run += 1;
        self.now_ps += self.period_ps + skip_us * PS_PER_US;
        if let Some(bytes) = heard {
            self.send(1, Frame { bytes, start_ps: self.now_ps, bad_fcs: false });
        }
    }
}
