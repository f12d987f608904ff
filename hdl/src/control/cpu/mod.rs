//! A small RV32IC core (RISC-V unprivileged specification, chapters "RV32I" and "C").
//!
//! An instruction takes two cycles, and two more for each word that it must fetch. A store takes one
//! more, and a load three. It has no traps: `wfi` sleeps
//! until an event is pending, every CSR reads zero, and an illegal instruction, `ebreak`, `ecall` or
//! a misaligned access stops it.

mod compressed;
mod execute;
#[cfg(test)]
mod tests;

use tidewire_spec::registers::RESET_VECTOR;

use crate::dma::WordAccess;
use crate::rtl::*;
use crate::stream::Stream;
use execute::{Instruction, execute, loaded_value};

/// The major opcodes, without their two low bits.
mod opcode {
    pub const LOAD: u32 = 0b00000;
    pub const FENCE: u32 = 0b00011;
    pub const IMMEDIATE: u32 = 0b00100;
    pub const AUIPC: u32 = 0b00101;
    pub const STORE: u32 = 0b01000;
    pub const REGISTER: u32 = 0b01100;
    pub const LUI: u32 = 0b01101;
    pub const BRANCH: u32 = 0b11000;
    pub const JALR: u32 = 0b11001;
    pub const JAL: u32 = 0b11011;
    pub const SYSTEM: u32 = 0b11100;
}

/// The core's outputs.
pub struct Cpu {
    /// Instruction fetches, loads and stores.
    pub accesses: Stream<WordAccess>,
    pub asleep: Sig,
    pub crashed: Sig,
}

/// A core whose code lies in the first `code_bytes`. `read_data` comes a cycle after a read is taken.
pub fn cpu(code_bytes: usize, read_data: Sig, attention: Sig) -> Cpu {
    module("cpu", || {
        let pc = reg_reset("pc", lit(bits_for(code_bytes - 1), RESET_VECTOR));
        let fetching = reg_reset("fetching", high());
        let [arriving, decoding, executing, accessing, loading, asleep, crashed] =
            ["arriving", "decoding", "executing", "accessing", "loading", "asleep", "crashed"]
                .map(|name| reg(name, 1));
        // The RAM is large and slow, so nothing but this register looks at it.
        let read_data = read_data.sampled("word", arriving.q);

        // A whole instruction that starts in the middle of a word takes a second fetch.
        let (split, (lower, upper)) = (reg("split", 1), (read_data.low(16), read_data.above(16)));
        let half = pc.q.bit(1).mux(upper, lower);
        let compressed = !split.q & !half.low(2).all();
        let splits = decoding.q & !split.q & !compressed & pc.q.bit(1);
        split.load(decoding.q, splits);
        let whole = split.q.mux(cat([upper.sampled("first_half", decoding.q), lower]), read_data);
        let bits = compressed.mux(compressed::expand(half), whole);
        let (instruction, short) = (
            Instruction(bits.sampled("instruction", decoding.q)),
            (compressed | splits).sampled("short", decoding.q),
        );
        let following = pc.q + cat([low(), short, !short]).zext(pc.q.width());

        let registers = Ram::new("registers", zero(32), 32).holding([]);
        let [first, second] = instruction.sources().map(|source| registers.read_now(source));
        let effect = execute(instruction, pc.q, following, first, second);
        let proceeds = executing.q & !effect.illegal;
        pc.load(proceeds, effect.next_pc);

        let access = effect.access.sampled("access", executing.q);
        let lane = effect.lane.sampled("lane", executing.q);
        let value = loading.q.mux(loaded_value(instruction, lane, read_data), effect.value);
        let destination = instruction.destination();
        registers.write(
            ((executing.q & effect.writes) | loading.q) & destination.any(),
            destination,
            value,
        );

        let fetch = split.q.mux(following, pc.q).above(2).zext(access.word.width());
        let fetch = WordAccess { word: fetch, strobes: zero(4), ..access };
        let accesses = Stream::new(fetching.q | accessing.q, accessing.q.mux(access, fetch));
        let (taken, stores) = (accesses.ready.q, access.strobes.any());
        let (fetched, loaded) =
            (flag("fetched", fetching.q & taken, high()), accessing.q & taken & !stores);
        arriving.next((fetching.q & taken) | loaded);
        executing.next(decoding.q & !splits);
        accessing.next((proceeds & effect.accesses) | (accessing.q & !taken));
        loading.next(arriving.q & !fetched);
        asleep.next((proceeds & effect.sleeps) | (asleep.q & !attention));
        crashed.load(executing.q, effect.illegal);
        let (computed, stored) =
            (proceeds & !effect.accesses & !effect.sleeps, accessing.q & taken & stores);

        // The next instruction may start in the upper half of the word that is already here.
        let at_hand = (computed & !effect.jumps & following.bit(1)) | (stored & pc.q.bit(1));
        decoding.next(fetched | at_hand);
        let finishes = ((computed | stored) & !at_hand) | loading.q;
        fetching.next((fetching.q & !taken) | splits | finishes | (asleep.q & attention));
        Cpu { accesses, asleep: asleep.q, crashed: crashed.q }
    })
}
