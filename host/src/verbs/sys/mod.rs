//! The few objects of libibverbs and librdmacm that a channel needs, each of which frees itself.
#![allow(unsafe_code, reason = "calls into C")]

mod id;
mod memory;
mod pair;

use std::ffi::{CStr, c_int};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::time::Duration;
use std::{io, slice};

pub use id::Id;
pub use memory::Buffer;
pub use pair::{Done, QueuePair, sleep};
use rdma_mummy_sys::{ibv_device, ibv_free_device_list, ibv_get_device_list, ibv_get_device_name};
pub use rdma_mummy_sys::{ibv_wc_status as status, rdma_cm_event_type as event};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Error, Result};

fn failed(call: &'static str) -> Error {
    Error::Verbs(call, io::Error::last_os_error())
}

fn made<T>(call: &'static str, object: *mut T) -> Result<*mut T> {
    NonNull::new(object).map(NonNull::as_ptr).ok_or_else(|| failed(call))
}

fn done(call: &'static str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(failed(call)) }
}

/// Waits until any of `descriptors` can be read. Returns which.
fn readable(descriptors: &[c_int], timeout: Duration) -> Vec<bool> {
    // SAFETY: the callers' objects keep them open.
    let mut polled: Vec<_> = descriptors
        .iter()
        .map(|&raw| PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(raw) }, PollFlags::IN))
        .collect();
    _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
    polled.iter().map(|descriptor| !descriptor.revents().is_empty()).collect()
}

/// # Safety
/// `device` must be alive.
unsafe fn name_of(device: *mut ibv_device) -> String {
    // SAFETY: a device has a name for as long as it lives.
    unsafe { CStr::from_ptr(ibv_get_device_name(device)) }.to_string_lossy().into()
}

pub fn device_names() -> Vec<String> {
    let mut count = 0;
    // SAFETY: a list that is not null has `count` devices, until it is freed.
    unsafe {
        let Ok(list) = made("", ibv_get_device_list(&mut count)) else { return vec![] };
        let names = slice::from_raw_parts(list, count as usize)
            .iter()
            .map(|&device| name_of(device))
            .collect();
        ibv_free_device_list(list);
        names
    }
}
