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

#[test]
fn an_overrun_ring_says_how_many_it_lost() {
    let (simulation, cards) = open(on(Cable::Open), SecondPort::Off);
    // In loopback the link stays up, so each change of a carrier makes just one entry.
    cards[0].link().set_loopback(true).unwrap();
    simulation.plug_cable(0, 1, true);
    simulation.run_for(MILLISECOND);
    let watcher = cards[0].monitor();
    events(&cards[0], |_| true);
    let (mut reader, mut times) = (EventReader::from_now(&watcher), vec![]);
    for change in 0..(1024 + 36) / 2 {
        times.extend([simulation.now(); 2]);
        (0..2).for_each(|port| simulation.plug_cable(0, port, change % 2 == 1));
        simulation.run_for(MILLISECOND);
    }
    let Reading { lost, entries } = reader.read(&watcher);
    assert_eq!((lost, entries.len()), (36, 1024));
    for (number, (entry, &time)) in entries.iter().zip(&times[36..]).enumerate() {
        let code = [EventCode::PortDown, EventCode::PortUp][number / 2 % 2];
        assert_eq!((entry.code, usize::from(entry.second)), (code, number % 2));
        assert!((time..time + MILLISECOND).contains(&entry.time));
    }
    assert_eq!(reader.read(&watcher), Reading::default());
    assert_eq!(events(&cards[0], |_| true), [Event::Missed(36)]);
}

/// The ring takes the RAM that is left, so firmware that grows could halve it unnoticed.
#[test]
fn the_other_profiles_have_their_rings() {
    for (profile, slots) in [(Profile::SMALL, 128), (Profile::HUNDRED_GIGABIT, 1024)] {
        let (simulation, cards) = open(Config { profile, ..on(Cable::Open) }, SecondPort::Off);
        assert_eq!(simulation.platform(0).read(HOST_MAILBOX + EVENT_SLOTS_AT), slots);
        let entries = EventReader::default().read(&cards[0].monitor()).entries;
        assert_eq!(entries[0].code, EventCode::Started);
    }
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
