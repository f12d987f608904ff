//! Creates and destroys regions, rings and connections, by writing the gateware's tables.
//!
//! The first rows are the firmware's own, and no command reaches them.

use tidewire_spec::commands::{Connect, NewConnection, Refusal};
use tidewire_spec::record::Record;
use tidewire_spec::registers::Sizes;
use tidewire_spec::rings::{Key, MAX_RING_LOG2};
use tidewire_spec::tables::*;

use crate::slots::{Slot, Slots, permute, scramble};

/// The firmware's regions: its rings, then its frame buffers.
const OWN_REGIONS: usize = 2;
/// The key of the firmware's frame buffers.
pub const OWN_KEY: Key = Key { entropy: 0, region: 1, reserved: 0 };
/// RoCEv2's source ports start here.
const FIRST_SOURCE_PORT: u16 = 0xc000;

/// The gateware's side of the bargain in `tidewire_spec::tables`.
pub trait Tables {
    /// Writes a row, word 0 last.
    fn write(&mut self, table: Table, row: usize, words: &[u32]);
    /// Sends a connection's close token, and waits for it.
    fn close(&mut self, connection: usize);
    /// Waits for all DMA that has begun.
    fn fence(&mut self);
}

/// What a connection's creator said that connecting it needs again. Any value will do to start with.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(2))]
pub struct Parts {
    /// Word 0 of its send ring's row.
    ring_place: u32,
    ring_region: u16,
    receive_ring: u16,
    /// Its protection domain until it is connected, and then zero.
    domain: u16,
}

/// The RAM for the bookkeeping: an entry for each row.
pub struct Memory<'a> {
    /// For regions.
    pub regions: &'a mut [Slot],
    /// For receive rings.
    pub receive_rings: &'a mut [Slot],
    /// For completion rings.
    pub completion_rings: &'a mut [Slot],
    /// For connections.
    pub connections: &'a mut [Slot],
    /// For connections too.
    pub parts: &'a mut [Parts],
}

/// Every object on the card.
pub struct Objects<'a, T> {
    tables: T,
    sizes: Sizes,
    secret: u32,
    random: u32,
    regions: Slots<'a>,
    receive_rings: Slots<'a>,
    completion_rings: Slots<'a>,
    connections: Slots<'a>,
    parts: &'a mut [Parts],
}

fn require(condition: bool) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::Invalid) }
}

fn is_hosts(slots: &Slots, row: usize) -> bool {
    row > 0 && slots.uses(row).is_some()
}

impl<'a, T: Tables> Objects<'a, T> {
    /// Sets up the firmware's raw connection, on its `rings` for sending, receiving and completions.
    pub fn new(
        tables: T,
        sizes: Sizes,
        secret: u32,
        memory: Memory<'a>,
        rings: [RingRow; 3],
    ) -> Self {
        let Memory { regions, receive_rings, completion_rings, connections, parts } = memory;
        let mut slots = [regions, receive_rings, completion_rings, connections].map(Slots::new);
        slots.iter_mut().for_each(|slots| _ = slots.take());
        let [mut regions, receive_rings, completion_rings, connections] = slots;
        regions.take();
        let mut objects = Objects {
            tables,
            sizes,
            secret,
            random: secret,
            regions,
            receive_rings,
            completion_rings,
            connections,
            parts,
        };

        let ram = RegionRow {
            valid: true,
            on_card: true,
            length: u64::from(sizes.firmware_kib) << 10,
            ..Default::default()
        };
        objects.write(Table::Region, 0, RegionRow { rings: true, ..ram });
        objects.write(Table::Region, OWN_KEY.region.into(), RegionRow { local_write: true, ..ram });
        objects.clear_connection(0, rings[0], ReportRow::default());
        objects.write(Table::ReceiveRing, 0, rings[1]);
        objects.write(Table::CompletionRing, 0, rings[2]);
        objects.write(Table::Domain, 0, DomainRow { open: true, domain: 0 });
        objects.write(Table::Completer, 0, CompleterRow { open: true, ..Default::default() });
        objects.write(
            Table::Requester,
            0,
            RequesterRow { open: true, raw: true, log2_window: 5, ..Default::default() },
        );
        objects.write(
            Table::Responder,
            0,
            ResponderRow { open: true, raw: true, ..Default::default() },
        );
        objects
    }

    fn write<R: Record>(&mut self, table: Table, row: usize, record: R) {
        self.tables.write(table, row, record.to_words().as_ref());
    }

    /// Writes zero to word 0, which marks a row of any table as closed, and zeroes its state.
    fn clear(&mut self, table: Table, row: usize) {
        self.tables.write(table, row, &[0]);
    }

    fn clear_connection(&mut self, row: usize, send_ring: RingRow, report: ReportRow) {
        for table in [
            Table::Domain,
            Table::Requester,
            Table::Completer,
            Table::Responder,
            Table::Reply,
            Table::Path,
        ] {
            self.clear(table, row);
        }
        self.write(Table::Report, row, report);
        self.write(Table::SendRing, row, send_ring);
    }

