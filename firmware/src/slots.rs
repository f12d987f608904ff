//! Hands out the rows of a table, and numbers each use of a row so that a stale name fails.

/// Stands for "none" in a link.
const END: u16 = u16::MAX - 1;
/// Stands in the link of a slot that is in use.
const IN_USE: u16 = u16::MAX;

/// What is kept for one row. Any value will do to start with.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Slot {
    next: u16,
    uses: u16,
}

/// Rows come into use in order, as the gateware demands, and are then reused oldest first.
pub struct Slots<'a> {
    slots: &'a mut [Slot],
    /// The rows from here on have never been used.
    fresh: usize,
    oldest: u16,
    newest: u16,
}

impl<'a> Slots<'a> {
    /// All free.
    pub fn new(slots: &'a mut [Slot]) -> Self {
        Slots { slots, fresh: 0, oldest: END, newest: END }
    }

    /// Takes a row.
    pub fn take(&mut self) -> Option<usize> {
        if let Some(slot) = self.slots.get_mut(self.fresh) {
            *slot = Slot { next: IN_USE, uses: 0 };
            self.fresh += 1;
            return Some(self.fresh - 1);
        }
        let row = usize::from(self.oldest);
        let slot = self.slots.get_mut(row)?;
        self.oldest = slot.next;
        *slot = Slot { next: IN_USE, uses: slot.uses.wrapping_add(1) };
        Some(row)
    }

    /// Whether `take` would succeed.
    pub fn has_free(&self) -> bool {
        self.fresh < self.slots.len() || self.oldest != END
    }

    /// Gives back a row that is in use.
    pub fn give(&mut self, row: usize) {
        self.slots[row].next = END;
        match self.oldest {
            END => self.oldest = row as u16,
            _ => self.slots[usize::from(self.newest)].next = row as u16,
        }
        self.newest = row as u16;
    }

    /// If `row` is in use, how often it has been used before.
    pub fn uses(&self, row: usize) -> Option<u16> {
        self.slots[..self.fresh].get(row).filter(|slot| slot.next == IN_USE).map(|slot| slot.uses)
    }

    /// One more than the highest row ever used.
    pub fn high_water(&self) -> usize {
        self.fresh
    }
}

/// Mixes the bits of `value` (Marsaglia's xorshift, with an addition to make it nonlinear).
pub fn scramble(mut value: u32) -> u32 {
    for _ in 0..2 {
        value = value.wrapping_add(0x9e37_79b9);
        value ^= value << 13;
        value ^= value >> 17;
        value ^= value << 5;
    }
    value
}

/// The `nth` of all 4,096 numbers of 12 bits, in an order that `secret` chooses.
pub fn permute(nth: u16, secret: u32) -> u16 {
    let (mut left, mut right) = (nth >> 6 & 63, nth & 63);
    for round in 0..3 {
        (left, right) =
            (right, left ^ (scramble(secret ^ u32::from(right) << 8 ^ round << 20) >> 26) as u16);
    }
    left << 6 | right
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn rows_come_in_order_and_then_oldest_first() {
        let mut memory = [Slot { next: IN_USE, uses: 9 }; 3];
        let mut slots = Slots::new(&mut memory);
        assert_eq!((slots.take(), slots.take(), slots.uses(2)), (Some(0), Some(1), None));
        slots.give(1);
        slots.give(0);
        assert_eq!([(); 4].map(|()| slots.take()), [Some(2), Some(1), Some(0), None]);
        assert_eq!([0, 1, 2, 3].map(|row| slots.uses(row)), [Some(1), Some(1), Some(0), None]);
    }

    #[test]
    fn each_secret_orders_all_values_differently() {
        let order = |secret| (0..4096).map(|nth| permute(nth, secret)).collect::<Vec<_>>();
        assert_eq!(BTreeSet::from_iter(order(7)), (0..4096).collect());
        assert!(order(7).iter().zip(order(8)).filter(|(a, b)| **a == *b).count() < 40);
    }
}
