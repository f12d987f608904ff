//! A bit for each row, which is read and written in the same cycle.

use crate::rtl::*;

/// Yosys cannot map a deeper LUT RAM with one address for UltraScale+.
const BANK_ROWS: usize = 256;

/// The bits, all undefined.
pub struct Flags(Vec<Ram>);

impl Flags {
    /// `rows` of them.
    pub fn new(name: &str, rows: usize) -> Self {
        Flags(
            (0..rows.div_ceil(BANK_ROWS))
                .map(|_| Ram::new(name, low(), rows.min(BANK_ROWS)))
                .collect(),
        )
    }

    /// The bit of `row`, at once.
    pub fn read(&self, row: Sig) -> Sig {
        let bits = self.0[0].address_bits();
        match &self.0.iter().map(|bank| bank.read_now(row.low(bits))).collect::<Vec<_>>()[..] {
            &[only] => only,
            banks => pick(row.above(bits), banks),
        }
    }

    /// Stores `value` in `row` at each `pulse`.
    pub fn write(&self, pulse: Sig, row: Sig, value: Sig) {
        for (number, bank) in self.0.iter().enumerate() {
            let bits = bank.address_bits();
            let pulse = if self.0.len() == 1 { pulse } else { pulse & row.above(bits).eq(number) };
            bank.write(pulse, row.low(bits), value);
        }
    }
}
