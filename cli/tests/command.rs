//! The command, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use rand::{RngCore, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;

fn tidewire(folder: &TempDir, arguments: &str) -> Output {
    command(folder, arguments).output().unwrap()
}

fn json(folder: &TempDir, arguments: &str) -> Value {
    let output = tidewire(folder, &format!("{arguments} --json"));
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A folder with the file `source`, and its contents.
fn folder() -> (TempDir, Vec<u8>) {
    let (folder, mut bytes) = (TempDir::new().unwrap(), vec![0; 300_001]);
    rand::rngs::SmallRng::seed_from_u64(1).fill_bytes(&mut bytes);
    fs::write(folder.path().join("source"), &bytes).unwrap();
    (folder, bytes)
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_copy_goes_where_cp_would_put_it() {
    let (folder, bytes) = folder();
    let path = |name| folder.path().join(name);
    fs::create_dir(path("inside")).unwrap();
    fs::write(path("private"), "old").unwrap();
    fs::set_permissions(path("private"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("private", path("link")).unwrap();
    for (destination, written, operation) in [
        ("new", "new", "write"),
        ("inside", "inside/source", "READ"),
        ("link", "private", "send"),
        ("source", "source", "send"),
        ("new", "new", "channel"),
    ] {
        let report = json(
            &folder,
            &format!(
                "sim copy source {destination} --op {operation} --profile 100G --mtu 1k --loss 2% --rtt 10us"
            ),
        );
        assert!(fs::read(path(written)).unwrap() == bytes, "{destination}");
        assert_eq!(report["bytes"], bytes.len());
        for key in ["cycles", "goodput_gbps", "retransmitted_packets", "sim_cycles_per_second"] {
            assert!(report[key].as_f64().unwrap() > 0.0, "{key}");
        }
    }
    assert!(path("link").is_symlink());
    assert_eq!(fs::metadata(path("private")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(names(folder.path()), ["inside", "link", "new", "private", "source"]);
}

#[test]
fn a_failure_is_one_line_and_leaves_the_destination_as_it_was() {
    let (folder, bytes) = folder();
    fs::write(folder.path().join("kept"), "precious").unwrap();
    for (arguments, cause) in [
        ("sim copy missing kept", "cannot read missing: No such file"),
        ("sim copy . kept", "is a directory"),
        ("sim copy source nowhere/file", "cannot write nowhere/file: No such file"),
        ("sim copy source nowhere/", "cannot write nowhere/"),
        ("sim copy source /dev/full --profile 100g", "No space left"),
        ("sim copy source kept --loss 1", "retries exceeded"),
        ("sim copy source kept --pcap nowhere/file", "nowhere/file: No such file"),
        ("sim copy source kept --pcap /dev/full --profile 100g", "/dev/full: No space left"),
        ("sim copy source kept --vcd nowhere/file", "nowhere/file: No such file"),
        ("sim copy source kept --pcap ./source", "cannot be both"),
        ("sim copy source kept --loss 2", "a fraction from 0 to 1"),
        ("sim copy source kept --loss -1", "a fraction from 0 to 1"),
        ("sim copy source kept --mtu 1500", "256, 512, 1024, 2048 or 4096"),
        ("sim copy source kept --profile 10g", "small, 1g, 100g"),
        ("sim copy source kept --rtt 10", "with its unit"),
        ("sim copy source kept --rtt 1h", "at most 10 s"),
        ("sim copy source kept --los 0.1", "'--loss'"),
        ("sim copy source", "<DESTINATION>"),
        ("sim bench --size 3g", "at most 2 GiB"),
        ("sim bench --size 4kB", "4000 or 4096"),
        ("sim bench --op atomic --size 16", "an atomic has 8 bytes"),
        ("sim copy source kept --op atomic", "write, read, send or channel"),
        ("sim bench --no-pause", "--senders"),
        ("sim bench --page-size 3000", "power of two"),
        ("sim bench --trace nowhere/file", "cannot write nowhere/file"),
        ("sim run", "--socket"),
        ("net", "--device"),
        ("info --device verbs:rxe0", "needs a card"),
        ("send source --device sim:card", "--connect"),
        ("send missing --device sim:card --listen 1", "cannot read missing"),
        ("recv kept --device verbs:nothing --listen 1", "no RDMA device nothing"),
        ("recv kept --device sim:missing --listen 1", "missing: No such file"),
        ("send source --device sim:card --connect 192.0.2.1", "--connect"),
        ("net --device vfio:0", "sim:SOCKET"),
        ("net --device sim:missing", "missing: No such file"),
        ("sim bench --op packet --size 59", "from 60 to 4,200"),
        ("sim bench --op packet --profile 100g --count 100 --loss 50%", "did not arrive"),
        ("sim run --socket source --peer b", "source: Address already in use"),
        ("sim run --socket a --peer b --ip 192.0.2.1", "--ip"),
        ("sim run --socket a --peer b --mac 01:00:00:00:00:01", "unicast"),
        ("sim bench --count 0", "--count"),
        ("sim bench --connections 64", "from 1 to 63"),
    ] {
        let output = tidewire(&folder, arguments);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{arguments}");
        assert!(
            message.starts_with("error: ")
                && message.contains(cause)
                && message.lines().count() == 1,
            "{arguments}: {message}"
        );
    }
    assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"precious");
    assert!(fs::read(folder.path().join("source")).unwrap() == bytes);
    assert_eq!(names(folder.path()), ["kept", "source"]);
}

#[test]
fn a_benchmark_reports_rate_and_latency() {
    let folder = TempDir::new().unwrap();
    let rate = json(
        &folder,
        "sim bench --profile 100g --size 64 --count 2000 --connections 4 --both-ways",
    );
    assert_eq!(rate["bytes"], 2 * 2000 * 64);
    assert_eq!(rate["cycles_per_message"], rate["cycles"].as_f64().unwrap() / 4000.0);
    let [near, far] = ["0s", "8us"].map(|rtt| {
        json(&folder, &format!("sim bench --profile 100g --size 64 --latency --rtt {rtt}"))
    });
    let channel = json(&folder, "sim bench --profile 100g --size 64 --latency --op channel");
    assert_eq!(channel["doorbell_to_wire_cycles"], near["doorbell_to_wire_cycles"]);
    let cycles = |report: &Value, key: &str| report[key].as_u64().unwrap();
    assert!(
        (1..=56).contains(&cycles(&near, "doorbell_to_wire_cycles"))
            && cycles(&near, "one_way_cycles") <= 125,
        "{near}"
    );
    assert_eq!(
        cycles(&far, "one_way_cycles") - cycles(&near, "one_way_cycles"),
        1000,
        "4 µs at 250 MHz"
    );
}

#[test]
fn senders_share_a_switch_and_leave_a_trace() {
    let folder = TempDir::new().unwrap();
    let report = json(
        &folder,
        "sim bench --profile 100g --senders 2 --size 64k --count 16 --switch-buffer 64k --no-pause --trace t.csv",
    );
    let number = |key: &str| report[key].as_f64().unwrap();
    assert!(
        number("retransmitted_packets") > 0.0
            && number("latency_p99_cycles") > number("latency_median_cycles"),
        "{report}"
    );
    let trace = fs::read_to_string(folder.path().join("t.csv")).unwrap();
    assert!(trace.starts_with(
        "time_us,card_0_gbps,card_1_gbps,card_2_gbps,queue_bytes,retransmitted_packets\n"
    ));
    let rows: Vec<Vec<f64>> = trace
        .lines()
        .skip(1)
        .map(|line| line.split(',').map(|cell| cell.parse().unwrap()).collect())
        .collect();
    assert!(
        rows.len() > 3
            && rows.iter().all(|row| row[1] < 102.0 && row[4] <= 65536.0)
            && rows.last().unwrap()[5] > 0.0,
        "{trace}"
    );
}

/// A command that runs until it is stopped, or at the latest until the test ends.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts `command`, and waits for its `first` line.
fn start(command: &mut Command, first: &str) -> Running {
    let (mut child, mut line) =
        (Running(command.stdout(Stdio::piped()).spawn().unwrap()), String::new());
    BufReader::new(child.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line.trim_end(), first);
    child
}

fn stop(mut child: Running) {
    Command::new("sh").args(["-c", &format!("kill {}", child.0.id())]).status().unwrap();
    assert!(child.0.wait().unwrap().success());
}

fn command(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidewire"));
    command.current_dir(folder).args(arguments.split(' '));
    command
}

/// Card 1 or 2 of a pair, whose cable ends at the sockets `1` and `2`.
fn card(folder: &TempDir, own: u8) -> Running {
    let cable = format!("--socket {own} --peer {} --control card{own}", 3 - own);
    start(
        &mut command(
            folder,
            &format!(
                "sim run --profile 100g {cable} --mac 02:00:00:00:00:0{own} --ip 192.0.2.{own}/24"
            ),
        ),
        "link up",
    )
}

/// Starts `send` or `recv`, and waits until it listens.
fn listening(folder: &TempDir, arguments: &str) -> Running {
    let mut child = Running(
        command(folder, &format!("{arguments} --listen 9 --ack-timeout 2s"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut line = [0; 20];
    child.0.stderr.as_mut().unwrap().read_exact(&mut line).unwrap();
    assert_eq!(&line, b"listening on port 9\n");
    child
}

#[test]
fn a_file_crosses_between_two_running_cards_which_can_be_watched() {
    let (folder, bytes) = folder();
    let cards = [1, 2].map(|own| card(&folder, own));
    let mut receiver =
        listening(&folder, "recv arrived --device sim:card2 --buffers 2 --buffer-size 8k");
    let info = json(&folder, "info --device sim:card2");
    assert!(
        info["ip"] == "192.0.2.2/24" && info["width_bits"] == 512 && info["link"] == "up",
        "{info}"
    );
    let sent = json(
        &folder,
        "send source --device sim:card1 --connect 192.0.2.2:9 --ack-timeout 2s --mtu 4k",
    );
    assert!(receiver.0.wait().unwrap().success() && sent["bytes"] == bytes.len());
    assert!(fs::read(folder.path().join("arrived")).unwrap() == bytes);
    assert!(json(&folder, "stats --device sim:card2")["rx_frames"].as_u64() > Some(73));
    assert_eq!(json(&folder, "regs --device sim:card2")["id"], u32::from_be_bytes(*b"TIDE"));
    assert!(
        String::from_utf8(tidewire(&folder, "log --device sim:card1").stdout)
            .unwrap()
            .contains("link up")
    );

    // A receiver that cannot store the file is an error at the sender too.
    let _full = listening(&folder, "recv /dev/full --device sim:card2");
    let refused =
        tidewire(&folder, "send source --device sim:card1 --connect 192.0.2.2:9 --ack-timeout 2s");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("closed by the peer"), "{refused:?}");

    let mut live = command(&folder, "stats --device sim:card1 --live 10ms --json")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map(Running)
        .unwrap();
    let mut lines = BufReader::new(live.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.nth(2).unwrap().contains("tx_frames"));
    cards.into_iter().for_each(stop);
    assert!(
        lines.all(|line| !line.contains(&u32::MAX.to_string()))
            && !live.0.wait().unwrap().success()
    );
}

#[test]
#[ignore = "needs QEMU and rdma-core: ./x interop"]
fn interop_files_cross_to_and_from_soft_roce() {
    let ((folder, bytes), interop) = (folder(), concat!(env!("CARGO_MANIFEST_DIR"), "/../interop"));
    let mut compile = Command::new("/usr/bin/gcc");
    compile
        .env_clear()
        .env("PATH", "/usr/bin")
        .current_dir(&folder)
        .args(["-Wall", "-Wextra", "-Werror", "-o", "plain"]);
    assert!(
        compile
            .args([&format!("{interop}/plain.c"), "-libverbs", "-lrdmacm"])
            .status()
            .unwrap()
            .success()
    );
    let (card, verbs) = (card(&folder, 1), "--device verbs:rxe0 --ack-timeout 2s");

    // The guest takes the file, and sends it back: first with our own command, then with a plain program.
    for script in [
        format!(
            "$0 recv /dev/shm/f {verbs} --listen 9 2>&1 && $0 send /dev/shm/f {verbs} --connect 192.0.2.1:9"
        ),
        "./plain recv /dev/shm/f 192.0.2.2 9 && ./plain send /dev/shm/f 192.0.2.1 9".into(),
    ] {
        let script = script.replace("&&", "&& read go &&");
        let mut guest = Command::new(format!("{interop}/softroce_guest.py"));
        guest.current_dir(&folder).args("--mac 02:00:00:00:00:02 --ip 192.0.2.2/24 --socket 2 --peer 1 --stdin --timeout 300 --".split(' '));
        guest
            .args(["/bin/sh", "-c", &script, env!("CARGO_BIN_EXE_tidewire")])
            .stdin(Stdio::piped());
        let mut guest = start(
            &mut guest,
            if script.contains("plain") { "listening" } else { "listening on port 9" },
        );
        json(
            &folder,
            "send source --device sim:card1 --connect 192.0.2.2:9 --ack-timeout 2s --buffer-size 16k --mtu 4k",
        );
        let mut receiver = listening(&folder, "recv back --device sim:card1 --buffers 2");
        writeln!(guest.0.stdin.take().unwrap()).unwrap();
        assert!(
            guest.0.wait().unwrap().success() && receiver.0.wait().unwrap().success(),
            "{script}"
        );
        assert!(fs::read(folder.path().join("back")).unwrap() == bytes, "{script}");
        fs::remove_file(folder.path().join("back")).unwrap();
    }
    stop(card);
}

/// Runs `script` in the namespaces of `child`.
fn inside(child: &Running, script: &str) -> Output {
    Command::new("nsenter")
        .args([
            "--preserve-credentials",
            "-U",
            "-n",
            "-t",
            &child.0.id().to_string(),
            "sh",
            "-c",
            script,
        ])
        .output()
        .unwrap()
}

#[test]
fn a_card_on_a_socket_answers_arp_and_tidies_up() {
    let folder = TempDir::new().unwrap();
    let peer = UnixDatagram::bind(folder.path().join("peer")).unwrap();
    let arguments =
        "sim run --socket card --peer peer --mac 02-AA-00-00-00-07 --ip 192.0.2.7/24".split(' ');
    let card = start(
        Command::new(env!("CARGO_BIN_EXE_tidewire")).current_dir(&folder).args(arguments),
        "link up",
    );
    let request = [
        &[0xff; 6][..],
        &[2; 6],
        &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
        &[2; 6],
        &[192, 0, 2, 9],
        &[0; 6],
        &[192, 0, 2, 7],
    ]
    .concat();
    let mut answer = [0; 100];
    peer.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let answered =
        peer.send_to(&request, folder.path().join("card")).and_then(|_| peer.recv(&mut answer));
    stop(card);
    assert_eq!(
        (answered.unwrap(), &answer[21..32]),
        (60, &[2, 2, 0xaa, 0, 0, 0, 7, 192, 0, 2, 7][..])
    );
    assert_eq!(names(folder.path()), ["peer"]);
}

#[test]
#[ignore = "needs user namespaces, /dev/net/tun, iproute2 and busybox: ./x interop"]
fn interop_a_card_on_a_tap_device_answers_linuxs_ping() {
    let mut command = Command::new("unshare");
    let card = start(
        command.args([
            "--map-root-user",
            "--net",
            env!("CARGO_BIN_EXE_tidewire"),
            "sim",
            "run",
            "--tap",
            "card0",
            "--ip",
            "192.0.2.1/24",
        ]),
        "link up",
    );
    let script = "ip address add 192.0.2.2/24 dev card0 && ip link set card0 up && busybox ping -c 2 -W 20 -s 1400 192.0.2.1";
    let pinged = inside(&card, script);
    stop(card);
    assert!(pinged.status.success(), "{pinged:?}");
}

#[test]
#[ignore = "needs user namespaces, /dev/net/tun, iproute2 and busybox: ./x interop"]
fn interop_two_cards_become_interfaces_and_outlive_their_owners() {
    let (folder, program) = (TempDir::new().unwrap(), env!("CARGO_BIN_EXE_tidewire"));
    let cards = [1, 2].map(|own| card(&folder, own));
    for _ in 0..2 {
        let [near, far] = [1, 2].map(|own| {
            let mut command = Command::new("unshare");
            command.current_dir(&folder).args([
                "--map-root-user",
                "--net",
                program,
                "net",
                "--device",
                &format!("sim:card{own}"),
            ]);
            start(&mut command, &format!("interface tidewire0 192.0.2.{own}"))
        });
        let (pinged, second) = (
            inside(&near, "busybox ping -c 2 -W 20 -s 5000 192.0.2.2"),
            tidewire(&folder, "net --device sim:card1"),
        );
        stop(near);
        drop(far);
        assert!(
            pinged.status.success()
                && String::from_utf8_lossy(&second.stderr).contains("another program owns"),
            "{pinged:?} {second:?}"
        );
        std::thread::sleep(Duration::from_secs(1));
    }
    cards.into_iter().for_each(stop);
    assert!(names(folder.path()).is_empty());
}
