//! Finding neighbours, the reserve port, and chains.

use tidewire_sim::Fate;

use super::*;

at_both_widths!(the_reserve_carries_on_and_gives_way_again);

/// Streams 24 messages, and calls `midway` while some are on the wire. Returns the time from then to the last.
fn stream(simulation: &Simulation, [writer, reader]: &[Channel; 2], midway: impl Fn()) -> Duration {
    let (mut sent, mut since) = (0, Duration::ZERO);
    for received in 0..24 {
        while sent < 24.min(received + 4) {
            writer.send(&noise(sent, MESSAGE_BYTES)).unwrap();
            sent += 1;
        }
        if received == 8 {
            midway();
            since = simulation.now();
        }
        assert!(*reader.receive_timeout(LONG).unwrap() == noise(received, MESSAGE_BYTES));
    }
    let took = simulation.now() - since;
    writer.flush(LONG).unwrap();
    assert!(reader.receive_timeout(MILLISECOND).is_err(), "a message came twice");
    took
}

fn the_reserve_carries_on_and_gives_way_again(config: Config) {
    let config = Config { cable: Cable::MainAndReserve, ..config };
    let (simulation, cards) = open(config, SecondPort::Reserve);
    let ends = channel(&cards[0], &cards[1]);
    let pull = |broken: bool| simulation.plug_cable(0, 0, !broken);
    let cut = |broken| simulation.cut_cable(0, 0, broken);
    let all_move_to = |port| {
        for card in &cards {
            assert_eq!(
                wait_for(card, |event| matches!(event, Event::ActivePort(_))),
                Event::ActivePort(port)
            );
        }
    };
    for (how, fault) in [("pulled", &pull as &dyn Fn(bool)), ("cut", &cut)] {
        let resent = cards[0].counter(Counter::Retransmitted);
        let took = stream(&simulation, &ends, || fault(true));
        assert!(took < 400 * MILLISECOND && cards[0].counter(Counter::Retransmitted) > resent);
        all_move_to(PortId::Second);

        fault(false);
        let mended = simulation.now();
        all_move_to(PortId::Main);
        println!(
            "{how}: done {took:?} later, and back {:?} after the repair",
            simulation.now() - mended
        );
        // Only the main cable can carry this.
        simulation.cut_cable(0, 1, true);
        assert!(stream(&simulation, &ends, || {}) < 2 * MILLISECOND);
        simulation.cut_cable(0, 1, false);
    }
}

#[test]
fn three_cards_in_a_chain_find_each_other_and_exchange_data() {
    let (simulation, cards) =
        open(on(Cable::Chain { cards: 3, looped: false }), SecondPort::Bypass);
    simulation.run_for(70 * MILLISECOND);
    let alive = |card, port| (ip(card), port, Presence::Alive);
    assert_eq!(map(&cards[0]), [alive(1, PortId::Main), alive(2, PortId::Main)]);
    assert_eq!(map(&cards[1]), [alive(0, PortId::Second), alive(2, PortId::Main)]);
    assert_eq!(map(&cards[2]), [alive(0, PortId::Second), alive(1, PortId::Second)]);
    (0..3).for_each(|card| exchange(&channel(&cards[card], &cards[(card + 1) % 3])));
}

#[test]
fn eight_cards_on_a_switch_find_each_other_and_exchange_data() {
    let (simulation, cards) = open(on_a_switch(8), SecondPort::Off);
    // Each asks at once, and next when the test is over.
    cards.iter().for_each(|card| card.link().set_keepalive(Some(200 * MILLISECOND)).unwrap());
    simulation.run_for(70 * MILLISECOND);
    for (own, card) in cards.iter().enumerate() {
        let others = (0..8).filter(|&other| other != own);
        assert!(map(card).into_iter().eq(others.map(|at| (ip(at), PortId::Main, Presence::Alive))));
    }
    (0..4).for_each(|card| exchange(&channel(&cards[card], &cards[card + 4])));
}

#[test]
fn a_looped_chain_does_not_storm_and_every_card_stays_in_reach() {
    let (simulation, cards) = open(on(Cable::Chain { cards: 3, looped: true }), SecondPort::Bypass);
    let stopped = || -> Vec<usize> {
        (0..3).filter(|&card| cards[card].monitor().link_status().looped).collect()
    };
    let forwarded = || cards.iter().map(|card| card.counter(Counter::Forwarded)).sum::<u32>();
    simulation.run_for(MILLISECOND);
    let [breaker] = stopped()[..] else { panic!("{:?} have stopped", stopped()) };
    let [next, last] = [1, 2].map(|step| (breaker + step) % 3);

    // No card knows a stranger's broadcast for its own, so only the break keeps it from going round for ever.
    let broadcast_from = |mac: [u8; 6]| [&[0xff; 6][..], &mac, &[0x88, 0xb6], &[0; 46]].concat();
    let before = forwarded();
    simulation.inject(next, &broadcast_from([6; 6]));
    simulation.run_for(MILLISECOND);
    assert!(forwarded() - before < 20);
    simulation.run_for(200 * MILLISECOND);
    assert_eq!(stopped(), [breaker]);
    for card in &cards {
        assert!(map(card).iter().map(|node| node.2).eq([Presence::Alive; 2]));
    }
    let ends = channel(&cards[breaker], &cards[last]);
    exchange(&ends);
    assert!(cards.iter().all(|card| card.counter(Counter::RxDuplicates) == 0));

    // With the loop cut elsewhere, the cards on the two sides of the cut need it to forward again.
    simulation.cut_cable(next, 0, true);
    let news =
        [(); 2].map(|()| wait_for(&cards[breaker], |event| matches!(event, Event::Looped(_))));
    assert_eq!(news, [true, false].map(Event::Looped));
    exchange(&ends);
    assert!(cards[next].link().signal(1, Recipient::Mac(Simulation::address(last).mac)).is_ok());

    // If all hear themselves at once, all but one must give way.
    simulation.cut_cable(next, 0, false);
    (0..3).for_each(|card| simulation.inject(card, &broadcast_from(Simulation::address(card).mac)));
    simulation.run_for(MILLISECOND);
    assert_eq!(stopped().len(), 3);
    simulation.run_for(210 * MILLISECOND);
    assert_eq!(stopped().len(), 1);
    exchange(&ends);
}

#[test]
fn keepalive_watches_each_direction() {
    let (simulation, cards) = open(Config::default(), SecondPort::Off);
    let period = 20 * MILLISECOND;
    cards.iter().for_each(|card| card.link().set_keepalive(Some(period)).unwrap());
    let after_four_periods = || {
        simulation.run_for(4 * period + MILLISECOND);
        [0, 1].map(|card| events(&cards[card], |event| matches!(event, Event::Neighbour(..))))
    };
    let stand = |[of_1, of_0]: [Presence; 2]| {
        [vec![Event::Neighbour(ip(1), of_1)], vec![Event::Neighbour(ip(0), of_0)]]
    };
    assert_eq!(after_four_periods(), stand([Presence::Alive; 2]));
    simulation.script(|from, _| if from == 0 { Fate::Drop } else { Fate::Pass });
    assert_eq!(after_four_periods(), stand([Presence::OneWay, Presence::Lost]));
    let frames = record(&simulation, 0);
    assert_eq!(after_four_periods(), stand([Presence::Alive; 2]));
    assert!((8..=12).contains(&frames.take().len()), "an ask and an answer in each period");

    cards.iter().for_each(|card| card.link().set_keepalive(None).unwrap());
    simulation.run_for(period);
    frames.take();
    simulation.run_for(Duration::from_secs(600));
    assert_eq!(frames.take().len(), 0);
}
