//! Memory that peers can reach, and the ways to name it to them.

use std::rc::Rc;

use tidewire_spec::handle::{HandleError, HandleFields, PAGE_SHIFT};
use tidewire_spec::record::Record;
use tidewire_spec::rings::Key;
use tidewire_spec::tables::RegionRow;

use crate::device::Device;
use crate::memory::Region;
use crate::{Error, Result};

/// Where exposed memory starts on the wire, which so learns nothing of the host's addresses.
const WIRE_ADDRESS: u64 = 1 << 44;

/// What peers may do with exposed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    /// READ it.
    Read,
    /// WRITE to it.
    Write,
    /// Both.
    ReadWrite,
    /// Both, and atomics too.
    All,
}

impl Rights {
    fn row(self) -> RegionRow {
        let (remote_read, remote_write) = (self != Rights::Write, self != Rights::Read);
        RegionRow {
            remote_read,
            remote_write,
            remote_atomic: self == Rights::All,
            start: WIRE_ADDRESS,
            ..Default::default()
        }
    }
}

/// Where a WRITE, a READ or an atomic goes in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteBuffer {
    /// The first byte's address.
    pub address: u64,
    /// The region's remote key.
    pub key: u32,
}

/// Names exposed memory in 16 bytes, which a peer can be given by any means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(HandleFields, u32);

impl Handle {
    /// Checks a handle that has come from a peer.
    pub fn from_bytes(bytes: &[u8; 16]) -> Result<Handle> {
        HandleFields::from_bytes(bytes)
            .and_then(|fields| Ok(Handle(fields, fields.key()?)))
            .map_err(|error| {
                Error::Invalid(match error {
                    HandleError::Damaged => "the handle is damaged: its CRC is wrong",
                    HandleError::Empty => "the handle names no memory",
                    HandleError::Version1 => "a version 1 handle grants nothing",
                })
            })
    }

    /// For a peer.
    pub fn to_bytes(&self) -> [u8; 16] {
        self.0.to_bytes()
    }

    /// The memory from byte `offset` on.
    pub fn at(&self, offset: u64) -> RemoteBuffer {
        RemoteBuffer { address: (self.0.page << PAGE_SHIFT).wrapping_add(offset), key: self.1 }
    }

    /// Whether it may only be READ.
    pub fn is_read_only(&self) -> bool {
        self.0.read_only
    }
}

/// Memory that a peer may change at any time, which is why it is copied and never borrowed.
///
/// Once it is dropped, its key and its handle are stale, and requests that use them fail.
pub struct Exposed {
    region: Region,
    rights: Rights,
    is_clone: bool,
}

impl Exposed {
    pub(crate) fn allocate(device: &Rc<Device>, length: usize, rights: Rights) -> Result<Self> {
        Ok(Exposed { region: Region::new(device, length, rights.row())?, rights, is_clone: false })
    }

    /// The same memory under a key of its own, with no more `rights`. Either may be dropped first.
    pub fn narrowed(&self, rights: Rights) -> Result<Exposed> {
        if !(self.rights == rights
            || self.rights == Rights::All
            || (self.rights == Rights::ReadWrite && rights != Rights::All))
        {
            return Err(Error::Invalid("a clone cannot have more rights than its original"));
        }
        Ok(Exposed { region: self.region.again(rights.row())?, rights, is_clone: true })
    }

    /// What a peer needs to reach it from byte `offset` on.
    pub fn remote(&self, offset: usize) -> RemoteBuffer {
        self.handle().at(offset as u64)
    }

    /// Its handle.
    pub fn handle(&self) -> Handle {
        let (row, Key { entropy, region, .. }) =
            (self.region.row(), Key::from_words(&[self.region.key]));
        let log2_page = if row.paged { row.log2_page } else { PAGE_SHIFT as u8 };
        let fields = HandleFields {
            page: WIRE_ADDRESS >> PAGE_SHIFT,
            entropy,
            pages: row.length.div_ceil(1 << log2_page).max(1) as u32,
            log2_page,
            read_only: self.rights == Rights::Read,
            paged: row.paged,
            is_clone: self.is_clone,
            version_2: true,
            region,
            ..Default::default()
        };
        Handle(fields, self.region.key)
    }

    /// Copies out of it.
    ///
    /// # Panics
    /// If the bytes from `offset` on are too few.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        self.region.copy_out(offset, into);
    }

    /// An aligned word, read as one.
    pub(crate) fn word(&self, offset: usize) -> u32 {
        self.region.read_record::<tidewire_spec::commands::Object>(offset).number
    }

    /// Copies into it.
    ///
    /// # Panics
    /// If the bytes from `offset` on are too few.
    pub fn write(&mut self, offset: usize, from: &[u8]) {
        self.region.copy_in(offset, from);
    }
}
