//! Nets and their operators. Constants fold, so a feature that a profile ties off costs no logic.

use std::ops::{Add, BitAnd, BitOr, BitXor, Not, Range, Shl, Shr, Sub};

use num_bigint::BigUint;
use rust_hdl_core::ast::{VerilogOp, VerilogOpUnary};

use super::bundle::Bundle;
use super::netlist::{Op, add, with};

/// An unsigned net of a fixed width, which may be zero.
#[derive(Clone, Copy, Debug)]
pub struct Sig(pub(super) usize);

/// The right-hand side of an operator: a net of the same width, or a number that fits it.
pub trait Operand {
    /// This value as a net of `width` bits.
    fn sized(self, width: usize) -> Sig;
}

impl Operand for Sig {
    #[track_caller]
    fn sized(self, width: usize) -> Sig {
        let found = self.width();
        assert!(found == width, "expected a width of {width} bits, found {found}");
        self
    }
}

macro_rules! number_operands {
    ($($number:ty),*) => {$(
        impl Operand for $number {
            #[track_caller]
            fn sized(self, width: usize) -> Sig {
                big_lit(width, BigUint::try_from(self).expect("a literal cannot be negative"))
            }
        }
    )*};
}
number_operands!(u8, u16, u32, u64, usize, i32, bool);

/// A constant of `width` bits.
#[track_caller]
pub fn lit(width: usize, value: impl Operand) -> Sig {
    value.sized(width)
}

/// A constant of any size.
#[track_caller]
pub fn big_lit(width: usize, value: BigUint) -> Sig {
    assert!(value.bits() <= width as u64, "{value:#x} does not fit in {width} bits");
    add(Op::Const(value), width)
}

/// `width` zero bits.
pub fn zero(width: usize) -> Sig {
    big_lit(width, BigUint::ZERO)
}

/// `width` one bits.
pub fn ones(width: usize) -> Sig {
    big_lit(width, mask(width))
}

/// One bit, false.
pub fn low() -> Sig {
    zero(1)
}

/// One bit, true.
pub fn high() -> Sig {
    ones(1)
}

fn mask(width: usize) -> BigUint {
    (BigUint::from(1u8) << width) - 1u8
}

/// Joins nets, least significant first.
#[track_caller]
pub fn cat(parts: impl IntoIterator<Item = Sig>) -> Sig {
    let parts: Vec<Sig> = parts.into_iter().filter(|part| part.width() > 0).collect();
    let width = parts.iter().map(|part| part.width()).sum();
    let constant = parts
        .iter()
        .rev()
        .try_fold(BigUint::ZERO, |upper, part| Some((upper << part.width()) | part.constant()?));
    match (constant, &parts[..]) {
        (Some(value), _) => big_lit(width, value),
        (None, &[only]) => only,
        (None, _) => add(Op::Concat(parts), width),
    }
}

#[allow(clippy::should_implement_trait, reason = "comparisons return a net, not a bool")]
impl Sig {
    /// The number of bits.
    pub fn width(self) -> usize {
        with(|netlist| netlist.nets[self.0].width)
    }

    /// The value, if it is known at elaboration.
    pub fn constant(self) -> Option<BigUint> {
        with(|netlist| match &netlist.nets[self.0].op {
            Op::Const(value) => Some(value.clone()),
            _ => None,
        })
    }

    pub(super) fn is_always_zero(self) -> bool {
        self.constant() == Some(BigUint::ZERO)
    }

    fn is_always_ones(self) -> bool {
        self.constant().is_some_and(|value| value == mask(self.width()))
    }

    /// Bits `range.start` up to, but not including, `range.end`.
    #[track_caller]
    pub fn bits(self, range: Range<usize>) -> Sig {
        let (whole, width) = (self.width(), range.len());
        assert!(range.start <= range.end && range.end <= whole, "no {range:?} in {whole} bits");
        if width == whole {
            return self;
        }
        match with(|netlist| netlist.nets[self.0].op.clone()) {
            Op::Const(value) => big_lit(width, (value >> range.start) & mask(width)),
            Op::Slice { of, offset } => of.bits(offset + range.start..offset + range.end),
            Op::Concat(parts) => {
                let mut start = 0;
                cat(parts.into_iter().map(|part| {
                    let (from, to) = (start, start + part.width());
                    start = to;
                    part.bits(range.start.clamp(from, to) - from..range.end.clamp(from, to) - from)
                }))
            }
            _ => add(Op::Slice { of: self, offset: range.start }, width),
        }
    }

