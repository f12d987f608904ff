//! Serves management's requests. One that needs the network becomes an errand, and gets its reply later.

use tidewire_spec::headers::is_group;
use tidewire_spec::link::*;
use tidewire_spec::record::Bits;

use super::exchange::destination;
use super::{Card, Link, PATIENCE, Timer};

/// A signal is sent so often, which outlasts a change of port, and a test as often but faster.
const ATTEMPTS: u8 = 24;
const SIGNAL_INTERVAL_US: u64 = 1 << 15;
const TEST_INTERVAL_US: u64 = 1 << 10;
/// A signal to all is sent at least so often, for the nodes that are not yet in the map.
const BLIND_ATTEMPTS: u8 = 4;
/// Their answers take at most half of the interval.
const LOG2_SPREAD_US: u8 = SIGNAL_INTERVAL_US.ilog2() as u8 - 1;

/// The request in progress.
#[derive(Default)]
pub struct Errand {
    /// Its command is unknown while there is none.
    request: LinkRequest,
    /// Its frames so far, or a discovery's rounds.
    attempts: u8,
    /// When to try again.
    pub(super) retry: Timer,
    pub must_send: bool,
    /// The self-test's frame has come back.
    returned: bool,
}

impl Errand {
    pub fn is_discovery(&self) -> bool {
        self.request.command == LinkCommand::Discover
    }

    pub fn is_test(&self) -> bool {
        self.request.command == LinkCommand::SelfTest
    }

    pub fn end_round(&mut self) {
        self.attempts += u8::from(self.is_discovery());
    }

    pub fn hear_self(&mut self, message: &Message) {
        self.returned |= message.kind == MessageKind::Test;
    }

    /// Makes `plain` into its frame, if that is due.
    pub fn take_message(&mut self, plain: Message) -> Option<Message> {
        let (kind, receiver) = match self.is_test() {
            true => (MessageKind::Test, plain.sender),
            false => (MessageKind::Signal, self.request.mac),
        };
        core::mem::take(&mut self.must_send).then(|| Message {
            kind,
            receiver,
            destination: destination(receiver),
            signal: self.request.choice,
            log2_spread_us: if receiver == 0 { LOG2_SPREAD_US } else { 0 },
            ..plain
        })
    }
}

impl<C: Card> Link<C> {
    /// Takes a request, and abandons any that is in progress.
    pub fn serve(&mut self, request: LinkRequest, now_us: u64) {
        self.errand = Errand { request, ..Default::default() };
        if let Some(outcome) = self.begin(request, now_us) {
            self.finish(outcome, [0; 2]);
        }
    }

    /// Returns how the request has ended, unless it goes on as an errand.
    fn begin(&mut self, request: LinkRequest, now_us: u64) -> Option<Outcome> {
        use LinkCommand::*;
        let LinkRequest { command, choice, ms, mac, .. } = request;
        let (is_valid, needs_ports, needs_address) = match command {
            Unknown => (false, false, false),
            SetKeepalive => (ms == 0 || KEEPALIVE_MS.contains(&ms), false, false),
            SetSecondPort => (choice <= SecondPort::Bypass as u8, choice != 0, false),
            SetLoopback => (choice <= 1, choice != 0, false),
            Reset => (choice <= Side::Receive as u8 && RESET_MS.contains(&ms), true, false),
            Discover => (true, false, true),
            Signal => (choice < SIGNALS && !is_group(mac), false, true),
            SelfTest => (true, true, true),
        };
        let (code, first) = match command {
            _ if !is_valid => return Some(Outcome::Invalid),
            _ if needs_ports && !self.card.ports().has_second => return Some(Outcome::Unsupported),
            _ if needs_address && self.mac == 0 => return Some(Outcome::NoAddress),
            SetKeepalive => {
                (self.keepalive_ms, self.round) = (ms, Timer::default());
                (EventCode::Keepalive, ms)
            }
            SetSecondPort => {
                self.paths.set_mode(SecondPort::from_bits(choice.into()), &mut self.card);
                self.round = Timer::default();
                (EventCode::SecondPort, 0)
            }
            SetLoopback => {
                self.loopback = choice == 1;
                (EventCode::Loopback, 0)
            }
            Reset => {
                self.resets[usize::from(choice)] = Timer(now_us + u64::from(ms * 1000));
                (EventCode::ResetBegun, ms)
            }
            Discover => {
                self.round = Timer::default();
                return None;
            }
            Signal | SelfTest | Unknown => {
                // Zero stands for no signal.
                self.sequence = self.sequence.wrapping_add(1).max(1);
                self.map.nodes().iter_mut().for_each(|node| node.acknowledged = false);
                self.errand.retry = Timer(now_us);
                return None;
            }
        };
        self.card.log(code, first, choice.into());
        Some(Outcome::Done)
    }

    /// Ends the errand, or tries again if it is time.
    pub(super) fn run_errand(&mut self, now_us: u64) {
        let Errand { request, attempts, retry, returned, .. } = self.errand;
        let is_due = retry.0 <= now_us;
        let is_spent = is_due && attempts == ATTEMPTS;
        let outcome = |is_good| if is_good { Outcome::Done } else { Outcome::Unanswered };
        let interval_us = match request.command {
            // One more round than a silent node is given, so that the map ends up true.
            LinkCommand::Discover if attempts > PATIENCE => {
                return self.finish(Outcome::Done, [0; 2]);
            }
            LinkCommand::SelfTest if returned || is_spent => {
                self.card.log(EventCode::SelfTest, 0, returned.into());
                return self.finish(outcome(returned), [0; 2]);
            }
            LinkCommand::SelfTest => TEST_INTERVAL_US,
            LinkCommand::Signal => {
                let counts @ [acknowledged, unanswered] = self.count_acknowledgements(request.mac);
                let has_reached_all = request.mac != 0 || (is_due && attempts >= BLIND_ATTEMPTS);
                if is_spent || (unanswered == 0 && has_reached_all) {
                    let (code, count) = match unanswered {
                        0 => (EventCode::SignalSent, acknowledged),
                        _ => (EventCode::SignalUnanswered, unanswered),
                    };
                    self.card.log(code, count.into(), request.choice.into());
                    return self.finish(outcome(unanswered == 0), counts);
                }
                SIGNAL_INTERVAL_US
            }
            _ => return,
        };
        if is_due {
            let errand = &mut self.errand;
            (errand.attempts, errand.must_send) = (attempts + 1, true);
            errand.retry = Timer(now_us + interval_us);
        }
    }

    /// How many have acknowledged the signal to `receiver`, and how many still have to.
    fn count_acknowledgements(&mut self, receiver: u64) -> [u8; 2] {
        let (mut acknowledged, mut unanswered) = (0, 0);
        for node in self.map.nodes() {
            acknowledged += u8::from(node.acknowledged);
            unanswered += u8::from(!node.acknowledged && node.presence != Presence::Lost);
        }
        [acknowledged, if receiver == 0 { unanswered } else { u8::from(acknowledged == 0) }]
    }

    fn finish(&mut self, outcome: Outcome, [acknowledged, unanswered]: [u8; 2]) {
        let ticket = core::mem::take(&mut self.errand).request.ticket;
        // The caller may look at once.
        self.publish();
        self.card.finish(LinkReply { outcome, acknowledged, unanswered, ticket });
    }
}
