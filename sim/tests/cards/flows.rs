//! Expected flows: what is sent again, what is never placed, and what happens when they run out.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Waker};
use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::workload::{Bench, Operation, Testbed, bench};
use tidewire_sim::{Config, Fate, Faults, Profile};

use crate::support::*;

at_both_widths!(
    messages_of_any_size_keep_their_order_under_every_fault,
    only_the_lost_packets_go_again,
    a_message_longer_than_a_grant_arrives,
    a_late_packet_changes_no_byte_through_the_generations_wrap,
    a_message_waits_for_its_buffer,
    failures_name_their_cause_and_free_the_flow,
    reordering_is_not_taken_for_loss,
);

const REQUEST: u8 = 0xc1;
const PACKET: u8 = 0xc2;
const PROBE: u8 = 0xc3;
const REPORT: u8 = 0xc4;
const ACK: u8 = 0x11;

fn pair(config: &Config, mtu: Mtu) -> Pair {
    let mut pair = Pair::new(config, mtu);
    let ack_timeout = Duration::from_millis(80);
    pair.options = Options { job_key: Some(7), adaptive: true, ack_timeout, ..pair.options };
    pair
}

fn wide(round_trip_us: u64) -> Config {
    Config { round_trip: Duration::from_micros(round_trip_us), ..config(Profile::HUNDRED_GIGABIT) }
}

fn word(frame: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(*frame[at..].first_chunk().unwrap())
}

/// The flow, generation and sequence in a frame's PSN.
fn psn(frame: &[u8]) -> [u32; 3] {
    [word(frame, 50) >> 19 & 31, word(frame, 50) >> 11 & 255, word(frame, 50) & 2047]
}

fn offer(pair: &Pair, far: &mut Connection, bytes: usize) {
    far.post(Request::new(Work::Receive, pair.cards[1].buffer(bytes).unwrap())).unwrap();
}

/// Sends one message to a new buffer, checks it, and returns how long it took to end at both cards.
#[track_caller]
fn transfer(pair: &Pair, [near, far]: &mut [Connection; 2], data: &[u8]) -> Duration {
    offer(pair, far, data.len());
    let (buffer, start) = (pair.buffer(0, data), pair.simulation.now());
    let (sent, received) = (pair.run(near, Work::Expected, buffer), pair.next(1));
    let time = pair.simulation.now() - start;
    assert_eq!((sent.result, received.result), (Ok(()), Ok(())));
    assert!(*received.buffer == *data);
    time
}

/// Drops the frames of each opcode whose numbers, counted from now, are listed with it.
fn lose(pair: &Pair, losses: &[(u8, usize)]) -> Rc<RefCell<Vec<(u8, usize)>>> {
    let (left, mut seen) = (Rc::new(RefCell::new(losses.to_vec())), [0; 256]);
    let script = left.clone();
    pair.simulation.script(move |_, frame| {
        let Some(&opcode) = frame.get(42).filter(|_| is_roce(frame)) else { return Fate::Pass };
        let (count, mut left) = (&mut seen[usize::from(opcode)], script.borrow_mut());
        *count += 1;
        let listed = left.iter().position(|&loss| loss == (opcode, *count - 1));
        listed.map(|at| left.remove(at)).map_or(Fate::Pass, |_| Fate::Drop)
    });
    left
}

