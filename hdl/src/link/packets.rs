//! What the transport and the link hand each other: a packet's header fields, apart from its payload.

use tidewire_spec::flows::signals::FlowPsn;
use tidewire_spec::headers::signals::{Aeth, JobHeader, Reth};
use tidewire_spec::headers::{BTH_AT, EXTENSION_AT, IP_AT, JOB_VERSION, TAG_BYTES};
use tidewire_spec::packets::signals::Recipe;
use tidewire_spec::record::Code;
use tidewire_spec::wire::Opcode::{self, *};
use tidewire_spec::wire::PSN_BITS;

use crate::context::Context;
use crate::dma::{LENGTH_BITS, Span};
use crate::rtl::*;
use crate::stream::Stream;

/// What the wire takes besides headers and payload: ICRC, FCS, gap and preamble.
pub const FRAMING_BYTES: usize = 28;
/// The length of the longest extended headers: an atomic's.
pub const EXTENSION_BYTES: usize = 28;

/// The extended headers of each opcode that has any, by their length.
const EXTENSIONS: [(usize, &[Opcode]); 6] = [
    (
        4,
        &[
            SendLastImmediate,
            SendOnlyImmediate,
            WriteLastImmediate,
            ReadResponseFirst,
            ReadResponseLast,
            ReadResponseOnly,
            Acknowledge,
        ],
    ),
    (8, &[Datagram]),
    (12, &[DatagramImmediate, AtomicAcknowledge, Eager, Expected, FlowProbe]),
    (16, &[WriteFirst, WriteOnly, ReadRequest, Congestion, FlowRequest]),
    (20, &[WriteOnlyImmediate, FlowReport]),
    (EXTENSION_BYTES, &[CompareSwap, FetchAdd]),
];

bundle! {
    /// The fields of the transport headers. Those that the opcode does not have are undefined.
    pub struct Transport {
        opcode: Sig,
        psn: Sig,
        ack_request: Sig,
        solicited: Sig,
        /// An atomic has its address and key here too, and a datagram its Q_Key as `rkey`. Our own
        /// opcodes have their `JobHeader` here: see [`job_of`].
        reth: Reth<Sig>,
        aeth: Aeth<Sig>,
        immediate: Sig,
        /// An atomic's operand or its answer, or a datagram's source queue pair.
        operand: Sig,
        /// What an atomic compares with, or an outgoing datagram's `Destination`.
        compare: Sig,
    }

    /// A frame that has passed every check that needs no connection state.
    pub struct Incoming {
        /// It is not RoCE, or is for the firmware. The whole frame is the payload, and `qpn` is the row to
        /// which it is steered.
        raw: Sig,
        /// Such a frame is a whole UDP datagram.
        is_udp: Sig,
        /// It has a VLAN tag.
        tagged: Sig,
        /// It has an ECN mark.
        congested: Sig,
        source_ip: Sig,
        qpn: Sig,
        transport: Transport,
        /// Without padding. A datagram's or an eager packet's starts with all its headers, and an atomic's answer is payload.
        payload: Span,
    }

    /// How a frame that the host has built is finished. Its `psn` is its job key.
    pub struct Framing {
        /// It is such a frame.
        raw: Sig,
        /// It gets padding, its job key and an ICRC.
        seal: Sig,
        /// Its [`Transport::recipe`] says where its header is saved, or which template it starts with.
        saves: Sig,
        uses: Sig,
    }

    /// A frame to send. Its payload waits, whole and aligned to follow its headers, in the send buffer.
    pub struct Outgoing {
        /// Without this, nothing is sent.
        send: Sig,
        framing: Framing,
        /// The payload is thrown away. This is set whenever `send` is not.
        discard: Sig,
        connection: Sig,
        transport: Transport,
        payload: Span,
    }
}

/// What the transport gives the link.
pub struct Sending {
    /// The frames to send.
    pub packets: Stream<Outgoing>,
    /// The send buffer's beats.
    pub payload: Stream<Sig>,
    /// For each frame whose template has any edits: how many, and all their words.
    pub edits: Stream<[Sig; 2]>,
}

/// The header of one of our own opcodes, which lies where a RETH's address and key would.
pub fn job_of(reth: Reth<Sig>) -> JobHeader<Sig> {
    decode(cat([reth.rkey, reth.address]))
}

/// The other way round, with no length.
pub fn job_reth(job: JobHeader<Sig>) -> Reth<Sig> {
    Reth { rkey: encode(job).low(32), address: encode(job).above(32), ..blank() }
}

impl Incoming {
    /// The length of the headers that a context keeps apart from the payload.
    pub fn header_bytes(self) -> Sig {
        let after = |bytes: usize| {
            pick(self.tagged, &[0, TAG_BYTES].map(|tag| lit(LENGTH_BITS, bytes + tag)))
        };
        let eager = Transport { opcode: code(Eager), ..self.transport }.payload_at(self.tagged);
        self.raw.mux(self.is_udp.mux(after(BTH_AT), after(IP_AT)), eager)
    }
}

impl Framing {
    /// The widths of the fields. As a value, it is a frame that the card builds.
    pub fn shape() -> Self {
        Framing { raw: low(), seal: low(), saves: low(), uses: low() }
    }

    /// Whether the frame has no ICRC.
    pub fn is_plain(self) -> Sig {
        self.raw & !self.seal
    }

    /// Where the bytes from memory start in the frame.
    pub fn payload_at(self, cx: &Context, transport: Transport) -> Sig {
        let template = transport.recipe().last_byte.zext(8) + 1;
        self.raw.mux(
            template.when(self.uses).zext(LENGTH_BITS),
            transport.payload_at(cx.addresses.q.port.vlan.any()),
        )
    }
}

