//! `tidewire info`, `stats`, `regs`, `log` and `events`, which read a card and leave its owner alone.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::Term;
use heck::ToSnakeCase;
use macaddr::MacAddr6;
use serde_json::{Map, Value, json};
use tidewire_host::link::{EventReader, Reading};
use tidewire_host::{Address, Info, Monitor};
use tidewire_sim::Simulation;

use crate::arguments::Watch;
use crate::interrupt::{TURN, stop_signal};
use crate::manage::link_facts;
use crate::print;

pub fn info(Watch { device, json }: Watch) -> Result<()> {
    let monitor = device.monitor()?;
    let (Info { width, connections, packets, link_up, crashed, address, .. }, status) =
        (monitor.info(), monitor.link_status());
    monitor.check()?;
    let Address { mac, ip, prefix, gateway, vlan, .. } = address;
    let mut facts = json!({
        "width_bits": width,
        "connections": connections,
        "packet_service": packets,
        "firmware": if crashed { "stopped" } else { "running" },
        "link": if link_up { "up" } else { "down" },
        "mac": MacAddr6::from(mac).to_string(),
        "ip": (!ip.is_unspecified()).then(|| format!("{ip}/{prefix}")),
        "gateway": gateway,
        "vlan": vlan,
    });
    for (name, value) in link_facts(status).as_object().into_iter().flatten() {
        facts[name] = value.clone();
    }
    Ok(print::facts(&facts, json)?)
}

pub fn regs(Watch { device, json }: Watch) -> Result<()> {
    let registers = device.monitor()?.registers();
    if json {
        let values: Map<_, _> = registers
            .into_iter()
            .map(|(name, _, value)| (name.to_snake_case(), value.into()))
            .collect();
        return Ok(print::facts(&values.into(), true)?);
    }
    let line = |(name, offset, value): (&str, _, _)| {
        writeln!(io::stdout(), "{offset:#04x}  {value:#010x}  {}", name.to_snake_case())
    };
    Ok(registers.into_iter().try_for_each(line)?)
}

/// With an `interval`, it goes on until it is interrupted, and also shows rates.
pub fn stats(Watch { device, json }: Watch, interval: Option<Duration>) -> Result<()> {
    let (monitor, stopped, terminal) = (device.monitor()?, stop_signal()?, Term::stdout());
    let mut last: Option<(Instant, Vec<(&str, u32)>)> = None;
    while !stopped() {
        let (now, counters) = (Instant::now(), monitor.counters());
        monitor.check()?;
        let show = |(index, &(name, count)): (usize, &(&str, u32))| match &last {
            Some((then, before)) if !json => {
                let rate =
                    f64::from(count.wrapping_sub(before[index].1)) / (now - *then).as_secs_f64();
                (name.to_snake_case(), format!("{count:<12}{rate:.0}/s").into())
            }
            _ => (name.to_snake_case(), Value::from(count)),
        };
        let facts: Map<_, _> = counters.iter().enumerate().map(show).collect();
        if last.is_some() && !json && terminal.is_term() {
            terminal.clear_last_lines(facts.len())?;
        }
        print::facts(&facts.into(), json)?;
        let Some(interval) = interval else { break };
        last = Some((now, counters));
        while !stopped() && now.elapsed() < interval {
            sleep(TURN.min(interval));
        }
    }
    Ok(())
}

pub fn log(watch: Watch, follow: bool) -> Result<()> {
    let mut log = Simulation::log();
    show_news(watch, follow, |monitor| {
        log.lines(monitor).into_iter().map(|line| (json!({ "line": line }), line)).collect()
    })
}

pub fn events(watch: Watch, follow: bool) -> Result<()> {
    let mut reader = EventReader::default();
    show_news(watch, follow, |monitor| {
        let Reading { lost, entries } = reader.read(monitor);
        let lost = (lost > 0)
            .then(|| (json!({ "lost": lost }), format!("{lost} events were overwritten unread")));
        let entries = entries.into_iter().map(|entry| {
            let object = json!({
                "time_us": entry.time.as_micros() as u64,
                "code": print::name(entry.code),
                "channel": entry.channel,
                "values": [entry.first, entry.second],
                "text": entry.to_string(),
            });
            (object, format!("{:>12.6}  {entry}", entry.time.as_secs_f64()))
        });
        lost.into_iter().chain(entries).collect()
    })
}

/// Prints a line for each thing that `news` returns, as JSON or as text, and goes on if asked to `follow`.
fn show_news(
    Watch { device, json }: Watch,
    follow: bool,
    mut news: impl FnMut(&Monitor) -> Vec<(Value, String)>,
) -> Result<()> {
    let (monitor, stopped) = (device.monitor()?, stop_signal()?);
    loop {
        let lines = news(&monitor);
        monitor.check()?;
        for (object, text) in lines {
            writeln!(io::stdout(), "{}", if json { object.to_string() } else { text })?;
        }
        if !follow || stopped() {
            return Ok(());
        }
        sleep(TURN);
    }
}
