//! The standard connection manager, active and passive, as `librdmacm` uses it.
//!
//! Only an exchange in progress takes a slot here. An open connection is just its [`Peer`], and its
//! own ID holds its queue pair number, so a repeated message can be answered without remembering it.

mod mad;

use mad::*;
pub use mad::{FRAME_BYTES, Host, Message};
use tidewire_spec::commands::{Connect, Event, EventKind, Refusal};
use tidewire_spec::headers::DEFAULT_PKEY;
use tidewire_spec::record::Bits;
use tidewire_spec::rings::PAST_ATOMICS;
use tidewire_spec::tables::Mtu;

use crate::objects::{Objects, Peer, Tables};

const EXCHANGES: usize = 6;
/// The rest of an ID differs from dial to dial, so that a second try is not taken for a repeat.
const QPN_MASK: u32 = 0xff_ffff;
const LISTENERS: usize = 8;
/// A message is sent so often, so far apart. The host has as long to decide on a request.
const ATTEMPTS: u8 = 16;
const INTERVAL_US: u64 = 1 << 19;
/// How long a peer is told to wait for us: 4.096 µs × 2^this.
const PEER_TIMEOUT: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Free,
    /// A request that the host has not heard of, and one that it has.
    Asked,
    Offered,
    /// Our request, reply or DREQ, which is sent until it is answered.
    Dialling,
    Replying,
    Leaving,
    /// Our rejection, which answers any repeat of its request.
    Refusing,
    /// How a dial has ended, until the host has heard.
    Ended(EventKind),
}

#[derive(Clone, Copy)]
struct Exchange {
    state: State,
    message: Message,
    terms: Connect,
    /// What the peer calls the connection.
    peer_id: u32,
    attempts: u8,
    due_us: u64,
}

impl Exchange {
    fn start(&mut self, state: State) {
        (self.state, self.attempts, self.due_us) = (state, 0, 0);
    }

    fn is_undecided(&self) -> bool {
        matches!(self.state, State::Asked | State::Offered)
    }

    fn refuse(&mut self, reason: u32, private: &[u8]) {
        self.message.rewrite(reject::KIND, [0, self.peer_id]);
        self.message.set(&[(reject::REASON, reason)]);
        self.message.put(reject::PRIVATE, private);
        self.start(State::Refusing);
    }
}

/// The exchanges in progress, and the ports that the host listens on.
pub struct Manager {
    exchanges: [Exchange; EXCHANGES],
    ports: [u16; LISTENERS],
    /// Numbers requests and transactions.
    serial: u32,
    /// Only so many exchanges, from the first, may be in progress. An idle turn looks at none.
    used: usize,
}

/// The READs that we may have outstanding when the peer has these resources.
fn reads_within(terms: &Connect, resources: u32) -> u8 {
    terms.max_reads.min(resources as u8).max(1)
}

/// A card's GUID is its MAC address as an EUI-64.
fn guid(Host { mac, .. }: Host) -> [u8; 8] {
    [mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]]
}

impl Manager {
    /// No exchange and no listener. `seed` differs at each boot.
    #[inline(never)]
    pub fn new(seed: u32) -> Self {
        let free = Exchange {
            state: State::Free,
            message: Message::EMPTY,
            terms: Connect::default(),
            peer_id: 0,
            attempts: 0,
            due_us: 0,
        };
        Manager { exchanges: [free; _], ports: [0; LISTENERS], serial: seed, used: 0 }
    }

    /// Forgets the host's listeners, and the exchanges that wait for it.
    pub fn reset(&mut self) {
        self.ports = [0; LISTENERS];
        self.exchanges
            .iter_mut()
            .filter(|exchange| exchange.state != State::Leaving)
            .for_each(|exchange| exchange.state = State::Free);
    }

    /// A slot that is free, or else one that only repeats itself as a courtesy.
    fn vacancy(&mut self) -> Option<&mut Exchange> {
        self.serial = self.serial.wrapping_add(1);
        let find = |state| self.exchanges.iter().position(|exchange| exchange.state == state);
        let index = [State::Free, State::Refusing, State::Leaving].into_iter().find_map(find)?;
        self.used = self.used.max(index + 1);
        let exchange = &mut self.exchanges[index];
        exchange.terms = Connect { service: self.serial, ..Default::default() };
        exchange.message.set(&[(TRANSACTION[0], 0), (TRANSACTION[1], self.serial)]);
        Some(exchange)
    }

    fn find(&mut self, wanted: impl Fn(&Exchange) -> bool) -> Option<&mut Exchange> {
        self.exchanges.iter_mut().find(|exchange| exchange.state != State::Free && wanted(exchange))
    }

