//! Serves the host's commands.

use tidewire_firmware::manager::Host;
use tidewire_firmware::objects::Tables;
use tidewire_spec::commands::*;
use tidewire_spec::headers::mac_number;
use tidewire_spec::link::EventCode;
use tidewire_spec::record::Record;
use tidewire_spec::rings::Key;
use tidewire_spec::tables::{RingRow, Table};

use crate::board::Board;
use crate::{Firmware, journal, memory};

impl Firmware<'_> {
    /// Replies to the host's command, unless it waits for the network.
    #[inline(never)]
    pub fn serve(&mut self, command: Command, now_us: u64) {
        let mut mac = Ok([0; 6]);
        let terms: Connect = memory::arguments();
        if matches!(command, Command::Connect | Command::CreatePath | Command::Dial) {
            let Some(found) = self.network.resolve(terms.peer_ip, now_us) else { return };
            mac = found;
        }
        let mut reply = Reply::default();
        if let Err(refusal) =
            mac.and_then(|mac| self.carry_out(command, (&terms, mac), &mut reply, now_us))
        {
            defmt::warn!("command {=u8} refused, reason {=u8}", command as u8, refusal as u8);
            reply.refusal = refusal;
        }
        Board.reply(reply);
    }

    fn carry_out(
        &mut self,
        command: Command,
        (terms, mac): (&Connect, [u8; 6]),
        reply: &mut Reply,
        now_us: u64,
    ) -> Result<(), Refusal> {
        let Firmware { objects, network, manager, .. } = self;
        let (number, own) = (memory::arguments::<Object>().number, network.host());
        let ring_table =
            |receives| if receives { Table::ReceiveRing } else { Table::CompletionRing };
        // Nothing new may move payload on a frozen card, and a lane above the first starts the sharing.
        let frozen = self.status.frozen;
        let mut admit = |lane: u8| {
            if frozen {
                return Err(Refusal::Frozen);
            }
            if lane > 0 {
                network.change_port(|port| port.shares = true);
            }
            Ok(())
        };
        match command {
            Command::None => return Err(Refusal::Invalid),
            Command::Reset => {
                journal::log(EventCode::NewOwner, 0, 0, 0);
                objects.tables.status_region = None;
                manager.reset();
                objects.reset();
                network.change_port(|port| *port = Default::default());
                self.thaw();
            }
            Command::SetAddress => network.configure(memory::arguments(), Board.seed(), now_us)?,
            Command::CreateRegion => reply.object = objects.create_region(memory::arguments())?,
            Command::DestroyRegion => {
                objects.destroy_region(number)?;
                objects
                    .tables
                    .status_region
                    .take_if(|region| *region == Key::from_words(&[number]).region);
            }
            Command::CreateReceiveRing | Command::CreateCompletionRing => {
                reply.object = objects.create_ring(
                    ring_table(command == Command::CreateReceiveRing),
                    memory::arguments(),
                )?;
            }
            Command::DestroyReceiveRing | Command::DestroyCompletionRing => {
                objects.destroy_ring(ring_table(command == Command::DestroyReceiveRing), number)?;
            }
            Command::CreateConnection => {
                let new: NewConnection = memory::arguments();
                admit(new.lane)?;
                (reply.object, reply.first_psn) = objects.create_connection(&new)?
            }
            Command::Connect => {
                admit(terms.lane)?;
                objects.connect(terms, mac, None)?
            }
            Command::DestroyConnection => {
                let peer = objects.peer(number).copied();
                objects.destroy_connection(number)?;
                manager.leave(number, peer);
            }
            Command::CreatePath => {
                (reply.object, reply.mac) = (objects.create_path(terms, mac)?, mac_number(mac))
            }

            Command::DestroyPath => objects.destroy_path(number)?,
            Command::SetRate => {
                let Rate { qpn, kbps } = memory::arguments();
                objects.set_limit(qpn, kbps)?;
            }
            Command::Listen => manager.listen(number as u16)?,
            Command::Unlisten => manager.unlisten(number as u16),
            Command::Dial => {
                admit(terms.lane)?;
                objects.check(terms)?;
                memory::with_private_data(|private| {
                    manager.dial(terms, [own, Host { ip: terms.peer_ip, mac }], private)
                })?;
            }
            Command::Accept => {
                admit(terms.lane)?;
                memory::with_private_data(|private| manager.accept(objects, terms, own, private))?
            }
            Command::Reject => {
                memory::with_private_data(|private| manager.reject(number, private))?
            }
            Command::Fence => objects.tables.fence(),
            Command::SetStatusPage => {
                objects.tables.status_region = Some(objects.region_row(number)? as u16);
                self.publish_status();
            }
            Command::CreatePacketRing => {
                let new: NewPacketRing = memory::arguments();
                admit(RingRow::from_number(new.ring).lane)?;
                *reply = objects.create_packet_ring(&new)?
            }
            Command::CreateContext => {
                admit(0)?;
                reply.object = objects.create_context(&memory::arguments())?
            }
            Command::SetLanes => {
                let lanes: Lanes = memory::arguments();
                objects.set_weights(lanes)?;
                network.change_port(|port| port.paused_lanes = lanes.paused);
            }
            Command::Freeze => memory::with_private_data(|reason| self.freeze(reason)),
            Command::Thaw => self.thaw(),
            Command::NextEvent => memory::write_record(EVENT_AT, self.next_event()),
        }
        Ok(())
    }

    pub fn has_event(&self) -> bool {
        self.link_news.is_some()
            || self.network.renumbered
            || self.overruns.any()
            || self.freeze_news
            || !self.network.overheard.is_empty()
            || self.manager.has_event()
    }

    fn next_event(&mut self) -> Event {
        let plain = |kind| Event { kind, ..Default::default() };
        if let Some(up) = self.link_news.take() {
            return plain(if up { EventKind::LinkUp } else { EventKind::LinkDown });
        }
        if core::mem::take(&mut self.network.renumbered) {
            return Event { ip: self.network.address.ip, ..plain(EventKind::Address) };
        }
        if let Some(object) = self.overruns.take() {
            return Event { object, ..plain(EventKind::Overrun) };
        }
        if core::mem::take(&mut self.freeze_news) {
            return plain(EventKind::Frozen);
        }
        if let Some(frame) = self.network.overheard.pop_front() {
            memory::with_private_data(|private| private[..frame.len()].copy_from_slice(&frame));
            return Event { object: frame.len() as u32, ..plain(EventKind::Arp) };
        }
        let Some((event, data)) = self.manager.next_event() else { return Event::default() };
        memory::with_private_data(|private| private[..data.len()].copy_from_slice(data));
        event
    }
}
