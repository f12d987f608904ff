//! Lanes: shares, waits and pauses, for packets and connections alike.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tidewire_host::packets::*;
use tidewire_host::*;
use tidewire_sim::{Config, Profile};

use crate::support::*;

at_both_widths!(
    busy_lanes_split_the_link_by_their_weights,
    a_high_lane_waits_behind_few_frames,
    a_paused_lane_delays_no_other,
    a_full_receiver_can_pause_some_lanes,
    connections_on_all_lanes_survive_faults_pauses_and_closes,
);

/// A way to keep a lane of card 0 busy.
#[derive(Clone, Copy, Debug)]
enum Load {
    Writes,
    Responses,
    Packets(usize),
}

/// Two cards on a VLAN, whose tags show each frame's lane.
struct Lab {
    rings: Vec<PacketRing>,
    connections: Vec<([Connection; 2], Exposed)>,
    pair: Pair,
    /// The bytes of the link's time that card 0 has spent on each lane.
    spent: Rc<RefCell<[usize; 8]>>,
    profile: Profile,
}

impl Lab {
    fn new(config: &Config) -> Self {
        let mut pair =
            Pair::with(config, Mtu::Bytes4096, |address| Address { vlan: Some(1), ..address });
        pair.options.ack_timeout = Duration::from_secs(1);
        let spent = Rc::new(RefCell::new([0; 8]));
        let counts = spent.clone();
        pair.simulation.script(move |end, frame| {
            counts.borrow_mut()[usize::from(frame[14] >> 5)] +=
                if end == 0 { frame.len() + 24 } else { 0 };
            tidewire_sim::Fate::Pass
        });
        Lab { rings: vec![], connections: vec![], pair, spent, profile: config.profile }
    }

    fn packet(&self, lane: u8, mut buffer: Buffer) -> Packet {
        buffer[..18].copy_from_slice(&[
            2,
            0,
            0,
            0,
            0,
            99,
            2,
            0,
            0,
            0,
            0,
            1,
            0x81,
            0,
            lane << 5,
            1,
            0x88,
            0xb5,
        ]);
        Packet::new(buffer)
    }

    /// Makes all that `loads` need, and only then starts them.
    fn load(&mut self, loads: &[(u8, Load)]) {
        for &(lane, load) in loads {
            if let Load::Packets(size) = load {
                let mut ring = self.pair.cards[0]
                    .packet_ring(&RingOptions { lane, depth: 512, job_key: 0 })
                    .unwrap();
                self.pair.cards[0]
                    .buffers(512, size)
                    .unwrap()
                    .into_iter()
                    .for_each(|buffer| ring.push(self.packet(lane, buffer)).unwrap());
                self.rings.push(ring);
                continue;
            }
            self.pair.options.lane = lane;
            let (mut ends, active) =
                (self.pair.connect(), usize::from(matches!(load, Load::Responses)));
            let exposed = self.pair.cards[1 - active].expose(1 << 20, Rights::ReadWrite).unwrap();
            let work = [Work::Write, Work::Read][active](exposed.remote(0));
            self.pair.cards[active]
                .buffers(40, 1 << 20)
                .unwrap()
                .into_iter()
                .for_each(|buffer| ends[active].push(Request::new(work, buffer)).unwrap());
            self.connections.push((ends, exposed));
        }
        self.connections.iter_mut().flat_map(|(ends, _)| ends).for_each(Connection::submit);
    }

    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_nanos((8000 * bytes / self.profile.link_mbps) as u64)
    }

    /// Keeps the rings full for as long as the link takes for `bytes`. Returns each lane's share of that time.
    fn run(&mut self, bytes: usize) -> [f64; 8] {
        let time = self.time_for(bytes / 16);
        self.spent.take();
        for _ in 0..16 {
            for ring in &mut self.rings {
                while let Some(sent) = ring.poll() {
                    ring.push(sent.packet).unwrap();
                }
                ring.submit();
            }
            self.pair.simulation.run_for(time);
        }
        self.spent.take().map(|spent| spent as f64 / bytes as f64)
    }
}

