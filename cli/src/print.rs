//! Results, for people and for programs.

use std::fmt::Debug;
use std::io::{self, Write};

use heck::ToSnakeCase;
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};
use tidewire_host::Monitor;
use tidewire_sim::Simulation;
use tidewire_sim::workload::{Operation, Report};

use crate::arguments::Common;

/// Prints a report. A benchmark's is also given `per_message`.
pub fn report(
    report: &Report,
    operation: Operation,
    common: &Common,
    per_message: bool,
) -> io::Result<()> {
    let Report {
        bytes,
        messages,
        cycles,
        goodput_gbps,
        limit_gbps,
        retransmitted_packets,
        sim_cycles_per_second,
        latency,
        message_cycles: [median, tail],
        slowest_share,
    } = *report;
    let (mut out, cycles_per_message) = (io::stdout().lock(), cycles as f64 / messages as f64);
    if common.json {
        let mut object = json!({
            "bytes": bytes,
            "cycles": cycles,
            "goodput_gbps": goodput_gbps,
            "limit_gbps": limit_gbps,
            "retransmitted_packets": retransmitted_packets,
            "sim_cycles_per_second": sim_cycles_per_second.round(),
        });
        if per_message {
            object["messages"] = messages.into();
            object["cycles_per_message"] = cycles_per_message.into();
            object["latency_median_cycles"] = median.into();
            object["latency_p99_cycles"] = tail.into();
        }
        if let Some(share) = slowest_share {
            object["slowest_share"] = share.into();
        }
        if let Some(latency) = latency {
            object["doorbell_to_wire_cycles"] = latency.doorbell_to_wire_cycles.into();
            object["one_way_cycles"] = latency.one_way_cycles.into();
        }
        return writeln!(out, "{object}");
    }

    let (profile, operation) = (common.profile, format!("{:?}", operation).to_uppercase());
    writeln!(
        out,
        "{} by {operation} between simulated {} cards, MTU {}",
        HumanBytes(bytes),
        profile.name,
        common.mtu.bytes()
    )?;
    let microseconds = cycles as f64 / profile.clock_mhz as f64;
    writeln!(
        out,
        "  time       {} cycles at {} MHz ({microseconds:.1} µs)",
        HumanCount(cycles),
        profile.clock_mhz
    )?;
    if bytes > 0 {
        let (scale, unit) = if profile.link_mbps > 1000 { (1.0, "Gb/s") } else { (1000.0, "Mb/s") };
        let (goodput, limit, share) =
            (scale * goodput_gbps, scale * limit_gbps, 100.0 * goodput_gbps / limit_gbps);
        writeln!(
            out,
            "  goodput    {goodput:.2} {unit}: {share:.1}% of the wire's limit, {limit:.2} {unit}"
        )?;
    }
    if per_message {
        writeln!(
            out,
            "  messages   {}, {cycles_per_message:.2} cycles each",
            HumanCount(messages)
        )?;
        writeln!(
            out,
            "  in flight  {} cycles from post to arrival (median), {} (99th percentile)",
            HumanCount(median),
            HumanCount(tail)
        )?;
    }
    if let Some(share) = slowest_share {
        writeln!(out, "  fairness   the slowest flow had {:.1}% of a fair share", 100.0 * share)?;
    }
    if let Some(latency) = latency {
        writeln!(
            out,
            "  latency    {} cycles from doorbell to wire, {} one way (medians)",
            latency.doorbell_to_wire_cycles, latency.one_way_cycles
        )?;
    }
    writeln!(out, "  resent     {} packets", HumanCount(retransmitted_packets))?;
    writeln!(out, "  simulator  {} cycles/s", HumanCount(sim_cycles_per_second as u64))
}

/// Prints each card's log, and its counters that are not zero.
pub fn logs(cards: impl IntoIterator<Item = Monitor>) {
    for (number, card) in cards.into_iter().enumerate() {
        for line in Simulation::log().lines(&card) {
            eprintln!("card {number}: {line}");
        }
        let counts = card.counters().into_iter().filter(|&(_, count)| count > 0);
        eprintln!(
            "card {number}: {}",
            counts.map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
        );
    }
}

/// The name of an enum's value, as the command spells it.
pub fn name(value: impl Debug) -> String {
    format!("{value:?}").to_snake_case()
}

/// Prints an object, as it is or a fact a line.
pub fn facts(facts: &Value, json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if json {
        return writeln!(out, "{facts}");
    }
    facts.as_object().into_iter().flatten().try_for_each(|(name, value)| match value {
        Value::Null => writeln!(out, "{name:<22}none"),
        Value::String(text) => writeln!(out, "{name:<22}{text}"),
        value => writeln!(out, "{name:<22}{value}"),
    })
}

/// Prints one fact.
pub fn line(name: &str, value: &str, json: bool) -> io::Result<()> {
    let text = if json { json!({ name: value }).to_string() } else { format!("{name} {value}") };
    writeln!(io::stdout(), "{text}")
}
