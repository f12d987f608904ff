//! `tidewire net`: a card as a Linux network interface, until it is stopped.

use std::time::Duration;

use anyhow::{Context, Result};
use tidewire_host::Card;
use tidewire_sim::RemotePlatform;

use crate::arguments::{Device, Net};
use crate::print;
use crate::run::{TURN, stop_signal};

/// How long to wait for DHCP.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn net(Net { device, name, mtu, json }: Net) -> Result<()> {
    let (Device::Sim(path), stopped) = (device, stop_signal()?);
    let platform = RemotePlatform::connect(&path)
        .with_context(|| format!("cannot reach the card at {}", path.display()))?;
    let card = Card::take_over(platform)?;
    let ip = card.wait_for_address(PATIENCE)?;
    let mut interface = card.interface(&name, mtu)?;
    print::line("interface", &format!("{name} {ip}"), json)?;
    while !stopped() {
        interface.pump()?;
        interface.wait(TURN)?;
    }
    Ok(())
}
