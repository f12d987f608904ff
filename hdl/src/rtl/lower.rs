//! From the netlist to Verilog: drops dead logic, refuses loops, and infers each module's ports.
//!
//! Each net gets an `always_comb` of its own, so that no tool sees a loop where there is none.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use rust_hdl_core::ast::{
    VerilogBlockOrConditional, VerilogConditional, VerilogExpression as Expr,
    VerilogStatement as Statement,
};
use rust_hdl_core::atom::AtomKind;
use rust_hdl_core::block::Block;
use rust_hdl_core::module_defines::ModuleDefines;
use rust_hdl_core::verilog_gen::verilog_combinatorial;

use super::block::{Declaration, Module};
use super::names::Names;
use super::netlist::{Netlist, Op, ScopeId, TOP, build};
use super::signal::Sig;

/// Elaborated hardware.
pub struct Design {
    /// The top module's name, which also prefixes every other module's.
    pub name: String,
    /// SystemVerilog for the whole design.
    pub verilog: String,
    /// The top module's ports.
    pub ports: Vec<Port>,
}

/// A port of the top module.
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its width in bits.
    pub width: usize,
    /// Which side drives it.
    pub direction: Direction,
}

/// Which side drives a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The design reads it.
    Input,
    /// The design drives it.
    Output,
}

/// Runs `describe`, and prints what it built as the module `name`, with inputs `clk` and `rst`.
///
/// # Panics
/// On a width mismatch, an undriven wire or register, or a combinational loop.
pub fn elaborate(name: &str, describe: impl FnOnce()) -> Design {
    let netlist = build(name, describe);
    let (live, readers) = live_nets(&netlist);
    let mut lowering = Lowering::new(&netlist, readers);
    let ports = lowering.declare_ports();
    live.iter().for_each(|&sig| lowering.define(sig));
    live.iter().for_each(|&sig| lowering.define_storage(sig));
    for (name, sig) in &netlist.outputs {
        let (value, _) = lowering.operand(TOP, *sig);
        lowering.assign(TOP, name, value);
    }
    let mut defines = ModuleDefines::default();
    lowering.finish(TOP).accept(name, &mut defines);
    Design { name: name.into(), verilog: defines.defines(), ports }
}

/// The nets that reach an output, each after those that it follows, and each net's readers.
fn live_nets(netlist: &Netlist) -> (Vec<Sig>, Vec<Vec<ScopeId>>) {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        Unseen,
        OnPath,
        Done,
    }
    let mut marks = vec![Mark::Unseen; netlist.nets.len()];
    let mut readers = vec![vec![]; netlist.nets.len()];
    let mut order = vec![];
    let mut roots: Vec<_> = netlist.outputs.iter().map(|&(_, sig)| (TOP, sig)).collect();
    let mut path: Vec<(Sig, Vec<Sig>)> = vec![];
    loop {
        let (reader, sig) = match path.last_mut() {
            Some((parent, inputs)) => match inputs.pop() {
                Some(input) => (netlist.nets[parent.0].scope, input),
                None => {
                    marks[parent.0] = Mark::Done;
                    order.push(*parent);
                    path.pop();
                    continue;
                }
            },
            None => match roots.pop() {
                Some(root) => root,
                None => return (order, readers),
            },
        };
        readers[sig.0].push(reader);
        if marks[sig.0] == Mark::OnPath {
            let cycle = path.iter().skip_while(|(net, _)| net.0 != sig.0);
            let cycle: Vec<_> = cycle.map(|&(net, _)| netlist.describe(net)).collect();
            panic!("combinational loop:\n{}", cycle.join("\n"));
        }
        if marks[sig.0] == Mark::Done {
            continue;
        }
        marks[sig.0] = Mark::OnPath;
        path.push((sig, netlist.combinational_inputs(sig)));
        let net = &netlist.nets[sig.0];
        let mut sampled = netlist.sampled_inputs(sig);
        match &net.op {
            Op::Wire(None) => panic!("{} is never driven", netlist.describe(sig)),
            Op::Register { reset: None, loads, .. } if loads.is_empty() => {
                panic!("{} is never loaded", netlist.describe(sig))
            }
            Op::Register { domain, .. } => sampled.extend([domain.clock, domain.reset]),
            Op::Read { ram, clocked, .. } => {
                sampled.extend(clocked.map(|(domain, _)| domain.clock));
                if let Some(port) = &netlist.memories[*ram].write {
                    sampled.extend([port.clock, port.address]);
                    sampled.extend(port.lanes.iter().flat_map(|&(enable, data)| [enable, data]));
                }
            }
            Op::Slice { of, .. } => readers[of.0].push(net.scope),
            _ => {}
        }
        roots.extend(sampled.into_iter().map(|input| (net.scope, input)));
    }
}

