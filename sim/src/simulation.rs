//! The handle on a simulation, and the driver's way to each of its cards.

use std::cell::RefCell;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use tidewire_host::{Address, Card, DmaMemory, Log, Platform};

use crate::card::Frame;
use crate::world::{World, deliver};
use crate::{Config, Error, Fate, Faults};

/// The register writes that a host can post before it has to wait.
const POSTED_WRITES: usize = 16;

/// Cards and their cables. Time passes only while a driver waits or reads a register, or in a `run` call.
///
/// A call that runs it panics if a card breaks a rule of its ports, or reaches memory that is not mapped.
#[derive(Clone)]
pub struct Simulation(pub(crate) Rc<RefCell<World>>);

impl Simulation {
    /// Cards that have just left reset.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Simulation(Rc::new(RefCell::new(World::new(config)?))))
    }

    /// The address that [`Simulation::open`] gives a card: 192.0.2.1 for card 0, and so on.
    pub fn address(card: usize) -> Address {
        let host = card as u8 + 1;
        Address::fixed([2, 0, 0, 0, 0, host], Ipv4Addr::new(192, 0, 2, host), 24)
    }

    /// What [`Card::open`] needs to drive a card.
    ///
    /// # Panics
    /// If there is no such card.
    pub fn platform(&self, card: usize) -> SimulatedPlatform {
        assert!(card < self.0.borrow().cards.len(), "there is no card {card}");
        SimulatedPlatform { world: self.0.clone(), card }
    }

    /// Opens a card with its usual address, and waits for its link.
    pub fn open(&self, card: usize) -> Result<Card, Error> {
        let card = Card::open(self.platform(card), Self::address(card))?;
        card.wait_for_link(Duration::from_secs(1))?;
        Ok(card)
    }

    /// A reader for the log of the firmware that these cards run.
    pub fn log() -> Log {
        Log::new(tidewire_firmware_image::ELF).expect("the firmware has a log")
    }

    /// The simulated time since reset.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.borrow().now_ps / 1000)
    }

    /// Runs until `check`, which is called in every cycle, returns something, or for at most `timeout`.
    pub fn run_until<T>(
        &self,
        timeout: Duration,
        mut check: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let deadline_ps = self.0.borrow().deadline_ps(timeout);
        loop {
            let found = check();
            let mut world = self.0.borrow_mut();
            if found.is_some() || world.now_ps >= deadline_ps {
                return found;
            }
            world.step(deadline_ps);
        }
    }

    /// Runs for this much simulated time.
    pub fn run_for(&self, time: Duration) {
        self.run_until(time, || None::<()>);
    }

    /// Changes what happens to frames from now on.
    pub fn set_faults(&self, faults: Faults) -> Result<(), Error> {
        let mut world = self.0.borrow_mut();
        Config { faults, ..Config::default() }.check().map(|()| world.network.faults = faults)
    }

    /// Shows `script` each frame from now on, with the end that sent it. It must not call the simulation.
    pub fn script(&self, script: impl FnMut(usize, &[u8]) -> Fate + 'static) {
        self.0.borrow_mut().network.script = Some(Box::new(script));
    }

    /// Sends a frame, without its FCS, to a card's main port, as if from the other end.
    pub fn inject(&self, to: usize, frame: &[u8]) {
        self.inject_at(to, 0, frame);
    }

    /// The same at either port: 0 is the main one, and 1 the second.
    pub fn inject_at(&self, to: usize, port: usize, frame: &[u8]) {
        let mut world = self.0.borrow_mut();
        let frame = Frame { bytes: frame.into(), start_ps: world.now_ps, bad_fcs: false };
        match world.config.far_end((to, port)).filter(|_| world.switch.is_none()) {
            Some(far_end) => world.send(far_end, frame),
            None => deliver(&mut world.cards, (to, port), frame),
        }
    }

    /// Changes one card's [`Config::memory_stalls`].
    ///
    /// # Panics
    /// If `chance` is not from 0 to below 1.
    pub fn stall_memory(&self, card: usize, chance: f64) {
        assert!((0.0..1.0).contains(&chance), "a chance is a fraction from 0 to 1");
        self.0.borrow_mut().cards[card].memory.stalls = chance;
    }

    /// Takes the link from a card's main port, or gives it back. The other end keeps its own, as behind a switch.
    pub fn plug(&self, card: usize, plugged: bool) {
        self.0.borrow_mut().cards[card].plug(0, plugged);
    }

    /// Pulls out the cable at a card's port, or puts it back. Both its ends lose their link.
    pub fn plug_cable(&self, card: usize, port: usize, plugged: bool) {
        let mut world = self.0.borrow_mut();
        for (card, port) in world.ends((card, port)) {
            world.cards[card].plug(port, plugged);
        }
    }

    /// Makes that cable lose every frame from now on, while both its ends keep their link; or mends it.
    pub fn cut_cable(&self, card: usize, port: usize, cut: bool) {
        let mut world = self.0.borrow_mut();
        for (card, port) in world.ends((card, port)) {
            world.cards[card].macs[port].cut = cut;
        }
    }

    /// The frames that the switch has dropped for want of room.
    pub fn switch_drops(&self) -> u64 {
        self.0.borrow().switch.as_ref().map_or(0, |switch| switch.dropped)
    }

    /// Makes memory reply with an error when `card` reads or writes a beat that holds any of `bytes`.
    pub fn poison(&self, card: usize, bytes: &[u8]) {
        let range = bytes.as_ptr_range();
        self.0.borrow_mut().cards[card].memory.poisoned.push(range.start.addr()..range.end.addr());
    }

    /// Makes memory reply with an error for each aligned copy of `bytes` in `card`'s DMA memory, which is
    /// the way to reach the driver's rings. Returns how many there are.
    pub fn poison_all(&self, card: usize, bytes: &[u8]) -> usize {
        let memory = &mut self.0.borrow_mut().cards[card].memory;
        let found = memory.pages.search(bytes);
        memory
            .poisoned
            .extend(found.iter().map(|&address| memory.pages.host_range(address, bytes.len())));
        found.len()
    }

    /// Flips `bits` in byte `at` from the start of each such copy. Returns how many there are.
    pub fn flip(&self, card: usize, bytes: &[u8], at: usize, bits: u8) -> usize {
        let pages = &self.0.borrow().cards[card].memory.pages;
        let flip = |address: &u64| {
            let mut byte = [0];
            pages.read(address + at as u64, &mut byte);
            pages.write(address + at as u64, &[byte[0] ^ bits], 1);
        };
        pages.search(bytes).iter().map(flip).count()
    }

    /// How many bursts `card` has asked of memory.
    pub fn bursts(&self, card: usize) -> u64 {
        self.0.borrow().cards[card].memory.bursts
    }

    /// Undoes every [`Simulation::poison`] of `card`.
    pub fn heal(&self, card: usize) {
        self.0.borrow_mut().cards[card].memory.poisoned.clear();
    }

    /// Ends the pcap file, and says whether all of it was written.
    pub fn finish(&self) -> Result<(), Error> {
        let mut world = self.0.borrow_mut();
        world
            .network
            .finish()
            .map_err(|error| Error::File(world.config.pcap.clone().unwrap_or_default(), error))
    }
}

