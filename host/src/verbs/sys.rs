//! The few objects of libibverbs and librdmacm that a channel needs, each of which frees itself.
#![allow(unsafe_code, reason = "calls into C")]

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_int};
use std::net::SocketAddrV4;
use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;
use std::time::Duration;
use std::{io, mem, slice};

use memmap2::{MmapOptions, MmapRaw};
use rdma_mummy_sys::*;
pub use rdma_mummy_sys::{ibv_wc_status as status, rdma_cm_event_type as event};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::addr::SocketAddrArg;

use crate::{Error, RemoteBuffer, Result};

/// The option that sets a connection's ack timeout, as its level and its name.
const ACK_TIMEOUT: (c_int, c_int) = (0, 3);
/// The `wr_id` of each kind of request.
const SEND: u64 = 0;
const RECEIVE: u64 = 1;
const WRITE: u64 = 2;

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

/// A copy of one of the connection manager's events.
pub struct Event {
    pub kind: event::Type,
    pub status: c_int,
    pub private_data: Vec<u8>,
    /// The new connection, if it is a request for one.
    pub request: Option<Id>,
}

/// An `rdma_cm_id`, with an event channel of its own.
pub struct Id {
    id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
}

impl Id {
    /// With no `rdma_cm_id` yet.
    fn empty() -> Result<Id> {
        // SAFETY: it takes no arguments.
        Ok(Id {
            id: null_mut(),
            channel: made("rdma_create_event_channel", unsafe { rdma_create_event_channel() })?,
        })
    }

    pub fn new() -> Result<Id> {
        let mut new = Id::empty()?;
        // SAFETY: the channel is alive.
        done("rdma_create_id", unsafe {
            rdma_create_id(new.channel, &mut new.id, null_mut(), rdma_port_space::RDMA_PS_TCP)
        })
        .map(|()| new)
    }

    pub fn listen(&self, address: SocketAddrV4) -> Result<()> {
        let mut address = address.as_any();
        // SAFETY: the id is alive, and the address is only read.
        done("rdma_bind_addr", unsafe { rdma_bind_addr(self.id, address.as_mut_ptr().cast()) })?;
        // SAFETY: the id is alive.
        done("rdma_listen", unsafe { rdma_listen(self.id, 64) })
    }

    pub fn resolve_address(&self, peer: SocketAddrV4, timeout: Duration) -> Result<()> {
        let mut peer = peer.as_any();
        // SAFETY: the id is alive, and the address is only read.
        done("rdma_resolve_addr", unsafe {
            rdma_resolve_addr(
                self.id,
                null_mut(),
                peer.as_mut_ptr().cast(),
                timeout.as_millis() as c_int,
            )
        })
    }

    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        // SAFETY: the id is alive.
        done("rdma_resolve_route", unsafe {
            rdma_resolve_route(self.id, timeout.as_millis() as c_int)
        })
    }

    /// Empty until it has a peer.
    pub fn device_name(&self) -> String {
        // SAFETY: the id is alive, and keeps its context and that context's device so.
        unsafe {
            (*self.id).verbs.as_ref().map(|context| name_of(context.device)).unwrap_or_default()
        }
    }

    pub fn set_ack_timeout(&self, mut exponent: u8) -> Result<()> {
        // SAFETY: the id is alive, and this option is one byte.
        done("rdma_set_option", unsafe {
            rdma_set_option(self.id, ACK_TIMEOUT.0, ACK_TIMEOUT.1, (&raw mut exponent).cast(), 1)
        })
    }

    /// Asks for the connection if `active`, and else accepts it.
    pub fn connect(&self, active: bool, retries: u8, private_data: &[u8]) -> Result<()> {
        // SAFETY: the id is alive, zeros are valid parameters, and the private data is only read.
        unsafe {
            let (private_data, private_data_len) =
                (private_data.as_ptr().cast(), private_data.len() as u8);
            let mut terms = rdma_conn_param {
                private_data,
                private_data_len,
                retry_count: retries,
                rnr_retry_count: 7,
                responder_resources: 1,
                initiator_depth: 0,
                ..mem::zeroed()
            };
            if active {
                done("rdma_connect", rdma_connect(self.id, &mut terms))
            } else {
                done("rdma_accept", rdma_accept(self.id, &mut terms))
            }
        }
    }

    pub fn disconnect(&self) {
        // SAFETY: the id is alive. If it is not connected, this only fails.
        unsafe { rdma_disconnect(self.id) };
    }

    fn descriptor(&self) -> c_int {
        // SAFETY: the channel is alive.
        unsafe { (*self.channel).fd }
    }

    pub fn next_event(&self, timeout: Duration) -> Result<Option<Event>> {
        if !readable(&[self.descriptor()], timeout)[0] {
            return Ok(None);
        }
        let (mut raw, mut request) = (null_mut(), None);
        // SAFETY: the event is read before it is acked. A request's id is ours, and moves to its own channel after that.
        unsafe {
            done("rdma_get_cm_event", rdma_get_cm_event(self.channel, &mut raw))?;
            let (kind, status, id, terms) =
                ((*raw).event, (*raw).status, (*raw).id, (*raw).param.conn);
            let private_data =
                NonNull::new(terms.private_data.cast_mut()).map_or(vec![], |start| {
                    slice::from_raw_parts(start.as_ptr().cast(), terms.private_data_len.into())
                        .to_vec()
                });
            rdma_ack_cm_event(raw);
            if kind == event::RDMA_CM_EVENT_CONNECT_REQUEST {
                let new = request.insert(Id::empty().inspect_err(|_| _ = rdma_destroy_id(id))?);
                new.id = id;
                done("rdma_migrate_id", rdma_migrate_id(id, new.channel))?;
            }
            Ok(Some(Event { kind, status, private_data, request }))
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: both are ours, every event has been acked, and any queue pair has gone.
        unsafe {
            if !self.id.is_null() {
                rdma_destroy_id(self.id);
            }
            rdma_destroy_event_channel(self.channel);
        }
    }
}

