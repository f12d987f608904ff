//! The finer points of reliable connections.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tidewire_host::*;
use tidewire_sim::workload::{self, Bench, Operation, Testbed};
use tidewire_sim::{Config, Fate, Profile};
use tidewire_spec::registers::HostRegister;

use crate::support::*;

at_both_widths!(
    immediates_arrive_with_sends_and_writes,
    atomics_run_exactly_once,
    atomics_need_their_right_and_alignment,
    lists_gather_and_scatter_on_scattered_pages,
    every_page_size_works,
    inline_and_unsignalled_requests_need_few_completions,
    a_fence_waits_for_the_data_of_earlier_reads,
    only_solicited_messages_wake_a_choosy_receiver,
    sixteen_reads_and_atomics_are_outstanding,
    connections_share_receive_buffers,
    every_rnr_timer_and_nak_code_is_obeyed,
    handles_name_memory_until_it_is_dropped,
    an_overrun_and_the_link_are_reported,
    interrupts_can_be_held_back,
);

fn flagged(work: Work, buffer: Buffer, flags: Flags) -> Request {
    Request { flags, ..Request::new(work, buffer) }
}

fn immediates_arrive_with_sends_and_writes(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let ([mut near, mut far], exposed) = (pair.connect(), pair.expose(1, &[0; 600], Rights::Write));
    for (work, length) in [Work::Send, Work::Write(exposed.remote(0))]
        .into_iter()
        .flat_map(|work| [0, 5, 256, 600].map(|length| (work, length)))
    {
        let (data, immediate, written) =
            (noise(length as u64, length), Some(0x0102_0304 + length as u32), work != Work::Send);
        // The buffer comes late, so the packet that needs it is refused first.
        near.post(flagged(work, pair.buffer(0, &data), Flags { immediate, ..Flags::default() }))
            .unwrap();
        pair.simulation.run_for(Duration::from_micros(100));
        far.post(Request::new(Work::Receive, pair.buffer(1, &[0; 600]))).unwrap();
        let done = pair.next(1);
        assert_eq!(
            done.received,
            Some(Received { length, immediate, written, solicited: false, source_qpn: None })
        );
        assert!(if written {
            done.buffer.is_empty() && contents(&exposed, length) == data
        } else {
            *done.buffer == data
        });
        pair.next(0).result.unwrap();
    }
}

fn atomics_run_exactly_once(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let (mut connections, exposed) =
        ([(); 2].map(|()| pair.connect()), pair.expose(1, &[0; 128], Rights::All));
    let (remote, mut found) = (exposed.remote(72), vec![]);
    let mut buffers = pair.cards[0].buffers(100, 8).unwrap();
    pair.simulation
        .set_faults(tidewire_sim::Faults { loss: 0.05, duplicate: 0.1, ..TWO_PERCENT_EACH })
        .unwrap();
    for _ in 0..4 {
        for (index, buffer) in buffers.drain(..).enumerate() {
            connections[index % 2][0]
                .post(Request::new(Work::FetchAdd(remote, (1 << 32) + 1), buffer))
                .unwrap();
        }
        buffers.extend(
            (0..100)
                .map(|_| pair.next(0))
                .inspect(|done| found.push(done.original().unwrap()))
                .map(|done| done.buffer),
        );
    }
    found.sort();
    assert!(found.into_iter().eq((0..400).map(|n| n * ((1 << 32) + 1))));
    assert!(
        pair.cards[1].counter(Counter::RxDuplicates) > 100
            && pair.cards[1].counter(Counter::Atomics) == 400
    );

    let (sum, new) = (400 * ((1 << 32) + 1), 0x0123_4567_89ab_cdef);
    for (expected, original) in [(sum ^ 1 << 63, sum), (sum ^ 1, sum), (sum, sum), (sum, new)] {
        let done = pair.run(
            &mut connections[0][0],
            Work::CompareSwap { remote, expected, new },
            buffers.remove(0),
        );
        assert_eq!(done.original(), Some(original));
    }
    assert_eq!(contents(&exposed, 128), [&[0; 72][..], &new.to_le_bytes(), &[0; 48]].concat());
}

