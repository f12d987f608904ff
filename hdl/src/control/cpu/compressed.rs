//! Expands each 16-bit instruction to the 32-bit one that it stands for.

use super::opcode::*;
use crate::rtl::*;

fn register_form(opcode: u32, rd: Sig, function: Sig, rs1: Sig, rs2: Sig, top: Sig) -> Sig {
    cat([lit(7, opcode << 2 | 3), rd, function, rs1, rs2, top])
}

fn immediate_form(opcode: u32, rd: Sig, function: u32, rs1: Sig, value: Sig) -> Sig {
    register_form(opcode, rd, lit(3, function), rs1, value.low(5), value.above(5))
}

fn store_word(base: Sig, source: Sig, offset: Sig) -> Sig {
    register_form(STORE, offset.low(5), lit(3, 2), base, source, offset.above(5))
}

/// Encodings that RV32C does not define become zero, which is illegal.
pub fn expand(c: Sig) -> Sig {
    // An immediate: `zeros` low zero bits, then the instruction's bits in the order given.
    let gather = |zeros, bits: &[usize]| {
        cat([zero(zeros)].into_iter().chain(bits.iter().map(|&bit| c.bit(bit))))
    };
    let (rd, rs2) = (c.bits(7..12), c.bits(2..7));
    let (rs1_short, rs2_short) = (cat([c.bits(7..10), lit(2, 1)]), cat([c.bits(2..5), lit(2, 1)]));
    let [x0, ra, sp] = [0, 1, 2].map(|number| lit(5, number));
    let small = gather(0, &[2, 3, 4, 5, 6, 12]);
    let word_offset = gather(2, &[6, 10, 11, 12, 5]).zext(12);
    let illegal = zero(32);

    let frame_offset = gather(2, &[6, 5, 11, 12, 7, 8, 9, 10]);
    let mut loads_and_stores = [illegal; 8];
    loads_and_stores[0] = immediate_form(IMMEDIATE, rs2_short, 0, sp, frame_offset.zext(12));
    loads_and_stores[2] = immediate_form(LOAD, rs2_short, 2, rs1_short, word_offset);
    loads_and_stores[6] = store_word(rs1_short, rs2_short, word_offset);

    let far = gather(1, &[3, 4, 5, 11, 2, 7, 6, 9, 10, 8, 12]).sext(21);
    let jump = |link| {
        cat([lit(7, JAL << 2 | 3), link, far.bits(12..20), far.bit(11), far.bits(1..11), far.msb()])
    };
    let near = gather(1, &[3, 4, 10, 11, 2, 5, 6, 12]).sext(13);
    let branch = |function: u32| {
        let (lower, upper) =
            (cat([near.bit(11), near.bits(1..5)]), cat([near.bits(5..11), near.msb()]));
        register_form(BRANCH, lower, lit(3, function), rs1_short, x0, upper)
    };
    let alternative = |chosen: Sig| cat([zero(5), chosen, low()]);
    let shift_right =
        register_form(IMMEDIATE, rs1_short, lit(3, 5), rs1_short, rs2, alternative(c.bit(10)));
    let function = pick(c.bits(5..7), &[0, 4, 6, 7].map(|function| lit(3, function)));
    let binary = register_form(
        REGISTER,
        rs1_short,
        function,
        rs1_short,
        rs2_short,
        alternative(c.bits(5..7).is_zero()),
    );
    let and = immediate_form(IMMEDIATE, rs1_short, 7, rs1_short, small.sext(12));
    let move_stack = immediate_form(IMMEDIATE, sp, 0, sp, gather(4, &[6, 2, 5, 3, 4, 12]).sext(12));
    let arithmetic = [
        immediate_form(IMMEDIATE, rd, 0, rd, small.sext(12)),
        jump(ra),
        immediate_form(IMMEDIATE, rd, 0, x0, small.sext(12)),
        rd.eq(sp).mux(move_stack, cat([lit(7, LUI << 2 | 3), rd, small.sext(20)])),
        pick(c.bits(10..12), &[shift_right, shift_right, and, binary]),
        jump(x0),
        branch(0),
        branch(1),
    ];

    let jump_register = immediate_form(JALR, c.bit(12).zext(5), 0, rd, zero(12));
    let add_or_move = register_form(REGISTER, rd, zero(3), rd.when(c.bit(12)), rs2, zero(7));
    let mut stack = [illegal; 8];
    stack[0] = immediate_form(IMMEDIATE, rd, 1, rd, rs2.zext(12));
    stack[2] = immediate_form(LOAD, rd, 2, sp, gather(2, &[4, 5, 6, 12, 2, 3]).zext(12));
    stack[4] = rs2.any().mux(add_or_move, jump_register);
    stack[6] = store_word(sp, rs2, gather(2, &[9, 10, 11, 12, 7, 8]).zext(12));

    let expanded = pick(
        c.low(2),
        &[loads_and_stores, arithmetic, stack].map(|quadrant| pick(c.above(13), &quadrant)),
    );
    // All zeros, `c.ebreak` and `c.jr x0`. Spoiling the two low bits is enough.
    let stops = c.bits(2..12).is_zero()
        & (cat([c.low(2), c.above(12)]).is_zero() | (c.bit(1) & c.above(13).eq(4)));
    cat([expanded.low(2).when(!stops), expanded.above(2)])
}
