//! A channel as a stream of bytes.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use super::{Channel, ChannelError, Device, Message, Outgoing};
use crate::Card;

/// Reads messages end to end, until the peer closes. Writes fill a buffer, which is sent when it is
/// full, flushed or dropped, or before a read waits.
pub struct Stream<D: Device = Card> {
    /// Each with the bytes that have been read or written.
    reading: Option<(Message<D>, usize)>,
    writing: Option<(Outgoing<D>, usize)>,
    channel: Channel<D>,
}

impl<D: Device> Stream<D> {
    pub(super) fn new(channel: Channel<D>) -> Self {
        Stream { reading: None, writing: None, channel }
    }

    fn send(&mut self) -> Result<(), ChannelError> {
        self.writing.take().map_or(Ok(()), |(buffer, length)| buffer.send(length))
    }
}

impl<D: Device> BufRead for Stream<D> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.reading.is_none() {
            self.send()?;
            match self.channel.receive() {
                Err(ChannelError::Closed) => return Ok(&[]),
                message => {
                    self.reading = Some((message?, 0)).filter(|(message, _)| !message.is_empty())
                }
            }
        }
        Ok(self.reading.as_ref().map_or(&[], |(message, read)| &message[*read..]))
    }

    fn consume(&mut self, bytes: usize) {
        self.reading.take_if(|(message, read)| {
            *read += bytes;
            *read >= message.len()
        });
    }
}

impl<D: Device> Read for Stream<D> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(into)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

impl<D: Device> Write for Stream<D> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if data.is_empty() {
            return Ok(0);
        }
        let (buffer, filled) = match &mut self.writing {
            Some(writing) => writing,
            empty => empty.insert((self.channel.take()?, 0)),
        };
        let bytes = (&mut buffer[*filled..]).write(data)?;
        *filled += bytes;
        if *filled == buffer.len() {
            self.send()?;
        }
        Ok(bytes)
    }

    /// Returns once all that has been written is in the peer's memory.
    fn flush(&mut self) -> io::Result<()> {
        Ok(self.send().and_then(|()| self.channel.flush(Duration::MAX))?)
    }
}

impl<D: Device> Drop for Stream<D> {
    fn drop(&mut self) {
        _ = self.send();
    }
}
