//! Receive rings: a connection's own, or one that several share.

use std::cell::RefCell;
use std::rc::Rc;

use tidewire_spec::commands::Command;
use tidewire_spec::registers::HostRegister;
use tidewire_spec::rings;

use crate::queue::Queue;
use crate::work_ring::WorkRing;
use crate::{Completion, Error, Received, Rejected, Request, Result, Status, Work};

/// A receive ring on the card. When its last user lets go, its requests are flushed.
pub(crate) struct Receives {
    queue: Rc<Queue>,
    pub number: u16,
    ring: RefCell<WorkRing>,
    /// The connection whose own it is, or zero.
    pub qpn: std::cell::Cell<u32>,
}

impl Receives {
    pub fn new(queue: &Rc<Queue>, slots: usize) -> Result<Rc<Self>> {
        let ring = WorkRing::new(&queue.space, slots, rings::LIST_PIECES)?;
        let number = queue
            .space
            .device
            .create(Command::CreateReceiveRing, ring.ring.row(), "connections")?
            .object as u16;
        Ok(Rc::new(Receives {
            queue: queue.clone(),
            number,
            ring: RefCell::new(ring),
            qpn: 0.into(),
        }))
    }

    pub fn push(&self, mut request: Request) -> Result<(), Rejected> {
        let mut ring = self.ring.borrow_mut();
        let is_receive = (request.work == Work::Receive)
            .then_some(())
            .ok_or(Error::Invalid("only receives go on a receive queue"));
        match is_receive
            .and_then(|()| ring.lend(&mut request))
            .and_then(|local| self.queue.take_room(1).map(|()| local))
        {
            Ok(local) => ring.push(local, Some(request)),
            Err(error) => return Err(Rejected { error, request: Box::new(request) }),
        }
        Ok(())
    }

    pub fn slots(&self) -> usize {
        self.ring.borrow().ring.slots
    }

    pub fn submit(&self) {
        self.ring.borrow_mut().announce(
            HostRegister::ReceiveDoorbell,
            rings::Doorbell { ring: self.number, ..Default::default() },
        );
    }

    /// Ends the request that `entry` names. Connections that share the ring may finish out of turn.
    pub fn complete(
        &self,
        entry: rings::Completion,
        qpn: u32,
        datagram: bool,
    ) -> Option<Completion> {
        let mut ring = self.ring.borrow_mut();
        let before = ring.before(entry.index)?;
        let request = ring.requests[before].take()?;
        while ring.requests.pop_front_if(|slot| slot.is_none()).is_some() {}
        let status = match entry.status {
            Status::Ok if entry.oversize => Status::LocalLength,
            Status::Closed => Status::Flushed,
            status => status,
        };
        let received = Received {
            length: entry.length as usize,
            immediate: entry.has_immediate.then_some(entry.immediate),
            written: entry.written,
            solicited: entry.solicited,
            source_qpn: datagram.then_some(entry.source_qpn),
        };
        Some(request.finish(qpn, status, (status == Status::Ok).then_some(received)))
    }
}

impl Drop for Receives {
    fn drop(&mut self) {
        let requests = std::mem::take(&mut self.ring.get_mut().requests);
        if self.queue.space.device.destroy(Command::DestroyReceiveRing, self.number.into()) {
            self.queue.deliver(
                requests
                    .into_iter()
                    .flatten()
                    .map(|request| request.finish(self.qpn.get(), Status::Flushed, None)),
            );
        } else {
            std::mem::forget(requests);
        }
    }
}

/// Receive buffers that any of several connections may fill. Its requests end in the queue that made it.
pub struct SharedReceives(pub(crate) Rc<Receives>);

impl SharedReceives {
    /// Adds a receive request.
    pub fn post(&self, request: Request) -> Result<(), Rejected> {
        self.0.push(request).map(|()| self.0.submit())
    }

    pub(crate) fn queue(&self) -> &Rc<Queue> {
        &self.0.queue
    }
}
