//! A card against Linux Soft-RoCE in a guest. `./x interop` runs these, as they need QEMU.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::Duration;

use tidewire_host::*;
use tidewire_sim::{Cable, Config, Faults, Profile, Simulation};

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
                .args([&format!("{FOLDER}/peer.c"), "-libverbs"])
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

    /// Gives the peer a command, and runs the card until it answers.
    fn ask(&mut self, command: &str) -> Vec<u64> {
        writeln!(self.guest.stdin.as_mut().unwrap(), "{command}").unwrap();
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

fn exchange_everything(profile: Profile) {
    let folder = tempfile::tempdir().unwrap();
    let cable =
        Cable::Socket { own: folder.path().join("card"), peer: folder.path().join("guest") };
    let simulation = Simulation::new(&Config { cable, ..config(profile) }).unwrap();
    let (card, mut linux) = (simulation.open(0).unwrap(), Linux::boot(&simulation, folder.path()));
    let queue = card.completion_queue(16).unwrap();
    let (mut exposed, mut buffer) =
        (card.expose(100_000, Rights::ReadWrite).unwrap(), card.buffer(100_000).unwrap());
    let RemoteBuffer { address, key } = exposed.remote(1);
    let finish = || {
        let done = queue.wait(PATIENCE).expect("a completion");
        done.result.map(|()| done.buffer).unwrap()
    };
    linux.ask("ping");

    let clean = [Mtu::Bytes256, Mtu::Bytes512, Mtu::Bytes1024, Mtu::Bytes2048, Mtu::Bytes4096]
        .map(|mtu| (mtu, 0.0));
    let mut seeds = (1..).map(|n| n * 1_000_003);
    for (mtu, loss) in clean.into_iter().chain([(Mtu::Bytes1024, 0.02)]) {
        let mut connection = queue.connection(Depth::default()).unwrap();
        connection.set_first_psn(0xff_fff0);
        let Endpoint { qpn, psn, .. } = connection.endpoint();
        let [peer_qpn, peer_psn, peer_address, peer_key] =
            linux.ask(&format!("connect {qpn} {psn} {}", mtu.bytes()))[..]
        else {
            panic!()
        };
        let peer =
            Endpoint { ip: Simulation::address(1).ip, qpn: peer_qpn as u32, psn: peer_psn as u32 };
        let remote = RemoteBuffer { address: peer_address, key: peer_key as u32 };
        connection
            .connect(
                peer,
                &Options { mtu, ack_timeout: Duration::from_millis(300), ..Options::default() },
            )
            .unwrap();
        simulation.set_faults(Faults { loss, ..Faults::default() }).unwrap();

        for length in [0, 1, 62, mtu.bytes(), 2 * mtu.bytes() + 3, 70_001] {
            let mut seed = || seeds.next().unwrap();
            for work in [Work::Send, Work::Write(remote)] {
                let seed = seed();
                buffer.set_len(length);
                buffer.copy_from_slice(&pattern(seed, length));
                if work == Work::Send {
                    linux.ask("receive");
                }
                connection.post(Request::new(work, buffer)).unwrap();
                buffer = finish();
                if work == Work::Send {
                    assert_eq!(linux.ask("wait"), [length as u64]);
                }
                linux.ask(&format!("check {seed} {length}"));
            }

            let theirs = seed();
            linux.ask(&format!("fill {theirs} {length}"));
            connection.post(Request::new(Work::Read(remote), buffer)).unwrap();
            buffer = finish();
            assert!(*buffer == pattern(theirs, length), "our READ of {length}");

            let theirs = seed();
            linux.ask(&format!("fill {theirs} {length}"));
            connection.post(Request::new(Work::Receive, buffer)).unwrap();
            linux.ask(&format!("send {length}"));
            buffer = finish();
            assert!(*buffer == pattern(theirs, length), "their SEND of {length}");
            linux.ask(&format!("write {length} {address} {key}"));
            assert!(
                contents(&exposed, 1 + length)[1..] == pattern(theirs, length),
                "their WRITE of {length}"
            );

            let ours = seed();
            exposed.write(1, &pattern(ours, length));
            linux.ask(&format!("read {length} {address} {key}"));
            linux.ask(&format!("check {ours} {length}"));
        }
        simulation.set_faults(Faults::default()).unwrap();
    }
    assert_eq!(
        [Counter::RxBadIcrc, Counter::RxMalformed].map(|counter| card.counter(counter)),
        [0, 0]
    );
    assert!(card.counter(Counter::Retransmitted) > 0, "nothing was lost");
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
