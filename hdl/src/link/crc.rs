//! CRC-32 at any width, for both the FCS and the ICRC.
//!
//! A CRC is linear, so each step is a matrix that is worked out here, at elaboration. A last beat
//! that is not whole is filled with zeros, whose effect is then undone or allowed for.

use num_bigint::BigUint;
use tidewire_spec::headers::{CRC_BYTES, IP_AT, TAG_BYTES, VARIANT_BYTES};

use crate::rtl::*;
use crate::stream::{Beat, Stream};

const POLYNOMIAL: u32 = 0xedb8_8320;
/// The state after any message and its own CRC.
const RESIDUE: u32 = 0xdebb_20e3;
/// The FCS's first state.
pub const FCS_START: u32 = !0;
/// The ICRC's first state: see [`as_invariant`].
pub const ICRC_START: u32 = 0;

/// The state after `bits` zero bits.
fn advance(state: u32, bits: usize) -> u32 {
    (0..bits).fold(state, |state, _| (state >> 1) ^ ((state & 1) * POLYNOMIAL))
}

/// The state before `bits` zero bits.
fn retreat(state: u32, bits: usize) -> u32 {
    (0..bits).fold(state, |state, _| ((state ^ ((state >> 31) * POLYNOMIAL)) << 1) | (state >> 31))
}

/// The sum of `column(n)` over each bit `n` that is set in `input`.
fn multiply(input: Sig, column: impl Fn(usize) -> u32) -> Sig {
    let columns: Vec<_> = (0..input.width()).map(column).collect();
    cat((0..32).map(|row| {
        let mut mask = BigUint::ZERO;
        (0..).zip(&columns).for_each(|(bit, column)| mask.set_bit(bit, column >> row & 1 == 1));
        (input & big_lit(input.width(), mask)).parity()
    }))
}

/// The state after `data`. It moves on at each `step`, and starts again after the `last`.
fn running(start: u32, step: Sig, last: Sig, data: Sig) -> Sig {
    let state = reg_reset("crc", lit(32, start));
    let next = multiply((data ^ state.q.zext(data.width())).named("crc_input"), |bit| {
        advance(1, data.width() - bit)
    });
    state.load(step, last.mux(lit(32, start), next));
    next
}

/// Beat `position` of a frame as the ICRC sees it (InfiniBand, annex A17.3.3).
///
/// The ICRC starts at all ones, and takes eight bytes of ones in place of the Ethernet header. It may
/// as well start at zero, take zeros, and add the state that it would have had to the next four bytes.
pub fn as_invariant(data: Sig, position: Sig, tagged: Sig) -> Sig {
    let (bytes, state) = (data.width() / 8, advance(!0, 32).to_le_bytes());
    cat(data.chunks(8).into_iter().enumerate().map(|(lane, byte)| {
        let is_among = |offsets: &[usize], tag: usize| {
            let offsets = offsets.iter().map(|at| at + tag).filter(|at| at % bytes == lane);
            any(offsets.map(|at| position.eq(at / bytes)))
        };
        let either =
            |offsets: &[usize]| tagged.mux(is_among(offsets, TAG_BYTES), is_among(offsets, 0));
        let ethernet: Vec<_> = (0..IP_AT).collect();
        let skipped = is_among(&ethernet, 0) | either(&ethernet);
        let added = one_hot_mux((0..4).map(|n| (either(&[IP_AT + n]), lit(8, state[n]))));
        (byte.when(!skipped) | either(&VARIANT_BYTES).fill(8)) ^ added
    }))
}

bundle! {
    /// Marks one byte of a frame.
    pub struct Mark {
        /// It is in this beat.
        here: Sig,
        lane: Sig,
    }
}

impl Mark {
    /// Marks the byte at `offset`, for the beat numbered `position`.
    pub fn at(offset: Sig, position: Sig) -> Self {
        let lane_bits = offset.width() - position.width();
        Mark { here: position.eq(offset.above(lane_bits)), lane: offset.low(lane_bits) }
    }
}

/// Whether a run of bytes ends in its own CRC, from two cycles after the beat that holds its `end`.
pub fn verify(start: u32, step: Sig, last: Sig, data: Sig, end: Mark) -> Sig {
    let kept = Beat { data, keep: Beat::keep_through(end.lane, end.here), last, bad: low() }.kept();
    let (step, (last, (kept, end))) =
        (flag("step", step, high()), (last, (kept, end)).delayed("covered"));
    let state = running(start, step, last, kept);
    let residues: Vec<_> =
        (0..data.width() / 8).map(|zeros| lit(32, advance(RESIDUE, 8 * zeros))).collect();
    let (found, expected) = (state, pick(!end.lane, &residues)).sampled("end", step & end.here);
    found.eq(expected)
}

/// Puts the CRC of `covered`, up to `end`, in the four bytes after `end`.
///
/// Those bytes and all later ones must be zero. One beat a cycle, with no gaps of its own. Bits of
/// `end.lane` that are constant cost nothing.
pub fn seal<T: Bundle>(
    start: u32,
    beats: Stream<(Beat, T)>,
    covered: Sig,
    end: Mark,
) -> Stream<(Beat, T)> {
    let lane_bits = end.lane.chunks(1);
    let lane_of = |carried: Mark| {
        let bits = lane_bits.iter().zip(carried.lane.chunks(1));
        cat(bits.map(|(&given, carried)| if given.constant().is_some() { given } else { carried }))
    };
    let state = running(start, beats.fire(), beats.data.0.last, covered);
    let mut staged = beats.map(|item| (item, (end, state))).stage("summed");
    for pair in (0..lane_bits.len()).step_by(2) {
        let (item, (end, mut state)) = staged.data;
        for bit in pair..lane_bits.len().min(pair + 2) {
            state =
                lane_of(end).bit(bit).mux(state, multiply(state, |n| retreat(1 << n, 8 << bit)));
        }
        staged = staged.with((item, (end, state)));
        if lane_bits[pair].constant().is_none() {
            staged = staged.stage("unwound");
        }
    }

    let ((beat, tag), (end, state)) = staged.data;
    let (lane, bytes) = (lane_of(end), beat.keep.width());
    let twice = cat([!state, !state]);
    let turned = pick(lane.low(2), &[3, 2, 1, 0].map(|n| twice.bits(8 * n..8 * n + 32)));
    let slot = cat([low(), end.here.fill(CRC_BYTES)]).zext(bytes + CRC_BYTES);
    let slot =
        (0..lane.width()).fold(slot, |slot, bit| lane.bit(bit).mux(slot << (1 << bit), slot));
    let placed = Beat { data: cat(vec![turned; bytes / CRC_BYTES + 1]), keep: slot, ..beat }.kept();
    let spilled = reg("spilled", 32);
    spilled.load(staged.fire(), placed.above(8 * bytes));
    let data = beat.data | placed.low(8 * bytes) | spilled.q.zext(8 * bytes);
    staged.with((Beat { data, ..beat }, tag)).stage("sealed")
}
