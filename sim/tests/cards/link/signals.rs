//! Signals, and the mailbox through which any program sends them.

use tidewire_host::channel::ChannelError;
use tidewire_host::packets::{ContextOptions, Steering};
use tidewire_sim::{Fate, Faults};
use tidewire_spec::registers::HostRegister;

use super::*;

fn signals(card: &Card) -> Vec<Event> {
    events(card, |event| matches!(event, Event::Signal { .. }))
}

#[test]
fn each_signal_reaches_one_neighbour_and_all_once_despite_loss() {
    let (simulation, cards) = open(on_a_switch(3), SecondPort::Off);
    let link = cards[0].link();
    link.discover().unwrap();
    simulation.set_faults(Faults { loss: 0.3, duplicate: 0.3, ..Default::default() }).unwrap();
    for signal in 0..4 {
        let one = [Event::Signal { signal, from: ip(0) }];
        assert_eq!(link.signal(signal, Recipient::Ip(ip(2))).unwrap().acknowledged, 1);
        assert_eq!([1, 2].map(|card| signals(&cards[card])), [&[], &one[..]]);
        assert_eq!(link.signal(signal, Recipient::All).unwrap().acknowledged, 2);
        assert_eq!([0, 1, 2].map(|card| signals(&cards[card])), [&[], &one[..], &one]);
    }
}

#[test]
fn closing_wakes_a_blocked_peer_and_leaves_other_nodes_alone() {
    let (simulation, cards) = open(on_a_switch(3), SecondPort::Off);
    let [first, other, second] = [0, 2, 0].map(|card| channel(&cards[card], &cards[1]));
    let to = Recipient::Mac(Simulation::address(1).mac);
    cards[0].link().signal(1, to).unwrap();
    exchange(&first);

    // The first copy is lost, so the next comes while the peer is blocked.
    let mut lost = false;
    simulation.script(move |_, frame| match frame[12..14] == [0x88, 0xb5] {
        true if !std::mem::replace(&mut lost, true) => Fate::Drop,
        _ => Fate::Pass,
    });
    first[0].send(b"last").unwrap();
    assert_eq!(*first[1].receive().unwrap(), *b"last");
    let impatient = LinkControl::new(Impatient(simulation.platform(0))).unwrap();
    assert!(impatient.signal(CLOSING, to).is_err() && signals(&cards[1]).len() == 1);
    let start = simulation.now();
    assert!(matches!(first[1].receive_timeout(LONG), Err(ChannelError::Closed)));
    assert!((20..40).contains(&(simulation.now() - start).as_millis()));
    assert!(matches!(second[1].receive_timeout(MILLISECOND), Err(ChannelError::Closed)));
    exchange(&other);
}

/// A program whose clock races, so that it gives up on a request at once and leaves the card to it.
struct Impatient<P>(P);

impl<P: Platform> Platform for Impatient<P> {
    fn read(&self, offset: usize) -> u32 {
        self.0.read(offset)
    }
    fn write(&self, offset: usize, value: u32) {
        assert!(tidewire_spec::link::is_management(offset), "only the owner may write there");
        self.0.write(offset, value)
    }
    fn allocate(&self, _: usize) -> std::io::Result<Box<dyn DmaMemory>> {
        Err(std::io::ErrorKind::PermissionDenied.into())
    }
    fn wait(&self, timeout: Duration) {
        self.0.wait(timeout)
    }
    fn now(&self) -> Duration {
        self.0.now() * 3000
    }
}

#[test]
fn a_signal_finds_a_card_whose_host_takes_all_other_frames() {
    let pair = Pair::with(&Config::default(), Mtu::Bytes1024, |address| Address {
        vlan: Some(7),
        ..address
    });
    let options = ContextOptions { steering: Steering::Default, ..Default::default() };
    let _contexts = pair.cards.each_ref().map(|card| card.context(&options).unwrap());
    assert_eq!(pair.cards[0].link().signal(3, Recipient::Ip(ip(1))).unwrap().acknowledged, 1);
}

#[test]
fn errors_say_which() {
    let simulation = Simulation::new(&Config::default()).unwrap();
    simulation.run_for(MILLISECOND);
    let link = LinkControl::new(simulation.platform(0)).unwrap();
    assert!(matches!(link.discover(), Err(Error::NoMac)));
    let _cards = [0, 1].map(|card| simulation.open(card).unwrap());
    for refused in [
        link.signal(4, Recipient::All).map(drop),
        link.signal(0, Recipient::Mac([1; 6])).map(drop),
        link.signal(0, Recipient::Mac([0; 6])).map(drop),
        link.set_keepalive(Some(Duration::ZERO)),
        link.set_keepalive(Some(Duration::MAX)),
        link.hold_in_reset(Side::Send, Duration::ZERO),
    ] {
        assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
    }
    assert!(matches!(link.signal(1, Recipient::Ip(ip(5))), Err(Error::NoNeighbour(_))));
    simulation.cut_cable(0, 0, true);
    for to in [Recipient::Ip(ip(1)), Recipient::All] {
        let error = link.signal(1, to).unwrap_err();
        assert_eq!(error.to_string(), "1 of 1 neighbours did not acknowledge the signal");
    }
}

#[test]
fn a_program_waits_its_turn_but_not_for_one_that_has_died() {
    let (simulation, cards) = open(Config::default(), SecondPort::Off);
    simulation.platform(0).write(HostRegister::Manage.offset(), 0x1234);
    let start = simulation.now();
    cards[0].link().self_test().unwrap();
    assert_eq!((simulation.now() - start).as_secs(), 3);
}