fn busy_lanes_split_the_link_by_their_weights(config: Config) {
    use Load::*;
    for (loads, weights, memory_latency) in [
        ([Writes, Writes], [3, 1], 4),
        ([Packets(1514), Writes], [2, 5], config.profile.by_width(4, 250) as u32),
        ([Responses, Packets(config.profile.by_width(1000, 300))], [1, 1], 4),
        ([Responses, Responses], [1, 9], 4),
    ] {
        let (mut lab, mut lanes) =
            (Lab::new(&Config { memory_latency, ..config.clone() }), Lanes::default());
        (lanes.weights[2], lanes.weights[5]) = weights.into();
        lab.pair.cards[0].set_lanes(&lanes).unwrap();
        lab.load(&[(2, loads[0]), (5, loads[1])]);
        lab.run(300_000);
        let (shares, wanted) =
            (lab.run(1_500_000), f64::from(weights[0]) / f64::from(weights[0] + weights[1]));
        let (both, fair) = (shares[2] + shares[5], [wanted, 1.0 - wanted]);
        println!(
            "{loads:?} with weights {weights:?}: {:.4} and {:.4} of the link",
            shares[2], shares[5]
        );
        let near = |share: f64, fair: f64| (share / both / fair - 1.0).abs() < 0.02;
        assert!(
            both > 0.98 && near(shares[2], fair[0]) && near(shares[5], fair[1]),
            "{loads:?} at {weights:?}: {shares:?}"
        );
    }
}

fn a_high_lane_waits_behind_few_frames(config: Config) {
    let cases = [
        (Load::Writes, 4, 2),
        (Load::Responses, 4, 2),
        (Load::Packets(4200), 4, 2),
        (Load::Writes, 250, 5),
    ];
    for (load, memory_latency, frames) in cases {
        let mut lab = Lab::new(&Config { memory_latency, ..config.clone() });
        lab.pair.options.lane = 7;
        let ([mut near, _far], exposed) =
            (lab.pair.connect(), lab.pair.expose(1, &[0; 64], Rights::Write));
        let mut buffer = Some(lab.pair.buffer(0, &[0; 64]));
        let mut time_to_wire = |lab: &mut Lab, round: usize| {
            lab.run(9000 + 433 * round);
            let (simulation, start) = (&lab.pair.simulation, lab.pair.simulation.now());
            near.post(Request::new(Work::Write(exposed.remote(0)), buffer.take().unwrap()))
                .unwrap();
            simulation.run_until(LONG, || (lab.spent.borrow()[7] > 0).then_some(())).unwrap();
            let time = simulation.now() - start;
            buffer = std::iter::repeat_with(|| lab.pair.next(0).buffer)
                .find(|buffer| buffer.len() == 64);
            time
        };
        let alone = time_to_wire(&mut lab, 0);
        lab.load(&[(1, load)]);
        lab.run(200_000);
        let worst = (0..20).map(|round| time_to_wire(&mut lab, round)).max().unwrap() - alone;
        let (behind, busy) = (worst.div_duration_f64(lab.time_for(4182)), lab.run(300_000)[1]);
        println!(
            "{load:?} at memory latency {memory_latency}: behind {behind:.2} frames, with the link {busy:.3} full"
        );
        assert!(behind > 0.5 && behind <= f64::from(frames) && busy > 0.97);
    }
}

fn pause_frame(lanes: u8, quanta: u16) -> Vec<u8> {
    let times =
        (0..8).flat_map(|lane| if lanes >> lane & 1 == 1 { quanta } else { 0x5555 }.to_be_bytes());
    [1, 0x80, 0xc2, 0, 0, 1, 2, 2, 2, 2, 2, 2, 0x88, 8, 1, 1, 0, lanes]
        .into_iter()
        .chain(times)
        .chain([0; 26])
        .collect()
}

fn a_paused_lane_delays_no_other(config: Config) {
    let mut lab = Lab::new(&config);
    lab.load(&[
        (1, Load::Writes),
        (6, Load::Writes),
        (6, Load::Responses),
        (6, Load::Packets(1000)),
        (6, Load::Packets(1000)),
    ]);
    lab.run(100_000);
    for lifted in [false, true] {
        lab.pair
            .simulation
            .inject(0, &pause_frame(1 << 6, if lifted { 0xffff } else { 350_000 / 64 } as u16));
        lab.run(30_000);
        let shares = lab.run(300_000);
        assert!(shares[6] == 0.0 && shares[1] > 0.98, "{shares:?}");
        if lifted {
            // The close token must get through a paused lane too.
            let start = lab.pair.simulation.now();
            lab.rings.pop();
            assert!(
                lab.pair.simulation.now() - start < lab.time_for(2_000_000)
                    && lab.spent.borrow()[6] == 0
            );
            lab.pair.simulation.inject(0, &pause_frame(1 << 6, 0));
        }
        assert!(lab.run(200_000)[6] > 0.3);
    }
}

