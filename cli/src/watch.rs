//! `tidewire info`, `stats`, `regs` and `log`, which read a card and leave its owner alone.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::Term;
use heck::ToSnakeCase;
use macaddr::MacAddr6;
use serde_json::{Map, Value, json};
use tidewire_host::{Address, Info};
use tidewire_sim::Simulation;

use crate::arguments::Watch;
use crate::print;
use crate::run::{TURN, stop_signal};

pub fn info(Watch { device, json }: Watch) -> Result<()> {
    let Info { width, connections, packets, link_up, crashed, address, .. } =
        device.monitor()?.info();
    let Address { mac, ip, prefix, gateway, vlan, .. } = address;
    let facts = json!({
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

pub fn log(Watch { device, json }: Watch, follow: bool) -> Result<()> {
    let (monitor, stopped, mut log) = (device.monitor()?, stop_signal()?, Simulation::log());
    loop {
        let lines = log.lines(&monitor);
        monitor.check()?;
        for line in lines {
            writeln!(
                io::stdout(),
                "{}",
                if json { json!({ "line": line }).to_string() } else { line }
            )?;
        }
        if !follow || stopped() {
            return Ok(());
        }
        sleep(TURN);
    }
}