/// The driver's way to one simulated card.
pub struct SimulatedPlatform {
    world: Rc<RefCell<World>>,
    card: usize,
}

impl SimulatedPlatform {
    /// While a panic unwinds, the card is gone: to run it on could only panic again.
    fn run_while(&self, deadline_ps: u64, mut waiting: impl FnMut(&mut World) -> bool) {
        let mut world = self.world.borrow_mut();
        while !std::thread::panicking() && waiting(&mut world) {
            world.step(deadline_ps);
        }
    }
}

impl Platform for SimulatedPlatform {
    fn read(&self, offset: usize) -> u32 {
        self.world.borrow_mut().cards[self.card].registers.question = Some(offset);
        self.run_while(0, |world| world.cards[self.card].registers.answer.is_none());
        self.world.borrow_mut().cards[self.card].registers.answer.take().unwrap_or(u32::MAX)
    }

    fn write(&self, offset: usize, value: u32) {
        self.run_while(0, |world| world.cards[self.card].registers.backlog() >= POSTED_WRITES);
        self.world.borrow_mut().cards[self.card].registers.post(offset, value);
    }

    fn allocate(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>> {
        self.world.borrow().cards[self.card].memory.pages.allocate(bytes, None)
    }

    fn allocate_pages(&self, bytes: usize) -> io::Result<Box<dyn DmaMemory>> {
        let world = self.world.borrow();
        world.cards[self.card].memory.pages.allocate(bytes, world.config.page_bytes)
    }

    fn wait(&self, timeout: Duration) {
        let deadline_ps = self.world.borrow().deadline_ps(timeout);
        self.run_while(deadline_ps, |world| {
            world.now_ps < deadline_ps && !world.cards[self.card].interrupting()
        });
    }

    fn now(&self) -> Duration {
        if std::thread::panicking() { Duration::MAX } else { Simulation(self.world.clone()).now() }
    }
}
