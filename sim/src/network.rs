//! What happens to a frame between one end of the cable and the other.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::{Endianness, TsResolution};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tidewire_spec::Profile;
use tidewire_spec::headers::{ETHERTYPE_IPV4, IP_AT};

use crate::card::{Frame, wire_time_ps};
use crate::{Config, Error, Faults};

/// What a script does with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It goes on, to take its chances with the [`Faults`].
    Pass,
    /// It vanishes.
    Drop,
}

pub type Script = Box<dyn FnMut(usize, &[u8]) -> Fate>;

pub struct Network {
    pub faults: Faults,
    pub script: Option<Script>,
    profile: Profile,
    delay_ps: u64,
    dice: Vec<SmallRng>,
    /// The frame bytes that each end has sent.
    pub sent_bytes: Vec<u64>,
    capture: Option<io::Result<PcapWriter<BufWriter<File>>>>,
}

impl Network {
    pub fn new(config: &Config, seeds: &mut SmallRng) -> Result<Self, Error> {
        let header = PcapHeader {
            ts_resolution: TsResolution::NanoSecond,
            endianness: Endianness::Little,
            ..Default::default()
        };
        let file = config
            .pcap
            .as_ref()
            .map(|path| File::create(path).map_err(|error| Error::File(path.clone(), error)))
            .transpose()?;
        Ok(Network {
            faults: config.faults,
            script: None,
            profile: config.profile,
            delay_ps: config.round_trip.as_nanos() as u64 * 500,
            dice: (0..config.cards().max(2))
                .map(|_| SmallRng::seed_from_u64(seeds.random()))
                .collect(),
            sent_bytes: vec![0; config.cards().max(2)],
            capture: file.map(|file| {
                PcapWriter::with_header(BufWriter::new(file), header).map_err(io::Error::other)
            }),
        })
    }

    /// Takes a frame from one end, and gives `arrive` each copy that reaches the other.
    pub fn carry(&mut self, from: usize, mut frame: Frame, mut arrive: impl FnMut(Frame)) {
        if let Some(Ok(writer)) = &mut self.capture {
            let packet = PcapPacket::new(
                Duration::from_nanos(frame.start_ps / 1000),
                frame.bytes.len() as u32,
                &frame.bytes,
            );
            if let Err(error) = writer.write_packet(&packet) {
                self.capture = Some(Err(match error {
                    pcap_file::PcapError::IoError(error) => error,
                    other => io::Error::other(other),
                }));
            }
        }
        self.sent_bytes[from] += frame.bytes.len() as u64;
        let (dice, faults) = (&mut self.dice[from], self.faults);
        if self.script.as_mut().is_some_and(|script| script(from, &frame.bytes) == Fate::Drop)
            || dice.random_bool(faults.loss)
        {
            return;
        }
        frame.start_ps += self.delay_ps;
        if dice.random_bool(faults.duplicate) {
            arrive(frame.clone());
        }
        if dice.random_bool(faults.corrupt) && !frame.bytes.is_empty() {
            // ARP has no checksum of its own, so nothing could catch a fault that gets past the FCS.
            let is_ip = frame.bytes.get(IP_AT - 2..IP_AT) == Some(&ETHERTYPE_IPV4.to_be_bytes());
            let bit = dice.random_range(0..8 * frame.bytes.len());
            frame.bytes[bit / 8] ^= 1 << (bit % 8);
            frame.bad_fcs |= !is_ip || dice.random();
        }
        if dice.random_bool(faults.reorder) {
            frame.start_ps += dice.random_range(1..=u64::from(faults.reorder_depth))
                * wire_time_ps(&self.profile, frame.bytes.len())
                + 1;
        }
        arrive(frame);
    }

    /// Ends the capture, and says whether all of it was written.
    pub fn finish(&mut self) -> io::Result<()> {
        self.capture.take().map_or(Ok(()), |writer| writer?.into_writer().flush())
    }
}
