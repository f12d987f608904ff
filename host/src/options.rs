//! What the two ends of a connection agree on.

use std::net::Ipv4Addr;
use std::time::Duration;

use tidewire_spec::commands::Connect;
use tidewire_spec::registers::Sizes;
use tidewire_spec::tables::RETRY_FOR_EVER;
use tidewire_spec::wire::{PSN_BITS, ack_timeout_us, rnr_delay_us};

use crate::error::require;
use crate::{Error, Mtu, Result};

/// One end of a connection: what its peer must be told, by any means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The card's address.
    pub ip: Ipv4Addr,
    /// The queue pair number.
    pub qpn: u32,
    /// The PSN of its first request.
    pub psn: u32,
}

/// How a connection behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The same at both ends. The default, 1,024 bytes, fits Ethernet without jumbo frames.
    pub mtu: Mtu,
    /// The least time to wait for an ack before resending. It is rounded up to 5 µs × 2^n.
    pub ack_timeout: Duration,
    /// How often to resend without an answer before failing: at most 7.
    pub retries: u8,
    /// How often to resend to a peer with no receive buffer: at most 6, or `None` for ever.
    pub rnr_retries: Option<u8>,
    /// The least time that the peer is asked to wait when this end has no receive buffer.
    pub rnr_delay: Duration,
    /// The most READs and atomics outstanding: from 1 to 16, and no more than the peer accepts.
    pub max_reads: u8,
    /// The differentiated services code point: up to 63.
    pub dscp: u8,
    /// Switches may mark its packets when they are congested, rather than drop them.
    pub ecn: bool,
    /// Its lane, which is also the priority in a VLAN tag: up to 7.
    pub lane: u8,
    /// Resend after twice the measured round trip, and then ever more slowly. `ack_timeout` and
    /// `retries` apply once the wait has grown that long. It needs a card that has flows.
    pub adaptive: bool,
    /// Its expected messages bring this key, and it takes the peer's only if they do too. Without
    /// one it has no flows.
    pub job_key: Option<u16>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            mtu: Mtu::Bytes1024,
            ack_timeout: Duration::from_millis(80),
            retries: 7,
            rnr_retries: None,
            rnr_delay: Duration::from_micros(640),
            max_reads: 16,
            dscp: 0,
            ecn: true,
            lane: 0,
            adaptive: false,
            job_key: None,
        }
    }
}

impl Options {
    pub(crate) fn command(
        &self,
        sizes: Sizes,
        own: Endpoint,
        (peer, service): (Endpoint, u32),
    ) -> Result<Connect> {
        require(
            (peer.qpn | peer.psn) >> PSN_BITS == 0,
            "a queue pair number and a PSN have 24 bits",
        )?;
        require(
            self.retries <= 7 && self.rnr_retries.is_none_or(|n| n < RETRY_FOR_EVER),
            "retries go up to 7, and RNR retries up to 6",
        )?;
        require((1..=16).contains(&self.max_reads), "max_reads goes from 1 to 16")?;
        require(self.dscp < 64 && self.lane < 8, "a DSCP goes up to 63, and a lane up to 7")?;
        let at_least = |wanted: Duration, microseconds: u32| {
            u128::from(microseconds) * 1000 >= wanted.as_nanos()
        };
        let timeout = (1..32).find(|&code| at_least(self.ack_timeout, ack_timeout_us(code)));
        let rnr_timer =
            (1..32).chain([0]).find(|&code| at_least(self.rnr_delay, rnr_delay_us(code)));
        Ok(Connect {
            qpn: own.qpn,
            first_psn: own.psn,
            peer_ip: peer.ip.to_bits(),
            peer_qpn: peer.qpn,
            peer_psn: peer.psn,
            mtu: self.mtu,
            remote_write: true,
            remote_read: true,
            remote_atomic: true,
            takes_flows: self.job_key.is_some(),
            job_key: self.job_key.unwrap_or(0),
            adaptive: self.adaptive,
            tos: self.dscp << 2 | u8::from(self.ecn) << 1,
            lane: self.lane,
            service,
            ttl: 64,
            timeout: timeout.ok_or(Error::Invalid("an ack timeout is at most 22 minutes"))?,
            retries: self.retries,
            rnr_retries: self.rnr_retries.unwrap_or(RETRY_FOR_EVER),
            rnr_timer: rnr_timer.ok_or(Error::Invalid("an RNR delay is at most 655 ms"))?,
            max_reads: self.max_reads,
            // Enough to fill a round trip of 300 µs at the full rate and MTU.
            log2_window: sizes.beat_bytes + 4,
        })
    }
}