/// A protection domain. librdmacm keeps its device open for as long as it has any id.
struct Domain {
    domain: *mut ibv_pd,
    _id: Rc<Id>,
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: all that is in it holds on to it.
        unsafe { ibv_dealloc_pd(self.domain) };
    }
}

struct Region {
    region: *mut ibv_mr,
    memory: MmapRaw,
    _domain: Rc<Domain>,
}

impl Region {
    fn new(domain: &Rc<Domain>, bytes: usize, access: ibv_access_flags) -> Result<Self> {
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
    region: Rc<Region>,
    offset: usize,
    capacity: usize,
    length: usize,
}

impl Buffer {
    pub fn set_len(&mut self, length: usize) {
        self.length = length.min(self.capacity);
    }

    fn start(&self) -> *mut u8 {
        self.region.memory.as_mut_ptr().wrapping_add(self.offset)
    }

    fn piece(&self) -> ibv_sge {
        // SAFETY: the region is alive.
        ibv_sge {
            addr: self.start().expose_provenance() as u64,
            length: self.length as u32,
            lkey: unsafe { (*self.region.region).lkey },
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

/// How a request has ended.
pub enum Done {
    Sent(Buffer),
    Received(Buffer),
    Written,
    Failed(status::Type),
}

/// A reliable queue pair with its completion queue, and a word that its peer can WRITE.
pub struct QueuePair {
    pub id: Rc<Id>,
    notices: *mut ibv_comp_channel,
    queue: *mut ibv_cq,
    /// It has asked for a notice, which has not come.
    armed: Cell<bool>,
    domain: Rc<Domain>,
    word: Region,
    /// The buffers that the device has, for sending and for receiving.
    lent: [VecDeque<Buffer>; 2],
}

impl QueuePair {
    /// `id` must have a peer. `depths` are for sends and for receives.
    pub fn new(id: Id, depths: [usize; 2]) -> Result<Self> {
        let (id, [sends, receives]) = (Rc::new(id), depths.map(|depth| depth as u32));
        // SAFETY: the id is alive and has a context. Zeros are valid attributes, and `drop` frees whatever has been made.
        unsafe {
            let context = made("rdma_resolve_addr", (*id.id).verbs)?;
            let domain = Rc::new(Domain {
                domain: made("ibv_alloc_pd", ibv_alloc_pd(context))?,
                _id: id.clone(),
            });
            let word = Region::new(
                &domain,
                4,
                ibv_access_flags::IBV_ACCESS_LOCAL_WRITE
                    | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE,
            )?;
            let notices = made("ibv_create_comp_channel", ibv_create_comp_channel(context))?;
            let mut pair = QueuePair {
                id,
                notices,
                queue: null_mut(),
                armed: false.into(),
                domain,
                word,
                lent: depths.map(VecDeque::with_capacity),
            };
            pair.queue = made(
                "ibv_create_cq",
                ibv_create_cq(context, (sends + receives) as c_int, null_mut(), notices, 0),
            )?;
            let cap = ibv_qp_cap {
                max_send_wr: sends,
                max_recv_wr: receives,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 4,
            };
            let mut attributes = ibv_qp_init_attr {
                send_cq: pair.queue,
                recv_cq: pair.queue,
                cap,
                qp_type: ibv_qp_type::IBV_QPT_RC,
                sq_sig_all: 1,
                ..mem::zeroed()
            };
            done("rdma_create_qp", rdma_create_qp(pair.id.id, pair.domain.domain, &mut attributes))
                .map(|()| pair)
        }
    }

    pub fn buffers(&self, count: usize, bytes: usize) -> Result<Vec<Buffer>> {
        let region = Rc::new(Region::new(
            &self.domain,
            count * bytes,
            ibv_access_flags::IBV_ACCESS_LOCAL_WRITE,
        )?);
        Ok((0..count)
            .map(|number| Buffer {
                region: region.clone(),
                offset: number * bytes,
                capacity: bytes,
                length: bytes,
            })
            .collect())
    }

    pub fn word_place(&self) -> RemoteBuffer {
        // SAFETY: the region is alive.
        RemoteBuffer {
            address: self.word.memory.as_ptr().addr() as u64,
            key: unsafe { (*self.word.region).rkey },
        }
    }

    pub fn word(&self) -> u32 {
        // SAFETY: it is mapped and aligned, and never borrowed.
        u32::from_le(unsafe { self.word.memory.as_ptr().cast::<u32>().read_volatile() })
    }

    pub fn receive(&mut self, buffer: Buffer) -> Result<()> {
        let mut piece = buffer.piece();
        let mut request =
            ibv_recv_wr { wr_id: RECEIVE, next: null_mut(), sg_list: &mut piece, num_sge: 1 };
        // SAFETY: the queue pair is alive, and keeps the buffer until the device has finished with it.
        done("ibv_post_recv", unsafe {
            ibv_post_recv((*self.id.id).qp, &mut request, &mut null_mut())
        })
        .map(|()| self.lent[1].push_back(buffer))
    }

    /// # Safety
    /// Unless it is inline, `piece` must stay as it is until its completion.
    unsafe fn post(
        &mut self,
        mut piece: ibv_sge,
        describe: impl FnOnce(&mut ibv_send_wr),
    ) -> Result<()> {
        // SAFETY: the queue pair is alive, and zeros are a valid request.
        unsafe {
            let mut request = ibv_send_wr {
                num_sge: (piece.length > 0).into(),
                sg_list: &mut piece,
                ..mem::zeroed()
            };
            describe(&mut request);
            done("ibv_post_send", ibv_post_send((*self.id.id).qp, &mut request, &mut null_mut()))
        }
    }

    pub fn send(&mut self, buffer: Buffer) -> Result<()> {
        // SAFETY: it keeps the buffer.
        unsafe {
            self.post(buffer.piece(), |request| {
                (request.wr_id, request.opcode) = (SEND, ibv_wr_opcode::IBV_WR_SEND)
            })
        }
        .map(|()| self.lent[0].push_back(buffer))
    }

    pub fn write(&mut self, word: Option<(RemoteBuffer, u32)>) -> Result<()> {
        let (RemoteBuffer { address, key }, value) = word
            .map_or((RemoteBuffer { address: 0, key: 0 }, 0), |(place, value)| {
                (place, value.to_le())
            });
        let piece = ibv_sge {
            addr: (&raw const value).expose_provenance() as u64,
            length: 4 * u32::from(word.is_some()),
            lkey: 0,
        };
        let describe = |request: &mut ibv_send_wr| {
            (request.wr_id, request.opcode, request.send_flags) =
                (WRITE, ibv_wr_opcode::IBV_WR_RDMA_WRITE, ibv_send_flags::IBV_SEND_INLINE.0);
            request.wr.rdma = rdma_t { remote_addr: address, rkey: key };
        };
        // SAFETY: it is inline.
        unsafe { self.post(piece, describe) }
    }

    /// Each kind of request ends in order. The buffer of one that has failed stays lent.
    pub fn poll(&mut self) -> Option<Done> {
        // SAFETY: the queue is alive, and zeros are a valid completion.
        let entry = unsafe {
            let mut entry = mem::zeroed();
            (ibv_poll_cq(self.queue, 1, &mut entry) == 1).then_some(entry)?
        };
        match (entry.status, entry.wr_id) {
            (status::IBV_WC_SUCCESS, SEND) => self.lent[0].pop_front().map(Done::Sent),
            (status::IBV_WC_SUCCESS, RECEIVE) => self.lent[1].pop_front().map(|buffer| {
                Done::Received(Buffer {
                    length: buffer.length.min(entry.byte_len as usize),
                    ..buffer
                })
            }),
            (status::IBV_WC_SUCCESS, _) => Some(Done::Written),
            (status, _) => Some(Done::Failed(status)),
        }
    }
}

/// Returns once any of `pairs` may have a completion or an event, or after `timeout`.
pub fn sleep<'a>(pairs: impl Iterator<Item = &'a QueuePair> + Clone, timeout: Duration) {
    // SAFETY: each queue and its channel are alive, and a notice is read only when one is there.
    unsafe {
        // A completion may have come just before the request for a notice, so the caller must look first.
        let newly_armed = pairs
            .clone()
            .filter(|pair| !pair.armed.replace(true))
            .map(|pair| ibv_req_notify_cq(pair.queue, 0))
            .count();
        let descriptors: Vec<_> =
            pairs.clone().flat_map(|pair| [(*pair.notices).fd, pair.id.descriptor()]).collect();
        let ready = readable(&descriptors, if newly_armed > 0 { Duration::ZERO } else { timeout });
        for (pair, _) in pairs.zip(ready.into_iter().step_by(2)).filter(|&(_, ready)| ready) {
            if ibv_get_cq_event(pair.notices, &mut null_mut(), &mut null_mut()) == 0 {
                ibv_ack_cq_events(pair.queue, 1);
                pair.armed.set(false);
            }
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: these are ours, and go before the buffers that the device still has.
        unsafe {
            if !(*self.id.id).qp.is_null() {
                rdma_destroy_qp(self.id.id);
            }
            if !self.queue.is_null() {
                ibv_destroy_cq(self.queue);
            }
            ibv_destroy_comp_channel(self.notices);
        }
    }
}
