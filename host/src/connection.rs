//! Connections, reliable or for datagrams.

use std::cell::RefCell;
use std::rc::Rc;

use tidewire_spec::commands::{Command, NewConnection, Rate};
use tidewire_spec::registers::HostRegister;
use tidewire_spec::rings::{Doorbell, LIST_PIECES, PAST_ATOMICS};

use crate::device::{DOMAIN, Device};
use crate::error::require;
use crate::flows::Expected;
use crate::outstanding::Requests;
use crate::queue::Queue;
use crate::receives::Receives;
use crate::ring::Ring;
use crate::work_ring::WorkRing;
use crate::{Endpoint, Error, Failure, Flags, Options, Rejected, Request, Result, Status, Work};

/// The completions that a connection may need for itself: its failure, and its end.
pub(crate) const OWN_COMPLETIONS: usize = 2;

/// How many requests a connection holds at once: each at most 32,768.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    /// All but receives.
    pub send: usize,
    /// Receives.
    pub receive: usize,
}

impl Default for Depth {
    fn default() -> Self {
        Depth { send: 64, receive: 64 }
    }
}

/// Where a connection stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It has no peer, but takes receive requests.
    New,
    /// It waits for the peer's connection manager.
    Dialling,
    /// It takes any request.
    Ready,
    /// It takes none, and those that it had have been flushed.
    Ended(Failure),
}

/// One end of a reliable connection (RC), or a queue pair for unreliable datagrams (UD).
///
/// Dropping it ends its requests, whose completions return their buffers.
pub struct Connection {
    queue: Rc<Queue>,
    pub(crate) requests: Rc<RefCell<Requests>>,
    pub(crate) endpoint: Endpoint,
}

impl Connection {
    /// With `datagram`, its options and a Q_Key, it is for those.
    pub(crate) fn new(
        queue: &Rc<Queue>,
        slots: usize,
        receives: Rc<Receives>,
        datagram: Option<(Options, u32)>,
    ) -> Result<Self> {
        let device = &queue.space.device;
        let (sends, past_atomics) = (
            WorkRing::new(&queue.space, slots, LIST_PIECES)?,
            Ring::new(&queue.space, PAST_ATOMICS)?,
        );
        let (Options { mtu, lane, .. }, qkey) = datagram.unwrap_or_default();
        require(lane < 8, "a lane goes up to 7")?;
        let new = NewConnection {
            send_ring: sends.ring.row().to_number(),
            atomic_ring: past_atomics.row().to_number(),
            domain: DOMAIN,
            receive_ring: receives.number,
            send_completions: queue.ring.number,
            receive_completions: queue.ring.number,
            datagram: datagram.is_some(),
            mtu,
            lane,
            qkey,
        };
        queue.take_room(OWN_COMPLETIONS)?;
        let created = device
            .create(Command::CreateConnection, new, "connections")
            .inspect_err(|_| queue.give_room(OWN_COMPLETIONS))?;
        let (qpn, psn) = (created.object, created.first_psn);
        let index = device.row_of(qpn);
        if Rc::strong_count(&receives) == 1 {
            receives.qpn.set(qpn);
        }
        let requests = Rc::new(RefCell::new(Requests {
            index,
            qpn,
            state: if datagram.is_some() { State::Ready } else { State::New },
            datagram: datagram.map(|_| mtu),
            sends,
            inline: 0,
            owes_report: false,
            culprit: None,
            receives: Some(receives),
            expected: None,
            _past_atomics: past_atomics,
            closing: false,
        }));
        queue.connections.borrow_mut()[usize::from(index)] = Some(requests.clone());
        Ok(Connection {
            queue: queue.clone(),
            requests,
            endpoint: Endpoint { ip: device.address.get().ip, qpn, psn },
        })
    }

    pub(crate) fn device(&self) -> &Rc<Device> {
        &self.queue.space.device
    }

    /// Its inline requests that are not known to be over.
    pub(crate) fn inline_outstanding(&self) -> usize {
        self.requests.borrow().inline
    }

    /// What the peer needs to connect to this.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Chooses the PSN of its first request, in place of a random one. Call it before connecting.
    /// Through the connection manager, each end chooses the other's instead.
    pub fn set_first_psn(&mut self, psn: u32) {
        self.endpoint.psn = psn & 0xff_ffff;
    }

    /// Finds the peer by ARP, and opens the connection. The peer must do the same.
    pub fn connect(&mut self, peer: Endpoint, options: &Options) -> Result<()> {
        self.open(Command::Connect, (peer, 0), options, State::Ready)
    }