    /// One bit.
    #[track_caller]
    pub fn bit(self, index: usize) -> Sig {
        self.bits(index..index + 1)
    }

    /// The most significant bit.
    #[track_caller]
    pub fn msb(self) -> Sig {
        self.bit(self.width() - 1)
    }

    /// The lowest `width` bits.
    #[track_caller]
    pub fn low(self, width: usize) -> Sig {
        self.bits(0..width)
    }

    /// All but the lowest `count` bits.
    #[track_caller]
    pub fn above(self, count: usize) -> Sig {
        self.bits(count..self.width())
    }

    /// Pieces of `width` bits, least significant first. The last is padded with zeros.
    pub fn chunks(self, width: usize) -> Vec<Sig> {
        let padded = self.zext(self.width().next_multiple_of(width));
        (0..padded.width()).step_by(width).map(|at| padded.bits(at..at + width)).collect()
    }

    /// The same bytes in the opposite order.
    pub fn swap_bytes(self) -> Sig {
        cat(self.chunks(8).into_iter().rev())
    }

    /// Widened with zeros.
    #[track_caller]
    pub fn zext(self, width: usize) -> Sig {
        assert!(self.width() <= width, "{} bits do not fit in {width}", self.width());
        cat([self, zero(width - self.width())])
    }

    /// Widened with copies of the top bit.
    #[track_caller]
    pub fn sext(self, width: usize) -> Sig {
        cat([self, self.msb().fill(width - self.width())])
    }

    /// Cut, or widened with zeros.
    #[track_caller]
    pub fn resize(self, width: usize) -> Sig {
        self.low(width.min(self.width())).zext(width)
    }

    /// This one bit, `width` times.
    #[track_caller]
    pub fn fill(self, width: usize) -> Sig {
        if width == 1 { self.sized(1) } else { self.mux(ones(width), zero(width)) }
    }

    /// `high` if this bit is set, else `low`.
    #[track_caller]
    pub fn mux<T: Bundle>(self, high: T, low: T) -> T {
        let select = self.sized(1);
        let mut chosen = vec![];
        for (high, low) in high.fields().into_iter().zip(low.fields()) {
            let low = low.sized(high.width());
            let same = high.0 == low.0
                || high.constant().is_some_and(|value| low.constant() == Some(value));
            chosen.push(match select.constant() {
                Some(value) if value == BigUint::ZERO => low,
                Some(_) => high,
                None if same => high,
                None => add(Op::Mux { select, high, low }, high.width()),
            });
        }
        high.with_fields(chosen)
    }

    #[track_caller]
    fn reduce(self, op: VerilogOpUnary, fold: impl Fn(BigUint) -> bool) -> Sig {
        match self.constant() {
            Some(value) => lit(1, fold(value)),
            None if self.width() == 1 => self,
            None => add(Op::Unary(op, self), 1),
        }
    }

    /// Whether any bit is set.
    #[track_caller]
    pub fn any(self) -> Sig {
        self.reduce(VerilogOpUnary::Any, |value| value != BigUint::ZERO)
    }

    /// Whether every bit is set.
    #[track_caller]
    pub fn all(self) -> Sig {
        self.reduce(VerilogOpUnary::All, |value| value == mask(self.width()))
    }

    /// The exclusive or of all bits.
    #[track_caller]
    pub fn parity(self) -> Sig {
        self.reduce(VerilogOpUnary::Xor, |value| value.count_ones() % 2 == 1)
    }

    /// Whether no bit is set.
    #[track_caller]
    pub fn is_zero(self) -> Sig {
        !self.any()
    }

    /// Equal.
    #[track_caller]
    pub fn eq(self, other: impl Operand) -> Sig {
        let other = other.sized(self.width());
        match (self.constant(), other.constant()) {
            (Some(left), Some(right)) => lit(1, left == right),
            _ => add(Op::Binary(self, VerilogOp::Eq, other), 1),
        }
    }

