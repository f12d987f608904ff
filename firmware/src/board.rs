//! The registers and tables, behind a safe interface.
#![allow(unsafe_code, reason = "mapped registers")]

use core::convert::Infallible;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, InputPin, OutputPin};
use tidewire_firmware::objects::Tables;
use tidewire_spec::commands::{ADDRESS_AT, Address, Command, REPLY_AT, Reply};
use tidewire_spec::link::EventCode;
use tidewire_spec::record::{Bits, Record};
use tidewire_spec::registers::*;
use tidewire_spec::rings::Doorbell;
use tidewire_spec::tables::{ROW_WORDS, Table};
use volatile_register::{RW, WO};

use crate::{journal, memory};

fn registers() -> &'static FirmwareBlock {
    // SAFETY: the gateware decodes this block at this address, from the same description.
    unsafe { &*(FIRMWARE_REGISTERS as *const FirmwareBlock) }
}

trait Put {
    fn put(&self, value: u32);
}

impl Put for WO<u32> {
    fn put(&self, value: u32) {
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
        // SAFETY: only a doorbell can change memory, and `frames` rings for buffers that it has let go.
        unsafe { self.write(value) }
    }
}

impl Put for RW<u32> {
    fn put(&self, value: u32) {
        // SAFETY: none of these registers reaches the card's own memory.
        unsafe { self.write(value) }
    }
}

fn take_notice(register: &RW<u32>) -> Option<u16> {
    let notice = Notice::from_words(&[register.read()]);
    notice.valid.then_some(notice.row).inspect(|_| register.put(0))
}

/// Stops the core, which the host sees as a crash.
pub fn crash() -> ! {
    loop {
        // SAFETY: this core stops at the instruction.
        unsafe { riscv::asm::ebreak() }
    }
}

/// The card, as its firmware sees it. There is one thread and no interrupt, so copies do no harm.
#[derive(Default)]
pub struct Board;

impl Board {
    pub fn sizes(&self) -> Sizes {
        Sizes::from_words(&[registers().sizes.read()])
    }

    pub fn seed(&self) -> u32 {
        registers().seed.read()
    }

    /// Sleeps until an event is pending, and returns those since the last call.
    pub fn sleep(&mut self) -> Events {
        riscv::asm::wfi();
        let pending = registers().events.read();
        registers().events.put(pending);
        Events::from_words(&[pending])
    }

    /// The host's command, until it gets its reply.
    pub fn command(&self) -> Option<Command> {
        Some(registers().command.read())
            .filter(|&number| number != 0)
            .map(|number| Command::from_bits(number.into()))
    }

    pub fn reply(&mut self, reply: Reply) {
        memory::write_record(REPLY_AT, reply);
        registers().command.put(0);
    }

    /// `port` has the settings that are not part of the address.
    pub fn set_address(&mut self, address: &Address, port: Port) {
        registers().mac_low.put(address.mac as u32);
        registers().mac_high.put((address.mac >> 32) as u32);
        registers().ip.put(address.ip);
        memory::write_record(ADDRESS_AT, *address);
        registers().port.put(
            Port { vlan: address.vlan, sends_pause: address.sends_pause, ..port }.to_words()[0],
        );
    }

    pub fn read_ports(&self) -> Ports {
        Ports::from_words(&[registers().ports.read()])
    }

    pub fn write_ports(&mut self, ports: Ports) {
        registers().ports.put(ports.to_words()[0]);
    }

    pub fn link_kbps(&self) -> u32 {
        1000 * registers().link_mbps.read()
    }

    /// The row of a connection that has been notified of congestion.
    pub fn take_congested(&mut self) -> Option<u16> {
        take_notice(&registers().congested)
    }

    pub fn is_frozen(&self) -> bool {
        registers().frozen.read() != 0
    }

    pub fn set_frozen(&mut self, frozen: bool) {
        registers().frozen.put(frozen.into());
    }

    /// A completion ring that takes no more.
    pub fn take_overrun(&mut self) -> Option<u16> {
        take_notice(&registers().overrun)
    }

    /// Tells the host that an event waits.
    pub fn wake_host(&mut self) {
        registers().wake_host.put(1);
    }