    /// Reports requests for `port` from now on.
    pub fn listen(&mut self, port: u16) -> Result<(), Refusal> {
        match port {
            0 => Err(Refusal::Invalid),
            _ if self.ports.contains(&port) => Err(Refusal::InUse),
            _ => self
                .ports
                .iter_mut()
                .find(|free| **free == 0)
                .map(|free| *free = port)
                .ok_or(Refusal::Exhausted),
        }
    }

    /// Stops that, and rejects the requests that wait.
    pub fn unlisten(&mut self, port: u16) {
        self.ports.iter_mut().filter(|known| **known == port).for_each(|known| *known = 0);
        while let Some(exchange) = self.find(|exchange| {
            exchange.state == State::Asked && exchange.message.get(request::PORT) == port.into()
        }) {
            exchange.refuse(reject::NO_LISTENER, &[]);
        }
    }

    /// Asks `peer` for a connection to the port `terms.service`.
    pub fn dial(
        &mut self,
        terms: &Connect,
        [own, peer]: [Host; 2],
        private: &[u8],
    ) -> Result<(), Refusal> {
        use request::*;
        let id = terms.qpn | self.serial << 24;
        let exchange = self.vacancy().ok_or(Refusal::Exhausted)?;
        let message = &mut exchange.message;
        message.peer = peer;
        message.rewrite(KIND, [id, 0]);
        message.set(&[
            (PORT_SPACE, TCP_PORTS),
            (PORT, terms.service),
            (QPN, terms.qpn),
            (RESPONDER_RESOURCES, PAST_ATOMICS as u32),
            (INITIATOR_DEPTH, terms.max_reads.into()),
            (RECEIVER_TIMEOUT, PEER_TIMEOUT),
            (PSN, terms.first_psn),
            (SENDER_TIMEOUT, PEER_TIMEOUT),
            (RETRIES, terms.retries.into()),
            (PKEY, DEFAULT_PKEY.into()),
            (MTU, terms.mtu as u32 + 1),
            (RNR_RETRIES, terms.rnr_retries.into()),
            (MANAGER_RETRIES, u32::from(ATTEMPTS) - 1),
            (LIDS, u32::MAX),
            (TOS, terms.tos.into()),
            (TTL, terms.ttl.into()),
            (ACK_TIMEOUT, terms.timeout.into()),
            (IP_VERSION, 4),
            (SOURCE_PORT, terms.qpn | 0x8000),
        ]);
        for (end, ip) in [own.ip, peer.ip].into_iter().enumerate() {
            message.set(&[(GIDS[end][0], u32::MAX), (GIDS[end][1], ip), (ADDRESSES[end], ip)]);
        }
        message.put(GUID, &guid(own));
        message.put(PRIVATE, private);
        exchange.terms = *terms;
        exchange.start(State::Dialling);
        Ok(())
    }

    /// Opens the connection that the request numbered `terms.service` asks for, on the peer's terms.
    pub fn accept<T: Tables>(
        &mut self,
        objects: &mut Objects<T>,
        terms: &Connect,
        own: Host,
        private: &[u8],
    ) -> Result<(), Refusal> {
        let exchange = self.offered(terms.service)?;
        let (message, asked) = (&mut exchange.message, &mut exchange.terms);
        let field = |field| message.get(field) as u8;
        let max_reads = reads_within(terms, message.get(request::RESPONDER_RESOURCES));
        let (resources, depth) = (
            field(request::INITIATOR_DEPTH).min(PAST_ATOMICS as u8),
            terms.max_reads.min(field(request::RESPONDER_RESOURCES)),
        );
        let agreed = Connect {
            mtu: asked.mtu,
            peer_ip: message.peer.ip,
            peer_qpn: message.get(request::QPN),
            first_psn: message.get(request::PSN),
            peer_psn: terms.first_psn,
            rnr_retries: field(request::RNR_RETRIES),
            max_reads,
            ..*terms
        };
        objects.connect(&agreed, message.peer.mac, Some([terms.qpn, exchange.peer_id]))?;
        *asked = agreed;
        message.rewrite(reply::KIND, [terms.qpn, exchange.peer_id]);
        message.set(&[
            (reply::QPN, terms.qpn),
            (reply::PSN, terms.first_psn),
            (reply::RESPONDER_RESOURCES, resources.into()),
            (reply::INITIATOR_DEPTH, depth.into()),
            (reply::RNR_RETRIES, terms.rnr_retries.into()),
        ]);
        message.put(reply::GUID, &guid(own));
        message.put(reply::PRIVATE, private);
        exchange.start(State::Replying);
        Ok(())
    }

    /// Rejects the request with this number.
    pub fn reject(&mut self, number: u32, private: &[u8]) -> Result<(), Refusal> {
        self.offered(number).map(|exchange| exchange.refuse(reject::BY_APPLICATION, private))
    }

