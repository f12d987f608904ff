//! Channels between two cards, and with a peer that knows nothing of them.

use std::io::{BufRead, Read, Write};
use std::net::SocketAddrV4;
use std::pin::pin;
use std::task::{self, Waker};
use std::time::Duration;

use tidewire_host::channel::*;
use tidewire_host::*;
use tidewire_sim::{Config, Fate, Profile, Simulation};

use crate::support::*;

at_both_widths!(
    messages_arrive_once_and_in_order_both_ways,
    a_slow_reader_loses_nothing_and_draws_no_nak
);

const MILLISECOND: Duration = Duration::from_millis(1);
/// The shortest message that goes on a flow.
const FOR_FLOWS: usize = 32 << 10;

fn options(pair: &Pair, buffers: usize, buffer_bytes: usize) -> ChannelOptions {
    ChannelOptions {
        buffers,
        buffer_bytes,
        keepalive: 100 * MILLISECOND,
        flows: true,
        connection: pair.options,
    }
}

fn server() -> SocketAddrV4 {
    SocketAddrV4::new(Simulation::address(1).ip, 5)
}

/// Card 0's end, and card 1's.
fn connect(pair: &Pair, options: [ChannelOptions; 2]) -> [Channel; 2] {
    let listener = Channel::listen(&pair.cards[1], 5, &options[1]).unwrap();
    let mut dialling = Channel::dial(&pair.cards[0], server(), &options[0]).unwrap();
    assert!(matches!(dialling.established(Duration::ZERO), Err(ChannelError::TimedOut)));
    let far = listener.accept().unwrap();
    [dialling.established(LONG).unwrap(), far]
}

fn wide() -> Pair {
    Pair::new(&config(Profile::HUNDRED_GIGABIT), Mtu::Bytes1024)
}

fn messages_arrive_once_and_in_order_both_ways(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes1024);
    let ends = connect(&pair, [options(&pair, 3, 5000), options(&pair, 7, 3000)]);
    pair.simulation.set_faults(TWO_PERCENT_EACH).unwrap();
    let (message, mut selector) =
        (|end: usize, n: usize| noise((2 * n + end) as u64, n * 997 % 3001), Selector::default());
    ends.iter().enumerate().for_each(|(token, end)| selector.add(end, token, Interest::Receive));
    let (mut sent, mut received) = ([0; 2], [0; 2]);
    while received != [80; 2] {
        for (end, channel) in ends.iter().enumerate() {
            while sent[end] < 80
                && let Ok(mut buffer) = channel.try_take()
            {
                let data = message(end, sent[end]);
                buffer[..data.len()].copy_from_slice(&data);
                buffer.send(data.len()).unwrap();
                sent[end] += 1;
            }
        }
        for end in selector.select(Duration::from_micros(20)) {
            assert!(*ends[end].try_receive().unwrap() == message(1 - end, received[end]));
            received[end] += 1;
        }
    }
    assert!(
        pair.cards[0].counter(Counter::Retransmitted) > 0
            && selector.select(MILLISECOND).is_empty()
    );
}

fn a_slow_reader_loses_nothing_and_draws_no_nak(config: Config) {
    read_slowly(&config, 4096, 40);
    read_slowly(&config, FOR_FLOWS, 8);
}

fn read_slowly(config: &Config, bytes: usize, count: u64) {
    let pair = Pair::new(config, Mtu::Bytes4096);
    let [writer, reader] = connect(&pair, [options(&pair, 16, bytes), options(&pair, 4, bytes)]);
    let (message_time, mut sent) =
        (Duration::from_nanos(8000 * bytes as u64 / config.profile.link_mbps as u64), 0);
    for received in 0..count {
        while let Ok(mut buffer) = writer.take_timeout(100 * message_time) {
            buffer.copy_from_slice(&noise(sent, bytes));
            buffer.send(bytes).unwrap();
            sent += 1;
        }
        assert!(sent <= received + 4 && *reader.receive().unwrap() == noise(received, bytes));
    }
    assert_eq!(
        [Counter::RnrNaks, Counter::Retransmitted].map(|counter| pair.cards[0].counter(counter)),
        [0, 0]
    );
}