/// One module while it is being lowered.
struct Draft {
    module: Module,
    instance: String,
    names: Names,
    /// What each net is called here.
    nets: HashMap<usize, String>,
    /// For each name, which of its bits something reads.
    read: BTreeMap<String, Vec<bool>>,
}

struct Lowering<'a> {
    netlist: &'a Netlist,
    readers: Vec<Vec<ScopeId>>,
    drafts: Vec<Draft>,
    /// Operators with a single reader, waiting to be written into it, with their nesting.
    inlined: HashMap<usize, (Expr, usize)>,
    memories: HashMap<usize, String>,
}

/// Nesting beyond this gets a net of its own, which keeps lines short and printing shallow.
const MAX_NESTING: usize = 6;

impl<'a> Lowering<'a> {
    fn new(netlist: &'a Netlist, readers: Vec<Vec<ScopeId>>) -> Self {
        let mut drafts: Vec<Draft> = vec![];
        for scope in &netlist.scopes {
            let instance = match drafts.get_mut(scope.parent) {
                Some(parent) => parent.names.claim(&scope.name),
                None => scope.name.clone(),
            };
            let mut names = Names::new();
            names.claim(&instance);
            let (module, nets, read) = Default::default();
            drafts.push(Draft { module, instance, names, nets, read });
        }
        Lowering { netlist, readers, drafts, inlined: HashMap::new(), memories: HashMap::new() }
    }

    fn declare_ports(&mut self) -> Vec<Port> {
        let nets = self.netlist.nets.iter().enumerate();
        let inputs = nets.filter(|(_, net)| matches!(net.op, Op::Input));
        let inputs = inputs.map(|(id, net)| (net.name.as_ref().expect("named"), Sig(id)));
        let outputs = self.netlist.outputs.iter().map(|(name, sig)| (name, *sig));
        let inputs = inputs.map(|port| (port, Direction::Input, AtomKind::InputParameter));
        let outputs = outputs.map(|port| (port, Direction::Output, AtomKind::OutputParameter));
        let mut ports = vec![];
        for ((wish, sig), direction, kind) in inputs.chain(outputs) {
            let name = self.declare(TOP, wish, kind, sig);
            assert!(name == *wish, "the port name {wish} is taken or reserved");
            if direction == Direction::Input {
                self.drafts[TOP].nets.insert(sig.0, name.clone());
            }
            ports.push(Port { name, width: self.netlist.nets[sig.0].width, direction });
        }
        ports
    }

    fn declare(&mut self, scope: ScopeId, wish: &str, kind: AtomKind, like: Sig) -> String {
        let (draft, width) = (&mut self.drafts[scope], self.netlist.nets[like.0].width);
        let name = draft.names.claim(wish);
        draft.module.declarations.push(Declaration { name: name.clone(), kind, width });
        if kind != AtomKind::OutputParameter {
            draft.read.insert(name.clone(), vec![false; width]);
        }
        name
    }

    /// The child of `scope` that is, or contains, `inner`.
    fn child_towards(&self, scope: ScopeId, mut inner: ScopeId) -> Option<ScopeId> {
        while inner != TOP {
            let parent = self.netlist.scopes[inner].parent;
            if parent == scope {
                return Some(inner);
            }
            inner = parent;
        }
        None
    }

    /// What `sig` is called in `scope`, after adding the ports that bring it there.
    fn name_in(&mut self, scope: ScopeId, sig: Sig) -> String {
        if let Some(name) = self.drafts[scope].nets.get(&sig.0) {
            return name.clone();
        }
        let net = &self.netlist.nets[sig.0];
        let own = net.name.clone().unwrap_or_else(|| format!("_{}", sig.0));
        let foreign = match &net.name {
            Some(name) if net.scope != TOP => format!("{}_{name}", self.drafts[net.scope].instance),
            _ => own.clone(),
        };
        let name = if net.scope == scope {
            self.declare(scope, &own, AtomKind::LocalSignal, sig)
        } else if let Some(child) = self.child_towards(scope, net.scope) {
            let port = self.declare(child, &format!("{own}_o"), AtomKind::OutputParameter, sig);
            let value = self.whole(child, sig);
            self.assign(child, &port, value);
            let stub = format!("{}${port}", self.drafts[child].instance);
            self.drafts[scope].read.insert(stub.clone(), vec![false; net.width]);
            stub
        } else {
            let port = self.declare(scope, &foreign, AtomKind::InputParameter, sig);
            let parent = self.netlist.scopes[scope].parent;
            let value = self.whole(parent, sig);
            self.assign(parent, &format!("{}${port}", self.drafts[scope].instance), value);
            port
        };
        self.drafts[scope].nets.insert(sig.0, name.clone());
        name
    }

