//! A queue pair, its requests and their completions.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem;
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::Duration;

use rdma_mummy_sys::*;

use super::memory::{Domain, Region};
use super::{Buffer, Id, done, made, readable, status};
use crate::{RemoteBuffer, Result};

/// The `wr_id` of each kind of request.
const SEND: u64 = 0;
const RECEIVE: u64 = 1;
const WRITE: u64 = 2;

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
        RemoteBuffer { address: self.word.memory.as_ptr().addr() as u64, key: self.word.keys()[1] }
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
        let mut timeout = timeout;
        for pair in pairs.clone().filter(|pair| !pair.armed.replace(true)) {
            ibv_req_notify_cq(pair.queue, 0);
            timeout = Duration::ZERO;
        }
        let descriptors: Vec<_> =
            pairs.clone().flat_map(|pair| [(*pair.notices).fd, pair.id.descriptor()]).collect();
        let ready = readable(&descriptors, timeout);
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
