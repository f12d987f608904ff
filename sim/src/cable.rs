//! A cable to the world outside the simulation. Each datagram on it is a frame without its FCS.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tun_rs::{DeviceBuilder, Layer, SyncDevice};

/// More frames than this for a peer that does not read are lost, as in a switch.
const QUEUE_FRAMES: usize = 4096;
/// How long to sleep while the peer's socket is full.
const RETRY: Duration = Duration::from_millis(1);

enum End {
    Socket { socket: UnixDatagram, own: PathBuf, peer: PathBuf },
    Tap(SyncDevice),
}

pub struct OuterCable {
    end: End,
    /// A peer's socket holds only a few frames.
    waiting: VecDeque<Vec<u8>>,
    /// When this can be read, a wait for a frame ends too.
    pub bell: Option<OwnedFd>,
}

impl OuterCable {
    pub fn socket(own: &Path, peer: &Path) -> io::Result<Self> {
        let socket = UnixDatagram::bind(own)?;
        socket.set_nonblocking(true)?;
        Ok(OuterCable {
            end: End::Socket { socket, own: own.into(), peer: peer.into() },
            waiting: VecDeque::new(),
            bell: None,
        })
    }

    pub fn tap(name: &str) -> io::Result<Self> {
        Ok(OuterCable {
            end: End::Tap(DeviceBuilder::new().name(name).layer(Layer::L2).build_sync()?),
            waiting: VecDeque::new(),
            bell: None,
        })
    }

    pub fn send(&mut self, frame: Vec<u8>) {
        if self.waiting.len() < QUEUE_FRAMES {
            self.waiting.push_back(frame);
        }
        self.flush();
    }

    /// Any error but a full socket means that nobody is plugged in, and loses the frame.
    fn flush(&mut self) {
        let send = |frame: &[u8]| match &self.end {
            End::Socket { socket, peer, .. } => socket.send_to(frame, peer),
            End::Tap(tap) => tap.send(frame),
        };
        while self
            .waiting
            .pop_front_if(|frame| {
                !send(frame).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            })
            .is_some()
        {}
    }

    fn is_readable(&self, patience: Duration) -> bool {
        let own = match &self.end {
            End::Socket { socket, .. } => socket.as_fd(),
            End::Tap(tap) => tap.as_fd(),
        };
        let ends = [own].into_iter().chain(self.bell.iter().map(AsFd::as_fd));
        let mut ends: Vec<_> =
            ends.map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN)).collect();
        poll(&mut ends, Timespec::try_from(patience).ok().as_ref()).is_ok()
            && ends[0].revents().contains(PollFlags::IN)
    }

    /// The next frame, if one comes within `patience`, and how long that took.
    pub fn receive(&mut self, patience: Duration) -> (Option<Vec<u8>>, Duration) {
        self.flush();
        let (patience, start) =
            (if self.waiting.is_empty() { patience } else { patience.min(RETRY) }, Instant::now());
        let frame = self.is_readable(patience).then(|| {
            let mut frame = vec![0; 1 << 14];
            let length = match &self.end {
                End::Socket { socket, .. } => socket.recv(&mut frame),
                End::Tap(tap) => tap.recv(&mut frame),
            };
            frame.truncate(length.ok()?);
            Some(frame)
        });
        (frame.flatten(), start.elapsed().min(patience))
    }
}

impl Drop for OuterCable {
    fn drop(&mut self) {
        if let End::Socket { own, .. } = &self.end {
            _ = std::fs::remove_file(own);
        }
    }
}
