//! The cards and the cable between them, in simulated time.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::cable::OuterCable;
use crate::card::{Frame, PS_PER_US, SimulatedCard};
use crate::config::End;
use crate::network::Network;
use crate::switch::Fabric;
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
    pub switch: Option<Fabric>,
    socket: Option<OuterCable>,
}

impl World {
    pub fn new(config: &Config) -> Result<Self, Error> {
        config.check()?;
        let mut seeds = SmallRng::seed_from_u64(config.seed);
        let network = Network::new(config, &mut seeds)?;
        let mut cards = vec![];
        for number in 0..config.cards() {
            let mut card = SimulatedCard::new(config, seeds.random())?;
            (0..card.macs.len())
                .for_each(|port| card.plug(port, config.far_end((number, port)).is_some()));
            if let Some(path) = &config.vcd {
                let beside = path
                    .with_extension(number.to_string())
                    .with_added_extension(path.extension().unwrap_or_default());
                let path = if number == 0 { path.clone() } else { beside };
                card.model.trace(&path).map_err(|error| Error::File(path, error))?;
            }
            cards.push(card);
        }
        let socket = match &config.cable {
            Cable::Socket { own, peer } => Some(
                OuterCable::socket(own, peer).map_err(|error| Error::File(own.clone(), error))?,
            ),
            Cable::Tap(name) => Some(
                OuterCable::tap(name)
                    .map_err(|error| Error::File(format!("TAP device {name}").into(), error))?,
            ),
            _ => None,
        };
        let switch = if let Cable::Switch(settings) = config.cable {
            Some(Fabric::new(settings, config.profile, seeds.random()))
        } else {
            None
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
            switch,
        })
    }

    /// From now on, an idle card on an outer cable also wakes when `bell` can be read.
    pub fn wake_for(&mut self, bell: OwnedFd) {
        if let Some(cable) = &mut self.socket {
            cable.bell = Some(bell);
        }
    }

    /// The time `after` from now.
    pub fn deadline_ps(&self, after: Duration) -> u64 {
        u64::try_from(after.as_nanos() * 1000)
            .map_or(u64::MAX, |after| self.now_ps.saturating_add(after))
    }

    /// Puts a frame on the cable at a card's end. Without a switch, end 1 is whatever card 0 is plugged into.
    pub fn send(&mut self, (from, port): End, frame: Frame) {
        let World { config, network, cards, switch, socket, .. } = self;
        let is_connected = cards.get(from).is_none_or(|card| card.macs[port].is_connected());
        let Some(far_end) = config.far_end((from, port)).filter(|_| is_connected) else { return };
        network.carry(from, frame, |frame| match (&mut *switch, &mut *socket) {
            (Some(switch), _) => switch
                .accept(from, frame)
                .into_iter()
                .for_each(|pause| deliver(cards, (from, 0), pause)),
            (_, Some(_)) if from == 0 && frame.bad_fcs => {}
            (_, Some(socket)) if from == 0 => socket.send(frame.bytes),
            _ => deliver(cards, far_end, frame),
        });
    }

    /// The ends of the cable at a card's port that are cards.
    pub fn ends(&self, end: End) -> Vec<End> {
        let far_end = self
            .config
            .far_end(end)
            .filter(|&(card, _)| card < self.cards.len() && self.switch.is_none());
        [end].into_iter().chain(far_end).collect()
    }

    /// Runs one cycle. If every card is idle, that also skips time, but not past `deadline_ps`.
    pub fn step(&mut self, mut deadline_ps: u64) {
        if let Some(switch) = &mut self.switch {
            switch.advance(self.now_ps, |port, frame| deliver(&mut self.cards, (port, 0), frame));
            deadline_ps = deadline_ps.min(switch.next_ps().unwrap_or(u64::MAX));
        }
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
            let frames = self.cards[number].tick(self.now_ps, self.period_ps, skip_us as u32);
            for (port, frame) in frames.into_iter().enumerate() {
                if let Some(frame) = frame {
                    self.send((number, port), frame);
                }
            }
        }
        self.cycles_run += 1;
        self.now_ps += self.period_ps + skip_us * PS_PER_US;
        if let Some(bytes) = heard {
            self.send((1, 0), Frame { bytes, start_ps: self.now_ps, bad_fcs: false });
        }
    }
}

pub fn deliver(cards: &mut [SimulatedCard], (to, port): End, frame: Frame) {
    if let Some(mac) =
        cards.get_mut(to).map(|card| &mut card.macs[port]).filter(|mac| mac.is_connected())
    {
        mac.deliver(frame);
    }
}
