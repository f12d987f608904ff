//! A connection's life, its rate, and the paths of datagrams.

use tidewire_spec::commands::{Connect, NewConnection, Refusal};
use tidewire_spec::headers::mac_number;
use tidewire_spec::link::EventCode;
use tidewire_spec::record::Record;
use tidewire_spec::tables::*;

use super::{Objects, Parts, Peer, Tables, is_hosts, phase, require};
use crate::slots::scramble;

/// RoCEv2's source ports start here.
const FIRST_SOURCE_PORT: u16 = 0xc000;

impl<T: Tables> Objects<'_, T> {
    /// Returns the connection's queue pair number, and a first PSN for it.
    pub fn create_connection(&mut self, new: &NewConnection) -> Result<(u32, u32), Refusal> {
        let NewConnection { domain, receive_ring, send_completions, receive_completions, .. } =
            *new;
        let ring = |row: u64| self.checked(RingRow::from_number(row));
        let (send_ring, atomic_ring) = (ring(new.send_ring)?, ring(new.atomic_ring)?);
        let reports = [send_completions, receive_completions]
            .iter()
            .all(|&ring| is_hosts(&self.completion_rings, ring.into()));
        require(domain != 0 && reports && is_hosts(&self.receive_rings, receive_ring.into()))?;
        let row = self.take_connection(send_ring, receive_ring, domain)?;
        self.clear_connection(
            row,
            [send_ring, atomic_ring],
            ReportRow { send_completions, receive_completions },
        );
        self.random = scramble(self.random);
        let qpn = self.qpn(row).ok_or(Refusal::Invalid)?;
        if new.datagram {
            self.open(
                row,
                &Connect { qpn, mtu: new.mtu, lane: new.lane, ..Default::default() },
                Some(new.qkey),
            );
        }
        Ok((qpn, self.random))
    }

    /// Takes a row for a connection, a packet ring or a context.
    pub(super) fn take_connection(
        &mut self,
        send_ring: RingRow,
        receive_ring: u16,
        domain: u16,
    ) -> Result<usize, Refusal> {
        let row = self.connections.take().ok_or(Refusal::Exhausted)?;
        let (ring_place, ring_region) = (send_ring.to_words()[0], send_ring.region);
        self.parts[row] =
            Parts { ring_place, ring_region, receive_ring, domain, phase: phase::NEW };
        (self.peers[row].ip, self.limits[row]) = (0, 0);
        Ok(row)
    }

    /// Whether a connection could be opened on these terms.
    pub fn check(&self, terms: &Connect) -> Result<usize, Refusal> {
        let row = self.connection_row(terms.qpn)?;
        require(
            self.parts[row].phase == phase::NEW && terms.max_reads > 0 && terms.log2_window >= 5,
        )
        .map(|()| row)
    }

    /// Opens a connection to a peer whose next hop is `mac`. `ids` are our connection manager's and its.
    pub fn connect(
        &mut self,
        terms: &Connect,
        mac: [u8; 6],
        ids: Option<[u32; 2]>,
    ) -> Result<(), Refusal> {
        let row = self.check(terms)?;
        self.peers[row] = ids.map_or(Peer::default(), |[own, id]| Peer {
            ip: terms.peer_ip,
            mac,
            own_id_top: (own >> 24) as u8,
            id,
            qpn: terms.peer_qpn,
        });
        self.write_path(row, terms, mac);
        self.open(row, terms, None);
        self.parts[row].phase = phase::CONNECTED;
        self.tables.log(EventCode::ConnectionOpened, terms.qpn, terms.peer_ip);
        Ok(())
    }

    fn write_path(&mut self, row: usize, terms: &Connect, mac: [u8; 6]) {
        let Connect { peer_qpn, peer_ip, tos, ttl, lane: priority, job_key, .. } = *terms;
        let source_port = FIRST_SOURCE_PORT | (row as u32 ^ self.secret) as u16;
        self.write(
            Table::Path,
            row,
            PathRow {
                peer_qpn,
                tos,
                peer_ip,
                peer_mac: mac_number(mac),
                source_port,
                ttl,
                priority,
                job_key,
            },
        );
    }

    /// With a `qkey`, it opens for datagrams.
    fn open(&mut self, row: usize, terms: &Connect, qkey: Option<u32>) {
        let Connect {
            mtu,
            first_psn,
            peer_ip,
            max_reads,
            log2_window,
            timeout,
            retries,
            rnr_retries,
            ..
        } = *terms;
        let Connect { remote_write, remote_read, remote_atomic, rnr_timer, lane, .. } = *terms;
        let Parts { ring_place, ring_region, receive_ring, domain, .. } = self.parts[row];
        self.parts[row].phase = phase::OPEN;
        let (generation, ring) =
            ((terms.qpn >> self.sizes.connections) as u16, RingRow::from_words(&[ring_place, 0]));
        let (ring_log2_slots, ring_offset) = (ring.log2_slots, ring.offset);
        let (open, raw, datagram) = (true, false, qkey.is_some());
        self.write(Table::Domain, row, DomainRow { open, domain });
        self.write(Table::Reply, row, ReplyRow { mtu, lane });
        self.tables.write_word(
            Table::SendRing,
            row,
            1,
            RingRow { region: ring_region, lane, ..ring }.to_words()[1],
        );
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
            adaptive: terms.adaptive,
            ring_offset,
            ring_region,
        };
        self.write(Table::Completer, row, completer);
        self.write(
            Table::Requester,
            row,
            RequesterRow {
                open,
                raw,
                datagram,
                mtu,
                first_psn,
                max_reads,
                log2_window,
                generation,
            },
        );
        let (first_psn, peer_ip) = (terms.peer_psn, qkey.unwrap_or(peer_ip));
        let responder = ResponderRow {
            open,
            raw,
            remote_write,
            remote_read,
            remote_atomic,
            mtu,
            first_psn,
            peer_ip,
            generation,
            receive_ring,
            rnr_timer,
            datagram,
            takes_flows: terms.takes_flows,
            job_key: terms.job_key,
            lane,
            ..Default::default()
        };
        self.write(Table::Responder, row, responder);
    }

    /// The far end of a connection, if the connection manager has opened it and it is still open.
    pub fn peer(&self, qpn: u32) -> Option<&Peer> {
        Some(&self.peers[self.connection_row(qpn).ok()?]).filter(|peer| peer.ip != 0)
    }

    /// The first such connection in the rows after `row` whose far end is `wanted`, and its row.
    pub fn find_peer(&self, row: usize, wanted: impl Fn(&Peer) -> bool) -> Option<(usize, u32)> {
        let later = &self.peers[row + 1..self.connections.high_water()];
        let row = row + 1 + later.iter().position(|peer| peer.ip != 0 && wanted(peer))?;
        Some((row, self.qpn(row)?))
    }

    /// Ends a connection, which the host learns from its last completion. Once this returns, it does no DMA.
    pub fn close(&mut self, qpn: u32) -> Result<usize, Refusal> {
        let row = self.connection_row(qpn)?;
        self.peers[row].ip = 0;
        self.halt(row);
        Ok(row)
    }

    /// The same, but its peer is remembered, so that it can be told later.
    pub(super) fn halt(&mut self, row: usize) {
        let phase = core::mem::replace(&mut self.parts[row].phase, phase::CLOSED);
        if phase == phase::CONNECTED {
            self.tables.log(EventCode::ConnectionClosed, self.qpn(row).unwrap_or(0), 0);
        }
        if phase != phase::CLOSED {
            self.clear(Table::Responder, row);
            self.clear(Table::Domain, row);
            self.tables.close(row);
            self.tables.fence();
        }
    }

    /// Closes a connection, and frees its row.
    pub fn destroy_connection(&mut self, qpn: u32) -> Result<(), Refusal> {
        let row = self.close(qpn)?;
        self.release_packets(row);
        self.connections.give(row);
        Ok(())
    }

    /// The host's limit on a connection's rate, if there is one.
    pub fn limit_kbps(&self, qpn: u32) -> Option<u32> {
        Some(self.limits[self.connection_row(qpn).ok()?]).filter(|&kbps| kbps != 0)
    }

    /// Sets that limit. Zero removes it.
    pub fn set_limit(&mut self, qpn: u32, kbps: u32) -> Result<(), Refusal> {
        self.limits[self.connection_row(qpn)?] = kbps;
        self.throttle(qpn, None);
        Ok(())
    }

    /// Keeps a connection, if it still exists, to the lower of `kbps` and the host's limit.
    pub fn throttle(&mut self, qpn: u32, kbps: Option<u32>) {
        if let Ok(row) = self.connection_row(qpn) {
            let rate = kbps.into_iter().chain(self.limit_kbps(qpn)).min().map(RateRow::for_kbps);
            self.tables.write_word(Table::Rate, row, 1, rate.unwrap_or_default().to_words()[1]);
        }
    }

    /// Returns a new row of the path table, for datagrams.
    pub fn create_path(&mut self, terms: &Connect, mac: [u8; 6]) -> Result<u32, Refusal> {
        let row = self.paths.take().ok_or(Refusal::Exhausted)? + self.parts.len();
        self.write_path(row, terms, mac);
        Ok(row as u32)
    }

    /// Frees such a row.
    pub fn destroy_path(&mut self, row: u32) -> Result<(), Refusal> {
        let slot = (row as usize).wrapping_sub(self.parts.len());
        require(self.paths.uses(slot).is_some()).map(|()| self.paths.give(slot))
    }
}