fn messages_of_any_size_keep_their_order_under_every_fault(config: Config) {
    let pair = pair(&Config { memory_stalls: 0.05, ..config }, Mtu::Bytes256);
    let mut ends = pair.connect();
    pair.simulation.set_faults(TWO_PERCENT_EACH).unwrap();
    let lengths = [1, 255, 256, 257, 9000, 31 * 256, 32 * 256, 32 * 256 + 1, 3, 64 * 256 - 1, 700];
    let message = |card: usize, n: usize| noise((2 * n + card) as u64, lengths[n % lengths.len()]);
    for (card, end) in ends.iter_mut().enumerate() {
        for (n, buffer) in pair.cards[card].buffers(33, 1 << 14).unwrap().into_iter().enumerate() {
            end.post(Request { id: n as u64, ..Request::new(Work::Receive, buffer) }).unwrap();
        }
        for n in 0..33 {
            let data = message(card, n);
            let (first, rest) = data.split_at(if n % 4 == 0 { data.len() / 3 } else { data.len() });
            let work = if n % 3 == 2 { Work::Send } else { Work::Expected };
            let (request, more) =
                (Request::new(work, pair.buffer(card, first)), vec![pair.buffer(card, rest)]);
            end.post(Request { id: n as u64, more, ..request }).unwrap();
        }
    }
    for card in 0..2 {
        let mut counts = [0; 2];
        while counts != [33; 2] {
            let done = pair.next(card);
            let count = &mut counts[usize::from(done.work == Work::Receive)];
            assert_eq!((done.id, done.result), (*count as u64, Ok(())));
            assert!(done.work != Work::Receive || *done.buffer == message(1 - card, *count));
            *count += 1;
        }
        assert!(pair.cards[card].counter(Counter::Retransmitted) > 0);
        assert_eq!(pair.cards[card].free_flows(), 32);
    }
}

fn only_the_lost_packets_go_again(config: Config) {
    let pair = pair(&config, Mtu::Bytes256);
    let (mut ends, data) = (pair.connect(), noise(1, 70 * 256 - 3));
    for lost in [&[][..], &[0], &[69], &[31, 32, 33, 64], &[5, 70, 71]] {
        let left = lose(&pair, &lost.iter().map(|&n| (PACKET, n)).collect::<Vec<_>>());
        let before = pair.cards[0].counter(Counter::Retransmitted);
        transfer(&pair, &mut ends, &data);
        let resent = pair.cards[0].counter(Counter::Retransmitted) - before;
        assert_eq!((resent as usize, left.borrow().len()), (lost.len(), 0), "{lost:?}");
    }
    assert_eq!(pair.cards[1].counter(Counter::RxDuplicates), 0);
}

#[test]
fn a_lost_last_packet_or_control_packet_costs_at_most_three_round_trips() {
    let (config, data) = (wide(50), noise(2, 20 * 4096));
    let pair = pair(&config, Mtu::Bytes4096);
    let mut ends = pair.connect();
    let mut time = |losses: &[(u8, usize)]| {
        lose(&pair, &[]);
        transfer(&pair, &mut ends, &data);
        pair.simulation.run_for(4 * config.round_trip);
        let (left, time) = (lose(&pair, losses), transfer(&pair, &mut ends, &data));
        assert_eq!(*left.borrow(), []);
        time
    };
    // Each is set beside the same run without its last loss.
    let tail = (PACKET, 19);
    for losses in [
        &[tail][..],
        &[(REQUEST, 0)],
        &[(ACK, 0)],
        &[(REPORT, 0)],
        &[(REPORT, 1)],
        &[tail, (PROBE, 0)],
        &[tail, (REPORT, 1)],
        &[tail, (PACKET, 20)],
    ] {
        let cost = time(losses).saturating_sub(time(&losses[..losses.len() - 1]));
        println!("{losses:x?} costs {:.2} round trips", cost.div_duration_f64(config.round_trip));
        assert!(cost <= 3 * config.round_trip, "{losses:x?}: {cost:?}");
    }
}

fn a_message_longer_than_a_grant_arrives(config: Config) {
    let pair = pair(&config, Mtu::Bytes256);
    let (mut ends, grant) = (pair.connect(), config.profile.by_width(512, 2048));
    // While its first packet is kept out, the grant cannot move on.
    let (furthest, mut tries) = (Rc::new(RefCell::new(0)), 0);
    let seen = furthest.clone();
    pair.simulation.script(move |_, frame| {
        if !is_roce(frame) || frame[42] != PACKET || tries == 4 {
            return Fate::Pass;
        }
        let packet = word(frame, 62) as usize / 256;
        assert_eq!(psn(frame)[2] as usize, packet % 2048);
        seen.replace_with(|&mut furthest| furthest.max(packet));
        tries += usize::from(packet == 0 && *seen.borrow() >= grant - 1);
        if packet == 0 { Fate::Drop } else { Fate::Pass }
    });
    pair.simulation.set_faults(Faults { loss: 0.01, ..Faults::default() }).unwrap();
    transfer(&pair, &mut ends, &noise(3, (2 * grant + 100) * 256));
    assert_eq!((*furthest.borrow(), pair.cards[1].counter(Counter::RxUngranted)), (grant - 1, 0));
}

