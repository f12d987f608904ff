//! The block alone, at both widths, between MACs that keep to the link's rate and allow no gap.

use std::collections::VecDeque;

use rand::Rng;
use tidewire_spec::record::{Code, Record};
use tidewire_spec::registers::Ports;

use super::*;
use crate::context::Addresses;
use crate::rtl::bench::Bench;

type Mac = [u8; 6];
const OWN: Mac = [2, 0, 0, 0, 0, 1];
const PEER: Mac = [2, 0, 0, 0, 0, 2];
const OTHER: Mac = [2, 0, 0, 0, 1, 1];
const EVERYONE: Mac = [0xff; 6];
const PAUSE: Mac = [1, 0x80, 0xc2, 0, 0, 1];
const LINK: Mac = [3, 0x54, 0x57, 0, 7, 7];
const BY_MAIN: Mac = [3, 0x54, 0x57, 1, 0, 0];
const BY_SECOND: Mac = [3, 0x54, 0x57, 2, 0, 0];

/// The three sides of the block.
const CARD: usize = 0;
const MAIN: usize = 1;
const SECOND: usize = 2;
const WIDTHS: [Profile; 2] = [Profile::GIGABIT, Profile::HUNDRED_GIGABIT];
/// The preamble and the gap.
const BETWEEN_BYTES: f64 = 20.0;

#[derive(Clone, Debug, Default, PartialEq)]
struct Frame {
    bytes: Vec<u8>,
    bad: bool,
}

#[derive(Default)]
struct Side {
    to_send: VecDeque<Frame>,
    /// The bytes of the first that have gone, and the cycle from which more may.
    given: usize,
    next_beat: f64,
    received: Vec<Frame>,
    partial: Vec<u8>,
    /// The cycle by which its MAC will have sent all that it has taken.
    busy_until: f64,
    /// The cycles of the last beats that it gave and got.
    ends: [u64; 2],
}

struct Rig {
    bench: Bench,
    profile: Profile,
    sides: [Side; 3],
    counts: [u64; 1 << Counter::BITS],
    /// How often `looped`, and `link` on each port, have pulsed.
    heard: [u64; 3],
}

impl Rig {
    fn new(profile: Profile) -> Self {
        let bench = Bench::new(|| {
            let (cx, shape) = (Context::new(&profile), Beat::shape(profile.width));
            cx.ports.drive(decode(input("settings", 32)));
            cx.addresses.drive(Addresses { mac: input("mac", 48), ..cx.addresses.q.zeroed() });
            let arriving = ["in1", "in2"]
                .map(|side| (input(&format!("{side}_valid"), 1), input_bundle(side, shape)));
            let joined = ports(&cx, Stream::input("in0", shape), &arriving);
            output("out0_valid", joined.received.0);
            output_bundle("out0", joined.received.1);
            joined
                .sent
                .into_iter()
                .zip(["out1", "out2"])
                .for_each(|(port, name)| port.output(name));
            output("heard", joined.heard.pack());
            let events = cx.take_events().into_iter();
            let numbers = events.map(|(counter, event)| lit(8, counter as u8).when(event));
            output("counted", cat(numbers));
        });
        let mut rig =
            Rig { bench, profile, sides: Default::default(), counts: [0; _], heard: [0; 3] };
        rig.bench.set_bytes("mac", &OWN.into_iter().rev().collect::<Vec<_>>());
        rig
    }

    fn set(&mut self, settings: Ports) {
        self.bench.set("settings", settings.to_words()[0].into());
    }

    /// Queues a frame of random bytes at a side, and returns it.
    fn send(&mut self, from: usize, [to, source]: [Mac; 2], length: usize) -> Frame {
        let noise = std::iter::repeat_with(|| self.bench.rng.random());
        let frame = Frame {
            bytes: to.into_iter().chain(source).chain(noise).take(length).collect(),
            bad: false,
        };
        self.sides[from].to_send.push_back(frame.clone());
        frame
    }

