//! Receive contexts, and the eager fragments that they take.

use std::time::Duration;

use tidewire_host::packets::*;
use tidewire_host::*;
use tidewire_sim::{Config, Simulation};

use crate::support::*;

at_both_widths!(
    frames_are_steered_and_packed,
    a_full_context_drops_and_counts_and_harms_no_other,
    messages_arrive_as_fragments_within_their_job,
    a_request_reports_its_error_in_its_slot,
    a_memory_error_stops_a_context_only_for_a_moment,
);

fn context(pair: &Pair, steering: Steering) -> Context {
    pair.cards[1]
        .context(&ContextOptions { steering, job_key: 5, frames: 16, eager_bytes: 16 << 10 })
        .unwrap()
}

fn frames_are_steered_and_packed(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let mut contexts = [Steering::Port(7), Steering::Port(8), Steering::Default]
        .map(|steering| context(&pair, steering));
    // Enough to go round both rings several times.
    for (round, length) in [0, 1, 17, 18, 85, 86, 127, 128, 129, 256, 1000, 4158]
        .into_iter()
        .cycle()
        .take(180)
        .enumerate()
    {
        let (payload, which) = (noise(round as u64, length), round / 12 % 3);
        let mut frame = udp_frame(1, 7 + which as u16, &payload);
        frame.resize(frame.len().max(60), 0);
        pair.simulation.inject(1, &frame);
        assert_eq!(
            contexts[which].wait(LONG).unwrap(),
            Some(Frame { headers: &frame[..42], payload: &payload, dropped: 0 })
        );
    }
    let other = [&[0xff; 6][..], &[2; 6], &[0x88, 0xb6], &noise(1, 300)].concat();
    pair.simulation.inject(1, &other);
    assert_eq!(
        contexts[2].wait(LONG).unwrap().map(|frame| (frame.headers, frame.payload)),
        Some(other.split_at(14))
    );

    // RDMA, and the ARP that it needs, pass them all by.
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, &[0], Rights::Write));
    pair.run(&mut near, Work::Write(exposed.remote(0)), pair.buffer(0, &[1])).result.unwrap();
    assert!(contexts.iter_mut().all(|context| context.receive().unwrap().is_none()));
    let again = |steering| {
        pair.cards[1]
            .context(&ContextOptions { steering, ..Default::default() })
            .map(drop)
            .map_err(|error| error.to_string())
    };
    assert_eq!(again(Steering::Port(7)), Err("port 7 is in use".into()));
    assert!(
        again(Steering::Default).unwrap_err().contains("default contexts")
            && again(Steering::Port(68)).is_err()
    );
    let [first, _, mut default] = contexts;
    drop(first);
    pair.simulation.inject(1, &udp_frame(1, 7, b"left over"));
    assert_eq!(default.wait(LONG).unwrap().unwrap().payload, b"left over");
}

fn a_full_context_drops_and_counts_and_harms_no_other(config: Config) {
    // The header ring fills first, and then eager memory.
    for (length, room) in [(10, 16), (3000, 5)] {
        let pair = Pair::new(&config, Mtu::Bytes4096);
        let [mut full, mut other] = [7, 8].map(|port| context(&pair, Steering::Port(port)));
        for round in 0..20 {
            [7, 8].into_iter().for_each(|port| {
                pair.simulation.inject(1, &udp_frame(1, port, &noise(round, length)))
            });
            assert!(other.wait(LONG).unwrap().unwrap().payload == noise(round, length));
        }
        assert_eq!(pair.cards[1].counter(Counter::RxContextFull), 20 - room);
        for round in 0..room {
            assert!(full.receive().unwrap().unwrap().payload == noise(round.into(), length));
        }
        assert!(full.receive().unwrap().is_none());
        pair.simulation.inject(1, &udp_frame(1, 7, b"room again"));
        assert_eq!(
            full.wait(LONG).unwrap().map(|frame| (frame.payload, frame.dropped)),
            Some((&b"room again"[..], 20 - room))
        );
    }
}

fn a_memory_error_stops_a_context_only_for_a_moment(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (mut context, send) = (context(&pair, Steering::Port(7)), |data: &[u8]| {
        pair.simulation.inject(1, &udp_frame(1, 7, data))
    });
    send(&[1; 256]);
    let first = context.wait(LONG).unwrap().unwrap().payload;
    // Just past it lies the next frame's place.
    pair.simulation.poison_all(1, &[&first[252..], &[0; 8]].concat());
    (0..3).for_each(|_| send(&[2; 256]));
    assert!(matches!(context.wait(LONG), Err(Error::Failed(Failure(Status::MemoryError)))));
    pair.simulation.heal(1);
    assert!(context.wait(Duration::from_millis(1)).unwrap().is_none());
    send(b"again");
    assert_eq!(context.wait(LONG).unwrap().unwrap().payload, b"again");
}

fn message(pair: &Pair, to: ContextAddress, data: &[u8], fragment_bytes: usize) -> Message {
    let buffers = data.chunks(data.len().div_ceil(3)).map(|part| pair.buffer(0, part)).collect();
    Message { to, buffers, fragment_bytes, number: data.len() as u32 }
}

