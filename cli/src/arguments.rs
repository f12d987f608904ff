//! The command line.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand};
use ipnet::Ipv4Net;
use macaddr::MacAddr6;
use tidewire_host::Mtu;
use tidewire_sim::workload::{Bench, Operation};
use tidewire_sim::{Cable, Config, Faults, Profile, Switch};
use tidewire_spec::record::Code;

use crate::device::Device;
use crate::manage::{Link, Neighbours, Reset, Signal};

#[derive(Parser)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
#[command(name = "tidewire", version, about)]
pub enum Command {
    /// Run simulated cards: the real gateware and firmware, under the real driver
    #[command(subcommand)]
    Sim(Sim),
    /// Offer a card to Linux as a network interface, until it is interrupted
    Net(Net),
    /// Send a file over a channel
    Send(Transfer),
    /// Receive a file over a channel
    Recv(Transfer),
    /// Show what a card is, its ports and its addresses
    Info(Watch),
    /// Show a card's counters
    Stats {
        #[command(flatten)]
        watch: Watch,
        /// Show them again this often, with their rates, until interrupted
        #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1s", value_parser = time)]
        live: Option<Duration>,
    },
    /// Show a card's registers
    Regs(Watch),
    /// Show a card's firmware log
    Log {
        #[command(flatten)]
        watch: Watch,
        /// Go on until interrupted
        #[arg(long)]
        follow: bool,
    },
    /// Show what has happened to a card and its link
    Events {
        #[command(flatten)]
        watch: Watch,
        /// Go on until interrupted
        #[arg(long)]
        follow: bool,
    },
    /// Look for the other cards on the network, and list them
    #[command(alias = "neighbors")]
    Neighbours(Neighbours),
    /// Send an out-of-band signal to one neighbour or to all
    Signal(Signal),
    /// Reset a card's send side or its receive side
    Reset(Reset),
    /// Set up a card's second port, keepalive and loopback, and show how they stand
    Link(Link),
}

#[derive(Args)]
pub struct Net {
    /// The card: sim:SOCKET is the --control socket of a running `tidewire sim run`
    #[arg(long)]
    pub device: Device,
    /// The TAP interface to create. It gets the card's addresses
    #[arg(long, default_value = "tidewire0")]
    pub name: String,
    /// Its MTU
    #[arg(long, value_name = "BYTES", default_value_t = 1500)]
    pub mtu: u16,
    /// A socket to create, through which other commands reach the card with --device owner:PATH
    #[arg(long, value_name = "PATH")]
    pub serve: Option<PathBuf>,
    /// Print as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Watch {
    /// The card: sim:SOCKET is the --control socket of `tidewire sim run`, and owner:SOCKET the --serve socket of its owner
    #[arg(long)]
    pub device: Device,
    /// Print as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("peer").required(true))]
pub struct Transfer {
    /// The file, or - for standard input or output. One that is received changes only if all of it arrives
    pub file: PathBuf,
    /// sim:SOCKET, or verbs:NAME for a Linux RDMA device such as rxe0
    #[arg(long)]
    pub device: Device,
    /// The peer to connect to
    #[arg(long, value_name = "IP:PORT", group = "peer")]
    pub connect: Option<SocketAddrV4>,
    /// The port on which to wait for a peer instead
    #[arg(long, value_name = "PORT", group = "peer", value_parser = clap::value_parser!(u16).range(1..))]
    pub listen: Option<u16>,
    /// The buffers in each pool
    #[arg(long, value_name = "N", default_value_t = 16)]
    pub buffers: usize,
    /// The size of each, and so of the longest message
    #[arg(long, value_name = "BYTES", default_value = "128KiB", value_parser = size)]
    pub buffer_size: usize,
    /// The most payload in a packet, when a card connects. Above 1024, the network needs jumbo frames
    #[arg(long, value_name = "BYTES", default_value = "1024", value_parser = mtu)]
    pub mtu: Mtu,
    /// How long to wait for an ack. A simulated peer is slow, and needs seconds
    #[arg(long, value_name = "TIME", default_value = "80ms", value_parser = time)]
    pub ack_timeout: Duration,
    /// A socket to create, through which other commands reach the card with --device owner:PATH
    #[arg(long, value_name = "PATH")]
    pub serve: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Sim {
    /// Copy a file from one simulated card's host to another's
    Copy {
        /// The file to read
        source: PathBuf,
        /// The file to write, or a folder to put it in. A copy that fails leaves it as it was
        destination: PathBuf,
        #[command(flatten)]
        traffic: Traffic,
        #[command(flatten)]
        common: Common,
    },
    /// Measure a stream of equal messages, each checked at the far end
    Bench {
        #[command(flatten)]
        load: Load,
        #[command(flatten)]
        traffic: Traffic,
        #[command(flatten)]
        common: Common,
    },
    /// Run one card on a socket or a TAP device, until it is interrupted
    Run {
        #[command(flatten)]
        station: Station,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct Load {
    /// The length of each message, such as 64, 4k or 1MiB [default: 1MiB, 8 for atomics, 1514 for packets]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    size: Option<usize>,
    /// The messages from each sender [default: enough for a steady state]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The connections, or packet rings, that share them
    #[arg(long, value_name = "N", default_value_t = 1)]
    connections: usize,
    /// The messages that each has in flight [default: enough to fill the link]
    #[arg(long, value_name = "N", conflicts_with = "latency")]
    buffers: Option<usize>,
    /// Keep a channel's messages off flows, so that it recovers as standard RoCE does
    #[arg(long)]
    go_back_n: bool,
    /// Send in both directions at once
    #[arg(long)]
    both_ways: bool,
    /// Send one message at a time, and report its latency
    #[arg(long, conflicts_with_all = ["both_ways", "connections", "senders"])]
    latency: bool,
    /// Limit each connection to so many Mb/s on the wire
    #[arg(long, value_name = "MBPS", value_parser = clap::value_parser!(u32).range(1..))]
    rate_limit: Option<u32>,
    /// So many cards send to one more, through a switch
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..64))]
    senders: Option<u8>,
    /// The most that waits at one of the switch's outputs [default: 512KiB, or 4MiB on 100g]
    #[arg(long, value_name = "BYTES", value_parser = size, requires = "senders")]
    switch_buffer: Option<usize>,
    /// The depth from which the switch marks packets for ECN [default: a sixteenth of the buffer]
    #[arg(long, value_name = "BYTES", value_parser = size, requires = "senders")]
    ecn_threshold: Option<usize>,
    /// The switch marks nothing
    #[arg(long, requires = "senders", conflicts_with = "ecn_threshold")]
    no_ecn: bool,
    /// The switch sends no pause frames
    #[arg(long, requires = "senders")]
    no_pause: bool,
    /// Write each card's rate, the switch's queue and the resends over time, as CSV
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

impl Load {
    pub fn bench(&self, operation: Operation) -> Bench {
        let Load { connections, buffers, go_back_n, both_ways, latency, .. } = *self;
        let size = self.size.unwrap_or(match operation {
            Operation::Atomic => 8,
            Operation::Packet => 1514,
            _ => 1 << 20,
        });
        let count = self.count.unwrap_or(if latency {
            33
        } else {
            ((4 << 20) / size.max(1) as u64).clamp(32, 20_000)
        });
        let rate_limit = self.rate_limit.map(|mbps| 1_000_000 * u64::from(mbps));
        Bench {
            operation,
            size,
            count,
            connections,
            both_ways,
            latency,
            rate_limit,
            buffers,
            go_back_n,
        }
    }

