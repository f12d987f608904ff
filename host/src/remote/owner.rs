//! The socket that a card's owner serves, from a thread of its own so that the owner may block or spin.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};

use super::Switchboard;
use crate::Card;

/// Lets other programs watch and manage a card, until it is dropped.
pub struct OwnerSocket {
    /// Closing the pipe ends the thread.
    serving: Option<(PipeWriter, JoinHandle<()>)>,
}

impl Card {
    /// Creates a socket at `path`, open to this user only, for [`RemotePlatform`](super::RemotePlatform)s
    /// that watch. Its callers can reach neither rings nor memory.
    pub fn serve(&self, path: &Path) -> io::Result<OwnerSocket> {
        let card = self.device.platform.for_another_thread()?;
        let (mut switchboard, (stopped, stop)) = (Switchboard::bind(path, false)?, io::pipe()?);
        let thread = thread::Builder::new().name("owner socket".into()).spawn(move || {
            loop {
                let mut ends = [stopped.as_fd(), switchboard.as_fd()]
                    .map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN));
                if poll(&mut ends, None).is_ok() && !ends[0].revents().is_empty() {
                    return;
                }
                switchboard.attend(&*card);
            }
        })?;
        Ok(OwnerSocket { serving: Some((stop, thread)) })
    }
}

impl Drop for OwnerSocket {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.serving.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
