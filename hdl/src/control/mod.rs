//! Beside the data path: the RV32 core, the registers, the time base and the counters.

mod counters;
mod cpu;
mod firmware_bus;
mod host_bus;
mod notices;
mod ports;
mod publisher;
mod time;
mod uart;

pub use publisher::publisher;
use tidewire_spec::Profile;
use tidewire_spec::registers::RESET_VECTOR;
use tidewire_spec::registers::signals::{Health, Sizes};
use tidewire_spec::rings::signals::Doorbell;

use crate::context::{Context, TIME_BITS};
use crate::dma::{DmaPorts, WordAccess};
use crate::link::Heard;
use crate::rtl::*;
use crate::stream::{Inlet, Stream, by_priority};
use crate::transport::Completed;

/// The transport, as the control block sees it.
pub struct TransportPorts {
    /// For send, receive and completion rings.
    pub doorbells: [Inlet<Doorbell<Sig>>; 3],
    /// What has happened to completion rings.
    pub completed: Completed,
    /// Pulses, with its connection, for each congestion notification.
    pub congested: (Sig, Sig),
    /// Sends the close token for a connection. Only one may be on its way.
    pub close: Inlet<Sig>,
    /// High from the next cycle until the token has come through.
    pub closing: Sig,
    /// For acks and for rates: whether a timer runs, and the earliest time at which one may expire.
    pub timers: [(Sig, Sig); 2],
}

/// Builds the control block, with `firmware` in its RAM, or else for a simulator. It comes last, as it
/// serves `cx`.
pub fn control(
    cx: &Context,
    (transport, publisher): (TransportPorts, publisher::Publisher),
    (dma, heard): (DmaPorts, Heard),
    firmware: Option<&[u8]>,
) {
    module("control", || {
        let (word, read_data, attention) =
            (wire("word", 32), wire("read_data", 32), wire("attention", 1));
        let cpu = cpu::cpu(cx.profile.firmware_bytes, read_data.q, attention.q);
        cx.busy(!cpu.asleep & !cpu.crashed);
        let Completed { written, notified, overrun, refused } = transport.completed;
        let hosts = |(pulse, ring): (Sig, Sig)| pulse & ring.any();

        let from_firmware = wire_like("from_firmware", [low(); 2]);
        let health = Health { link_up: ports::link_up(cx), crashed: cpu.crashed };
        let host =
            host_bus::host_bus(cx, health, word.q, [written, notified].map(hosts), from_firmware.q);
        let signals = firmware_bus::Signals {
            heard,
            completed: notified.0 & !hosts(notified),
            notices: [transport.congested, overrun],
            command: host.command,
            closing: transport.closing,
            fatal: refused,
            publisher,
            fencing: dma.fencing,
        };
        let bus = firmware_bus::firmware_bus(cx, cpu.accesses, word.q, signals);
        read_data.drive(bus.read_data);
        attention.drive(bus.attention);
        from_firmware.drive([bus.command_done, bus.wake_host]);
        transport.close.connect(bus.closes);
        dma.fence.drive(bus.fence);
        for ((inlet, own), hosts) in
            transport.doorbells.into_iter().zip(bus.doorbells).zip(host.doorbells)
        {
            inlet.connect(by_priority(&[own, hosts]).map(|bell| bell.item));
        }

        word.drive(memory(&cx.profile, firmware, [dma.card_accesses, host.mailbox, bus.ram]));
        dma.card_word.drive(word.q);
        host.counter.drive(counters::counters(cx));
        let timers = [transport.timers[0], transport.timers[1], bus.alarm];
        time::time_base(
            cx,
            firmware.map_or_else(|| time::skipping(cx, timers), |_| zero(TIME_BITS)),
        );
    });
}

/// The card's own RAM. Returns the word that a read asked for in the last cycle.
fn memory(profile: &Profile, firmware: Option<&[u8]>, users: [Stream<WordAccess>; 3]) -> Sig {
    module("memory", || {
        let mut ram = Ram::new("ram", zero(32), profile.firmware_bytes / 4).in_block_ram();
        if let Some(firmware) = firmware {
            let words = firmware.chunks(4).map(|bytes| {
                bytes.iter().rev().fold(0, |upper, &byte| upper << 8 | u64::from(byte))
            });
            ram = ram.holding(std::iter::repeat_n(0, RESET_VECTOR / 4).chain(words));
        }
        let users = users.map(|user| {
            user.map(|access| WordAccess { word: access.word.resize(ram.address_bits()), ..access })
        });
        let chosen = by_priority(&users);
        let (taken, WordAccess { word, strobes, data }) = (chosen.take(high()), chosen.data.item);
        // Until reset has taken effect, any register may ask for a write, and the program is already here.
        ram.write(strobes.when(taken & !in_reset()), word, data);
        ram.read(taken, word)
    })
}

/// What both sets of registers say of the profile.
fn sizes(profile: &Profile) -> Sig {
    encode(Sizes {
        connections: lit(4, profile.connection_bits()),
        completion_rings: lit(4, log2(profile.completion_rings)),
        regions: lit(4, profile.region_bits()),
        beat_bytes: lit(4, log2(profile.beat_bytes())),
        address_bits: lit(7, profile.address_bits),
        packets: lit(1, profile.packets),
        firmware_pages: lit(8, profile.firmware_bytes >> 12),
    })
}

/// Bits that `raised` sets, and that writing ones to `cleared` clears.
fn pending<T: Bundle>(name: &str, raised: T, cleared: T) -> T {
    let bits = reg_reset(name, raised.zeroed());
    bits.next(raised.unpack(raised.pack() | (bits.q.pack() & !cleared.pack())));
    bits.q
}

/// Gives each item to the branch whose condition holds. One that no branch wants is dropped.
fn route<T: Bundle, const N: usize>(items: Stream<T>, conditions: [Sig; N]) -> [Stream<T>; N] {
    let branches = conditions.map(|condition| Stream::new(items.valid & condition, items.data));
    items.ready.drive(all(conditions
        .iter()
        .zip(branches)
        .map(|(&wanted, branch)| !wanted | branch.ready.q)));
    branches
}
