//! One simulated card: the Verilated gateware, and a model of what is at each of its ports.

mod mac;
mod memory;
mod model;
mod pages;
mod registers;

pub use mac::{Frame, byte_ps, wire_time_ps};
use model::{Model, Port};

use crate::{Config, Error};

/// The cycles for which the card is held in reset.
const RESET_CYCLES: usize = 4;
pub const PS_PER_US: u64 = 1_000_000;

pub struct SimulatedCard {
    pub model: Model,
    pub memory: memory::Memory,
    pub registers: registers::Registers,
    /// The main port, and any second one.
    pub macs: Vec<mac::Mac>,
    clock: Port,
    irq: Port,
    idle: Port,
    now: Port,
    skip: Port,
    /// Whether each timer is set, and its end.
    timers: [[Port; 2]; 3],
    phy_reset: Port,
    /// For so many cycles more, `idle` may not yet show what the host has done.
    unsettled: u8,
    /// The time for which its clock has been stopped, and that it has not yet been told of.
    behind_ps: u64,
}

impl SimulatedCard {
    /// A card that has just left reset.
    pub fn new(config: &Config, seed: u64) -> Result<Self, Error> {
        let model = Model::new(&config.profile, tidewire_firmware_image::IMAGE, seed as u32);
        let mut model = model.ok_or(Error::ProfileNotBuilt(config.profile.name))?;
        let [clock, reset, seed_port, uart] = model.ports("", ["clk", "rst", "seed", "uart_rx"]);
        let [irq, idle, now, skip, phy_reset] =
            model.ports("", ["irq", "idle", "now_us", "skip_us", "phy_reset"]);
        [(seed_port, seed >> 32), (uart, 1), (reset, 1)]
            .into_iter()
            .for_each(|(port, value)| model.set(port, value));
        for level in [false, true].repeat(RESET_CYCLES) {
            model.set_bit(clock, level);
            model.eval(0);
        }
        model.set_bit(reset, false);
        Ok(SimulatedCard {
            memory: memory::Memory::new(&model, config, seed),
            registers: registers::Registers::new(&mut model),
            macs: (0..config.profile.ports)
                .map(|port| mac::Mac::new(&model, &config.profile, port))
                .collect(),
            timers: ["timer_", "pacer_", "alarm_"].map(|timer| model.ports(timer, ["set", "us"])),
            model,
            clock,
            irq,
            idle,
            now,
            skip,
            phy_reset,
            unsettled: 0,
            behind_ps: 0,
        })
    }

    /// Runs one clock cycle, which also adds `skip_us` to the card's time. Returns any frame that it
    /// ends on each port. An idle card is not run at all, and catches up later.
    pub fn tick(&mut self, now_ps: u64, period_ps: u64, skip_us: u32) -> [Option<Frame>; 2] {
        if skip_us == 0 && self.idle_us(now_ps) > 0 {
            self.behind_ps += period_ps;
            return [None, None];
        }
        let skip_us = skip_us + (self.behind_ps / PS_PER_US) as u32;
        self.behind_ps %= PS_PER_US;
        let (model, cycle) = (&mut self.model, now_ps / period_ps);
        model.set(self.skip, skip_us.into());
        self.memory.drive(model, cycle);
        self.registers.drive(model);
        let phy_reset = model.is_high(self.phy_reset);
        self.macs.iter_mut().for_each(|mac| mac.drive(model, now_ps, phy_reset));
        model.set_bit(self.clock, false);
        model.eval(now_ps / 1000);

        self.memory.sample(model, cycle);
        self.registers.sample(model, cycle);
        self.macs[0].first_frame.take_if(|_| self.registers.last_doorbell == cycle);
        let frames = [0, 1].map(|port| self.macs.get_mut(port)?.sample(model, now_ps, cycle));
        model.set_bit(self.clock, true);
        model.eval((now_ps + period_ps / 2) / 1000);
        let stirred = self.registers.is_busy() || self.next_arrival_ps() == Some(0) || skip_us > 0;
        self.unsettled = if stirred { 16 } else { self.unsettled.saturating_sub(1) };
        frames
    }

    pub fn plug(&mut self, port: usize, plugged: bool) {
        (self.macs[port].plugged, self.unsettled) = (plugged, 16);
    }

    fn next_arrival_ps(&self) -> Option<u64> {
        self.macs.iter().filter_map(mac::Mac::next_arrival_ps).min()
    }

    pub fn interrupting(&self) -> bool {
        self.model.is_high(self.irq) && self.registers.backlog() == 0
    }

    /// The whole microseconds for which it will certainly do nothing unless it is disturbed.
    pub fn idle_us(&self, now_ps: u64) -> u64 {
        if !self.model.is_high(self.idle) || self.unsettled > 0 || self.registers.is_busy() {
            return 0;
        }
        let now_us = self.model.get(self.now) + self.behind_ps / PS_PER_US;
        let timers = self.timers.iter().filter(|[set, _]| self.model.is_high(*set));
        let until =
            timers.map(|[_, end]| (self.model.get(*end).wrapping_sub(now_us) as i32).max(0) as u64);
        let arrival = self.next_arrival_ps().map(|start| start.saturating_sub(now_ps) / PS_PER_US);
        until.chain(arrival).min().unwrap_or(u64::MAX)
    }
}
