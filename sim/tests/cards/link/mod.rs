//! Link management, and what its tests share.

mod cables;
mod events;
mod sides;
mod signals;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use tidewire_host::channel::{Channel, ChannelOptions};
use tidewire_host::link::*;
use tidewire_host::*;
use tidewire_sim::{Cable, Config, Profile, Simulation, Switch};

use crate::support::*;

const MILLISECOND: Duration = Duration::from_millis(1);
const MESSAGE_BYTES: usize = 3000;

fn ip(card: usize) -> Ipv4Addr {
    Simulation::address(card).ip
}

/// Opens every card, and gives its second port a use.
fn open(config: Config, second_port: SecondPort) -> (Simulation, Vec<Card>) {
    let simulation = Simulation::new(&config).unwrap();
    let open = |card| Card::open(simulation.platform(card), Simulation::address(card)).unwrap();
    let cards: Vec<_> = (0..config.cards()).map(open).collect();
    cards.iter().for_each(|card| card.link().set_second_port(second_port).unwrap());
    (simulation, cards)
}

fn on(cable: Cable) -> Config {
    Config { cable, ..Config::default() }
}

fn on_a_switch(cards: usize) -> Config {
    on(Cable::Switch(Switch::new(cards, &Profile::GIGABIT)))
}

/// A channel with the default timers: the end on `from`, and the end on `to`.
fn channel(from: &Card, to: &Card) -> [Channel; 2] {
    let options = ChannelOptions { buffers: 8, buffer_bytes: MESSAGE_BYTES, ..Default::default() };
    let listener = Channel::listen(to, 5, &options).unwrap();
    let mut dialling =
        Channel::dial(from, SocketAddrV4::new(to.address().ip, 5), &options).unwrap();
    let far = listener.accept_timeout(LONG).unwrap();
    [dialling.established(LONG).unwrap(), far]
}

/// Sends a message each way.
#[track_caller]
fn exchange([near, far]: &[Channel; 2]) {
    for (seed, (from, to)) in (0..).zip([(near, far), (far, near)]) {
        from.send(&noise(seed, MESSAGE_BYTES)).unwrap();
        assert!(*to.receive_timeout(LONG).unwrap() == noise(seed, MESSAGE_BYTES));
    }
}

/// The events that wait for a card's owner, and that `wanted` holds for.
fn events(card: &Card, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
    std::iter::from_fn(|| card.next_event(Duration::ZERO).unwrap()).filter(wanted).collect()
}

/// The first such event, which must come within a second of the one before it.
#[track_caller]
fn wait_for(card: &Card, wanted: impl Fn(&Event) -> bool) -> Event {
    let next = || card.next_event(1000 * MILLISECOND).unwrap();
    std::iter::from_fn(next).find(wanted).expect("an event")
}

/// A card's neighbours, by address.
fn map(card: &Card) -> Vec<(Ipv4Addr, PortId, Presence)> {
    let mut nodes = card.monitor().neighbours();
    nodes.sort_by_key(|node| node.ip);
    assert!(nodes.iter().all(|node| node.mac == [2, 0, 0, 0, 0, node.ip.octets()[3]]));
    nodes.iter().map(|node| (node.ip, node.port, node.presence)).collect()
}
