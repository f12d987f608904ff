use rand::Rng;

use super::bench::Bench;
use super::*;

/// The expressions that mean one thing in Rust and another in plain Verilog.
#[test]
fn arithmetic_wraps_at_its_own_width() {
    type Case = (fn(Sig, Sig) -> Sig, fn(u8, u8) -> u64);
    let cases: [Case; 10] = [
        (|a, b| (a + b).gt(100), |a, b| (a.wrapping_add(b) > 100).into()),
        (|a, _| (a + 1).eq(0), |a, _| (a == 255).into()),
        (|a, _| (!a).eq(0), |a, _| (a == 255).into()),
        (|a, _| (a + 200) >> 1, |a, _| (a.wrapping_add(200) >> 1).into()),
        (|a, _| (a & 3).eq(2), |a, _| (a & 3 == 2).into()),
        (|a, b| a.plus(!b.bit(0)), |a, b| a.wrapping_add(!b & 1).into()),
        (|a, b| (a - b).zext(16) + 1, |a, b| u64::from(a.wrapping_sub(b)) + 1),
        (|a, b| a.shift_left(b.low(3)).sext(16), |a, b| ((a << (b & 7)) as i8 as u16).into()),
        (|a, b| cat([a, b]).bits(4..12), |a, b| (a >> 4 | b << 4).into()),
        (|a, b| pick(b.low(2), &a.chunks(2)), |a, b| (a >> (2 * (b & 3)) & 3).into()),
    ];
    let mut bench = Bench::new(|| {
        let (a, b) = (input("a", 8), input("b", 8));
        for (index, (hardware, _)) in cases.iter().enumerate() {
            let result = module("outer", || module("inner", || hardware(a, b)));
            output(&format!("y{index}"), result);
        }
    });
    for round in 0..2000 {
        let (a, b): (u8, u8) = (round as u8, bench.rng.random());
        bench.set("a", a.into());
        bench.set("b", b.into());
        bench.settle();
        for (index, (_, software)) in cases.iter().enumerate() {
            assert_eq!(bench.get(&format!("y{index}")), software(a, b), "case {index}: {a}, {b}");
        }
    }
}

#[test]
fn ram_writes_single_lanes_and_holds_its_output() {
    let mut bench = Bench::new(|| {
        let ram = Ram::new("table", zero(16), 4).holding([0x1122, 0x3344]);
        let address = input("address", 2);
        ram.write(input("lanes", 2), address, input("data", 16));
        output("word", ram.read(input("read", 1), address));
    });
    for (lanes, read, address, word) in [(2, 1, 1, 0x3344), (0, 1, 1, 0xaa44), (0, 0, 0, 0xaa44)] {
        for (port, value) in
            [("lanes", lanes), ("read", read), ("address", address), ("data", 0xaabb)]
        {
            bench.set(port, value);
        }
        bench.tick();
        assert_eq!(bench.get("word"), word);
    }
}

#[test]
#[should_panic(expected = "expected a width of 8 bits, found 9")]
fn widths_must_match() {
    elaborate("dut", || output("y", input("a", 8) + input("b", 9)));
}

#[test]
#[should_panic(expected = "never driven")]
fn wires_must_be_driven() {
    elaborate("dut", || output("y", wire("open", 1).q));
}

#[test]
#[should_panic(expected = "combinational loop")]
fn loops_across_modules_are_refused() {
    elaborate("dut", || {
        let back = wire("back", 1);
        back.drive(module("inverter", || !back.q));
        output("y", back.q);
    });
}
