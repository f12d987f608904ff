//! Moves runs of bytes from one alignment to another.
//!
//! A job's first beat leaves two cycles after the job is taken, or three if `from_lane` is above
//! `to_lane`. From then on it adds no gap of its own, and jobs follow each other back to back: each
//! takes a cycle for every beat that it consumes, and one more if its last byte moves to a lower
//! lane. The output is registered; `ready` passes through.

use tidewire_spec::Profile;

use super::{Beat, Stream};
use crate::rtl::*;

bundle! {
    /// A run of bytes, which starts a new beat on both sides.
    pub struct Realign {
        /// Where its first byte lies in the first beat consumed.
        from_lane: Sig,
        /// Where that byte lies in the first beat yielded.
        to_lane: Sig,
        /// In bytes, of any width. With zero, nothing is consumed or yielded.
        length: Sig,
        /// Consume it, but yield nothing.
        discard: Sig,
        /// The next job goes on from the next byte, so a last beat that is not used up stays.
        retains: Sig,
        /// The next job adds to the same run, so this one's final beat is not marked last.
        joins: Sig,
    }

    /// What stands still during a job.
    struct Plan {
        shift: Sig,
        first_lane: Sig,
        last_lane: Sig,
        /// Bytes of the last beat consumed spill into one more beat.
        spills: Sig,
        discard: Sig,
        retains: Sig,
        joins: Sig,
    }
}

/// The offset of the last of `length` bytes from byte `lane` on, as its lane and its beat's number.
pub fn last_byte(lane: Sig, length: Sig) -> (Sig, Sig) {
    let width = length.width() + 1;
    let offset = length.zext(width) + (lane.zext(lane.width() + 1) - 1).sext(width);
    (offset.low(lane.width()), offset.above(lane.width()))
}

/// `bytes` bytes of `window`, from byte `shift` on. Stages of 4:1 muxes, the largest step first,
/// take half the LUTs of a plain shift.
fn funnel(window: Sig, shift: Sig, bytes: usize) -> Sig {
    (0..shift.width()).step_by(2).rev().fold(window, |window, bit| {
        let select = shift.bits(bit..shift.width().min(bit + 2));
        let (step, kept) = (8 << bit, 8 * (bytes + (1 << bit) - 1));
        let options = (0..1 << select.width()).map(|n| window.bits(n * step..n * step + kept));
        pick(select, &options.collect::<Vec<_>>())
    })
}

