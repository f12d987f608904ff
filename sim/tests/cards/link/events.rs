//! The event ring.

use tidewire_spec::link::EVENT_SLOTS_AT;
use tidewire_spec::registers::HOST_MAILBOX;

use super::*;

#[test]
fn a_watcher_reads_what_has_happened_with_or_without_an_owner() {
    let simulation = Simulation::new(&Config::default()).unwrap();
    let (watcher, mut reader) =
        (Monitor::new(simulation.platform(0)).unwrap(), EventReader::default());
    let mut news = || {
        simulation.run_for(20 * MILLISECOND);
        let Reading { lost: 0, entries } = reader.read(&watcher) else { panic!("some are lost") };
        assert!(entries.is_sorted_by_key(|entry| entry.time));
        assert!(entries.iter().all(|entry| entry.time < simulation.now()));
        entries
    };
    let text = |entries: Vec<Entry>| entries.iter().map(Entry::to_string).collect::<Vec<_>>();
    assert_eq!(text(news()), ["firmware started", "link up", "main port has a carrier"]);

    let pair = [0, 1].map(|card| simulation.open(card).unwrap());
    assert_eq!(text(news()), ["new owner", "address 192.0.2.1/24"]);
    drop(channel(&pair[0], &pair[1]));
    let [opened, closed] = news()[..] else { panic!() };
    assert_eq!((opened.code, opened.ip()), (EventCode::ConnectionOpened, ip(1)));
    assert!(closed.code == EventCode::ConnectionClosed && closed.channel == opened.channel);

    pair[1].link().signal(2, Recipient::Ip(ip(0))).unwrap();
    pair[0].link().reset(Side::Receive).unwrap();
    pair[0].freeze("test").and_then(|()| pair[0].thaw()).unwrap();
    let expected = [
        "neighbour 192.0.2.2 alive",
        "signal 2 from 192.0.2.2",
        "receive side in reset for 1 ms",
        "receive side out of reset",
        "frozen",
        "thawed",
    ];
    assert_eq!(text(news()), expected);
}

fn an_overrun_ring_says_how_many_it_lost(config: Config, slots: u32) {
    let (_simulation, cards) = open(Config { cable: Cable::Open, ..config }, SecondPort::Off);
    let (link, watcher) = (cards[0].link(), cards[0].monitor());
    events(&cards[0], |_| true);
    let mut reader = EventReader::from_now(&watcher);
    let set = |ms| link.set_keepalive(Some(Duration::from_millis(10_000 + u64::from(ms)))).unwrap();
    (0..slots + 37).for_each(set);
    let Reading { lost, entries } = reader.read(&watcher);
    assert_eq!(lost, 37);
    assert!(entries.iter().map(|entry| entry.first - 10_000).eq(37..slots + 37));
    assert_eq!(reader.read(&watcher), Reading::default());
    assert_eq!(events(&cards[0], |_| true), [Event::Missed(37)]);
}

#[test]
fn an_overrun_ring_says_how_many_it_lost_on_1g() {
    an_overrun_ring_says_how_many_it_lost(config(Profile::GIGABIT), 1024);
}

#[test]
fn the_ring_is_as_long_on_100g() {
    let (simulation, _cards) = open(config(Profile::HUNDRED_GIGABIT), SecondPort::Off);
    assert_eq!(simulation.platform(0).read(HOST_MAILBOX + EVENT_SLOTS_AT), 1024);
}

#[test]
fn an_overrun_ring_says_how_many_it_lost_on_small() {
    an_overrun_ring_says_how_many_it_lost(config(Profile::SMALL), 128);
}

#[test]
fn malformed_frames_are_counted_and_not_logged() {
    let (simulation, cards) = open(on(Cable::Open), SecondPort::Off);
    let (watcher, frames) = (cards[0].monitor(), record(&simulation, 0));
    let mut reader = EventReader::from_now(&watcher);
    for length in [28, 46, 1500] {
        let header = [&Simulation::address(0).mac[..], &[6; 6], &[0x88, 0xb5]].concat();
        simulation.inject(0, &[header, noise(1, length)].concat());
        simulation.run_for(MILLISECOND);
    }
    assert_eq!((watcher.link_status().malformed, frames.take().len()), (3, 0));
    assert_eq!(reader.read(&watcher), Reading::default());
}
