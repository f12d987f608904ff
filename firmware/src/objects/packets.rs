//! Packet rings, from their start through halts and freezes, and receive contexts.

use tidewire_spec::commands::{Lanes, NewContext, NewPacketRing, Refusal, Reply};
use tidewire_spec::packets::*;
use tidewire_spec::record::Record;
use tidewire_spec::tables::*;

use super::{Objects, Tables, is_hosts, phase, require};

/// The port on which the firmware hears from DHCP servers.
const DHCP_PORT: u16 = 68;

/// What restarting a packet ring needs. It is in use unless it is down.
#[derive(Clone, Copy, Default)]
struct PacketRing {
    status: RingStatus,
    row: u16,
    job_key: u16,
    /// The two rows that describe it, and the number of the second.
    ring: RingRow,
    head: RingRow,
    head_ring: u16,
}

/// The packet service's part of the bookkeeping.
pub(super) struct Packets {
    rings: [PacketRing; PACKET_RINGS],
    steering: [SteeringRow; STEERED_PORTS + 1],
}

/// The derived one would repeat its code for each element.
impl Default for Packets {
    fn default() -> Self {
        Packets { rings: [Default::default(); _], steering: [Default::default(); _] }
    }
}

impl<T: Tables> Objects<'_, T> {
    /// Puts the lanes and the steering as they are after reset.
    pub(super) fn reset_packets(&mut self) {
        (0..LANES).for_each(|lane| self.clear(Table::Lane, lane));
        self.steer(0, SteeringRow { context: 0, port: DHCP_PORT });
    }

    fn steer(&mut self, entry: usize, row: SteeringRow) {
        self.packets.steering[entry] = row;
        self.write(Table::Steering, entry, row);
    }

    /// Sets each lane's weight.
    pub fn set_weights(&mut self, lanes: Lanes) -> Result<(), Refusal> {
        let weights = lanes.weights.to_le_bytes();
        require(weights.iter().all(|weight| (1..=MAX_WEIGHT).contains(weight)))?;
        for (lane, weight) in weights.into_iter().enumerate() {
            self.write(Table::Lane, lane, LaneRow { more_weight: weight - 1 });
        }
        Ok(())
    }

    /// Makes a packet ring, and starts it.
    pub fn create_packet_ring(&mut self, new: &NewPacketRing) -> Result<Reply, Refusal> {
        let ring = self.checked(RingRow::from_number(new.ring))?;
        let head = self
            .checked(RingRow { log2_slots: ring.log2_slots, ..RingRow::from_number(new.head) })?;
        require(self.sizes.packets && new.domain != 0)?;
        let free = self.packets.rings.iter().position(|ring| ring.status.state == RingState::Down);
        let place = free.filter(|_| self.completion_rings.has_free()).ok_or(Refusal::Exhausted)?;
        let row = self.take_connection(ring, 0, new.domain)?;
        let head_ring = self.completion_rings.take().unwrap_or(0) as u16;
        let head = RingRow { overwrites: true, log2_slots: 0, ..head };
        self.packets.rings[place] = PacketRing {
            status: RingStatus::default(),
            row: row as u16,
            job_key: new.job_key,
            ring,
            head,
            head_ring,
        };
        self.start_ring(place);
        Ok(Reply {
            object: self.qpn(row).unwrap_or(0),
            place: place as u8,
            head_ring,
            ..Default::default()
        })
    }

    fn set_state(&mut self, place: usize, state: RingState) {
        let status = &mut self.packets.rings[place].status;
        status.state = state;
        self.tables.publish(RINGS_AT + place * RingStatus::BYTES, status.to_words());
    }

    fn start_ring(&mut self, place: usize) {
        self.set_state(place, RingState::Starting);
        let PacketRing { status, row, job_key, ring, head, head_ring } = self.packets.rings[place];
        let (row, epoch) = (usize::from(row), status.restarts & 1 == 1);
        self.write(Table::CompletionRing, head_ring.into(), head);
        let reports = ReportRow { send_completions: head_ring, receive_completions: head_ring };
        self.clear_connection(row, [RingRow { epoch, ..ring }, RingRow::default()], reports);
        self.open_domain(row);
        self.write(
            Table::Requester,
            row,
            RequesterRow { open: true, raw: true, first_psn: job_key.into(), ..Default::default() },
        );
        self.set_state(place, RingState::Running);
    }

    fn restart_ring(&mut self, place: usize) {
        let restarts = &mut self.packets.rings[place].status.restarts;
        *restarts = restarts.wrapping_add(1);
        self.start_ring(place);
    }

    /// Deals with a completion ring that takes no more: if it is a packet ring's head, that ring is
    /// cleaned and started again. Returns whether it is one of the host's own, which has overrun.
    pub fn recover(&mut self, completion_ring: u16) -> bool {
        let owner = self.packets.rings.iter().position(|ring| {
            ring.status.state != RingState::Down && ring.head_ring == completion_ring
        });
        let Some(place) = owner else {
            return is_hosts(&self.completion_rings, completion_ring.into());
        };
        if self.packets.rings[place].status.state == RingState::Running {
            self.set_state(place, RingState::Halting);
            self.halt(self.packets.rings[place].row.into());
            self.set_state(place, RingState::Cleaning);
            self.restart_ring(place);
        }
        false
    }

    /// Ends every connection of the host's. Once this returns, none does any DMA.
    pub fn freeze(&mut self) {
        for row in 1..self.connections.high_water() {
            if self.connections.uses(row).is_some() {
                self.halt(row);
            }
        }
        for place in 0..PACKET_RINGS {
            if self.packets.rings[place].status.state != RingState::Down {
                self.set_state(place, RingState::Frozen);
            }
        }
    }

    /// Starts the frozen rings again.
    pub fn thaw(&mut self) {
        for place in 0..PACKET_RINGS {
            if self.packets.rings[place].status.state == RingState::Frozen {
                self.restart_ring(place);
            }
        }
    }

    /// Frees what the connection in `row`, which has been closed, has of the packet service.
    pub(super) fn release_packets(&mut self, row: usize) {
        if let Some(ring) = self
            .packets
            .rings
            .iter_mut()
            .find(|ring| ring.status.state != RingState::Down && usize::from(ring.row) == row)
        {
            let head_ring = core::mem::take(ring).head_ring;
            _ = self.destroy_ring(Table::CompletionRing, head_ring.into());
        }
        for entry in 0..=STEERED_PORTS {
            if usize::from(self.packets.steering[entry].context) == row {
                self.steer(entry, SteeringRow::default());
            }
        }
    }

    /// Whether frames that go nowhere else go to the host.
    pub fn has_default_context(&self) -> bool {
        self.packets.steering[STEERED_PORTS].context != 0
    }

    /// Returns the context's queue pair number.
    pub fn create_context(&mut self, new: &NewContext) -> Result<u32, Refusal> {
        let NewContext {
            key,
            domain,
            job_key,
            header_ring,
            completions,
            log2_eager,
            default,
            port,
            replaces,
        } = *new;
        require(
            self.sizes.packets
                && domain != 0
                && is_hosts(&self.receive_rings, header_ring.into())
                && is_hosts(&self.completion_rings, completions.into()),
        )?;
        let replaced = (replaces != 0).then(|| self.close(replaces)).transpose()?;
        replaced.inspect(|&row| self.release_packets(row));
        let ports = &self.packets.steering[..STEERED_PORTS];
        if (default && self.has_default_context())
            || (port != 0 && ports.iter().any(|entry| entry.port == port))
        {
            return Err(Refusal::InUse);
        }
        let entry = (port != 0)
            .then(|| ports.iter().position(|entry| entry.port == 0).ok_or(Refusal::Exhausted))
            .transpose()?;
        let row = replaced
            .map_or_else(|| self.take_connection(RingRow::default(), header_ring, domain), Ok)?;

        // Its send ring exists only to carry the close token.
        let token_ring = RingRow { valid: true, ..Default::default() };
        self.clear_connection(
            row,
            [token_ring, RingRow::default()],
            ReportRow { send_completions: completions, receive_completions: completions },
        );
        self.open_domain(row);
        let generation = self.generation(row).unwrap_or(0);
        let responder = ResponderRow {
            open: true,
            context: true,
            peer_ip: key,
            generation,
            receive_ring: header_ring,
            job_key,
            log2_eager,
            ..Default::default()
        };
        self.write(Table::Responder, row, responder);
        for entry in entry.into_iter().chain(default.then_some(STEERED_PORTS)) {
            self.steer(entry, SteeringRow { context: row as u16, port });
        }
        self.qpn(row).ok_or(Refusal::Invalid)
    }

    fn open_domain(&mut self, row: usize) {
        self.parts[row].phase = phase::OPEN;
        self.write(Table::Domain, row, DomainRow { open: true, domain: self.parts[row].domain });
    }
}