    /// The text that reads `width` bits of the net `sig` in `scope`.
    fn part(&mut self, scope: ScopeId, sig: Sig, offset: usize, width: usize) -> String {
        let name = self.name_in(scope, sig);
        let read = self.drafts[scope].read.get_mut(&name).expect("declared");
        read[offset..offset + width].fill(true);
        select(&name, read.len(), offset, width)
    }

    fn whole(&mut self, scope: ScopeId, sig: Sig) -> Expr {
        Expr::Signal(self.part(scope, sig, 0, self.netlist.nets[sig.0].width))
    }

    /// An expression for `sig` in `scope`, and how deeply it nests.
    fn operand(&mut self, scope: ScopeId, sig: Sig) -> (Expr, usize) {
        if let Some(inlined) = self.inlined.remove(&sig.0) {
            return inlined;
        }
        let net = &self.netlist.nets[sig.0];
        let expression = match &net.op {
            Op::Const(value) => Expr::Signal(format!("{}'h{value:x}", net.width)),
            Op::Slice { of, offset } if net.name.is_none() => {
                let text = self.part(scope, *of, *offset, net.width);
                // Rust-HDL takes brackets in a name for a loop index, so it gets them as a slice.
                let (name, _) = text.split_once('[').expect("a slice is narrower than its net");
                Expr::Slice(Box::new(Expr::Signal(name.into())), net.width, number(*offset))
            }
            _ => self.whole(scope, sig),
        };
        (expression, 0)
    }

    /// The same as text, for registers and RAM.
    fn text(&mut self, scope: ScopeId, sig: Sig) -> String {
        let statement = Statement::Assignment(Expr::Signal("_".into()), self.operand(scope, sig).0);
        let printed = verilog_combinatorial(&vec![statement]);
        let (_, value) = printed.split_once("_ = ").expect("an assignment");
        value.split_once(';').expect("an assignment").0.into()
    }

    fn combinational(&mut self, scope: ScopeId, statements: Vec<Statement>) {
        let printed = verilog_combinatorial(&statements).replacen("always @(*)", "always_comb", 1);
        let words: Vec<_> = printed.split_whitespace().collect();
        self.line(scope, words.join(" "));
    }

    fn assign(&mut self, scope: ScopeId, name: &str, value: Expr) {
        self.combinational(scope, vec![Statement::Assignment(Expr::Signal(name.into()), value)]);
    }

    fn line(&mut self, scope: ScopeId, text: String) {
        let code = &mut self.drafts[scope].module.code;
        code.push_str(&text);
        code.push('\n');
    }

    /// Writes the logic that drives `sig`. Its combinational inputs have been defined already.
    fn define(&mut self, sig: Sig) {
        let net = &self.netlist.nets[sig.0];
        let scope = net.scope;
        let (value, nesting) = match &net.op {
            Op::Const(_) | Op::Input => return,
            Op::Slice { .. } if net.name.is_none() => return,
            Op::Slice { of, offset } => {
                let (name, value) =
                    (self.name_in(scope, sig), self.part(scope, *of, *offset, net.width));
                return self.line(scope, format!("always_comb {name} = {value};"));
            }
            Op::Wire(driver) => (self.operand(scope, driver.expect("checked")).0, MAX_NESTING),
            Op::Unary(op, of) => {
                let (of, nesting) = self.operand(scope, *of);
                (Expr::Unary(op.clone(), Box::new(of)), nesting)
            }
            Op::Binary(left, op, right) => {
                let (left, right) = (self.operand(scope, *left), self.operand(scope, *right));
                (Expr::Binary(Box::new(left.0), op.clone(), Box::new(right.0)), left.1.max(right.1))
            }
            Op::Mux { select, high, low } => return self.define_mux(sig, [*select, *high, *low]),
            Op::Concat(parts) => return self.define_concat(sig, parts),
            Op::Register { .. } | Op::Read { .. } => return,
        };
        if net.name.is_none() && self.readers[sig.0] == [scope] && nesting < MAX_NESTING {
            self.inlined.insert(sig.0, (Expr::Paren(Box::new(value)), nesting + 1));
        } else {
            let name = self.name_in(scope, sig);
            self.assign(scope, &name, value);
        }
    }

    fn define_mux(&mut self, sig: Sig, inputs: [Sig; 3]) {
        let scope = self.netlist.nets[sig.0].scope;
        let name = self.name_in(scope, sig);
        let [test, high, low] = inputs.map(|input| self.operand(scope, input).0);
        let assign = |value| vec![Statement::Assignment(Expr::Signal(name.clone()), value)];
        let (then, otherwise) = (assign(high), VerilogBlockOrConditional::Block(assign(low)));
        self.combinational(
            scope,
            vec![Statement::If(VerilogConditional { test, then, otherwise })],
        );
    }

