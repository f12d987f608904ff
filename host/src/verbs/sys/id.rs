//! The connection manager's ids and events.

use std::ffi::c_int;
use std::net::SocketAddrV4;
use std::ptr::{NonNull, null_mut};
use std::time::Duration;
use std::{mem, slice};

use rdma_mummy_sys::*;
use rustix::net::addr::SocketAddrArg;

use super::{done, event, made, name_of, readable};
use crate::Result;

/// The option that sets a connection's ack timeout, as its level and its name.
const ACK_TIMEOUT: (c_int, c_int) = (0, 3);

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
    pub(super) id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
}

impl Id {
    /// With no `rdma_cm_id` yet.
    fn empty() -> Result<Id> {
        // SAFETY: it takes no arguments.
        let channel = unsafe { rdma_create_event_channel() };
        Ok(Id { id: null_mut(), channel: made("rdma_create_event_channel", channel)? })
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

    pub(super) fn descriptor(&self) -> c_int {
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
