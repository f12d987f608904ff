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
    /// When it next needs attention.
    due_us: u64,
    link: Link<Board>,
}

impl Management {
    #[inline(never)]
    pub fn new() -> Self {
        let ticket = mailbox(TICKET_AT).read();
        Management { ticket, due_us: 0, link: Link::default() }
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
    pub fn attend(&mut self, events: Events, network: &mut Network, now_us: u64) -> u64 {
        let is_stirred = (events.link | events.looped | events.heard_main | events.heard_second)
            || mailbox::<u32>(TICKET_AT).read() != self.ticket
            || self.link.address() != (network.address.mac, network.address.ip);
        if is_stirred || now_us >= self.due_us {
            self.work(events, network, now_us)
        } else {
            self.due_us
        }
    }

    #[inline(never)]
    fn work(&mut self, events: Events, network: &mut Network, now_us: u64) -> u64 {
        let link = &mut self.link;
        link.set_address(network.address.mac, network.address.ip);
        link.notice(events);
        let ticket = mailbox(TICKET_AT).read();
        if core::mem::replace(&mut self.ticket, ticket) != ticket {
            link.serve(read_record(LINK_REQUEST_AT), now_us);
        }
        link.poll(now_us);
        if link.frames_due_us() <= now_us
            && let Some(sender) = network.frames.sender()
            && let Some(message) = link.next_message(now_us)
        {
            sender.send(MIN_FRAME_BYTES, false, |frame| message.emit(frame));
        }
        let timers_us = link.timers_due_us();
        self.due_us = timers_us.min(link.frames_due_us());
        // A frame that is still leaving wakes the core when it has gone, which a pause may put off for long.
        if network.frames.sender().is_some() { self.due_us } else { timers_us }
    }
}
