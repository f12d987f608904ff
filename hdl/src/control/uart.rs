//! A UART: eight data bits, no parity, one stop bit.

use crate::rtl::*;
use crate::stream::Stream;

/// Pulses once in `cycles`, and starts again from `first` cycles while `restart` is high.
fn bit_clock(cycles: usize, first: usize, restart: Sig) -> Sig {
    let left = reg("cycles_left", bits_for(cycles));
    let width = left.q.width();
    left.next(first_of(
        [(restart, lit(width, first - 1)), (left.q.is_zero(), lit(width, cycles - 1))],
        left.q - 1,
    ));
    left.q.is_zero() & !restart
}

/// Sends `bytes`, and returns the line.
pub fn transmitter(cycles_per_bit: usize, bytes: Stream<Sig>) -> Sig {
    module("uart_transmitter", || {
        // The bits still to go, under a one that marks their end.
        let bits = reg("bits", 11);
        let idle = bits.q.above(1).is_zero();
        bits.load(bit_clock(cycles_per_bit, cycles_per_bit, idle), bits.q >> 1);
        bits.load(bytes.take(idle), cat([low(), bytes.data, ones(2)]));
        !flag("space", !idle & !bits.q.bit(0), high())
    })
}

/// Returns a pulse for each byte that arrives with its stop bit, and the last such byte.
pub fn receiver(cycles_per_bit: usize, line: Sig) -> (Sig, Sig) {
    module("uart_receiver", || {
        let line = line.delayed("line").delayed("line");
        let (active, bits) = (reg("active", 1), reg("bits", 9));
        let sample = bit_clock(cycles_per_bit, cycles_per_bit / 2, !active.q);
        // The start bit pushes out the ones that were there, and so marks the end.
        let (whole, glitch) = (!bits.q.bit(0), bits.q.all() & line);
        bits.load(sample, cat([bits.q.above(1), line]));
        bits.load(!active.q, ones(9));
        active.next(active.q.mux(!(sample & (whole | glitch)), !line & line.delayed("was_high")));
        let arrived = sample & whole & line;
        (arrived, bits.q.above(1).sampled("byte", arrived))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtl::bench::{Bench, Item, Source};

    #[test]
    fn bytes_go_out_lowest_bit_first_and_come_back() {
        let mut bench = Bench::new(|| {
            let line = transmitter(10, Stream::input("s", zero(8)));
            let (arrived, byte) = receiver(10, line);
            output("line", line);
            output("arrived", flag("arrived", arrived, high()));
            output("value", byte);
        });
        let mut source = Source::new("s", 0.0);
        source.queue.extend([0x53, 0x00, 0xff].map(|byte| Item::of([("", byte)])));
        let (mut line, mut bytes) = (vec![], vec![]);
        for _ in 0..330 {
            bench.step(&mut [&mut source], &mut []);
            line.push(bench.get("line"));
            if bench.get("arrived") == 1 {
                bytes.push(bench.get("value"));
            }
        }
        let first: Vec<_> = line.into_iter().skip(5).step_by(10).take(10).collect();
        assert_eq!(first, [0, 1, 1, 0, 0, 1, 0, 1, 0, 1]);
        assert_eq!(bytes, [0x53, 0x00, 0xff]);
    }
}
