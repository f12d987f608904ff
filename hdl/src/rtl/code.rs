//! The named numbers of `tidewire_spec`, as nets.

use tidewire_spec::record::Code;

use super::logic::any;
use super::signal::{Sig, lit};

/// A named number, at its own width.
#[track_caller]
pub fn code<C: Code>(value: C) -> Sig {
    lit(C::BITS, value.to_bits())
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