fn a_late_packet_changes_no_byte_through_the_generations_wrap(config: Config) {
    let pair = pair(&config, Mtu::Bytes256);
    // All flows but one go to messages that never get a buffer, so that the last is used again and again.
    let mut idle = pair.queues[0].connection(Depth::default()).unwrap();
    let patient = Options { adaptive: false, ack_timeout: 6 * LONG, ..pair.options };
    idle.connect(Endpoint { ip: pair.cards[1].address().ip, qpn: 9, psn: 0 }, &patient).unwrap();
    idle.set_rate_limit(Some(1_000_000)).unwrap();
    for buffer in pair.cards[0].buffers(31, 1).unwrap() {
        idle.push(Request::new(Work::Expected, buffer)).unwrap();
    }

    let [mut near, mut far] = pair.connect();
    let (held, mut late) = (Rc::new(RefCell::new(VecDeque::new())), vec![]);
    let (mut sending, mut receiving) = (pair.buffer(0, &[0; 40]), pair.buffer(1, &[0; 40]));
    for round in 0..258 {
        // This round's packet is held back, so that its grant is open while the late ones come.
        let holder = held.clone();
        pair.simulation.script(move |_, frame| {
            let holds = is_roce(frame) && frame[42] == PACKET;
            holder.borrow_mut().extend(holds.then(|| frame.to_vec()));
            if holds { Fate::Drop } else { Fate::Pass }
        });
        sending.copy_from_slice(&noise(round, 40));
        far.post(Request::new(Work::Receive, receiving)).unwrap();
        near.post(Request::new(Work::Expected, sending)).unwrap();
        let frame = pair.simulation.run_until(LONG, || held.borrow_mut().pop_back()).unwrap();
        assert_eq!(psn(&frame), [31, round as u32 % 255 + 1, 0]);

        pair.simulation.script(|_, _| Fate::Pass);
        let same_generation = late.len().checked_sub(255).map(|round| &late[round]);
        for stale in late.last().into_iter().chain(same_generation).chain([&frame]) {
            pair.simulation.inject(1, Vec::as_slice(stale));
        }
        (sending, receiving) = (pair.next(0).buffer, pair.next(1).buffer);
        assert!(*receiving == noise(round, 40), "round {round}");
        late.push(frame);
    }
    late.iter().for_each(|frame| pair.simulation.inject(1, frame));
    pair.simulation.run_for(Duration::from_millis(1));
    assert!(*receiving == noise(257, 40));
    assert_eq!(pair.cards[1].counter(Counter::RxUngranted), 257 + 3 + 258);
}

fn a_message_waits_for_its_buffer(config: Config) {
    let mut pair = pair(&config, Mtu::Bytes1024);
    pair.options.rnr_delay = Duration::from_millis(600);
    let ([mut near, mut far], data) = (pair.connect(), noise(4, 5000));
    for sent_blindly in [5, 0] {
        let frames = record(&pair.simulation, 0);
        near.post(Request::new(Work::Expected, pair.buffer(0, &data))).unwrap();
        assert!(pair.queues[0].wait(LONG / 5).is_none());
        let packets =
            frames.borrow().iter().filter(|frame| is_roce(frame) && frame[42] == PACKET).count();
        assert_eq!(packets, sent_blindly);
        offer(&pair, &mut far, 6000);
        assert!(pair.next(0).result.is_ok() && *pair.next(1).buffer == data);
    }
}