fn messages_arrive_as_fragments_within_their_job(config: Config) {
    for vlan in [None, Some(9)] {
        let pair = Pair::with(&config, Mtu::Bytes4096, |address| Address { vlan, ..address });
        let mut context =
            pair.cards[1].context(&ContextOptions { job_key: 5, ..Default::default() }).unwrap();
        let to = pair.cards[0]
            .path(Simulation::address(1).ip, &Options::default())
            .unwrap()
            .context(context.qpn());
        let [mut own, mut stranger] = [5, 6].map(|job_key| {
            pair.cards[0]
                .packet_ring(&RingOptions { depth: 8, lane: 0, job_key })
                .unwrap()
                .fragments(4)
                .unwrap()
        });
        stranger.send(0, message(&pair, to, &[1; 30], 10)).unwrap();
        assert_eq!(stranger.wait(0, LONG), Progress::Complete);

        let requests = [(3, 1, 4096), (0, 20_001, 4096), (2, 1000, 33)];
        for (slot, length, fragment_bytes) in requests {
            own.send(slot, message(&pair, to, &noise(slot as u64, length), fragment_bytes))
                .unwrap();
        }
        assert!(
            own.send(2, message(&pair, to, &[1], 1)).is_err() && own.progress(1) == Progress::Free
        );
        assert!(own.progress(2) == Progress::Queued && own.take(2).is_none());
        for (slot, length, fragment_bytes) in requests {
            assert_eq!(own.wait(slot, LONG), Progress::Complete);
            for (number, part) in noise(slot as u64, length).chunks(fragment_bytes).enumerate() {
                let frame = context.wait(LONG).unwrap().unwrap();
                assert!(
                    frame.fragment() == Some((length as u32, number * fragment_bytes))
                        && frame.payload == part
                );
            }
            assert!(
                own.take(slot).unwrap().number == length as u32
                    && own.progress(slot) == Progress::Free
            );
        }
        assert!(
            context.receive().unwrap().is_none() && pair.cards[1].counter(Counter::RxWrongJob) == 3
        );
    }
}

fn a_request_reports_its_error_in_its_slot(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let mut context = context(&pair, Steering::EagerOnly);
    let to = pair.cards[0]
        .path(Simulation::address(1).ip, &Options::default())
        .unwrap()
        .context(context.qpn());
    let mut fragments = pair.cards[0]
        .packet_ring(&RingOptions { job_key: 5, ..Default::default() })
        .unwrap()
        .fragments(3)
        .unwrap();
    let [bad, behind, later] =
        [3000, 300, 30].map(|length| message(&pair, to, &noise(1, length), 1000));
    pair.simulation.poison(0, &bad.buffers[1][500..501]);
    [(1, bad), (0, behind)]
        .into_iter()
        .for_each(|(slot, message)| fragments.send(slot, message).unwrap());
    assert_eq!(
        [1, 0].map(|slot| fragments.wait(slot, LONG)),
        [Fate::Failed(Failure(Status::MemoryError)), Fate::Aborted].map(Progress::Error)
    );
    fragments.send(2, later).unwrap();
    assert_eq!(fragments.wait(2, LONG), Progress::Complete);
    let arrived: Vec<_> =
        std::iter::from_fn(|| context.wait(Duration::from_millis(1)).unwrap()?.fragment())
            .collect();
    assert_eq!(arrived, [(3000, 0), (30, 0)]);
}

#[test]
fn long_fragments_fill_the_link() {
    let pair = Pair::new(&config(tidewire_sim::Profile::HUNDRED_GIGABIT), Mtu::Bytes4096);
    let mut context = pair.cards[1].context(&ContextOptions::default()).unwrap();
    let to = pair.cards[0]
        .path(Simulation::address(1).ip, &Options::default())
        .unwrap()
        .context(context.qpn());
    let mut fragments = pair.cards[0]
        .packet_ring(&RingOptions { depth: 512, ..Default::default() })
        .unwrap()
        .fragments(4)
        .unwrap();
    for (slot, bytes) in [64, 1024, 2048, 4096].into_iter().enumerate() {
        let (message, start) =
            (message(&pair, to, &noise(1, 500 * bytes), bytes), std::cell::OnceCell::new());
        fragments.send(slot, message).unwrap();
        for _ in 0..500 {
            pair.simulation.run_until(LONG, || context.receive().unwrap().map(drop)).unwrap();
            start.get_or_init(|| pair.simulation.now());
        }
        let nanoseconds = (pair.simulation.now() - *start.get().unwrap()).as_nanos() as f64 / 499.0;
        let share = 0.08 * (bytes + 94) as f64 / nanoseconds;
        println!(
            "fragments of {bytes} bytes: {:.1} cycles each, {:.1}% of the wire's limit",
            nanoseconds / 4.0,
            100.0 * share
        );
        assert!(bytes < 2048 || share > 0.99);
        assert_eq!(fragments.wait(slot, LONG), Progress::Complete);
    }
}
