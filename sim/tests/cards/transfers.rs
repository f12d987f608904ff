//! Data arrives whole, whatever its size, alignment and company.

use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::workload::{self, Bench, Operation, Testbed};
use tidewire_sim::{Config, Profile};

use crate::support::*;

at_both_widths!(
    files_arrive_identical,
    files_survive_every_fault_at_once,
    no_byte_beside_the_target_changes,
    every_mtu_works_both_ways_on_slow_memory,
    many_connections_share_the_link,
    a_batch_longer_than_every_queue_completes_in_order,
    a_read_sees_the_write_before_it,
    a_long_message_does_not_hold_up_another_connection,
    large_messages_fill_the_link,
);

fn copy_all(config: &Config) -> u64 {
    let (testbed, mut resent) = (Testbed::new(config, Mtu::Bytes4096).unwrap(), 0);
    for operation in Operation::ALL {
        for length in [0, 1, 4097, 300_007, 4 << 20] {
            let (file, mut copy) = (noise(length as u64, length), vec![]);
            let report = workload::copy(&testbed, operation, &file[..], &mut copy).unwrap();
            assert!(
                copy == file && report.bytes == length as u64,
                "{operation:?} of {length} bytes"
            );
            resent += report.retransmitted_packets;
        }
    }
    resent
}

fn files_arrive_identical(config: Config) {
    assert_eq!(copy_all(&config), 0);
}

fn files_survive_every_fault_at_once(config: Config) {
    assert!(copy_all(&Config { faults: TWO_PERCENT_EACH, ..config }) > 100);
}

#[test]
fn the_small_profile_copies_too() {
    let testbed = Testbed::new(
        &Config { faults: TWO_PERCENT_EACH, ..config(Profile::SMALL) },
        Mtu::Bytes1024,
    )
    .unwrap();
    for operation in Operation::ALL {
        let (file, mut copy) = (noise(3, 300_007), vec![]);
        workload::copy(&testbed, operation, &file[..], &mut copy).unwrap();
        assert!(copy == file, "{operation:?}");
    }
}

fn no_byte_beside_the_target_changes(config: Config) {
    // An odd size puts each buffer at another alignment, and some across a page.
    const SIZE: usize = 601;
    let pair = Pair::new(&Config { memory_stalls: 0.2, ..config }, Mtu::Bytes256);
    let [mut near, mut far] = pair.connect();
    let mut model = noise(0, 8192);
    let exposed = pair.expose(1, &model, Rights::ReadWrite);
    let [mut sources, mut sinks] = [0, 1].map(|card| pair.cards[card].buffers(70, SIZE).unwrap());
    let lengths =
        [0, 1, 2, 3, 4, 5, 63, 64, 65, 255, 256, 257, 511, 512, 513, 600].into_iter().cycle();
    for (round, length) in (0..70).zip(lengths) {
        let (offset, data) = (4096 - 300 + 7 * round, noise(round as u64, SIZE));
        let mut buffer = sources.remove(0);
        buffer.copy_from_slice(&data);
        buffer.set_len(length);
        let buffer = pair.run(&mut near, Work::Write(exposed.remote(offset)), buffer).buffer;
        model[offset..offset + length].copy_from_slice(&data[..length]);
        assert!(contents(&exposed, 8192) == model, "WRITE {round}");

        far.post(Request::new(Work::Receive, sinks.remove(0))).unwrap();
        let buffer = pair.run(&mut near, Work::Send, buffer).buffer;
        let mut received = pair.next(1).buffer;
        assert_eq!(received.len(), length);
        received.set_len(SIZE);
        assert!(*received == [&data[..length], &vec![0; SIZE - length]].concat(), "SEND {round}");

        let mut read = pair.run(&mut near, Work::Read(exposed.remote(3 * round)), buffer).buffer;
        read.set_len(SIZE);
        assert!(*read == [&model[3 * round..][..length], &data[length..]].concat(), "READ {round}");
        assert!(
            sources.iter().chain(&sinks).all(|untouched| untouched.iter().all(|&byte| byte == 0))
        );
    }
}

fn bench(
    testbed: &Testbed,
    operation: Operation,
    size: usize,
    count: u64,
    connections: usize,
    both_ways: bool,
) -> workload::Report {
    let what = Bench { connections, both_ways, ..Bench::new(operation, size, count) };
    let report = workload::bench(testbed, what, |_| Ok(()))
        .unwrap_or_else(|error| panic!("{what:?}: {error}"));
    assert_eq!(report.messages, count << u8::from(both_ways));
    report
}

fn every_mtu_works_both_ways_on_slow_memory(config: Config) {
    let config = Config {
        memory_latency: 250,
        memory_stalls: 0.1,
        faults: TWO_PERCENT_EACH,
        round_trip: Duration::from_micros(10),
        ..config
    };
    for mtu in [Mtu::Bytes256, Mtu::Bytes512, Mtu::Bytes1024, Mtu::Bytes2048, Mtu::Bytes4096] {
        let testbed = Testbed::new(&config, mtu).unwrap();
        for operation in Operation::ALL {
            bench(&testbed, operation, 5 * mtu.bytes() + 3, 12, 2, true);
        }
    }
}

