//! The host's AXI4-Lite port, `s_axil`, and its interrupt.
//!
//! A write takes two cycles, and is answered once it has taken effect. An
//! address with no register reads zero and ignores writes.

use tidewire_spec::LAYOUT_HASH;
use tidewire_spec::commands::{Command, MAILBOX_BYTES};
use tidewire_spec::counters::Counter;
use tidewire_spec::record::Code;
use tidewire_spec::registers::signals::{Health, Interrupts, Moderation};
use tidewire_spec::registers::{
    HOST_ADDRESS_BITS, HOST_COUNTERS, HOST_MAILBOX, HOST_WINDOW, HostRegister, ID, WINDOW_BYTES,
};
use tidewire_spec::rings::signals::Doorbell;

use super::{pending, route, sizes};
use crate::context::Context;
use crate::dma::WordAccess;
use crate::rtl::*;
use crate::stream::{Stream, by_priority};

/// What the host asks of the rest of the card.
pub struct HostBus {
    pub doorbells: [Stream<Doorbell<Sig>>; 3],
    pub mailbox: Stream<WordAccess>,
    /// Pulses when a command starts or link management wants the firmware, and holds a command's number
    /// until it is done.
    pub command: (Sig, Sig),
    /// Must show each counter's number and value in turn.
    pub counter: Wire<[Sig; 2]>,
}

bundle! {
    /// What an address names.
    struct Target {
        register: Sig,
        counter: Sig,
        mailbox: Sig,
        window: Sig,
        /// Its place among the registers, among the counters, or in the firmware's RAM.
        word: Sig,
    }
}

fn target(cx: &Context, address: Sig) -> Target {
    let within = |start: usize, bytes: usize| address.above(log2(bytes)).eq(start / bytes);
    let (window, ram_words) = (within(HOST_WINDOW, WINDOW_BYTES), cx.profile.firmware_bytes / 4);
    let word = |bytes| address.bits(2..log2(bytes)).zext(bits_for(ram_words));
    Target {
        register: within(0, 4 << HostRegister::BITS),
        counter: within(HOST_COUNTERS, 4 << Counter::BITS),
        mailbox: within(HOST_MAILBOX, MAILBOX_BYTES),
        window,
        word: window.mux(word(WINDOW_BYTES) + (ram_words - WINDOW_BYTES / 4), word(MAILBOX_BYTES)),
    }
}

impl Target {
    fn is(self, register: HostRegister) -> Sig {
        self.register & self.word.low(HostRegister::BITS).is(register)
    }
}

