//! Packet rings: what reaches the wire, and what becomes of a ring when a packet fails.

use std::sync::Arc;

use std::task::{self, Waker};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tidewire_host::packets::*;
use tidewire_host::*;
use tidewire_sim::workload::{self, Bench, Operation, Testbed};
use tidewire_sim::{Config, Profile};
use tidewire_spec::registers::HostRegister;

use crate::support::*;

at_both_widths!(
    random_packets_match_frames_built_here,
    a_bad_packet_halts_only_its_ring_which_starts_again,
    a_freeze_stops_all_dma_until_the_thaw,
    a_completion_that_memory_refuses_freezes_the_card,
    shutting_down_reports_exactly_what_was_sent,
);

const JOB_KEY: u16 = 0xbeef;

fn ring(pair: &Pair, depth: usize) -> PacketRing {
    pair.cards[0].packet_ring(&RingOptions { depth, job_key: JOB_KEY, lane: 0 }).unwrap()
}

/// A frame for nobody, which says which it is.
fn numbered(card: &Card, id: u64, length: usize) -> Packet {
    let mut buffer = card.buffer(length).unwrap();
    buffer[..14].copy_from_slice(&[2, 0, 0, 0, 0, 99, 2, 0, 0, 0, 0, 1, 0x88, 0xb5]);
    buffer[14..22].copy_from_slice(&id.to_be_bytes());
    Packet { id, ..Packet::new(buffer) }
}

fn numbers_in(frames: &[Vec<u8>]) -> Vec<u64> {
    let own = frames.iter().filter(|frame| frame[12..14] == [0x88, 0xb5]);
    own.map(|frame| u64::from_be_bytes(frame[14..22].try_into().unwrap())).collect()
}

fn fates(ring: &mut PacketRing, count: usize) -> Vec<(u64, Fate)> {
    let fates = (0..count)
        .map(|_| ring.wait(LONG).map(|sent| (sent.packet.id, sent.fate)).unwrap())
        .collect();
    assert!(ring.wait(Duration::from_millis(1)).is_none(), "a packet was reported twice");
    fates
}

/// What the card should make of `frame`, whose IP header is at `ip`.
fn finished(mut frame: Vec<u8>, ip: usize, set_lengths: bool, seal: bool) -> Vec<u8> {
    if seal {
        let pad = (frame.len() - ip).next_multiple_of(4) - (frame.len() - ip);
        frame[ip + 29] |= (pad as u8) << 4;
        if frame[ip + 28] >= 0xc0 {
            frame[ip + 42..][..2].copy_from_slice(&JOB_KEY.to_be_bytes());
        }
        frame.resize(frame.len() + pad + 4, 0);
    }
    let end = frame.len();
    if set_lengths {
        frame[ip + 2..][..2].copy_from_slice(&((end - ip) as u16).to_be_bytes());
        frame[ip + 24..][..2].copy_from_slice(&((end - ip - 20) as u16).to_be_bytes());
        mend_ip_checksum(&mut frame[ip - 14..]);
    }
    if seal {
        let icrc = icrc_until(&frame[ip - 14..], end - ip + 14);
        frame[end - 4..].copy_from_slice(&icrc);
    }
    frame.resize(end.max(60), 0);
    frame
}

fn random_edit(dice: &mut SmallRng, header: &mut [u8]) -> Edit {
    let (word, bits) = (dice.random_range(0..header.len() / 4), dice.random_range(1..=16));
    let (start, value) = (dice.random_range(0..=32 - bits), dice.random::<u16>() >> (16 - bits));
    for bit in 0..bits {
        let (byte, within) =
            (&mut header[4 * word + 3 - usize::from(start + bit) / 8], (start + bit) % 8);
        *byte = *byte & !(1 << within) | ((value >> bit) as u8 & 1) << within;
    }
    Edit { word: word as u8, start, bits, value }
}

