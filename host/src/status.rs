//! The status page, which the card keeps in host memory, and the freeze that it explains.

use std::net::Ipv4Addr;
use std::rc::Rc;

use tidewire_spec::commands::{Command, Object};
use tidewire_spec::packets::{self, REASON_AT, REASON_BYTES, RINGS_AT, RingStatus, STATUS_BYTES};
use tidewire_spec::record::Record;
use tidewire_spec::tables::RegionRow;

use crate::device::Device;
use crate::memory::Region;
use crate::{Card, Error, Result};

/// How the card stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardStatus {
    /// It does no DMA until it is thawed, so nothing here changes until then.
    pub frozen: bool,
    /// Why it last froze, if it has since it was opened.
    pub reason: String,
    /// The PHY has a link.
    pub link_up: bool,
    /// Its address, if it has one.
    pub ip: Option<Ipv4Addr>,
}

pub(crate) struct StatusPage(Region);

impl StatusPage {
    pub fn new(device: &Rc<Device>) -> Result<Self> {
        let region =
            Region::new(device, STATUS_BYTES, RegionRow { rings: true, ..Default::default() })?;
        device.create(Command::SetStatusPage, Object { number: region.key }, "regions")?;
        Ok(StatusPage(region))
    }

    pub fn card(&self) -> packets::CardStatus {
        self.0.read_record(0)
    }

    pub fn ring(&self, place: u8) -> RingStatus {
        self.0.read_record(RINGS_AT + usize::from(place) * RingStatus::BYTES)
    }
}

impl Card {
    /// Reads the status page, which takes no register read.
    pub fn status(&self) -> Result<CardStatus> {
        let page = self.rings.status()?;
        let (packets::CardStatus { frozen, link_up, ip, .. }, mut text) =
            (page.card(), [0; REASON_BYTES]);
        page.0.copy_out(REASON_AT, &mut text);
        let reason = String::from_utf8_lossy(&text).trim_end_matches('\0').into();
        Ok(CardStatus { frozen, reason, link_up, ip: (ip != 0).then(|| Ipv4Addr::from_bits(ip)) })
    }

    /// Stops all DMA. Every connection ends, and packet rings and contexts wait for the thaw. The
    /// `reason`, of at most 64 bytes, goes on the status page.
    pub fn freeze(&self, reason: &str) -> Result<()> {
        self.device
            .write_private_data(reason.as_bytes(), REASON_BYTES)
            .map_err(|_| Error::Invalid("a reason is at most 64 bytes"))?;
        self.device.command(Command::Freeze, Object::default(), |_| Error::NoAnswer).map(drop)
    }

    /// Ends a freeze. The packets that were pending are aborted, and their rings start again.
    pub fn thaw(&self) -> Result<()> {
        self.device.command(Command::Thaw, Object::default(), |_| Error::NoAnswer).map(drop)
    }
}
