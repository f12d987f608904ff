//! Reliable connections, and the requests that the card holds for each.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use tidewire_spec::commands::{Command, NewConnection, Refusal};
use tidewire_spec::record::Record;
use tidewire_spec::registers::HostRegister;
use tidewire_spec::rings::{self, Descriptor, Doorbell, Operation};

use crate::device::{DOMAIN, Device};
use crate::queue::Queue;
use crate::ring::Ring;
use crate::{
    Completion, Endpoint, Error, Failure, Options, Rejected, Request, Result, Status, Work,
};

/// Within a batch, the card reports after this many requests, and after any of this many bytes.
const REPORT_EVERY: (u16, usize) = (16, 1024);

/// How many requests a connection holds at once: each at most 32,768.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    /// SENDs, WRITEs and READs.
    pub send: usize,
    /// Receives.
    pub receive: usize,
}

impl Default for Depth {
    fn default() -> Self {
        Depth { send: 64, receive: 64 }
    }
}

/// A send ring or a receive ring, with the requests that are on it.
struct WorkRing {
    ring: Ring<Descriptor>,
    requests: VecDeque<Request>,
    /// After the last request.
    tail: u16,
    /// What the card has been told of that.
    announced: u16,
    /// How the oldest request failed, if it was the one that ended the connection.
    culprit: Option<Status>,
}

impl WorkRing {
    fn new(queue: &Queue, slots: usize) -> Result<Self> {
        let ring = Ring::new(&queue.space, slots)?;
        Ok(WorkRing {
            requests: VecDeque::with_capacity(ring.slots),
            ring,
            tail: 0,
            announced: 0,
            culprit: None,
        })
    }

    fn announce(&mut self, device: &Device, doorbell: HostRegister, ring: u16) {
        if std::mem::replace(&mut self.announced, self.tail) != self.tail {
            device.write(doorbell, Doorbell { index: self.tail, ring, arm: false });
        }
    }

    /// How many requests come before the one at `index`, if that is on the ring.
    fn before(&self, index: u16) -> Option<usize> {
        self.requests
            .len()
            .checked_sub(self.tail.wrapping_sub(index).into())
            .filter(|&n| n < self.requests.len())
    }
}

/// The part of a connection that its completion queue needs too.
pub(crate) struct Requests {
    pub index: u16,
    qpn: u32,
    receive_ring: u16,
    sends: WorkRing,
    receives: WorkRing,
    failure: Option<Failure>,
    closing: bool,
}

fn finish(Request { work, buffer, id }: Request, status: Status) -> Completion {
    buffer.take_back();
    Completion {
        id,
        work,
        buffer,
        result: if status == Status::Ok { Ok(()) } else { Err(Failure(status)) },
    }
}

impl Requests {
    /// Ends the requests that `entry` shows to have succeeded. One that failed waits for `flush`.
    pub fn complete(&mut self, entry: rings::Completion, finished: &mut VecDeque<Completion>) {
        let is_receive = entry.queue == rings::Queue::Receive;
        let ring = if is_receive { &mut self.receives } else { &mut self.sends };
        let before = ring.before(entry.index).filter(|_| entry.queue != rings::Queue::Connection);
        let succeeded = before.map_or(0, |before| before + usize::from(entry.status == Status::Ok));
        finished.extend(ring.requests.drain(..succeeded).map(|mut request| {
            if is_receive {
                request.buffer.set_len(request.buffer.capacity().min(entry.length as usize));
            }
            finish(request, Status::Ok)
        }));
        if entry.status != Status::Ok {
            self.failure = Some(Failure(entry.status));
            ring.culprit = before.map(|_| entry.status);
        }
    }

    /// Returns whether this is the first call.
    pub fn begin_closing(&mut self) -> bool {
        !std::mem::replace(&mut self.closing, true)
    }

    /// Destroys it on the card. Returns whether that is certain.
    pub fn release(&self, device: &Device) -> bool {
        device.destroy(Command::DestroyConnection, self.qpn)
            && device.destroy(Command::DestroyReceiveRing, self.receive_ring.into())
    }

    /// Ends every request, once the card has let go of them.
    pub fn flush(&mut self, finished: &mut VecDeque<Completion>) {
        let mut rings = [&mut self.sends, &mut self.receives];
        rings.sort_by_key(|ring| ring.culprit.is_none());
        for WorkRing { requests, culprit, .. } in rings {
            finished.extend(
                requests
                    .drain(..)
                    .map(|request| finish(request, culprit.take().unwrap_or(Status::Flushed))),
            );
        }
    }
}

/// A reliable connection (RC). Dropping it ends its requests, whose completions return their buffers.
pub struct Connection {
    queue: Rc<Queue>,
    requests: Rc<RefCell<Requests>>,
    endpoint: Endpoint,
    connected: bool,
}

