//! The firmware: its commands, ARP, ping and log.

use std::net::Ipv4Addr;
use std::time::Duration;

use etherparse::{Icmpv4Type, PacketBuilder, SlicedPacket, TransportSlice};
use tidewire_host::*;
use tidewire_sim::{Config, Profile, Simulation};
use tidewire_spec::registers::HostRegister;

use crate::support::*;

at_both_widths!(
    ping_is_answered_under_full_load,
    an_unanswered_arp_holds_up_nothing_else,
    wild_doorbells_are_counted
);

fn ping(sequence: u16, data: &[u8]) -> Vec<u8> {
    let ([from, to], mut frame) = ([0, 1].map(Simulation::address), vec![]);
    let builder =
        PacketBuilder::ethernet2(from.mac, to.mac).ipv4(from.ip.octets(), to.ip.octets(), 64);
    builder.icmpv4_echo_request(1, sequence).write(&mut frame, data).unwrap();
    frame
}

fn echo(frame: &[u8]) -> Option<(u16, Vec<u8>)> {
    let Some(TransportSlice::Icmpv4(icmp)) = SlicedPacket::from_ethernet(frame).ok()?.transport
    else {
        return None;
    };
    let Icmpv4Type::EchoReply(header) = icmp.icmp_type() else { return None };
    Some((header.seq, icmp.payload().into()))
}

fn ping_is_answered_under_full_load(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let _load = full_load(&pair);
    let frames = record(&pair.simulation, 1);
    for (sequence, length) in (0..).zip([0, 1, 57, 1472]) {
        let data = noise(1, length);
        pair.simulation.inject(1, &ping(sequence, &data));
        let answer = pair.simulation.run_until(Duration::from_millis(5), || {
            frames.take().iter().find_map(|frame| echo(frame))
        });
        assert_eq!(answer, Some((sequence, data)));
    }
    // One too long for the firmware's buffers is counted, and harms nothing.
    pair.simulation.inject(1, &ping(9, &[0; 3000]));
    pair.simulation.inject(1, &ping(10, &[]));
    let answer = pair
        .simulation
        .run_until(Duration::from_millis(5), || frames.take().iter().find_map(|frame| echo(frame)));
    assert_eq!((answer, pair.cards[1].counter(Counter::RxNoBuffer)), (Some((10, vec![])), 1));
    assert!(pair.queues.iter().all(|queue| queue.poll().is_none()), "the load ended early");
}

fn an_unanswered_arp_holds_up_nothing_else(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes1024);
    let ([mut near, far], exposed) = (pair.connect(), pair.expose(1, b"data", Rights::Read));
    let mut lonely = pair.queues[0].connection(Depth::default()).unwrap();
    near.post(Request::new(Work::Read(exposed.remote(0)), pair.buffer(0, &[0; 4]))).unwrap();
    let mut error =
        |ip| lonely.connect(Endpoint { ip, ..far.endpoint() }, &pair.options).unwrap_err();
    assert!(matches!(error(Ipv4Addr::new(192, 0, 2, 99)), Error::Unreachable(_)));
    assert!(matches!(error(Ipv4Addr::new(198, 51, 100, 1)), Error::NoRoute(_)));
    assert_eq!(*pair.queues[0].poll().unwrap().buffer, *b"data");
    lonely.connect(far.endpoint(), &pair.options).unwrap();
}

fn wild_doorbells_are_counted(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes1024);
    let ([mut near, _far], exposed) = (pair.connect(), pair.expose(1, b"data", Rights::Read));
    let platform = pair.simulation.platform(0);
    for register in [
        HostRegister::SendDoorbell,
        HostRegister::ReceiveDoorbell,
        HostRegister::CompletionDoorbell,
    ] {
        [0, 2, 0x1001]
            .into_iter()
            .for_each(|ring| platform.write(register.offset(), ring << 16 | 1));
    }
    platform.write(HostRegister::SendDoorbell.offset(), 1 << 16 | 65);
    platform.write(HostRegister::CompletionDoorbell.offset(), 1 << 16 | 1);
    assert_eq!(
        *pair.run(&mut near, Work::Read(exposed.remote(0)), pair.buffer(0, &[0; 4])).buffer,
        *b"data"
    );
    assert_eq!(pair.cards[0].counter(Counter::BadDoorbells), 11);
}

#[test]
fn objects_run_out_and_come_back() {
    let pair = Pair::new(&config(Profile::SMALL), Mtu::Bytes1024);
    let mut seen = vec![];
    for _ in 0..3 {
        let connections = [(); 3].map(|()| pair.connect());
        assert!(matches!(
            pair.queues[0].connection(Depth::default()),
            Err(Error::Exhausted("connections"))
        ));
        seen.extend(connections.iter().map(|[near, _]| near.endpoint().qpn));
        let buffers: Vec<_> = std::iter::from_fn(|| pair.cards[0].buffer(1).ok()).collect();
        assert_eq!(buffers.len(), 13);
    }
    seen.sort();
    assert!(seen.windows(2).all(|two| two[0] != two[1]), "a queue pair number came back at once");
}

#[test]
fn a_new_owner_gets_a_clean_card() {
    let pair = Pair::new(&config(Profile::SMALL), Mtu::Bytes1024);
    std::mem::forget([(); 3].map(|()| pair.connect()));
    let simulation = pair.simulation.clone();
    std::mem::forget(pair);
    let queue = simulation.open(0).unwrap().completion_queue(8).unwrap();
    assert!([(); 3].map(|()| queue.connection(Depth::default())).iter().all(Result::is_ok));
}

#[test]
fn the_log_is_decoded_and_says_when_it_has_lost_lines() {
    let pair = Pair::new(&Config::default(), Mtu::Bytes1024);
    let mut log = Simulation::log();
    let lines = log.lines(&pair.cards[0].monitor());
    assert!(
        lines[1].ends_with("INFO link up") && lines[2].ends_with("INFO address 192.0.2.1/24"),
        "{lines:?}"
    );
    assert_eq!(log.lines(&pair.cards[0].monitor()), [""; 0]);
    (0..100).for_each(|_| drop(pair.simulation.open(0)));
    let lines = log.lines(&pair.cards[0].monitor());
    assert_eq!(lines[0], "(earlier lines were overwritten)");
    assert!(
        lines.len() > 30 && lines[1..].iter().all(|line| line.ends_with("address 192.0.2.1/24")),
        "{lines:?}"
    );
}