    fn key(&self, row: usize) -> Option<u32> {
        let entropy = permute(self.regions.uses(row)?, self.secret ^ row as u32);
        Some(Key { entropy, region: row as u16, reserved: 0 }.to_words()[0])
    }

    /// Never zero, so that no queue pair has the reserved number 1.
    fn generation(&self, row: usize) -> Option<u16> {
        let uses = self.connections.uses(row)?.wrapping_add(self.secret as u16);
        Some(uses & 0x3ff | 0x400)
    }

    fn qpn(&self, row: usize) -> Option<u32> {
        Some(u32::from(self.generation(row)?) << self.sizes.connections | row as u32)
    }

    fn connection_row(&self, qpn: u32) -> Result<usize, Refusal> {
        let row = qpn as usize & ((1 << self.sizes.connections) - 1);
        require(row > 0 && self.qpn(row) == Some(qpn)).map(|()| row)
    }

    /// Returns the region's key.
    pub fn create_region(&mut self, region: RegionRow) -> Result<u32, Refusal> {
        let highest = u64::MAX >> (64 - self.sizes.address_bits);
        let end = region.bus_address.checked_add(region.length);
        require(!region.on_card && region.domain != 0 && end.is_some_and(|end| end <= highest))?;
        require(
            !region.rings
                || (region.start == 0 && region.bus_address.is_multiple_of(RING_UNIT_BYTES as u64)),
        )?;
        let row = self.regions.take().ok_or(Refusal::Exhausted)?;
        let key = self.key(row).ok_or(Refusal::Invalid)?;
        self.write(
            Table::Region,
            row,
            RegionRow { valid: true, entropy: Key::from_words(&[key]).entropy, ..region },
        );
        Ok(key)
    }

    /// Returns once no DMA touches the region.
    pub fn destroy_region(&mut self, key: u32) -> Result<(), Refusal> {
        let row = Key::from_words(&[key]).region.into();
        require(row >= OWN_REGIONS && self.key(row) == Some(key))?;
        self.clear(Table::Region, row);
        self.tables.fence();
        self.regions.give(row);
        Ok(())
    }

    fn checked(&self, ring: RingRow) -> Result<RingRow, Refusal> {
        let region = ring.region.into();
        require(
            (3..=MAX_RING_LOG2).contains(&ring.log2_slots)
                && region >= OWN_REGIONS
                && self.regions.uses(region).is_some(),
        )?;
        Ok(RingRow { valid: true, ..ring })
    }

