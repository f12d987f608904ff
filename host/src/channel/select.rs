//! Waiting, on one channel or on many.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::{Channel, Device, Ends, Link};
use crate::Card;

/// A credit comes with no interrupt. So a sleeper that may need one wakes after a quarter of the time
/// that it has waited, within these bounds.
const NAPS: (Duration, Duration) = (Duration::from_micros(2), Duration::from_millis(1));

/// Calls `check` until it returns something or `timeout` is over, and sleeps on `channels` between.
pub(super) fn sleep_until<L: Link, T>(
    channels: &[Rc<RefCell<Ends<L>>>],
    timeout: Duration,
    mut check: impl FnMut() -> Option<T>,
) -> Option<T> {
    let mut start = None;
    loop {
        if let Some(found) = check() {
            return Some(found);
        }
        let ends: Vec<_> =
            channels.iter().map(|ends| ends.borrow()).filter(|ends| ends.is_open()).collect();
        let now = ends.first()?.link.now();
        let waited = now.saturating_sub(*start.get_or_insert(now));
        let left =
            timeout.checked_sub(waited).filter(|left| !left.is_zero() && now < Duration::MAX)?;
        let nap = |ends: &Ends<L>| match ends.must_poll() {
            true => (waited / 4).clamp(NAPS.0, NAPS.1),
            false => ends.keepalive_at.saturating_sub(ends.link.now()),
        };
        L::sleep(
            &ends.iter().map(|ends| &ends.link).collect::<Vec<_>>(),
            ends.iter().map(|ends| nap(ends)).fold(left, Duration::min),
        );
    }
}

/// What a [`Selector`] reports a channel for. One that has ended is ready for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// It has a message.
    Receive,
    /// It has a free buffer.
    Take,
    /// Neither: only its tasks are woken.
    Tasks,
}

struct Watched<L: Link> {
    ends: Weak<RefCell<Ends<L>>>,
    token: usize,
    interest: Interest,
}

/// Waits on many channels at once. An async runtime calls [`Selector::select`] where it would park its thread.
pub struct Selector<D: Device = Card>(Vec<Watched<D::Link>>);

impl<D: Device> Default for Selector<D> {
    fn default() -> Self {
        Selector(vec![])
    }
}

impl<D: Device> Selector<D> {
    /// Watches `channel` until it is dropped or `token` is removed.
    pub fn add(&mut self, channel: &Channel<D>, token: usize, interest: Interest) {
        self.0.push(Watched { ends: Rc::downgrade(&channel.0), token, interest });
    }

    /// Stops watching for `token`.
    pub fn remove(&mut self, token: usize) {
        self.0.retain(|watched| watched.token != token);
    }

    /// Sleeps until any channel is ready or any of their tasks has been woken, or for at most
    /// `timeout`. Returns the tokens of those that are ready. With none that is open, it returns at once.
    pub fn select(&mut self, timeout: Duration) -> Vec<usize> {
        self.0.retain(|watched| watched.ends.strong_count() > 0);
        let channels: Vec<_> = self.0.iter().filter_map(|watched| watched.ends.upgrade()).collect();
        let look = || {
            let (mut tokens, mut wakers) = (vec![], vec![]);
            for (ends, watched) in channels.iter().zip(&self.0) {
                let mut ends = ends.borrow_mut();
                ends.advance();
                let ready = ends.readiness();
                tokens.extend(
                    ready
                        .get(watched.interest as usize)
                        .filter(|&&ready| ready)
                        .map(|_| watched.token),
                );
                wakers.extend(
                    ends.wakers
                        .iter_mut()
                        .zip(ready)
                        .filter_map(|(waker, ready)| waker.take_if(|_| ready)),
                );
            }
            let any = !tokens.is_empty() || !wakers.is_empty();
            wakers.into_iter().for_each(Waker::wake);
            any.then_some(tokens)
        };
        sleep_until(&channels, timeout, look).unwrap_or_default()
    }
}