fn many_connections_share_the_link(config: Config) {
    let testbed = Testbed::new(&config, Mtu::Bytes256).unwrap();
    for (operation, faults) in Operation::ALL
        .into_iter()
        .flat_map(|operation| [(operation, Default::default()), (operation, TWO_PERCENT_EACH)])
    {
        testbed.simulation.set_faults(faults).unwrap();
        // Making the connections takes longer than using them.
        let connections = if faults.loss > 0.0 { 63 } else { 8 };
        let report = bench(&testbed, operation, 5000, 200, connections, false);
        assert_eq!(report.retransmitted_packets > 0, faults.loss > 0.0, "{operation:?}");
    }
}

#[test]
fn ring_indices_wrap() {
    let testbed = Testbed::new(&config(Profile::HUNDRED_GIGABIT), Mtu::Bytes4096).unwrap();
    bench(&testbed, Operation::Send, 8, 70_000, 1, false);
}

#[test]
fn small_writes_take_at_most_four_cycles_each() {
    let testbed = Testbed::new(&config(Profile::HUNDRED_GIGABIT), Mtu::Bytes4096).unwrap();
    let report = bench(&testbed, Operation::Write, 64, 5000, 1, false);
    assert!(report.cycles <= 4 * 5000, "{report:?}");
}

fn large_messages_fill_the_link(config: Config) {
    let testbed = Testbed::new(&config, Mtu::Bytes4096).unwrap();
    for operation in Operation::ALL {
        let report = bench(&testbed, operation, 1 << 20, 2, 1, false);
        assert!(
            (0.99..=1.0).contains(&(report.goodput_gbps / report.limit_gbps)),
            "{operation:?}: {report:?}"
        );
    }
}

fn a_batch_longer_than_every_queue_completes_in_order(config: Config) {
    const COUNT: usize = 10_000;
    let pair =
        Pair::new(&Config { round_trip: Duration::from_micros(200), ..config }, Mtu::Bytes256);
    let queue = pair.cards[0].completion_queue(COUNT + 2).unwrap();
    let mut near = queue.connection(Depth { send: COUNT, receive: 0 }).unwrap();
    let mut far = pair.queues[1].connection(Depth::default()).unwrap();
    near.connect(far.endpoint(), &pair.options).unwrap();
    far.connect(near.endpoint(), &pair.options).unwrap();
    let exposed = pair.expose(1, &[0], Rights::ReadWrite);
    for (id, mut buffer) in (0..).zip(pair.cards[0].buffers(COUNT, 1).unwrap()) {
        buffer[0] = id as u8;
        let work = if id % 100 == 99 {
            Work::Read(exposed.remote(0))
        } else {
            Work::Write(exposed.remote(0))
        };
        near.push(Request { id, ..Request::new(work, buffer) }).unwrap();
    }
    let refused = near.push(Request::new(Work::Send, pair.buffer(0, &[0]))).unwrap_err();
    assert!(matches!(refused.error, Error::Full));
    near.submit();
    for id in 0..COUNT as u64 {
        let done = queue.wait(LONG).unwrap();
        assert_eq!((done.id, done.result), (id, Ok(())));
    }
}

fn a_read_sees_the_write_before_it(config: Config) {
    let pair = Pair::new(&Config { memory_latency: 1000, ..config }, Mtu::Bytes1024);
    let [mut near, _far] = pair.connect();
    let (exposed, data) = (pair.expose(1, &[0; 3000], Rights::ReadWrite), noise(1, 3000));
    near.push(Request::new(Work::Write(exposed.remote(0)), pair.buffer(0, &data))).unwrap();
    near.post(Request::new(Work::Read(exposed.remote(2990)), pair.buffer(0, &[0; 10]))).unwrap();
    pair.next(0).result.unwrap();
    assert_eq!(*pair.next(0).buffer, data[2990..]);
}

fn a_long_message_does_not_hold_up_another_connection(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes1024);
    let ([mut bulk, _a], [mut urgent, _b]) = (pair.connect(), pair.connect());
    let exposed = pair.cards[1].expose(1 << 20, Rights::ReadWrite).unwrap();
    for work in [Work::Write(exposed.remote(0)), Work::Read(exposed.remote(0))] {
        let (small, large) = (pair.buffer(0, &[1]), pair.cards[0].buffer(1 << 20).unwrap());
        bulk.post(Request::new(work, large)).unwrap();
        pair.simulation.run_for(Duration::from_micros(10));
        let start = pair.simulation.now();
        let (first, waited) = (pair.run(&mut urgent, work, small), pair.simulation.now() - start);
        assert_eq!(first.buffer.len(), 1);
        pair.next(0).result.unwrap();
        assert!(waited < (pair.simulation.now() - start) / 10, "{work:?} waited {waited:?}");
        assert_eq!(pair.cards[0].counter(Counter::Timeouts), 0);
    }
}
