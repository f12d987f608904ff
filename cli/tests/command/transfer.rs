//! `send` and `recv`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::*;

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
