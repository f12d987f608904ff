//! Linux's own IP stack on two cards, each in a network namespace. `./x interop` runs this.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::thread::{UnshareFlags, unshare_unsafe};
use tidewire_host::*;
use tidewire_sim::Profile;

use crate::support::*;

/// Set in the copy of this test that has a user namespace.
const INSIDE: &str = "TIDEWIRE_TEST_NAMESPACE";

/// Moves this thread, and those that it starts from now on, to a new network namespace.
#[allow(unsafe_code, reason = "only unsharing descriptors is unsafe")]
fn new_namespace() {
    // SAFETY: descriptors stay shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
}

#[test]
#[ignore = "needs user namespaces, /dev/net/tun and busybox: ./x interop"]
fn interop_ping_and_tcp_pass_while_rdma_runs() {
    if std::env::var_os(INSIDE).is_none() {
        let mut again = Command::new("unshare");
        again
            .args(["--map-root-user", "--net"])
            .arg(std::env::current_exe().unwrap())
            .env(INSIDE, "");
        return assert!(
            again.args(["--ignored", "interop_ping_and_tcp"]).status().unwrap().success()
        );
    }
    for (profile, vlan) in [(Profile::GIGABIT, None), (Profile::HUNDRED_GIGABIT, Some(4))] {
        let pair =
            Pair::with(&config(profile), Mtu::Bytes4096, |address| Address { vlan, ..address });
        new_namespace();
        let (far, listener) = (
            pair.cards[1].interface("card", 1500).unwrap(),
            TcpListener::bind("192.0.2.2:80").unwrap(),
        );
        let server = thread::spawn(move || {
            let mut data = vec![];
            listener.accept().unwrap().0.read_to_end(&mut data).map(|_| data).unwrap()
        });
        new_namespace();
        let mut interfaces = [pair.cards[0].interface("card", 1500).unwrap(), far];
        let client = thread::spawn(|| {
            assert!(
                Command::new("busybox")
                    .args("ping -c 1 -W 60 -s 3000 192.0.2.2".split(' '))
                    .status()
                    .unwrap()
                    .success()
            );
            TcpStream::connect("192.0.2.2:80").unwrap().write_all(&noise(1, 1 << 20)).unwrap();
        });

        let ([mut near, _far], exposed) =
            (pair.connect(), pair.cards[1].expose(50_000, Rights::Write).unwrap());
        let (mut buffer, mut writes) = (pair.buffer(0, &[0; 50_000]), 0);
        while !server.is_finished() && writes < 5000 {
            buffer.copy_from_slice(&noise(writes, 50_000));
            near.post(Request::new(Work::Write(exposed.remote(0)), buffer)).unwrap();
            buffer = loop {
                for interface in &mut interfaces {
                    interface
                        .wait(Duration::from_micros(profile.by_width(100, 1) as u64))
                        .and_then(|()| interface.pump())
                        .unwrap();
                }
                if let Some(done) = pair.queues[0].poll() {
                    break done.result.map(|()| done.buffer).unwrap();
                }
            };
            assert!(contents(&exposed, 50_000) == *buffer);
            writes += 1;
        }
        assert!(server.is_finished() && writes > 1, "after {writes} WRITEs");
        client.join().unwrap();
        assert!(server.join().unwrap() == noise(1, 1 << 20));
    }
}
