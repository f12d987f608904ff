//! Joins link management to the registers, its mailbox and the firmware's frames.

use tidewire_firmware::link::{Card, Link};
use tidewire_firmware::manager::Host;
use tidewire_spec::headers::MIN_FRAME_BYTES;
use tidewire_spec::link::*;
use tidewire_spec::record::Record;
use tidewire_spec::registers::{Events, Ports};

use crate::board::Board;
use crate::journal;
use crate::memory::{below_end, mailbox, read_record, write_record};
use crate::network::Network;

/// A request's last word.
const TICKET_AT: usize = LINK_REQUEST_AT + LinkRequest::BYTES - 4;

impl Card for Board {
    fn ports(&self) -> Ports {
        self.read_ports()
    }

    fn set_ports(&mut self, ports: Ports) {
        self.write_ports(ports);
    }

    fn log(&mut self, code: EventCode, first: u32, second: u16) {
        journal::report(code, first, second);
    }

    fn show(&mut self, slot: usize, neighbour: Neighbour) {
        write_record(below_end(neighbour_depth(slot)), neighbour);
    }

    fn show_state(&mut self, state: LinkState) {
        write_record(LINK_STATE_AT, state);
    }

    fn finish(&mut self, reply: LinkReply) {
        write_record(LINK_REPLY_AT, reply);
    }
}

/// Link management, which costs a turn of the loop little while it has nothing to do.
pub struct Management {
    /// Of the last request that it has taken.
    ticket: u32,
    /// When it next needs attention, and whether it also waits for the last frame to leave.
    due_us: u64,
    waits_to_send: bool,
    link: Link<Board>,
}

impl Management {
    #[inline(never)]
    pub fn new() -> Self {
        let ticket = mailbox(TICKET_AT).read();
        Management { ticket, due_us: 0, waits_to_send: false, link: Link::default() }
    }

    /// Whatever is in the mailbox is from before the reset, or too early, so it is refused.
    pub fn start(&mut self) {
        let outcome = Outcome::NoAddress;
        Board.finish(LinkReply { outcome, ticket: self.ticket, ..Default::default() });
        self.link.start(Board.seed());
        self.link.poll(0);
    }

    /// Takes a frame of its EtherType. Returns the sender, if that is closing.
    #[inline(never)]
    pub fn receive(&mut self, frame: &[u8], now_us: u64) -> Option<Host> {
        self.due_us = 0;
        self.link.receive(frame, now_us)
    }

    /// Returns when to call it again.
    #[inline(never)]
    pub fn attend(&mut self, events: Events, network: &mut Network, now_us: u64) -> u64 {
        let link = &mut self.link;
        let mut stirred = link.set_address(network.address.mac, network.address.ip);
        if events.link || events.looped || events.heard_main || events.heard_second {
            link.notice(events);
            stirred = true;
        }
        let ticket = mailbox(TICKET_AT).read();
        if core::mem::replace(&mut self.ticket, ticket) != ticket {
            link.serve(read_record(LINK_REQUEST_AT), now_us);
            stirred = true;
        }
        if stirred || self.waits_to_send || now_us >= self.due_us {
            link.poll(now_us);
            if let Some(sender) = network.frames.sender()
                && let Some(message) = link.next_message(now_us)
            {
                sender.send(MIN_FRAME_BYTES, false, |frame| message.emit(frame));
            }
            self.waits_to_send = network.frames.sender().is_none();
            self.due_us = link.deadline_us(!self.waits_to_send);
        }
        self.due_us
    }
}
