//! What the transport and the link hand each other: a packet's header fields, apart from its payload.

use tidewire_spec::headers::signals::{Aeth, Reth};
use tidewire_spec::headers::{self, EXTENSION_AT};
use tidewire_spec::record::{Code, Record};
use tidewire_spec::wire::{Opcode, PSN_BITS};

use crate::dma::{LENGTH_BITS, Span};
use crate::rtl::*;

bundle! {
    /// The fields of the transport headers. Those that the opcode does not have are undefined.
    pub struct Transport {
        opcode: Sig,
        psn: Sig,
        ack_request: Sig,
        reth: Reth<Sig>,
        aeth: Aeth<Sig>,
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
            reth: blank(),
            aeth: blank(),
        }
    }

    /// Whether a RETH follows the BTH.
    pub fn has_reth(self) -> Sig {
        self.opcode.is_one_of(&[Opcode::WriteFirst, Opcode::WriteOnly, Opcode::ReadRequest])
    }

    /// Whether an AETH follows the BTH.
    pub fn has_aeth(self) -> Sig {
        use Opcode::*;
        self.opcode.is_one_of(&[ReadResponseFirst, ReadResponseLast, ReadResponseOnly, Acknowledge])
    }

    /// Where the payload starts in the frame.
    pub(super) fn payload_at(self) -> Sig {
        let after = |bytes| lit(LENGTH_BITS, EXTENSION_AT + bytes);
        let cases = [
            (self.has_reth(), after(headers::Reth::BYTES)),
            (self.has_aeth(), after(headers::Aeth::BYTES)),
        ];
        first_of(cases, after(0))
    }
}
