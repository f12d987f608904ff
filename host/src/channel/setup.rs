//! Making a channel, by address and port.

use std::cell::RefCell;
use std::net::SocketAddrV4;
use std::rc::Rc;
use std::time::Duration;

use tidewire_spec::channels::{HELLO_MAGIC, Hello};
use tidewire_spec::record::Record;
use tidewire_spec::rings::MAX_MESSAGE_BYTES;

use super::{Channel, ChannelResult, Device, Ends, Link};
use crate::error::require;
use crate::{Card, Options, RemoteBuffer, Result};

/// However long the keepalive period.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(600);

/// What one end of a channel is like. The two need not be alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelOptions {
    /// The buffers in each of its two pools: up to 8,000.
    pub buffers: usize,
    /// The size of each: up to 2 GiB.
    pub buffer_bytes: usize,
    /// While a call is made or waits, the peer is tried this often. One that has gone is missed within three periods.
    pub keepalive: Duration,
    /// Long messages go on flows, if both ends are cards that have them, with one job key.
    pub flows: bool,
    /// Its connection. An end that offers flows measures its own ack timeout; any other's is cut to a
    /// tenth of `keepalive`. RNR is retried for ever, and no job key counts as zero.
    pub connection: Options,
}

impl Default for ChannelOptions {
    fn default() -> Self {
        ChannelOptions {
            buffers: 16,
            buffer_bytes: 128 << 10,
            keepalive: Duration::from_secs(1),
            flows: true,
            connection: Options::default(),
        }
    }
}

impl ChannelOptions {
    fn depth(&self) -> Result<usize> {
        require((1..=8000).contains(&self.buffers), "a channel has from 1 to 8,000 buffers")?;
        require(
            (1..=MAX_MESSAGE_BYTES as usize).contains(&self.buffer_bytes),
            "a channel's buffers hold from 1 byte to 2 GiB",
        )?;
        require(self.keepalive >= Duration::from_micros(80), "a keepalive period is at least 80 µs")
            .map(|()| self.buffers)
    }

    /// The key of its flows on `link`, if it has any.
    pub(super) fn job_key(&self, link: &impl Link) -> Option<u16> {
        (self.flows && link.has_flows()).then_some(self.connection.job_key.unwrap_or(0))
    }

    /// Makes the pools, and asks for the connection or accepts it.
    fn open<L: Link>(&self, link: L) -> ChannelResult<Ends<L>> {
        let job_key = self.job_key(&link);
        let adaptive = job_key.is_some();
        let (RemoteBuffer { address, key }, mut ends) = (link.word_place(), Ends::new(link, self)?);
        let hello = Hello {
            magic: HELLO_MAGIC,
            buffer_bytes: self.buffer_bytes as u32,
            buffers: self.buffers as u32,
            key,
            address,
            job_key: job_key.unwrap_or(0),
            flows: job_key.is_some(),
        };
        // The early resends and the eight timeouts, each of which may be rounded up, fit in two periods.
        let longest = if adaptive { LONGEST_TIMEOUT } else { self.connection.ack_timeout };
        let ack_timeout = longest.min(self.keepalive / 10);
        let options =
            Options { ack_timeout, adaptive, job_key, rnr_retries: None, ..self.connection };
        ends.link.open(&options, &hello.to_le_bytes::<{ Hello::BYTES }>())?;
        Ok(ends)
    }
}

fn opened<D: Device>(mut ends: Ends<D::Link>, private_data: &[u8]) -> Channel<D> {
    let hello = private_data.first_chunk::<{ Hello::BYTES }>().map(Hello::from_le_bytes);
    ends.meet(
        hello.filter(|hello| {
            hello.magic == HELLO_MAGIC && hello.buffers > 0 && hello.buffer_bytes > 0
        }),
    );
    Channel(Rc::new(RefCell::new(ends)))
}

/// A port on which a device takes channels.
pub struct ChannelListener<'a, D: Device = Card> {
    device: &'a D,
    port: D::Port,
    options: ChannelOptions,
}

/// A channel that has been asked for.
pub struct Dialling<D: Device = Card>(Option<Ends<D::Link>>);

impl<D: Device> Channel<D> {
    /// Starts to take channels on `port`.
    pub fn listen<'a>(
        device: &'a D,
        port: u16,
        options: &ChannelOptions,
    ) -> ChannelResult<ChannelListener<'a, D>> {
        options.depth()?;
        Ok(ChannelListener { device, port: device.open_port(port)?, options: *options })
    }

    /// Connects to `peer`, and waits until that accepts, refuses or fails to answer.
    pub fn connect(
        device: &D,
        peer: SocketAddrV4,
        options: &ChannelOptions,
    ) -> ChannelResult<Self> {
        Channel::dial(device, peer, options)?.established(Duration::MAX)
    }

    /// The same, but it waits only to find the next hop.
    pub fn dial(
        device: &D,
        peer: SocketAddrV4,
        options: &ChannelOptions,
    ) -> ChannelResult<Dialling<D>> {
        options.open(device.reach(peer, options.depth()?)?).map(|ends| Dialling(Some(ends)))
    }
}

impl<D: Device> Dialling<D> {
    /// Waits for the peer's answer. After [`TimedOut`](super::ChannelError::TimedOut) it may be called again.
    pub fn established(&mut self, timeout: Duration) -> ChannelResult<Channel<D>> {
        let private_data =
            self.0.as_mut().ok_or(crate::Error::NotConnected)?.link.established(timeout)?;
        Ok(opened(self.0.take().expect("it has just answered"), &private_data))
    }
}

impl<D: Device> ChannelListener<'_, D> {
    /// The next channel. It waits for one.
    pub fn accept(&self) -> ChannelResult<Channel<D>> {
        self.accept_timeout(Duration::MAX)
    }

    /// The same, but it waits for at most `timeout`.
    pub fn accept_timeout(&self, timeout: Duration) -> ChannelResult<Channel<D>> {
        let (link, private_data) =
            self.device.next_request(&self.port, self.options.buffers, timeout)?;
        self.options.open(link).map(|ends| opened(ends, &private_data))
    }
}
