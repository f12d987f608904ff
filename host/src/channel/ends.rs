//! The state of a channel: its two pools, its credits and its keepalive.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use tidewire_spec::channels::Hello;

use super::{ChannelError, ChannelOptions, ChannelResult, Link, News};
use crate::{Error, Failure, RemoteBuffer, Status};

/// A busy reader announces its free buffers in so many steps a pool.
const ANNOUNCEMENTS: u32 = 4;
/// One that has no message waiting also announces fewer, but at most this often: each costs a frame both ways.
const ANNOUNCEMENT_GAP: Duration = Duration::from_micros(100);
/// A shorter message would gain less on a flow than its announcement and its probe cost.
const FLOW_BYTES: usize = 32 << 10;
/// As many as an idle receiver lets one connection have without an RNR NAK.
const MOST_FLOWS: usize = 26;

pub(super) struct Ends<L: Link> {
    pub link: L,
    /// What the peer has said, if it is a channel too.
    pub peer: Option<Hello>,
    pub max_message_bytes: usize,
    /// Both ends have flows, for one job.
    has_flows: bool,
    /// The tasks that wait to receive, and to take.
    pub wakers: [Option<Waker>; 2],
    options: ChannelOptions,
    ended: Option<Failure>,
    /// When it must next send something, if only to learn that the peer is there.
    pub keepalive_at: Duration,

    free: Vec<L::Buffer>,
    /// Buffers ever taken and not given back unsent, which wraps, and messages that have not been acked.
    taken: u32,
    unacked: usize,
    /// The last message was one for a flow.
    wants_flows: bool,

    arrived: VecDeque<L::Buffer>,
    /// Buffers ever given back, and how many of them the peer has been told of. Both wrap.
    freed: u32,
    announced: u32,
    /// From when it may announce less than a step.
    quiet_until: Duration,
}

impl<L: Link> Ends<L> {
    /// Makes both pools, and offers one for messages.
    pub fn new(mut link: L, options: &ChannelOptions) -> ChannelResult<Self> {
        let mut free = link.buffers(2 * options.buffers, options.buffer_bytes)?;
        free.drain(options.buffers..).for_each(|buffer| link.receive(buffer, true));
        Ok(Ends {
            keepalive_at: link.now().saturating_add(options.keepalive),
            link,
            peer: None,
            max_message_bytes: options.buffer_bytes,
            has_flows: false,
            wakers: [None, None],
            options: *options,
            ended: None,
            free,
            taken: 0,
            unacked: 0,
            wants_flows: false,
            arrived: VecDeque::with_capacity(options.buffers),
            freed: 0,
            announced: 0,
            quiet_until: Duration::ZERO,
        })
    }

    pub fn meet(&mut self, peer: Option<Hello>) {
        self.peer = peer;
        self.has_flows = peer.is_some_and(|peer| {
            peer.flows && Some(peer.job_key) == self.options.job_key(&self.link)
        });
        self.max_message_bytes = peer
            .iter()
            .fold(self.max_message_bytes, |own, peer| own.min(peer.buffer_bytes as usize));
    }

    pub fn is_for_flow(&self, length: usize) -> bool {
        self.has_flows && length >= FLOW_BYTES
    }

    fn check_open(&self) -> ChannelResult<()> {
        self.ended.map_or(Ok(()), |failure| Err(Error::Failed(failure).into()))
    }

    pub fn check_length(&self, length: usize) -> ChannelResult<()> {
        let most = self.max_message_bytes;
        if length <= most { Ok(()) } else { Err(ChannelError::TooLarge { length, most }) }
    }

    /// Takes note of all that has happened, and sends the credits and the keepalive that are due.
    pub fn advance(&mut self) {
        while self.ended.is_none() {
            match self.link.news() {
                Some(News::Received(buffer)) => self.arrived.push_back(buffer),
                Some(News::Sent(buffer)) => {
                    self.free.push(buffer);
                    self.unacked -= 1;
                }
                Some(News::Ended(failure)) => self.ended = Some(failure),
                None => return self.announce(),
            }
        }
    }

