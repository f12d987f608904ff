use super::*;

/// Remembers the rows that have been written.
impl Tables for Vec<usize> {
    fn write_word(&mut self, _: Table, row: usize, _: usize, _: u32) {
        self.push(row);
    }
    fn close(&mut self, connection: usize) {
        self.push(connection);
    }
    fn fence(&mut self) {}
    fn publish(&mut self, _: usize, _: [u32; 2]) {}
    fn log(&mut self, _: EventCode, _: u32, _: u32) {}
}

pub fn objects() -> Objects<'static, Vec<usize>> {
    let [regions, receive_rings, completion_rings, connections, paths] =
        [(); 5].map(|()| vec![Slot::default(); 4].leak());
    let memory = Memory {
        regions,
        receive_rings,
        completion_rings,
        connections,
        parts: vec![Parts::default(); 4].leak(),
        peers: vec![Peer::default(); 4].leak(),
        limits: vec![0; 4].leak(),
        paths,
    };
    let sizes = Sizes { connections: 2, address_bits: 32, ..Default::default() };
    let mut objects = Objects::new(vec![], sizes, 1, memory, Default::default());
    objects.tables.clear();
    objects
}

fn region() -> RegionRow {
    RegionRow { local_write: true, domain: 1, length: 64, bus_address: 4096, ..Default::default() }
}

#[test]
fn no_command_reaches_the_firmwares_own_objects() {
    let mut objects = objects();
    for region in [
        RegionRow { on_card: true, ..region() },
        RegionRow { domain: 0, ..region() },
        RegionRow { length: 1 << 32, ..region() },
    ] {
        assert_eq!(objects.create_region(region), Err(Refusal::Invalid));
    }
    let own_ring = RingRow { log2_slots: 3, ..Default::default() };
    assert_eq!(objects.create_ring(Table::ReceiveRing, own_ring), Err(Refusal::Invalid));
    for name in 0..1 << 14 {
        assert!(objects.destroy_region(name).is_err() && objects.destroy_connection(name).is_err());
        assert!(objects.destroy_ring(Table::CompletionRing, name).is_err());
    }
    assert_eq!(objects.tables, []);
    objects.reset();
    assert_eq!(objects.tables, [0, 1, 2, 3, 4, 5, 6, 7, 0], "only the lanes, and DHCP's port");
}

#[test]
fn a_stale_key_names_nothing() {
    let mut objects = objects();
    let [first, _] = [(); 2].map(|()| objects.create_region(region()).unwrap());
    assert_eq!(objects.create_region(region()), Err(Refusal::Exhausted));
    objects.destroy_region(first).unwrap();
    let second = objects.create_region(region()).unwrap();
    assert_eq!(objects.destroy_region(first), Err(Refusal::Invalid));
    assert_eq!(objects.destroy_region(second), Ok(()));
}