fn atomics_need_their_right_and_alignment(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let [open, closed] =
        [Rights::All, Rights::ReadWrite].map(|rights| pair.expose(1, &[0; 20], rights));
    for (remote, expected) in [
        (closed.remote(0), Status::RemoteAccess),
        (open.remote(16), Status::RemoteAccess),
        (open.remote(4), Status::InvalidRequest),
    ] {
        let [mut near, _far] = pair.connect();
        assert_eq!(
            status(&pair.run(&mut near, Work::FetchAdd(remote, 1), pair.buffer(0, &[0; 8]))),
            expected
        );
    }
    assert!([open, closed].iter().all(|exposed| contents(exposed, 20) == [0; 20]));
}

fn lists_gather_and_scatter_on_scattered_pages(config: Config) {
    const SIZE: usize = 1237;
    let pair =
        Pair::new(&Config { page_bytes: Some(4096), memory_stalls: 0.1, ..config }, Mtu::Bytes512);
    let ([mut near, mut far], exposed) =
        (pair.connect(), pair.expose(1, &[0; 9 * SIZE], Rights::ReadWrite));
    let (mut rng, mut pools) = (
        SmallRng::seed_from_u64(1),
        [0, 1].map(|card| pair.cards[card].buffers(16, SIZE).unwrap()),
    );
    pair.simulation.set_faults(TWO_PERCENT_EACH).unwrap();
    let joined = |done: &Completion| {
        [&done.buffer]
            .into_iter()
            .chain(&done.more)
            .flat_map(|buffer| buffer.to_vec())
            .collect::<Vec<_>>()
    };
    for round in 0..60 {
        // Pieces of any length, with noise in them and beyond their ends.
        let mut list = |work, pool: &mut Vec<Buffer>| {
            let mut more: Vec<_> = pool
                .drain(..if work == Work::Receive { 8 } else { rng.random_range(2..=8) })
                .collect();
            for buffer in &mut more {
                buffer.set_len(SIZE);
                buffer.copy_from_slice(&noise(rng.random(), SIZE));
                buffer.set_len(
                    [0, 1, 2, 64, 512, SIZE, rng.random_range(0..SIZE)][rng.random_range(0..7)],
                );
            }
            let first = more.remove(0);
            Request { more, ..Request::new(work, first) }
        };
        let offset = round * 17;
        for work in
            [Work::Send, Work::Write(exposed.remote(offset)), Work::Read(exposed.remote(offset))]
        {
            if work == Work::Send {
                far.post(list(Work::Receive, &mut pools[1])).unwrap();
            }
            let mut request = list(work, &mut pools[0]);
            let tails = |buffers: &mut dyn Iterator<Item = &mut Buffer>| -> Vec<u8> {
                let tail = |buffer: &mut Buffer| {
                    let length = buffer.len();
                    buffer.set_len(SIZE);
                    (buffer[length..].to_vec(), buffer.set_len(length)).0
                };
                buffers.flat_map(tail).collect()
            };
            let beyond = tails(&mut [&mut request.buffer].into_iter().chain(&mut request.more));
            near.post(request).unwrap();
            let mut done = pair.next(0);
            assert_eq!(done.result, Ok(()), "round {round}: {work:?}");
            let ours = joined(&done);
            let theirs = if work == Work::Send {
                let received = pair.next(1);
                (
                    joined(&received),
                    pools[1].extend([received.buffer].into_iter().chain(received.more)),
                )
                    .0
            } else {
                contents(&exposed, offset + ours.len()).split_off(offset)
            };
            assert!(
                ours == theirs
                    && beyond == tails(&mut [&mut done.buffer].into_iter().chain(&mut done.more)),
                "round {round}: {work:?}"
            );
            pools[0].extend([done.buffer].into_iter().chain(done.more));
        }
    }
}

fn every_page_size_works(config: Config) {
    for log2 in [12, 13, 16, 21, 30] {
        let testbed =
            Testbed::new(&Config { page_bytes: Some(1 << log2), ..config.clone() }, Mtu::Bytes4096)
                .unwrap();
        for what in Operation::ALL
            .map(|operation| Bench::new(operation, 50_001, 3))
            .into_iter()
            .chain([Bench::new(Operation::Atomic, 8, 600)])
        {
            workload::bench(&testbed, what, |_| Ok(()))
                .unwrap_or_else(|error| panic!("2^{log2}: {what:?}: {error}"));
        }
    }
}

