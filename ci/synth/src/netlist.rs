//! Measures a flat netlist from Yosys: area by block, and logic depth.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::AddAssign;

use serde::Deserialize;
use serde_json::Value;

/// What Yosys's `write_json` wrote.
#[derive(Deserialize)]
pub struct Design {
    modules: HashMap<String, Module>,
}

#[derive(Deserialize)]
struct Module {
    cells: BTreeMap<String, Cell>,
}

#[derive(Deserialize)]
struct Cell {
    #[serde(rename = "type")]
    kind: String,
    attributes: HashMap<String, String>,
    #[serde(default)]
    port_directions: HashMap<String, String>,
    connections: BTreeMap<String, Vec<Value>>,
}

/// Resources used.
#[derive(Clone, Copy, Default)]
pub struct Area {
    /// LUTs, with those that carry chains and LUT RAM take up.
    pub luts: usize,
    pub flip_flops: usize,
    /// Block RAM, in units of 18 kbit.
    pub block_rams: usize,
}

impl AddAssign for Area {
    fn add_assign(&mut self, other: Area) {
        self.luts += other.luts;
        self.flip_flops += other.flip_flops;
        self.block_rams += other.block_rams;
    }
}

impl Cell {
    fn area(&self) -> Area {
        let (luts, flip_flops, block_rams) = match self.kind.as_str() {
            "CCU2C" => (2, 0, 0),
            "TRELLIS_DPR16X4" => (6, 0, 0),
            "RAM32M16" | "RAM64M8" | "RAM256X1D" | "RAM512X1S" | "RAM64X8SW" | "RAM32X16DR8" => {
                (8, 0, 0)
            }
            "RAM32M" | "RAM64M" | "RAM128X1D" | "RAM256X1S" => (4, 0, 0),
            "RAM32X1D" | "RAM64X1D" | "RAM128X1S" => (2, 0, 0),
            "DP16KD" | "PDPW16KD" | "RAMB18E2" => (0, 0, 1),
            "RAMB36E2" => (0, 0, 2),
            "TRELLIS_FF" | "FDRE" | "FDSE" => (0, 1, 0),
            "PFUMX" | "L6MUX21" | "CARRY4" | "CARRY8" | "MUXF7" | "MUXF8" | "MUXF9" | "INV" => {
                (0, 0, 0)
            }
            "$scopeinfo" | "BUFG" => (0, 0, 0),
            "SRL16E" | "SRLC32E" | "RAM64X1S" | "RAM32X1S" => (1, 0, 0),
            kind if kind.starts_with("LUT") => (1, 0, 0),
            kind => panic!("the area of a {kind} is not known"),
        };
        Area { luts, flip_flops, block_rams }
    }

    fn is_lut_ram(&self) -> bool {
        self.area().luts > 0
            && (self.kind.starts_with("RAM") || self.kind.starts_with("TRELLIS_DPR"))
    }

    /// Whether its outputs change only at a clock edge.
    fn is_clocked(&self) -> bool {
        self.area().flip_flops + self.area().block_rams > 0 || self.kind.starts_with("SRL")
    }

    fn nets(&self, direction: &str) -> impl Iterator<Item = (&str, u64)> {
        let ports = self.connections.iter().filter(move |(port, _)| {
            self.port_directions.get(*port).is_some_and(|d| d == direction)
        });
        ports.flat_map(|(port, bits)| {
            bits.iter().filter_map(move |bit| Some((port.as_str(), bit.as_u64()?)))
        })
    }
}

/// The cells of the top module, with the driver of each net.
pub struct Netlist<'a> {
    cells: Vec<(&'a str, &'a Cell)>,
    drivers: HashMap<u64, usize>,
    /// The instance path of the module that each line of the Verilog is in.
    modules: Vec<String>,
}

