//! Creates and destroys regions, rings and connections, by writing the gateware's tables.
//!
//! The first rows are the firmware's own, and no command reaches them.

mod connections;
mod packets;

use tidewire_spec::commands::Refusal;
use tidewire_spec::link::EventCode;
use tidewire_spec::record::Record;
use tidewire_spec::registers::Sizes;
use tidewire_spec::rings::{Key, MAX_RING_LOG2};
use tidewire_spec::tables::*;

use crate::slots::{Slot, Slots, permute};

/// The firmware's regions: its rings, then its frame buffers.
const OWN_REGIONS: usize = 2;
/// The key of the firmware's frame buffers.
pub const OWN_KEY: Key = Key { entropy: 0, region: 1, reserved: 0 };

/// The gateware's side of the bargain in `tidewire_spec::tables`.
pub trait Tables {
    /// Writes one word of a row.
    fn write_word(&mut self, table: Table, row: usize, word: usize, value: u32);
    /// Writes a row, word 0 last.
    #[inline(never)]
    fn write(&mut self, table: Table, row: usize, words: &[u32]) {
        words
            .iter()
            .enumerate()
            .rev()
            .for_each(|(word, &value)| self.write_word(table, row, word, value));
    }
    /// Sends a connection's close token, and waits for it.
    fn close(&mut self, connection: usize);
    /// Waits for all DMA that has begun.
    fn fence(&mut self);

    /// Writes two words at `offset` in the status page, if there is one.
    fn publish(&mut self, offset: usize, words: [u32; 2]);
    /// Adds to the event ring what has happened to a connection.
    fn log(&mut self, code: EventCode, qpn: u32, peer_ip: u32);
}

/// What a connection's creator said that connecting it needs again. Any value will do to start with.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(2))]
pub struct Parts {
    /// Word 0 of its send ring's row.
    ring_place: u32,
    ring_region: u16,
    receive_ring: u16,
    domain: u16,
    phase: u16,
}

/// The values of a connection's `phase`.
mod phase {
    pub const NEW: u16 = 0;
    pub const OPEN: u16 = 1;
    pub const CLOSED: u16 = 2;
    /// Open to one peer.
    pub const CONNECTED: u16 = 3;
}

/// The far end of a connection that the connection manager has made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Peer {
    /// Its IPv4 address: zero if there is no such end.
    pub ip: u32,
    /// The next hop's MAC address.
    pub mac: [u8; 6],
    /// The top byte of what ours calls the connection.
    pub own_id_top: u8,
    /// What its connection manager calls the connection.
    pub id: u32,
    /// Its queue pair number.
    pub qpn: u32,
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
    /// Likewise.
    pub peers: &'a mut [Peer],
    /// Likewise: the host's limit on each one's rate, in kb/s.
    pub limits: &'a mut [u32],
    /// As many, for the paths of datagrams.
    pub paths: &'a mut [Slot],
}

/// Every object on the card.
pub struct Objects<'a, T> {
    /// The gateware.
    pub tables: T,
    packets: packets::Packets,
    sizes: Sizes,
    secret: u32,
    random: u32,
    regions: Slots<'a>,
    receive_rings: Slots<'a>,
    completion_rings: Slots<'a>,
    connections: Slots<'a>,
    parts: &'a mut [Parts],
    peers: &'a mut [Peer],
    limits: &'a mut [u32],
    paths: Slots<'a>,
}

fn require(condition: bool) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::Invalid) }
}

fn is_hosts(slots: &Slots, row: usize) -> bool {
    row > 0 && slots.uses(row).is_some()
}

