//! Connecting by address and port.

use std::net::SocketAddrV4;
use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::{Config, Fate, Faults, Simulation};

use crate::support::*;

at_both_widths!(connections_are_set_up_under_full_load);

const PORT: u16 = 7471;

fn server() -> SocketAddrV4 {
    SocketAddrV4::new(Simulation::address(1).ip, PORT)
}

fn pair() -> Pair {
    Pair::new(&Config::default(), Mtu::Bytes512)
}

fn fresh(pair: &Pair, card: usize) -> Connection {
    pair.queues[card].connection(Depth::default()).unwrap()
}

/// Dials, accepts and sends a message.
fn establish(pair: &Pair, listener: &Listener, mut near: Connection) -> [Connection; 2] {
    let (mut far, [hello, welcome]) =
        (fresh(pair, 1), [56, 196].map(|length| noise(length as u64, length)));
    far.post(Request::new(Work::Receive, pair.buffer(1, &[0; 2000]))).unwrap();
    near.dial(server(), &pair.options, &hello).unwrap();
    let incoming = listener.next(LONG).unwrap().unwrap();
    assert_eq!(
        (incoming.peer, incoming.mtu, &incoming.private_data),
        (Simulation::address(0).ip, pair.options.mtu, &hello)
    );
    far.accept(incoming, &Options::default(), &welcome).unwrap();
    assert_eq!(near.established(LONG).unwrap(), welcome);
    pair.run(&mut near, Work::Send, pair.buffer(0, &noise(1, 2000))).result.unwrap();
    assert!(*pair.next(1).buffer == noise(1, 2000));
    [near, far]
}

fn is_managed(frame: &[u8]) -> bool {
    is_roce(frame) && frame[42] == 0x64
}

#[test]
fn any_message_may_be_lost_or_repeated() {
    let pair = pair();
    let listener = pair.cards[1].listen(PORT).unwrap();
    for (lost, closer) in (0..7).flat_map(|lost| [(lost, 0), (lost, 1)]) {
        let mut numbers = 0..;
        pair.simulation
            .set_faults(Faults { duplicate: f64::from(lost > 4), ..Faults::default() })
            .unwrap();
        pair.simulation.script(move |_, frame| {
            if is_managed(frame) && numbers.next() == Some(lost) { Fate::Drop } else { Fate::Pass }
        });
        let mut ends = establish(&pair, &listener, fresh(&pair, 0));
        ends[1 - closer].post(Request::new(Work::Receive, pair.buffer(1 - closer, &[0]))).unwrap();
        pair.simulation.run_for(LONG);
        assert_eq!(ends.each_ref().map(Connection::state), [State::Ready; 2], "losing {lost}");

        ends[closer].close();
        assert_eq!(status(&pair.next(1 - closer)), Status::Flushed);
        assert_eq!(ends.each_ref().map(Connection::failure), [Some(Failure(Status::Closed)); 2]);
        pair.simulation.run_for(Duration::from_secs(2));
        let frames = record(&pair.simulation, closer);
        assert!(
            listener.next(LONG).unwrap().is_none() && frames.borrow().is_empty(),
            "losing {lost}, the exchange goes on"
        );
    }
}

#[test]
fn a_refusal_says_why_and_the_connection_can_dial_again() {
    let pair = pair();
    let mut near = fresh(&pair, 0);
    let mut refusal = |decide: &dyn Fn()| {
        near.dial(server(), &pair.options, &[]).unwrap();
        decide();
        let Err(Error::Rejected { reason, private_data }) = near.established(LONG) else {
            panic!()
        };
        (reason, private_data[..4].to_vec())
    };
    assert_eq!(refusal(&|| ()), (8, vec![0; 4]));
    let listener = pair.cards[1].listen(PORT).unwrap();
    assert!(matches!(pair.cards[1].listen(PORT), Err(Error::PortInUse(PORT))));
    let next = || listener.next(LONG).unwrap().unwrap();
    assert_eq!(refusal(&|| next().reject(b"busy").unwrap()), (28, b"busy".into()));
    assert_eq!(refusal(&|| drop(next())), (28, vec![0; 4]));
    assert!(matches!(
        near.dial(server(), &pair.options, &[0; 57]),
        Err(Error::PrivateDataTooLong(56))
    ));

    pair.simulation.script(|_, frame| if is_managed(frame) { Fate::Drop } else { Fate::Pass });
    near.dial(server(), &pair.options, &[]).unwrap();
    assert!(matches!(near.established(Duration::from_secs(1)), Err(Error::TimedOut)));
    assert!(matches!(near.established(LONG), Err(Error::Unanswered(_))));
    pair.simulation.script(|_, _| Fate::Pass);
    establish(&pair, &listener, near);
}

#[test]
fn a_slow_host_is_waited_for() {
    let pair = pair();
    let (listener, mut near, mut far) =
        (pair.cards[1].listen(PORT).unwrap(), fresh(&pair, 0), fresh(&pair, 1));
    near.dial(server(), &pair.options, &[]).unwrap();
    pair.simulation.run_for(Duration::from_secs(30));
    far.accept(listener.next(LONG).unwrap().unwrap(), &pair.options, &[]).unwrap();
    near.established(LONG).unwrap();
    assert!(listener.next(LONG).unwrap().is_none());
}

#[test]
fn more_requests_than_the_firmware_has_slots_all_get_through() {
    let pair = pair();
    let listener = pair.cards[1].listen(PORT).unwrap();
    let all: Vec<_> = (0..20).map(|_| establish(&pair, &listener, fresh(&pair, 0))).collect();
    let (nears, fars): (Vec<_>, Vec<_>) = all.into_iter().map(|[near, far]| (near, far)).unzip();
    drop(nears);
    pair.simulation.run_for(LONG);
    assert!(fars.iter().all(|far| far.failure().is_some()));
}

#[test]
fn a_peer_that_comes_back_replaces_its_stale_connection() {
    let pair = pair();
    let (listener, frames) = (pair.cards[1].listen(PORT).unwrap(), record(&pair.simulation, 0));
    let [_near, far] = establish(&pair, &listener, fresh(&pair, 0));
    let mut request = frames.take().into_iter().find(|frame| is_managed(frame)).unwrap();
    pair.simulation.inject(1, &request);
    assert!(
        listener.next(LONG).unwrap().is_none() && far.state() == State::Ready,
        "a late repeat changes nothing"
    );

    // After a restart, the same queue pair number comes with another ID.
    request[86] ^= 0x80;
    let (end, icrc) = (request.len(), icrc(&request));
    request[end - 4..].copy_from_slice(&icrc);
    pair.simulation.inject(1, &request);
    assert!(listener.next(LONG).unwrap().is_some());
    assert_eq!(far.failure(), Some(Failure(Status::Closed)));
}

fn connections_are_set_up_under_full_load(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let (listener, _load) = (pair.cards[1].listen(PORT).unwrap(), full_load(&pair));
    let start = pair.simulation.now();
    let _ends = establish(&pair, &listener, fresh(&pair, 0));
    assert!(
        pair.simulation.now() - start < Duration::from_millis(20)
            && pair.queues.iter().all(|queue| queue.poll().is_none())
    );
}
