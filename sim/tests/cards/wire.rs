//! Frames, against readers and writers that are not ours.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tidewire_host::*;
use tidewire_sim::workload::{self, Operation, Testbed};
use tidewire_sim::{Cable, Config, Simulation};

use crate::support::*;

at_both_widths!(
    the_icrc_passes_linuxs_frames_and_fails_any_flipped_bit,
    one_seed_gives_one_capture_which_tshark_reads,
    bad_frames_are_counted_by_cause_and_reach_no_memory,
    random_frames_harm_no_connection,
);

fn frames_in(path: &Path) -> Vec<Vec<u8>> {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().data.into())).collect()
}

/// Gives `frames` to a card with no connection. Returns how many pass every check, and how many fail the ICRC.
fn verdicts(
    simulation: &Simulation,
    card: &Card,
    frames: impl Iterator<Item = Vec<u8>>,
) -> [u32; 2] {
    let counts =
        || [Counter::RxNoConnection, Counter::RxBadIcrc].map(|counter| card.counter(counter));
    let before = counts();
    frames.for_each(|frame| simulation.inject(0, &frame));
    simulation.run_for(Duration::from_secs(1));
    let after = counts();
    [after[0] - before[0], after[1] - before[1]]
}

fn the_icrc_passes_linuxs_frames_and_fails_any_flipped_bit(config: Config) {
    let captures =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../interop/captures")).unwrap();
    let captures = captures
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "pcap");
    let frames: Vec<_> =
        captures.flat_map(|path| frames_in(&path)).filter(|frame| is_roce(frame)).collect();
    assert_eq!(frames.len(), 130);
    // The wide path is quick enough to try every bit of the headers, and one of every other byte.
    let (header_step, payload_step) = if config.profile.is_narrow() { (7, 1001) } else { (1, 9) };
    let simulation = Simulation::new(&Config { cable: Cable::Open, ..config }).unwrap();
    for address in [0, 1].map(Simulation::address) {
        let card = Card::open(simulation.platform(0), address).unwrap();
        for frame in frames.iter().filter(|frame| frame[..6] == address.mac) {
            let flipped = |bit: usize| {
                let mut frame = frame.clone();
                frame[bit / 8] ^= 1 << (bit % 8);
                mend_ip_checksum(&mut frame);
                frame
            };
            let malformed = card.counter(Counter::RxMalformed);
            let harmless =
                VARIANT.map(|byte| flipped(8 * byte + 1)).into_iter().chain([frame.clone()]);
            // The connection manager's go on to the firmware.
            assert_eq!(
                verdicts(&simulation, &card, harmless),
                [if frame[47..50] == [0, 0, 1] { 0 } else { 8 }, 0]
            );
            assert_eq!(card.counter(Counter::RxMalformed), malformed);

            let end = 8 * frame.len();
            let bits = (8 * 14..8 * 54)
                .step_by(header_step)
                .chain((8 * 54..end - 32).step_by(payload_step))
                .chain((end - 32..end).step_by(header_step));
            // A flip in these fields may fail an earlier check. In any other, only the ICRC can see it.
            let checked_earlier = |bit: &usize| matches!(bit / 8, 14 | 16 | 17 | 20 | 21 | 23 | 30..34 | 36..40 | 42..46);
            let (early, late): (Vec<_>, Vec<_>) =
                bits.filter(|bit| !VARIANT.contains(&(bit / 8))).partition(checked_earlier);
            assert_eq!(verdicts(&simulation, &card, early.into_iter().map(flipped))[0], 0);
            assert_eq!(
                verdicts(&simulation, &card, late.iter().copied().map(flipped)),
                [0, late.len() as u32]
            );
        }
    }
}

fn tshark(capture: &Path, filter: &str) -> usize {
    let flags =
        ["--disable-protocol", "rpcordma", "-o", "ip.check_checksum:TRUE", "-Y", filter, "-r"];
    let output = Command::new("tshark")
        .args(flags)
        .arg(capture)
        .output()
        .expect("tshark: install Debian's package");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout.iter().filter(|&&byte| byte == b'\n').count()
}

fn one_seed_gives_one_capture_which_tshark_reads(config: Config) {
    let folder = tempfile::tempdir().unwrap();
    let [first, again, other] = [("first", 1), ("again", 1), ("other", 2)].map(|(name, seed)| {
        let pcap = folder.path().join(name);
        let config =
            Config { seed, faults: TWO_PERCENT_EACH, pcap: Some(pcap.clone()), ..config.clone() };
        let testbed = Testbed::new(&config, Mtu::Bytes512).unwrap();
        for (operation, length) in Operation::ALL
            .into_iter()
            .flat_map(|operation| [0, 1, 30_002].map(|length| (operation, length)))
        {
            workload::copy(&testbed, operation, &noise(1, length)[..], vec![]).unwrap();
        }
        testbed.simulation.finish().unwrap();
        pcap
    });
    let [bytes, same, different] = [&first, &again, &other].map(|path| fs::read(path).unwrap());
    assert!(bytes == same && bytes != different);

    let roce: Vec<_> = frames_in(&first).into_iter().filter(|frame| is_roce(frame)).collect();
    assert!(roce.iter().all(|frame| frame[packet_end(frame) - 4..][..4] == icrc(frame)));
    let opcodes: std::collections::BTreeSet<_> = roce.iter().map(|frame| frame[42]).collect();
    assert_eq!(opcodes.len(), 14, "every opcode is in the capture");
    assert_eq!(tshark(&first, "infiniband"), roce.len());
    assert_eq!(
        tshark(&first, "_ws.malformed || _ws.expert.severity >= warning || !(infiniband || arp)"),
        0
    );
}