impl<'a, T: Tables> Objects<'a, T> {
    /// Sets up the firmware's raw connection, on its `rings` for sending, receiving and completions.
    #[inline(never)]
    pub fn new(
        tables: T,
        sizes: Sizes,
        secret: u32,
        memory: Memory<'a>,
        rings: [RingRow; 3],
    ) -> Self {
        let Memory {
            regions,
            receive_rings,
            completion_rings,
            connections,
            parts,
            peers,
            limits,
            paths,
        } = memory;
        let mut slots = [regions, receive_rings, completion_rings, connections].map(Slots::new);
        slots.iter_mut().for_each(|slots| _ = slots.take());
        let [mut regions, receive_rings, completion_rings, connections] = slots;
        regions.take();
        let mut objects = Objects {
            tables,
            packets: Default::default(),
            sizes,
            secret,
            random: secret,
            regions,
            receive_rings,
            completion_rings,
            connections,
            parts,
            peers,
            limits,
            paths: Slots::new(paths),
        };

        let ram = RegionRow {
            valid: true,
            on_card: true,
            length: u64::from(sizes.firmware_pages) << 12,
            ..Default::default()
        };
        objects.write(Table::Region, 0, RegionRow { rings: true, ..ram });
        objects.write(Table::Region, OWN_KEY.region.into(), RegionRow { local_write: true, ..ram });
        objects.clear_connection(0, [rings[0], RingRow::default()], ReportRow::default());
        objects.write(Table::ReceiveRing, 0, rings[1]);
        objects.write(Table::CompletionRing, 0, rings[2]);
        objects.write(Table::Domain, 0, DomainRow { open: true, domain: 0 });
        objects.reset_packets();
        objects.write(
            Table::Requester,
            0,
            RequesterRow { open: true, raw: true, ..Default::default() },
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

    fn clear_connection(
        &mut self,
        row: usize,
        [send_ring, atomic_ring]: [RingRow; 2],
        report: ReportRow,
    ) {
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
        self.write(Table::Rate, row, RateRow::default());
        self.write(Table::Atomic, row, atomic_ring);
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

    /// The queue pair number of a row that is in use.
    pub fn qpn(&self, row: usize) -> Option<u32> {
        Some(u32::from(self.generation(row)?) << self.sizes.connections | row as u32)
    }

    fn connection_row(&self, qpn: u32) -> Result<usize, Refusal> {
        let row = qpn as usize & ((1 << self.sizes.connections) - 1);
        require(row > 0 && self.qpn(row) == Some(qpn)).map(|()| row)
    }

    /// Returns the region's key.
    pub fn create_region(&mut self, region: RegionRow) -> Result<u32, Refusal> {
        let highest = u64::MAX >> (64 - self.sizes.address_bits);
        let end = region.bus_address.checked_add(if region.paged { 0 } else { region.length });
        require(!region.on_card && region.domain != 0 && end.is_some_and(|end| end <= highest))?;
        require(
            !region.rings
                || (region.start == 0 && region.bus_address.is_multiple_of(RING_UNIT_BYTES as u64)),
        )?;
        require(
            !region.paged
                || (!region.rings
                    && (12..=30).contains(&region.log2_page)
                    && region.bus_address.is_multiple_of(8)),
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

    /// The row of one of the host's regions.
    pub fn region_row(&self, key: u32) -> Result<usize, Refusal> {
        let row = Key::from_words(&[key]).region.into();
        require(row >= OWN_REGIONS && self.key(row) == Some(key)).map(|()| row)
    }

    /// Returns once no DMA touches the region.
    pub fn destroy_region(&mut self, key: u32) -> Result<(), Refusal> {
        let row = self.region_row(key)?;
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
        Ok(RingRow { valid: true, overwrites: false, epoch: false, ..ring })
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

    /// Destroys all that the host has created. Rows that are free, or the firmware's, refuse.
    pub fn reset(&mut self) {
        for row in 0..self.connections.high_water() {
            _ = self.destroy_connection(self.qpn(row).unwrap_or(0));
        }
        for table in [Table::ReceiveRing, Table::CompletionRing] {
            (0..self.rings(table).high_water())
                .for_each(|row| _ = self.destroy_ring(table, row as u32));
        }
        (0..self.paths.high_water())
            .for_each(|slot| _ = self.destroy_path((slot + self.parts.len()) as u32));
        self.reset_packets();
        for row in 0..self.regions.high_water() {
            _ = self.destroy_region(self.key(row).unwrap_or(0));
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
