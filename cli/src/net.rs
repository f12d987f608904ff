//! `tidewire net`: a card as a Linux network interface, until it is stopped.

use anyhow::Result;

use crate::arguments::Net;
use crate::print;
use crate::run::{TURN, stop_signal};

pub fn net(Net { device, name, mtu, json }: Net) -> Result<()> {
    let (stopped, card) = (stop_signal()?, device.card()?);
    let mut interface = card.interface(&name, mtu)?;
    print::line("interface", &format!("{name} {}", card.address().ip), json)?;
    while !stopped() {
        interface.pump()?;
        interface.wait(TURN)?;
    }
    Ok(())
}
