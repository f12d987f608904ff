//! The graph that a description builds: nets, the modules that hold them, and storage.

use std::cell::RefCell;
use std::panic::Location;

use num_bigint::BigUint;
use rust_hdl_core::ast::{VerilogOp, VerilogOpUnary};

use super::signal::Sig;

pub(super) type ScopeId = usize;
pub(super) const TOP: ScopeId = 0;

/// What drives a net.
#[derive(Clone)]
pub(super) enum Op {
    Const(BigUint),
    Input,
    /// Declared now and driven later, which is how feedback is written.
    Wire(Option<Sig>),
    Unary(VerilogOpUnary, Sig),
    Binary(Sig, VerilogOp, Sig),
    Mux {
        select: Sig,
        high: Sig,
        low: Sig,
    },
    Slice {
        of: Sig,
        offset: usize,
    },
    /// Least significant part first.
    Concat(Vec<Sig>),
    /// The last enabled load wins.
    Register {
        domain: Domain,
        reset: Option<Sig>,
        loads: Vec<(Sig, Sig)>,
    },
    /// A read without a clock is combinational.
    Read {
        ram: usize,
        address: Sig,
        clocked: Option<(Domain, Sig)>,
    },
}

pub(super) struct Net {
    pub op: Op,
    pub width: usize,
    pub scope: ScopeId,
    pub name: Option<String>,
    pub origin: &'static Location<'static>,
}

#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub clock: Sig,
    pub reset: Sig,
}

pub(super) struct Scope {
    pub name: String,
    pub parent: ScopeId,
}

pub(super) struct Memory {
    pub name: String,
    pub scope: ScopeId,
    pub width: usize,
    pub depth: usize,
    pub style: Option<&'static str>,
    pub contents: Vec<u64>,
    pub write: Option<WritePort>,
}

pub(super) struct WritePort {
    pub clock: Sig,
    pub address: Sig,
    /// The enable and data of each equal part of the word.
    pub lanes: Vec<(Sig, Sig)>,
}

#[derive(Default)]
pub(super) struct Netlist {
    pub nets: Vec<Net>,
    pub scopes: Vec<Scope>,
    pub memories: Vec<Memory>,
    pub outputs: Vec<(String, Sig)>,
    pub scope: ScopeId,
    pub domain: Option<Domain>,
}

thread_local! {
    static NETLIST: RefCell<Netlist> = RefCell::default();
}

pub(super) fn with<R>(action: impl FnOnce(&mut Netlist) -> R) -> R {
    NETLIST.with_borrow_mut(action)
}

/// Runs `describe` on an empty netlist, in the domain of the inputs `clk` and `rst`.
pub(super) fn build(name: &str, describe: impl FnOnce()) -> Netlist {
    let top = Scope { name: name.into(), parent: TOP };
    NETLIST.set(Netlist { scopes: vec![top], ..Netlist::default() });
    clock_domain(input("clk", 1), input("rst", 1), describe);
    NETLIST.take()
}

#[track_caller]
pub(super) fn add(op: Op, width: usize) -> Sig {
    let op = if width == 0 { Op::Const(BigUint::ZERO) } else { op };
    let origin = Location::caller();
    with(|netlist| {
        assert!(!netlist.scopes.is_empty(), "hardware can be built only inside `elaborate`");
        netlist.nets.push(Net { op, width, scope: netlist.scope, name: None, origin });
        Sig(netlist.nets.len() - 1)
    })
}

pub(super) fn domain() -> Domain {
    with(|netlist| netlist.domain).expect("hardware can be built only inside `elaborate`")
}

/// Puts the logic that `describe` builds in a Verilog module of its own.
pub fn module<R>(name: &str, describe: impl FnOnce() -> R) -> R {
    let parent = with(|netlist| {
        netlist.scopes.push(Scope { name: name.into(), parent: netlist.scope });
        std::mem::replace(&mut netlist.scope, netlist.scopes.len() - 1)
    });
    let result = describe();
    with(|netlist| netlist.scope = parent);
    result
}

/// Clocks the storage that `describe` builds from `clock`, with a synchronous `reset`.
pub fn clock_domain<R>(clock: Sig, reset: Sig, describe: impl FnOnce() -> R) -> R {
    let outer = with(|netlist| netlist.domain.replace(Domain { clock, reset }));
    let result = describe();
    with(|netlist| netlist.domain = outer);
    result
}

/// High while the current clock domain is held in reset.
pub fn in_reset() -> Sig {
    domain().reset
}

/// An input port of the whole design.
#[track_caller]
pub fn input(name: &str, width: usize) -> Sig {
    let port = add(Op::Input, width);
    with(|netlist| {
        netlist.nets[port.0].scope = TOP;
        netlist.nets[port.0].name = Some(name.into());
    });
    port
}

/// An output port of the whole design.
pub fn output(name: &str, value: Sig) {
    if value.width() > 0 {
        with(|netlist| netlist.outputs.push((name.into(), value)));
    }
}

impl Netlist {
    /// The nets that `sig` follows within a cycle.
    pub fn combinational_inputs(&self, sig: Sig) -> Vec<Sig> {
        match &self.nets[sig.0].op {
            Op::Const(_) | Op::Input | Op::Register { .. } => vec![],
            Op::Wire(driver) => driver.iter().copied().collect(),
            Op::Unary(_, of) | Op::Slice { of, .. } => vec![*of],
            Op::Binary(left, _, right) => vec![*left, *right],
            Op::Mux { select, high, low } => vec![*select, *high, *low],
            Op::Concat(parts) => parts.clone(),
            Op::Read { address, clocked: None, .. } => vec![*address],
            Op::Read { .. } => vec![],
        }
    }

    /// The nets that `sig` samples at a clock edge, besides a RAM's write port.
    pub fn sampled_inputs(&self, sig: Sig) -> Vec<Sig> {
        match &self.nets[sig.0].op {
            Op::Register { loads, .. } => loads.iter().flat_map(|&(when, to)| [when, to]).collect(),
            Op::Read { address, clocked: Some((_, enable)), .. } => vec![*address, *enable],
            _ => vec![],
        }
    }

    /// Names a net in an error message.
    pub fn describe(&self, sig: Sig) -> String {
        let net = &self.nets[sig.0];
        let name = net.name.as_deref().unwrap_or("_");
        format!("{}.{name} ({})", self.scopes[net.scope].name, net.origin)
    }
}
