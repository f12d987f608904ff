//! Streams bytes from one host to the other.

use std::io::{self, Read, Write};

use super::channels::Channels;
use super::flow::{Flow, Messages, Shape, Traffic, run};
use super::{Operation, Report, Testbed};
use crate::Error;

const CHUNK_BYTES: usize = 256 << 10;
/// With the chunk's size, all the memory that a copy takes at each end.
const CHUNKS_IN_FLIGHT: usize = 16;

struct Stream<R, W> {
    source: R,
    destination: W,
}

impl<R: Read, W: Write> Messages for Stream<R, W> {
    fn produce(&mut self, number: u64, mut data: &mut [u8]) -> Result<Option<usize>, Error> {
        let length =
            io::copy(&mut self.source.by_ref().take(data.len() as u64), &mut data)? as usize;
        // An empty source still crosses the cable, as one empty message.
        Ok((length > 0 || number == 0).then_some(length))
    }

    fn consume(&mut self, _: u64, data: &[u8]) -> Result<(), Error> {
        Ok(self.destination.write_all(data)?)
    }
}

/// Copies all of `source`, from card 0's host, to `destination`, at card 1's.
pub fn copy(
    testbed: &Testbed,
    operation: Operation,
    source: impl Read,
    mut destination: impl Write,
) -> Result<Report, Error> {
    if matches!(operation, Operation::Atomic | Operation::Packet) {
        return Err(Error::Invalid("a file goes by write, read, send or channel".into()));
    }
    let shape = Shape {
        operation,
        route: [0, 1],
        rate_limit: None,
        flows: true,
        message_bytes: CHUNK_BYTES,
        connections: 1,
        depth: CHUNKS_IN_FLIGHT,
    };
    let messages = Stream { source, destination: &mut destination };
    let mut flow: Box<dyn Traffic> = match operation {
        Operation::Channel => Box::new(Channels::new(testbed, shape, messages)?),
        _ => Box::new(Flow::new(testbed, shape, messages)?),
    };
    let report = testbed.measure(|| run(testbed, &mut [&mut *flow], |_| Ok(())))?;
    drop(flow);
    destination.flush()?;
    Ok(report)
}
