//! Two simulated cards exchange a SEND and a READ through the driver.
//!
//! `./x run cargo run --example hello`

use std::error::Error;
use std::time::Duration;

use tidewire_host::{Card, Depth, Options, Request, Rights, Work};
use tidewire_sim::{Config, Simulation};

fn main() -> Result<(), Box<dyn Error>> {
    let simulation = Simulation::new(&Config::default())?;
    let client = Card::open(simulation.platform(0), Simulation::address(0))?;
    let server = Card::open(simulation.platform(1), Simulation::address(1))?;

    // Each side makes a connection, and learns the other's endpoint by any means.
    let (client_queue, server_queue) = (client.completion_queue(16)?, server.completion_queue(16)?);
    let mut near = client_queue.connection(Depth::default())?;
    let mut far = server_queue.connection(Depth::default())?;
    near.connect(far.endpoint(), &Options::default())?;
    far.connect(near.endpoint(), &Options::default())?;

    // A request takes its buffer, and its completion gives it back.
    let timeout = Duration::from_secs(1);
    far.post(Request::new(Work::Receive, server.buffer(100)?))?;
    let mut greeting = client.buffer(5)?;
    greeting.copy_from_slice(b"hello");
    near.post(Request::new(Work::Send, greeting))?;
    let received = server_queue.wait(timeout).ok_or("nothing arrived")?;
    received.result?;
    println!("the server received {:?}", str::from_utf8(&received.buffer)?);
    let sent = client_queue.wait(timeout).ok_or("the SEND did not end")?;
    sent.result?;

    // The server's host takes no part in a READ.
    let mut exposed = server.expose(5, Rights::Read)?;
    exposed.write(0, b"world");
    near.post(Request::new(Work::Read(exposed.remote(0)), sent.buffer))?;
    let read = client_queue.wait(timeout).ok_or("the READ did not end")?;
    read.result?;
    println!("the client read {:?}", str::from_utf8(&read.buffer)?);

    for line in Simulation::log().lines(&client.monitor()) {
        println!("client firmware: {line}");
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
