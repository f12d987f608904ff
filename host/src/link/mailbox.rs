//! Taking turns at link management's mailbox. It uses no interrupt, as those are the owner's.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tidewire_spec::link::{LINK_REPLY_AT, LINK_REQUEST_AT, LinkReply, LinkRequest};
use tidewire_spec::registers::{HOST_MAILBOX, HostRegister};

use crate::device::Device;
use crate::{Error, Result};

/// Longer than any request takes. Whoever keeps the mailbox for so long has died.
const TURN: Duration = Duration::from_secs(3);
/// How long it waits for the turns of others.
const QUEUE: Duration = Duration::from_secs(30);
/// It looks again after a quarter of the time that it has waited, within these limits.
const PAUSES: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(2)];
const MANAGE: usize = HostRegister::Manage.offset();

impl Device {
    /// Runs a request, and returns its reply.
    pub(super) fn manage(&self, request: LinkRequest) -> Result<LinkReply> {
        // Never zero, nor the ones of a card that has gone.
        let ticket = RandomState::new().hash_one(()) as u32 >> 1 | 1;
        self.take_turn(ticket)?;
        self.write_record(HOST_MAILBOX + LINK_REQUEST_AT, LinkRequest { ticket, ..request });
        self.platform.write(MANAGE, ticket);
        let read = || self.read::<LinkReply>(HOST_MAILBOX + LINK_REPLY_AT);
        // The ticket is written last, so the rest is whole only in a read that comes after seeing it.
        let reply = self.poll(TURN, || (read().ticket == ticket).then(read));
        if self.platform.read(MANAGE) == ticket {
            self.platform.write(MANAGE, 0);
        }
        reply?.ok_or(Error::NoAnswer)
    }

    fn take_turn(&self, ticket: u32) -> Result<()> {
        let (mut holder, mut since) = (0, Duration::ZERO);
        let taken = self.poll(QUEUE, || {
            // Every write wakes the firmware, so it makes none in vain.
            if self.platform.read(MANAGE) == 0 {
                self.platform.write(MANAGE, ticket);
            }
            let (found, now) = (self.platform.read(MANAGE), self.platform.now());
            if found != holder {
                (holder, since) = (found, now);
            } else if now.saturating_sub(since) > TURN {
                self.platform.write(MANAGE, 0);
            }
            (found == ticket).then_some(())
        });
        taken?.ok_or(Error::TimedOut)
    }

    /// Calls `check` until it returns something, or for at most `timeout`.
    pub(super) fn poll<T>(
        &self,
        timeout: Duration,
        mut check: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        let start = self.platform.now();
        loop {
            self.check_running()?;
            let (found, waited) = (check(), self.platform.now().saturating_sub(start));
            if found.is_some() || waited >= timeout {
                return Ok(found);
            }
            self.pause((waited / 4).clamp(PAUSES[0], PAUSES[1]));
        }
    }
}
