//! The named numbers of `tidewire_spec`, as nets.

use tidewire_spec::record::Code;

use super::logic::{any, first_of};
use super::signal::{Sig, lit};

/// A named number, at its own width.
#[track_caller]
pub fn code<C: Code>(value: C) -> Sig {
    lit(C::BITS, value.to_bits())
}

/// The named number of the first case whose condition holds, else `otherwise`.
#[track_caller]
pub fn first_code<C: Code>(cases: impl IntoIterator<Item = (Sig, C)>, otherwise: C) -> Sig {
    first_of(cases.into_iter().map(|(condition, value)| (condition, code(value))), code(otherwise))
}

impl Sig {
    /// Whether this holds `value`.
    #[track_caller]
    pub fn is<C: Code>(self, value: C) -> Sig {
        self.eq(code(value))
    }

    /// Whether this holds one of `values`.
    #[track_caller]
    pub fn is_one_of<C: Code>(self, values: &[C]) -> Sig {
        any(values.iter().map(|&value| self.is(value)))
    }
}