    fn step(&mut self) {
        let Rig { bench, profile, sides, .. } = self;
        let (lanes, now) = (profile.beat_bytes(), bench.cycle as f64);
        let per_byte = 8.0 * profile.clock_mhz as f64 / profile.link_mbps as f64;
        for (number, side) in sides.iter().enumerate() {
            let frame = side.to_send.front().filter(|_| side.next_beat <= now);
            bench.set(&format!("in{number}_valid"), frame.is_some().into());
            if let Some(frame) = frame {
                let rest = &frame.bytes[side.given..];
                bench.set_bytes(&format!("in{number}_data"), rest);
                bench.set(&format!("in{number}_keep"), u64::MAX >> (64 - rest.len().min(lanes)));
                bench.set(&format!("in{number}_last"), (rest.len() <= lanes).into());
                bench.set(&format!("in{number}_bad"), frame.bad.into());
            }
            if number != CARD {
                let queue = (profile.by_width(16, 4) * lanes) as f64 * per_byte;
                bench.set(&format!("out{number}_ready"), (side.busy_until < now + queue).into());
            }
        }
        bench.settle();
        for (number, side) in sides.iter_mut().enumerate() {
            let mut get = |name: &str| bench.get(&name.replace('#', &number.to_string()));
            if get("in#_valid") == 1 && (number != CARD || get("in#_ready") == 1) {
                let (bytes, last) = (get("in#_keep").count_ones(), get("in#_last") == 1);
                let time = (f64::from(bytes) + if last { BETWEEN_BYTES } else { 0.0 }) * per_byte;
                side.next_beat =
                    side.next_beat.max(now - 0.99) + if number == CARD { 0.0 } else { time };
                side.given = if last { 0 } else { side.given + lanes };
                side.to_send.pop_front_if(|_| last);
                side.ends[0] = now as u64;
            }
            let valid = get("out#_valid") == 1;
            assert!(valid || number == CARD || side.partial.is_empty(), "a gap at side {number}");
            if valid && (number == CARD || get("out#_ready") == 1) {
                let (length, last, bad) =
                    (get("out#_keep").count_ones(), get("out#_last") == 1, get("out#_bad") == 1);
                side.partial
                    .extend(&bench.get_bytes(&format!("out{number}_data"))[..length as usize]);
                let bytes = f64::from(length) + if last { BETWEEN_BYTES } else { 0.0 };
                side.busy_until = side.busy_until.max(now) + bytes * per_byte;
                side.received
                    .extend(last.then(|| Frame { bytes: std::mem::take(&mut side.partial), bad }));
                side.ends[1] = now as u64;
            }
        }
        bench
            .get_bytes("counted")
            .into_iter()
            .for_each(|number| self.counts[usize::from(number)] += 1);
        let heard = bench.get("heard");
        self.heard.iter_mut().enumerate().for_each(|(bit, count)| *count += heard >> bit & 1);
        bench.tick();
    }

    fn is_sending(&self) -> bool {
        self.sides.iter().any(|side| !side.to_send.is_empty())
    }

    /// Runs until nothing moves, and returns what each side has received since the last time.
    fn finish(&mut self) -> [Vec<Frame>; 3] {
        let start = self.bench.cycle;
        loop {
            self.step();
            let moved = self.sides.iter().flat_map(|side| side.ends).max().unwrap();
            if self.bench.cycle > moved.max(start) + 40 {
                assert!(!self.is_sending(), "it has stalled");
                return self.sides.each_mut().map(|side| std::mem::take(&mut side.received));
            }
        }
    }

    fn count(&self, counter: Counter) -> usize {
        self.counts[counter as usize] as usize
    }
}

fn usual() -> Ports {
    Ports { main_up: true, second_up: true, ..Ports::default() }
}

fn bypass() -> Ports {
    Ports { bypass: true, forwards: true, ..usual() }
}