impl<'a> Netlist<'a> {
    pub fn new(design: &'a Design, verilog: &str) -> Self {
        let cells: Vec<_> = design.modules["tidewire"]
            .cells
            .iter()
            .map(|(name, cell)| (name.as_str(), cell))
            .collect();
        let outputs = cells
            .iter()
            .enumerate()
            .flat_map(|(index, (_, cell))| cell.nets("output").map(move |(_, net)| (net, index)));
        let modules = verilog.lines().scan(String::new(), |module, line| {
            if let Some((name, _)) =
                line.strip_prefix("module ").and_then(|rest| rest.split_once('('))
            {
                *module = name.trim_start_matches("tidewire$").replace('$', ".");
            }
            Some(module.clone())
        });
        Netlist { drivers: outputs.collect(), cells, modules: modules.collect() }
    }

    /// Where a register or RAM was declared.
    fn home(&self, index: usize) -> Option<&str> {
        let (name, cell) = self.cells[index];
        if cell.area().block_rams > 0 || cell.is_lut_ram() {
            let known = self.modules.iter().filter(|module| name.starts_with(module.as_str()));
            return known.max_by_key(|module| module.len()).map(String::as_str);
        }
        let lines = cell.attributes.get("src").filter(|_| cell.is_clocked())?.split('|');
        let lines = lines.filter_map(|place| {
            place.strip_prefix("tidewire.sv:")?.split('.').next()?.parse::<usize>().ok()
        });
        lines.map(|line| self.modules[line - 1].as_str()).max_by_key(|module| module.len())
    }

    /// The area of each block, `levels` deep. Logic counts for the nearest register or RAM that it feeds.
    pub fn area_by_block(&self, levels: usize) -> BTreeMap<String, Area> {
        let mut homes: Vec<_> = (0..self.cells.len()).map(|index| self.home(index)).collect();
        let mut reached: VecDeque<_> =
            (0..homes.len()).filter(|&index| homes[index].is_some()).collect();
        while let Some(sink) = reached.pop_front() {
            for &driver in
                self.cells[sink].1.nets("input").filter_map(|(_, net)| self.drivers.get(&net))
            {
                if homes[driver].is_none() {
                    homes[driver] = homes[sink];
                    reached.push_back(driver);
                }
            }
        }
        let mut blocks = BTreeMap::<String, Area>::new();
        for (home, (_, cell)) in homes.iter().zip(&self.cells) {
            let block: Vec<_> = home.unwrap_or("ports").split('.').take(levels).collect();
            *blocks.entry(block.join(".")).or_default() += cell.area();
        }
        blocks
    }

    /// The most LUTs on a path into each block. Carry chains and wide multiplexers count as none.
    pub fn depth_by_block(&self, levels: usize) -> BTreeMap<String, usize> {
        let (mut depths, mut blocks) = (HashMap::new(), BTreeMap::new());
        for (index, (_, cell)) in self.cells.iter().enumerate() {
            let Some(home) = self.home(index) else { continue };
            let depth =
                cell.nets("input").map(|(_, net)| self.depth(net, &mut depths)).max().unwrap_or(0);
            let deepest = blocks
                .entry(home.split('.').take(levels).collect::<Vec<_>>().join("."))
                .or_default();
            *deepest = depth.max(*deepest);
        }
        blocks
    }

    fn depth(&self, net: u64, known: &mut HashMap<usize, usize>) -> usize {
        let Some(&index) = self.drivers.get(&net) else { return 0 };
        let cell = self.cells[index].1;
        if cell.is_clocked() {
            return 0;
        }
        if let Some(&depth) = known.get(&index) {
            return depth;
        }
        // Only a LUT RAM's read address reaches its output. The last of its ports is for writing.
        let writes = |port: &str| {
            ["WE", "WCLK", "WRE", "WCK", "WAD", "ADDRH", "A"].contains(&port)
                || port.starts_with('D') && port != "DPRA"
                || (port == "ADDRD" && cell.kind.ends_with('M'))
        };
        let inputs = cell.nets("input").filter(|(port, _)| !(cell.is_lut_ram() && writes(port)));
        let before = inputs.map(|(_, net)| self.depth(net, known)).max().unwrap_or(0);
        let depth = before + usize::from(cell.kind.starts_with("LUT") || cell.is_lut_ram());
        known.insert(index, depth);
        depth
    }
}
