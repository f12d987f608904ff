//! The command, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use rand::{RngCore, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;

fn tidewire(folder: &TempDir, arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tidewire"))
        .current_dir(folder)
        .args(arguments.split(' '))
        .output()
        .unwrap()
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
        ("sim copy source kept --op atomic", "write, read or send"),
        ("sim bench --no-pause", "--senders"),
        ("sim bench --page-size 3000", "power of two"),
        ("sim bench --trace nowhere/file", "cannot write nowhere/file"),
        ("sim run", "--socket"),
        ("net", "--device"),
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
    let cards = [(1, 2), (2, 1)].map(|(own, peer)| {
        let arguments = format!("sim run --socket {own} --peer {peer} --control card{own} --mac 02:00:00:00:00:0{own} --ip 192.0.2.{own}/24");
        start(Command::new(program).current_dir(&folder).args(arguments.split(' ')), "link up")
    });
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
