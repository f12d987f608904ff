//! The frames: what each that arrives means, and which to send next.

use tidewire_spec::headers::mac_octets;
use tidewire_spec::link::*;
use tidewire_spec::registers::{LINK_GROUP, PORT_GROUPS};

use super::paths::bit;
use super::{Card, Link, Timer};
use crate::manager::Host;

/// The bit of a MAC address that marks it as locally administered, and the one beside it.
const LOCAL: u64 = 2 << 40;
const STANDBY: u64 = 4 << 40;

/// Takes the lowest port out of a set.
fn take_port(ports: &mut u8) -> Option<PortId> {
    let port = [PortId::Main, PortId::Second].into_iter().find(|&port| *ports & bit(port) != 0)?;
    *ports &= !bit(port);
    Some(port)
}

impl<C: Card> Link<C> {
    /// Takes a frame of our EtherType. Returns its sender, if that says that it is closing.
    pub fn receive(&mut self, frame: &[u8], now_us: u64) -> Option<Host> {
        let Some(message) = Message::parse(frame) else {
            self.malformed = self.malformed.wrapping_add(1);
            return None;
        };
        if message.sender == self.mac {
            self.errand.hear_self(&message);
            return None;
        }
        let is_ours = self.mac != 0 && (message.receiver == 0 || message.receiver == self.mac);
        if !is_ours || message.kind == MessageKind::Test {
            return None;
        }
        let Some((slot, node)) = self.map.hear(&message, self.paths.active) else {
            self.crowded_out = self.crowded_out.wrapping_add(1);
            return None;
        };
        if message.kind == MessageKind::Answer {
            node.has_answered();
            node.acknowledged |= message.sequence == self.sequence;
            if message.ports != 0 {
                node.port = self.paths.port_of(message.ports);
            }
            node.publish(slot, &mut self.card);
            self.paths.answered |= message.ports;
            // An answer to the group may have come by either port. The gateware says which.
            self.paths.heard |= if message.standby { 0 } else { message.ports };
            return None;
        }

        (node.owed, node.ports, node.standby) =
            (true, node.ports | message.ports, node.standby | message.standby);
        let is_news = message.kind == MessageKind::Signal && node.takes_signal(message.sequence);
        node.publish(slot, &mut self.card);
        if self.answers.0 > now_us + u64::from(1_u32 << message.log2_spread_us) {
            self.answers = Timer(now_us + u64::from(self.dice(message.log2_spread_us)));
        }
        if is_news {
            self.card.log(EventCode::SignalReceived, message.ip, message.signal.into());
        }
        (is_news && message.signal == CLOSING)
            .then(|| Host { ip: message.ip, mac: mac_octets(message.sender) })
    }

    /// The next frame to send, if one is due.
    pub fn next_message(&mut self, now_us: u64) -> Option<Message> {
        let plain =
            Message { source: self.mac, sender: self.mac, ip: self.ip, ..Default::default() };
        if let Some(port) = take_port(&mut self.asks) {
            let half_period_us = self.period_ms().max(*KEEPALIVE_MS.start()) * 500;
            let ask = Message {
                kind: MessageKind::Ask,
                ports: bit(port),
                standby: self.is_standby(port),
                log2_spread_us: MAX_LOG2_SPREAD_US.min(half_period_us.ilog2() as u8),
                ..plain
            };
            return Some(self.by_port(port, ask));
        }
        if let Some(port) = take_port(&mut self.group_answer.1) {
            return Some(self.by_port(port, self.group_answer.0));
        }
        if let Some(message) =
            self.errand.take_message(Message { sequence: self.sequence, ..plain })
        {
            return Some(message);
        }
        if now_us < self.answers.0 {
            return None;
        }
        let mut waiting = self.map.nodes().iter_mut().filter(|node| node.owed);
        let node = waiting.next();
        if waiting.next().is_none() {
            self.answers = Timer::default();
        }
        let node = node?;
        node.owed = false;
        let answer = Message {
            kind: MessageKind::Answer,
            destination: node.mac,
            receiver: node.mac,
            sequence: node.last_signal,
            ports: core::mem::take(&mut node.ports),
            standby: core::mem::take(&mut node.standby),
            ..plain
        };
        if answer.standby {
            // A switch takes the asker's own address to its active port. And the ask may have come by
            // this card's standby port, so the answer leaves by both.
            self.group_answer = (answer, self.paths.usable(true));
            return None;
        }
        Some(answer)
    }

    fn is_standby(&self, port: PortId) -> bool {
        self.paths.mode == SecondPort::Reserve && port != self.paths.active
    }

    /// Addresses a message to all, by one port. On standby it has another source, or switches would follow it.
    fn by_port(&self, port: PortId, message: Message) -> Message {
        let source = if self.is_standby(port) { self.mac ^ STANDBY | LOCAL } else { self.mac };
        Message { destination: PORT_GROUPS[port as usize], source, ..message }
    }
}

/// The destination of a frame for `receiver`, which is zero for all.
pub fn destination(receiver: u64) -> u64 {
    if receiver == 0 { LINK_GROUP } else { receiver }
}
