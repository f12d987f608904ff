//! Channels on a Tidewire card.

use std::net::SocketAddrV4;
use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::registers::Interrupts;

use super::{Device, Link, News, WRITES};
use crate::connection::OWN_COMPLETIONS;
use crate::ring::RingSpace;
use crate::{
    Buffer, Card, Completion, CompletionQueue, Connection, Depth, Error, Exposed, Flags, Incoming,
    Listener, Options, RemoteBuffer, Request, Result, Rights, State, Work,
};

/// How long it sleeps on one card while it also watches another.
const OTHER_CARDS: Duration = Duration::from_millis(1);

enum Peer {
    ToDial(SocketAddrV4),
    Asking(Incoming),
}

/// A connection with a completion queue of its own.
pub struct CardLink {
    connection: Connection,
    queue: CompletionQueue,
    word: Exposed,
    peer: Option<Peer>,
    rings: Rc<RingSpace>,
}

impl CardLink {
    fn new(card: &Card, depth: usize, peer: Peer) -> Result<Self> {
        let queue = card.completion_queue(2 * depth + WRITES + OWN_COMPLETIONS)?;
        let connection = queue.connection(Depth { send: depth + WRITES, receive: depth })?;
        Ok(CardLink {
            connection,
            queue,
            word: card.expose(4, Rights::Write)?,
            peer: Some(peer),
            rings: card.rings.clone(),
        })
    }
}

impl Device for Card {
    type Link = CardLink;
    type Port = Listener;

    fn open_port(&self, port: u16) -> Result<Listener> {
        self.listen(port)
    }

    fn next_request(
        &self,
        port: &Listener,
        depth: usize,
        timeout: Duration,
    ) -> Result<(CardLink, Vec<u8>)> {
        let incoming = port.next(timeout)?.ok_or(Error::TimedOut)?;
        let private_data = incoming.private_data.clone();
        Ok((CardLink::new(self, depth, Peer::Asking(incoming))?, private_data))
    }

    fn reach(&self, peer: SocketAddrV4, depth: usize) -> Result<CardLink> {
        CardLink::new(self, depth, Peer::ToDial(peer))
    }
}

impl Link for CardLink {
    type Buffer = Buffer;

    fn buffers(&self, count: usize, bytes: usize) -> Result<Vec<Buffer>> {
        Buffer::allocate(self.connection.device(), count, bytes)
    }

    fn set_len(buffer: &mut Buffer, length: usize) {
        buffer.set_len(length);
    }

    fn word_place(&self) -> RemoteBuffer {
        self.word.remote(0)
    }

    fn word(&self) -> u32 {
        self.word.word(0)
    }

    fn has_flows(&self) -> bool {
        self.rings.device.sizes.packets
    }

    fn has_free_flow(&self) -> bool {
        self.rings.flows.has_free()
    }

    fn open(&mut self, options: &Options, private_data: &[u8]) -> Result<()> {
        match self.peer.take().ok_or(Error::Invalid("a connection can be connected only once"))? {
            Peer::ToDial(peer) => self.connection.dial(peer, options, private_data),
            Peer::Asking(incoming) => self.connection.accept(incoming, options, private_data),
        }
    }

    fn established(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        self.connection.established(timeout)
    }

    fn receive(&mut self, buffer: Buffer, urgent: bool) {
        _ = self.connection.push(Request::new(Work::Receive, buffer));
        if urgent {
            self.connection.submit();
        }
    }

    fn send(&mut self, buffer: Buffer, expected: bool) {
        let work = if expected { Work::Expected } else { Work::Send };
        _ = self.connection.post(Request::new(work, buffer));
    }

    fn write(&mut self, word: Option<(RemoteBuffer, u32)>) -> bool {
        let (place, value) = word.unwrap_or((RemoteBuffer { address: 0, key: 0 }, 0));
        let bytes = &value.to_le_bytes()[..if word.is_some() { 4 } else { 0 }];
        let has_room = self.connection.inline_outstanding() < WRITES;
        let pushed = has_room
            && self.connection.push_inline(Work::Write(place), bytes, Flags::default()).is_ok();
        self.connection.submit();
        pushed
    }

    fn news(&mut self) -> Option<News<Buffer>> {
        let (state, succeeded) = (self.connection.state(), |done: &Completion| done.result.is_ok());
        match (std::iter::from_fn(|| self.queue.poll()).find(succeeded), state) {
            (Some(done), _) if done.work == Work::Receive => Some(News::Received(done.buffer)),
            (Some(done), _) => Some(News::Sent(done.buffer)),
            (None, State::Ended(failure)) => Some(News::Ended(failure)),
            (None, _) => None,
        }
    }

    fn close(&mut self) {
        self.connection.close();
    }

    fn now(&self) -> Duration {
        self.connection.device().platform.now()
    }

    fn sleep(links: &[&Self], timeout: Duration) {
        let Some(device) = links.first().map(|link| link.connection.device()) else { return };
        let one_card = links.iter().all(|link| Rc::ptr_eq(link.connection.device(), device));
        let timeout = if one_card { timeout } else { timeout.min(OTHER_CARDS) };
        let look = || links.iter().any(|link| link.queue.has_news_or_arm()).then_some(());
        device.wait_for(Interrupts { completion: true, ..Default::default() }, timeout, look);
    }
}
