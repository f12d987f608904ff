//! `events`, `neighbours`, `signal`, `reset` and `link`, with and without another program that owns the card.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tidewire_host::Platform;
use tidewire_host::remote::{RemotePlatform, Role};
use tidewire_spec::registers::{HostRegister, ID};

use crate::support::*;

fn text(folder: &TempDir, arguments: &str) -> String {
    let output = tidewire(folder, arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The first neighbour. On a busy machine, a simulated card may answer too late for one search.
fn find(folder: &TempDir, device: &str) -> Value {
    let search =
        |_| json(folder, &format!("neighbours --device {device}"))["neighbours"][0].clone();
    (0..10).map(search).find(|found| found["state"] == "alive").expect("a neighbour")
}

#[test]
fn cards_find_and_signal_each_other() {
    let folder = TempDir::new().unwrap();
    let cards = [1, 2].map(|own| card_of("1g", &folder, own));
    let neighbour =
        json!({ "mac": "02:00:00:00:00:02", "ip": "192.0.2.2", "port": "main", "state": "alive" });
    assert_eq!(json(&folder, "neighbours --device sim:card1 --known")["neighbours"], json!([]));
    assert_eq!(find(&folder, "sim:card1"), neighbour);
    assert!(
        text(&folder, "neighbours --device sim:card1 --known")
            .contains("02:00:00:00:00:02  192.0.2.2")
    );

    let mut follow = command(&folder, "events --device sim:card2 --follow --json");
    let mut follower = Running(follow.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    let mut events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(events.next().unwrap()["code"], "started");
    for (signal, to) in [(1, "192.0.2.2"), (2, "02:00:00:00:00:02"), (3, "ALL")] {
        let sent = json(&folder, &format!("signal {signal} --to {to} --device sim:card1"));
        assert_eq!(sent, json!({ "signal": signal, "acknowledged": 1 }));
        let heard = events.find(|event| event["code"] == "signal_received").unwrap();
        assert_eq!(heard["values"], json!([0xc000_0201u32, signal]));
    }
    stop(follower);
    assert!(text(&folder, "events --device sim:card2").contains("signal 3 from 192.0.2.1"));
    fails(&folder, "signal 1 --to 192.0.2.9 --device sim:card1", "192.0.2.9");

    // Card 2 is deaf while its receive side is held, but can still be managed.
    assert_eq!(json(&folder, "reset receive --hold 60s --device sim:card2")["state"], "in reset");
    let info = json(&folder, "info --device sim:card2");
    assert!(info["receive_side"] == "in reset" && info["send_side"] == "running", "{info}");
    fails(&folder, "signal 1 --to 02:00:00:00:00:02 --device sim:card1", "did not acknowledge");
    assert_eq!(json(&folder, "reset receive --device sim:card2")["state"], "running");
    assert_eq!(
        json(&folder, "signal 1 --to 02:00:00:00:00:02 --device sim:card1")["acknowledged"],
        1
    );
    fails(&folder, "reset send --hold 2min --device sim:card2", "60 s");

    let link =
        json(&folder, "link --second-port reserve --keepalive 2s --self-test --device sim:card1");
    let facts = ["main_port", "second_port", "second_port_use", "active_port", "keepalive_ms"];
    assert_eq!(
        json!(facts.map(|name| &link[name])),
        json!(["up", "down", "reserve", "main", 2000])
    );
    assert_eq!(json(&folder, "link --loopback on --device sim:card1")["loopback"], true);
    cards.into_iter().for_each(stop);
}

#[test]
fn an_owner_that_is_blocked_still_serves_its_socket() {
    let (folder, bytes) = folder();
    let path = |name| folder.path().join(name);
    let cards = [1, 2].map(|own| card_of("1g", &folder, own));
    // What a program that was killed leaves behind.
    drop(UnixListener::bind(path("receiver")).unwrap());
    let mut receiver = listening(&folder, "recv arrived --device sim:card2 --serve receiver");
    assert_eq!(fs::metadata(path("receiver")).unwrap().permissions().mode() & 0o777, 0o600);
    for taken in ["receiver", "source"] {
        fails(
            &folder,
            &format!("send source --device sim:card1 --listen 9 --serve {taken}"),
            "in use",
        );
    }

    let mut send = command(
        &folder,
        "send - --device sim:card1 --connect 192.0.2.2:9 --ack-timeout 2s --serve sender",
    );
    let mut sender = Running(send.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    let mut pipe = sender.0.stdin.take().unwrap();
    // This is more than a pipe holds, so the sender has its channel by the end, and then waits for more.
    pipe.write_all(&bytes[..100_000]).unwrap();
    assert_eq!(json(&folder, "info --device owner:sender")["ip"], "192.0.2.1/24");
    assert_eq!(
        json(&folder, "signal 2 --to 02:00:00:00:00:02 --device owner:sender")["acknowledged"],
        1
    );
    for device in ["owner:receiver", "sim:card2"] {
        assert_eq!(find(&folder, device)["ip"], "192.0.2.1");
        json(&folder, &format!("reset send --device {device}"));
        let events = text(&folder, &format!("events --device {device}"));
        assert!(
            events.contains("signal 2 from 192.0.2.1") && events.contains("send side out of reset"),
            "{events}"
        );
    }

    // A caller can neither take the card nor ring its doorbells.
    let refused = RemotePlatform::connect(&path("sender"), Role::Owner).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::ResourceBusy);
    for socket in ["sender", "card1"] {
        let caller = RemotePlatform::connect(&path(socket), Role::Watcher).unwrap();
        assert_eq!(caller.read(HostRegister::Id.offset()), ID);
        caller.write(HostRegister::SendDoorbell.offset(), 0);
        assert_eq!(caller.read(HostRegister::Id.offset()), u32::MAX);
    }
    assert_eq!(json(&folder, "stats --device owner:sender")["bad_doorbells"], 0);

    pipe.write_all(&bytes[100_000..]).unwrap();
    drop(pipe);
    assert!(sender.0.wait().unwrap().success() && receiver.0.wait().unwrap().success());
    assert!(fs::read(path("arrived")).unwrap() == bytes);
    assert!(
        !interrupt(listening(&folder, "recv never --device sim:card2 --serve receiver")).success()
    );
    cards.into_iter().for_each(stop);
    assert_eq!(names(folder.path()), ["arrived", "source"]);
}