    fn offered(&mut self, number: u32) -> Result<&mut Exchange, Refusal> {
        self.find(|exchange| exchange.state == State::Offered && exchange.terms.service == number)
            .ok_or(Refusal::Lapsed)
    }

    /// Ends a connection's exchanges. If it is open to `peer`, that is told.
    pub fn leave(&mut self, qpn: u32, peer: Option<Peer>) {
        while let Some(exchange) = self.find(|exchange| exchange.terms.qpn == qpn) {
            exchange.state = State::Free;
        }
        if let Some(Peer { ip, mac, id, qpn: peer_qpn, own_id_top }) = peer
            && let Some(exchange) = self.vacancy()
        {
            (exchange.message.peer, exchange.peer_id) = (Host { ip, mac }, id);
            exchange.message.rewrite(leave::KIND, [qpn | u32::from(own_id_top) << 24, id]);
            exchange.message.set(&[(leave::RECEIVER_QPN, peer_qpn)]);
            exchange.start(State::Leaving);
        }
    }

    /// Ends every connection to a machine that says that it is closing, and so needs no telling.
    pub fn abandon<T: Tables>(&mut self, objects: &mut Objects<T>, host: Host) {
        let mut after = 0;
        while let Some((row, qpn)) =
            objects.find_peer(after, |peer| peer.ip == host.ip && peer.mac == host.mac)
        {
            self.leave(qpn, None);
            _ = objects.close(qpn);
            after = row;
        }
    }

    /// Takes a message. Returns whether it has been turned into an answer, which is to be sent once.
    pub fn receive<T: Tables>(
        &mut self,
        objects: &mut Objects<T>,
        message: &mut Message,
        now_us: u64,
    ) -> bool {
        let [kind, theirs, ours] =
            [ATTRIBUTE, SENDER_ID, RECEIVER_ID].map(|field| message.get(field));
        let ip = message.peer.ip;
        if kind == request::KIND {
            return self.requested(objects, message, now_us);
        }
        let qpn = ours & QPN_MASK;
        let is_open = objects.peer(qpn).is_some_and(|peer| peer.ip == ip && peer.id == theirs);
        let exchange = self.find(|exchange| {
            let dialled =
                exchange.state == State::Dialling && exchange.message.get(SENDER_ID) == ours;
            exchange.message.peer.ip == ip
                && (dialled
                    || (exchange.peer_id == theirs
                        && !matches!(exchange.state, State::Dialling | State::Ended(_))))
        });
        match (kind, exchange) {
            (reply::KIND, Some(exchange @ Exchange { state: State::Dialling, .. })) => {
                let terms = Connect {
                    peer_qpn: message.get(reply::QPN),
                    first_psn: message.get(reply::PSN),
                    peer_psn: exchange.terms.first_psn,
                    rnr_retries: message.get(reply::RNR_RETRIES) as u8,
                    max_reads: reads_within(
                        &exchange.terms,
                        message.get(reply::RESPONDER_RESOURCES),
                    ),
                    ..exchange.terms
                };
                let opened =
                    objects.connect(&terms, exchange.message.peer.mac, Some([ours, theirs]));
                exchange.message.bytes = message.bytes;
                exchange.state =
                    opened.map_or(State::Free, |()| State::Ended(EventKind::Established));
                message.rewrite(READY, [ours, theirs]);
                return opened.is_ok();
            }
            (reply::KIND, _) if is_open => message.rewrite(READY, [ours, theirs]),
            (reply::KIND, _) => {
                message.rewrite(reject::KIND, [ours, theirs]);
                message.set(&[(reject::MESSAGE, 1), (reject::REASON, reject::UNKNOWN_ID)]);
            }
            (reject::KIND, Some(exchange @ Exchange { state: State::Dialling, .. })) => {
                (exchange.message.bytes, exchange.state) =
                    (message.bytes, State::Ended(EventKind::Rejected));
            }
            (patience::KIND, Some(exchange @ Exchange { state: State::Dialling, .. })) => {
                exchange.attempts = 1
            }
            (READY | reject::KIND | leave::KIND | LEFT, exchange) => {
                let ends = |exchange: &&mut Exchange| {
                    exchange.state != State::Dialling
                        && (kind != READY || exchange.state == State::Replying)
                };
                exchange.into_iter().filter(ends).for_each(|exchange| exchange.state = State::Free);
                if is_open && kind != READY {
                    _ = objects.close(qpn);
                }
                message.rewrite(LEFT, [ours, theirs]);
            }
            _ => {}
        }
        kind == reply::KIND || kind == leave::KIND
    }

