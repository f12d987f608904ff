//! Declares a record once, and makes each of its views from that.
//!
//! A record is a run of little-endian 32-bit words. [`records!`](crate::records) makes a plain
//! structure for software, its [`Layout`] for tools, and a twin in the module `signals` whose fields
//! are the gateware's nets.

use core::ops::Range;

/// A run of bits in a record.
#[derive(Debug)]
pub struct Field {
    /// Its name.
    pub name: &'static str,
    /// Its doc comment.
    pub doc: &'static str,
    /// Its lowest bit, counted from the start of the record.
    pub offset: usize,
    /// Its width in bits, up to 64.
    pub width: usize,
}

impl Field {
    /// The bits that it covers.
    pub const fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.width
    }

    /// The largest value that it holds.
    pub const fn max(&self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    /// Its value in `words`.
    #[inline(always)]
    pub fn read(&self, words: &[u32]) -> u64 {
        let (word, shift) = (self.offset / 32, self.offset % 32);
        let upper = if shift + self.width > 32 { words[word + 1] } else { 0 };
        (u64::from(upper) << 32 | u64::from(words[word])) >> shift & self.max()
    }

    /// Stores `value`, cut to the field's width, in `words`, where the field is still zero.
    #[inline(always)]
    pub fn write(&self, words: &mut [u32], value: u64) {
        let (word, shift) = (self.offset / 32, self.offset % 32);
        let placed = (value & self.max()) << shift;
        words[word] |= placed as u32;
        if shift + self.width > 32 {
            words[word + 1] |= (placed >> 32) as u32;
        }
    }
}

/// Where a record's fields lie.
#[derive(Debug)]
pub struct Layout {
    /// The record's name.
    pub name: &'static str,
    /// Its doc comment.
    pub doc: &'static str,
    /// Its size in 32-bit words.
    pub words: usize,
    /// Its fields, lowest first.
    pub fields: &'static [Field],
}

impl Layout {
    /// Whether the fields are in order, apart, inside the record, and each within two words.
    pub const fn is_sound(&self) -> bool {
        let (mut index, mut end) = (0, 0);
        while index < self.fields.len() {
            let field = &self.fields[index];
            if field.offset < end || field.offset % 32 + field.width > 64 {
                return false;
            }
            (index, end) = (index + 1, field.offset + field.width);
        }
        end <= 32 * self.words
    }
}

/// The software view of a record.
pub trait Record: Copy {
    /// Its image in memory: an array of words.
    type Words: Copy + Default + AsRef<[u32]> + AsMut<[u32]>;
    /// Where its fields lie.
    const LAYOUT: Layout;
    /// Its size in bytes.
    const BYTES: usize = 4 * Self::LAYOUT.words;

    /// Packs the fields. Each is cut to its width.
    fn to_words(&self) -> Self::Words;
    /// Unpacks the fields.
    fn from_words(words: &Self::Words) -> Self;

    /// Unpacks the fields from the words that `word` returns for 0, 1, 2 and so on.
    #[inline]
    fn from_fn(mut word: impl FnMut(usize) -> u32) -> Self {
        let mut words = Self::Words::default();
        words.as_mut().iter_mut().enumerate().for_each(|(index, slot)| *slot = word(index));
        Self::from_words(&words)
    }

    /// Its image as bytes, lowest first. `N` must be its size.
    fn to_le_bytes<const N: usize>(&self) -> [u8; N] {
        const { assert!(N == Self::BYTES) };
        let words = self.to_words();
        core::array::from_fn(|at| words.as_ref()[at / 4].to_le_bytes()[at % 4])
    }

    /// Unpacks the fields from such an image.
    fn from_le_bytes<const N: usize>(bytes: &[u8; N]) -> Self {
        const { assert!(N == Self::BYTES) };
        Self::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word]))
    }
}

/// The view of a record in which every field is an `S`.
pub trait Fields<S>: Sized {
    /// The software view.
    type Record: Record;

    /// Makes each field in turn.
    fn from_fields(make: impl FnMut(&Field) -> S) -> Self;
    /// Replaces each field in turn.
    fn map_fields(self, change: impl FnMut(&Field, S) -> S) -> Self;
}

/// A type that a field can have in software.
pub trait Bits: Copy {
    /// The value as a number.
    fn to_bits(self) -> u64;
    /// The value that a number stands for.
    fn from_bits(bits: u64) -> Self;
}

