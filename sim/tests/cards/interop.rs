//! A card against Linux Soft-RoCE in a guest. `./x interop` runs these, as they need QEMU.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddrV4;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::{Cable, Config, Fate, Faults, Profile, Simulation};

use crate::support::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../interop");
const PATIENCE: Duration = Duration::from_secs(120);

/// `interop/peer.c`, running in a guest at card 1's address.
struct Linux {
    guest: Child,
    lines: Receiver<String>,
    simulation: Simulation,
}

impl Linux {
    fn boot(simulation: &Simulation, folder: &Path) -> Self {
        let peer = folder.join("peer");
        // Debian's compiler, as the guest runs Debian's libraries.
        let mut compile = Command::new("/usr/bin/gcc");
        compile
            .env_clear()
            .env("PATH", "/usr/bin")
            .args(["-Wall", "-Wextra", "-Werror", "-O1", "-o"])
            .arg(&peer);
        assert!(
            compile
                .args([&format!("{FOLDER}/peer.c"), "-libverbs", "-lrdmacm"])
                .status()
                .expect("gcc: use ./x interop")
                .success()
        );
        let mut guest = Command::new(format!("{FOLDER}/softroce_guest.py"))
            .current_dir(folder)
            .args("--mac 02:00:00:00:00:02 --ip 192.0.2.2/24 --socket guest --peer card --stdin --timeout 600 --".split(' '))
            .arg(peer)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ((sender, lines), output) = (channel(), BufReader::new(guest.stdout.take().unwrap()));
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Linux { guest, lines, simulation: simulation.clone() }
    }

    fn tell(&mut self, command: &str) {
        writeln!(self.guest.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    fn ask(&mut self, command: &str) -> Vec<u64> {
        self.tell(command);
        self.answer(command)
    }

    /// Runs the card until the peer answers.
    fn answer(&mut self, command: &str) -> Vec<u64> {
        let deadline = self.simulation.now() + PATIENCE;
        let line = loop {
            match self.lines.try_recv() {
                Err(TryRecvError::Empty) if self.simulation.now() < deadline => {
                    self.simulation.run_for(Duration::from_millis(2))
                }
                answer => break answer.unwrap_or_else(|_| panic!("no answer to {command}")),
            }
        };
        let numbers = line.strip_prefix("ok").unwrap_or_else(|| panic!("{command}: {line}"));
        numbers.split_whitespace().map(|number| number.parse().unwrap()).collect()
    }
}

impl Drop for Linux {
    fn drop(&mut self) {
        // The peer, and with it the guest, ends with its input.
        drop(self.guest.stdin.take());
        _ = self.guest.wait();
    }
}

/// What the peer's `fill` writes and its `check` expects.
fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length).map(|at| (((seed + at) as u32).wrapping_mul(2_654_435_761) >> 24) as u8).collect()
}

/// A card and Linux on one cable.
struct Lab {
    linux: Linux,
    queue: CompletionQueue,
    exposed: Exposed,
    card: Card,
    /// The last that a pattern has used.
    seed: usize,
}

impl Lab {
    fn fresh_pattern(&mut self, length: usize) -> (usize, Vec<u8>) {
        self.seed += 1_000_003;
        (self.seed, pattern(self.seed, length))
    }

    /// Has Linux put a new pattern in its buffer.
    fn their_pattern(&mut self, length: usize) -> Vec<u8> {
        let (seed, data) = self.fresh_pattern(length);
        self.linux.ask(&format!("fill {seed} {length}"));
        data
    }

    /// A request whose data is in two buffers.
    fn request(&self, work: Work, data: &[u8], immediate: Option<u32>) -> Request {
        let (front, back) = data.split_at(data.len() / 3);
        let mut buffers = self.card.buffers(2, data.len()).unwrap();
        for (buffer, part) in buffers.iter_mut().zip([front, back]) {
            buffer.set_len(part.len());
            buffer.copy_from_slice(part);
        }
        let first = buffers.remove(0);
        Request {
            more: buffers,
            flags: Flags { immediate, ..Flags::default() },
            ..Request::new(work, first)
        }
    }

