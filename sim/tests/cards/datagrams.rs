//! Unreliable datagrams.

use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::{Config, Simulation};

use crate::support::*;

at_both_widths!(
    datagrams_land_after_their_grh,
    unwanted_datagrams_are_dropped_and_harm_nothing,
    none_follows_one_that_fails
);

const QKEY: u32 = 0x1122_3344;

fn ends(pair: &Pair) -> ([Connection; 2], Path) {
    let ends = pair
        .queues
        .each_ref()
        .map(|queue| queue.datagrams(Depth::default(), &pair.options, QKEY).unwrap());
    (ends, pair.cards[0].path(Simulation::address(1).ip, &Options::default()).unwrap())
}

fn datagrams_land_after_their_grh(config: Config) {
    for vlan in [None, Some(5)] {
        let pair = Pair::with(&config, Mtu::Bytes4096, |address| Address { vlan, ..address });
        let (([mut near, mut far], path), frames) = (ends(&pair), record(&pair.simulation, 0));
        for (round, length) in [0, 1, 2, 3, 29, 30, 301, 4095, 4096, 0].into_iter().enumerate() {
            let (data, immediate) =
                (noise(round as u64, length), (round % 2 == 1).then_some(round as u32));
            // The second buffer starts inside the IP header's place.
            let more = vec![pair.buffer(1, &[0xee; 4111])];
            far.post(Request { more, ..Request::new(Work::Receive, pair.buffer(1, &[0xee; 25])) })
                .unwrap();
            let request = Request::new(
                Work::SendTo(path.to(far.endpoint().qpn, QKEY)),
                pair.buffer(0, &data),
            );
            near.post(Request { flags: Flags { immediate, ..Flags::default() }, ..request })
                .unwrap();
            let (done, sent) = (pair.next(1), pair.next(0));
            let source_qpn = Some(near.endpoint().qpn);
            assert_eq!(
                (sent.result, done.received),
                (
                    Ok(()),
                    Some(Received {
                        length: 40 + length,
                        immediate,
                        written: false,
                        solicited: false,
                        source_qpn
                    })
                )
            );
            let ip_header = frames.take().remove(0).split_off(if vlan.is_some() { 18 } else { 14 });
            assert!(
                [&*done.buffer, &*done.more[0]].concat()
                    == [&[0xee; 20], &ip_header[..20], &data].concat(),
                "{length} bytes on {vlan:?}"
            );
        }
    }
}

fn unwanted_datagrams_are_dropped_and_harm_nothing(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (([mut near, mut far], path), [_, reliable]) = (ends(&pair), pair.connect());
    let qpn = far.endpoint().qpn;
    let mut send = |qpn, qkey, bytes: &[u8]| {
        pair.run(&mut near, Work::SendTo(path.to(qpn, qkey)), pair.buffer(0, bytes))
            .result
            .unwrap();
        pair.simulation.run_for(Duration::from_micros(50));
    };
    send(qpn, QKEY, b"no buffer");
    pair.cards[1]
        .buffers(2, 44)
        .unwrap()
        .into_iter()
        .for_each(|buffer| far.post(Request::new(Work::Receive, buffer)).unwrap());
    send(qpn, QKEY + 1, b"key");
    send(reliable.endpoint().qpn, QKEY, b"kind");
    pair.simulation.inject(1, &roce_frame(0x04, qpn, 0, b"kind"));
    send(qpn, QKEY, b"long!");
    send(qpn, QKEY, b"good");
    let (long, good) = (pair.next(1), pair.next(1));
    assert_eq!(
        (status(&long), &*long.buffer, &good.buffer[40..]),
        (Status::LocalLength, &[0; 44][..], &b"good"[..])
    );
    assert_eq!(
        [Counter::RxNoBuffer, Counter::RxNoConnection]
            .map(|counter| pair.cards[1].counter(counter)),
        [2, 3]
    );
    let refused = near
        .post(Request::new(Work::SendTo(path.to(qpn, QKEY)), pair.buffer(0, &[0; 4097])))
        .unwrap_err();
    assert_eq!(
        (refused.to_string(), far.state()),
        ("a datagram is at most the MTU".into(), State::Ready)
    );
}

fn none_follows_one_that_fails(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (([mut near, _far], path), frames) = (ends(&pair), record(&pair.simulation, 0));
    for id in 0..5 {
        let buffer = pair.buffer(0, &[id; 100]);
        if id == 2 {
            pair.simulation.poison(0, &buffer);
        }
        near.push(Request::new(Work::SendTo(path.to(77, QKEY)), buffer)).unwrap();
    }
    near.submit();
    use Status::*;
    assert_eq!([(); 5].map(|()| status(&pair.next(0))), [Ok, Ok, MemoryError, Flushed, Flushed]);
    pair.simulation.run_for(LONG);
    assert_eq!(frames.take().iter().map(|frame| frame[100]).collect::<Vec<_>>(), [0, 1]);
}
