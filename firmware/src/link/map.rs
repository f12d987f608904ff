//! The neighbour map: who is there, and what each is owed.

use tidewire_spec::link::{EventCode, Message, NEIGHBOURS, Neighbour, PortId, Presence};

use super::{Card, PATIENCE};

/// A signal so many or fewer behind a node's last is a late copy. Any other is new, as after its restart.
const STALE_SIGNALS: u32 = 1024;

/// What is kept of one neighbour.
#[derive(Clone, Copy, Default)]
pub struct Node {
    pub mac: u64,
    pub ip: u32,
    pub port: PortId,
    /// As last published, which a new node has not been.
    pub presence: Presence,
    /// The rounds that have begun since any frame came from it, and since an answer did.
    unheard: u8,
    unanswered: u8,
    /// The number of its last signal, or zero.
    pub last_signal: u32,
    /// It has acknowledged the signal that is being sent.
    pub acknowledged: bool,
    /// It waits for an answer, which has these fields.
    pub owed: bool,
    pub ports: u8,
    pub standby: bool,
}

impl Node {
    pub fn has_answered(&mut self) {
        self.unanswered = 0;
    }

    /// Notes a signal's number, and returns whether the signal is new.
    pub fn takes_signal(&mut self, sequence: u32) -> bool {
        let is_new =
            self.last_signal == 0 || self.last_signal.wrapping_sub(sequence) > STALE_SIGNALS;
        if is_new {
            self.last_signal = sequence;
        }
        is_new
    }

    /// Shows it in its slot, and logs any change in how it stands.
    pub fn publish(&mut self, slot: usize, card: &mut impl Card) {
        let (presence, code) = match (self.unheard > PATIENCE, self.unanswered > PATIENCE) {
            (true, _) => (Presence::Lost, EventCode::NeighbourLost),
            (_, true) => (Presence::OneWay, EventCode::NeighbourOneWay),
            _ => (Presence::Alive, EventCode::NeighbourAlive),
        };
        card.show(slot, Neighbour { mac: self.mac, ip: self.ip, port: self.port, presence });
        if core::mem::replace(&mut self.presence, presence) != presence {
            card.log(code, self.ip, self.port as u16);
        }
    }
}

/// The nodes that have been heard. Each keeps its slot until it is lost and another needs that.
#[derive(Default)]
pub struct Map(heapless::Vec<Node, NEIGHBOURS>);

impl Map {
    pub fn nodes(&mut self) -> &mut [Node] {
        &mut self.0
    }

    /// Notes that a message has come. Returns its sender and that one's slot, unless there is no room.
    /// `port` is the best guess for a sender that is new.
    pub fn hear(&mut self, message: &Message, port: PortId) -> Option<(usize, &mut Node)> {
        let nodes = &mut self.0;
        let slot = (nodes.iter().position(|node| node.mac == message.sender))
            .or_else(|| nodes.push(Node::default()).ok().map(|()| nodes.len() - 1))
            .or_else(|| nodes.iter().position(|node| node.presence == Presence::Lost))?;
        let node = &mut nodes[slot];
        if node.mac != message.sender {
            *node = Node { mac: message.sender, port, ..Node::default() };
        }
        if node.presence == Presence::Lost {
            node.has_answered();
        }
        (node.ip, node.unheard) = (message.ip, 0);
        Some((slot, node))
    }

    /// Ages every node by one keepalive period.
    pub fn end_round(&mut self, card: &mut impl Card) {
        for (slot, node) in self.nodes().iter_mut().enumerate() {
            node.unheard = node.unheard.saturating_add(1);
            node.unanswered = node.unanswered.saturating_add(1);
            if node.unanswered > PATIENCE && node.presence != Presence::Lost {
                node.publish(slot, card);
            }
        }
    }
}
