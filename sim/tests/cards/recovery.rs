//! Lost packets, slow receivers and dead links.

use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::{Config, Fate, Faults};

use crate::support::*;

at_both_widths!(
    any_one_or_two_packets_may_be_lost,
    a_later_ack_does_not_complete_a_read,
    a_slow_receiver_is_waited_for,
    rnr_retries_can_run_out,
    a_dead_link_ends_in_retries_exceeded,
);

/// Drops the frames, counted over both directions from now on, whose numbers are in `lost`.
fn lose(pair: &Pair, lost: [usize; 2]) {
    let mut numbers = 0..;
    pair.simulation.script(move |_, _| {
        if lost.contains(&numbers.next().unwrap()) { Fate::Drop } else { Fate::Pass }
    });
}

/// That takes in the first, middle and last packet, the ack, the NAK and the packet sent again.
fn any_one_or_two_packets_may_be_lost(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let [mut near, mut far] = pair.connect();
    let mut exposed = pair.expose(1, &[0; 800], Rights::ReadWrite);
    let [mut buffer, mut sink] = [0, 1].map(|card| pair.buffer(card, &[0; 800]));
    let losses = (0..5).flat_map(|first| (first..8).map(move |second| [first, second]));
    for (seed, (length, lost)) in
        losses.flat_map(|lost| [767, 768, 769].map(|length| (length, lost))).enumerate()
    {
        let [sent, read] = [0, 1].map(|n| noise(2 * seed as u64 + n, length));
        buffer.set_len(length);
        buffer.copy_from_slice(&sent);
        far.post(Request::new(Work::Receive, sink)).unwrap();
        for work in [Work::Send, Work::Write(exposed.remote(0)), Work::Read(exposed.remote(0))] {
            if let Work::Read(_) = work {
                assert!(contents(&exposed, length) == sent, "WRITE of {length}, losing {lost:?}");
                exposed.write(0, &read);
            }
            lose(&pair, lost);
            let done = pair.run(&mut near, work, buffer);
            assert_eq!(done.result, Ok(()), "{work:?} of {length}, losing {lost:?}");
            buffer = done.buffer;
        }
        sink = pair.next(1).buffer;
        assert!(*sink == sent && *buffer == read, "{length} bytes, losing {lost:?}");
        assert!(pair.queues[1].poll().is_none(), "a SEND arrived twice");
    }
    assert!(
        [Counter::Timeouts, Counter::SequenceNaks]
            .iter()
            .all(|&counter| pair.cards[0].counter(counter) > 50)
    );
}

fn a_later_ack_does_not_complete_a_read(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes256);
    let [mut near, _far] = pair.connect();
    let exposed = pair.expose(1, b"first....", Rights::ReadWrite);
    let mut first = true;
    pair.simulation.script(move |_, frame| {
        if frame[42] == 0x10 && std::mem::take(&mut first) { Fate::Drop } else { Fate::Pass }
    });
    near.push(Request::new(Work::Read(exposed.remote(0)), pair.buffer(0, b"?????"))).unwrap();
    near.post(Request::new(Work::Write(exposed.remote(5)), pair.buffer(0, b"then"))).unwrap();
    assert_eq!([&*pair.next(0).buffer, &*pair.next(0).buffer].concat(), b"firstthen");
    assert_eq!(pair.cards[0].counter(Counter::Timeouts), 0, "the ack itself shows the loss");
}

fn a_slow_receiver_is_waited_for(config: Config) {
    let mut pair = Pair::new(&config, Mtu::Bytes256);
    pair.options.rnr_delay = Duration::from_millis(10);
    let [mut near, mut far] = pair.connect();
    let data = noise(1, 1000);
    near.post(Request::new(Work::Send, pair.buffer(0, &data))).unwrap();
    pair.simulation.run_for(Duration::from_secs(1));
    // The wait is 10.24 ms.
    assert_eq!(pair.cards[0].counter(Counter::RnrNaks), 98);
    far.post(Request::new(Work::Receive, pair.buffer(1, &[0; 1000]))).unwrap();
    pair.next(0).result.unwrap();
    assert_eq!(*pair.next(1).buffer, data);
}

fn rnr_retries_can_run_out(config: Config) {
    let mut pair = Pair::new(&config, Mtu::Bytes256);
    pair.options.rnr_retries = Some(3);
    let [mut near, _far] = pair.connect();
    assert_eq!(
        status(&pair.run(&mut near, Work::Send, pair.buffer(0, b"x"))),
        Status::RnrRetriesExceeded
    );
    assert_eq!(pair.cards[0].counter(Counter::RnrNaks), 4);
}

fn a_dead_link_ends_in_retries_exceeded(config: Config) {
    let mut pair = Pair::new(&config, Mtu::Bytes256);
    pair.options.ack_timeout = Duration::from_millis(80);
    let [mut near, _far] = pair.connect();
    let buffers = pair.cards[0].buffers(2, 100_000).unwrap();
    pair.simulation.set_faults(Faults { loss: 1.0, ..Faults::default() }).unwrap();
    let start = pair.simulation.now();
    buffers.into_iter().for_each(|buffer| near.post(Request::new(Work::Send, buffer)).unwrap());
    let (first, second) = (pair.next(0), pair.next(0));
    assert_eq!([status(&first), status(&second)], [Status::RetriesExceeded, Status::Flushed]);
    assert!(first.result.unwrap_err().to_string().starts_with("retries exceeded"));
    // Eight tries of 81.92 ms.
    assert_eq!((pair.simulation.now() - start).as_millis() / 10, 65);
    assert!(matches!(
        near.post(Request::new(Work::Send, first.buffer)).unwrap_err().error,
        Error::Failed(_)
    ));
}
