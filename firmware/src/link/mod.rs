//! Link management: identity and keepalive, signals, the second port, loopback and resets.
//!
//! One exchange does most of it. In each keepalive period, a *round*, the card asks all nodes for their
//! identity. The answers fill the neighbour map and prove the paths, and the ask itself shows switches
//! where the card is, and comes back if there is a loop. Until it is told to, a card only answers.

mod exchange;
mod map;
mod paths;
mod requests;

use map::Map;
use paths::Paths;
use requests::Errand;
use tidewire_spec::link::*;
use tidewire_spec::registers::{Events, Ports};

use crate::slots::scramble;

/// The rounds after which silence counts.
const PATIENCE: u8 = 3;
const NEVER: u64 = u64::MAX;

/// When something is due, in microseconds.
#[derive(Clone, Copy)]
struct Timer(u64);

impl Default for Timer {
    fn default() -> Self {
        Timer(NEVER)
    }
}

impl Timer {
    fn is_set(self) -> bool {
        self.0 != NEVER
    }

    /// Whether its time has come. If so, it stops.
    fn expires(&mut self, now_us: u64) -> bool {
        self.0 <= now_us && core::mem::take(self).is_set()
    }
}

/// What link management acts on.
pub trait Card {
    /// Reads the ports' register.
    fn ports(&self) -> Ports;
    /// Writes it.
    fn set_ports(&mut self, ports: Ports);
    /// Adds to the event ring.
    fn log(&mut self, code: EventCode, first: u32, second: u16);
    /// Shows watchers a slot of the neighbour map.
    fn show(&mut self, slot: usize, neighbour: Neighbour);
    /// Shows them the rest.
    fn show_state(&mut self, state: LinkState);
    /// Ends a request.
    fn finish(&mut self, reply: LinkReply);
}

/// All of link management. After any other call, and at its deadline, call [`Link::poll`].
#[derive(Default)]
pub struct Link<C> {
    /// What it acts on.
    pub card: C,
    /// The card's own addresses. While its MAC address is zero, it sends nothing.
    mac: u64,
    ip: u32,
    random: u32,
    /// The number of the last signal or test.
    sequence: u32,
    keepalive_ms: u32,
    loopback: bool,
    /// When each side leaves reset, if it is held.
    resets: [Timer; 2],
    /// When the round ends.
    round: Timer,
    /// When to answer all who wait for that.
    answers: Timer,
    /// The ports by which an ask waits to be sent.
    asks: u8,
    /// An answer to the group, and the ports by which it still has to leave.
    group_answer: (Message, u8),
    malformed: u32,
    crowded_out: u32,
    errand: Errand,
    paths: Paths,
    /// What the ports' register was last told.
    ports: Ports,
    map: Map,
}

impl<C: Card> Link<C> {
    /// Starts it. `seed` differs at each boot, so that signals are not taken for those of the last.
    pub fn start(&mut self, seed: u32) {
        (self.random, self.sequence) = (seed, scramble(seed));
        (0..NEIGHBOURS).for_each(|slot| self.card.show(slot, Neighbour::default()));
        self.notice(Events { link: true, ..Default::default() });
    }

    /// The card's MAC and IPv4 addresses, as it knows them.
    pub fn address(&self) -> (u64, u32) {
        (self.mac, self.ip)
    }

    /// Takes them.
    pub fn set_address(&mut self, mac: u64, ip: u32) {
        if self.address() != (mac, ip) {
            (self.mac, self.ip, self.random) = (mac, ip, self.random ^ mac as u32);
            self.announce();
        }
    }

    /// Takes note of what the gateware reports.
    pub fn notice(&mut self, events: Events) {
        self.paths.heard |= u8::from(events.heard_main) | u8::from(events.heard_second) << 1;
        if events.looped && !self.ports.loopback {
            self.paths.hear_self(&mut self.card);
        }
        if events.link {
            let Ports { main_up, second_up, .. } = self.card.ports();
            if self.paths.set_carriers(u8::from(main_up) | u8::from(second_up) << 1, &mut self.card)
            {
                self.announce();
            }
        }
    }

    /// Does what is due, but for sending, and brings the ports and the watchers up to date.
    pub fn poll(&mut self, now_us: u64) {
        for side in [Side::Send, Side::Receive] {
            if self.resets[side as usize].expires(now_us) {
                self.card.log(EventCode::ResetEnded, 0, side as u16);
            }
        }
        if self.round.expires(now_us) {
            self.map.end_round(&mut self.card);
            self.paths.end_round(&mut self.card);
            self.errand.end_round();
        }
        self.run_errand(now_us);
        let period_us = self.period_ms() * 1000;
        if !self.round.is_set() && period_us > 0 {
            // Cards that kept in step would all find a loop at once, and all stop.
            let early_us = self.dice(period_us.ilog2() as u8 - 3);
            self.round = Timer(now_us + u64::from(period_us - early_us));
            self.announce();
        }
        self.publish();
    }

    /// When `poll` next has something to do.
    pub fn timers_due_us(&self) -> u64 {
        let [send, receive] = self.resets;
        self.round.0.min(self.errand.retry.0).min(send.0).min(receive.0)
    }

    /// When `next_message` does.
    pub fn frames_due_us(&self) -> u64 {
        let waits = self.asks != 0 || self.group_answer.1 != 0 || self.errand.must_send;
        if waits { 0 } else { self.answers.0 }
    }

    /// The keepalive period in force, or zero.
    fn period_ms(&self) -> u32 {
        match self.keepalive_ms {
            _ if self.errand.is_discovery() => DEFAULT_KEEPALIVE_MS,
            0 if self.paths.mode != SecondPort::Off => DEFAULT_KEEPALIVE_MS,
            chosen => chosen,
        }
    }

    /// Asks at once, if it is in the habit of asking.
    fn announce(&mut self) {
        if self.period_ms() > 0 && self.mac != 0 {
            self.asks = self.paths.to_ask();
        }
    }

    /// A random number of so many bits.
    fn dice(&mut self, bits: u8) -> u32 {
        self.random = scramble(self.random);
        self.random & ((1 << bits) - 1)
    }

    fn publish(&mut self) {
        let Paths { mode, active, .. } = self.paths;
        let ports = Ports {
            second_active: active == PortId::Second,
            hears_standby: mode == SecondPort::Reserve,
            bypass: self.paths.bypasses(),
            forwards: self.paths.bypasses(),
            loopback: self.loopback || self.errand.is_test(),
            send_reset: self.resets[Side::Send as usize].is_set(),
            receive_reset: self.resets[Side::Receive as usize].is_set(),
            ..Default::default()
        };
        // Only a change is written: the gateware may just have stopped forwarding.
        if core::mem::replace(&mut self.ports, ports) != ports {
            self.card.set_ports(ports);
        }
        self.card.show_state(LinkState {
            keepalive_ms: self.period_ms(),
            second_port: mode,
            looped: self.paths.is_looped(),
            malformed: self.malformed,
            crowded_out: self.crowded_out,
        });
    }
}

#[cfg(test)]
mod tests;