fn a_full_receiver_can_pause_some_lanes(config: Config) {
    let mut pair =
        Pair::with(&config, Mtu::Bytes1024, |address| Address { send_pause: true, ..address });
    (pair.options.ack_timeout, pair.options.lane) = (LONG, 3);
    pair.cards[1]
        .set_lanes(&Lanes {
            pause: [0, 0, 0, 1, 0, 1, 0, 0].map(|bit| bit == 1),
            ..Lanes::default()
        })
        .unwrap();
    let ([mut near, _far], data) =
        (pair.connect(), noise(1, config.profile.by_width(100_000, 1_000_000)));
    let (exposed, frames) =
        (pair.cards[1].expose(data.len(), Rights::Write).unwrap(), record(&pair.simulation, 1));
    pair.simulation.stall_memory(1, 0.8);
    pair.run(&mut near, Work::Write(exposed.remote(0)), pair.buffer(0, &data)).result.unwrap();
    let pause = frames.take().into_iter().find(|frame| frame[12..14] == [0x88, 8]).unwrap();
    assert_eq!(
        pause[14..34],
        [1, 1, 0, 0x28, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0, 0, 0xff, 0xff, 0, 0, 0, 0]
    );
    assert!(
        contents(&exposed, data.len()) == data && pair.cards[1].counter(Counter::RxOverflow) == 0
    );
}

fn connections_on_all_lanes_survive_faults_pauses_and_closes(config: Config) {
    const SLOT: usize = 9000;
    let (mut pair, dice) = (
        Pair::new(&Config { memory_stalls: 0.1, ..config.clone() }, Mtu::Bytes1024),
        &mut SmallRng::seed_from_u64(1),
    );
    pair.options.ack_timeout *= 16;
    pair.cards[0]
        .set_lanes(&Lanes { weights: [1, 64, 2, 7, 1, 30, 1, 3], ..Lanes::default() })
        .unwrap();
    let (data, mut ends) = (noise(1, 200 * SLOT), vec![]);
    let (source, target) = (
        pair.expose(1, &data, Rights::Read),
        pair.cards[1].expose(data.len(), Rights::Write).unwrap(),
    );
    for lane in 0..10 {
        pair.options.lane = lane % 8;
        ends.push(pair.connect());
    }
    pair.simulation.set_faults(TWO_PERCENT_EACH).unwrap();
    for (id, mut buffer) in pair.cards[0].buffers(200, SLOT).unwrap().into_iter().enumerate() {
        buffer.set_len([1, 1024, SLOT][dice.random_range(0..3)]);
        let (at, length) = (id * SLOT, buffer.len());
        let work = if dice.random() {
            Work::Read(source.remote(at))
        } else {
            Work::Write(target.remote(at))
        };
        buffer
            .copy_from_slice(&data[if matches!(work, Work::Read(_)) { 0 } else { at }..][..length]);
        ends[id % 10][0].push(Request { id: id as u64, ..Request::new(work, buffer) }).unwrap();
    }
    // Two connections are closed, at one end each, while their lanes are paused.
    (0..2).for_each(|card| pair.simulation.inject(card, &pause_frame(0b11, 0xffff)));
    ends.iter_mut().for_each(|[near, _]| near.submit());
    ends[8][0].close();
    ends[9][1].close();
    for _ in 0..200 {
        pair.simulation.inject(
            dice.random_range(0..2),
            &pause_frame(dice.random(), dice.random_range(0..100)),
        );
        let done = pair.next(0);
        let (at, length) = (done.id as usize * SLOT, done.buffer.len());
        let mut written = vec![0; length];
        target.read(at, &mut written);
        let arrived = if matches!(done.work, Work::Read(_)) { &done.buffer[..] } else { &written };
        assert!(
            if done.result.is_ok() { arrived == &data[at..][..length] } else { done.id % 10 >= 8 },
            "{done:?}"
        );
    }
}

#[test]
fn rings_left_over_go_to_the_highest_lanes() {
    let pair = Pair::new(&config(Profile::GIGABIT), Mtu::Bytes4096);
    let mut map = pair.cards[0].lane_map(3, 8, &RingOptions::default()).unwrap();
    assert_eq!([0, 1, 2, 3].map(|lane| map.rings(lane).len()), [2, 3, 3, 0]);
    let mut choose = |selector| map.ring(1, selector).map(|ring| &raw const *ring);
    assert!(choose(1) == choose(4) && choose(1) != choose(2) && map.ring(3, 0).is_none());
    assert!(pair.cards[0].lane_map(3, 2, &RingOptions::default()).is_err());
    assert!(pair.cards[0].set_lanes(&Lanes { weights: [0; 8], ..Lanes::default() }).is_err());
}