fn random_packets_match_frames_built_here(config: Config) {
    for (seed, vlan) in [(1, None), (2, Some(7))] {
        let config = Config { memory_stalls: 0.2, page_bytes: Some(4096), ..config.clone() };
        let pair = Pair::with(&config, Mtu::Bytes4096, |address| Address { vlan, ..address });
        let (card, ip, dice) = (
            &pair.cards[0],
            if vlan.is_some() { 18 } else { 14 },
            &mut SmallRng::seed_from_u64(seed),
        );
        // An odd size gives the buffers every alignment.
        let (mut ring, mut pool) = (ring(&pair, 8), card.buffers(700, 4201).unwrap());
        let mut templates: Vec<_> = (0..32).map(|_| (card.template().unwrap(), vec![])).collect();
        let (frames, mut expected) = (record(&pair.simulation, 0), vec![]);
        for round in 0..250 {
            let (template, saved) = &mut templates[dice.random_range(0..4) * 10 + 1];
            let (mut frame, mut header, mut set_lengths) = (vec![], Header::Plain, false);
            if saved.len() >= 4 && dice.random_bool(0.6) {
                frame = saved[..dice.random_range(4..=saved.len())].to_vec();
                let edits =
                    (0..dice.random_range(0..=9)).map(|_| random_edit(dice, &mut frame)).collect();
                set_lengths = frame.len() >= ip + 28 && dice.random();
                header = Header::Use {
                    template: template.clone(),
                    bytes: frame.len(),
                    edits,
                    set_lengths,
                };
            }
            let (most, count) = (
                [8, 200, 4060][dice.random_range(0..3)],
                [1, 1, 2, 8, 9, 30, 64][dice.random_range(0..7)],
            );
            let payload = noise(round, dice.random_range(usize::from(frame.is_empty())..=most));
            if frame.is_empty() && dice.random() {
                (header, *saved) =
                    (Header::Save(template.clone()), payload[..payload.len().min(128)].to_vec());
            }
            let mut cuts: Vec<_> = (1..count)
                .map(|_| dice.random_range(0..=payload.len()))
                .chain([0, payload.len()])
                .collect();
            cuts.sort();
            let mut more: Vec<_> =
                (0..count).map(|_| pool.swap_remove(dice.random_range(0..pool.len()))).collect();
            for (buffer, cut) in more.iter_mut().zip(cuts.windows(2)) {
                buffer.set_len(cut[1] - cut[0]);
                buffer.copy_from_slice(&payload[cut[0]..cut[1]]);
            }
            frame.extend(payload);
            let (seal, first) = (frame.len() >= ip + 52 && dice.random(), more.remove(0));
            expected.push(finished(frame, ip, set_lengths, seal));

            ring.wait_for_room(1, LONG).unwrap();
            while let Some(Sent { packet, fate }) = ring.poll() {
                assert_eq!(fate, Fate::Sent);
                pool.extend(packet.more.into_iter().chain([packet.buffer]));
            }
            ring.push(Packet { more, header, seal, ..Packet::new(first) }).unwrap();
            if dice.random_bool(0.3) {
                ring.submit();
            }
        }
        ring.submit();
        pair.simulation.run_for(LONG);
        assert_eq!(frames.borrow().len(), expected.len());
        for (round, (found, expected)) in frames.take().iter().zip(&expected).enumerate() {
            assert_eq!(found, expected, "seed {seed}, packet {round}");
        }
    }
}

