//! A cable made of UNIX datagram sockets, on which a datagram is a frame without its FCS.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// More frames than this for a peer that does not read are lost, as in a switch.
const QUEUE_FRAMES: usize = 4096;
/// How long to sleep while the peer's socket is full.
const RETRY: Duration = Duration::from_millis(1);

pub struct SocketCable {
    socket: UnixDatagram,
    own: PathBuf,
    peer: PathBuf,
    /// The peer's socket holds only a few frames.
    waiting: VecDeque<Vec<u8>>,
}

impl SocketCable {
    pub fn new(own: &Path, peer: &Path) -> io::Result<Self> {
        let socket = UnixDatagram::bind(own)?;
        socket.set_nonblocking(true)?;
        Ok(SocketCable { socket, own: own.into(), peer: peer.into(), waiting: VecDeque::new() })
    }

    pub fn send(&mut self, frame: Vec<u8>) {
        if self.waiting.len() < QUEUE_FRAMES {
            self.waiting.push_back(frame);
        }
        self.flush();
    }

    /// Any error but a full socket means that nobody is plugged in, and loses the frame.
    fn flush(&mut self) {
        let is_full = |sent: io::Result<usize>| {
            sent.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        while self
            .waiting
            .pop_front_if(|frame| !is_full(self.socket.send_to(frame, &self.peer)))
            .is_some()
        {}
    }

    /// The next frame, if one comes within `patience`, and how long that took.
    pub fn receive(&mut self, patience: Duration) -> (Option<Vec<u8>>, Duration) {
        self.flush();
        let patience = if self.waiting.is_empty() { patience } else { patience.min(RETRY) };
        let (mut frame, start) = ([0; 1 << 14], Instant::now());
        let received = (|| {
            if patience.is_zero() {
                return self.socket.recv(&mut frame);
            }
            self.socket.set_read_timeout(Some(patience))?;
            self.socket.set_nonblocking(false)?;
            let received = self.socket.recv(&mut frame);
            self.socket.set_nonblocking(true).and(received)
        })();
        (received.ok().map(|length| frame[..length].to_vec()), start.elapsed().min(patience))
    }
}

impl Drop for SocketCable {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.own);
    }
}
