//! The program on the card's RV32 core: one loop, which sleeps until an event is pending.
//!
//! Each turn of the loop does at most one piece of each kind of work, so that none starves another.
//! The large functions are kept out of `main`, in whose large frame every access takes more code.
#![no_std]
#![no_main]

mod board;
mod commands;
mod frames;
mod health;
mod journal;
mod log;
mod management;
mod memory;
mod network;

use board::{Board, Clock, Gateware, Pin};
use management::Management;
use network::Network;
use smoltcp::iface::SocketStorage;
use tidewire_firmware::congestion::Control;
use tidewire_firmware::manager::Manager;
use tidewire_firmware::objects::Objects;
use tidewire_firmware::phy::Phy;
use tidewire_spec::link::EventCode;
use tidewire_spec::packets::CardStatus;
use tidewire_spec::registers::Events;

/// All that the firmware keeps. The large parts are borrowed, as moving them would double the stack.
struct Firmware<'a> {
    objects: &'a mut Objects<'static, Gateware>,
    network: Network<'a>,
    manager: &'a mut Manager,
    congestion: &'a mut Control,
    congestion_due_us: u64,
    management: &'a mut Management,
    /// A change of the link that the host has not been told of.
    link_news: Option<bool>,
    /// Likewise.
    freeze_news: bool,
    overruns: health::Overruns,
    status: CardStatus,
}

#[riscv_rt::entry]
fn main() -> ! {
    let (mut clock, mut console, sizes) = (Clock, log::Console::default(), Board.sizes());
    defmt::info!(
        "firmware {=str} on a card with {=u32} connections",
        env!("CARGO_PKG_VERSION"),
        1 << sizes.connections
    );
    let (shared, bookkeeping, free_from) = memory::take(sizes);
    journal::start(free_from);
    let management = &mut Management::new();
    management.start();
    let Ok(mut phy) = Phy::start(Pin::PHY_RESET, Pin::LINK_UP, Pin::LED, &mut clock);

    let mut sockets = [SocketStorage::EMPTY];
    let mut firmware = Firmware {
        objects: &mut Objects::new(
            Gateware::default(),
            sizes,
            Board.seed(),
            bookkeeping,
            shared.rings(),
        ),
        network: Network::new(frames::Frames::new(shared), &mut sockets),
        manager: &mut Manager::new(Board.seed()),
        congestion: &mut Control::new(Board.link_kbps()),
        congestion_due_us: u64::MAX,
        management,
        link_news: None,
        freeze_news: false,
        overruns: Default::default(),
        status: Default::default(),
    };
    // The link may have come up while start-up was using up the events.
    let mut events = Events { link: true, ..Default::default() };
    loop {
        let now_us = clock.now_us();
        if events.link
            && let Ok(Some(up)) = phy.poll()
        {
            defmt::info!("link {=str}", if up { "up" } else { "down" });
            journal::log(if up { EventCode::LinkUp } else { EventCode::LinkDown }, 0, 0, 0);
            (firmware.link_news, firmware.status.link_up) = (Some(up), up);
            firmware.publish_status();
        }
        let deadline_us =
            firmware.attend_to_network(now_us).min(firmware.control_congestion(now_us));
        firmware.attend_to_health();
        if let Some(command) = Board.command() {
            firmware.serve(command, now_us);
        }
        let deadline_us =
            deadline_us.min(firmware.management.attend(events, &mut firmware.network, now_us));
        if firmware.has_event() {
            Board.wake_host();
        }
        if events.uart_received {
            console.replay();
        }
        clock.wake_at(
            deadline_us.min(firmware.network.deadline_us()).min(firmware.manager.deadline_us()),
        );
        events = console.sleep();
    }
}

impl Firmware<'_> {
    /// Returns when to call it again.
    #[inline(never)]
    fn attend_to_network(&mut self, now_us: u64) -> u64 {
        let Firmware { objects, network, manager, management, .. } = self;
        let mut closing = None;
        network.receive(
            now_us,
            objects.has_default_context(),
            |message| manager.receive(objects, message, now_us),
            |frame| closing = management.receive(frame, now_us),
        );
        if let Some(host) = closing {
            manager.abandon(objects, host);
        }
        network.send(|| manager.poll(objects, now_us));
        let renewal_us = network.lease(now_us);
        if network.frames.can_receive() { now_us } else { renewal_us }
    }

    /// Returns when to call it again.
    fn control_congestion(&mut self, now_us: u64) -> u64 {
        let row = Board.take_congested();
        if row.is_some() || self.congestion_due_us <= now_us {
            self.change_rates(row, now_us);
        }
        self.congestion_due_us
    }

    /// `row` is that of a connection which has been notified.
    #[inline(never)]
    fn change_rates(&mut self, row: Option<u16>, now_us: u64) {
        let Firmware { objects, network, congestion, .. } = self;
        let notified = row
            .filter(|_| network.address.congestion_control)
            .and_then(|row| objects.qpn(row.into()));
        let [freed, cut] = notified
            .map_or([None; 2], |qpn| congestion.notified(qpn, objects.limit_kbps(qpn), now_us));
        for (qpn, kbps) in [freed, cut, congestion.poll(now_us)].into_iter().flatten() {
            objects.throttle(qpn, kbps);
        }
        self.congestion_due_us = congestion.deadline_us();
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    board::crash()
}
