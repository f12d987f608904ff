//! Protection domains and registered memory.

use std::ffi::c_int;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::slice;

use memmap2::{MmapOptions, MmapRaw};
use rdma_mummy_sys::*;

use super::{Id, made};
use crate::Result;

/// A protection domain. librdmacm keeps its device open for as long as it has any id.
pub(super) struct Domain {
    pub(super) domain: *mut ibv_pd,
    pub(super) _id: Rc<Id>,
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: all that is in it holds on to it.
        unsafe { ibv_dealloc_pd(self.domain) };
    }
}

pub(super) struct Region {
    region: *mut ibv_mr,
    pub(super) memory: MmapRaw,
    _domain: Rc<Domain>,
}

impl Region {
    /// Its local key and its remote one.
    pub(super) fn keys(&self) -> [u32; 2] {
        // SAFETY: it is alive.
        unsafe { [(*self.region).lkey, (*self.region).rkey] }
    }

    pub(super) fn new(domain: &Rc<Domain>, bytes: usize, access: ibv_access_flags) -> Result<Self> {
        let memory = MmapRaw::from(MmapOptions::new().len(bytes).map_anon()?);
        // SAFETY: the domain is alive, and the memory outlives its registration.
        let region = unsafe {
            ibv_reg_mr(domain.domain, memory.as_mut_ptr().cast(), bytes, access.0 as c_int)
        };
        Ok(Region {
            region: made("ibv_reg_mr, which `ulimit -l` limits", region)?,
            memory,
            _domain: domain.clone(),
        })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is ours, and no request that is still posted has one of its buffers.
        unsafe { ibv_dereg_mr(self.region) };
    }
}

/// Registered bytes, which no other buffer overlaps.
pub struct Buffer {
    pub(super) region: Rc<Region>,
    pub(super) offset: usize,
    pub(super) capacity: usize,
    pub(super) length: usize,
}

impl Buffer {
    pub fn set_len(&mut self, length: usize) {
        self.length = length.min(self.capacity);
    }

    fn start(&self) -> *mut u8 {
        self.region.memory.as_mut_ptr().wrapping_add(self.offset)
    }

    pub(super) fn piece(&self) -> ibv_sge {
        ibv_sge {
            addr: self.start().expose_provenance() as u64,
            length: self.length as u32,
            lkey: self.region.keys()[0],
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it lies in its region, and the device writes to it only while a queue pair owns it.
        unsafe { slice::from_raw_parts(self.start(), self.length) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.start(), self.length) }
    }
}
