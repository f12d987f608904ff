//! Registers and RAM.

use super::bundle::Bundle;
use super::logic::bits_for;
use super::netlist::{Memory, Op, WritePort, add, domain, with};
use super::signal::{Operand, Sig, high, zero};

/// Flip-flops. They keep their value until a load is enabled.
#[derive(Clone, Copy)]
pub struct Reg<T = Sig> {
    /// The stored value.
    pub q: T,
}

#[track_caller]
fn register<T: Bundle>(name: &str, value: T, has_reset: bool) -> Reg<T> {
    let mut nets = vec![];
    for field in value.fields() {
        assert!(!has_reset || field.constant().is_some(), "a reset value must be constant");
        let reset = has_reset.then_some(field);
        nets.push(add(Op::Register { domain: domain(), reset, loads: vec![] }, field.width()));
    }
    Reg { q: value.with_fields(nets).named(name) }
}

/// A register of `width` bits that resets to zero.
#[track_caller]
pub fn reg(name: &str, width: usize) -> Reg {
    register(name, zero(width), true)
}

/// A register that resets to the constant `value`.
#[track_caller]
pub fn reg_reset<T: Bundle>(name: &str, value: T) -> Reg<T> {
    register(name, value, true)
}

/// A register with the fields and widths of `shape`, and no reset.
#[track_caller]
pub fn reg_like<T: Bundle>(name: &str, shape: T) -> Reg<T> {
    register(name, shape, false)
}

impl<T: Bundle> Reg<T> {
    /// Stores `value` at each clock edge at which `enable` is high. A later call wins.
    #[track_caller]
    pub fn load(self, enable: Sig, value: T) {
        let enable = enable.sized(1);
        for (register, value) in self.q.fields().into_iter().zip(value.fields()) {
            let value = value.sized(register.width());
            if !enable.is_always_zero() {
                with(|netlist| {
                    if let Op::Register { loads, .. } = &mut netlist.nets[register.0].op {
                        loads.push((enable, value));
                    }
                });
            }
        }
    }

    /// Stores `value` at every clock edge.
    #[track_caller]
    pub fn next(self, value: T) {
        self.load(high(), value);
    }

    /// Stores zero at each clock edge at which `enable` is high. A later call wins.
    #[track_caller]
    pub fn clear(self, enable: Sig) {
        self.load(enable, self.q.zeroed());
    }
}

/// A bit that `set` raises and `clear` lowers. If both come at once, `set` wins.
#[track_caller]
pub fn flag(name: &str, set: Sig, clear: Sig) -> Sig {
    let flag = reg(name, 1);
    flag.next(set | (flag.q & !clear));
    flag.q
}

/// Counts the cycles in which `step` is high, wrapping.
#[track_caller]
pub fn counter(name: &str, width: usize, step: Sig) -> Sig {
    let count = reg(name, width);
    count.load(step, count.q + (width > 0));
    count.q
}

/// Counts `up` less `down`, wrapping.
#[track_caller]
pub fn up_down(name: &str, width: usize, up: Sig, down: Sig) -> Sig {
    let count = reg(name, width);
    count.load(up ^ down, count.q + (down.fill(width) | 1));
    count.q
}

/// RAM with one write port and any number of read ports.
///
/// It starts undefined, unless given contents. A clocked read of the address that is being written
/// is undefined too, which spares synthesis a bypass; in simulation it returns the old word.
#[derive(Clone, Copy)]
pub struct Ram<T = Sig> {
    id: usize,
    shape: T,
}

impl<T: Bundle> Ram<T> {
    /// `depth` words with the fields and widths of `shape`.
    pub fn new(name: &str, shape: T, depth: usize) -> Self {
        let width = shape.pack().width();
        with(|netlist| {
            let (name, scope) = (name.into(), netlist.scope);
            let (style, contents, write) = (None, vec![], None);
            netlist.memories.push(Memory { name, scope, width, depth, style, contents, write });
            Ram { id: netlist.memories.len() - 1, shape }
        })
    }

    /// Starts with `words`, and zeros after them.
    pub fn holding(self, words: impl IntoIterator<Item = u64>) -> Self {
        with(|netlist| {
            let memory = &mut netlist.memories[self.id];
            memory.contents = words.into_iter().collect();
            assert!(memory.contents.len() <= memory.depth, "{} is too small", memory.name);
            memory.contents.resize(memory.depth, 0);
        });
        self
    }

    /// Makes synthesis use block RAM, however small this is.
    pub fn in_block_ram(self) -> Self {
        with(|netlist| netlist.memories[self.id].style = Some("block"));
        self
    }

    /// Makes synthesis use LUT RAM, which spares a block.
    pub fn in_lut_ram(self) -> Self {
        with(|netlist| netlist.memories[self.id].style = Some("distributed"));
        self
    }

    /// The width of an address.
    pub fn address_bits(self) -> usize {
        bits_for(with(|netlist| netlist.memories[self.id].depth) - 1).max(1)
    }

    /// The write port. `lanes` is one enable, or one for each equal part of the word.
    #[track_caller]
    pub fn write(self, lanes: Sig, address: Sig, value: T) {
        let (address, data) = (address.sized(self.address_bits()), value.pack());
        for (field, shape) in value.fields().into_iter().zip(self.shape.fields()) {
            field.sized(shape.width());
        }
        assert!(data.width() % lanes.width() == 0, "the lanes must divide the word");
        let parts = data.chunks((data.width() / lanes.width()).max(1));
        let lanes = lanes.chunks(1).into_iter().zip(parts).collect();
        let port = WritePort { clock: domain().clock, address, lanes };
        let earlier = with(|netlist| netlist.memories[self.id].write.replace(port));
        assert!(earlier.is_none(), "a RAM has one write port");
    }

    /// A read port. The word arrives one cycle after `enable`, and stays until the next.
    #[track_caller]
    pub fn read(self, enable: Sig, address: Sig) -> T {
        self.port(address, Some(enable.sized(1)))
    }

    /// A combinational read port, which only LUT RAM has.
    #[track_caller]
    pub fn read_now(self, address: Sig) -> T {
        self.port(address, None)
    }

    #[track_caller]
    fn port(self, address: Sig, enable: Option<Sig>) -> T {
        let address = address.sized(self.address_bits());
        let clocked = enable.map(|enable| (domain(), enable));
        let (name, scope, width) = with(|netlist| {
            let memory = &netlist.memories[self.id];
            (format!("{}_out", memory.name), memory.scope, memory.width)
        });
        let word = add(Op::Read { ram: self.id, address, clocked }, width).named(&name);
        with(|netlist| netlist.nets[word.0].scope = scope);
        self.shape.unpack(word)
    }
}
