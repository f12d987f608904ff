//! Random programs, against an independent interpreter.

use std::collections::HashMap;

use rand::Rng;
use rand::rngs::SmallRng;
use rvsim::{CpuState, Interp, Memory, MemoryAccess, SimpleClock};

use super::*;
use crate::rtl::bench::Bench;

const CODE_BYTES: usize = 1 << 17;
/// The core's bus has 30 address bits.
const ADDRESS_MASK: u32 = (1 << 30) - 1;

/// Code, and a hash of the address everywhere else. Stores are noted but change nothing.
#[derive(Default)]
struct Program {
    code: HashMap<u32, u8>,
    /// The address of each byte stored, and its value.
    stored: Vec<(u32, u8)>,
    loaded_code: bool,
}

impl Program {
    fn byte(&self, address: u32) -> u8 {
        let address = address & ADDRESS_MASK;
        self.code.get(&address).copied().unwrap_or((address.wrapping_mul(0x9e37_79b9) >> 24) as u8)
    }
}

impl Memory for Program {
    fn access<T: Copy>(&mut self, address: u32, access: MemoryAccess<T>) -> bool {
        let addresses = (0..size_of::<T>() as u32).map(|n| address.wrapping_add(n) & ADDRESS_MASK);
        let mut bytes: Vec<u8> = addresses.clone().map(|address| self.byte(address)).collect();
        let (fetches, stores) =
            (matches!(access, MemoryAccess::Exec(_)), matches!(access, MemoryAccess::Store(_)));
        bytes.access(0, access);
        self.stored.extend(addresses.zip(bytes).filter(|_| stores));
        self.loaded_code |= !fetches && !stores && address & ADDRESS_MASK < CODE_BYTES as u32;
        fetches || address.is_multiple_of(size_of::<T>() as u32)
    }
}

/// Random bits, as bytes, that are likely to be an instruction of RV32IC other than a system one.
fn candidate(rng: &mut SmallRng) -> Vec<u8> {
    use opcode::*;
    let bits: u32 = rng.random();
    if bits & 3 != 3 {
        return bits.to_le_bytes()[..2].into();
    }
    let opcode = [LOAD, IMMEDIATE, AUIPC, STORE, STORE, REGISTER, LUI, BRANCH, JALR, JAL]
        [rng.random_range(0..10)];
    let shifts = opcode == IMMEDIATE && bits >> 12 & 3 == 1;
    let mask = if opcode == REGISTER || shifts { 0x41ff_ff80 } else { !0x7f };
    (bits & mask | opcode << 2 | 3).to_le_bytes().into()
}

/// Makes each instruction up as the interpreter reaches it, and ends with `ebreak`.
fn random_program(rng: &mut SmallRng, length: usize) -> Program {
    let (mut program, mut state) = (Program::default(), CpuState::new(RESET_VECTOR as u32));
    let mut count = 0;
    while count < length {
        let (bytes, mut next, stores) = (candidate(rng), state.clone(), program.stored.len());
        program.code.extend((state.pc..).zip(bytes.iter().copied()));
        let ran = Interp::new(&mut next, &mut program, &mut SimpleClock::new()).step().is_ok();
        let has_room = next.pc < CODE_BYTES as u32 - 64
            && (next.pc..next.pc + 12).all(|at| !program.code.contains_key(&at));
        if ran && has_room && !std::mem::take(&mut program.loaded_code) && is_defined(&bytes) {
            (state, count) = (next, count + 1);
        } else {
            program.stored.truncate(stores);
            program.loaded_code = false;
            (state.pc..).take(bytes.len()).for_each(|at| _ = program.code.remove(&at));
        }
    }
    program.code.extend((state.pc..).zip([0x02, 0x90]));
    program
}

/// The interpreter also runs a few encodings that the specification reserves.
fn is_defined(bytes: &[u8]) -> bool {
    let bits = u16::from_le_bytes([bytes[0], bytes[1]]);
    let long_shift = bits & 0xf003 == 0x1002 || bits & 0xf803 == 0x9001;
    bytes.len() == 4 || !(long_shift || bits & 0x0ffc == 0)
}

#[test]
fn random_programs_store_what_an_interpreter_stores() {
    for round in 0..40 {
        let mut bench = Bench::new(|| {
            let cpu = cpu(CODE_BYTES, input("read_data", 32), low());
            cpu.accesses.output("bus");
            output("crashed", cpu.crashed);
        });
        bench.rng = rand::SeedableRng::seed_from_u64(round);
        let (program, mut stored) = (random_program(&mut bench.rng, 600), vec![]);
        while bench.get("crashed") == 0 {
            assert!(bench.cycle < 10_000, "program {round} does not end");
            let ready = bench.rng.random_bool(0.8);
            bench.set("bus_ready", ready.into());
            bench.settle();
            let [valid, word, strobes, data] = ["bus_valid", "bus_word", "bus_strobes", "bus_data"]
                .map(|port| bench.get(port) as u32);
            let lanes = (0..4).filter(|lane| ready && valid == 1 && strobes >> lane & 1 == 1);
            stored.extend(lanes.map(|lane| (4 * word + lane, (data >> (8 * lane)) as u8)));
            bench.tick();
            bench.set_bytes("read_data", &[0, 1, 2, 3].map(|lane| program.byte(4 * word + lane)));
        }
        assert!(program.stored.len() > 50);
        assert_eq!(stored, program.stored, "program {round}");
    }
}