fn inline_and_unsignalled_requests_need_few_completions(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let ([mut near, _far], exposed) =
        (pair.connect(), pair.expose(1, &[0; 129 * 128], Rights::Write));
    let (quiet, mut model) = (Flags { unsignalled: true, ..Flags::default() }, vec![0; 129 * 128]);
    for length in 0..=128 {
        let (data, offset) = (noise(length as u64, length), 128 * length);
        while let Err(error) = near.push_inline(Work::Write(exposed.remote(offset)), &data, quiet) {
            assert!(matches!(error, Error::Full));
            pair.simulation.run_for(Duration::from_micros(1));
        }
        near.submit();
        model[offset..][..length].copy_from_slice(&data);
    }
    assert!(
        near.push_inline(Work::Send, &[0; 129], quiet)
            .unwrap_err()
            .to_string()
            .contains("128 bytes")
    );

    near.post(flagged(Work::Write(exposed.remote(0)), pair.buffer(0, &[]), quiet)).unwrap();
    assert!(
        pair.queues[0].wait(Duration::from_millis(1)).is_none()
            && contents(&exposed, model.len()) == model
    );
    near.post(Request {
        id: 1,
        ..Request::new(Work::Read(RemoteBuffer { address: 0, key: 0 }), pair.buffer(0, &[]))
    })
    .unwrap();
    assert_eq!(
        [(); 2].map(|()| pair.next(0)).map(|done| (done.id, done.result)),
        [(0, Ok(())), (1, Ok(()))]
    );
}

fn a_fence_waits_for_the_data_of_earlier_reads(config: Config) {
    // The WRITE leaves only when the response has crossed the cable and memory has answered for it.
    let latency = Duration::from_nanos(5000 * 1000 / config.profile.clock_mhz as u64);
    let pair = Pair::new(&Config { memory_latency: 5000, ..config }, Mtu::Bytes256);
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, b"data", Rights::ReadWrite));
    let frames = [0, 1].map(|_| std::rc::Rc::new(std::cell::Cell::new(0)));
    let seen = frames.clone();
    pair.simulation.script(move |end, _| (seen[end].set(seen[end].get() + 1), Fate::Pass).1);
    let fenced = flagged(
        Work::Write(exposed.remote(0)),
        pair.buffer(0, &[]),
        Flags { fence: true, ..Flags::default() },
    );
    near.push(Request::new(Work::Read(exposed.remote(0)), pair.buffer(0, &[0; 4]))).unwrap();
    near.post(fenced).unwrap();
    let [answered, written] = [(1, 1), (0, 2)].map(|(end, count)| {
        pair.simulation
            .run_until(LONG, || (frames[end].get() >= count).then(|| pair.simulation.now()))
            .unwrap()
    });
    assert!(written - answered > 2 * latency, "{:?}", written - answered);
    assert!([(); 2].iter().all(|()| pair.next(0).result.is_ok()));
}

fn only_solicited_messages_wake_a_choosy_receiver(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let [mut near, mut far] = pair.connect();
    for solicited in [false, true] {
        far.post(Request::new(Work::Receive, pair.buffer(1, &[0; 300]))).unwrap();
        let request =
            flagged(Work::Send, pair.buffer(0, &[1; 300]), Flags { solicited, ..Flags::default() });
        assert!(!pair.queues[1].wait_solicited(Duration::ZERO));
        near.post(request).unwrap();
        pair.simulation.run_for(Duration::from_micros(100));
        assert_eq!(
            pair.simulation.platform(1).read(HostRegister::Interrupts.offset()) & 1,
            u32::from(solicited)
        );
        assert_eq!(pair.queues[1].wait_solicited(Duration::from_millis(1)), solicited);
    }
    assert_eq!([(); 2].map(|()| pair.next(1).received.unwrap().solicited), [false, true]);
}

