//! What the transport and the link hand each other: a packet's header fields, apart from its payload.

use tidewire_spec::Profile;
use tidewire_spec::record::Code;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use crate::dma::Span;
use crate::rtl::*;

bundle! {
    /// The RDMA extended transport header.
    pub struct Reth {
        address: Sig,
        rkey: Sig,
        length: Sig,
    }

    /// The fields of the transport headers. Those that the opcode does not have are undefined.
    pub struct Transport {
        opcode: Sig,
        psn: Sig,
        ack_request: Sig,
        reth: Reth,
        syndrome: Sig,
        msn: Sig,
    }

    /// A frame that has passed every check that needs no connection state.
    pub struct Incoming {
        /// It is not RoCE for this card. The whole frame is the payload; the rest is undefined.
        raw: Sig,
        source_ip: Sig,
        qpn: Sig,
        transport: Transport,
        /// Without padding. Packets whose opcode allows no payload have none.
        payload: Span,
    }

    /// A frame to send. Its payload waits, whole, in the send buffer.
    pub struct Outgoing {
        /// Without this, nothing is sent.
        send: Sig,
        /// The payload is the whole frame.
        raw: Sig,
        /// The payload is thrown away. This is set whenever `send` is not.
        discard: Sig,
        connection: Sig,
        transport: Transport,
        payload: Span,
    }
}

impl Transport {
    /// The widths of the fields.
    pub fn shape() -> Self {
        Transport {
            opcode: zero(Opcode::BITS),
            psn: zero(PSN_BITS),
            ack_request: low(),
            reth: Reth { address: zero(64), rkey: zero(32), length: zero(32) },
            syndrome: zero(8),
            msn: zero(PSN_BITS),
        }
    }
}

impl Incoming {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        let (transport, payload) = (Transport::shape(), Span::shape(profile));
        Incoming { raw: low(), source_ip: zero(32), qpn: zero(PSN_BITS), transport, payload }
    }
}

impl Outgoing {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        Outgoing {
            send: low(),
            raw: low(),
            discard: low(),
            connection: zero(profile.connection_bits()),
            transport: Transport::shape(),
            payload: Span::shape(profile),
        }
    }
}
