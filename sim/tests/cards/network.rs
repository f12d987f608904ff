//! Being a good member of a network: tags, pauses, rates and congestion.

use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::workload::{self, Bench, Operation, Testbed};
use tidewire_sim::{Cable, Config, Simulation, Switch};

use crate::support::*;

at_both_widths!(
    frames_carry_their_vlan_priority_and_class,
    pause_frames_are_obeyed,
    a_full_receiver_can_pause_its_peer,
    rates_are_kept_to_two_percent,
    marked_packets_slow_their_sender_for_a_while,
    four_senders_share_one_receiver,
);

fn frames_carry_their_vlan_priority_and_class(config: Config) {
    let mut pair =
        Pair::with(&config, Mtu::Bytes256, |address| Address { vlan: Some(0x123), ..address });
    (pair.options.dscp, pair.options.lane) = (26, 3);
    let (listener, exposed) =
        (pair.cards[1].listen(1).unwrap(), pair.expose(1, &[0; 1000], Rights::All));
    let ([mut by_hand, _far], frames) = (pair.connect(), record(&pair.simulation, 0));
    let [mut dialled, mut accepted] =
        pair.queues.each_ref().map(|queue| queue.connection(Depth::default()).unwrap());
    dialled
        .dial(std::net::SocketAddrV4::new(Simulation::address(1).ip, 1), &pair.options, &[])
        .unwrap();
    accepted.accept(listener.next(LONG).unwrap().unwrap(), &pair.options, &[]).unwrap();
    dialled.established(LONG).unwrap();
    for (connection, length) in [(&mut by_hand, 1000), (&mut dialled, 3)] {
        let (data, remote) = (noise(1, length), exposed.remote(0));
        pair.run(connection, Work::Write(remote), pair.buffer(0, &data)).result.unwrap();
        assert!(
            *pair.run(connection, Work::Read(remote), pair.buffer(0, &vec![0; length])).buffer
                == data
        );
        assert_eq!(
            pair.run(connection, Work::FetchAdd(exposed.remote(8), 0), pair.buffer(0, &[0; 8]))
                .result,
            Ok(())
        );
    }

    let mut ports = std::collections::BTreeSet::new();
    for mut frame in frames.take() {
        let tag: Vec<_> = frame.drain(12..16).collect();
        let managed = frame[42] == 0x64;
        assert_eq!(
            (tag, frame[15]),
            if managed {
                (vec![0x81, 0, 0x01, 0x23], 0)
            } else {
                (vec![0x81, 0, 0x61, 0x23], 26 << 2 | 2)
            }
        );
        assert_eq!(frame[packet_end(&frame) - 4..][..4], icrc(&frame));
        ports.extend((!managed).then_some([frame[34], frame[35]]));
        pair.simulation.script(|_, _| tidewire_sim::Fate::Pass);
        pair.simulation.inject(1, &frame);
    }
    pair.simulation.run_for(Duration::from_millis(1));
    assert_eq!(
        (ports.len(), pair.cards[1].counter(Counter::RxMisaddressed)),
        (2, 11),
        "without their tag, all are dropped"
    );
}

fn pause_frames_are_obeyed(config: Config) {
    let quantum = Duration::from_nanos(512_000_000 / config.profile.link_mbps as u64) / 1000;
    let exact =
        |quanta: u64| Duration::from_nanos(quanta * 512_000 / config.profile.link_mbps as u64);
    let pair = Pair::new(&config, Mtu::Bytes256);
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, &[0], Rights::Write));
    let (frames, mut buffer) = (record(&pair.simulation, 0), pair.buffer(0, &[1]));
    let pause = |quanta: u16| {
        pair.simulation.inject(
            0,
            &[
                &[1, 0x80, 0xc2, 0, 0, 1, 2, 2, 2, 2, 2, 2, 0x88, 8, 0, 1][..],
                &quanta.to_be_bytes(),
                &[0; 42],
            ]
            .concat(),
        )
    };
    for (quanta, lifted_after) in [(500, None), (0xffff, Some(500))] {
        let start = pair.simulation.now();
        pause(quanta);
        pair.simulation.run_for(Duration::from_micros(2));
        near.post(Request::new(Work::Write(exposed.remote(0)), buffer)).unwrap();
        if let Some(quanta) = lifted_after {
            pair.simulation.run_for(exact(quanta));
            pause(0);
        }
        pair.simulation.run_until(LONG, || frames.take().pop()).unwrap();
        let late = (pair.simulation.now() - start).checked_sub(exact(500));
        assert!(late.is_some_and(|late| late < Duration::from_micros(3) + 8 * quantum), "{late:?}");
        buffer = pair.next(0).buffer;
    }
    assert_eq!(pair.cards[0].counter(Counter::RxPauses), 3);
}

fn a_full_receiver_can_pause_its_peer(config: Config) {
    for send_pause in [false, true] {
        let mut pair =
            Pair::with(&config, Mtu::Bytes1024, |address| Address { send_pause, ..address });
        pair.options.ack_timeout *= 30;
        let ([mut near, _far], data) =
            (pair.connect(), noise(1, config.profile.by_width(100_000, 1_000_000)));
        let exposed = pair.cards[1].expose(data.len(), Rights::Write).unwrap();
        pair.simulation.stall_memory(1, 0.8);
        pair.run(&mut near, Work::Write(exposed.remote(0)), pair.buffer(0, &data)).result.unwrap();
        let [overflowed, paused] = [Counter::RxOverflow, Counter::TxPauses]
            .map(|counter| pair.cards[1].counter(counter) > 0);
        assert!(
            contents(&exposed, data.len()) == data
                && [overflowed, paused] == [!send_pause, send_pause],
            "{overflowed} {paused}"
        );
    }
}

