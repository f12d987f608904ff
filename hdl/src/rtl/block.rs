//! A lowered module, in the form in which Rust-HDL visits and prints it.

use rust_hdl_core::ast::{Verilog, VerilogLiteral};
use rust_hdl_core::atom::{Atom, AtomKind};
use rust_hdl_core::block::Block;
use rust_hdl_core::constraint::PinConstraint;
use rust_hdl_core::logic::Logic;
use rust_hdl_core::probe::Probe;
use rust_hdl_core::synth::VCDValue;
use rust_hdl_core::type_descriptor::{TypeDescriptor, TypeKind};

/// A port or local signal whose width is known only at run time.
pub(super) struct Declaration {
    pub name: String,
    pub kind: AtomKind,
    pub width: usize,
}

#[derive(Default)]
pub(super) struct Module {
    pub declarations: Vec<Declaration>,
    pub children: Vec<(String, Module)>,
    pub code: String,
}

const ONLY_VERILATOR: &str = "Rust-HDL's own simulator cannot run these modules: use Verilator";

impl Atom for Declaration {
    fn bits(&self) -> usize {
        self.width
    }
    fn connected(&self) -> bool {
        true
    }
    fn changed(&self) -> bool {
        false
    }
    fn kind(&self) -> AtomKind {
        self.kind
    }
    fn descriptor(&self) -> TypeDescriptor {
        TypeDescriptor { name: String::new(), kind: TypeKind::Bits(self.width) }
    }
    fn vcd(&self) -> VCDValue {
        panic!("{ONLY_VERILATOR}")
    }
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
    fn verilog(&self) -> VerilogLiteral {
        false.into()
    }
    fn constraints(&self) -> Vec<PinConstraint> {
        vec![]
    }
}

impl Logic for Module {
    fn update(&mut self) {
        panic!("{ONLY_VERILATOR}")
    }
    fn hdl(&self) -> Verilog {
        Verilog::Custom(self.code.clone())
    }
}

impl Block for Module {
    fn connect_all(&mut self) {}
    fn update_all(&mut self) {
        self.update();
    }
    fn has_changed(&self) -> bool {
        false
    }
    fn accept(&self, name: &str, probe: &mut dyn Probe) {
        probe.visit_start_scope(name, self);
        for declaration in &self.declarations {
            probe.visit_atom(&declaration.name, declaration);
        }
        for (name, child) in &self.children {
            child.accept(name, probe);
        }
        probe.visit_end_scope(name, self);
    }
}