#[test]
fn errors_say_which() {
    let pair = wide();
    let refused = Channel::connect(&pair.cards[0], server(), &ChannelOptions::default());
    assert!(refused.err().unwrap().to_string().contains("nothing listens"));
    assert!(
        Channel::listen(&pair.cards[1], 5, &options(&pair, 0, 1))
            .err()
            .unwrap()
            .to_string()
            .contains("from 1 to 8,000")
    );
    let [near, far] = connect(&pair, [options(&pair, 2, 100), options(&pair, 2, 10)]);
    assert!(matches!(far.try_receive(), Err(ChannelError::WouldBlock)));
    let start = pair.simulation.now();
    assert!(matches!(far.receive_timeout(500 * MILLISECOND), Err(ChannelError::TimedOut)));
    assert_eq!((pair.simulation.now() - start).as_millis(), 500);
    assert!(matches!(near.send(&[0; 11]), Err(ChannelError::TooLarge { length: 11, most: 10 })));
    assert!(matches!(near.take().unwrap().send(11), Err(ChannelError::TooLarge { .. })));
    let held = [(); 2].map(|()| near.try_take().unwrap());
    assert!(matches!(near.try_take(), Err(ChannelError::WouldBlock)));
    drop(held);

    [&b"one"[..], b""].into_iter().for_each(|data| near.send(data).unwrap());
    drop(near);
    pair.simulation.run_for(MILLISECOND);
    assert!(matches!(far.take(), Err(ChannelError::Closed)));
    let [first, second] = [(); 2].map(|()| far.receive().unwrap());
    assert!(matches!(far.receive(), Err(ChannelError::Closed)));
    drop(far);
    assert_eq!((&*first, &*second), (&b"one"[..], &b""[..]));
}

#[test]
fn a_peer_that_vanishes_is_missed_within_three_periods() {
    for wants_credit in [false, true] {
        let pair = wide();
        let options = ChannelOptions { connection: Options::default(), ..options(&pair, 1, 10) };
        let [near, _far] = connect(&pair, [options; 2]);
        near.send(b"unread").and_then(|()| near.flush(LONG)).unwrap();
        assert!(matches!(near.take_timeout(5 * options.keepalive), Err(ChannelError::TimedOut)));
        pair.simulation.plug(1, false);
        let start = pair.simulation.now();
        let error = if wants_credit { near.take().err() } else { near.receive().err() };
        assert!(
            matches!(error, Some(ChannelError::LinkLost))
                && pair.simulation.now() - start < 3 * options.keepalive
        );
    }
}

#[test]
fn flows_need_both_ends_and_one_job_but_no_call_from_the_reader() {
    let pair = wide();
    let usual = options(&pair, 4, FOR_FLOWS);
    let other_job =
        ChannelOptions { connection: Options { job_key: Some(1), ..pair.options }, ..usual };
    for (far, has_flows) in
        [(usual, true), (ChannelOptions { flows: false, ..usual }, false), (other_job, false)]
    {
        let ([near, far], frames) = (connect(&pair, [usual, far]), record(&pair.simulation, 0));
        let messages =
            [FOR_FLOWS, 5, FOR_FLOWS, FOR_FLOWS - 1].map(|length| noise(length as u64, length));
        pair.simulation.set_faults(TWO_PERCENT_EACH).unwrap();
        messages.iter().for_each(|message| near.send(message).unwrap());
        near.close(LONG).unwrap();
        assert!(messages.iter().all(|message| *far.receive().unwrap() == **message));
        assert!(matches!(far.receive(), Err(ChannelError::Closed)));
        assert_eq!(
            frames.borrow().iter().any(|frame| is_roce(frame) && frame[42] > 0xc0),
            has_flows
        );
        pair.simulation.set_faults(Default::default()).unwrap();
    }
}