impl Transport {
    /// The widths of the fields.
    pub fn shape() -> Self {
        Transport {
            opcode: zero(Opcode::BITS),
            psn: zero(PSN_BITS),
            ack_request: low(),
            solicited: low(),
            reth: blank(),
            aeth: blank(),
            immediate: zero(32),
            operand: zero(64),
            compare: zero(64),
        }
    }

    /// That of a frame that the host has built.
    pub fn recipe(self) -> Recipe<Sig> {
        decode(self.reth.rkey)
    }

    /// Whether the opcode is one of these.
    pub fn is(self, opcodes: &[Opcode]) -> Sig {
        self.opcode.is_one_of(opcodes)
    }

    /// Whether it is an unreliable datagram.
    pub fn is_datagram(self) -> Sig {
        self.is(&[Datagram, DatagramImmediate])
    }

    /// Whether it is an atomic request.
    pub fn is_atomic(self) -> Sig {
        self.is(&[CompareSwap, FetchAdd])
    }

    /// Whether it is one of the packets of a flow.
    pub fn is_on_flow(self) -> Sig {
        self.is(&[FlowRequest, Expected, FlowProbe, FlowReport])
    }

    /// The flow and generation of such a packet.
    pub fn flow_psn(self) -> FlowPsn<Sig> {
        decode(self.is(&[FlowRequest]).mux(job_of(self.reth).offset.low(PSN_BITS), self.psn))
    }

    /// Whether it brings an immediate word.
    pub fn has_immediate(self) -> Sig {
        self.is(&[
            SendLastImmediate,
            SendOnlyImmediate,
            WriteLastImmediate,
            WriteOnlyImmediate,
            DatagramImmediate,
        ])
    }

    /// Whether it consists of headers alone.
    pub fn is_bare(self) -> Sig {
        self.is(&[ReadRequest, Acknowledge, AtomicAcknowledge, CompareSwap, FetchAdd, Congestion])
            | self.is(&[FlowRequest, FlowProbe, FlowReport])
    }

    /// Where its headers end in a frame, which may be `tagged`.
    pub fn payload_at(self, tagged: Sig) -> Sig {
        let after = |bytes: usize| {
            tagged.mux(
                lit(LENGTH_BITS, EXTENSION_AT + TAG_BYTES + bytes),
                lit(LENGTH_BITS, EXTENSION_AT + bytes),
            )
        };
        first_of(EXTENSIONS.map(|(bytes, opcodes)| (self.is(opcodes), after(bytes))), after(0))
    }

    /// The extended headers, in the order of the wire, and then zeros. A card that has flows gives a `job_key`.
    pub(super) fn extension(self, job_key: Option<Sig>) -> Sig {
        let Transport { reth, immediate, operand, compare, .. } = self;
        let (atomic, answer, datagram) =
            (self.is_atomic(), self.is(&[AtomicAcknowledge]), self.is_datagram());
        let has_reth = self.is(&[WriteFirst, WriteOnly, WriteOnlyImmediate, ReadRequest]);
        let has_aeth =
            answer | self.is(&[ReadResponseFirst, ReadResponseLast, ReadResponseOnly, Acknowledge]);
        let only_immediate = self.is(&[SendLastImmediate, SendOnlyImmediate, WriteLastImmediate]);
        let (remote, own) = (has_reth | atomic, |opcodes| self.is(opcodes) & job_key.is_some());
        let on_flow = self.is_on_flow() & job_key.is_some();
        let job = JobHeader {
            version: lit(8, JOB_VERSION),
            job_key: job_key.unwrap_or(zero(16)),
            ..job_of(reth)
        };
        let words = [
            one_hot_mux([
                (remote, reth.address.above(32)),
                (on_flow, encode(job).above(64)),
                (has_aeth, encode(self.aeth)),
                (only_immediate, immediate),
                (datagram, reth.rkey),
            ]),
            one_hot_mux([
                (remote | on_flow, reth.address.low(32)),
                (answer, operand.above(32)),
                (datagram, operand.low(PSN_BITS).zext(32)),
            ]),
            one_hot_mux([
                (remote | on_flow, reth.rkey),
                (answer, operand.low(32)),
                (self.is(&[DatagramImmediate]), immediate),
            ]),
            one_hot_mux([
                (has_reth | own(&[FlowRequest, FlowReport]), reth.length),
                (atomic, operand.above(32)),
            ]),
            one_hot_mux([
                (self.is(&[WriteOnlyImmediate]) | own(&[FlowReport]), immediate),
                (atomic, operand.low(32)),
            ]),
            compare.above(32).when(atomic),
            compare.low(32).when(atomic),
        ];
        cat(words.map(Sig::swap_bytes))
    }

    /// With the fields that `extension` holds. A datagram's DETH is left in the RETH's address.
    pub(super) fn with_extension(self, extension: Sig) -> Self {
        let words: Vec<_> = extension.chunks(32).into_iter().map(Sig::swap_bytes).collect();
        let pair = |first: usize| cat([words[first + 1], words[first]]);
        Transport {
            reth: Reth { address: pair(0), rkey: words[2], length: words[3] },
            aeth: decode(words[0]),
            immediate: first_of(
                [
                    (self.is(&[WriteOnlyImmediate, FlowReport]), words[4]),
                    (self.is_datagram(), words[2]),
                ],
                words[0],
            ),
            operand: pair(3),
            compare: pair(5),
            ..self
        }
    }
}
