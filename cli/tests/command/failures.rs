//! What every command does with bad input.

use std::fs;

use crate::support::*;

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
        ("send source --device owner:card --listen 1", "only watch and manage"),
        ("recv kept --device verbs:rxe0 --listen 1 --serve socket", "needs a card"),
        ("events --device owner:missing", "missing: No such file"),
        ("signal 4 --to all --device sim:card", "0..4"),
        ("signal 1 --to 192.0.2 --device sim:card", "a MAC address or all"),
        ("signal 1 --device sim:card", "--to"),
        ("reset both --device sim:card", "send, receive"),
        ("sim bench --reorder-depth 0", "--reorder-depth"),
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
        fails(&folder, arguments, cause);
    }
    assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"precious");
    assert!(fs::read(folder.path().join("source")).unwrap() == bytes);
    assert_eq!(names(folder.path()), ["kept", "source"]);
}