fn a_bad_packet_halts_only_its_ring_which_starts_again(config: Config) {
    const MARK: u32 = 777;
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (card, simulation) = (&pair.cards[0], &pair.simulation);
    let ([mut ring, mut other], frames) = ([(); 2].map(|()| ring(&pair, 8)), record(simulation, 0));
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let change = |found: &[u32], at: usize, bits: u8| {
        assert_eq!(simulation.flip(0, &words(found), at, bits), 1)
    };
    for cause in [Status::Stale, Status::Unended, Status::LocalLength, Status::MemoryError] {
        let mut packets: Vec<_> = (0..7)
            .map(|id| numbered(card, id, if id == 2 { MARK as usize } else { 100 }))
            .collect();
        match cause {
            Status::Unended => packets[2].more.push(card.buffer(MARK as usize + 1).unwrap()),
            Status::MemoryError => simulation.poison(0, &packets[2].buffer[700..701]),
            _ => {}
        }
        packets.into_iter().for_each(|packet| ring.push(packet).unwrap());
        match cause {
            // In the descriptor: its generation, and its length. In the list's second piece: its last mark.
            Status::Stale => change(&[1, MARK], 2, 3),
            Status::LocalLength => change(&[1, MARK], 5, 0x10),
            Status::Unended => change(&[MARK + 1], 7, 2),
            _ => {}
        }
        (100..104).for_each(|id| other.push(numbered(card, id, 1000)).unwrap());
        [&mut ring, &mut other].into_iter().for_each(PacketRing::submit);
        // This one's doorbell comes after the restart, of which the driver knows nothing yet.
        simulation.run_for(Duration::from_millis(5));
        ring.send(numbered(card, 7, 100)).unwrap();

        let mut expected = [Fate::Aborted; 8];
        expected[..3].copy_from_slice(&[Fate::Sent, Fate::Sent, Fate::Failed(Failure(cause))]);
        assert_eq!(fates(&mut ring, 8), (0..).zip(expected).collect::<Vec<_>>());
        assert!(
            fates(&mut other, 4).iter().all(|&(_, fate)| fate == Fate::Sent)
                && ring.state() == RingState::Idle
        );
        let mut seen = numbers_in(&frames.take());
        seen.sort();
        assert_eq!(seen, [0, 1, 100, 101, 102, 103], "{cause:?}");
        simulation.heal(0);
    }

    // A doorbell that runs ahead finds the last lap's descriptors, and must not send them again.
    for id in 0..10 {
        ring.send(numbered(card, id, 60)).unwrap();
        assert_eq!(fates(&mut ring, 1), [(id, Fate::Sent)]);
    }
    simulation.platform(0).write(HostRegister::SendDoorbell.offset(), 1 << 16 | 12);
    simulation.run_for(Duration::from_millis(5));
    assert_eq!((ring.state(), card.counter(Counter::ConnectionFailures)), (RingState::Idle, 5));
    ring.send(numbered(card, 10, 60)).unwrap();
    assert_eq!(
        (fates(&mut ring, 1), numbers_in(&frames.take())),
        (vec![(10, Fate::Sent)], (0..11).collect())
    );
}

fn a_freeze_stops_all_dma_until_the_thaw(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (card, simulation) = (&pair.cards[0], &pair.simulation);
    let (mut ring, mut context) = (
        ring(&pair, 256),
        card.context(&ContextOptions { steering: Steering::Port(9), ..Default::default() })
            .unwrap(),
    );
    let packets: Vec<_> = (0..200).map(|id| numbered(card, id, 4000)).collect();
    let ((ends, _exposed), frames) = (full_load(&pair), record(simulation, 0));
    packets.into_iter().for_each(|packet| ring.push(packet).unwrap());
    simulation.inject(0, &udp_frame(0, 9, b"before"));
    ring.submit();
    simulation.run_until(LONG, || (numbers_in(&frames.borrow()).len() > 2).then_some(())).unwrap();

    card.freeze("a test’s reason").unwrap();
    let (bursts, status) = (simulation.bursts(0), card.status().unwrap());
    assert!(status.frozen && status.reason == "a test’s reason" && status.link_up, "{status:?}");
    simulation.inject(0, &udp_frame(0, 9, b"during"));
    let sent = std::iter::from_fn(|| ring.wait(Duration::from_millis(1)))
        .inspect(|sent| assert_eq!(sent.fate, Fate::Sent))
        .count();
    assert!(
        matches!(ring.send(numbered(card, 0, 60)).unwrap_err().error, Error::Frozen)
            && ring.state() == RingState::Frozen
    );
    assert!(matches!(pair.queues[0].connection(Depth::default()), Err(Error::Frozen)));
    assert_eq!(
        (simulation.bursts(0), numbers_in(&frames.take())),
        (bursts, (0..sent as u64).collect())
    );
    assert!(
        sent < 200
            && crate::support::status(&pair.next(0)) == Status::Flushed
            && ends[0].failure() == Some(Failure(Status::Closed))
    );

    card.thaw().unwrap();
    assert!(
        fates(&mut ring, 200 - sent)
            .into_iter()
            .eq((sent as u64..200).map(|id| (id, Fate::Aborted)))
    );
    assert_eq!(context.receive().unwrap().unwrap().payload, b"before");
    assert!(context.receive().unwrap().is_none() && !card.status().unwrap().frozen);
    simulation.inject(0, &udp_frame(0, 9, b"after"));
    assert_eq!(context.wait(LONG).unwrap().unwrap().payload, b"after");
    ring.send(numbered(card, 0, 60)).unwrap();
    assert_eq!(fates(&mut ring, 1), [(0, Fate::Sent)]);
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, b"data", Rights::Read));
    assert_eq!(
        *pair.run(&mut near, Work::Read(exposed.remote(0)), pair.buffer(0, &[0; 4])).buffer,
        *b"data"
    );
}