    /// Runs a command that takes a new connection to `state`. `service` is as in its arguments.
    pub(crate) fn open(
        &mut self,
        command: Command,
        (peer, service): (Endpoint, u32),
        options: &Options,
        state: State,
    ) -> Result<()> {
        if self.state() != State::New {
            return Err(Error::Invalid("a connection can be connected only once"));
        }
        require(
            self.device().sizes.packets || (options.job_key.is_none() && !options.adaptive),
            "this card has no flows, and does not measure round trips",
        )?;
        require(
            self.queue.suits_flows || options.job_key.is_none(),
            "a connection with flows needs a completion queue of at most 16,000",
        )?;
        let terms = options.command(self.device().sizes, self.endpoint, (peer, service))?;
        self.device().command(command, terms, |refusal| {
            Error::on_the_way(refusal, peer.ip, "connections being set up")
        })?;
        let requests = &mut *self.requests.borrow_mut();
        let receives = requests.receives.as_ref().map_or(0, |receives| receives.slots());
        requests.expected =
            options.job_key.map(|_| Expected::new(requests.sends.ring.slots, receives));
        requests.state = state;
        Ok(())
    }

    /// Where it stands. A peer's bad request or its disconnection ends it too.
    pub fn state(&self) -> State {
        self.queue.read_all();
        self.requests.borrow().state
    }

    /// How it has ended, if it has.
    pub fn failure(&self) -> Option<Failure> {
        if let State::Ended(failure) = self.state() { Some(failure) } else { None }
    }

    /// Ends it now, as dropping it would. A peer that the connection manager found is told.
    pub fn close(&mut self) {
        self.queue.close(&self.requests);
    }

    /// Limits what it sends, requests and READ responses together, in bits a second on the wire.
    pub fn set_rate_limit(&mut self, bits_per_second: Option<u64>) -> Result<()> {
        if bits_per_second.is_some_and(|rate| rate < 1_000_000) {
            return Err(Error::Invalid("a rate limit is at least 1 Mb/s"));
        }
        let kbps = bits_per_second.map_or(0, |rate| u32::try_from(rate / 1000).unwrap_or(u32::MAX));
        let rate = Rate { qpn: self.endpoint.qpn, kbps };
        self.device()
            .command(Command::SetRate, rate, |_| Error::Failed(Failure(Status::Closed)))
            .map(drop)
    }

    /// Starts a request.
    pub fn post(&mut self, request: Request) -> Result<(), Rejected> {
        self.push(request).map(|()| self.submit())
    }

    /// Adds a request to a batch, which [`Connection::submit`] starts. Batches cost the card less.
    pub fn push(&mut self, mut request: Request) -> Result<(), Rejected> {
        let flows = &self.queue.space.flows;
        let lacks_flow = request.work == Work::Expected && !flows.has_free();
        let (state, work, flags) = (&mut *self.requests.borrow_mut(), request.work, request.flags);
        let admitted = state.admit(work, flags, request.buffers().map(|buffer| buffer.len()).sum());
        if let (Work::Receive, Ok(()), Some(receives)) = (work, &admitted, &state.receives) {
            return receives.push(request);
        }
        match admitted
            .and_then(
                |()| if lacks_flow { Err(Error::NoFlow) } else { state.sends.lend(&mut request) },
            )
            .and_then(|local| self.queue.take_room(1).map(|()| local))
        {
            Ok(mut local) => {
                if let (Work::Expected, Some(expected)) = (work, &mut state.expected) {
                    local = expected.start(
                        flows.take(&self.queue).expect("one is free"),
                        state.sends.tail,
                        local,
                    );
                }
                state.push_send(work, flags, local, Some(request));
            }
            Err(error) => return Err(Rejected { error, request: Box::new(request) }),
        }
        Ok(())
    }

    /// Adds a SEND or a WRITE of at most 128 bytes to the batch. The data is copied, so it needs no
    /// buffer, and gets no completion: if it fails, [`Connection::failure`] says so.
    pub fn push_inline(&mut self, work: Work, data: &[u8], flags: Flags) -> Result<()> {
        if !matches!(work, Work::Send | Work::SendTo(_) | Work::Write(_)) {
            return Err(Error::Invalid("only a SEND or a WRITE can be inline"));
        }
        // Nothing else would notice that earlier ones are over.
        self.queue.read_all();
        let state = &mut *self.requests.borrow_mut();
        let local = state.admit(work, flags, data.len()).and_then(|()| state.sends.inline(data))?;
        self.queue.take_room(1).map(|()| state.push_send(work, flags, local, None))
    }

    /// Starts the requests that have been pushed.
    pub fn submit(&mut self) {
        let state = &mut *self.requests.borrow_mut();
        let Some(receives) = state.receives.as_ref().filter(|_| !state.closing) else { return };
        receives.submit();
        if std::mem::take(&mut state.owes_report) {
            state.sends.signal_last();
        }
        state.sends.announce(
            HostRegister::SendDoorbell,
            Doorbell { ring: state.index, ..Default::default() },
        );
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
        self.device().mail.borrow_mut().dials.remove(&self.endpoint.qpn);
    }
}