    /// The next completion, and all that its buffers hold.
    fn finish(&self) -> (Completion, Vec<u8>) {
        let done = self.queue.wait(PATIENCE).expect("a completion");
        done.result.unwrap();
        let data = [&done.buffer]
            .into_iter()
            .chain(&done.more)
            .flat_map(|buffer| buffer.to_vec())
            .collect();
        (done, data)
    }

    fn send_and_write_to_linux(
        &mut self,
        connection: &mut Connection,
        remote: RemoteBuffer,
        length: usize,
        immediate: Option<u32>,
    ) {
        for work in [Work::Send, Work::Write(remote)] {
            let ((seed, data), receives) =
                (self.fresh_pattern(length), work == Work::Send || immediate.is_some());
            if receives {
                self.linux.ask("receive");
            }
            connection.post(self.request(work, &data, immediate)).unwrap();
            self.finish();
            if receives {
                assert_eq!(
                    self.linux.ask("wait")[..2],
                    [length as u64, immediate.unwrap_or(0).into()]
                );
            }
            self.linux.ask(&format!("check {seed} {length}"));
        }
    }

    fn send_and_write_from_linux(
        &mut self,
        connection: &mut Connection,
        length: usize,
        immediate: Option<u32>,
    ) {
        let (RemoteBuffer { address, key }, word) =
            (self.exposed.remote(1), immediate.unwrap_or(0));
        for written in [false, true] {
            let (data, receives) = (self.their_pattern(length), !written || immediate.is_some());
            if receives {
                connection
                    .post(self.request(Work::Receive, &vec![0; length / 2 + 1], None))
                    .unwrap();
            }
            self.linux.ask(&format!(
                "{} {length} {address} {key} {word}",
                if written { "write" } else { "send" }
            ));
            let mut arrived = vec![];
            if receives {
                let done;
                (done, arrived) = self.finish();
                assert_eq!(
                    done.received,
                    Some(Received {
                        length,
                        immediate,
                        written,
                        solicited: false,
                        source_qpn: None
                    })
                );
            }
            assert!(
                data == if written {
                    contents(&self.exposed, 1 + length).split_off(1)
                } else {
                    arrived
                },
                "{length} bytes"
            );
        }
    }

    fn read_both_ways(&mut self, connection: &mut Connection, remote: RemoteBuffer, length: usize) {
        let theirs = self.their_pattern(length);
        connection.post(self.request(Work::Read(remote), &vec![0; length], None)).unwrap();
        assert!(self.finish().1 == theirs, "our READ of {length}");
        let ((seed, ours), RemoteBuffer { address, key }) =
            (self.fresh_pattern(length), self.exposed.remote(1));
        self.exposed.write(1, &ours);
        self.linux.ask(&format!("read {length} {address} {key}"));
        self.linux.ask(&format!("check {seed} {length}"));
    }

    fn atomics_both_ways(&mut self, connection: &mut Connection, remote: RemoteBuffer) {
        const STEP: u64 = 0x0102_0304_0506_0708;
        let start = u64::from_le_bytes(self.their_pattern(8).try_into().unwrap());
        let sum = start.wrapping_add(STEP);
        let swap = |expected| Work::CompareSwap { remote, expected, new: STEP };
        for (work, original) in [
            (Work::FetchAdd(remote, STEP), start),
            (swap(start), sum),
            (swap(sum), sum),
            (Work::FetchAdd(remote, 0), STEP),
        ] {
            connection.post(Request::new(work, self.card.buffer(8).unwrap())).unwrap();
            assert_eq!(self.finish().0.original(), Some(original), "{work:?}");
        }
        let RemoteBuffer { address, key } = self.exposed.remote(0);
        self.exposed.write(0, &start.to_le_bytes());
        for (verb, operand, original) in
            [("add", STEP, start), ("swap", start, sum), ("swap", sum, sum)]
        {
            assert_eq!(
                self.linux.ask(&format!("{verb} {operand} {address} {key} {STEP}")),
                [original],
                "{verb}"
            );
        }
        assert_eq!(contents(&self.exposed, 8), STEP.to_le_bytes());
    }

