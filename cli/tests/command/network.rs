//! `sim run` and `net`, against other network stacks.

use std::os::unix::net::UnixDatagram;
use std::process::{Command, Output};
use std::time::Duration;

use tempfile::TempDir;

use crate::support::*;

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
                &format!("--serve=owner{own}"),
            ]);
            start(&mut command, &format!("interface tidewire0 192.0.2.{own}"))
        });
        let (pinged, second) = (
            inside(&near, "busybox ping -c 2 -W 20 -s 5000 192.0.2.2"),
            tidewire(&folder, "net --device sim:card1"),
        );
        assert_eq!(json(&folder, "info --device owner:owner2")["ip"], "192.0.2.2/24");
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
    assert_eq!(
        names(folder.path()),
        ["owner2"],
        "only the owner that was killed leaves its socket"
    );
}
