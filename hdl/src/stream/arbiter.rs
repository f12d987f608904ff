//! Merges streams, combinationally.
//!
//! A waiting offer can be displaced by another source's, so the consumer must be one that looks at
//! an item only as it takes it: a register slice, a queue or an engine.

use super::Stream;
use crate::rtl::*;

bundle! {
    /// An item, and where it came from.
    pub struct Granted<T> {
        /// One bit for each source, of which one is set.
        source: Sig,
        item: T,
    }
}

#[track_caller]
fn merge<T: Bundle>(sources: &[Stream<T>], grants: Vec<Sig>) -> Stream<Granted<T>> {
    let (last, others) = sources.split_last().expect("a source");
    let item = first_of(grants.iter().zip(others).map(|(&grant, s)| (grant, s.data)), last.data);
    let granted = Granted { source: cat(grants.iter().copied()), item };
    let out = Stream::new(any(sources.iter().map(|source| source.valid)), granted);
    for (source, grant) in sources.iter().zip(grants) {
        source.ready.drive(out.ready.q & grant);
    }
    out
}

/// Only the first of the bits that are set.
fn first_set(bits: &[Sig]) -> Vec<Sig> {
    (0..bits.len()).map(|index| bits[index] & !any(bits[..index].iter().copied())).collect()
}

/// The first source that has an item goes first.
#[track_caller]
pub fn by_priority<T: Bundle>(sources: &[Stream<T>]) -> Stream<Granted<T>> {
    merge(sources, first_set(&sources.iter().map(|source| source.valid).collect::<Vec<_>>()))
}

/// Sources take turns.
#[track_caller]
pub fn round_robin<T: Bundle>(sources: &[Stream<T>]) -> Stream<Granted<T>> {
    let count = sources.len();
    let after_last = reg("after_last", count);
    let valids = sources.iter().map(|source| source.valid);
    let preferred =
        valids.clone().enumerate().map(|(index, valid)| valid & after_last.q.bit(index));
    let winner = first_set(&preferred.chain(valids).collect::<Vec<_>>());
    let grants: Vec<_> = (0..count).map(|index| winner[index] | winner[count + index]).collect();
    let later = cat((0..count).map(|index| any(grants[..index].iter().copied())));
    let out = merge(sources, grants);
    after_last.load(out.fire(), later);
    out
}