/// Carries out each of `jobs` on `beats`.
pub fn realign(profile: &Profile, jobs: Stream<Realign>, beats: Stream<Sig>) -> Stream<Beat> {
    let bytes = profile.beat_bytes();
    module("realign", || {
        let Realign { from_lane, to_lane, length, discard, retains, joins } = jobs.data;
        let (from_last, more) = last_byte(from_lane, length);
        let shift = from_lane + !to_lane;
        let last_lane = from_last + !shift;
        let spills = last_lane.lt(from_last) & !discard;
        let plan = Plan {
            shift,
            first_lane: to_lane,
            last_lane,
            spills,
            discard,
            retains: retains & !from_last.all(),
            joins,
        };

        let (active, finished) = (reg("active", 1), wire("finished", 1));
        let free = !active.q | finished.q;
        let start = jobs.take(free);
        active.load(free, jobs.valid & length.any());
        let plan = plan.sampled("plan", start);

        let left = reg_like("beats_left", more);
        // The first beat yields nothing if it cannot fill the first beat of the output.
        let priming = reg_like("priming", low());
        let (first, spilling) = (reg_like("first", low()), reg_like("spilling", low()));
        let last = spilling.q | (left.q.is_zero() & !plan.spills);

        let stepped = wire("stepped", 1);
        let previous = beats.data.above(8).sampled("previous", stepped.q);
        let from_first = ones(bytes).shift_left(plan.first_lane.when(first.q));
        let to_last = Beat::keep_through(plan.last_lane, last);
        let data = funnel(cat([previous, beats.data]), plan.shift, bytes);
        let beat = Beat { data, keep: from_first & to_last, last: last & !plan.joins, bad: low() };

        let steps = Stream::new(active.q & (spilling.q | beats.valid), beat);
        let out = steps.filter(!priming.q & !plan.discard);
        let step = steps.fire();
        stepped.drive(step);
        beats
            .ready
            .drive(active.q & !spilling.q & steps.ready.q & !(plan.retains & left.q.is_zero()));
        finished.drive(step & last);
        left.load(step, left.q - 1);
        priming.clear(step);
        first.clear(out.fire());
        spilling.load(step, left.q.is_zero());

        left.load(start, more);
        priming.load(start, from_lane.gt(to_lane));
        first.load(start, high());
        spilling.clear(start);
        out.stage("out")
    })
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::rtl::bench::{Bench, Item, Sink, Source};

    fn check(width: usize) {
        let profile = Profile { width, ..Profile::GIGABIT };
        let bytes = profile.beat_bytes();
        let mut bench = Bench::new(|| {
            let lane = zero(log2(bytes));
            let job = Realign {
                from_lane: lane,
                to_lane: lane,
                length: zero(13),
                discard: low(),
                retains: low(),
                joins: low(),
            };
            let (jobs, beats) = (Stream::input("job", job), Stream::input("s", zero(width)));
            realign(&profile, jobs, beats).output("m");
        });
        for (idle, stall) in [(0.0, 0.0), (0.4, 0.0), (0.3, 0.5)] {
            let (mut jobs, mut beats) = (Source::new("job", idle), Source::new("s", idle));
            let (mut expected, mut cycles) = (vec![], 3);
            for _ in 0..400 {
                let [from, to, length] = [1, 1, 3].map(|n| bench.rng.random_range(0..n * bytes));
                let discard = bench.rng.random_bool(0.1);
                jobs.queue.push_back(Item::of([
                    ("from_lane", from as u64),
                    ("to_lane", to as u64),
                    ("length", length as u64),
                    ("discard", discard.into()),
                ]));
                if length == 0 {
                    cycles += 1;
                    continue;
                }
                let data: Vec<u8> = (0..from + length).map(|_| bench.rng.random()).collect();
                beats.queue.extend(data.chunks(bytes).map(|beat| Item::default().with("", beat)));
                let spills = (to + length - 1) % bytes < (from + length - 1) % bytes;
                cycles += data.len().div_ceil(bytes) + usize::from(spills && !discard);
                if !discard {
                    let mut lanes = vec![None; to];
                    lanes.extend(data[from..].iter().copied().map(Some));
                    let count = lanes.len().div_ceil(bytes);
                    lanes.resize(count * bytes, None);
                    let lanes = lanes.chunks(bytes).map(<[_]>::to_vec);
                    expected.extend(lanes.zip((1..=count).map(|n| n == count)));
                }
            }
            let mut sink = Sink::new("m", stall);
            for _ in 0..if idle == 0.0 { cycles } else { 4 * cycles } {
                bench.step(&mut [&mut jobs, &mut beats], &mut [&mut sink]);
            }
            let found = sink.items.iter().map(|beat| {
                let kept = |(lane, &byte)| (beat.get("keep") >> lane & 1u64 == 1).then_some(byte);
                let lanes: Vec<_> = beat.bytes("data").iter().enumerate().map(kept).collect();
                (lanes, beat.get("last") == 1)
            });
            assert_eq!(found.collect::<Vec<_>>(), expected, "{width} bits, idle {idle}");
            assert!(jobs.queue.is_empty() && beats.queue.is_empty());
        }
    }

    #[test]
    fn every_byte_reaches_its_lane_at_the_stated_rate() {
        [32, 64, 512].into_iter().for_each(check);
    }
}