#[test]
fn a_flow_outlasts_a_short_outage_and_misses_a_peer_that_has_gone() {
    let pair = wide();
    let (options, data) = (ChannelOptions::default(), noise(1, 4 * FOR_FLOWS));
    let [near, far] = connect(&pair, [options; 2]);
    let cut = || {
        near.send(&data).unwrap();
        pair.simulation.run_for(Duration::from_micros(6));
        pair.simulation.script(|_, _| Fate::Drop);
        pair.simulation.now()
    };
    cut();
    assert!(matches!(near.flush(options.keepalive * 3 / 4), Err(ChannelError::TimedOut)));
    pair.simulation.script(|_, _| Fate::Pass);
    assert!(*far.receive().unwrap() == data);

    let start = cut();
    assert!(matches!(near.flush(LONG), Err(ChannelError::LinkLost)));
    assert!(pair.simulation.now() - start < 3 * options.keepalive);
}

#[test]
fn a_plain_peer_gets_plain_sends() {
    let pair = wide();
    let (listener, mut plain) =
        (pair.cards[1].listen(5).unwrap(), pair.queues[1].connection(Depth::default()).unwrap());
    let mut dialling = Channel::dial(&pair.cards[0], server(), &options(&pair, 4, 100)).unwrap();
    plain
        .accept(
            listener.next(LONG).unwrap().unwrap(),
            &Options { rnr_delay: 20 * MILLISECOND, ..pair.options },
            b"no channel",
        )
        .unwrap();
    let channel = dialling.established(LONG).unwrap();
    (0..4).for_each(|number| channel.send(&[number]).unwrap());
    // Keepalives wait behind the messages, and RNR does not count as silence.
    assert!(
        !channel.has_credits()
            && matches!(channel.take_timeout(400 * MILLISECOND), Err(ChannelError::TimedOut))
    );
    for number in 0..4 {
        plain.post(Request::new(Work::Receive, pair.buffer(1, &[9; 100]))).unwrap();
        assert_eq!(*pair.next(1).buffer, [number]);
    }
    plain.post(Request::new(Work::Send, pair.buffer(1, b"reply"))).unwrap();
    assert_eq!(&*channel.receive().unwrap(), b"reply");
    assert!(
        matches!(channel.receive_timeout(400 * MILLISECOND), Err(ChannelError::TimedOut))
            && plain.state() == State::Ready
    );
}

#[test]
fn a_channel_is_also_a_stream() {
    let pair = wide();
    let [mut near, mut far] =
        connect(&pair, [options(&pair, 8, 1000); 2]).map(Channel::into_stream);
    let (mut line, mut rest, data) = (String::new(), vec![], noise(1, 6500));
    writeln!(near, "a line").and_then(|()| near.flush()).unwrap();
    far.read_line(&mut line).unwrap();
    near.write_all(&data).unwrap();
    drop(near);
    far.read_to_end(&mut rest).unwrap();
    assert!(
        line == "a line\n"
            && rest == data
            && far.write(b"late").unwrap_err().kind() == std::io::ErrorKind::BrokenPipe
    );
}

#[test]
fn a_selector_wakes_only_the_tasks_whose_channels_are_ready() {
    let pair = wide();
    let ([idle, busy], mut selector) =
        ([(); 2].map(|()| connect(&pair, [options(&pair, 1, 8); 2])), Selector::default());
    [&idle[1], &busy[1], &busy[0]]
        .into_iter()
        .for_each(|channel| selector.add(channel, 0, Interest::Tasks));
    let receive = |channel| std::future::poll_fn(move |task| Channel::poll_receive(channel, task));
    let alarms: [_; 3] = std::array::from_fn(|_| std::sync::Arc::new(Alarm::default()));
    let wakers = alarms.clone().map(Waker::from);
    let (mut reading, task) =
        (pin!(receive(&busy[1])), |which: usize| task::Context::from_waker(&wakers[which]));
    assert!(
        pin!(receive(&idle[1])).poll(&mut task(0)).is_pending()
            && reading.as_mut().poll(&mut task(1)).is_pending()
    );
    busy[0].send(b"wake").unwrap();
    assert!(busy[0].poll_take(&mut task(2)).is_pending());

    selector.select(LONG);
    assert_eq!(alarms.each_ref().map(|alarm| alarm.rung()), [0, 1, 0]);
    assert!(
        matches!(reading.poll(&mut task(1)), task::Poll::Ready(Ok(message)) if *message == *b"wake")
    );
    selector.select(LONG);
    assert_eq!(alarms.each_ref().map(|alarm| alarm.rung()), [0, 1, 1]);
}