    /// `answer` is what the peer says of a new connection.
    fn every_operation(&mut self, connection: &mut Connection, answer: &[u64], lengths: &[usize]) {
        let remote = RemoteBuffer { address: answer[2], key: answer[3] as u32 };
        for (&length, immediate) in
            lengths.iter().flat_map(|length| [(length, None), (length, Some(0x1234_5678))])
        {
            self.send_and_write_to_linux(connection, remote, length, immediate);
            self.send_and_write_from_linux(connection, length, immediate);
        }
        lengths.iter().for_each(|&length| self.read_both_ways(connection, remote, length));
        self.atomics_both_ways(connection, remote);
    }

    fn by_hand(&mut self, mtu: Mtu, loss: f64) {
        let mut connection = self.queue.connection(Depth::default()).unwrap();
        connection.set_first_psn(0xff_fff0);
        let Endpoint { qpn, psn, .. } = connection.endpoint();
        let answer = self.linux.ask(&format!("connect {qpn} {psn} {}", mtu.bytes()));
        let peer = Endpoint {
            ip: Simulation::address(1).ip,
            qpn: answer[0] as u32,
            psn: answer[1] as u32,
        };
        connection.connect(peer, &Options { mtu, ..options() }).unwrap();
        self.linux.simulation.set_faults(Faults { loss, ..Faults::default() }).unwrap();
        let lengths = [0, 2 * mtu.bytes() + 3, 1, mtu.bytes(), 20_002];
        // Each loss costs a timeout of real time.
        self.every_operation(
            &mut connection,
            &answer,
            &lengths[..if loss > 0.0 && mtu != Mtu::Bytes1024 { 2 } else { 5 }],
        );
        self.linux.simulation.set_faults(Faults::default()).unwrap();
    }

    /// Loses the next IP frame, whichever way it goes.
    fn lose_next(&self) {
        let mut lost = false;
        self.linux.simulation.script(move |_, frame| {
            if frame[12..14] == [8, 0] && !std::mem::replace(&mut lost, true) {
                Fate::Drop
            } else {
                Fate::Pass
            }
        });
    }

    /// In each direction, the one with 301 bytes follows another that is lost.
    fn datagrams(&mut self) {
        const QKEY: u32 = 0x1111_1111;
        let mut own = self
            .queue
            .datagrams(Depth::default(), &Options { mtu: Mtu::Bytes4096, ..options() }, QKEY)
            .unwrap();
        let (own_qpn, qpn) =
            (own.endpoint().qpn, self.linux.ask(&format!("datagrams {QKEY}"))[0] as u32);
        let path = self.card.path(Simulation::address(1).ip, &options()).unwrap();
        for (length, immediate) in [(0, None), (1, Some(7)), (301, None), (4096, Some(9))] {
            let ((seed, data), word) = (self.fresh_pattern(length), immediate.unwrap_or(0));
            self.linux.ask("receive");
            if length == 301 {
                self.lose_next();
                own.post(self.request(Work::SendTo(path.to(qpn, QKEY)), b"lost", None)).unwrap();
                self.finish();
            }
            own.post(self.request(Work::SendTo(path.to(qpn, QKEY)), &data, immediate)).unwrap();
            self.finish();
            assert_eq!(self.linux.ask("wait"), [40 + length as u64, word.into(), own_qpn.into()]);
            self.linux.ask(&format!("check {seed} {length} 40"));

            let data = self.their_pattern(length);
            own.post(self.request(Work::Receive, &[0; 3000], None)).unwrap();
            if length == 301 {
                self.lose_next();
                self.linux.ask(&format!("send 4 {own_qpn} {QKEY} 0"));
            }
            self.linux.ask(&format!("send {length} {own_qpn} {QKEY} {word}"));
            let (done, arrived) = self.finish();
            assert_eq!(
                done.received.map(|message| (message.source_qpn, message.immediate)),
                Some((Some(qpn), immediate))
            );
            assert!(arrived[32..40] == [192, 0, 2, 2, 192, 0, 2, 1] && arrived[40..] == data);
        }
    }