fn sixteen_reads_and_atomics_are_outstanding(config: Config) {
    let pair = Pair::new(&Config { round_trip: Duration::from_millis(1), ..config }, Mtu::Bytes256);
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, &[0; 8], Rights::All));
    let (buffers, frames) = (pair.cards[0].buffers(40, 8).unwrap(), record(&pair.simulation, 0));
    for (buffer, work) in buffers.into_iter().zip(
        [Work::Read(exposed.remote(0)), Work::FetchAdd(exposed.remote(0), 1)].into_iter().cycle(),
    ) {
        near.post(Request::new(work, buffer)).unwrap();
    }
    pair.simulation.run_for(Duration::from_micros(900));
    assert_eq!(frames.borrow().len(), 16);
    assert!((0..40).map(|_| pair.next(0)).filter_map(|done| done.original()).eq(0..20));
}

fn connections_share_receive_buffers(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let shared = pair.queues[1].shared_receives(8).unwrap();
    let mut ends = [(); 3].map(|()| {
        let [mut near, mut far] = [
            pair.queues[0].connection(Depth::default()),
            pair.queues[1].connection_sharing(8, &shared),
        ]
        .map(Result::unwrap);
        near.connect(far.endpoint(), &pair.options).unwrap();
        far.connect(near.endpoint(), &pair.options).unwrap();
        [near, far]
    });
    pair.cards[1]
        .buffers(3, 9000)
        .unwrap()
        .into_iter()
        .for_each(|buffer| shared.post(Request::new(Work::Receive, buffer)).unwrap());

    // The third connection takes a buffer and never finishes with it, while the others go on.
    let [near, far] = &ends[2];
    pair.simulation
        .inject(1, &roce_frame(0x00, far.endpoint().qpn, near.endpoint().psn, &[0; 256]));
    for round in 0..2 {
        (0..2).for_each(|end| {
            ends[end][0]
                .post(Request::new(Work::Send, pair.buffer(0, &noise(end as u64, 5000 + round))))
                .unwrap()
        });
        for done in [(); 2].map(|()| pair.next(1)) {
            let end = ends.iter().position(|[_, far]| far.endpoint().qpn == done.qpn).unwrap();
            assert!(*done.buffer == noise(end as u64, 5000 + round));
            shared.post(Request::new(Work::Receive, done.buffer)).unwrap();
        }
    }
    ends[2][1].close();
    let returned = pair.next(1);
    assert_eq!((status(&returned), returned.qpn), (Status::Flushed, ends[2][1].endpoint().qpn));
    assert!(pair.queues[1].poll().is_none());
    drop((ends, shared));
    assert_eq!(std::iter::from_fn(|| pair.queues[1].poll()).count(), 2);
}

fn every_rnr_timer_and_nak_code_is_obeyed(config: Config) {
    // InfiniBand, table 45, in units of 10 µs.
    const WAITS: [u64; 32] = [
        65536, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024,
        1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
    ];
    let mut pair = Pair::new(&config, Mtu::Bytes256);
    pair.options.ack_timeout = LONG;
    let sent = std::rc::Rc::new(std::cell::Cell::new(false));
    let start = || {
        pair.simulation.script(|_, _| Fate::Pass);
        let ([near, mut far], seen) = (pair.connect(), sent.clone());
        pair.simulation.script(
            move |end, _| if end == 1 { (seen.set(true), Fate::Drop).1 } else { Fate::Pass },
        );
        far.post(Request::new(Work::Send, pair.buffer(1, b"x"))).unwrap();
        pair.simulation.run_until(LONG, || sent.take().then_some(())).unwrap();
        (near, far)
    };
    let refuse = |far: &Connection, syndrome| {
        pair.simulation.inject(
            1,
            &roce_frame(0x11, far.endpoint().qpn, far.endpoint().psn, &[syndrome, 0, 0, 0]),
        )
    };
    let (_near, far) = start();
    for (code, wait) in (0..).zip(WAITS) {
        let before = pair.simulation.now();
        refuse(&far, 0x20 | code);
        pair.simulation.run_until(LONG, || sent.take().then_some(())).unwrap();
        let late = (pair.simulation.now() - before).checked_sub(Duration::from_micros(10 * wait));
        assert!(late.is_some_and(|late| late < Duration::from_micros(10)), "code {code}: {late:?}");
    }
    for (syndrome, expected) in [
        (0x61, Status::InvalidRequest),
        (0x62, Status::RemoteAccess),
        (0x63, Status::RemoteOperation),
        (0x64, Status::RemoteOperation),
    ] {
        let (_near, far) = start();
        refuse(&far, syndrome);
        assert_eq!(
            (status(&pair.next(1)), far.state()),
            (expected, State::Ended(Failure(expected)))
        );
    }
}

