//! Flows end in any order. This holds a connection's completions back, so that those do not.

use std::collections::VecDeque;

use tidewire_spec::flows::{FLOWS, FlowPsn};
use tidewire_spec::record::Record;
use tidewire_spec::rings::{self, Descriptor};

use super::FlowPool;
use crate::{Request, Status, Work};

/// An expected request's flow, and how that has ended if it has.
type Outbound = (FlowPsn, Option<Status>);

/// The messages of one connection that are on flows, and those that wait behind them.
#[derive(Default)]
pub(crate) struct Expected {
    /// The number of the next grant.
    number: u32,
    /// One for each expected request that has not been returned, oldest first.
    outbound: VecDeque<Outbound>,
    /// The indices on the send ring whose gather lists flows still read, oldest first, with those flows.
    lists: VecDeque<(u16, u8)>,
    /// Requests that have left the send ring, oldest first.
    acked: VecDeque<Request>,
    /// The completions of receives, oldest first, each with whether its flow is still under way.
    inbound: VecDeque<(rings::Completion, bool)>,
}

impl Expected {
    /// Makes room, so that posting and polling need not.
    pub fn new(sends: usize, receives: usize) -> Self {
        Expected {
            number: 0,
            outbound: VecDeque::with_capacity(sends.max(FLOWS)),
            lists: VecDeque::with_capacity(FLOWS),
            acked: VecDeque::with_capacity(sends),
            inbound: VecDeque::with_capacity(receives),
        }
    }

    /// Puts the next request, which has `index` on the send ring, on `flow`. Returns its descriptor.
    pub fn start(&mut self, flow: FlowPsn, index: u16, local: Descriptor) -> Descriptor {
        let after = self.outbound.back().filter(|(_, end)| end.is_none());
        let descriptor = Descriptor {
            rkey: flow.to_words()[0],
            remote_address: self.number.into(),
            operand: after.map_or(0, |(flow, _)| flow.to_words()[0].into()),
            ..local
        };
        self.outbound.push_back((flow, None));
        self.lists.extend(local.listed.then_some((index, flow.flow)));
        self.number = self.number.wrapping_add(1);
        descriptor
    }

    /// Whether a flow still needs the slot at `index`, although its request may have been acked.
    pub fn needs_slot(&self, index: u16) -> bool {
        self.lists.front().is_some_and(|&(oldest, _)| oldest == index)
    }

    /// Takes a request that the peer has acked.
    pub fn ack(&mut self, request: Request) {
        self.acked.push_back(request);
    }

    /// Takes note that the flow with this number has ended. One that has failed stays in use until `flush`.
    pub fn end_outbound(&mut self, number: u16, status: Status, pool: &FlowPool) {
        let mut live = self.outbound.iter_mut().filter(|(_, end)| end.is_none());
        if let Some((flow, end)) = live.find(|(flow, _)| u16::from(flow.flow) == number) {
            *end = Some(status);
            self.lists.retain(|&(_, reader)| reader != flow.flow);
            if status == Status::Ok {
                pool.give(*flow);
            }
        }
    }

    /// The oldest request, if it has succeeded.
    pub fn next_sent(&mut self) -> Option<Request> {
        let outbound = &mut self.outbound;
        self.acked.pop_front_if(|request| {
            request.work != Work::Expected
                || outbound.pop_front_if(|(_, end)| *end == Some(Status::Ok)).is_some()
        })
    }

    /// Takes the completion of a receive, or of its flow.
    pub fn receive(&mut self, entry: rings::Completion) {
        let succeeded = entry.status == Status::Ok;
        if entry.queue == rings::Queue::Receive {
            self.inbound.push_back((entry, entry.on_flow && succeeded));
        } else if let Some((announced, under_way)) =
            self.inbound.iter_mut().find(|(announced, _)| announced.index == entry.index)
        {
            (announced.status, *under_way) = (entry.status, !succeeded);
        }
    }

    /// The oldest receive, if it is over.
    pub fn next_received(&mut self) -> Option<rings::Completion> {
        self.inbound.pop_front_if(|(_, under_way)| !*under_way).map(|(entry, _)| entry)
    }

    /// Once the card has let go of the connection: takes the oldest request that has been acked.
    pub fn abandon_acked(&mut self) -> Option<Request> {
        self.acked.pop_front()
    }

    /// Likewise, for each request in turn: frees its flow, and returns how that has failed, if it has.
    pub fn abandon(&mut self, request: &Request, pool: &FlowPool) -> Option<Status> {
        let (flow, end) = self.outbound.pop_front_if(|_| request.work == Work::Expected)?;
        if end != Some(Status::Ok) {
            pool.give(flow);
        }
        end.filter(|&status| status != Status::Ok)
    }

    /// Likewise: the receives that are left, none of which has succeeded.
    pub fn abandon_receives(self) -> impl Iterator<Item = rings::Completion> {
        self.inbound.into_iter().map(|(entry, _)| match entry.status {
            Status::Ok => rings::Completion { status: Status::Flushed, ..entry },
            _ => entry,
        })
    }
}