    /// Each side rejects, connects and disconnects. With `lossy`, the first of each kind of message is lost.
    fn through_the_manager(&mut self, lossy: bool) {
        let (server, mut seen) =
            (SocketAddrV4::new(Simulation::address(1).ip, 7000 + u16::from(lossy)), vec![]);
        self.linux.simulation.script(move |end, frame| {
            let kind = (is_roce(frame) && frame[47..50] == [0, 0, 1])
                .then(|| (end, frame[79]))
                .filter(|kind| lossy && !seen.contains(kind));
            seen.extend(kind);
            if kind.is_some() { Fate::Drop } else { Fate::Pass }
        });
        let mut dialled = self.queue.connection(Depth::default()).unwrap();
        dialled.dial(server, &options(), &[]).unwrap();
        assert!(matches!(dialled.established(PATIENCE), Err(Error::Rejected { reason: 8, .. })));
        self.linux.ask(&format!("listen {}", server.port()));
        dialled.dial(server, &options(), b"from the card").unwrap();
        let answer = self.linux.ask("accept");
        assert!(dialled.established(PATIENCE).unwrap().starts_with(b"from Linux\0"));
        self.every_operation(&mut dialled, &answer, &[5000]);
        drop(dialled);
        self.linux.ask("left");

        assert_eq!(self.linux.ask("dial 7100"), [8]);
        let (listener, mut accepted) =
            (self.card.listen(7100).unwrap(), self.queue.connection(Depth::default()).unwrap());
        self.linux.tell("dial 7100");
        listener.next(PATIENCE).unwrap().unwrap().reject(&[]).unwrap();
        assert_eq!(self.linux.answer("dial"), [28]);
        self.linux.tell("dial 7100");
        let incoming = listener.next(PATIENCE).unwrap().unwrap();
        assert!(
            incoming.private_data.starts_with(b"from Linux\0") && incoming.mtu == Mtu::Bytes4096
        );
        accepted.accept(incoming, &options(), b"from the card").unwrap();
        let answer = self.linux.answer("dial");
        self.every_operation(&mut accepted, &answer, &[5000]);
        self.linux.ask("leave");
        assert_eq!(accepted.failure(), Some(Failure(Status::Closed)));
        self.linux.simulation.script(|_, _| Fate::Pass);
    }
}

/// Linux's timers run on the wall clock.
fn options() -> Options {
    Options { ack_timeout: Duration::from_millis(600), ..Options::default() }
}

fn exchange_everything(profile: Profile) {
    let folder = tempfile::tempdir().unwrap();
    let cable =
        Cable::Socket { own: folder.path().join("card"), peer: folder.path().join("guest") };
    let simulation =
        Simulation::new(&Config { cable, page_bytes: Some(4096), ..config(profile) }).unwrap();
    let mut linux = Linux::boot(&simulation, folder.path());
    linux.ask("dhcp");
    let card =
        Card::open(simulation.platform(0), Address::dhcp(Simulation::address(0).mac)).unwrap();
    assert_eq!(card.wait_for_address(PATIENCE).unwrap(), Simulation::address(0).ip);
    linux.ask("ping");

    let (queue, exposed) =
        (card.completion_queue(16).unwrap(), card.expose(100_000, Rights::All).unwrap());
    let mut lab = Lab { linux, queue, exposed, card, seed: 0 };
    for mtu in [Mtu::Bytes256, Mtu::Bytes512, Mtu::Bytes1024, Mtu::Bytes2048, Mtu::Bytes4096] {
        [0.0, 0.05].into_iter().for_each(|loss| lab.by_hand(mtu, loss));
    }
    lab.datagrams();
    [false, true].into_iter().for_each(|lossy| lab.through_the_manager(lossy));
    lab.lose_next();
    lab.linux.ask("ping");
    assert_eq!(
        [Counter::RxBadIcrc, Counter::RxMalformed].map(|counter| lab.card.counter(counter)),
        [0, 0]
    );
    assert!(lab.card.counter(Counter::Retransmitted) > 0, "nothing was lost");
}

#[test]
#[ignore = "needs QEMU and rdma-core: ./x interop"]
fn on_1g() {
    exchange_everything(Profile::GIGABIT);
}

#[test]
#[ignore = "needs QEMU and rdma-core: ./x interop"]
fn on_100g() {
    exchange_everything(Profile::HUNDRED_GIGABIT);
}
