//! Runs a small design under Verilator, for the unit tests beside each module.
#![allow(unsafe_code, reason = "the model is a C++ library that is loaded at run time")]

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use libloading::Library;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{Design, elaborate};

/// A design after reset, with its inputs zero. Storage that has no reset starts random.
pub struct Bench {
    /// Each port's place in the model, and its width.
    ports: BTreeMap<String, (*mut u8, usize)>,
    model: *mut c_void,
    eval: unsafe extern "C" fn(*mut c_void),
    /// Clock cycles since reset.
    pub cycle: u64,
    /// A seeded source of randomness, for stalls and test data.
    pub rng: SmallRng,
}

impl Bench {
    /// Elaborates, lints and compiles what `describe` builds. Equal designs are compiled once.
    pub fn new(describe: impl FnOnce()) -> Self {
        let design = elaborate("dut", describe);
        let mut places = vec![std::ptr::null_mut::<u8>(); design.ports.len()];
        // SAFETY: `compile` made this library, with these two functions, and it is never unloaded.
        // `create` fills one pointer for each port.
        let (model, eval) = unsafe {
            let library = Box::leak(Box::new(Library::new(compile(&design)).unwrap()));
            let create: unsafe extern "C" fn(*mut *mut u8) -> *mut c_void =
                *library.get(b"create").unwrap();
            (create(places.as_mut_ptr()), *library.get(b"eval").unwrap())
        };
        let ports = design.ports.iter().zip(places);
        let ports = ports.map(|(port, place)| (port.name.clone(), (place, port.width))).collect();
        let mut bench = Bench { ports, model, eval, cycle: 0, rng: SmallRng::seed_from_u64(1) };
        for port in design.ports.iter().filter(|port| port.direction == super::Direction::Input) {
            bench.set(&port.name, 0);
        }
        bench.set("rst", 1);
        (0..4).for_each(|_| bench.tick());
        bench.set("rst", 0);
        bench.cycle = 0;
        bench
    }

    fn port(&mut self, name: &str) -> (&mut [u8], usize) {
        let Some(&(place, width)) = self.ports.get(name) else {
            panic!("no port {name} among {:?}", self.ports.keys())
        };
        // SAFETY: the model keeps each port little-endian in at least this many bytes, and it
        // touches them only inside `eval`, which needs `self`.
        (unsafe { std::slice::from_raw_parts_mut(place, width.div_ceil(8)) }, width)
    }

    /// Drives an input with little-endian bytes, cut or zero-extended to its width.
    pub fn set_bytes(&mut self, name: &str, value: &[u8]) {
        let (bytes, width) = self.port(name);
        for (index, byte) in bytes.iter_mut().enumerate() {
            let mask = 0xff >> (8 * (index + 1)).saturating_sub(width);
            *byte = value.get(index).unwrap_or(&0) & mask;
        }
    }

    /// Drives an input.
    pub fn set(&mut self, name: &str, value: u64) {
        self.set_bytes(name, &value.to_le_bytes());
    }

    /// A port's little-endian bytes, as of the last [`Bench::settle`] or [`Bench::tick`].
    pub fn get_bytes(&mut self, name: &str) -> Vec<u8> {
        self.port(name).0.to_vec()
    }

    /// A port of up to 64 bits, as of the last [`Bench::settle`] or [`Bench::tick`].
    pub fn get(&mut self, name: &str) -> u64 {
        number(&self.get_bytes(name))
    }

    /// Lets outputs follow the inputs, without a clock edge.
    pub fn settle(&mut self) {
        // SAFETY: `model` came from the same library's `create`.
        unsafe { (self.eval)(self.model) }
    }

    /// One rising edge on the input `clock`.
    pub fn pulse(&mut self, clock: &str) {
        self.settle();
        self.set(clock, 1);
        self.settle();
        self.set(clock, 0);
    }

    /// One cycle of `clk`.
    pub fn tick(&mut self) {
        self.pulse("clk");
        self.cycle += 1;
    }

    /// One cycle of `clk`, in which `sources` and `sinks` work their streams.
    pub fn step(&mut self, sources: &mut [&mut Source], sinks: &mut [&mut Sink]) {
        sources.iter_mut().for_each(|source| source.drive(self));
        sinks.iter_mut().for_each(|sink| sink.drive(self));
        self.settle();
        sources.iter_mut().for_each(|source| source.sample(self));
        sinks.iter_mut().for_each(|sink| sink.sample(self));
        self.tick();
    }
}

fn number(bytes: &[u8]) -> u64 {
    assert!(bytes.len() <= 8, "too wide for a number");
    bytes.iter().rev().fold(0, |upper, &byte| upper << 8 | u64::from(byte))
}

/// One transfer on a stream: its fields by name. A stream of one net has the one field `""`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item(pub BTreeMap<String, Vec<u8>>);

impl Item {
    /// An item with these fields. A source leaves the others as they were.
    pub fn of<const N: usize>(fields: [(&str, u64); N]) -> Self {
        fields.iter().fold(Item::default(), |item, (name, n)| item.with(name, &n.to_le_bytes()))
    }

    /// Adds a field of any width.
    pub fn with(mut self, field: &str, bytes: &[u8]) -> Self {
        self.0.insert(field.into(), bytes.into());
        self
    }

    /// A field's little-endian bytes.
    pub fn bytes(&self, field: &str) -> &[u8] {
        self.0.get(field).unwrap_or_else(|| panic!("no field {field} in {self:?}"))
    }

    /// A field of up to 64 bits.
    pub fn get(&self, field: &str) -> u64 {
        number(self.bytes(field))
    }
}