fn rates_are_kept_to_two_percent(config: Config) {
    let (link, narrow) = (config.profile.link_mbps as u64, config.profile.is_narrow());
    let testbed = Testbed::new(&config, Mtu::Bytes4096).unwrap();
    // Requests and READ responses are paced apart. A SEND is a request like a WRITE.
    for (mbps, operation) in [1, 37, link / 10, link / 2, link * 95 / 100, link]
        .into_iter()
        .flat_map(|mbps| [(mbps, Operation::Write), (mbps, Operation::Read)])
        .chain([(link / 10, Operation::Send)])
    {
        // Long enough that the first packets, which need not wait, count for little.
        let size = (mbps as usize * if narrow { 4000 } else { 200 }).max(1 << 20) / 4;
        let what = Bench { rate_limit: Some(mbps * 1_000_000), ..Bench::new(operation, size, 4) };
        let report = workload::bench(&testbed, what, |_| Ok(())).unwrap();
        let kept = report.goodput_gbps / report.limit_gbps * link as f64 / mbps as f64;
        assert!(
            (0.98..=1.02).contains(&kept) && report.retransmitted_packets == 0,
            "{operation:?} at {mbps} Mb/s: {kept}, {report:?}"
        );
    }
}

fn marked_packets_slow_their_sender_for_a_while(config: Config) {
    for congestion_control in [true, false] {
        let pair = Pair::with(&config, Mtu::Bytes4096, |address| Address {
            congestion_control,
            ..address
        });
        let ([mut near, far], exposed) =
            (pair.connect(), pair.cards[1].expose(1 << 28, Rights::Write).unwrap());
        let (frames, period) = (
            record(&pair.simulation, 0),
            Duration::from_micros(config.profile.by_width(1000, 55) as u64),
        );
        near.post(Request::new(
            Work::Write(exposed.remote(0)),
            pair.cards[0].buffer(1 << 28).unwrap(),
        ))
        .unwrap();
        let rate = || {
            frames.take();
            pair.simulation.run_for(period);
            frames.borrow().len()
        };
        let before = rate();
        // A repeat of an old packet, marked. Many within 50 µs draw one notification.
        let mut marked = roce_frame(0x07, far.endpoint().qpn, near.endpoint().psn, &[]);
        marked[15] = 3;
        mend_ip_checksum(&mut marked);
        let mark = || (0..5).for_each(|_| pair.simulation.inject(1, &marked));
        let during = (0..4).map(|_| mark()).map(|()| rate()).min().unwrap();
        pair.simulation.run_for(8 * period);
        let counts =
            [(1, Counter::RxMarked), (1, Counter::TxCongestion), (0, Counter::RxCongestion)]
                .map(|(card, counter)| pair.cards[card].counter(counter));
        assert_eq!(
            (counts, during * 100 < before * 90),
            ([20, 4, 4], congestion_control),
            "{before} and then {during}"
        );
        assert!(rate() + 2 >= before);
    }
}

fn four_senders_share_one_receiver(config: Config) {
    let (cable, count) =
        (Cable::Switch(Switch::new(5, &config.profile)), config.profile.by_width(25, 200) as u64);
    let testbed = Testbed::new(&Config { cable, ..config }, Mtu::Bytes4096).unwrap();
    let report =
        workload::bench(&testbed, Bench::new(Operation::Write, 64 << 10, count), |_| Ok(()))
            .unwrap();
    assert!(
        report.goodput_gbps >= 0.9 * report.limit_gbps && report.slowest_share.unwrap() >= 0.8,
        "{report:?}"
    );
    assert!(
        testbed.cards[..4].iter().all(|card| card.counter(Counter::RxCongestion) > 0)
            && testbed.simulation.switch_drops() == 0
    );
}

#[test]
fn a_peer_in_another_subnet_is_reached_through_the_gateway() {
    let (router, distant) = (Simulation::address(1), std::net::Ipv4Addr::new(198, 51, 100, 7));
    for gateway in [None, Some(router.ip)] {
        let pair = Pair::with(&config(tidewire_sim::Profile::GIGABIT), Mtu::Bytes1024, |address| {
            Address { gateway, ..address }
        });
        let mut near = pair.queues[0].connection(Depth::default()).unwrap();
        let connected = near.connect(Endpoint { ip: distant, qpn: 5, psn: 0 }, &pair.options);
        assert_eq!(matches!(connected, Err(Error::NoRoute(_))), gateway.is_none());
        if connected.is_ok() {
            let frames = record(&pair.simulation, 0);
            near.post(Request::new(Work::Send, pair.buffer(0, b"far"))).unwrap();
            let frame = pair.simulation.run_until(LONG, || frames.take().pop()).unwrap();
            assert!(frame[..6] == router.mac && frame[30..34] == distant.octets());
        }
    }
}