    fn rings(&mut self, table: Table) -> &mut Slots<'a> {
        if table == Table::ReceiveRing {
            &mut self.receive_rings
        } else {
            &mut self.completion_rings
        }
    }

    /// Returns the number of a new receive ring or completion ring.
    pub fn create_ring(&mut self, table: Table, ring: RingRow) -> Result<u32, Refusal> {
        let ring = self.checked(ring)?;
        let row = self.rings(table).take().ok_or(Refusal::Exhausted)?;
        self.write(table, row, ring);
        Ok(row as u32)
    }

    /// Returns once no DMA touches the ring.
    pub fn destroy_ring(&mut self, table: Table, number: u32) -> Result<(), Refusal> {
        let row = number as usize;
        require(is_hosts(self.rings(table), row))?;
        self.clear(table, row);
        self.tables.fence();
        self.rings(table).give(row);
        Ok(())
    }

    /// Returns the connection's queue pair number, and a first PSN for it.
    pub fn create_connection(&mut self, new: NewConnection) -> Result<(u32, u32), Refusal> {
        let NewConnection {
            send_ring,
            domain,
            receive_ring,
            send_completions,
            receive_completions,
        } = new;
        let send_ring =
            self.checked(RingRow::from_words(&[send_ring as u32, (send_ring >> 32) as u32]))?;
        let reports = [send_completions, receive_completions]
            .iter()
            .all(|&ring| is_hosts(&self.completion_rings, ring.into()));
        require(domain != 0 && reports && is_hosts(&self.receive_rings, receive_ring.into()))?;
        let row = self.connections.take().ok_or(Refusal::Exhausted)?;
        self.parts[row] = Parts {
            ring_place: send_ring.to_words()[0],
            ring_region: send_ring.region,
            receive_ring,
            domain,
        };
        self.clear_connection(row, send_ring, ReportRow { send_completions, receive_completions });
        self.random = scramble(self.random);
        Ok((self.qpn(row).ok_or(Refusal::Invalid)?, self.random))
    }

    /// Opens a connection to a peer whose next hop is `peer_mac`.
    pub fn connect(&mut self, terms: &Connect, peer_mac: u64) -> Result<(), Refusal> {
        let Connect {
            qpn,
            mtu,
            first_psn,
            peer_qpn,
            peer_ip,
            tos,
            ttl,
            max_reads,
            log2_window,
            ..
        } = *terms;
        let Connect {
            remote_write,
            remote_read,
            peer_psn,
            timeout,
            retries,
            rnr_retries,
            rnr_timer,
            ..
        } = *terms;
        let row = self.connection_row(qpn)?;
        let Parts { ring_place, ring_region, receive_ring, domain } = self.parts[row];
        require(domain != 0 && max_reads > 0 && log2_window >= 5)?;
        self.parts[row].domain = 0;
        let (generation, ring) =
            ((qpn >> self.sizes.connections) as u16, RingRow::from_words(&[ring_place, 0]));
        let (ring_log2_slots, ring_offset) = (ring.log2_slots, ring.offset);
        let source_port = FIRST_SOURCE_PORT | (qpn ^ peer_qpn << 2) as u16;

        self.write(
            Table::Path,
            row,
            PathRow { peer_qpn, tos, peer_ip, peer_mac, source_port, ttl },
        );
        self.write(Table::Domain, row, DomainRow { open: true, domain });
        self.write(Table::Reply, row, ReplyRow { mtu });
        let open = true;
        let completer = CompleterRow {
            open,
            mtu,
            first_psn,
            peer_ip,
            generation,
            timeout,
            retries,
            rnr_retries,
            ring_log2_slots,
            ring_offset,
            ring_region,
        };
        self.write(Table::Completer, row, completer);
        self.write(
            Table::Requester,
            row,
            RequesterRow { open, raw: false, mtu, first_psn, max_reads, log2_window },
        );
        let responder = ResponderRow {
            open,
            raw: false,
            remote_write,
            remote_read,
            mtu,
            first_psn: peer_psn,
            peer_ip,
            generation,
            receive_ring,
            rnr_timer,
        };
        self.write(Table::Responder, row, responder);
        Ok(())
    }

    /// Returns once the connection does no DMA.
    pub fn destroy_connection(&mut self, qpn: u32) -> Result<(), Refusal> {
        let row = self.connection_row(qpn)?;
        self.clear(Table::Responder, row);
        self.clear(Table::Domain, row);
        self.tables.close(row);
        self.tables.fence();
        self.connections.give(row);
        Ok(())
    }

    /// Destroys all that the host has created. Rows that are free, or the firmware's, refuse.
    pub fn reset(&mut self) {
        for row in 0..self.connections.high_water() {
            _ = self.destroy_connection(self.qpn(row).unwrap_or(0));
        }
        for table in [Table::ReceiveRing, Table::CompletionRing] {
            (0..self.rings(table).high_water())
                .for_each(|row| _ = self.destroy_ring(table, row as u32));
        }
        for row in 0..self.regions.high_water() {
            _ = self.destroy_region(self.key(row).unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Remembers the rows that have been written.
    impl Tables for Vec<usize> {
        fn write(&mut self, _: Table, row: usize, _: &[u32]) {
            self.push(row);
        }
        fn close(&mut self, connection: usize) {
            self.push(connection);
        }
        fn fence(&mut self) {}
    }

    fn objects() -> Objects<'static, Vec<usize>> {
        let [regions, receive_rings, completion_rings, connections] =
            [(); 4].map(|()| vec![Slot::default(); 4].leak());
        let memory = Memory {
            regions,
            receive_rings,
            completion_rings,
            connections,
            parts: vec![Parts::default(); 4].leak(),
        };
        let sizes = Sizes { connections: 2, address_bits: 32, ..Default::default() };
        let mut objects = Objects::new(vec![], sizes, 1, memory, Default::default());
        objects.tables.clear();
        objects
    }

    const REGION: RegionRow = RegionRow {
        valid: false,
        local_write: true,
        remote_write: false,
        remote_read: false,
        rings: false,
        on_card: false,
        entropy: 0,
        domain: 1,
        start: 0,
        length: 64,
        bus_address: 4096,
    };

    #[test]
    fn no_command_reaches_the_firmwares_own_objects() {
        let mut objects = objects();
        for region in [
            RegionRow { on_card: true, ..REGION },
            RegionRow { domain: 0, ..REGION },
            RegionRow { length: 1 << 32, ..REGION },
        ] {
            assert_eq!(objects.create_region(region), Err(Refusal::Invalid));
        }
        let own_ring = RingRow { log2_slots: 3, ..Default::default() };
        assert_eq!(objects.create_ring(Table::ReceiveRing, own_ring), Err(Refusal::Invalid));
        for name in 0..1 << 14 {
            assert!(
                objects.destroy_region(name).is_err() && objects.destroy_connection(name).is_err()
            );
            assert!(objects.destroy_ring(Table::CompletionRing, name).is_err());
        }
        objects.reset();
        assert_eq!(objects.tables, []);
    }

    #[test]
    fn a_stale_key_names_nothing() {
        let mut objects = objects();
        let [first, _] = [(); 2].map(|()| objects.create_region(REGION).unwrap());
        assert_eq!(objects.create_region(REGION), Err(Refusal::Exhausted));
        objects.destroy_region(first).unwrap();
        let second = objects.create_region(REGION).unwrap();
        assert_eq!(objects.destroy_region(first), Err(Refusal::Invalid));
        assert_eq!(objects.destroy_region(second), Ok(()));
    }
}