    /// Not equal.
    #[track_caller]
    pub fn ne(self, other: impl Operand) -> Sig {
        !self.eq(other)
    }

    /// Less than.
    #[track_caller]
    pub fn lt(self, other: impl Operand) -> Sig {
        let other = other.sized(self.width());
        match (self.constant(), other.constant()) {
            (Some(left), Some(right)) => lit(1, left < right),
            _ if other.is_always_zero() || self.is_always_ones() => low(),
            _ => add(Op::Binary(self, VerilogOp::Lt, other), 1),
        }
    }

    /// Greater than.
    #[track_caller]
    pub fn gt(self, other: impl Operand) -> Sig {
        other.sized(self.width()).lt(self)
    }

    /// Less than or equal.
    #[track_caller]
    pub fn le(self, other: impl Operand) -> Sig {
        !self.gt(other)
    }

    /// Greater than or equal.
    #[track_caller]
    pub fn ge(self, other: impl Operand) -> Sig {
        !self.lt(other)
    }

    /// The smaller of two numbers.
    #[track_caller]
    pub fn min(self, other: impl Operand) -> Sig {
        let other = other.sized(self.width());
        self.lt(other).mux(self, other)
    }

    /// One more, wrapping, if the bit `step` is set.
    #[track_caller]
    pub fn plus(self, step: Sig) -> Sig {
        self + step.sized(1).resize(self.width())
    }

    /// Shifted left by a variable amount, keeping the width.
    #[track_caller]
    pub fn shift_left(self, amount: Sig) -> Sig {
        add(Op::Binary(self, VerilogOp::Shl, amount.zext(amount.width().max(1))), self.width())
    }

    /// Shifted right by a variable amount, keeping the width.
    #[track_caller]
    pub fn shift_right(self, amount: Sig) -> Sig {
        add(Op::Binary(self, VerilogOp::Shr, amount.zext(amount.width().max(1))), self.width())
    }

    /// `width` bits of which the lowest `self` are set.
    #[track_caller]
    pub fn mask_below(self, width: usize) -> Sig {
        !ones(width).shift_left(self)
    }

    #[track_caller]
    fn combine(self, op: VerilogOp, other: Sig) -> Sig {
        let width = self.width();
        if let (Some(left), Some(right)) = (self.constant(), other.constant()) {
            let value = match op {
                VerilogOp::BitAnd => left & right,
                VerilogOp::BitOr => left | right,
                VerilogOp::BitXor => left ^ right,
                VerilogOp::Add => left + right,
                _ => left + mask(width) + 1u8 - right,
            };
            return big_lit(width, value & mask(width));
        }
        match op {
            VerilogOp::BitAnd if self.is_always_zero() || other.is_always_ones() => self,
            VerilogOp::BitAnd if other.is_always_zero() || self.is_always_ones() => other,
            VerilogOp::BitOr if self.is_always_ones() => self,
            VerilogOp::BitOr if other.is_always_ones() => other,
            VerilogOp::BitOr | VerilogOp::BitXor | VerilogOp::Add if self.is_always_zero() => other,
            _ if other.is_always_zero() => self,
            _ => add(Op::Binary(self, op, other), width),
        }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<R: Operand> $operator<R> for Sig {
            type Output = Sig;
            #[track_caller]
            fn $method(self, other: R) -> Sig {
                self.combine(VerilogOp::$operator, other.sized(self.width()))
            }
        }
    )*};
}
operators!(BitAnd bitand, BitOr bitor, BitXor bitxor, Add add, Sub sub);

impl Not for Sig {
    type Output = Sig;
    #[track_caller]
    fn not(self) -> Sig {
        match self.constant() {
            Some(value) => big_lit(self.width(), value ^ mask(self.width())),
            None => add(Op::Unary(VerilogOpUnary::Not, self), self.width()),
        }
    }
}

impl Shl<usize> for Sig {
    type Output = Sig;
    fn shl(self, count: usize) -> Sig {
        cat([zero(count), self]).low(self.width())
    }
}

impl Shr<usize> for Sig {
    type Output = Sig;
    fn shr(self, count: usize) -> Sig {
        cat([self, zero(count)]).above(count)
    }
}