#[test]
fn each_frame_goes_where_the_settings_say() {
    let reserve = Ports { second_active: true, ..usual() };
    let cases: &[(Ports, usize, [Mac; 2], &[usize])] = &[
        (usual(), CARD, [PEER, OWN], &[MAIN]),
        (usual(), CARD, [LINK, OWN], &[MAIN]),
        (usual(), CARD, [BY_SECOND, OWN], &[SECOND]),
        (usual(), MAIN, [OWN, PEER], &[CARD]),
        (usual(), MAIN, [OTHER, PEER], &[CARD]),
        (usual(), SECOND, [OWN, PEER], &[]),
        (usual(), SECOND, [EVERYONE, PEER], &[]),
        (usual(), SECOND, [PAUSE, PEER], &[]),
        (usual(), SECOND, [BY_SECOND, PEER], &[CARD]),
        (usual(), SECOND, [LINK, OWN], &[]),
        (Ports { hears_standby: true, ..usual() }, SECOND, [OWN, PEER], &[CARD]),
        (Ports { hears_standby: true, ..usual() }, SECOND, [OTHER, PEER], &[]),
        (Ports { forwards: true, ..usual() }, MAIN, [EVERYONE, PEER], &[CARD]),
        (reserve, CARD, [PEER, OWN], &[SECOND]),
        (reserve, CARD, [BY_MAIN, OWN], &[MAIN]),
        (reserve, SECOND, [EVERYONE, PEER], &[CARD]),
        (reserve, MAIN, [OWN, PEER], &[]),
        (reserve, MAIN, [LINK, PEER], &[CARD]),
        (bypass(), CARD, [PEER, OWN], &[MAIN, SECOND]),
        (bypass(), CARD, [BY_MAIN, OWN], &[MAIN]),
        (bypass(), MAIN, [OWN, PEER], &[CARD]),
        (bypass(), SECOND, [OWN, PEER], &[CARD]),
        (bypass(), MAIN, [OTHER, PEER], &[SECOND]),
        (bypass(), SECOND, [OTHER, PEER], &[MAIN]),
        (bypass(), MAIN, [EVERYONE, PEER], &[CARD, SECOND]),
        (bypass(), SECOND, [LINK, PEER], &[CARD, MAIN]),
        (bypass(), MAIN, [PAUSE, PEER], &[CARD]),
        (bypass(), MAIN, [EVERYONE, OWN], &[]),
        (bypass(), SECOND, [OTHER, OWN], &[]),
        (Ports { forwards: false, ..bypass() }, MAIN, [OTHER, PEER], &[]),
        (Ports { forwards: false, ..bypass() }, MAIN, [EVERYONE, PEER], &[CARD]),
        (Ports { second_up: false, ..bypass() }, MAIN, [OTHER, PEER], &[]),
        (Ports { main_up: false, ..bypass() }, CARD, [PEER, OWN], &[SECOND]),
        (Ports { loopback: true, ..bypass() }, CARD, [BY_MAIN, OWN], &[CARD]),
        (Ports { loopback: true, ..bypass() }, MAIN, [EVERYONE, PEER], &[]),
        (Ports { loopback: true, receive_reset: true, ..usual() }, CARD, [OWN, OWN], &[]),
        (Ports { send_reset: true, ..bypass() }, CARD, [PEER, OWN], &[]),
        (Ports { send_reset: true, ..bypass() }, MAIN, [EVERYONE, PEER], &[CARD, SECOND]),
        (Ports { receive_reset: true, ..bypass() }, CARD, [PEER, OWN], &[MAIN, SECOND]),
        (Ports { receive_reset: true, ..bypass() }, MAIN, [EVERYONE, PEER], &[SECOND]),
    ];
    for mut rig in WIDTHS.map(Rig::new) {
        for &(settings, from, addresses @ [to, source], places) in cases {
            (rig.counts, rig.heard) = ([0; _], [0; 3]);
            rig.set(settings);
            let frames = [64, 700, 67].map(|length| rig.send(from, addresses, length));
            let expected = [CARD, MAIN, SECOND]
                .map(|side| if places.contains(&side) { frames.to_vec() } else { vec![] });
            let case = format!("{settings:?} from {from}, {addresses:x?}");
            assert!(rig.finish() == expected, "{case}");

            let (arrives, is_link) = (from != CARD, to[..3] == LINK[..3] && source != OWN);
            let facts = [
                (rig.count(Counter::TxDiscarded), !arrives && places.is_empty()),
                (rig.count(Counter::RxDiscarded), arrives && places.is_empty()),
                (rig.count(Counter::Forwarded), arrives && places.iter().any(|&side| side != CARD)),
                (rig.heard[0] as usize, arrives && source == OWN),
                (rig.heard[MAIN] as usize, from == MAIN && is_link),
                (rig.heard[SECOND] as usize, from == SECOND && is_link),
            ];
            assert_eq!(
                facts.map(|(count, _)| count),
                facts.map(|(_, is)| 3 * usize::from(is)),
                "{case}"
            );
        }
    }
}

#[test]
fn one_port_loses_no_time_between_frames_and_little_in_latency() {
    for (mut rig, length) in WIDTHS
        .into_iter()
        .flat_map(|profile| [64, 138, 1500].map(|length| (Rig::new(profile), length)))
    {
        rig.set(usual());
        rig.send(CARD, [PEER, OWN], 64);
        rig.send(MAIN, [OWN, PEER], length);
        rig.finish();
        assert_eq!(rig.sides[CARD].ends[1] - rig.sides[MAIN].ends[0], 2);
        assert_eq!(rig.sides[MAIN].ends[1] - rig.sides[CARD].ends[0], 1);

        (0..30).for_each(|_| {
            _ = (rig.send(CARD, [PEER, OWN], length), rig.send(MAIN, [OWN, PEER], length))
        });
        rig.finish();
        let [given, got] = rig.sides[MAIN].ends;
        assert!(rig.sides[CARD].ends[1] - given <= 4, "frames of {length} bytes have piled up");
        assert!(got <= given, "sending {length} bytes took {got} cycles, and the link {given}");
    }
}

