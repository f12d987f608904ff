//! Sends a message over a channel, between two simulated cards.

use std::time::Duration;

use tidewire_host::channel::{Channel, ChannelOptions};
use tidewire_sim::{Config, Simulation};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let simulation = Simulation::new(&Config::default())?;
    let (client, server, options) =
        (simulation.open(0)?, simulation.open(1)?, ChannelOptions::default());

    // One thread plays both hosts here. A client of its own would just call `Channel::connect`.
    let listener = Channel::listen(&server, 7471, &options)?;
    let mut dialling = Channel::dial(&client, "192.0.2.2:7471".parse()?, &options)?;
    let (reader, writer) = (listener.accept()?, dialling.established(Duration::MAX)?);

    let mut buffer = writer.take()?;
    buffer[..5].copy_from_slice(b"hello");
    buffer.send(5)?;

    let message = reader.receive()?;
    println!("{}", String::from_utf8_lossy(&message));
    assert_eq!(&*message, b"hello");
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
