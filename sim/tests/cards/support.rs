//! What the tests share. Frames are built and read here from the specification, not from `spec`.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Wake;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use tidewire_host::*;
use tidewire_sim::workload::Testbed;
use tidewire_sim::{Config, Fate, Faults, Profile, Simulation};

/// Declares a test for each width from a function that takes the profile's [`Config`].
macro_rules! at_both_widths {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_1g() {
                super::$test($crate::support::config(tidewire_sim::Profile::GIGABIT));
            }

            #[test]
            fn on_100g() {
                super::$test($crate::support::config(tidewire_sim::Profile::HUNDRED_GIGABIT));
            }
        }
    )*};
}
pub(crate) use at_both_widths;

pub const LONG: Duration = Duration::from_secs(10);
pub const TWO_PERCENT_EACH: Faults =
    Faults { loss: 0.02, corrupt: 0.02, duplicate: 0.02, reorder: 0.02, reorder_depth: 3 };

pub fn config(profile: Profile) -> Config {
    Config { profile, ..Config::default() }
}

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// Two cards, each with a completion queue.
pub struct Pair {
    pub queues: [CompletionQueue; 2],
    pub cards: [Card; 2],
    pub simulation: Simulation,
    pub options: Options,
}

impl Pair {
    pub fn new(config: &Config, mtu: Mtu) -> Self {
        Pair::with(config, mtu, |address| address)
    }

    /// The same, with each card's address changed.
    pub fn with(config: &Config, mtu: Mtu, change: impl Fn(Address) -> Address) -> Self {
        let simulation = Simulation::new(config).unwrap();
        let cards = [0, 1].map(|card| {
            Card::open(simulation.platform(card), change(Simulation::address(card))).unwrap()
        });
        let options = Testbed { cards: vec![], simulation: simulation.clone(), mtu }.options(4);
        Pair {
            queues: cards.each_ref().map(|card| card.completion_queue(1000).unwrap()),
            cards,
            simulation,
            options,
        }
    }

    /// Card 0's end and card 1's. Their PSNs wrap within a few packets.
    pub fn connect(&self) -> [Connection; 2] {
        let [mut near, mut far] =
            self.queues.each_ref().map(|queue| queue.connection(Depth::default()).unwrap());
        near.set_first_psn(0xff_fffe);
        far.set_first_psn(0xff_fffb);
        near.connect(far.endpoint(), &self.options).unwrap();
        far.connect(near.endpoint(), &self.options).unwrap();
        [near, far]
    }

    pub fn buffer(&self, card: usize, bytes: &[u8]) -> Buffer {
        let mut buffer = self.cards[card].buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }

    pub fn expose(&self, card: usize, bytes: &[u8], rights: Rights) -> Exposed {
        let mut exposed = self.cards[card].expose(bytes.len(), rights).unwrap();
        exposed.write(0, bytes);
        exposed
    }

    #[track_caller]
    pub fn next(&self, card: usize) -> Completion {
        self.queues[card].wait(LONG).expect("a completion")
    }

    /// Runs one request of card 0's to its end.
    #[track_caller]
    pub fn run(&self, connection: &mut Connection, work: Work, buffer: Buffer) -> Completion {
        connection.post(Request::new(work, buffer)).unwrap();
        self.next(0)
    }
}

/// Keeps the link full in both directions for a long time.
pub fn full_load(pair: &Pair) -> ([Connection; 2], [Exposed; 2]) {
    let (mut ends, exposed) = (
        pair.connect(),
        [1, 0].map(|card| pair.cards[card].expose(1 << 29, Rights::Write).unwrap()),
    );
    for (card, end) in ends.iter_mut().enumerate() {
        end.post(Request::new(
            Work::Write(exposed[card].remote(0)),
            pair.cards[card].buffer(1 << 29).unwrap(),
        ))
        .unwrap();
    }
    (ends, exposed)
}

/// A task that counts how often it is woken.
#[derive(Default)]
pub struct Alarm(AtomicUsize);

impl Alarm {
    pub fn rung(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub fn status(completion: &Completion) -> Status {
    completion.result.err().map_or(Status::Ok, |failure| failure.0)
}

pub fn contents(exposed: &Exposed, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    exposed.read(0, &mut bytes);
    bytes
}

/// Every frame that end `from` sends from now on.
pub fn record(simulation: &Simulation, from: usize) -> Rc<RefCell<Vec<Vec<u8>>>> {
    let frames = Rc::new(RefCell::new(vec![]));
    let seen = frames.clone();
    simulation.script(move |end, frame| {
        seen.borrow_mut().extend((end == from).then(|| frame.to_vec()));
        Fate::Pass
    });
    frames
}

pub fn is_roce(frame: &[u8]) -> bool {
    frame.len() >= 58
        && frame[12..14] == [8, 0]
        && frame[23] == 17
        && frame[36..38] == 4791u16.to_be_bytes()
}

/// Where an IP packet ends in its frame.
pub fn packet_end(frame: &[u8]) -> usize {
    14 + usize::from(u16::from_be_bytes([frame[16], frame[17]]))
}

/// The bytes that the ICRC does not cover.
pub const VARIANT: [usize; 7] = [15, 22, 24, 25, 40, 41, 46];

pub fn icrc(frame: &[u8]) -> [u8; 4] {
    icrc_until(frame, packet_end(frame))
}

/// The same for a packet that ends at `end`, whatever its IP header says.
pub fn icrc_until(frame: &[u8], end: usize) -> [u8; 4] {
    let mut covered = frame[..end - 4].to_vec();
    (6..14).chain(VARIANT).for_each(|at| covered[at] = 0xff);
    crc32fast::hash(&covered[6..]).to_le_bytes()
}

pub fn mend_ip_checksum(frame: &mut [u8]) {
    let sum = etherparse::checksum::Sum16BitWords::new()
        .add_slice(&frame[14..24])
        .add_slice(&frame[26..34]);
    frame[24..26].copy_from_slice(&sum.ones_complement().to_ne_bytes());
}

/// A datagram to card `to` from the other's address.
pub fn udp_frame(to: usize, port: u16, payload: &[u8]) -> Vec<u8> {
    let ([from, to], mut frame) = ([1 - to, to].map(Simulation::address), vec![]);
    let builder = etherparse::PacketBuilder::ethernet2(from.mac, to.mac).ipv4(
        from.ip.octets(),
        to.ip.octets(),
        9,
    );
    builder.udp(50_000, port).write(&mut frame, payload).unwrap();
    frame
}

/// A frame to card 1 from card 0's address. `rest` is the extended headers and the payload.
pub fn roce_frame(opcode: u8, qpn: u32, psn: u32, rest: &[u8]) -> Vec<u8> {
    let pad = rest.len().next_multiple_of(4) - rest.len();
    let bth = [
        [opcode, (pad as u8) << 4, 0xff, 0xff],
        qpn.to_be_bytes(),
        (1 << 31 | psn & 0xff_ffff).to_be_bytes(),
    ];
    let transport = [bth.as_flattened(), rest, &vec![0; pad + 4]].concat();
    let mut frame = udp_frame(1, 4791, &transport);
    let (end, icrc) = (frame.len(), icrc(&frame));
    frame[end - 4..].copy_from_slice(&icrc);
    frame
}

pub fn reth(remote: RemoteBuffer, length: usize) -> Vec<u8> {
    [&remote.address.to_be_bytes()[..], &remote.key.to_be_bytes(), &(length as u32).to_be_bytes()]
        .concat()
}
