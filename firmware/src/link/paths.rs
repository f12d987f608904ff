//! Chooses how the two ports are used: which is active, and whether frames pass between them.

use tidewire_spec::link::{EventCode, PortId, SecondPort};
use tidewire_spec::record::Bits;

use super::{Card, PATIENCE};

const MAIN: u8 = bit(PortId::Main);
const SECOND: u8 = bit(PortId::Second);
/// The last [`PATIENCE`] rounds of a history, and the last two.
const LATELY: u8 = (1 << PATIENCE) - 1;
const TWICE: u8 = 0b11;

/// A port's bit in a set of ports.
pub const fn bit(port: PortId) -> u8 {
    1 << port as u8
}

/// What is known of the path behind each port.
#[derive(Default)]
pub struct Paths {
    pub mode: SecondPort,
    pub active: PortId,
    /// The ports that have a carrier.
    up: u8,
    /// In this round: the ports whose asks have been answered, and those by which frames come in.
    pub answered: u8,
    pub heard: u8,
    /// Histories, with the last round lowest: each path worked both ways, and the main port had a carrier.
    worked: [u8; 2],
    steady: u8,
    /// The rounds for which it will still not forward, unless it hears itself again.
    looped: u8,
}

impl Paths {
    pub fn set_mode(&mut self, mode: SecondPort, card: &mut impl Card) {
        (self.mode, self.looped) = (mode, 0);
        self.choose(card);
    }

    /// Takes the set of ports that have a carrier. Returns whether that has changed.
    pub fn set_carriers(&mut self, up: u8, card: &mut impl Card) -> bool {
        let changed = core::mem::replace(&mut self.up, up) ^ up;
        for port in [PortId::Main, PortId::Second] {
            if changed & bit(port) != 0 {
                let code =
                    if up & bit(port) != 0 { EventCode::PortUp } else { EventCode::PortDown };
                card.log(code, 0, port as u16);
                self.worked[port as usize] = 0;
            }
        }
        if up & MAIN == 0 {
            self.steady = 0;
        }
        self.choose(card);
        changed != 0
    }

    /// One of the card's own frames has come back to it.
    pub fn hear_self(&mut self, card: &mut impl Card) {
        if self.mode == SecondPort::Bypass
            && core::mem::replace(&mut self.looped, 1 + PATIENCE) == 0
        {
            card.log(EventCode::LoopFound, 0, 0);
        }
    }

    pub fn is_looped(&self) -> bool {
        self.looped > 0
    }

    /// A card that breaks a loop uses its main port alone, or every frame to or from it would come twice.
    pub fn bypasses(&self) -> bool {
        self.mode == SecondPort::Bypass && !self.is_looped()
    }

    /// The ports with a carrier by which frames can leave: with `standby`, also one that is on standby.
    pub fn usable(&self, standby: bool) -> u8 {
        let both = self.bypasses() || (standby && self.mode == SecondPort::Reserve);
        self.up & if both { MAIN | SECOND } else { bit(self.active) }
    }

    /// The ports by which to ask. Answers to the standby port reach every node, so it is tried only at need.
    pub fn to_ask(&self) -> u8 {
        self.usable(self.active == PortId::Second || self.worked[0] & 1 == 0)
    }

    /// The port by which a neighbour is reached, if it has answered the asks on `ports`.
    pub fn port_of(&self, ports: u8) -> PortId {
        if self.bypasses() { PortId::from_bits((ports == SECOND).into()) } else { self.active }
    }

    /// Judges the paths by the keepalive period that has ended.
    pub fn end_round(&mut self, card: &mut impl Card) {
        let worked = core::mem::take(&mut self.answered) & core::mem::take(&mut self.heard);
        for (port, history) in self.worked.iter_mut().enumerate() {
            *history = *history << 1 | worked >> port & 1;
        }
        self.steady = self.steady << 1 | self.up & MAIN;
        if self.looped == 1 {
            card.log(EventCode::LoopGone, 0, 0);
        }
        self.looped = self.looped.saturating_sub(1);
        self.choose(card);
    }

    /// Silence alone moves nothing, as there may be nobody to answer: the other path must be better.
    fn choose(&mut self, card: &mut impl Card) {
        let [main, second] = self.worked.map(|history| history & LATELY);
        let wants_second = match (self.up, self.active) {
            _ if self.mode != SecondPort::Reserve => false,
            (0, active) => active == PortId::Second,
            (MAIN, _) => false,
            (SECOND, _) => true,
            (_, PortId::Main) => main == 0 && second & TWICE == TWICE,
            (_, PortId::Second) => {
                !(self.steady & LATELY == LATELY && (main == LATELY || second == 0))
            }
        };
        let active = PortId::from_bits(wants_second.into());
        if core::mem::replace(&mut self.active, active) != active {
            card.log(EventCode::ActivePort, 0, active as u16);
        }
    }
}
