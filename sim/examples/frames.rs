//! Sends a message as eager fragments from one simulated card to a context on another.

use std::time::Duration;

use tidewire_host::Options;
use tidewire_host::packets::{ContextOptions, Message, Progress, RingOptions};
use tidewire_sim::{Config, Simulation};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let simulation = Simulation::new(&Config::default())?;
    let (sender, receiver) = (simulation.open(0)?, simulation.open(1)?);
    let (job_key, patience) = (42, Duration::from_secs(1));

    let mut context = receiver.context(&ContextOptions { job_key, ..Default::default() })?;
    let to = sender.path(receiver.address().ip, &Options::default())?.context(context.qpn());
    let mut fragments =
        sender.packet_ring(&RingOptions { job_key, ..Default::default() })?.fragments(1)?;

    let text = b"The card makes each header but the first.";
    let mut buffer = sender.buffer(text.len())?;
    buffer.copy_from_slice(text);
    fragments.send(0, Message { to, buffers: vec![buffer], fragment_bytes: 16, number: 1 })?;
    assert_eq!(fragments.wait(0, patience), Progress::Complete);

    for part in text.chunks(16) {
        let frame = context.wait(patience)?.ok_or("a fragment is missing")?;
        println!("{:?}: {}", frame.fragment(), String::from_utf8_lossy(frame.payload));
        assert_eq!(frame.payload, part);
    }
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
