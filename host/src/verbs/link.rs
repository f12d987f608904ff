//! A channel's connection on a Linux RDMA device.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use super::sys::{self, Buffer, Done, Id, QueuePair, event, status};
use crate::channel::{Link, News, WRITES};
use crate::{Error, Failure, Options, RemoteBuffer, Result, Status};

pub struct VerbsLink {
    pair: QueuePair,
    /// The peer that it dials, unless it has been asked.
    dials: Option<Ipv4Addr>,
    writing: usize,
    ended: Option<Status>,
    born: Instant,
}

impl VerbsLink {
    pub(super) fn new(id: Id, depth: usize, dials: Option<Ipv4Addr>) -> Result<Self> {
        let pair = QueuePair::new(id, [depth + WRITES, depth])?;
        Ok(VerbsLink { pair, dials, writing: 0, ended: None, born: Instant::now() })
    }

    fn end(&mut self, status: Status) {
        self.ended.get_or_insert(status);
        self.pair.id.disconnect();
    }
}

impl Link for VerbsLink {
    type Buffer = Buffer;

    fn buffers(&self, count: usize, bytes: usize) -> Result<Vec<Buffer>> {
        self.pair.buffers(count, bytes)
    }

    fn set_len(buffer: &mut Buffer, length: usize) {
        buffer.set_len(length);
    }

    fn word_place(&self) -> RemoteBuffer {
        self.pair.word_place()
    }

    fn word(&self) -> u32 {
        self.pair.word()
    }

    fn open(&mut self, options: &Options, private_data: &[u8]) -> Result<()> {
        // The standard's unit is 4.096 µs.
        let timeout =
            (options.ack_timeout.as_nanos() as u64).div_ceil(4096).next_power_of_two().ilog2();
        self.pair.id.set_ack_timeout(timeout.clamp(1, 31) as u8)?;
        // To Soft-RoCE, seven retries are for ever.
        self.pair.id.connect(self.dials.is_some(), options.retries.min(6), private_data)
    }

    fn established(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        let event = self.pair.id.next_event(timeout)?.ok_or(Error::TimedOut)?;
        match event.kind {
            event::RDMA_CM_EVENT_ESTABLISHED => Ok(event.private_data),
            event::RDMA_CM_EVENT_REJECTED => Err(Error::Rejected {
                reason: event.status as u16,
                private_data: event.private_data,
            }),
            _ => Err(Error::Unanswered(self.dials.unwrap_or(Ipv4Addr::UNSPECIFIED))),
        }
    }

    fn receive(&mut self, buffer: Buffer, _urgent: bool) {
        if self.pair.receive(buffer).is_err() {
            self.end(Status::BadDescriptor);
        }
    }

    fn send(&mut self, buffer: Buffer, _expected: bool) {
        if self.pair.send(buffer).is_err() {
            self.end(Status::BadDescriptor);
        }
    }

    fn write(&mut self, word: Option<(RemoteBuffer, u32)>) -> bool {
        let posted = self.writing < WRITES && self.pair.write(word).is_ok();
        self.writing += usize::from(posted);
        posted
    }

    fn news(&mut self) -> Option<News<Buffer>> {
        loop {
            match self.pair.poll() {
                Some(Done::Sent(buffer)) => return Some(News::Sent(buffer)),
                Some(Done::Received(buffer)) => return Some(News::Received(buffer)),
                Some(Done::Written) => self.writing -= 1,
                Some(Done::Failed(status::IBV_WC_WR_FLUSH_ERR)) => {}
                Some(Done::Failed(status::IBV_WC_RETRY_EXC_ERR)) => {
                    self.end(Status::RetriesExceeded)
                }
                Some(Done::Failed(status::IBV_WC_LOC_LEN_ERR)) => self.end(Status::LocalLength),
                Some(Done::Failed(status::IBV_WC_REM_INV_REQ_ERR)) => {
                    self.end(Status::InvalidRequest)
                }
                Some(Done::Failed(_)) => self.end(Status::RemoteOperation),
                None if self.ended.is_some() => {
                    return self.ended.map(|status| News::Ended(Failure(status)));
                }
                // Messages may have come just before the event, so it looks for those once more.
                None => match self
                    .pair
                    .id
                    .next_event(Duration::ZERO)
                    .map(|event| event.map(|event| event.kind))
                {
                    Ok(None) => return None,
                    Ok(Some(event::RDMA_CM_EVENT_ESTABLISHED)) => {}
                    Ok(Some(event::RDMA_CM_EVENT_DISCONNECTED | event::RDMA_CM_EVENT_REJECTED)) => {
                        self.end(Status::Closed)
                    }
                    _ => self.end(Status::RetriesExceeded),
                },
            }
        }
    }

    fn close(&mut self) {
        self.end(Status::Closed);
    }

    fn now(&self) -> Duration {
        self.born.elapsed()
    }

    fn sleep(links: &[&Self], timeout: Duration) {
        sys::sleep(links.iter().map(|link| &link.pair), timeout);
    }
}