    pub fn cable(&self, profile: &Profile) -> Cable {
        self.senders.map_or(Cable::SecondCard, |senders| {
            let usual = Switch::new(usize::from(senders) + 1, profile);
            let buffer_bytes = self.switch_buffer.unwrap_or(usual.buffer_bytes).min(1 << 30);
            let ecn_bytes =
                (!self.no_ecn).then_some(self.ecn_threshold.unwrap_or(buffer_bytes / 16));
            Cable::Switch(Switch { buffer_bytes, ecn_bytes, pause: !self.no_pause, ..usual })
        })
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("cable").required(true))]
pub struct Station {
    /// The card's MAC address
    #[arg(long, default_value = "02:00:00:00:00:01")]
    pub mac: MacAddr6,
    /// Its address and prefix, such as 192.0.2.1/24 [default: from DHCP]
    #[arg(long, value_name = "ADDRESS/LENGTH")]
    pub ip: Option<Ipv4Net>,
    /// Its router
    #[arg(long, value_name = "ADDRESS", requires = "ip")]
    pub gateway: Option<Ipv4Addr>,
    /// Its VLAN
    #[arg(long, value_name = "N")]
    pub vlan: Option<u16>,
    /// The UNIX datagram socket to create, where frames for the card arrive
    #[arg(long, value_name = "PATH", group = "cable", requires = "peer")]
    pub socket: Option<PathBuf>,
    /// The socket to which the card's frames go
    #[arg(long, value_name = "PATH", requires = "socket")]
    pub peer: Option<PathBuf>,
    /// The TAP device to use instead
    #[arg(long, value_name = "NAME", group = "cable")]
    pub tap: Option<String>,
    /// A socket to create, through which another program can take the card over with --device sim:PATH
    #[arg(long, value_name = "PATH")]
    pub control: Option<PathBuf>,
}

#[derive(Args)]
pub struct Traffic {
    /// How messages travel; atomic and packet are for bench only
    #[arg(long, default_value = "write", ignore_case = true, value_parser = one_of(["write", "read", "send", "channel", "atomic", "packet"], [Operation::Write, Operation::Read, Operation::Send, Operation::Channel, Operation::Atomic, Operation::Packet]))]
    pub op: Operation,
    /// Scatter the hosts' memory over pages of this size, from 4k to 1g
    #[arg(long, value_name = "BYTES", value_parser = size)]
    pub page_size: Option<usize>,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Common {
    /// The size and speed of the cards
    #[arg(long, default_value = "1g", ignore_case = true, value_parser = one_of(Profile::ALL.map(|profile| profile.name), Profile::ALL))]
    pub profile: Profile,
    /// The most payload in a packet: 256, 512, 1024, 2048 or 4096
    #[arg(long, value_name = "BYTES", default_value = "4096", value_parser = mtu)]
    pub mtu: Mtu,
    /// Decides every random choice: one seed gives one run
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The share of frames that vanish in each direction, such as 0.02 or 2%
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = fraction)]
    loss: f64,
    /// The share of frames in which a bit flips
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = fraction)]
    corrupt: f64,
    /// The share of frames that arrive twice
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = fraction)]
    duplicate: f64,
    /// The share of frames that later ones overtake
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = fraction)]
    reorder: f64,
    /// How many frame times such a frame is held back at most
    #[arg(long, value_name = "FRAMES", default_value_t = Faults::default().reorder_depth, value_parser = clap::value_parser!(u16).range(1..))]
    reorder_depth: u16,
    /// The cable's round-trip time, such as 10us
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = time)]
    rtt: Duration,
    /// The time that memory takes to answer; 250 is like PCIe
    #[arg(long, value_name = "CYCLES", default_value_t = 4)]
    memory_latency: u32,
    /// Record both directions, as sent, in simulated nanoseconds
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Record the sending card's waveforms, and the other's in FILE with .1 before the extension
    #[arg(long, value_name = "FILE")]
    pub vcd: Option<PathBuf>,
    /// Print each card's firmware log and counters on standard error
    #[arg(long)]
    pub log: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Common {
    pub fn config(&self) -> Config {
        let Common {
            profile,
            seed,
            loss,
            corrupt,
            duplicate,
            reorder,
            reorder_depth,
            rtt,
            memory_latency,
            ..
        } = *self;
        let (faults, pcap, vcd) = (
            Faults { loss, corrupt, duplicate, reorder, reorder_depth },
            self.pcap.clone(),
            self.vcd.clone(),
        );
        Config {
            profile,
            seed,
            faults,
            round_trip: rtt,
            memory_latency,
            pcap,
            vcd,
            ..Config::default()
        }
    }
}

pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    names: [&'static str; N],
    values: [T; N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).map(move |given| {
        values[names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(&given))
            .expect("a possible value")]
    })
}

/// `4k` and `4KiB` are both 4,096 bytes. `4kB` may mean that or 4,000, so it is refused.
fn size(text: &str) -> Result<usize, String> {
    let read = |config: parse_size::Config| {
        config.parse_size(text.trim()).map_err(|_| "expected a size such as 64, 4k or 1MiB")
    };
    let (binary, decimal) =
        (read(parse_size::Config::new().with_binary())?, read(parse_size::Config::new())?);
    if binary != decimal && text.trim().ends_with(['b', 'B']) {
        return Err(format!(
            "it could mean {decimal} or {binary} bytes; write the number, or a unit such as KiB or MiB"
        ));
    }
    Ok(binary as usize)
}

fn mtu(text: &str) -> Result<Mtu, String> {
    let bytes = size(text)?;
    Mtu::ALL
        .iter()
        .map(|&(mtu, ..)| mtu)
        .find(|mtu| mtu.bytes() == bytes)
        .ok_or("expected 256, 512, 1024, 2048 or 4096".into())
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let (number, whole) =
        text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let fraction = number.trim().parse::<f64>().map(|number| number / whole);
    fraction
        .ok()
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .ok_or("expected a fraction from 0 to 1, such as 0.02 or 2%")
}

pub fn time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(&text.trim().to_lowercase().replace('μ', "µ"))
        .map_err(|_| "expected a time with its unit, such as 10us or 1.5ms")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_typed_in_any_usual_way() {
        assert_eq!(
            ["4096", "4k", "4K", "4KiB", "4 kib", " 4096B"].map(size),
            [const { Ok(4096) }; 6]
        );
        assert!(size("4kB").unwrap_err().contains("4000 or 4096"));
        assert_eq!(["0.02", "2%", "2 %", "2e-2"].map(fraction), [Ok(0.02); 4]);
        assert!(["2", "-0.1", "NaN", "0,02", ""].map(fraction).iter().all(Result::is_err));
        assert_eq!(
            ["10us", "10 µs", "10μs", "10US", "0.01ms"].map(time),
            [Ok(Duration::from_micros(10)); 5]
        );
        assert_eq!(time("0"), Ok(Duration::ZERO));
        assert!(time("10").is_err());
    }
}