fn a_completion_that_memory_refuses_freezes_the_card(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (card, mut ring) = (&pair.cards[0], ring(&pair, 8));
    // The head, as the driver leaves it before the card first writes to it.
    assert_eq!(pair.simulation.poison_all(0, &[0, 0, 0xff, 0xff, 0, 0, 0, 0]), 1);
    ring.send(numbered(card, 0, 60)).unwrap();
    while card.next_event(LONG).unwrap().unwrap() != Event::Frozen {}
    assert_eq!(card.status().unwrap().reason, "memory refused a completion");
    pair.simulation.heal(0);
    card.thaw().unwrap();
    assert_eq!(fates(&mut ring, 1), [(0, Fate::Aborted)]);
    ring.send(numbered(card, 1, 60)).unwrap();
    assert_eq!(fates(&mut ring, 1), [(1, Fate::Sent)]);

    // The memory of an owner that has died may refuse its last completions, which must not freeze the next.
    let unused = self::ring(&pair, 8);
    assert_eq!(pair.simulation.poison_all(0, &[0, 0, 0xff, 0xff, 0, 0, 0, 0]), 1);
    let lost = card.counter(Counter::CompletionsLost);
    let simulation = pair.simulation.clone();
    std::mem::forget((ring, unused, pair));
    let card = simulation.open(0).unwrap();
    assert!(
        card.counter(Counter::CompletionsLost) > lost
            && card.packet_ring(&RingOptions::default()).is_ok()
    );
}

fn shutting_down_reports_exactly_what_was_sent(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (mut ring, frames) = (ring(&pair, 256), record(&pair.simulation, 0));
    (0..200).for_each(|id| ring.push(numbered(&pair.cards[0], id, 4000)).unwrap());
    ring.submit();
    ring.shut_down();
    let (fates, sent) = (fates(&mut ring, 200), numbers_in(&frames.take()).len() as u64);
    assert!((1..200).contains(&sent) && ring.state() == RingState::Down);
    assert!(
        fates
            .into_iter()
            .eq((0..200).map(|id| (id, if id < sent { Fate::Sent } else { Fate::ShutDown })))
    );
    assert!(
        pair.cards[0].counter(Counter::CompletionsLost) == 0
            && ring.send(numbered(&pair.cards[0], 0, 60)).is_err()
    );
}