    fn requested<T: Tables>(
        &mut self,
        objects: &mut Objects<T>,
        message: &mut Message,
        now_us: u64,
    ) -> bool {
        use request::*;
        let (ip, id, qpn) = (message.peer.ip, message.get(SENDER_ID), message.get(QPN));
        if let Some(exchange) = self.find(|exchange| {
            exchange.message.peer.ip == ip
                && exchange.peer_id == id
                && exchange.state != State::Dialling
        }) {
            if exchange.is_undecided() {
                message.rewrite(patience::KIND, [0, id]);
                message.set(&[(patience::TIMEOUT, PEER_TIMEOUT)]);
            } else {
                message.bytes = exchange.message.bytes;
            }
            return exchange.is_undecided()
                || matches!(exchange.state, State::Replying | State::Refusing);
        }
        // A queue pair has one connection. If it asks for another, its machine has started afresh.
        if let Some((_, own)) = objects.find_peer(0, |peer| peer.ip == ip && peer.qpn == qpn) {
            if objects.peer(own).is_some_and(|peer| peer.id == id) {
                return false;
            }
            self.leave(own, None);
            _ = objects.close(own);
        }

        let (port, mtu) = (message.get(PORT) as u16, message.get(MTU).wrapping_sub(1));
        let listening = message.get(SERVICE_TOP) == 0
            && message.get(PORT_SPACE) == TCP_PORTS
            && port != 0
            && self.ports.contains(&port);
        let reasons = [
            (!listening, reject::NO_LISTENER),
            (message.get(TRANSPORT) != 0, reject::WRONG_TRANSPORT),
            (mtu > Mtu::Bytes4096 as u32, reject::WRONG_MTU),
        ];
        if let Some((_, reason)) = reasons.into_iter().find(|&(applies, _)| applies) {
            message.rewrite(reject::KIND, [0, id]);
            message.set(&[(reject::REASON, reason)]);
            return true;
        }
        // With no slot free the request is dropped, and the peer asks again.
        if let Some(exchange) = self.vacancy() {
            (exchange.message, exchange.peer_id, exchange.terms.mtu) =
                (*message, id, Mtu::from_bits(mtu.into()));
            (exchange.state, exchange.due_us) =
                (State::Asked, now_us + 8 * u64::from(ATTEMPTS) * INTERVAL_US);
        }
        false
    }

    /// Returns a message that is due, and gives up on those that have been sent often enough.
    pub fn poll<T: Tables>(&mut self, objects: &mut Objects<T>, now_us: u64) -> Option<&Message> {
        while self.exchanges[..self.used].last().is_some_and(|last| last.state == State::Free) {
            self.used -= 1;
        }
        for exchange in
            self.exchanges[..self.used].iter_mut().filter(|exchange| exchange.due_us <= now_us)
        {
            let spent =
                exchange.attempts == if exchange.state == State::Refusing { 1 } else { ATTEMPTS };
            exchange.state = match exchange.state {
                State::Free | State::Ended(_) => continue,
                State::Asked | State::Offered => State::Free,
                _ if !spent => {
                    let wait = if exchange.state == State::Refusing {
                        u64::from(ATTEMPTS) * INTERVAL_US
                    } else {
                        INTERVAL_US
                    };
                    (exchange.attempts, exchange.due_us) = (exchange.attempts + 1, now_us + wait);
                    return Some(&exchange.message);
                }
                State::Dialling => State::Ended(EventKind::Unanswered),
                State::Replying => {
                    objects.close(exchange.terms.qpn).map_or(State::Free, |_| State::Free)
                }
                State::Leaving | State::Refusing => State::Free,
            };
        }
        None
    }

    /// When `poll` next has something to do.
    pub fn deadline_us(&self) -> u64 {
        let timed = self.exchanges[..self.used]
            .iter()
            .filter(|exchange| !matches!(exchange.state, State::Free | State::Ended(_)));
        timed.map(|exchange| exchange.due_us).min().unwrap_or(u64::MAX)
    }

    /// Whether `next_event` would return one.
    pub fn has_event(&self) -> bool {
        self.exchanges[..self.used]
            .iter()
            .any(|exchange| matches!(exchange.state, State::Asked | State::Ended(_)))
    }

    /// What the host must hear, and its private data.
    pub fn next_event(&mut self) -> Option<(Event, &[u8])> {
        let Exchange { state, message, terms, .. } =
            self.find(|exchange| matches!(exchange.state, State::Asked | State::Ended(_)))?;
        let (kind, object, private) = match core::mem::replace(state, State::Free) {
            State::Ended(EventKind::Established) => {
                (EventKind::Established, terms.qpn, reply::PRIVATE)
            }
            State::Ended(kind) => (kind, terms.qpn, reject::PRIVATE),
            _ => {
                *state = State::Offered;
                (EventKind::Request, terms.service, request::PRIVATE)
            }
        };
        let [port, reason] = [request::PORT, reject::REASON].map(|field| message.get(field) as u16);
        Some((
            Event { kind, mtu: terms.mtu, port, object, ip: message.peer.ip, reason },
            &message.bytes[private..],
        ))
    }
}
