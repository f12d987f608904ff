//! A bad request ends in an error completion, with memory untouched and other connections unharmed.

use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::Config;

use crate::support::*;

at_both_widths!(
    keys_bounds_and_rights_are_checked,
    nothing_behind_a_failed_request_is_carried_out,
    a_send_must_fit_its_buffer,
    memory_errors_are_reported,
    a_dropped_connection_lets_go_of_its_memory,
    requests_that_break_the_protocol_are_refused,
);

fn keys_bounds_and_rights_are_checked(config: Config) {
    const SIZE: usize = 1001;
    let pair = Pair::new(&config, Mtu::Bytes256);
    let [mut bystander, _far] = pair.connect();
    let (theirs, ours) = (noise(1, SIZE), noise(2, SIZE + 1));
    let stale = pair.expose(1, &theirs, Rights::ReadWrite).remote(0);
    let [open, read_only, write_only] = [Rights::ReadWrite, Rights::Read, Rights::Write]
        .map(|rights| pair.expose(1, &theirs, rights));
    let start = open.remote(0);
    let moved = |by: i64| RemoteBuffer { address: start.address.wrapping_add_signed(by), ..start };
    let mut wrong = vec![
        (stale, 1),
        (start, SIZE + 1),
        (moved(1), SIZE),
        (moved(SIZE as i64), 1),
        (moved(-1), 2),
    ];
    wrong.extend([1 << 32, 1 << 40, 1 << 48, i64::MIN].map(|by| (moved(by), 1)));
    wrong.extend(
        [0, 11, 19, 23, 24, 31].map(|bit| (RemoteBuffer { key: start.key ^ 1 << bit, ..start }, 1)),
    );
    // The firmware's rings and buffers.
    wrong.extend([0, 1 << 12].map(|key| (RemoteBuffer { key, address: 0x1000 }, 1)));
    let works = wrong
        .into_iter()
        .flat_map(|(remote, length)| [(Work::Write(remote), length), (Work::Read(remote), length)]);
    for (work, length) in
        works.chain([(Work::Write(read_only.remote(0)), 1), (Work::Read(write_only.remote(0)), 1)])
    {
        let [mut near, far] = pair.connect();
        let done = pair.run(&mut near, work, pair.buffer(0, &ours[..length]));
        assert_eq!(
            (status(&done), far.failure()),
            (Status::RemoteAccess, Some(Failure(Status::RemoteAccess))),
            "{work:?}"
        );
        assert!(
            *done.buffer == ours[..length]
                && [&open, &read_only].iter().all(|exposed| contents(exposed, SIZE) == theirs),
            "{work:?}"
        );
    }
    let last_byte =
        pair.run(&mut bystander, Work::Read(open.remote(SIZE - 1)), pair.buffer(0, &[0]));
    assert_eq!((last_byte.result, &*last_byte.buffer), (Ok(()), &theirs[SIZE - 1..]));
}

fn nothing_behind_a_failed_request_is_carried_out(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let [mut near, mut far] = pair.connect();
    let exposed = pair.expose(1, b"....", Rights::ReadWrite);
    far.post(Request::new(Work::Receive, pair.buffer(1, b"."))).unwrap();
    let write = |offset| Work::Write(exposed.remote(offset));
    for work in [write(0), Work::Read(exposed.remote(0)), write(4), write(2), Work::Send] {
        near.push(Request::new(work, pair.buffer(0, b"x"))).unwrap();
    }
    near.submit();
    use Status::{Flushed, RemoteAccess};
    assert_eq!(
        [(); 5].map(|()| status(&pair.next(0))),
        [Status::Ok, Status::Ok, RemoteAccess, Flushed, Flushed]
    );
    let unused = pair.next(1);
    assert_eq!(
        (status(&unused), &*unused.buffer, &*contents(&exposed, 4)),
        (Flushed, &b"."[..], &b"x..."[..])
    );
}

fn a_send_must_fit_its_buffer(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let [mut near, mut far] = pair.connect();
    let mut buffers = pair.cards[1].buffers(2, 300).unwrap();
    far.post(Request::new(Work::Receive, buffers.remove(0))).unwrap();
    assert_eq!(
        status(&pair.run(&mut near, Work::Send, pair.buffer(0, &[7; 301]))),
        Status::InvalidRequest
    );
    assert_eq!(status(&pair.next(1)), Status::LocalLength);
    assert_eq!(*buffers[0], [0; 300]);
}

