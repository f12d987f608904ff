use rand::Rng;

use super::*;
use crate::rtl::bench::{Bench, Item, Source};
use crate::rtl::*;
use crate::stream::{Beat, Stream};

/// Frames go out on GMII, whose bytes are checked, and come back in through the receiver.
#[test]
fn gmii_frames_have_their_preamble_and_gap_and_come_back_whole() {
    let mut bench = Bench::new(|| {
        let clock = input("phy_clk", 1);
        let pins = gmii_transmit(clock, Stream::input("s", Beat::shape(32)));
        output_bundle("pins", pins);
        let spoilt = Gmii { error: pins.error | input("spoil", 1), ..pins };
        let (valid, beat) = gmii_receive(clock, spoilt, 32);
        output("m_valid", valid);
        output_bundle("m", beat);
    });
    bench.set("rst", 1);
    for _ in 0..8 {
        bench.pulse("phy_clk");
        bench.tick();
    }
    bench.set("rst", 0);

    let frames: Vec<Vec<u8>> = (64..72)
        .chain([1500, 64])
        .map(|length| (0..length).map(|_| bench.rng.random()).collect())
        .collect();
    let mut source = Source::new("s", 0.0);
    for frame in &frames {
        for (index, word) in frame.chunks(4).enumerate() {
            let marks = [
                ("keep", (1 << word.len()) - 1),
                ("last", u64::from(4 * index + 4 >= frame.len())),
                ("bad", u64::from(frame.len() == 65 && index == 16)),
            ];
            source.queue.push_back(Item::of(marks).with("data", word));
        }
    }
    let (mut line, mut received, mut bad) = (vec![], vec![vec![]], vec![]);
    for cycle in 0..1100 {
        // 125 MHz against 50.
        for _ in 0..2 + cycle % 2 {
            bench.set("spoil", (line.len() == 1200).into());
            bench.pulse("phy_clk");
            line.push((bench.get("pins_enable") == 1).then(|| bench.get("pins_data") as u8));
        }
        bench.step(&mut [&mut source], &mut []);
        if bench.get("m_valid") == 1 {
            let length = bench.get("m_keep").count_ones() as usize;
            received.last_mut().unwrap().extend_from_slice(&bench.get_bytes("m_data")[..length]);
            if bench.get("m_last") == 1 {
                bad.push(bench.get("m_bad"));
                received.push(vec![]);
            }
        }
    }

    let on_line = |frame: &Vec<u8>| {
        [0x55; 7].into_iter().chain([0xd5]).chain(frame.clone()).map(Some).chain([None; 12])
    };
    let expected: Vec<_> = frames.iter().flat_map(on_line).collect();
    let start = line.iter().position(Option::is_some).unwrap();
    assert_eq!(line[start..start + expected.len()], expected);
    assert_eq!(received[..received.len() - 1], frames);
    assert_eq!(bad, [0, 1, 0, 0, 0, 0, 0, 0, 1, 0]);
}