#[test]
fn a_chain_carries_full_frames_both_ways_at_the_links_rate() {
    for mut rig in WIDTHS.map(Rig::new) {
        rig.set(bypass());
        // The card's own frame is in the way at first.
        let own = rig.send(CARD, [PEER, OWN], 4200);
        let [up, down] = [MAIN, SECOND].map(|from| {
            let passing = (0..6).map(|_| rig.send(from, [OTHER, PEER], 4200));
            [own.clone()].into_iter().chain(passing).collect::<Vec<_>>()
        });
        assert!(rig.finish() == [vec![], down, up]);

        let start = rig.bench.cycle;
        (0..6).for_each(|_| _ = rig.send(CARD, [PEER, OWN], 4200));
        rig.finish();
        let bits = (rig.sides[MAIN].ends[1] - start) as usize * rig.profile.wire_bits();
        assert!(bits < 6 * 8 * 4220 * 101 / 100, "its own frames took {bits} bit times");
    }
}

#[test]
fn own_frames_take_turns_with_those_that_pass() {
    for mut rig in WIDTHS.map(Rig::new) {
        rig.set(bypass());
        for _ in 0..30 {
            rig.send(CARD, [PEER, OWN], 500);
            rig.send(MAIN, [OTHER, PEER], 500);
            rig.send(SECOND, [OTHER, PEER], 470);
        }
        for port in &rig.finish()[MAIN..] {
            let own = port[..20].iter().filter(|frame| frame.bytes[6..12] == OWN).count();
            assert!((9..=11).contains(&own), "{own} of 20 frames were the card's own");
        }
    }
}

/// Far more is offered than fits, while the settings change at any moment.
#[test]
fn under_overload_frames_stay_whole_and_in_order_and_every_drop_is_counted() {
    for (mut rig, changing) in WIDTHS
        .into_iter()
        .flat_map(|profile| [false, true].map(|changing| (Rig::new(profile), changing)))
    {
        rig.set(bypass());
        let sent = [CARD, MAIN, SECOND].map(|from| {
            let frames = (0..rig.profile.by_width(60, 600)).map(|_| {
                let dice = &mut rig.bench.rng;
                let longest = [70, 200, 4200][dice.random_range(0..3)];
                let to = [OWN, OTHER, OTHER, EVERYONE, BY_MAIN, BY_SECOND][dice.random_range(0..6)];
                let (length, bad) =
                    (dice.random_range(64..longest), from != CARD && dice.random_bool(0.1));
                let frame = rig.send(from, [to, if from == CARD { OWN } else { PEER }], length);
                rig.sides[from].to_send.back_mut().unwrap().bad = bad;
                Frame { bad, ..frame }
            });
            frames.collect::<Vec<_>>()
        });
        while rig.is_sending() {
            if changing && rig.bench.rng.random_bool(0.01) {
                let [a, b] = [(); 2].map(|()| rig.bench.rng.random::<u32>());
                rig.set(Ports::from_words(&[bypass().to_words()[0] ^ (a & b)]));
            }
            rig.step();
        }
        let received = rig.finish();
        let mut lost = 0;
        for frames in &sent {
            for got in &received {
                let order =
                    got.iter().filter_map(|got| frames.iter().position(|frame| frame == got));
                assert!(order.is_sorted_by(|earlier, later| earlier < later));
            }
            let missing = frames
                .iter()
                .filter(|frame| !received.iter().any(|got| got.contains(frame)))
                .count();
            assert!(missing < frames.len() * 2 / 3, "a source has starved");
            lost += missing;
        }
        assert!(
            received.iter().flatten().all(|got| sent.iter().any(|frames| frames.contains(got)))
        );
        let drops = [Counter::PortOverflow, Counter::RxDiscarded, Counter::TxDiscarded]
            .map(|counter| rig.count(counter));
        assert_eq!(lost, drops.iter().sum());
        assert!(changing || (drops[0] > 0 && drops[0] == lost), "{drops:?}");
    }
}

#[test]
fn runts_are_not_forwarded_and_a_frame_that_outgrows_the_buffer_is_marked_bad() {
    for mut rig in WIDTHS.map(Rig::new) {
        rig.set(bypass());
        let shortest = 60 + rig.profile.fcs_bytes();
        let frames =
            [1, 11, shortest - 1, shortest].map(|length| rig.send(MAIN, [EVERYONE, PEER], length));
        assert!(rig.finish() == [frames[2..].to_vec(), vec![], frames[3..].to_vec()]);

        // The card hears the first of these while the second waits.
        let length = rig.profile.by_width(9_000, 36_000);
        let [first, second] = [SECOND, MAIN].map(|from| rig.send(from, [OWN, PEER], length));
        let [got, ..] = rig.finish();
        assert!(got.len() == 2 && got[0] == first);
        assert!(
            got[1].bad && got[1].bytes.len() < length && second.bytes.starts_with(&got[1].bytes)
        );
        let after = rig.send(MAIN, [OWN, PEER], 64);
        assert!(rig.finish() == [vec![after], vec![], vec![]]);
    }
}
