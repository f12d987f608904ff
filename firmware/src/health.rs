//! The card as a whole: its status page, its freeze and thaw, and rings that have stopped.

use tidewire_firmware::objects::Tables;
use tidewire_spec::link::EventCode;
use tidewire_spec::packets::{CardStatus, REASON_AT, REASON_BYTES};
use tidewire_spec::record::Record;

use crate::board::Board;
use crate::{Firmware, journal};

/// The completion rings that have overrun, and that the host has not been told of.
#[derive(Default)]
pub struct Overruns {
    bits: [u32; 32],
    /// A bit for each word of `bits` that has any set.
    words: u32,
}

impl Overruns {
    pub fn any(&self) -> bool {
        self.words != 0
    }

    fn note(&mut self, ring: u16) {
        let word = usize::from(ring / 32 % 32);
        self.bits[word] |= 1 << (ring % 32);
        self.words |= 1 << word;
    }

    pub fn take(&mut self) -> Option<u32> {
        let word = self.words.trailing_zeros();
        let bits = self.bits.get_mut(word as usize)?;
        let bit = bits.trailing_zeros();
        *bits &= *bits - 1;
        self.words &= !(u32::from(*bits == 0) << word);
        Some(32 * word + bit)
    }
}

impl Firmware<'_> {
    /// Restarts the packet rings that have halted, and keeps the status page up to date.
    pub fn attend_to_health(&mut self) {
        // Not the event: that outlasts a thaw, as when a past owner's memory has refused its last completions.
        if Board.is_frozen() {
            self.freeze(b"memory refused a completion");
        }
        while let Some(ring) = Board.take_overrun() {
            if self.objects.recover(ring) {
                self.overruns.note(ring);
                journal::log(EventCode::Overrun, 0, ring.into(), 0);
            }
            Board.wake_host();
        }
        if self.status.ip != self.network.address.ip {
            self.status.ip = self.network.address.ip;
            self.publish_status();
        }
    }

    /// While the card is frozen, not even this is written.
    pub fn publish_status(&mut self) {
        if !self.status.frozen {
            self.objects.tables.publish(0, self.status.to_words());
        }
    }

    /// Stops all DMA, and then says so. A second freeze keeps the first one's reason.
    pub fn freeze(&mut self, reason: &[u8]) {
        if self.status.frozen {
            return;
        }
        Board.set_frozen(true);
        self.objects.freeze();
        for at in (0..REASON_BYTES).step_by(8) {
            let word = |at: usize| {
                (0..4).rev().fold(0, |upper, byte| {
                    upper << 8 | u32::from(reason.get(at + byte).copied().unwrap_or(0))
                })
            };
            self.objects.tables.publish(REASON_AT + at, [word(at), word(at + 4)]);
        }
        self.status = CardStatus {
            frozen: true,
            freezes: self.status.freezes.wrapping_add(1),
            ..self.status
        };
        self.objects.tables.publish(0, self.status.to_words());
        self.freeze_news = true;
        journal::log(EventCode::Frozen, 0, 0, 0);
        defmt::warn!("frozen");
    }

    pub fn thaw(&mut self) {
        Board.set_frozen(false);
        if core::mem::take(&mut self.status.frozen) {
            journal::log(EventCode::Thawed, 0, 0, 0);
        }
        self.objects.thaw();
        self.publish_status();
    }
}