    /// Tells the card how far the firmware has come on its send, receive and completion rings.
    pub fn ring(&mut self, indices: [u16; 3]) {
        let card = registers();
        for (register, index) in
            [&card.send_doorbell, &card.receive_doorbell, &card.completion_doorbell]
                .into_iter()
                .zip(indices)
        {
            register.put(Doorbell { index, arm: true, ..Default::default() }.to_words()[0]);
        }
    }

    /// Sends a byte on the UART, unless that is busy.
    pub fn try_send(&mut self, byte: u8) -> bool {
        let free = !Uart::from_words(&[registers().uart.read()]).busy;
        if free {
            registers().uart.put(byte.into());
        }
        free
    }
}

/// The tables, and the region whose start is the status page.
#[derive(Default)]
pub struct Gateware {
    pub status_region: Option<u16>,
}

impl Tables for Gateware {
    fn write_word(&mut self, table: Table, row: usize, word: usize, value: u32) {
        let address =
            FIRMWARE_TABLES + ((table as usize) << TABLE_SHIFT) + 4 * (ROW_WORDS * row + word);
        // SAFETY: the gateware decodes every word of every row at such an address.
        unsafe { &*(address as *const WO<u32>) }.put(value);
    }

    fn close(&mut self, connection: usize) {
        registers().close.put(connection as u32);
        while registers().close.read() != 0 {}
    }

    fn fence(&mut self) {
        registers().fence.put(1);
        while registers().fence.read() != 0 {}
    }

    fn publish(&mut self, offset: usize, [low, high]: [u32; 2]) {
        let Some(region) = self.status_region else { return };
        registers().publish_low.put(low);
        registers().publish_high.put(high);
        registers().publish.put(Place { pair: (offset / 8) as u8, region }.to_words()[0]);
        while registers().publish.read() != 0 {}
    }

    fn log(&mut self, code: EventCode, qpn: u32, peer_ip: u32) {
        journal::log(code, qpn, peer_ip, 0);
    }
}

/// The time in microseconds, as the card counts it.
pub fn raw_time_us() -> u32 {
    registers().now.read()
}

/// The card's time, widened so that it never wraps.
pub struct Clock;

impl Clock {
    /// The longest sleep: well within the range of the card's own count.
    const LONGEST_SLEEP_US: u64 = 1 << 30;

    pub fn now_us(&mut self) -> u64 {
        static LAST: AtomicU32 = AtomicU32::new(0);
        static WRAPS: AtomicU32 = AtomicU32::new(0);
        let now = raw_time_us();
        let wraps = WRAPS.load(Relaxed) + u32::from(now < LAST.load(Relaxed));
        LAST.store(now, Relaxed);
        WRAPS.store(wraps, Relaxed);
        u64::from(wraps) << 32 | u64::from(now)
    }

    /// Ends a sleep at `deadline_us`, or sooner.
    pub fn wake_at(&mut self, deadline_us: u64) {
        registers().alarm.put(deadline_us.min(self.now_us() + Self::LONGEST_SLEEP_US) as u32);
    }
}

/// It uses up pending events, so it is for start-up only.
impl DelayNs for Clock {
    fn delay_ns(&mut self, ns: u32) {
        let end = self.now_us() + u64::from(ns.div_ceil(1000)) + 1;
        while self.now_us() < end {
            self.wake_at(end);
            Board.sleep();
        }
    }
}

/// One bit of the pins register.
pub struct Pin(fn(&mut Pins) -> &mut bool);

impl Pin {
    pub const PHY_RESET: Pin = Pin(|pins| &mut pins.phy_reset);
    pub const LED: Pin = Pin(|pins| &mut pins.led);
    pub const LINK_UP: Pin = Pin(|pins| &mut pins.link_up);

    fn set(&mut self, level: bool) -> Result<(), Infallible> {
        let mut pins = Pins::from_words(&[registers().pins.read()]);
        *self.0(&mut pins) = level;
        registers().pins.put(pins.to_words()[0]);
        Ok(())
    }
}

impl ErrorType for Pin {
    type Error = Infallible;
}

impl OutputPin for Pin {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.set(false)
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.set(true)
    }
}

impl InputPin for Pin {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        Ok(*self.0(&mut Pins::from_words(&[registers().pins.read()])))
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        self.is_high().map(|high| !high)
    }
}
