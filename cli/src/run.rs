//! `tidewire sim run`: one card on a cable, until it is stopped.

use std::time::Duration;

use anyhow::Result;
use tidewire_host::{Address, Card, Event, Monitor};
use tidewire_sim::{Cable, Config, Handover, Server, Simulation};

use crate::arguments::{Common, Station};
use crate::interrupt::{TURN, stop_signal};
use crate::print;

pub fn run(station: Station, common: &Common) -> Result<()> {
    let Station { mac, ip, gateway, vlan, socket, peer, tap, control } = station;
    let cable = socket
        .zip(peer)
        .map(|(own, peer)| Cable::Socket { own, peer })
        .or(tap.map(Cable::Tap))
        .unwrap_or(Cable::Open);
    let address = ip.map_or(Address::dhcp(mac.into_array()), |ip| {
        Address::fixed(mac.into_array(), ip.addr(), ip.prefix_len())
    });
    let (stopped, address) = (stop_signal()?, Address { gateway, vlan, ..address });
    let simulation = Simulation::new(&Config { cable, ..common.config() })?;
    let mut server = control.map(|path| Server::bind(&simulation, &path)).transpose()?;
    let mut card = Some(Card::open(simulation.platform(0), address)?);
    while !stopped() {
        let patience = if server.is_some() { Duration::ZERO } else { TURN };
        let news = match card.as_ref().map(|card| card.next_event(patience)).transpose()?.flatten()
        {
            Some(Event::LinkUp) => Some(("link", "up".into())),
            Some(Event::LinkDown) => Some(("link", "down".into())),
            Some(Event::Address(ip)) => {
                Some(("address", ip.map_or("none".into(), |ip| ip.to_string())))
            }
            _ => None,
        };
        news.map_or(Ok(()), |(name, text)| print::line(name, &text, common.json))?;
        let Some(server) = &mut server else { continue };
        match server.turn(TURN) {
            Some(Handover::Claimed) => card = None,
            Some(Handover::Released) => {
                card = Some(Card::take_over(simulation.platform(0))?);
                server.forget_memory();
            }
            None => {}
        }
    }
    if common.log {
        print::logs([Monitor::new(simulation.platform(0))?]);
    }
    Ok(simulation.finish()?)
}