    fn define_concat(&mut self, sig: Sig, parts: &[Sig]) {
        let scope = self.netlist.nets[sig.0].scope;
        let name = self.name_in(scope, sig);
        let (mut statements, mut at) = (vec![], 0);
        for &part in parts {
            let (base, width) = (Expr::Signal(name.clone()), self.netlist.nets[part.0].width);
            let (offset, replacement) = (*number(at), self.operand(scope, part).0);
            statements.push(Statement::SliceAssignment { base, width, offset, replacement });
            at += width;
        }
        self.combinational(scope, statements);
    }

    /// Writes the storage behind `sig`, if it has any. All combinational nets have been defined.
    fn define_storage(&mut self, sig: Sig) {
        let net = &self.netlist.nets[sig.0];
        let scope = net.scope;
        let (clock, target, cases) = match &net.op {
            Op::Register { domain, reset, loads } => {
                let reset = reset.map(|value| (domain.reset, value));
                let cases = reset.into_iter().chain(loads.iter().rev().copied());
                let cases = cases.map(|(when, to)| (self.text(scope, when), self.text(scope, to)));
                let cases: Vec<_> = cases.collect();
                (domain.clock, self.name_in(scope, sig), cases)
            }
            Op::Read { ram, address, clocked } => {
                let word = format!("{}[{}]", self.memory(*ram), self.text(scope, *address));
                let target = self.name_in(scope, sig);
                let Some((domain, enable)) = clocked else {
                    return self.line(scope, format!("always_comb {target} = {word};"));
                };
                (domain.clock, target, vec![(self.text(scope, *enable), word)])
            }
            _ => return,
        };
        let cases = cases.iter().map(|(when, to)| format!("if ({when}) {target} <= {to};"));
        let (cases, clock) = (cases.collect::<Vec<_>>().join(" else "), self.text(scope, clock));
        self.line(scope, format!("always_ff @(posedge {clock}) {cases}"));
    }

    /// The name of a RAM, which is declared at first use.
    fn memory(&mut self, id: usize) -> String {
        if let Some(name) = self.memories.get(&id) {
            return name.clone();
        }
        let memory = &self.netlist.memories[id];
        let (scope, width) = (memory.scope, memory.width);
        let name = self.drafts[scope].names.claim(&memory.name);
        let style =
            memory.style.map(|style| format!(", ram_style = \"{style}\"")).unwrap_or_default();
        let (top, last) = (width - 1, memory.depth.max(2) - 1);
        let mut code = format!("(* no_rw_check{style} *) reg [{top}:0] {name} [0:{last}];\n");
        for (address, word) in memory.contents.iter().enumerate() {
            writeln!(code, "initial {name}[{address}] = {width}'h{word:x};").expect("a string");
        }
        if let Some(port) = &memory.write {
            let (clock, address) = (self.text(scope, port.clock), self.text(scope, port.address));
            writeln!(code, "always @(posedge {clock}) begin").expect("a string");
            for (index, (enable, data)) in port.lanes.iter().enumerate() {
                let step = width / port.lanes.len();
                let target = select(&format!("{name}[{address}]"), width, index * step, step);
                let (enable, data) = (self.text(scope, *enable), self.text(scope, *data));
                writeln!(code, "    if ({enable}) {target} <= {data};").expect("a string");
            }
            code.push_str("end");
        }
        self.line(scope, code);
        self.memories.insert(id, name.clone());
        name
    }

    /// Assembles a module and those inside it.
    fn finish(&mut self, scope: ScopeId) -> Module {
        // Lint takes a name with "unused" in it as deliberate. Only bits that nothing reads go in.
        let mut unread = vec![];
        for (name, read) in &self.drafts[scope].read {
            let mut at = 0;
            for run in read.chunk_by(|a, b| a == b) {
                unread.extend((!run[0]).then(|| select(name, read.len(), at, run.len())));
                at += run.len();
            }
        }
        if !unread.is_empty() {
            self.line(scope, format!("wire _unused = &{{1'b0, {}}};", unread.join(", ")));
        }
        let mut module = std::mem::take(&mut self.drafts[scope].module);
        for child in (1..self.drafts.len()).filter(|&id| self.netlist.scopes[id].parent == scope) {
            let inner = self.finish(child);
            if !inner.declarations.is_empty() {
                module.children.push((self.drafts[child].instance.clone(), inner));
            }
        }
        module
    }
}

fn number(value: usize) -> Box<Expr> {
    Box::new(Expr::Signal(value.to_string()))
}

/// The text for `width` bits of something that has `whole`.
fn select(name: &str, whole: usize, offset: usize, width: usize) -> String {
    if width == whole { name.into() } else { format!("{name}[{offset}+:{width}]") }
}
