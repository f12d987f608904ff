//! What one RV32I instruction does.

use super::opcode::*;
use crate::dma::WordAccess;
use crate::rtl::*;

const WFI: u32 = 0x105;

/// An instruction of 32 bits.
#[derive(Clone, Copy)]
pub struct Instruction(pub Sig);

impl Instruction {
    fn is(self, opcode: u32) -> Sig {
        self.0.bits(2..7).eq(opcode)
    }

    fn function(self) -> Sig {
        self.0.bits(12..15)
    }

    /// The registers that it reads.
    pub fn sources(self) -> [Sig; 2] {
        [self.0.bits(15..20), self.0.bits(20..25)]
    }

    pub fn destination(self) -> Sig {
        self.0.bits(7..12)
    }

    fn immediate(self) -> Sig {
        let i = self.0;
        let upper = cat([zero(12), i.above(12)]);
        let offset = cat([self.is(STORE).mux(i.bits(7..12), i.bits(20..25)), i.above(25)]).sext(32);
        (self.is(LUI) | self.is(AUIPC)).mux(upper, offset)
    }

    /// The distance of a branch or a jump.
    fn distance(self) -> Sig {
        let i = self.0;
        let near = cat([low(), i.bits(8..12), i.bits(25..31), i.bit(7), i.msb()]).sext(21);
        self.is(JAL).mux(cat([low(), i.bits(21..31), i.bit(20), i.bits(12..20), i.msb()]), near)
    }
}

/// All that follows from an instruction and its operands.
pub struct Effect {
    pub illegal: Sig,
    pub next_pc: Sig,
    /// That is not simply the next instruction.
    pub jumps: Sig,
    /// It writes `value` to its destination at once.
    pub writes: Sig,
    pub value: Sig,
    /// It loads or stores.
    pub accesses: Sig,
    pub access: WordAccess,
    /// The low bits of that address.
    pub lane: Sig,
    pub sleeps: Sig,
}

fn reversed(value: Sig) -> Sig {
    cat(value.chunks(1).into_iter().rev())
}

/// `following` is the address of the next instruction; `first` and `second` are the sources' values.
pub fn execute(
    instruction: Instruction,
    pc: Sig,
    following: Sig,
    first: Sig,
    second: Sig,
) -> Effect {
    let (is, function, alternative) =
        (|opcode| instruction.is(opcode), instruction.function(), instruction.0.bit(30));
    let (computes, jumps) = (is(REGISTER) | is(IMMEDIATE), is(JAL) | is(JALR));
    let left = (is(LUI) | is(AUIPC)).mux(pc.zext(32).when(is(AUIPC)), first);
    let right = (is(REGISTER) | is(BRANCH)).mux(second, instruction.immediate());

    // One adder also subtracts and compares.
    let subtracts = is(BRANCH) | (computes & function.bit(1)) | (is(REGISTER) & alternative);
    let wide =
        (cat([high(), left, low()]) + cat([subtracts, right ^ subtracts.fill(32), low()])).above(1);
    let sum = wide.low(32);
    let unsigned = is(BRANCH).mux(function.bit(1), function.bit(0));
    let less = !wide.msb() ^ (!unsigned & (left.msb() ^ right.msb()));

    // One shifter goes both ways.
    let rightwards = function.bit(2);
    let fill = rightwards & alternative & first.msb();
    let shifted = (0..5).fold(rightwards.mux(first, reversed(first)), |value, bit| {
        right.bit(bit).mux(cat([value.above(1 << bit), fill.fill(1 << bit)]), value)
    });
    let results = [
        sum,
        reversed(shifted),
        less.zext(32),
        less.zext(32),
        left ^ right,
        shifted,
        left | right,
        left & right,
    ];
    let value = first_of(
        [(jumps, following.zext(32)), (is(SYSTEM), zero(32))],
        pick(function.when(computes), &results),
    );

    let holds = function.bit(2).mux(less, first.eq(second)) ^ function.bit(0);
    let target = pc + instruction.distance().low(pc.width());
    let indirect = cat([low(), sum.bits(1..pc.width())]);
    let next_pc =
        first_of([(is(JALR), indirect), (is(JAL) | (is(BRANCH) & holds), target)], following);

    let (lane, size) = (sum.low(2), function.low(2));
    let data = pick(size, &[cat([second.low(8); 4]), cat([second.low(16); 2]), second]);
    let strobes =
        pick(size, &[1, 3, 15].map(|bytes| lit(4, bytes))).shift_left(lane).when(is(STORE));
    let accesses = is(LOAD) | is(STORE);
    let misaligned = accesses & (lane & cat([size.any(), size.bit(1)])).any();

    let (is_csr, sleeps) = (
        is(SYSTEM) & function.any(),
        is(SYSTEM) & function.is_zero() & instruction.0.above(20).eq(WFI),
    );
    let multiplies = is(REGISTER) & instruction.0.bit(25);
    let writes = computes | jumps | is(LUI) | is(AUIPC) | is_csr;
    let known = instruction.0.low(2).all()
        & !multiplies
        & (writes | accesses | sleeps | is(BRANCH) | is(FENCE));
    let access = WordAccess { word: sum.bits(2..30), strobes, data };
    let jumps = jumps | (is(BRANCH) & holds);
    Effect {
        illegal: !known | misaligned,
        next_pc,
        jumps,
        writes,
        value,
        accesses,
        access,
        lane,
        sleeps,
    }
}

/// What a load puts in its destination.
pub fn loaded_value(instruction: Instruction, lane: Sig, word: Sig) -> Sig {
    let half = pick(lane.bit(1), &word.chunks(16));
    let byte = pick(lane.bit(0), &half.chunks(8));
    let signed = !instruction.function().bit(2);
    let widen = |part: Sig| cat([part, (signed & part.msb()).fill(32 - part.width())]);
    pick(instruction.function().low(2), &[widen(byte), widen(half), word])
}