/// `word` is the RAM's output. The rest are pulses: for the host's completion rings, and from firmware.
pub fn host_bus(
    cx: &Context,
    health: Health<Sig>,
    word: Sig,
    [stored, notified]: [Sig; 2],
    [command_done, event]: [Sig; 2],
) -> HostBus {
    use HostRegister::{CompletionDoorbell, InterruptEnable, ReceiveDoorbell, SendDoorbell};
    module("host_bus", || {
        let writes = writes(cx);
        let (to, [data, strobes]) = writes.data;
        let bell: Doorbell<Sig> = decode(data);
        let rings =
            [SendDoorbell, ReceiveDoorbell, CompletionDoorbell].map(|register| to.is(register));
        let [send, receive, complete] = rings.map(|rung| rung & bell.ring.any());
        let [send, receive, complete, stores] =
            route(writes, [send, receive, complete, to.mailbox]);
        cx.count(Counter::BadDoorbells, writes.valid & any(rings) & bell.ring.is_zero());
        let written = |register| writes.valid & to.is(register);

        let moderation = reg_reset("moderation", blank::<Moderation<Sig>>());
        moderation.load(written(HostRegister::Moderation), decode(data));
        let raised = Interrupts {
            completion: moderated(cx, moderation.q, stored, notified),
            command: command_done,
            event,
        };
        let interrupts = pending(
            "interrupts",
            raised,
            decode::<Interrupts<Sig>>(data).when(written(HostRegister::Interrupts)),
        );
        let enabled = reg_reset("enabled", raised.zeroed());
        enabled.load(written(InterruptEnable), decode(data));
        output("irq", flag("irq", (interrupts.pack() & enabled.q.pack()).any(), high()));
        let command = reg("command", Command::BITS);
        let starts = written(HostRegister::Command) & command.q.is_zero();
        command.clear(command_done);
        command.load(starts, data.low(Command::BITS));
        let (ticket, manages) = (reg("ticket", 32), written(HostRegister::Manage));
        ticket.load(manages & (ticket.q.is_zero() | data.is_zero()), data);

        let reads =
            channel("ar", target(cx, input("s_axil_araddr", HOST_ADDRESS_BITS))).half("read");
        let (from, counter) = (reads.data, wire_like("counter", [zero(Counter::BITS), zero(32)]));
        let (loading, answering) = (reg("loading", 1), reg("answering", 1));
        let counted = !from.counter | counter.q[0].eq(from.word.low(Counter::BITS));
        let [loads, others] = reads
            .gate(!writes.valid & !loading.q & !answering.q & counted)
            .split(from.mailbox | from.window);
        let value = one_hot_mux([
            (from.is(HostRegister::Id), lit(32, ID)),
            (from.is(HostRegister::Layout), lit(32, LAYOUT_HASH)),
            (from.is(HostRegister::Sizes), sizes(&cx.profile)),
            (from.is(HostRegister::Health), encode(health)),
            (from.is(HostRegister::Ports), encode(cx.ports.q)),
            (from.is(HostRegister::Interrupts), encode(interrupts)),
            (from.is(InterruptEnable), encode(enabled.q)),
            (from.is(HostRegister::Command), command.q.zext(32)),
            (from.is(HostRegister::Manage), ticket.q),
            (from.counter, counter.q[1]),
        ]);
        loading.next(loads.fire());
        answering
            .next(answering.q.mux(!input("s_axil_rready", 1), others.take(high()) | loading.q));
        output("s_axil_rdata", loading.q.mux(word, value).sampled("answer", !answering.q));
        output("s_axil_rresp", zero(2));
        output("s_axil_rvalid", answering.q);
        cx.busy(writes.valid);

        let stores = stores.with(WordAccess {
            word: to.word.low(log2(MAILBOX_BYTES) - 2).zext(to.word.width()),
            strobes,
            data,
        });
        let loads = loads.with(WordAccess { word: from.word, strobes: zero(4), data });
        HostBus {
            doorbells: [send, receive, complete].map(|rung| rung.with(bell)),
            mailbox: by_priority(&[stores, loads]).map(|access| access.item),
            command: (starts | manages, command.q),
            counter,
        }
    })
}

/// Pulses after `notified`, once the delay is over or enough more completions have been `stored`.
fn moderated(cx: &Context, limits: Moderation<Sig>, stored: Sig, notified: Sig) -> Sig {
    let (holding, more) = (reg("holding", 1), reg("more", limits.count.width()));
    let now = cx.now.q.low(limits.delay_us.width() + 1);
    let waited = now - now.sampled("since", !holding.q);
    let releases =
        holding.q & (waited.ge(limits.delay_us.zext(now.width())) | more.q.ge(limits.count));
    holding.next(notified | (holding.q & !releases));
    more.next(more.q.plus(stored).when(holding.q));
    cx.busy(holding.q);
    releases
}

/// One of the channels that the host drives.
fn channel<T: Bundle>(name: &str, data: T) -> Stream<T> {
    let stream = Stream::new(input(&format!("s_axil_{name}valid"), 1), data);
    output(&format!("s_axil_{name}ready"), stream.ready.q);
    stream
}

/// Each write's target, data and strobes.
fn writes(cx: &Context) -> Stream<(Target, [Sig; 2])> {
    let address =
        channel("aw", target(cx, input("s_axil_awaddr", HOST_ADDRESS_BITS))).half("address");
    let data = channel("w", [input("s_axil_wdata", 32), input("s_axil_wstrb", 4)]).half("data");
    let answering = reg("confirming", 1);
    let writes = address.join(data).gate(!answering.q);
    answering.next(answering.q.mux(!input("s_axil_bready", 1), writes.fire()));
    output("s_axil_bresp", zero(2));
    output("s_axil_bvalid", answering.q);
    writes
}
