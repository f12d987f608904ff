//! `sim copy` and `sim bench`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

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