fn failures_name_their_cause_and_free_the_flow(config: Config) {
    let pair = pair(&config, Mtu::Bytes1024);
    let attempt = |room: usize, prepare: &dyn Fn(&Buffer, &Buffer)| {
        let [mut near, mut far] = pair.connect();
        let (data, into) = (pair.buffer(0, &noise(5, 5000)), pair.cards[1].buffer(room).unwrap());
        prepare(&data, &into);
        far.post(Request::new(Work::Receive, into)).unwrap();
        let sent = status(&pair.run(&mut near, Work::Expected, data));
        drop(far);
        let received = status(&pair.next(1));
        (0..2).for_each(|card| pair.simulation.heal(card));
        assert_eq!(pair.cards[0].free_flows(), 32);
        (sent, received)
    };
    assert_eq!(attempt(4999, &|_, _| ()), (Status::InvalidRequest, Status::LocalLength));
    let poison = |card, bytes: &Buffer| pair.simulation.poison(card, &bytes[3000..3001]);
    assert_eq!(attempt(5000, &|data, _| poison(0, data)), (Status::MemoryError, Status::Flushed));
    assert_eq!(
        attempt(5000, &|_, into| poison(1, into)),
        (Status::RetriesExceeded, Status::MemoryError)
    );
    assert_eq!(attempt(5000, &|_, _| ()), (Status::Ok, Status::Ok));
}

fn reordering_is_not_taken_for_loss(config: Config) {
    let faults = Faults { reorder: 0.5, reorder_depth: 16, ..Faults::default() };
    let testbed = Testbed::new(&Config { faults, ..config }, Mtu::Bytes4096).unwrap();
    let count = config.profile.by_width(6, 60);
    let report =
        bench(&testbed, Bench::new(Operation::Channel, 40 * 4096, count as u64), |_| Ok(()));
    let resent = report.unwrap().retransmitted_packets;
    println!("{resent} of {} packets were resent", 40 * count);
    assert!(100 * resent < 40 * count as u64);
}

#[test]
fn a_gather_list_is_kept_until_its_flow_ends() {
    let pair = pair(&wide(0), Mtu::Bytes1024);
    let [mut near, mut far] = pair.connect();
    for buffer in pair.cards[1].buffers(64, 100).unwrap() {
        far.post(Request::new(Work::Receive, buffer)).unwrap();
    }
    pair.simulation.script(|_, frame| if frame[42] == PACKET { Fate::Drop } else { Fate::Pass });
    let gathered = |work, byte| Request {
        more: vec![pair.buffer(0, &[byte; 50])],
        ..Request::new(work, pair.buffer(0, &[byte; 50]))
    };
    near.post(gathered(Work::Expected, 1)).unwrap();
    (1..64).for_each(|_| near.push_inline(Work::Send, &[], Flags::default()).unwrap());
    near.submit();
    assert!(pair.queues[0].wait(Duration::from_micros(100)).is_none());
    assert!(matches!(near.post(gathered(Work::Send, 2)).unwrap_err().error, Error::Full));
    pair.simulation.script(|_, _| Fate::Pass);
    assert!(*pair.next(1).buffer == [1; 100] && pair.next(0).result.is_ok());
    near.post(gathered(Work::Send, 2)).unwrap();
}

#[test]
fn a_message_that_has_arrived_ends_although_it_has_resynced() {
    let mut pair = pair(&wide(2), Mtu::Bytes4096);
    (pair.options.retries, pair.options.rnr_delay) = (0, Duration::from_millis(100));
    let ([mut near, mut far], data) = (pair.connect(), noise(10, 100 * 4096));
    offer(&pair, &mut far, data.len());
    let buffers = [&data[..], &[1]].map(|bytes| pair.buffer(0, bytes));
    pair.simulation.script(|from, _| if from == 1 { Fate::Drop } else { Fate::Pass });
    buffers.into_iter().for_each(|buffer| near.post(Request::new(Work::Expected, buffer)).unwrap());
    assert!(*pair.next(1).buffer == data);
    pair.simulation.script(|_, _| Fate::Pass);
    assert!(pair.next(0).result.is_ok());
    // The second has no buffer. Its probes are answered, so it uses up no retry.
    assert!(pair.queues[0].wait(Duration::from_millis(400)).is_none());
}

