//! The `defmt` log: a ring in the mailbox, which the host reads and the UART repeats. It never blocks.
#![allow(unsafe_code, reason = "defmt's logger is an unsafe trait")]

use tidewire_spec::commands::{LOG_AT, LOG_BYTES, LOG_HEAD_AT};
use tidewire_spec::record::Record;
use tidewire_spec::registers::Events;

use crate::board::{Board, raw_time_us};
use crate::memory::{mailbox, post};

defmt::timestamp!("{=u32:us}", raw_time_us());

static mut ENCODER: defmt::Encoder = defmt::Encoder::new();
/// All bytes ever logged. The mailbox gets the count only at the end of each frame.
static mut HEAD: usize = 0;

fn store(bytes: &[u8]) {
    for &byte in bytes {
        // SAFETY: there is one thread, and no interrupt.
        unsafe {
            post(LOG_AT + HEAD % LOG_BYTES, byte);
            HEAD = HEAD.wrapping_add(1);
        }
    }
}

fn with_encoder(action: impl FnOnce(&mut defmt::Encoder)) {
    let encoder = &raw mut ENCODER;
    // SAFETY: there is one thread and no interrupt, and `store` does not log.
    action(unsafe { &mut *encoder });
}

#[defmt::global_logger]
struct Logger;

// SAFETY: with one thread and no interrupt, frames cannot interleave.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        with_encoder(|encoder| encoder.start_frame(store));
    }

    unsafe fn write(bytes: &[u8]) {
        with_encoder(|encoder| encoder.write(bytes, store));
    }

    unsafe fn release() {
        with_encoder(|encoder| encoder.end_frame(store));
        // SAFETY: as in `store`.
        post(LOG_HEAD_AT, unsafe { HEAD });
    }

    unsafe fn flush() {}
}

/// Repeats the log on the UART, for boards that have no host.
#[derive(Default)]
pub struct Console {
    sent: usize,
}

impl Console {
    /// Starts again from the oldest byte, for a terminal that has come late.
    pub fn replay(&mut self) {
        self.sent = 0;
    }

    /// Sleeps until there is an event for the rest of the firmware, and feeds the UART meanwhile.
    #[inline(never)]
    pub fn sleep(&mut self) -> Events {
        loop {
            self.poll(&mut Board);
            let events = Events { uart_sent: false, ..Board.sleep() };
            if events.to_words() != [0] {
                return events;
            }
        }
    }

    /// Sends a byte, if one is waiting and the UART is free.
    fn poll(&mut self, board: &mut Board) {
        let head: usize = mailbox(LOG_HEAD_AT).read();
        self.sent = head.wrapping_sub(head.wrapping_sub(self.sent).min(LOG_BYTES));
        if self.sent != head && board.try_send(mailbox(LOG_AT + self.sent % LOG_BYTES).read()) {
            self.sent = self.sent.wrapping_add(1);
        }
    }
}
