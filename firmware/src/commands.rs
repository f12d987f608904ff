//! Serves the host's commands.

use tidewire_firmware::manager::Host;
use tidewire_firmware::objects::Tables;
use tidewire_spec::commands::*;
use tidewire_spec::tables::Table;

use crate::board::Board;
use crate::{Firmware, memory};

impl Firmware<'_> {
    /// Replies to the host's command, unless there is none or it waits for the network.
    pub fn serve(&mut self, now_us: u64) {
        let Some(command) = Board.command() else { return };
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
        match command {
            Command::None => return Err(Refusal::Invalid),
            Command::Reset => {
                manager.reset();
                objects.reset();
            }
            Command::SetAddress => network.configure(memory::arguments(), Board.seed(), now_us)?,
            Command::CreateRegion => reply.object = objects.create_region(memory::arguments())?,
            Command::DestroyRegion => objects.destroy_region(number)?,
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
                (reply.object, reply.first_psn) = objects.create_connection(&memory::arguments())?
            }
            Command::Connect => objects.connect(terms, mac, None)?,
            Command::DestroyConnection => {
                let peer = objects.peer(number).copied();
                objects.destroy_connection(number)?;
                manager.leave(number, peer);
            }
            Command::CreatePath => reply.object = objects.create_path(terms, mac)?,
            Command::DestroyPath => objects.destroy_path(number)?,
            Command::SetRate => {
                let Rate { qpn, kbps } = memory::arguments();
                objects.set_limit(qpn, kbps)?;
            }
            Command::Listen => manager.listen(number as u16)?,
            Command::Unlisten => manager.unlisten(number as u16),
            Command::Dial => {
                objects.check(terms)?;
                memory::with_private_data(|private| {
                    manager.dial(terms, [own, Host { ip: terms.peer_ip, mac }], private)
                })?;
            }
            Command::Accept => {
                memory::with_private_data(|private| manager.accept(objects, terms, own, private))?
            }
            Command::Reject => {
                memory::with_private_data(|private| manager.reject(number, private))?
            }
            Command::Fence => Board.fence(),
            Command::NextEvent => memory::write_record(EVENT_AT, self.next_event()),
        }
        Ok(())
    }

    pub fn has_event(&self) -> bool {
        self.link_news.is_some()
            || self.network.renumbered
            || Board.has_overrun()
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
        if let Some(ring) = Board.take_overrun() {
            return Event { object: ring.into(), ..plain(EventKind::Overrun) };
        }
        let Some((event, data)) = self.manager.next_event() else { return Event::default() };
        memory::with_private_data(|private| private[..data.len()].copy_from_slice(data));
        event
    }
}
