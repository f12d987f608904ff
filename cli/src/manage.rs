//! `tidewire neighbours`, `signal`, `reset` and `link`, which work beside a card's owner.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use macaddr::MacAddr6;
use serde_json::{Value, json};
use tidewire_host::link::{LinkStatus, Neighbour, Recipient, SIGNALS, SecondPort, Side};

use crate::arguments::{Watch, one_of, time};
use crate::print::{self, name};

#[derive(Args)]
pub struct Neighbours {
    #[command(flatten)]
    watch: Watch,
    /// Show the card's map as it is, and send nothing
    #[arg(long)]
    known: bool,
}

#[derive(Args)]
pub struct Signal {
    /// From 0 to 3. Signal 0 means "closing", and ends the receiver's connections to this card
    #[arg(value_parser = clap::value_parser!(u8).range(0..i64::from(SIGNALS)))]
    signal: u8,
    /// A neighbour's IP or MAC address, or all
    #[arg(long, value_name = "ADDRESS", value_parser = recipient)]
    to: Recipient,
    #[command(flatten)]
    watch: Watch,
}

#[derive(Args)]
pub struct Reset {
    /// The side to reset. The other runs on
    #[arg(ignore_case = true, value_parser = one_of(["send", "receive"], [Side::Send, Side::Receive]))]
    side: Side,
    /// Hold it in reset for so long, and return at once
    #[arg(long, value_name = "TIME", value_parser = time)]
    hold: Option<Duration>,
    #[command(flatten)]
    watch: Watch,
}

#[derive(Args)]
pub struct Link {
    #[command(flatten)]
    watch: Watch,
    /// What the second port is for
    #[arg(long, value_name = "USE", ignore_case = true, value_parser = one_of(["off", "reserve", "bypass"], [SecondPort::Off, SecondPort::Reserve, SecondPort::Bypass]))]
    second_port: Option<SecondPort>,
    /// How often to ask neighbours whether they are alive; 0 is never
    #[arg(long, value_name = "TIME", value_parser = time)]
    keepalive: Option<Duration>,
    /// In loopback the card hears only itself, and nothing leaves
    #[arg(long, value_name = "STATE", ignore_case = true, value_parser = one_of(["on", "off"], [true, false]))]
    loopback: Option<bool>,
    /// Send a frame round the loopback, and fail unless it returns
    #[arg(long)]
    self_test: bool,
}

fn recipient(text: &str) -> Result<Recipient, &'static str> {
    let text = text.trim();
    (text.eq_ignore_ascii_case("all").then_some(Recipient::All))
        .or(text.parse().ok().map(Recipient::Ip))
        .or(text.parse().ok().map(|mac: MacAddr6| Recipient::Mac(mac.into_array())))
        .ok_or("expected an IPv4 address, a MAC address or all")
}

pub fn neighbours(Neighbours { watch, known }: Neighbours) -> Result<()> {
    let link = watch.device.link()?;
    let mut map = if known { link.monitor().neighbours() } else { link.discover()? };
    link.monitor().check()?;
    map.sort_by_key(|neighbour| (neighbour.ip, neighbour.mac));
    let rows = map.into_iter().map(|Neighbour { mac, ip, port, presence, .. }| {
        let ip = (!ip.is_unspecified()).then(|| ip.to_string());
        (MacAddr6::from(mac).to_string(), ip, name(port), name(presence))
    });
    if watch.json {
        let rows = rows.map(
            |(mac, ip, port, state)| json!({ "mac": mac, "ip": ip, "port": port, "state": state }),
        );
        return Ok(print::facts(&json!({ "neighbours": rows.collect::<Value>() }), true)?);
    }
    let heading = ("mac".into(), Some("ip".into()), "port".into(), "state".into());
    for (mac, ip, port, state) in [heading].into_iter().chain(rows) {
        writeln!(io::stdout(), "{mac:<19}{:<17}{port:<8}{state}", ip.as_deref().unwrap_or("none"))?;
    }
    Ok(())
}

pub fn signal(Signal { signal, to, watch }: Signal) -> Result<()> {
    let delivery = watch.device.link()?.signal(signal, to)?;
    Ok(print::facts(
        &json!({ "signal": signal, "acknowledged": delivery.acknowledged }),
        watch.json,
    )?)
}

pub fn reset(Reset { side, hold, watch }: Reset) -> Result<()> {
    let link = watch.device.link()?;
    hold.map_or_else(|| link.reset(side), |time| link.hold_in_reset(side, time))?;
    let state = if hold.is_some() { "in reset" } else { "running" };
    Ok(print::facts(&json!({ "side": name(side), "state": state }), watch.json)?)
}

pub fn link(Link { watch, second_port, keepalive, loopback, self_test }: Link) -> Result<()> {
    let link = watch.device.link()?;
    if let Some(period) = keepalive {
        link.set_keepalive((!period.is_zero()).then_some(period))?;
    }
    second_port.map_or(Ok(()), |mode| link.set_second_port(mode))?;
    loopback.map_or(Ok(()), |on| link.set_loopback(on))?;
    if self_test {
        link.self_test()?;
    }
    let status = link.monitor().link_status();
    link.monitor().check()?;
    Ok(print::facts(&link_facts(status), watch.json)?)
}

/// How the ports stand, for `link` and `info`.
pub fn link_facts(status: LinkStatus) -> Value {
    let LinkStatus { carriers, second_port, active, looped, loopback, in_reset, keepalive, .. } =
        status;
    let [main, second] = carriers.map(|up| if up { "up" } else { "down" });
    let [send, receive] = in_reset.map(|held| if held { "in reset" } else { "running" });
    json!({
        "main_port": main,
        "second_port": second_port.map(|_| second),
        "second_port_use": second_port.map(name),
        "active_port": if second_port == Some(SecondPort::Bypass) { "both".into() } else { name(active) },
        "loop_found": looped,
        "loopback": loopback,
        "send_side": send,
        "receive_side": receive,
        "keepalive_ms": keepalive.map(|period| period.as_millis() as u64),
    })
}
