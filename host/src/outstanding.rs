//! The requests that the card holds for a connection, from their posting to their completion.

use std::rc::Rc;

use tidewire_spec::rings::{self, Descriptor, PastAtomic};

use crate::error::require;
use crate::flows::Expected;
use crate::queue::Queue;
use crate::receives::Receives;
use crate::ring::Ring;
use crate::work_ring::WorkRing;
use crate::{Error, Failure, Flags, Mtu, Request, Result, State, Status, Work};

/// Within a batch, the card reports after this many requests, and after any of this many bytes.
const REPORT_EVERY: (u16, u32) = (16, 1024);

/// The part of a connection that its completion queue needs too.
pub(crate) struct Requests {
    pub index: u16,
    pub qpn: u32,
    pub state: State,
    /// The longest datagram, if it is for those.
    pub datagram: Option<Mtu>,
    pub sends: WorkRing,
    /// How many of those are inline.
    pub inline: usize,
    /// The batch so far holds a request whose completion must not wait.
    pub owes_report: bool,
    /// How the oldest of the sends failed, if it was the one that ended the connection.
    pub culprit: Option<Status>,
    /// Until it is released.
    pub receives: Option<Rc<Receives>>,
    /// If it has flows.
    pub expected: Option<Expected>,
    pub _past_atomics: Ring<PastAtomic>,
    pub closing: bool,
}

impl Requests {
    /// Ends the requests that `entry` shows to be over. A send that has failed waits for `flush`.
    pub fn complete(&mut self, entry: rings::Completion, queue: &Queue) {
        let failed = entry.status != Status::Ok;
        match (entry.queue, &mut self.expected) {
            (rings::Queue::Receive | rings::Queue::FlowIn, Some(expected)) => {
                expected.receive(entry)
            }
            (rings::Queue::Receive, None) => self.deliver_received(entry, queue),
            (rings::Queue::FlowOut, Some(expected)) => {
                expected.end_outbound(entry.index, entry.status, &queue.space.flows)
            }
            (rings::Queue::Send, _) => {
                let before = self.sends.before(entry.index);
                for _ in 0..before.map_or(0, |before| before + usize::from(!failed)) {
                    match (self.pop_send(queue), &mut self.expected) {
                        (Some(request), Some(expected)) => expected.ack(request),
                        (request, _) => self.deliver_sent(request, Status::Ok, queue),
                    }
                }
                self.culprit = before.filter(|_| failed).map(|_| entry.status);
            }
            _ => {}
        }
        while let Some(request) = self.expected.as_mut().and_then(Expected::next_sent) {
            self.deliver_sent(Some(request), Status::Ok, queue);
        }
        while let Some(entry) = self.expected.as_mut().and_then(Expected::next_received) {
            self.deliver_received(entry, queue);
        }
        if failed && !matches!(self.state, State::Ended(_)) {
            self.state = State::Ended(Failure(if entry.status == Status::Flushed {
                Status::Closed
            } else {
                entry.status
            }));
        }
    }

    /// Takes the oldest request off the send ring. An inline one ends there, and is `None`.
    fn pop_send(&mut self, queue: &Queue) -> Option<Request> {
        let request = self.sends.requests.pop_front()?;
        self.inline -= usize::from(request.is_none());
        queue.give_room(request.is_none().into());
        request
    }

    fn deliver_sent(&self, request: Option<Request>, status: Status, queue: &Queue) {
        queue.deliver(request.map(|request| request.finish(self.qpn, status, None)));
    }

    fn deliver_received(&self, entry: rings::Completion, queue: &Queue) {
        let receives = self.receives.iter();
        queue.deliver(
            receives.filter_map(|ring| ring.complete(entry, self.qpn, self.datagram.is_some())),
        );
    }

    /// Ends every request, once the card has let go of the connection. Returns its receive ring.
    pub fn flush(&mut self, queue: &Queue) -> Option<Rc<Receives>> {
        let (mut expected, pool) = (self.expected.take().unwrap_or_default(), &queue.space.flows);
        while let Some(request) = expected.abandon_acked() {
            let cause = expected.abandon(&request, pool);
            self.deliver_sent(Some(request), cause.unwrap_or(Status::Flushed), queue);
        }
        while !self.sends.requests.is_empty() {
            let request = self.pop_send(queue);
            let on_flow = request.as_ref().and_then(|request| expected.abandon(request, pool));
            let cause = self.culprit.take().or(on_flow);
            self.deliver_sent(request, cause.unwrap_or(Status::Flushed), queue);
        }
        expected.abandon_receives().for_each(|entry| self.deliver_received(entry, queue));
        self.receives.take()
    }

    /// Whether it can take such a request now.
    pub fn admit(&self, work: Work, flags: Flags, length: usize) -> Result<()> {
        match self.state {
            State::Ended(failure) => return Err(Error::Failed(failure)),
            _ if work == Work::Receive => return Ok(()),
            State::New | State::Dialling => return Err(Error::NotConnected),
            State::Ready => {}
        }
        let last_lap = self.sends.tail.wrapping_sub(self.sends.ring.slots as u16);
        if self.expected.as_ref().is_some_and(|expected| expected.needs_slot(last_lap)) {
            return Err(Error::Full);
        }
        require(
            matches!(work, Work::SendTo(_)) == self.datagram.is_some(),
            "datagrams, and only they, are sent with SendTo",
        )?;
        require(
            self.datagram.is_none_or(|mtu| length <= mtu.bytes()),
            "a datagram is at most the MTU",
        )?;
        require(
            flags.immediate.is_none()
                || matches!(work, Work::Send | Work::SendTo(_) | Work::Write(_)),
            "only a SEND or a WRITE has an immediate",
        )?;
        require(
            work != Work::Expected || (self.expected.is_some() && length > 0),
            "an expected message needs a connection with a job key, and at least one byte",
        )?;
        require(
            length == 8 || !matches!(work, Work::CompareSwap { .. } | Work::FetchAdd(..)),
            "an atomic needs a buffer of 8 bytes",
        )
    }

    /// Adds a request, or with none an inline one, to the batch.
    pub fn push_send(
        &mut self,
        work: Work,
        flags: Flags,
        local: Descriptor,
        request: Option<Request>,
    ) {
        self.inline += usize::from(request.is_none());
        let interval = REPORT_EVERY.0.min(self.sends.ring.slots as u16 / 2);
        let signalled = self.sends.tail.wrapping_add(1).is_multiple_of(interval)
            || (local.length >= REPORT_EVERY.1 && !flags.unsignalled);
        self.owes_report = !signalled && (self.owes_report || !flags.unsignalled);
        self.sends.push(Descriptor { signalled, ..work.describe(flags, local) }, request);
    }
}