fn bad_frames_are_counted_by_cause_and_reach_no_memory(config: Config) {
    let pair = Pair::new(&config, Mtu::Bytes4096);
    let ([near, far], exposed) = (pair.connect(), pair.expose(1, &[0; 5000], Rights::Write));
    let (qpn, psn) = (far.endpoint().qpn, near.endpoint().psn);
    let write = |qpn, psn, length| {
        roce_frame(0x0a, qpn, psn, &[reth(exposed.remote(0), length), vec![7; length]].concat())
    };
    let changed = |at: usize, by: u8, mend: bool| {
        let mut frame = write(qpn, psn, 100);
        frame[at] ^= by;
        if mend {
            mend_ip_checksum(&mut frame);
            let (end, icrc) = (frame.len(), icrc(&frame));
            frame[end - 4..].copy_from_slice(&icrc);
        }
        frame
    };
    let cases = [
        (Counter::RxBadIcrc, changed(100, 1, false)),
        (Counter::RxMisaddressed, changed(5, 8, true)),
        (Counter::RxMalformed, changed(24, 1, false)),
        (Counter::RxMalformed, changed(39, 4, true)),
        (Counter::RxMalformed, changed(43, 1, true)),
        (Counter::RxMalformed, changed(45, 1, true)),
        (Counter::RxMalformed, write(qpn, psn, 100)[..173].into()),
        (Counter::RxMalformed, write(qpn, psn, 100)[..5].into()),
        (Counter::RxMalformed, write(qpn, psn, 4500)),
        (Counter::RxMalformed, write(qpn, psn, 9000)),
        (Counter::RxMalformed, roce_frame(0x0a, qpn, psn, &[0; 12])),
        (Counter::RxNoConnection, changed(29, 8, true)),
        (Counter::RxNoConnection, changed(42, 0x60, true)),
        (Counter::RxNoConnection, write(qpn ^ 1 << 13, psn, 100)),
        (Counter::RxNoConnection, write(qpn ^ 2, psn, 100)),
        (Counter::RxNoConnection, write(0, 0, 100)),
        (Counter::RxDuplicates, write(qpn, psn - 1, 100)),
        (Counter::RxOutOfSequence, write(qpn, psn + 1, 100)),
        (Counter::RxStaleResponses, roce_frame(0x10, qpn, far.endpoint().psn, &[7; 104])),
    ];
    for (case, (counter, frame)) in cases.iter().enumerate() {
        let before = pair.cards[1].counter(*counter);
        pair.simulation.inject(1, frame);
        pair.simulation.run_for(Duration::from_millis(1));
        assert_eq!(pair.cards[1].counter(*counter) - before, 1, "case {case}: {counter:?}");
    }
    assert_eq!(contents(&exposed, 5000), [0; 5000]);
    pair.simulation.inject(1, &write(qpn, psn, 100));
    pair.simulation.run_for(Duration::from_millis(1));
    assert_eq!(contents(&exposed, 101), [&[7; 100][..], &[0]].concat());
}

fn random_frames_harm_no_connection(config: Config) {
    let mut pair = Pair::new(&Config { memory_stalls: 0.5, ..config }, Mtu::Bytes1024);
    pair.options.ack_timeout *= 20;
    let ([mut near, _far], data) = (pair.connect(), noise(1, 200_000));
    let (exposed, mut rng) =
        (pair.expose(1, &vec![0; data.len()], Rights::Write), SmallRng::seed_from_u64(1));
    let victims: Vec<_> = (0..20).map(|_| pair.connect()).collect();
    near.post(Request::new(Work::Write(exposed.remote(0)), pair.buffer(0, &data))).unwrap();
    for seed in 0..2000 {
        let [peer, victim] =
            victims[rng.random_range(0..victims.len())].each_ref().map(Connection::endpoint);
        let rest = noise(seed, [0, 4, 16, 1024, rng.random_range(0..1100)][rng.random_range(0..5)]);
        let mut frame = roce_frame(
            rng.random_range(0..0x16),
            victim.qpn,
            peer.psn - 30 + rng.random_range(0..32),
            &rest,
        );
        if rng.random_bool(0.3) {
            frame.resize(rng.random_range(1..1200), 0xa5);
        }
        pair.simulation.inject(1, &frame);
    }
    pair.next(0).result.unwrap();
    assert!(contents(&exposed, data.len()) == data);
    assert!(pair.cards[1].counter(Counter::ConnectionFailures) > 5);
}

#[test]
fn waveforms_are_recorded_for_both_cards() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config { vcd: Some(folder.path().join("run.vcd")), ..Config::default() };
    Simulation::new(&config).unwrap().run_for(Duration::from_micros(2));
    for name in ["run.vcd", "run.1.vcd"] {
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        assert!(
            text.contains("$timescale 1ns")
                && text.contains("module requester")
                && text.contains("\n#1980\n"),
            "{name}"
        );
    }
}
