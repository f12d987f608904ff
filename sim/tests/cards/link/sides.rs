//! Loopback, and the reset of each side.

use super::*;

at_both_widths!(loopback_returns_data_with_no_cable);

fn loopback_returns_data_with_no_cable(config: Config) {
    let (simulation, cards) = open(Config { cable: Cable::Open, ..config }, SecondPort::Off);
    let (card, link, frames) = (&cards[0], cards[0].link(), record(&simulation, 0));
    simulation.plug(0, false);
    link.self_test().unwrap();
    assert!(!card.monitor().info().link_up);
    link.set_loopback(true).unwrap();
    card.wait_for_link(MILLISECOND).unwrap();
    let ends = channel(card, card);
    exchange(&ends);
    let [near, far] = ends;
    near.close(LONG).unwrap();
    assert!(matches!(far.receive_timeout(LONG), Err(channel::ChannelError::Closed)));

    // With a cable it is no different.
    simulation.plug(0, true);
    exchange(&channel(card, card));
    assert_eq!(frames.take().len(), 0);
}

#[test]
fn resetting_one_side_leaves_the_other_running() {
    let (simulation, cards) = open(Config::default(), SecondPort::Off);
    let (link, ends) = (cards[0].link(), channel(&cards[0], &cards[1]));
    for (side, dead, live) in [(Side::Send, 1, 0), (Side::Receive, 0, 1)] {
        link.hold_in_reset(side, 100 * MILLISECOND).unwrap();
        ends.iter().for_each(|end| end.send(b"during").unwrap());
        assert_eq!(*ends[live].receive_timeout(MILLISECOND).unwrap(), *b"during");
        assert!(ends[dead].receive_timeout(30 * MILLISECOND).is_err());
        assert!(matches!(link.self_test(), Err(Error::SelfTestFailed)));
        assert_eq!(link.monitor().link_status().in_reset, [dead == 1, dead == 0]);

        // The connection outlives it.
        assert_eq!(*ends[dead].receive_timeout(LONG).unwrap(), *b"during");
        let start = simulation.now();
        link.reset(side).unwrap();
        assert_eq!((simulation.now() - start).as_millis(), 1);
        link.self_test().unwrap();
        exchange(&ends);
    }
}

#[test]
fn a_card_with_one_port_says_so_and_still_signals() {
    let (_simulation, cards) = open(config(Profile::SMALL), SecondPort::Off);
    let link = cards[0].link();
    for refused in
        [link.self_test(), link.reset(Side::Send), link.set_second_port(SecondPort::Bypass)]
    {
        assert!(matches!(refused, Err(Error::OnePort)));
    }
    assert_eq!(link.signal(2, Recipient::Ip(ip(1))).unwrap().acknowledged, 1);
}
