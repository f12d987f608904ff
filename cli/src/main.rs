//! The `tidewire` command.

mod arguments;
mod destination;
mod device;
mod interrupt;
mod manage;
mod net;
mod print;
mod run;
mod trace;
mod transfer;
mod watch;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use arguments::{Command, Common, Load, Sim, Traffic};
use clap::Parser;
use destination::Destination;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tidewire_sim::workload::{self, Report, Testbed};
use tidewire_sim::{Cable, Config};
use trace::Trace;

fn main() -> ExitCode {
    let command = match Command::try_parse() {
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
        Command::Net(arguments) => net::net(arguments),
        Command::Send(arguments) => transfer::send(&arguments),
        Command::Recv(arguments) => transfer::receive(&arguments),
        Command::Info(watch) => watch::info(watch),
        Command::Stats { watch, live } => watch::stats(watch, live),
        Command::Regs(watch) => watch::regs(watch),
        Command::Log { watch, follow } => watch::log(watch, follow),
        Command::Events { watch, follow } => watch::events(watch, follow),
        Command::Neighbours(arguments) => manage::neighbours(arguments),
        Command::Signal(arguments) => manage::signal(arguments),
        Command::Reset(arguments) => manage::reset(arguments),
        Command::Link(arguments) => manage::link(arguments),
        Command::Sim(Sim::Copy { source, destination, traffic, common }) => {
            copy(&source, &destination, &traffic, &common)
        }
        Command::Sim(Sim::Bench { load, traffic, common }) => bench(&load, &traffic, &common),
        Command::Sim(Sim::Run { station, common }) => run::run(station, &common),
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
fn progress(length: Option<u64>, counts: &str) -> ProgressBar {
    let template = if length.is_some() {
        format!("{{wide_bar}} {counts}, {{eta}} left")
    } else {
        counts.into()
    };
    let style = ProgressStyle::with_template(&template).expect("a valid template");
    length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

fn open_source(path: &Path) -> Result<(File, fs::Metadata)> {
    let opened = File::open(path).and_then(|file| match file.metadata()? {
        metadata if metadata.is_dir() => Err(io::Error::from(ErrorKind::IsADirectory)),
        metadata => Ok((file, metadata)),
    });
    opened.with_context(|| format!("cannot read {}", path.display()))
}

/// Runs `work` on new cards.
fn simulate(
    (cable, traffic, common): (Cable, &Traffic, &Common),
    work: impl FnOnce(&Testbed) -> Result<Report, tidewire_sim::Error>,
) -> Result<Report> {
    let testbed = Testbed::new(
        &Config { cable, page_bytes: traffic.page_size, ..common.config() },
        common.mtu,
    )?;
    let report = work(&testbed);
    if common.log {
        print::logs(testbed.cards.iter().map(|card| card.monitor()));
    }
    Ok(report.and_then(|report| testbed.simulation.finish().map(|()| report))?)
}

fn copy(source: &Path, destination: &Path, traffic: &Traffic, common: &Common) -> Result<()> {
    let (file, metadata) = open_source(source)?;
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
    destination.litter().into_iter().for_each(interrupt::tidy_exit()?);

    let report = simulate((Cable::SecondCard, traffic, common), |testbed| {
        let bar = progress(Some(metadata.len()), "{bytes} of {total_bytes}");
        workload::copy(testbed, traffic.op, file, bar.wrap_write(&destination.file))
    });
    let report = report
        .with_context(|| format!("cannot copy {} to {}", source.display(), path.display()))?;
    destination.commit().with_context(cannot_write)?;
    Ok(print::report(&report, traffic.op, common, false)?)
}

fn bench(load: &Load, traffic: &Traffic, common: &Common) -> Result<()> {
    let (what, cable) = (load.bench(traffic.op), load.cable(&common.profile));
    let cards = Config { cable: cable.clone(), ..Config::default() }.cards();
    let cannot_write =
        || format!("cannot write {}", load.trace.clone().unwrap_or_default().display());
    let trace =
        load.trace.as_ref().map(|path| Trace::create(path, cards, common.profile.link_mbps));
    let mut trace = trace.transpose().with_context(cannot_write)?;
    let report = simulate((cable, traffic, common), |testbed| {
        let bar = progress(
            Some(what.count.saturating_mul((cards as u64 - 1) << u8::from(what.both_ways))),
            "{pos} of {len} messages",
        );
        workload::bench(testbed, what, |now| {
            bar.set_position(now.messages);
            trace.as_mut().map_or(Ok(()), |trace| trace.note(testbed, now))
        })
    })?;
    trace.map_or(Ok(()), Trace::finish).with_context(cannot_write)?;
    Ok(print::report(&report, traffic.op, common, true)?)
}