#[test]
fn a_silent_sender_leaves_flows_for_others() {
    let pair = pair(&wide(0), Mtu::Bytes1024);
    let [mut silent, mut far] = pair.connect();
    pair.simulation.script(|_, frame| if frame[42] == PACKET { Fate::Drop } else { Fate::Pass });
    for buffer in pair.cards[0].buffers(32, 10).unwrap() {
        offer(&pair, &mut far, 10);
        silent.post(Request::new(Work::Expected, buffer)).unwrap();
    }
    drop(silent);
    assert!((0..32).all(|_| status(&pair.next(0)) == Status::Flushed));
    pair.simulation.script(|_, _| Fate::Pass);
    transfer(&pair, &mut pair.connect(), &noise(11, 5000));
}

#[test]
fn a_descriptor_cannot_take_a_flow_that_is_in_use() {
    let pair = pair(&wide(0), Mtu::Bytes1024);
    let ([mut first, mut far], [mut second, _far]) = (pair.connect(), pair.connect());
    first.post(Request::new(Work::Expected, pair.buffer(0, &[1; 10]))).unwrap();
    second.push(Request::new(Work::Expected, pair.buffer(0, &[2; 0x1a2b]))).unwrap();
    // Its first two words find it. Flow 1 becomes flow 0.
    assert_eq!(pair.simulation.flip(0, &[6, 1, 0, 0, 0x2b, 0x1a, 0, 0], 22, 1 << 3), 1);
    second.submit();
    assert_eq!(status(&pair.next(0)), Status::BadDescriptor);
    offer(&pair, &mut far, 10);
    assert!(pair.next(0).result.is_ok() && *pair.next(1).buffer == [1; 10]);
}

#[test]
fn another_job_gets_nothing() {
    let pair = pair(&wide(0), Mtu::Bytes1024);
    for (job_key, counter) in [(Some(8), Counter::RxWrongJob), (None, Counter::RxNoConnection)] {
        let [mut near, mut far] =
            pair.queues.each_ref().map(|queue| queue.connection(Depth::default()).unwrap());
        near.connect(far.endpoint(), &pair.options).unwrap();
        far.connect(near.endpoint(), &Options { job_key, ..pair.options }).unwrap();
        offer(&pair, &mut far, 100);
        let done = pair.run(&mut near, Work::Expected, pair.buffer(0, &[1; 100]));
        assert_eq!(status(&done), Status::RetriesExceeded);
        let refused = far.post(Request::new(Work::Expected, pair.buffer(1, &[]))).unwrap_err();
        assert!(refused.to_string().contains("a job key, and at least one byte"));
        drop(far);
        assert!(*pair.next(1).buffer == [0; 100] && pair.cards[1].counter(counter) > 0);
    }
}

#[test]
fn the_allocator_says_when_a_flow_is_free() {
    let pair = pair(&wide(50), Mtu::Bytes1024);
    let ([mut near, mut far], alarm) = (pair.connect(), Arc::new(Alarm::default()));
    (0..33).for_each(|_| offer(&pair, &mut far, 10));
    let mut post = || near.post(Request::new(Work::Expected, pair.buffer(0, &[1; 10])));
    pair.simulation.script(|_, frame| if frame[42] == PACKET { Fate::Drop } else { Fate::Pass });
    (0..32).for_each(|_| post().unwrap());
    assert!(matches!(post().unwrap_err().error, Error::NoFlow));
    let waker = Waker::from(alarm.clone());
    assert!(pair.cards[0].poll_flow(&mut task::Context::from_waker(&waker)).is_pending());
    assert!(!pair.cards[0].wait_for_flow(Duration::from_micros(200)) && alarm.rung() == 0);

    pair.simulation.script(|_, _| Fate::Pass);
    let start = pair.simulation.now();
    assert!(
        pair.cards[0].wait_for_flow(LONG)
            && pair.simulation.now() - start < Duration::from_millis(1)
    );
    assert!(alarm.rung() == 1 && post().is_ok());
    assert!((0..33).all(|_| pair.next(0).result.is_ok() && *pair.next(1).buffer == [1; 10]));
}

