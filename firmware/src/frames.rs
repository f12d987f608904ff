//! Sends and receives whole frames, on the same kind of rings as the host uses.
#![allow(unsafe_code, reason = "buffers pass between the core and the DMA engine")]

use tidewire_firmware::objects::OWN_KEY;
use tidewire_spec::headers::{insert_tag, remove_tag, tag_bytes};
use tidewire_spec::record::Record;
use tidewire_spec::rings::{Descriptor, Operation, Queue};

use crate::board::Board;
use crate::memory::{FRAME_BYTES, RECEIVE_BUFFERS, SharedRam};

/// The firmware's raw connection.
pub struct Frames {
    /// Its tag is put in and taken out here, so that the rest of the firmware sees none.
    pub vlan: u16,
    ram: SharedRam,
    /// The next index on each ring.
    sent: u16,
    posted: u16,
    completed: u16,
    sending: bool,
    /// The buffer of the oldest frame that has not been read, and the length of each that has arrived.
    oldest: usize,
    lengths: [Option<u16>; RECEIVE_BUFFERS],
    /// The buffer that the card fills next.
    filling: usize,
}

impl Frames {
    pub fn new(ram: SharedRam) -> Self {
        let lengths = [None; RECEIVE_BUFFERS];
        let mut frames = Frames {
            vlan: 0,
            ram,
            sent: 0,
            posted: 0,
            completed: 0,
            sending: false,
            oldest: 0,
            lengths,
            filling: 0,
        };
        (0..RECEIVE_BUFFERS).for_each(|buffer| frames.post(buffer, FRAME_BYTES, false));
        frames
    }

    /// Gives a buffer to the card: the last to send, any other to fill.
    fn post(&mut self, buffer: usize, length: usize, seal: bool) {
        let descriptor = Descriptor {
            operation: Operation::Send,
            signalled: true,
            seal,
            length: length as u32,
            local_address: self.ram.buffer(buffer).expose_provenance() as u64,
            lkey: OWN_KEY.to_words()[0],
            ..Default::default()
        };
        let send = buffer == RECEIVE_BUFFERS;
        let index = if send { &mut self.sent } else { &mut self.posted };
        self.ram.post(send, *index, descriptor);
        *index = index.wrapping_add(1);
        Board.ring([self.sent, self.posted, self.completed]);
    }

    /// Takes note of what the card has finished.
    pub fn poll(&mut self) {
        while let Some(completion) = self.ram.completion(self.completed) {
            if completion.queue == Queue::Send {
                self.sending = false;
            } else {
                self.lengths[self.filling] = Some(completion.length as u16);
                self.filling = (self.filling + 1) % RECEIVE_BUFFERS;
            }
            self.completed = self.completed.wrapping_add(1);
            Board.ring([self.sent, self.posted, self.completed]);
        }
    }

    /// The way to send a frame, unless the last one is still going.
    pub fn sender(&mut self) -> Option<Sender<'_>> {
        (!self.sending).then_some(Sender(self))
    }

    /// Whether a frame waits, and could be answered.
    pub fn can_receive(&self) -> bool {
        self.lengths[self.oldest].is_some() && !self.sending
    }

    /// Lends the oldest frame to `read`, with a way to answer it.
    pub fn receive(&mut self, read: impl FnOnce(&[u8], Sender)) {
        let buffer = self.oldest;
        let Some(length) = self.lengths[buffer].filter(|_| self.can_receive()) else { return };
        // SAFETY: the card has completed this buffer, and gets it back only below.
        let frame = &mut unsafe { &mut *self.ram.buffer(buffer) }[..length.into()];
        read(remove_tag(frame), Sender(self));
        (self.lengths[buffer], self.oldest) = (None, (buffer + 1) % RECEIVE_BUFFERS);
        self.post(buffer, FRAME_BYTES, false);
    }
}

/// The right to send one frame.
pub struct Sender<'a>(&'a mut Frames);

impl Sender<'_> {
    /// Sends what `fill` writes. The card adds an ICRC if asked to `seal` it.
    pub fn send<R>(self, length: usize, seal: bool, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        // SAFETY: a `Sender` exists only while the card is not reading this buffer.
        let frame = unsafe { &mut *self.0.ram.buffer(RECEIVE_BUFFERS) };
        let tag = tag_bytes(self.0.vlan);
        let result = fill(&mut frame[tag..][..length]);
        insert_tag(frame, self.0.vlan);
        self.0.sending = true;
        self.0.post(RECEIVE_BUFFERS, tag + length, seal);
        result
    }
}

impl smoltcp::phy::TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        self.send(length, false, fill)
    }
}