    fn announce(&mut self) {
        let (owed, now) = (self.freed.wrapping_sub(self.announced), self.link.now());
        let enough = if self.arrived.is_empty() && now >= self.quiet_until {
            1
        } else {
            (self.options.buffers as u32).div_ceil(ANNOUNCEMENTS)
        };
        if (self.peer.is_some() && owed >= enough) || now >= self.keepalive_at {
            let word = self
                .peer
                .map(|Hello { address, key, .. }| (RemoteBuffer { address, key }, self.freed));
            // With no room, earlier WRITEs are still on their way, and serve as the keepalive.
            self.keepalive_at = now.saturating_add(self.options.keepalive);
            if self.link.write(word) {
                (self.announced, self.quiet_until) =
                    (self.freed, now.saturating_add(ANNOUNCEMENT_GAP));
            }
        }
    }

    /// Whether it has something to do that no completion will announce.
    pub fn must_poll(&self) -> bool {
        let owes = self.peer.is_some() && self.freed != self.announced && self.arrived.is_empty();
        self.ended.is_none() && (owes || !self.has_credit())
    }

    pub fn is_open(&self) -> bool {
        self.ended.is_none()
    }

    fn has_credit(&self) -> bool {
        self.peer.is_none_or(|peer| self.taken.wrapping_sub(self.link.word()) < peer.buffers)
    }

    /// Under loss, a long message that went the ordinary way would hold up all behind it. So when flows
    /// have run out, a writer of such messages waits for those that it has on their way.
    fn may_take(&self) -> bool {
        let waits = self.wants_flows
            && (self.unacked >= MOST_FLOWS || (self.unacked > 0 && !self.link.has_free_flow()));
        !self.free.is_empty() && self.has_credit() && !waits
    }

    /// Whether `receive` and `take` would each return at once.
    pub fn readiness(&self) -> [bool; 2] {
        [!self.arrived.is_empty(), self.may_take()].map(|ready| ready || self.ended.is_some())
    }

    pub fn take(&mut self) -> ChannelResult<L::Buffer> {
        self.advance();
        self.check_open()?;
        let mut buffer =
            self.may_take().then(|| self.free.pop()).flatten().ok_or(ChannelError::WouldBlock)?;
        self.taken = self.taken.wrapping_add(1);
        L::set_len(&mut buffer, self.max_message_bytes);
        Ok(buffer)
    }

    pub fn put_back(&mut self, buffer: L::Buffer) {
        self.taken = self.taken.wrapping_sub(1);
        self.free.push(buffer);
    }

    pub fn send(&mut self, mut buffer: L::Buffer, length: usize) -> ChannelResult<()> {
        if let Err(error) = self.check_open().and_then(|()| self.check_length(length)) {
            self.put_back(buffer);
            return Err(error);
        }
        L::set_len(&mut buffer, length);
        self.wants_flows = self.is_for_flow(length);
        self.link.send(buffer, self.wants_flows && self.link.has_free_flow());
        self.unacked += 1;
        Ok(())
    }

    pub fn flush(&mut self) -> ChannelResult<()> {
        self.advance();
        if self.unacked == 0 {
            Ok(())
        } else {
            self.check_open().and(Err(ChannelError::WouldBlock))
        }
    }

    pub fn receive(&mut self) -> ChannelResult<L::Buffer> {
        self.advance();
        self.arrived
            .pop_front()
            .map_or_else(|| self.check_open().and(Err(ChannelError::WouldBlock)), Ok)
    }

    pub fn give_back(&mut self, mut buffer: L::Buffer) {
        if self.ended.is_none() {
            L::set_len(&mut buffer, self.options.buffer_bytes);
            // A peer that goes by credits cannot use it before the next announcement.
            self.link.receive(buffer, self.peer.is_none());
            self.freed = self.freed.wrapping_add(1);
            self.advance();
        }
    }

    pub fn close(&mut self) {
        self.link.close();
        self.ended.get_or_insert(Failure(Status::Closed));
    }
}