#[test]
fn closing_frees_the_flows_at_both_ends_and_leaves_others_running() {
    let pair = pair(&wide(10), Mtu::Bytes1024);
    let (mut running, data) = (pair.connect(), noise(6, 1 << 20));
    for _ in 0..3 {
        let [mut near, mut far] = pair.connect();
        pair.simulation
            .script(|_, frame| if frame[42] == PACKET { Fate::Drop } else { Fate::Pass });
        for buffer in pair.cards[0].buffers(20, 2000).unwrap() {
            offer(&pair, &mut far, 2000);
            near.post(Request::new(Work::Expected, buffer)).unwrap();
        }
        offer(&pair, &mut running[1], data.len());
        running[0].post(Request::new(Work::Expected, pair.buffer(0, &data))).unwrap();
        pair.simulation.run_for(Duration::from_micros(50));
        drop([near, far]);
        pair.simulation.script(|_, _| Fate::Pass);
        for card in 0..2 {
            assert!((0..20).all(|_| status(&pair.next(card)) == Status::Flushed));
            assert!(*pair.next(card).buffer == data);
        }
    }
    assert_eq!((pair.cards[0].free_flows(), pair.cards[0].counter(Counter::RnrNaks)), (32, 0));
}

#[test]
fn a_flow_keeps_to_its_rate_limit() {
    let pair = pair(&wide(0), Mtu::Bytes4096);
    let mut ends = pair.connect();
    ends[0].set_rate_limit(Some(1_000_000_000)).unwrap();
    let time = transfer(&pair, &mut ends, &noise(7, 1 << 20));
    assert!((8_200..8_900).contains(&time.as_micros()), "{time:?}");
}

#[test]
fn a_flow_shares_the_link_by_its_lane_and_ends_in_a_freeze() {
    let mut pair = pair(&wide(0), Mtu::Bytes4096);
    let (_bulk, _memory) = full_load(&pair);
    pair.options.lane = 3;
    let mut ends = pair.connect();
    // Lanes have equal weights by default, so it takes twice the wire's time.
    let time = transfer(&pair, &mut ends, &noise(8, 1 << 20));
    assert!((160..185).contains(&time.as_micros()), "{time:?}");

    offer(&pair, &mut ends[1], 1 << 20);
    ends[0].post(Request::new(Work::Expected, pair.buffer(0, &noise(9, 1 << 20)))).unwrap();
    pair.cards[0].freeze("a test").unwrap();
    assert!((0..2).all(|_| status(&pair.next(0)) == Status::Flushed));
    assert_eq!(pair.cards[0].free_flows(), 32);
}

/// Each sender has more messages than flows, and together they have more flows than the receiver.
#[test]
fn channels_keep_their_order_when_flows_run_out() {
    let (profile, faults) = (Profile::HUNDRED_GIGABIT, Faults { loss: 0.01, ..Faults::default() });
    let cable = tidewire_sim::Cable::Switch(tidewire_sim::Switch::new(3, &profile));
    let testbed = Testbed::new(&Config { cable, faults, ..wide(10) }, Mtu::Bytes4096).unwrap();
    let report = bench(&testbed, Bench::new(Operation::Channel, 32 << 10, 48), |_| Ok(())).unwrap();
    assert!(report.messages == 96 && testbed.cards[0].counter(Counter::RnrNaks) > 0);
}

#[test]
fn a_channel_keeps_its_goodput_under_loss() {
    let faults = Faults { loss: 0.05, ..Faults::default() };
    let testbed = Testbed::new(&Config { faults, ..wide(10) }, Mtu::Bytes4096).unwrap();
    let report = bench(&testbed, Bench::new(Operation::Channel, 1 << 20, 24), |_| Ok(())).unwrap();
    assert!(report.goodput_gbps > 0.85 * report.limit_gbps, "{report:?}");
}
