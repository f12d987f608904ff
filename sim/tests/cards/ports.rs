//! What the second port's gateware does inside whole cards.

use std::time::Duration;

use tidewire_host::link::{SecondPort, Side};
use tidewire_host::*;
use tidewire_sim::{Cable, Config, Faults, Simulation};

use crate::support::*;

at_both_widths!(a_bad_frame_is_still_bad_beyond_a_bypass);

const MILLISECOND: Duration = Duration::from_millis(1);
const PAUSE: [u8; 14] = [1, 0x80, 0xc2, 0, 0, 1, 2, 2, 2, 2, 2, 2, 0x88, 8];

fn a_bad_frame_is_still_bad_beyond_a_bypass(config: Config) {
    let simulation =
        Simulation::new(&Config { cable: Cable::Chain { cards: 3, looped: false }, ..config })
            .unwrap();
    let cards = [0, 1, 2]
        .map(|card| Card::open(simulation.platform(card), Simulation::address(card)).unwrap());
    cards.iter().for_each(|card| card.link().set_second_port(SecondPort::Bypass).unwrap());
    simulation.run_for(20 * MILLISECOND);
    let frame = [&[0xff; 6][..], &[2; 6], &[0x90, 0], &noise(1, 1000)].concat();
    for bad in [0, 1] {
        // Only the cable from card 0 to card 1 spoils it.
        simulation.set_faults(Faults { corrupt: bad.into(), ..Faults::default() }).unwrap();
        simulation.inject_at(1, 1, &frame);
        simulation.set_faults(Faults::default()).unwrap();
        simulation.run_for(MILLISECOND / 20);
        assert_eq!(cards.each_ref().map(|card| card.counter(Counter::RxBadFcs)), [0, bad, bad]);
    }
}

/// The longest pause lasts 33 ms.
#[test]
fn a_reset_of_the_send_side_forgets_pauses() {
    let mut pair = Pair::new(&Config::default(), Mtu::Bytes256);
    pair.options.ack_timeout = MILLISECOND;
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, &[0], Rights::Write));
    for opcode in [[0, 1], [1, 1]] {
        pair.simulation.inject(0, &[&PAUSE[..], &opcode, &[0xff; 44]].concat());
        pair.simulation.run_for(MILLISECOND / 100);
        near.post(Request::new(Work::Write(exposed.remote(0)), pair.buffer(0, &[1]))).unwrap();
        assert!(pair.queues[0].wait(MILLISECOND / 10).is_none());
        pair.cards[0].link().reset(Side::Send).unwrap();
        pair.queues[0].wait(5 * MILLISECOND).expect("it sends again").result.unwrap();
    }
}

#[test]
fn a_reset_of_the_receive_side_lifts_its_pause() {
    let pair = Pair::with(&Config::default(), Mtu::Bytes1024, |address| Address {
        send_pause: true,
        ..address
    });
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, &[0; 12_000], Rights::Write));
    let frames = record(&pair.simulation, 1);
    let next_pause = || {
        let quanta =
            |frame: Vec<u8>| (frame[12..14] == PAUSE[12..]).then(|| [frame[16], frame[17]]);
        pair.simulation.run_until(MILLISECOND / 2, || frames.take().into_iter().find_map(quanta))
    };
    pair.simulation.stall_memory(1, 0.9999);
    near.post(Request::new(Work::Write(exposed.remote(0)), pair.buffer(0, &[1; 12_000]))).unwrap();
    assert_eq!([next_pause(), next_pause()], [Some([0xff; 2]), None]);
    pair.cards[1].link().hold_in_reset(Side::Receive, MILLISECOND).unwrap();
    assert_eq!(next_pause(), Some([0; 2]));
    pair.simulation.stall_memory(1, 0.0);
}
