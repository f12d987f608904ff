use tidewire_spec::Profile;

use super::*;
use crate::rtl::bench::{Bench, Item, Sink, Source};

type Part = fn(Stream<Sig>) -> Stream<Sig>;

/// Each part, and the cycles that it needs for an item.
const PARTS: [(Part, u64); 8] = [
    (|s| s.stage("stage"), 1),
    (|s| s.half("half"), 2),
    (|s| s.skid("skid"), 1),
    (|s| s.fifo("fifo", 4), 1),
    (|s| s.queue("chain", &Profile::GIGABIT, 3), 2),
    (|s| s.queue("serial", &Profile::GIGABIT, 8), 2),
    (|s| s.into_words(8).skid("skid").gather_words(6), 6),
    (
        |s| {
            let [a, b] = s.fork();
            a.fifo("fifo", 8).join(b.fifo("fifo", 4).skid("skid")).map(|(a, b)| a & b)
        },
        1,
    ),
];

fn values(sink: &Sink, field: &str) -> Vec<u64> {
    sink.items.iter().map(|item| item.get(field)).collect()
}

#[test]
fn parts_keep_every_item_in_order_at_their_stated_rate() {
    let mut bench = Bench::new(|| {
        for (index, (part, _)) in PARTS.iter().enumerate() {
            part(Stream::input(&format!("s{index}"), zero(48))).output(&format!("m{index}"));
        }
    });
    let sent: Vec<u64> = (0..300).map(|n| n * 0x0000_0089_abcd_ef01).collect();
    for (index, (_, interval)) in PARTS.iter().enumerate() {
        for (idle, stall) in [(0.0, 0.0), (0.5, 0.0), (0.0, 0.8), (0.4, 0.4)] {
            let mut source = Source::new(&format!("s{index}"), idle);
            let mut sink = Sink::new(&format!("m{index}"), stall);
            source.queue.extend(sent.iter().map(|&value| Item::of([("", value)])));
            let cycles = if idle + stall == 0.0 { 300 * interval + 10 } else { 5000 };
            (0..cycles).for_each(|_| bench.step(&mut [&mut source], &mut [&mut sink]));
            assert_eq!(values(&sink, ""), sent, "part {index}, idle {idle}, stall {stall}");
        }
    }
}

#[test]
fn round_robin_takes_turns() {
    let mut bench = Bench::new(|| {
        round_robin(&["a", "b", "c"].map(|name| Stream::input(name, zero(8))))
            .stage("out")
            .output("m");
    });
    let [mut a, mut b, mut c] =
        [("a", 1, 2), ("b", 2, 4), ("c", 3, 3)].map(|(name, value, count)| {
            let mut source = Source::new(name, 0.0);
            source.queue.extend(vec![Item::of([("", value)]); count]);
            source
        });
    let mut sink = Sink::new("m", 0.5);
    (0..60).for_each(|_| bench.step(&mut [&mut a, &mut b, &mut c], &mut [&mut sink]));
    assert_eq!(values(&sink, "item"), [1, 2, 3, 1, 2, 3, 2, 3, 2]);
}