impl Connection {
    pub(crate) fn new(queue: &Rc<Queue>, depth: Depth) -> Result<Self> {
        let device = &queue.space.device;
        let (sends, receives) =
            (WorkRing::new(queue, depth.send)?, WorkRing::new(queue, depth.receive)?);
        if queue.room.get() == 0 {
            return Err(Error::Full);
        }
        let receive_ring = device
            .create(Command::CreateReceiveRing, receives.ring.row(), "connections")?
            .object as u16;
        let [low, high] = sends.ring.row().to_words().map(u64::from);
        let new = NewConnection {
            send_ring: high << 32 | low,
            domain: DOMAIN,
            receive_ring,
            send_completions: queue.number,
            receive_completions: queue.number,
        };
        let created = device.create(Command::CreateConnection, new, "connections");
        let created = created.inspect_err(|_| {
            _ = device.destroy(Command::DestroyReceiveRing, receive_ring.into())
        })?;
        let (qpn, psn) = (created.object, created.first_psn);
        let index = (qpn & ((1 << device.sizes.connections) - 1)) as u16;
        let requests = Rc::new(RefCell::new(Requests {
            index,
            qpn,
            receive_ring,
            sends,
            receives,
            failure: None,
            closing: false,
        }));
        queue.take_room()?;
        queue.connections.borrow_mut()[usize::from(index)] = Some(requests.clone());
        Ok(Connection {
            queue: queue.clone(),
            requests,
            endpoint: Endpoint { ip: queue.ip, qpn, psn },
            connected: false,
        })
    }

    /// What the peer needs to connect to this.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Chooses the PSN of its first request, in place of a random one. Call it before connecting.
    pub fn set_first_psn(&mut self, psn: u32) {
        self.endpoint.psn = psn & 0xff_ffff;
    }

    /// Finds the peer by ARP, and opens the connection.
    pub fn connect(&mut self, peer: Endpoint, options: &Options) -> Result<()> {
        let device = &self.queue.space.device;
        device.command(
            Command::Connect,
            options.command(device.sizes, self.endpoint, peer)?,
            |refusal| match refusal {
                Refusal::Unreachable => Error::Unreachable(peer.ip),
                Refusal::NoRoute => Error::NoRoute(peer.ip),
                _ => Error::Invalid("a connection can be connected only once"),
            },
        )?;
        self.connected = true;
        Ok(())
    }

    /// How it has failed, if it has. A peer's bad request fails it too.
    pub fn failure(&self) -> Option<Failure> {
        self.queue.read_all();
        self.requests.borrow().failure
    }

    /// Starts a request.
    pub fn post(&mut self, request: Request) -> Result<(), Rejected> {
        self.push(request).map(|()| self.submit())
    }

    /// Adds a request to a batch, which [`Connection::submit`] starts. Batches cost the card less.
    pub fn push(&mut self, mut request: Request) -> Result<(), Rejected> {
        let state = &mut *self.requests.borrow_mut();
        let ring =
            if request.work == Work::Receive { &mut state.receives } else { &mut state.sends };
        let admitted = match state.failure {
            Some(failure) => Err(Error::Failed(failure)),
            None if !request.buffer.belongs_to(&self.queue.space.device) => {
                Err(Error::Invalid("the buffer belongs to another card"))
            }
            None if !self.connected && request.work != Work::Receive => Err(Error::NotConnected),
            None if ring.requests.len() == ring.ring.slots => Err(Error::Full),
            None => self.queue.take_room(),
        };
        if let Err(error) = admitted {
            return Err(Rejected { error, request });
        }
        if request.work == Work::Receive {
            request.buffer.set_len(request.buffer.capacity());
        }
        let signalled = (ring.tail.wrapping_add(1)).is_multiple_of(REPORT_EVERY.0)
            || request.buffer.len() >= REPORT_EVERY.1;
        ring.ring.write(ring.tail, Descriptor { signalled, ..describe(&request) });
        ring.requests.push_back(request);
        ring.tail = ring.tail.wrapping_add(1);
        Ok(())
    }

    /// Starts the requests that have been pushed.
    pub fn submit(&mut self) {
        let (device, state) = (&self.queue.space.device, &mut *self.requests.borrow_mut());
        let sends = &mut state.sends;
        if state.closing {
            return;
        }
        if sends.announced != sends.tail {
            let last = sends.tail.wrapping_sub(1);
            sends.ring.write(last, Descriptor { signalled: true, ..sends.ring.read(last) });
        }
        state.receives.announce(device, HostRegister::ReceiveDoorbell, state.receive_ring);
        sends.announce(device, HostRegister::SendDoorbell, state.index);
    }
}

fn describe(request: &Request) -> Descriptor {
    let buffer = request.buffer.lend();
    let (operation, remote) = match request.work {
        Work::Send | Work::Receive => return Descriptor { operation: Operation::Send, ..buffer },
        Work::Write(remote) => (Operation::Write, remote),
        Work::Read(remote) => (Operation::Read, remote),
    };
    Descriptor { operation, rkey: remote.key, remote_address: remote.address, ..buffer }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.queue.close(&self.requests);
    }
}
