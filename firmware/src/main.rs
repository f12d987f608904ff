//! The program on the card's RV32 core: one loop, which sleeps until an event is pending.
#![no_std]
#![no_main]

mod board;
mod frames;
mod log;
mod memory;
mod network;

use core::net::Ipv4Addr;

use board::{Board, Clock, Pin};
use network::Network;
use tidewire_firmware::objects::Objects;
use tidewire_firmware::phy::Phy;
use tidewire_spec::commands::{Address, Command, Connect, Object, Refusal, Reply};
use tidewire_spec::tables::Table;

#[riscv_rt::entry]
fn main() -> ! {
    let (mut board, mut clock) = (Board, Clock::default());
    let mut console = log::Console::default();
    let sizes = board.sizes();
    defmt::info!(
        "firmware {=str} on a card with {=u32} connections",
        env!("CARGO_PKG_VERSION"),
        1 << sizes.connections
    );
    let Ok(mut phy) = Phy::start(Pin::PHY_RESET, Pin::LINK_UP, Pin::LED, &mut clock);

    let (shared, bookkeeping) = memory::take(sizes);
    let mut objects = Objects::new(Board, sizes, board.seed(), bookkeeping, shared.rings());
    let mut network = Network::new(frames::Frames::new(shared));
    loop {
        let events = board.take_events();
        match phy.poll() {
            Ok(Some(true)) => defmt::info!("link up"),
            Ok(Some(false)) => defmt::warn!("link down"),
            Ok(None) => {}
        }
        network.poll(clock.now_us());
        if let Some(command) = board.command()
            && let Some(result) = serve(command, &mut objects, &mut network, &mut clock)
        {
            let (object, first_psn) = result.unwrap_or_default();
            let refusal = result.err().unwrap_or_default();
            if refusal != Refusal::None {
                defmt::warn!("command {=u8} refused, reason {=u8}", command as u8, refusal as u8);
            }
            board.reply(Reply { refusal, object, first_psn });
        }
        if events.uart_received {
            console.replay();
        }
        console.poll(&mut board);
        clock.sleep_until(network.deadline_us());
    }
}

/// Returns the object and first PSN of the reply, or nothing while the command waits for the network.
fn serve(
    command: Command,
    objects: &mut Objects<Board>,
    network: &mut Network,
    clock: &mut Clock,
) -> Option<Result<(u32, u32), Refusal>> {
    let (done, created) = (|()| (0, 0), |object| (object, 0));
    let number = || memory::arguments::<Object>().number;
    Some(match command {
        Command::None => Err(Refusal::Invalid),
        Command::Reset => {
            objects.reset();
            Ok(done(()))
        }
        Command::SetAddress => {
            let address: Address = memory::arguments();
            network.set_address(address, clock.now_us()).map(done).inspect(|_| {
                Board.set_address(&address);
                defmt::info!("address {}/{=u8}", Ipv4Addr::from_bits(address.ip), address.prefix);
            })
        }
        Command::CreateRegion => objects.create_region(memory::arguments()).map(created),
        Command::DestroyRegion => objects.destroy_region(number()).map(done),
        Command::CreateReceiveRing => {
            objects.create_ring(Table::ReceiveRing, memory::arguments()).map(created)
        }
        Command::DestroyReceiveRing => objects.destroy_ring(Table::ReceiveRing, number()).map(done),
        Command::CreateCompletionRing => {
            objects.create_ring(Table::CompletionRing, memory::arguments()).map(created)
        }
        Command::DestroyCompletionRing => {
            objects.destroy_ring(Table::CompletionRing, number()).map(done)
        }
        Command::CreateConnection => objects.create_connection(memory::arguments()),
        Command::Connect => {
            let terms: Connect = memory::arguments();
            network
                .resolve(terms.peer_ip, clock.now_us())?
                .and_then(|mac| objects.connect(&terms, mac))
                .map(done)
        }
        Command::DestroyConnection => objects.destroy_connection(number()).map(done),
    })
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    board::crash()
}
