//! Selection, and the arithmetic of widths.

use super::bundle::Bundle;
use super::signal::{Sig, high, low};

/// The number of bits that hold every value up to and including `largest`.
pub const fn bits_for(largest: usize) -> usize {
    (usize::BITS - largest.leading_zeros()) as usize
}

/// The logarithm of a power of two.
#[track_caller]
pub fn log2(value: usize) -> usize {
    assert!(value.is_power_of_two(), "{value} is not a power of two");
    value.ilog2() as usize
}

/// Whether any of the bits is set.
pub fn any(bits: impl IntoIterator<Item = Sig>) -> Sig {
    bits.into_iter().fold(low(), |so_far, bit| so_far | bit)
}

/// Whether all of the bits are set.
pub fn all(bits: impl IntoIterator<Item = Sig>) -> Sig {
    bits.into_iter().fold(high(), |so_far, bit| so_far & bit)
}

/// `options[index]`. An index past the end gives one of the options.
#[track_caller]
pub fn pick<T: Bundle>(index: Sig, options: &[T]) -> T {
    if let [only] = options {
        return *only;
    }
    let top = bits_for(options.len() - 1) - 1;
    let (lower, upper) = options.split_at(1 << top);
    index.bit(top).mux(pick(index, upper), pick(index, lower))
}

/// The value of the first case whose condition holds, else `otherwise`.
#[track_caller]
pub fn first_of<T: Bundle>(cases: impl IntoIterator<Item = (Sig, T)>, otherwise: T) -> T {
    let cases: Vec<_> = cases.into_iter().collect();
    let mut chosen = otherwise;
    for (condition, value) in cases.into_iter().rev() {
        chosen = condition.mux(value, chosen);
    }
    chosen
}

/// The value of the one case whose condition holds, or zero if none does.
#[track_caller]
pub fn one_hot_mux<T: Bundle>(cases: impl IntoIterator<Item = (Sig, T)>) -> T {
    let either =
        |a: T, b: T| a.with_fields(a.fields().into_iter().zip(b.fields()).map(|(a, b)| a | b));
    cases
        .into_iter()
        .map(|(condition, value)| value.when(condition))
        .reduce(either)
        .expect("a case")
}

/// The sum of terms of one width, added as a tree.
#[track_caller]
pub fn sum(terms: impl IntoIterator<Item = Sig>) -> Sig {
    let mut terms: Vec<_> = terms.into_iter().collect();
    while terms.len() > 1 {
        terms = terms
            .chunks(2)
            .map(|pair| pair[1..].iter().fold(pair[0], |sum, &term| sum + term))
            .collect();
    }
    terms[0]
}
