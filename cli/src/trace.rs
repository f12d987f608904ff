//! A benchmark's course over time, as CSV.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use tidewire_sim::workload::{Progress, Testbed};

/// A row is written when a message arrives, if the link could have sent this much since the last.
const INTERVAL_BYTES: u64 = 256 << 10;

pub struct Trace {
    file: BufWriter<File>,
    interval: Duration,
    last: Option<Progress>,
}

impl Trace {
    pub fn create(path: &Path, cards: usize, link_mbps: usize) -> io::Result<Self> {
        let mut file = BufWriter::new(File::create(path)?);
        let rates: String = (0..cards).map(|card| format!("card_{card}_gbps,")).collect();
        writeln!(file, "time_us,{rates}queue_bytes,retransmitted_packets")?;
        Ok(Trace {
            file,
            interval: Duration::from_nanos(8000 * INTERVAL_BYTES / link_mbps as u64),
            last: None,
        })
    }

    pub fn note(&mut self, testbed: &Testbed, now: &Progress) -> io::Result<()> {
        let last = self.last.get_or_insert_with(|| now.clone());
        let interval = now.elapsed - last.elapsed;
        if interval < self.interval {
            return Ok(());
        }
        write!(self.file, "{:.1},", now.elapsed.as_secs_f64() * 1e6)?;
        for (after, before) in now.sent_bytes.iter().zip(&last.sent_bytes) {
            write!(
                self.file,
                "{:.4},",
                8.0 * (after - before) as f64 / interval.as_nanos() as f64
            )?;
        }
        last.clone_from(now);
        writeln!(self.file, "{},{}", now.queue_bytes, testbed.retransmitted())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.flush()
    }
}
