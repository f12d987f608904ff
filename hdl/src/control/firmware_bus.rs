//! What the firmware reaches: its RAM, its registers and the tables.

use tidewire_spec::record::Code;
use tidewire_spec::registers::signals::{Events, Pins, Uart};
use tidewire_spec::registers::{
    FIRMWARE_REGISTERS, FIRMWARE_TABLES, FirmwareRegister, TABLE_SHIFT, UART_BAUD,
};
use tidewire_spec::rings::signals::Doorbell;
use tidewire_spec::tables::Table;

use super::notices::notices;
use super::ports::{link_changes, link_up, ports_register};
use super::publisher::Publisher;
use super::{pending, route, sizes, uart};
use crate::context::{Addresses, Context, TIME_BITS, TableWrite};
use crate::dma::WordAccess;
use crate::link::Heard;
use crate::rtl::*;
use crate::stream::Stream;

/// What the firmware is told.
pub struct Signals {
    pub heard: Heard,
    /// Pulses for its completion ring.
    pub completed: Sig,
    /// Pulses when the host starts a command, and holds its number.
    pub command: (Sig, Sig),
    /// Pulses, with their rows, for congestion and for overruns.
    pub notices: [(Sig, Sig); 2],
    pub closing: Sig,
    /// Pulses for an error that freezes the card.
    pub fatal: Sig,
    pub publisher: Publisher,
    pub fencing: Sig,
}

/// What the firmware asks of the rest of the card.
pub struct FirmwareBus {
    pub ram: Stream<WordAccess>,
    /// What a read returns, a cycle after it was taken.
    pub read_data: Sig,
    /// An event is pending.
    pub attention: Sig,
    pub doorbells: [Stream<Doorbell<Sig>>; 3],
    pub closes: Stream<Sig>,
    pub fence: Sig,
    pub command_done: Sig,
    pub wake_host: Sig,
    /// Whether the alarm is set, and for when.
    pub alarm: (Sig, Sig),
}

/// Serves the core's `accesses`. `word` is the RAM's output.
pub fn firmware_bus(
    cx: &Context,
    accesses: Stream<WordAccess>,
    word: Sig,
    signals: Signals,
) -> FirmwareBus {
    use FirmwareRegister as R;
    module("firmware_bus", || {
        let [outside, ram] =
            accesses.split(accesses.data.word.above(log2(FIRMWARE_REGISTERS) - 2).any());
        // The core holds each access until it is taken, so a copy can stand in for it a cycle later.
        let WordAccess { word: address, strobes, data } = outside.data.delayed("access");
        let outside = outside.gate(flag("settled", outside.valid & !outside.ready.q, high()));
        let (in_tables, writing) = (address.bit(log2(FIRMWARE_TABLES) - 2), strobes.any());
        let is = |register| address.low(R::BITS).is(register);
        let to = |register| writing & !in_tables & is(register);
        let written = |register| outside.valid & to(register);
        let [send, receive, complete, closes, tables] = route(
            outside,
            [
                to(R::SendDoorbell),
                to(R::ReceiveDoorbell),
                to(R::CompletionDoorbell),
                to(R::Close),
                writing & in_tables,
            ],
        );
        let shape = TableWrite::shape(&cx.profile);
        cx.serve_tables(tables.with(TableWrite {
            table: address.above(TABLE_SHIFT - 2).low(Table::BITS),
            row: address.above(shape.word.width()).low(shape.row.width()),
            word: address.low(shape.word.width()),
            data,
        }));

        let setting = |name, register, width| {
            let setting = reg(name, width);
            setting.load(written(register), data.low(width));
            setting.q
        };
        let mac = cat([setting("mac_low", R::MacLow, 32), setting("mac_high", R::MacHigh, 16)]);
        cx.addresses.drive(Addresses {
            mac,
            ip: setting("ip", R::Ip, 32),
            port: decode(setting("port", R::Port, 32)),
        });
        ports_register(cx, (written(R::Ports), data), signals.heard.looped);
        let frozen = reg("frozen", 1);
        frozen.load(written(R::Frozen), data.bit(0));
        frozen.load(signals.fatal, high());
        cx.frozen.drive(frozen.q);
        let words = cat([
            setting("publish_low", R::PublishLow, 32),
            setting("publish_high", R::PublishHigh, 32),
        ]);
        signals.publisher.write.drive((written(R::Publish), (decode(data), words)));
        let pins = reg_reset("pins", Pins { phy_reset: high(), ..blank() });
        pins.load(written(R::Pins), decode(data));
        output("phy_reset", pins.q.phy_reset);
        output("led", pins.q.led);

        let (time, set) = (setting("alarm", R::Alarm, TIME_BITS), reg("alarm_set", 1));
        let rings = set.q & cx.has_come(time);
        set.next(written(R::Alarm) | (set.q & !rings));

        let cycles_per_bit = cx.profile.clock_mhz * 1_000_000 / UART_BAUD;
        let bytes = Stream::new(written(R::Uart), data.low(8));
        output("uart_tx", uart::transmitter(cycles_per_bit, bytes));
        let (received, byte) = uart::receiver(cycles_per_bit, input("uart_rx", 1));

        let [congested, overrun] = [(0, R::Congested), (1, R::Overrun)]
            .map(|(which, register)| notices(cx, signals.notices[which], written(register)));
        let raised = Events {
            completion: signals.completed,
            command: signals.command.0,
            alarm: rings,
            fatal: signals.fatal,
            link: link_changes(cx),
            looped: signals.heard.looped,
            heard_main: signals.heard.link[0],
            heard_second: signals.heard.link[1],
            uart_sent: bytes.ready.q & flag("was_sending", !bytes.ready.q, high()),
            uart_received: received,
            notice: any([congested, overrun]
                .map(|notice| notice.valid & !flag("noticed", notice.valid, high()))),
        };
        let events =
            pending("events", raised, decode::<Events<Sig>>(data).when(written(R::Events)));
        let value = one_hot_mux([
            (is(R::Sizes), sizes(&cx.profile)),
            (is(R::LinkMbps), lit(32, cx.profile.link_mbps)),
            (is(R::Seed), input("seed", 32)),
            (is(R::Now), cx.now.q),
            (is(R::Events), encode(events)),
            (is(R::Pins), encode(Pins { link_up: link_up(cx), ..pins.q })),
            (is(R::Ports), encode(cx.ports.q)),
            (is(R::Command), signals.command.1.zext(32)),
            (is(R::Close), signals.closing.zext(32)),
            (is(R::Frozen), frozen.q.zext(32)),
            (is(R::Publish), signals.publisher.busy.zext(32)),
            (is(R::Congested), encode(congested)),
            (is(R::Overrun), encode(overrun)),
            (is(R::Fence), signals.fencing.zext(32)),
            (is(R::Uart), encode(Uart { data: byte, busy: !bytes.ready.q })),
        ]);
        FirmwareBus {
            ram,
            read_data: outside.valid.delayed("from_outside").mux(value.delayed("value"), word),
            attention: events.pack().any(),
            doorbells: [send, receive, complete].map(|rung| rung.with(decode(data))),
            closes: closes.with(data.low(cx.profile.connection_bits())),
            fence: written(R::Fence),
            command_done: written(R::Command),
            wake_host: written(R::WakeHost),
            alarm: (set.q, time),
        }
    })
}
