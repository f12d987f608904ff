//! One Verilated card, with its ports as numbers and bytes.
#![allow(unsafe_code, reason = "the model is C++")]

use std::ffi::{c_int, c_void};
use std::io;
use std::path::Path;
use std::ptr::null_mut;

use tidewire_spec::Profile;
use tidewire_spec::registers::RESET_VECTOR;
use verilated::vcd::Vcd;

/// What `shim.cpp` exports.
#[repr(C)]
struct Functions {
    create: unsafe extern "C" fn(c_int, *mut *mut u8, *mut *mut u8) -> *mut c_void,
    eval: unsafe extern "C" fn(*mut c_void),
    trace: unsafe extern "C" fn(*mut c_void, *mut c_void),
    destroy: unsafe extern "C" fn(*mut c_void),
}

struct Built {
    profile: &'static str,
    /// Each port's name and width, in the order in which `create` lists them.
    ports: &'static [(&'static str, usize)],
    functions: *const Functions,
}

const BUILT: &[Built] = include!(concat!(env!("OUT_DIR"), "/models.rs"));

/// Names one of a model's ports.
#[derive(Clone, Copy)]
pub struct Port(usize);

pub struct Model {
    built: &'static Built,
    functions: &'static Functions,
    model: *mut c_void,
    /// Each port's place, and its length in bytes.
    places: Vec<(*mut u8, usize)>,
    vcd: Option<Vcd>,
}

impl Model {
    /// The model of `profile`, if it has been built, with its inputs zero and `firmware` in its RAM.
    pub fn new(profile: &Profile, firmware: &[u8], seed: u32) -> Option<Model> {
        let built = BUILT
            .iter()
            .find(|built| built.profile == profile.name && Profile::ALL.contains(profile))?;
        assert!(
            RESET_VECTOR + firmware.len() <= profile.firmware_bytes,
            "the firmware does not fit"
        );
        let (mut places, mut ram) = (vec![null_mut(); built.ports.len()], null_mut());
        // SAFETY: `build.rs` made the table and the functions from one design. `create` fills a
        // pointer for each port, and one to the RAM, which has `firmware_bytes`.
        let (functions, model) = unsafe {
            let functions = &*built.functions;
            let model = (functions.create)((seed >> 1 | 1) as c_int, places.as_mut_ptr(), &mut ram);
            ram.add(RESET_VECTOR).copy_from_nonoverlapping(firmware.as_ptr(), firmware.len());
            (functions, model)
        };
        // Verilator keeps a port in 1, 2, 4 or 8 bytes, or else in words of 4.
        let length = |width: usize| {
            if width <= 64 { width.div_ceil(8).next_power_of_two() } else { 4 * width.div_ceil(32) }
        };
        let places = places
            .into_iter()
            .zip(built.ports)
            .map(|(place, &(_, width))| (place, length(width)))
            .collect();
        let mut model = Model { built, functions, model, places, vcd: None };
        (0..built.ports.len()).for_each(|port| model.bytes_mut(Port(port)).fill(0));
        Some(model)
    }

    /// The ports whose names are `prefix` and then each of `names`.
    pub fn ports<const N: usize>(&self, prefix: &str, names: [&str; N]) -> [Port; N] {
        names.map(|name| {
            let found = self
                .built
                .ports
                .iter()
                .position(|(port, _)| port.strip_prefix(prefix) == Some(name));
            Port(found.unwrap_or_else(|| panic!("the card has no port {prefix}{name}")))
        })
    }

    pub fn bytes(&self, port: Port) -> &[u8] {
        let (place, length) = self.places[port.0];
        // SAFETY: the model owns these bytes, and changes them only in `eval`, which needs `&mut self`.
        unsafe { std::slice::from_raw_parts(place, length) }
    }

    pub fn bytes_mut(&mut self, port: Port) -> &mut [u8] {
        let (place, length) = self.places[port.0];
        // SAFETY: as in `bytes`.
        unsafe { std::slice::from_raw_parts_mut(place, length) }
    }

    /// A port of at most 64 bits.
    pub fn get(&self, port: Port) -> u64 {
        self.bytes(port).iter().rev().fold(0, |upper, &byte| upper << 8 | u64::from(byte))
    }

    pub fn is_high(&self, port: Port) -> bool {
        self.bytes(port)[0] != 0
    }

    pub fn set(&mut self, port: Port, value: u64) {
        self.bytes_mut(port)
            .iter_mut()
            .zip(value.to_le_bytes())
            .for_each(|(byte, new)| *byte = new);
    }

    pub fn set_bit(&mut self, port: Port, value: bool) {
        self.bytes_mut(port)[0] = value.into();
    }

    /// Lets the logic follow its inputs, and records the result at `time_ns`.
    pub fn eval(&mut self, time_ns: u64) {
        // SAFETY: `model` came from the same table's `create`.
        unsafe { (self.functions.eval)(self.model) };
        if let Some(vcd) = &mut self.vcd {
            vcd.dump(time_ns);
        }
    }

    /// Records every named net from now on.
    pub fn trace(&mut self, path: &Path) -> io::Result<()> {
        // `verilated` does not say why it cannot open a file.
        std::fs::File::create(path)?;
        let vcd = self.vcd.insert(Vcd::default());
        // SAFETY: both are alive, and `drop` ends the trace before the model.
        unsafe { (self.functions.trace)(self.model, vcd.0.cast()) };
        vcd.open(path)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.vcd = None;
        // SAFETY: nothing uses the model after this.
        unsafe { (self.functions.destroy)(self.model) }
    }
}