/// Feeds a stream that `Stream::input` made.
pub struct Source {
    name: String,
    offered: bool,
    /// What is still to be sent.
    pub queue: VecDeque<Item>,
    /// The chance of a gap before each item.
    pub idle: f64,
}

impl Source {
    /// Works the ports that start with `name`.
    pub fn new(name: &str, idle: f64) -> Self {
        Source { name: name.into(), offered: false, queue: VecDeque::new(), idle }
    }

    fn drive(&mut self, bench: &mut Bench) {
        self.offered =
            !self.queue.is_empty() && (self.offered || !bench.rng.random_bool(self.idle));
        bench.set(&format!("{}_valid", self.name), self.offered.into());
        for (field, value) in self.queue.front().filter(|_| self.offered).iter().flat_map(|i| &i.0)
        {
            bench.set_bytes(format!("{}_{field}", self.name).trim_end_matches('_'), value);
        }
    }

    fn sample(&mut self, bench: &mut Bench) {
        if self.offered && bench.get(&format!("{}_ready", self.name)) == 1 {
            self.queue.pop_front();
            self.offered = false;
        }
    }
}

/// Drains a stream that `Stream::output` made, and checks that an offer holds until it is taken.
pub struct Sink {
    name: String,
    offered: Option<Item>,
    /// What has been received.
    pub items: Vec<Item>,
    /// The chance of refusing in each cycle.
    pub stall: f64,
}

impl Sink {
    /// Works the ports that start with `name`.
    pub fn new(name: &str, stall: f64) -> Self {
        Sink { name: name.into(), offered: None, items: vec![], stall }
    }

    fn drive(&mut self, bench: &mut Bench) {
        let ready = !bench.rng.random_bool(self.stall);
        bench.set(&format!("{}_ready", self.name), ready.into());
    }

    fn sample(&mut self, bench: &mut Bench) {
        let mut offer = (bench.get(&format!("{}_valid", self.name)) == 1).then(Item::default);
        if let Some(item) = &mut offer {
            let names: Vec<_> = bench.ports.keys().cloned().collect();
            for name in names {
                let rest = name.strip_prefix(&self.name);
                let field =
                    rest.and_then(|rest| rest.strip_prefix('_').or(rest.is_empty().then_some("")));
                if let Some(field) = field.filter(|field| !["valid", "ready"].contains(field)) {
                    item.0.insert(field.into(), bench.get_bytes(&name));
                }
            }
        }
        if let Some(earlier) = self.offered.take() {
            assert_eq!(
                offer,
                Some(earlier),
                "{} changed its offer in cycle {}",
                self.name,
                bench.cycle
            );
        }
        match bench.get(&format!("{}_ready", self.name)) {
            1 => self.items.extend(offer),
            _ => self.offered = offer,
        }
    }
}

fn run(command: &mut Command) -> String {
    let done =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; use ./x test"));
    assert!(done.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim().into()
}

/// The file `name` in a folder of its own under the build directory, which `make` creates once.
fn cached(key: impl Hash, name: &str, make: impl FnOnce(&Path, &Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let folder = env::current_exe().unwrap().with_file_name(format!("bench/{:x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let (product, partial) = (folder.join(name), folder.join("partial"));
    if !product.exists() {
        make(&folder, &partial);
        fs::rename(partial, &product).unwrap();
    }
    product
}

fn compile(design: &Design) -> PathBuf {
    let root = run(Command::new("verilator").args(["--getenv", "VERILATOR_ROOT"]));
    let compiler = |folder: &Path, product: &Path| {
        let mut command = Command::new(env::var("CXX").unwrap_or("c++".into()));
        command.current_dir(folder).args(["-std=c++17", "-O0", "-fPIC", "-w", "-o"]).arg(product);
        command.args([format!("-I{root}/include"), format!("-I{root}/include/vltstd")]);
        command
    };
    let header = cached(("header", &root), "runtime.h.gch", |folder, product| {
        fs::write(folder.join("runtime.h"), "#include <verilated.h>\n").unwrap();
        run(compiler(folder, product).args(["-x", "c++-header", "runtime.h"]));
    });
    let runtime = cached(("runtime", &root), "runtime.o", |folder, product| {
        let source = "#include <verilated.cpp>\n#include <verilated_threads.cpp>\n";
        fs::write(folder.join("runtime.cpp"), source).unwrap();
        run(compiler(folder, product).args(["-c", "runtime.cpp"]));
    });
    cached((&design.verilog, &root), "model.so", |folder, product| {
        fs::write(folder.join("dut.sv"), &design.verilog).unwrap();
        let flags =
            "--cc -Wall -Wno-DECLFILENAME --x-initial unique --Mdir . --top-module dut dut.sv";
        run(Command::new("verilator").current_dir(folder).args(flags.split(' ')));
        let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name());
        let files = files.map(|name| name.into_string().unwrap());
        let files = files.filter(|name| name.starts_with("Vdut") && name.ends_with(".cpp"));
        let includes: String = files.map(|name| format!("#include \"{name}\"\n")).collect();
        let places: String =
            design.ports.iter().map(|p| format!("*place++ = &m->{};\n", p.name)).collect();
        let source = format!(
            r#"{includes}
            extern "C" void* create(void** place) {{
                auto context = new VerilatedContext;
                context->threads(1);
                context->randReset(2);
                context->randSeed(1);
                auto m = new Vdut(context);
                {places}
                return m;
            }}
            extern "C" void eval(Vdut* m) {{ m->eval(); }}"#
        );
        fs::write(folder.join("model.cpp"), source).unwrap();
        let mut link = compiler(folder, product);
        link.arg("-include").arg(header.with_extension("")).args(["-shared", "model.cpp"]);
        run(link.arg(runtime).arg("-pthread"));
    })
}