fn memory_errors_are_reported(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let exposed = pair.expose(1, &[0; 2000], Rights::ReadWrite);
    let mut kept = vec![];
    for work in [Work::Write(exposed.remote(0)), Work::Read(exposed.remote(0))] {
        let ([mut near, _far], buffer) = (pair.connect(), pair.buffer(0, &[1; 2000]));
        pair.simulation.poison(0, &buffer[1900..1901]);
        near.push(Request::new(work, pair.buffer(0, &[1]))).unwrap();
        assert_eq!(status(&pair.run(&mut near, work, buffer)), Status::Ok);
        kept.push(pair.next(0));
        assert_eq!(status(kept.last().unwrap()), Status::MemoryError, "{work:?}");
    }
    let ([mut near, mut far], sink) = (pair.connect(), pair.buffer(1, &[0; 2000]));
    pair.simulation.poison(1, &sink[700..701]);
    far.post(Request::new(Work::Receive, sink)).unwrap();
    assert_eq!(
        status(&pair.run(&mut near, Work::Send, pair.buffer(0, &[1; 2000]))),
        Status::RemoteOperation
    );
    assert_eq!(status(&pair.next(1)), Status::MemoryError);
}

/// The simulator fails the test if a card reaches for memory that has been freed.
fn a_dropped_connection_lets_go_of_its_memory(config: Config) {
    let pair = Pair::new(&Config { memory_latency: 250, ..config }, Mtu::Bytes1024);
    // More rounds than would use up the shared pools, if a connection kept its part of them.
    for round in 0..24 {
        let [mut near, far] = pair.connect();
        let exposed = pair.cards[1].expose(1 << 20, Rights::ReadWrite).unwrap();
        let work = if round % 2 == 0 {
            Work::Read(exposed.remote(0))
        } else {
            Work::Write(exposed.remote(0))
        };
        pair.cards[0]
            .buffers(16, 1 << 20)
            .unwrap()
            .into_iter()
            .for_each(|buffer| near.post(Request::new(work, buffer)).unwrap());
        pair.simulation.run_for(Duration::from_micros(5 + round));
        match round % 3 {
            0 => drop((near, far, exposed)),
            1 => drop((far, exposed, near)),
            _ => drop((exposed, far, near)),
        }
        assert_eq!(std::iter::from_fn(|| pair.queues[0].poll()).count(), 16);
        pair.simulation.run_for(Duration::from_micros(10));
    }
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, b"alive", Rights::Read));
    assert_eq!(
        *pair.run(&mut near, Work::Read(exposed.remote(0)), pair.buffer(0, &[0; 5])).buffer,
        *b"alive"
    );
}

fn requests_that_break_the_protocol_are_refused(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let exposed = pair.expose(1, &[0; 1000], Rights::ReadWrite);
    let write = |length, payload| [reth(exposed.remote(0), length), vec![9; payload]].concat();
    let cases = [
        ("a middle packet first", 0x07, vec![9; 256]),
        ("a first packet below the MTU", 0x06, write(600, 252)),
        ("a packet above the MTU", 0x0a, write(260, 260)),
        ("more payload than its RETH says", 0x0a, write(4, 8)),
        ("less payload than its RETH says", 0x0a, write(8, 4)),
        ("a READ of over 2 GiB", 0x0c, write((1 << 31) + 1, 0)),
        ("a last packet first", 0x03, vec![0; 8]),
        ("a reserved opcode", 0x1f, vec![]),
    ];
    for (case, opcode, rest) in cases {
        let [near, far] = pair.connect();
        let answers = record(&pair.simulation, 1);
        pair.simulation
            .inject(1, &roce_frame(opcode, far.endpoint().qpn, near.endpoint().psn, &rest));
        pair.simulation.run_for(Duration::from_micros(100));
        let answers: Vec<_> = answers.take().iter().map(|frame| (frame[42], frame[54])).collect();
        assert_eq!(
            (far.failure(), answers),
            (Some(Failure(Status::InvalidRequest)), vec![(0x11, 0x61)]),
            "{case}"
        );
        assert_eq!(contents(&exposed, 1000), [0; 1000], "{case}");
    }
}