#[test]
fn the_driver_refuses_impossible_packets() {
    let pair = Pair::new(&config(Profile::GIGABIT), Mtu::Bytes4096);
    let (card, mut ring, mut other) = (&pair.cards[0], ring(&pair, 8), ring(&pair, 8));
    let (template, packet) =
        (card.template().unwrap(), |length| Packet::new(card.buffer(length).unwrap()));
    let using = |bytes, edits| Packet {
        header: Header::Use { template: template.clone(), bytes, edits, set_lengths: false },
        ..packet(0)
    };
    let refusal = |ring: &mut PacketRing, packet| ring.push(packet).unwrap_err().to_string();
    assert!(refusal(&mut ring, using(1, vec![])).contains("as many as were saved"));
    ring.push(Packet { header: Header::Save(template.clone()), ..packet(60) }).unwrap();
    assert!(refusal(&mut other, using(60, vec![])).contains("still being saved"));
    for (packet, cause) in [
        (packet(0), "cannot be empty"),
        (packet(4201), "at most 4,200 bytes"),
        (Packet { seal: true, ..packet(4195) }, "4,194 before it is sealed"),
        (Packet { more: card.buffers(64, 1).unwrap(), ..packet(1) }, "at most 64 buffers"),
        (using(60, vec![Edit::half(0, 0); 10]), "at most 9 edits"),
        (using(60, vec![Edit::half(60, 0)]), "past the end"),
        (using(60, vec![Edit { word: 0, start: 20, bits: 13, value: 0 }]), "lie in one word"),
        (using(61, vec![]), "as many as were saved"),
        (Packet::new(pair.buffer(1, &[0; 60])), "another card"),
    ] {
        let refusal = refusal(&mut ring, packet);
        assert!(refusal.contains(cause), "{refusal}");
    }
    let rest: Vec<_> = std::iter::from_fn(|| card.template().ok()).collect();
    assert!(
        rest.len() == 31 && card.template().unwrap_err().to_string().contains("header templates")
    );
    drop(rest);
    let rings: Vec<_> =
        std::iter::from_fn(|| card.packet_ring(&RingOptions::default()).ok()).collect();
    assert!(card.template().is_ok() && rings.len() == 14);
}

#[test]
fn senders_wait_in_turn_and_are_woken() {
    let pair = Pair::new(&config(Profile::GIGABIT), Mtu::Bytes4096);
    let (card, mut greedy) = (&pair.cards[0], ring(&pair, 8));
    let (mut patient, alarm) = (greedy.sender(), Arc::new(Alarm::default()));
    let (waker, mut spare) = (Waker::from(alarm.clone()), Some(numbered(card, 8, 60)));
    let packets: Vec<_> =
        (0..8).map(|id| Packet { urgent: true, ..numbered(card, id, 4000) }).collect();
    packets.into_iter().for_each(|packet| greedy.send(packet).unwrap());
    assert!(patient.poll_room(5, &mut task::Context::from_waker(&waker)).is_pending());
    // The greedy sender tries after each packet, but gets no slot until five are free for the other.
    let mut sent = vec![];
    for freed in 1..=6 {
        sent.push(greedy.wait(LONG).unwrap());
        spare = greedy.push(spare.take().unwrap()).err().map(|rejected| *rejected.request);
        assert_eq!((spare.is_none(), alarm.rung()), (freed == 6, usize::from(freed >= 5)));
    }
    (20..25).for_each(|id| patient.push(numbered(card, id, 60)).unwrap());
    assert!(fates(&mut patient, 5).into_iter().eq((20..25).map(|id| (id, Fate::Sent))));
}

#[test]
fn an_urgent_packet_interrupts() {
    let pair = Pair::new(&config(Profile::HUNDRED_GIGABIT), Mtu::Bytes4096);
    let (mut ring, platform) = (ring(&pair, 8), pair.simulation.platform(0));
    for urgent in [false, true] {
        ring.send(Packet { urgent, ..numbered(&pair.cards[0], 0, 60) }).unwrap();
        pair.simulation.run_for(Duration::from_micros(10));
        assert_eq!(
            (ring.poll().unwrap().fate, platform.read(HostRegister::Interrupts.offset()) & 1),
            (Fate::Sent, urgent.into())
        );
    }
}

#[test]
fn frames_go_at_their_rates_and_none_is_dropped() {
    let testbed = Testbed::new(&config(Profile::HUNDRED_GIGABIT), Mtu::Bytes4096).unwrap();
    let run = |size, connections| {
        workload::bench(
            &testbed,
            Bench { connections, ..Bench::new(Operation::Packet, size, 3000) },
            |_| Ok(()),
        )
        .unwrap()
    };
    // The ring's index wraps.
    assert_eq!(
        workload::bench(&testbed, Bench::new(Operation::Packet, 60, 66_000), |_| Ok(()))
            .unwrap()
            .messages,
        66_000
    );
    let (one, four, long) = (run(60, 1), run(60, 4), run(1514, 1));
    assert!(
        one.cycles < 3300 * 3
            && four.cycles < 3300 * 3
            && long.goodput_gbps > 0.99 * long.limit_gbps,
        "{one:?} {four:?} {long:?}"
    );
}
