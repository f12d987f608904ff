//! The firmware's `defmt` log, as text.

use defmt_decoder::{DecodeError, Table};
use tidewire_spec::commands::{LOG_AT, LOG_BYTES, LOG_HEAD_AT};
use tidewire_spec::registers::HOST_MAILBOX;

use crate::{Error, Monitor, Result};

/// Follows one card's log.
pub struct Log {
    table: Table,
    read: u32,
}

impl Log {
    /// `elf` is the program that the card runs, which holds the text of its messages.
    pub fn new(elf: &[u8]) -> Result<Log> {
        // The parser needs its input aligned, as the heap's is and included bytes are not.
        let aligned = elf.to_vec();
        let table = Table::parse(&aligned)
            .ok()
            .flatten()
            .ok_or(Error::Invalid("this is not the firmware's ELF file"))?;
        Ok(Log { table, read: 0 })
    }

    /// The lines since the last call. The card keeps only the last KiB, and a line says if any are lost.
    pub fn lines(&mut self, card: &Monitor) -> Vec<String> {
        let word = |offset| card.0.platform.read(HOST_MAILBOX + offset);
        let head = word(LOG_HEAD_AT);
        let ring: Vec<u8> =
            (0..LOG_BYTES).step_by(4).flat_map(|at| word(LOG_AT + at).to_le_bytes()).collect();
        // Whatever was logged meanwhile has replaced the oldest bytes.
        let intact = (LOG_BYTES as u32).saturating_sub(word(LOG_HEAD_AT).wrapping_sub(head));
        let unread = head.wrapping_sub(std::mem::replace(&mut self.read, head));
        let mut bytes = (1..=unread.min(intact))
            .rev()
            .map(|back| ring[head.wrapping_sub(back) as usize % LOG_BYTES]);

        let mut lines = vec![];
        if unread > intact {
            lines.push("(earlier lines were overwritten)".into());
            bytes.find(|&byte| byte == 0);
        }
        let mut decoder = self.table.new_stream_decoder();
        decoder.received(&bytes.collect::<Vec<_>>());
        loop {
            lines.push(match decoder.decode() {
                Ok(frame) => frame.display(false).to_string(),
                Err(DecodeError::Malformed) => "(a line from other firmware)".into(),
                Err(DecodeError::UnexpectedEof) => return lines,
            });
        }
    }
}
