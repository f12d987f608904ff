//! The `tidewire` command.

mod arguments;
mod destination;
mod print;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use arguments::{Command, Common, Sim};
use clap::Parser;
use destination::Destination;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tidewire_sim::workload::{self, Bench, Report, Testbed};

fn main() -> ExitCode {
    let Command::Sim(command) = match Command::try_parse() {
        Ok(command) => command,
        Err(error) if !error.to_string().starts_with("error:") => error.exit(),
        Err(error) => {
            let text = error.to_string();
            let cause = text
                .split("\n\n")
                .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
            let cause: Vec<_> =
                cause.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
            eprintln!("{}; try --help", cause.join("; "));
            return ExitCode::from(2);
        }
    };
    let outcome = match command {
        Sim::Copy { source, destination, common } => copy(&source, &destination, &common),
        Sim::Bench { size, count, connections, both_ways, latency, common } => {
            let count = count.unwrap_or(if latency {
                33
            } else {
                ((4 << 20) / size.max(1) as u64).clamp(32, 20_000)
            });
            bench(
                Bench { operation: common.op, size, count, connections, both_ways, latency },
                &common,
            )
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", format!("{error:#}").replace(char::is_control, "?"));
            ExitCode::FAILURE
        }
    }
}

/// A bar on standard error, if that is a terminal.
fn progress(length: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{wide_bar}} {counts}, {{eta}} left"))
        .expect("a valid template");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Runs `work` on two new cards.
fn simulate(
    common: &Common,
    work: impl FnOnce(&Testbed) -> Result<Report, tidewire_sim::Error>,
) -> Result<Report> {
    let testbed = Testbed::new(&common.config(), common.mtu)?;
    let report = work(&testbed);
    if common.log {
        print::logs(&testbed);
    }
    Ok(report.and_then(|report| testbed.simulation.finish().map(|()| report))?)
}

fn copy(source: &Path, destination: &Path, common: &Common) -> Result<()> {
    let opened = File::open(source).and_then(|file| match file.metadata()? {
        metadata if metadata.is_dir() => Err(io::Error::from(ErrorKind::IsADirectory)),
        metadata => Ok((file, metadata)),
    });
    let (file, metadata) = opened.with_context(|| format!("cannot read {}", source.display()))?;
    let path = if destination.is_dir() {
        destination.join(source.file_name().unwrap_or_default())
    } else {
        destination.into()
    };
    let resolved = |path: &Path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok();
    for record in common.pcap.iter().chain(&common.vcd) {
        ensure!(
            ![source, &path].map(resolved).contains(&resolved(record)),
            "{} cannot be both copied and a recording",
            record.display()
        );
    }
    let cannot_write = || format!("cannot write {}", path.display());
    let destination =
        Destination::create(&path, metadata.permissions()).with_context(cannot_write)?;
    let litter = destination.litter();
    ctrlc::set_handler(move || {
        litter.iter().for_each(|path| _ = fs::remove_file(path));
        std::process::exit(130);
    })?;

    let report = simulate(common, |testbed| {
        let bar = progress(metadata.len(), "{bytes} of {total_bytes}");
        workload::copy(testbed, common.op, file, bar.wrap_write(&destination.file))
    });
    let report = report
        .with_context(|| format!("cannot copy {} to {}", source.display(), path.display()))?;
    destination.commit().with_context(cannot_write)?;
    Ok(print::report(&report, common, false)?)
}

fn bench(what: Bench, common: &Common) -> Result<()> {
    let report = simulate(common, |testbed| {
        let bar = progress(
            what.count.saturating_mul(1 + u64::from(what.both_ways)),
            "{pos} of {len} messages",
        );
        workload::bench(testbed, what, |arrived| bar.set_position(arrived))
    })?;
    Ok(print::report(&report, common, true)?)
}