fn handles_name_memory_until_it_is_dropped(config: Config) {
    let pair = Pair::new(&Config { page_bytes: Some(1 << 16), ..config }, Mtu::Bytes256);
    let original = pair.expose(1, &noise(1, 9000), Rights::ReadWrite);
    let clone = original.narrowed(Rights::Read).unwrap();
    assert!(clone.narrowed(Rights::ReadWrite).is_err() && original.narrowed(Rights::All).is_err());
    let [full, narrow] = [&original, &clone]
        .map(|exposed| Handle::from_bytes(&exposed.handle().to_bytes()).unwrap());
    assert_eq!([full.is_read_only(), narrow.is_read_only()], [false, true]);
    let run = |work, bytes: &[u8]| {
        let [mut near, _far] = pair.connect();
        let done = pair.run(&mut near, work, pair.buffer(0, bytes));
        done.result.map(|()| done.buffer.to_vec()).map_err(|failure| failure.0)
    };
    assert!(run(Work::Write(full.at(4094)), b"across").is_ok());
    assert_eq!(run(Work::Write(narrow.at(4094)), b"nobody"), Err(Status::RemoteAccess));
    drop(original);
    assert_eq!(run(Work::Read(full.at(4094)), b"??????"), Err(Status::RemoteAccess));
    assert_eq!(run(Work::Read(narrow.at(4094)), b"??????"), Ok(b"across".into()));
}

fn an_overrun_and_the_link_are_reported(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, b"data", Rights::Read));
    let next = || pair.cards[0].next_event(Duration::from_millis(1)).unwrap();
    assert_eq!([next(), next()], [Some(Event::LinkUp), None]);
    for (plugged, event) in [(false, Event::LinkDown), (true, Event::LinkUp)] {
        pair.simulation.plug(0, plugged);
        assert_eq!(next(), Some(event));
    }
    // Behind the driver's back: none of the ring's 2,048 slots has been read.
    pair.simulation
        .platform(0)
        .write(HostRegister::CompletionDoorbell.offset(), 1 << 16 | (65536 - 2048));
    (0..2).for_each(|_| {
        near.post(Request::new(Work::Read(exposed.remote(0)), pair.buffer(0, &[0; 4]))).unwrap()
    });
    assert_eq!([next(), next()], [Some(Event::Overrun(1)), None]);
    assert!(
        pair.queues[0].poll().is_none() && pair.cards[0].counter(Counter::CompletionsLost) == 2
    );
}

fn interrupts_can_be_held_back(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, b"data", Rights::Read));
    pair.cards[0].moderate_interrupts(Duration::from_micros(500), 3).unwrap();
    for (count, held) in [(3, true), (4, false)] {
        let (buffers, start) = (pair.cards[0].buffers(count, 4).unwrap(), pair.simulation.now());
        buffers.into_iter().for_each(|buffer| {
            near.post(Request::new(Work::Read(exposed.remote(0)), buffer)).unwrap()
        });
        let (_first, waited) = (pair.next(0), (pair.simulation.now() - start).as_micros());
        assert!(if held { 500..600 } else { 0..100 }.contains(&waited), "{count}: {waited}");
        assert_eq!(std::iter::from_fn(|| pair.queues[0].poll()).count(), count - 1);
    }
}

#[test]
#[ignore = "takes minutes and 8 GiB of memory"]
fn a_message_may_have_two_gibibytes() {
    let testbed = Testbed::new(&config(Profile::HUNDRED_GIGABIT), Mtu::Bytes256).unwrap();
    assert_eq!(
        workload::bench(&testbed, Bench::new(Operation::Read, 1 << 31, 1), |_| Ok(()))
            .unwrap()
            .bytes,
        1 << 31
    );
}
