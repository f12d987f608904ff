//! `tidewire net`: a card as a Linux network interface, until it is stopped.

use anyhow::Result;

use crate::arguments::Net;
use crate::interrupt::{TURN, stop_signal};
use crate::{device, print};

pub fn net(Net { device, name, mtu, serve, json }: Net) -> Result<()> {
    let (stopped, card) = (stop_signal()?, device.card()?);
    let _socket = serve.map(|path| device::serve(&card, &path)).transpose()?;
    let mut interface = card.interface(&name, mtu)?;
    print::line("interface", &format!("{name} {}", card.address().ip), json)?;
    while !stopped() {
        interface.pump()?;
        interface.wait(TURN)?;
    }
    Ok(())
}
