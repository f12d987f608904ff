//! Lanes: their shares of the link, and the packet rings that serve each.

use tidewire_spec::commands::{self, Command};
use tidewire_spec::packets::LANES;

use super::{PacketRing, RingOptions};
use crate::error::require;
use crate::{Card, Error, Result};

/// How lanes share the link. Among those that have not had their share, the highest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes {
    /// From 1 to 64. Busy lanes split the link's time in these proportions.
    pub weights: [u8; LANES],
    /// The lanes that the card's own pause frames stop (802.1Qbb). With none, they stop the whole link.
    pub pause: [bool; LANES],
}

impl Default for Lanes {
    fn default() -> Self {
        Lanes { weights: [1; LANES], pause: [false; LANES] }
    }
}

/// Packet rings, spread over the lowest lanes.
pub struct LaneMap(Vec<Vec<PacketRing>>);

impl Card {
    /// Sets the lanes, for packets and connections alike.
    pub fn set_lanes(&self, lanes: &Lanes) -> Result<()> {
        self.rings.status()?;
        let paused =
            lanes.pause.iter().rev().fold(0, |upper, &paused| upper << 1 | u8::from(paused));
        let arguments = commands::Lanes { weights: u64::from_le_bytes(lanes.weights), paused };
        self.device
            .command(Command::SetLanes, arguments, |_| {
                Error::Invalid("a lane's weight goes from 1 to 64")
            })
            .map(drop)
    }

    /// `rings` for `lanes`. Each lane gets as many, and those left over go to the highest.
    pub fn lane_map(&self, lanes: usize, rings: usize, options: &RingOptions) -> Result<LaneMap> {
        require(
            (1..=LANES.min(rings)).contains(&lanes),
            "a map has from 1 to 8 lanes, and a ring at least for each",
        )?;
        let rings_of = |lane: usize| {
            let count = rings / lanes + usize::from(lanes - lane <= rings % lanes);
            (0..count)
                .map(|_| self.packet_ring(&RingOptions { lane: lane as u8, ..*options }))
                .collect()
        };
        (0..lanes).map(rings_of).collect::<Result<_>>().map(LaneMap)
    }
}

impl LaneMap {
    /// The rings of `lane`: none, if the map does not reach it.
    pub fn rings(&mut self, lane: u8) -> &mut [PacketRing] {
        self.0.get_mut(usize::from(lane)).map_or(&mut [], |rings| rings)
    }

    /// One of those. One `selector` always gives the same, so its packets stay in order.
    pub fn ring(&mut self, lane: u8, selector: u32) -> Option<&mut PacketRing> {
        let rings = self.rings(lane);
        rings.get_mut((selector as usize).checked_rem(rings.len())?)
    }
}