impl Bits for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }
    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

macro_rules! number_bits {
    ($($number:ty),*) => {$(
        impl Bits for $number {
            fn to_bits(self) -> u64 {
                self.into()
            }
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}
number_bits!(u8, u16, u32, u64);

/// A set of named numbers.
pub trait Code: Bits + 'static {
    /// The width of a number.
    const BITS: usize;
    /// Each value, with its name and doc comment.
    const ALL: &[(Self, &str, &str)];
}

/// Declares enumerations that fields can hold. A number with no name reads as the first variant.
#[macro_export]
macro_rules! codes {
    ($(
        $(#[doc = $doc:literal])*
        $name:ident: $bits:literal bits {
            $(#[doc = $first_doc:literal])* $first:ident = $first_value:literal,
            $($(#[doc = $variant_doc:literal])* $variant:ident = $value:literal,)*
        }
    )*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $(#[doc = $first_doc])* #[default] $first = $first_value,
            $($(#[doc = $variant_doc])* $variant = $value,)*
        }

        impl $crate::record::Bits for $name {
            fn to_bits(self) -> u64 {
                self as u64
            }
            fn from_bits(bits: u64) -> Self {
                match bits {
                    $($value => Self::$variant,)*
                    _ => Self::$first,
                }
            }
        }

        impl $crate::record::Code for $name {
            const BITS: usize = $bits;
            const ALL: &[(Self, &str, &str)] = &[
                (Self::$first, stringify!($first), concat!($($first_doc),*)),
                $((Self::$variant, stringify!($variant), concat!($($variant_doc),*)),)*
            ];
        }
    )*};
}

/// Declares a module's records. Each field gives its type in software and its range of bits.
#[macro_export]
macro_rules! records {
    ($(
        $(#[doc = $doc:literal])*
        $name:ident: $words:literal words {$(
            $(#[doc = $field_doc:literal])*
            $field:ident: $type:ty = $start:literal..$end:literal,
        )*}
    )*) => {
        $(
            $(#[doc = $doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name {
                $($(#[doc = $field_doc])* pub $field: $type,)*
            }

            impl $crate::record::Record for $name {
                type Words = [u32; $words];
                const LAYOUT: $crate::record::Layout = $crate::record::Layout {
                    name: stringify!($name),
                    doc: concat!($($doc, "\n"),*),
                    words: $words,
                    fields: &[$($crate::record::Field {
                        name: stringify!($field),
                        doc: concat!($($field_doc),*),
                        offset: $start,
                        width: $end - $start,
                    }),*],
                };

                #[inline]
                fn to_words(&self) -> Self::Words {
                    let mut words = [0; $words];
                    $($crate::record::Field { name: "", doc: "", offset: $start, width: $end - $start }
                        .write(&mut words, $crate::record::Bits::to_bits(self.$field));)*
                    words
                }

                #[inline]
                fn from_words(words: &Self::Words) -> Self {
                    Self {$($field: $crate::record::Bits::from_bits(
                        $crate::record::Field { name: "", doc: "", offset: $start, width: $end - $start }
                            .read(words),
                    ),)*}
                }
            }

            const _: () = assert!(<$name as $crate::record::Record>::LAYOUT.is_sound());
        )*

        /// The layout of every record in this module.
        pub const LAYOUTS: &[$crate::record::Layout] =
            &[$(<$name as $crate::record::Record>::LAYOUT),*];

        /// The gateware's view of these records.
        pub mod signals {$(
            $(#[doc = $doc])*
            #[derive(Clone, Copy)]
            pub struct $name<S> {
                $($(#[doc = $field_doc])* pub $field: S,)*
            }

            impl<S> $crate::record::Fields<S> for $name<S> {
                type Record = super::$name;

                fn from_fields(mut make: impl FnMut(&$crate::record::Field) -> S) -> Self {
                    let [$($field),*] = <super::$name as $crate::record::Record>::LAYOUT.fields
                    else { unreachable!() };
                    Self { $($field: make($field),)* }
                }

                fn map_fields(self, mut change: impl FnMut(&$crate::record::Field, S) -> S) -> Self {
                    let [$($field),*] = <super::$name as $crate::record::Record>::LAYOUT.fields
                    else { unreachable!() };
                    Self { $($field: change($field, self.$field),)* }
                }
            }
        )*}
    };
}
