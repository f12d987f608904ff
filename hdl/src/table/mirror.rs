//! A few bits of each row that one engine shows to another.

use crate::rtl::*;

/// A RAM whose reader sees a write of the same cycle.
#[derive(Clone, Copy)]
pub struct Mirror<T> {
    ram: Ram<T>,
    write: Wire<(Sig, (Sig, T))>,
}

impl<T: Bundle> Mirror<T> {
    /// `rows` values like `shape`.
    pub fn new(name: &str, shape: T, rows: usize) -> Self {
        let ram = Ram::new(name, shape, rows);
        let write = wire_like(name, (low(), (zero(log2(rows)), shape)));
        let (enable, (row, value)) = write.q;
        ram.write(enable, row, value);
        Mirror { ram, write }
    }

    /// Stores `value` in `row` at each `pulse`, and zero in each row that firmware has `renewed`.
    pub fn show(&self, pulse: Sig, row: Sig, value: T, renewed: (Sig, Sig)) {
        self.write
            .drive((pulse | renewed.0, (renewed.0.mux(renewed.1, row), value.when(!renewed.0))));
    }

    /// The value in `row`, from the cycle after `start` until the next.
    pub fn read(&self, (start, row): (Sig, Sig)) -> T {
        let (enable, (written, value)) = self.write.q;
        let forward = (enable & written.eq(row)).sampled("forward", start);
        forward.mux(value.sampled("forwarded", start), self.ram.read(start, row))
    }
}
