//! What a send descriptor asks for, and the headers of its packets.

use tidewire_spec::rings::{MAX_FRAME_BYTES, Operation, Status};
use tidewire_spec::tables::signals::RequesterRow;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use super::numbers::{last_packet, mtu_bytes, too_long};
use crate::dma::Fetched;
use crate::link::Transport;
use crate::rtl::*;

bundle! {
    /// A descriptor that cannot be carried out counts as one packet, which fails.
    pub struct Asked {
        status: Sig,
        /// It is a READ or an atomic: one packet, which only a response completes.
        is_read: Sig,
        last_packet: Sig,
    }
}

/// Checks a descriptor against the kind of its connection.
pub fn asked(fetched: Fetched, row: RequesterRow<Sig>) -> Asked {
    use Operation::*;
    let (descriptor, length) = (fetched.descriptor, fetched.descriptor.length);
    let is = |operations: &[Operation]| descriptor.operation.is_one_of(operations);
    let is_frame = is(&[Send]) & length.any() & length.le(MAX_FRAME_BYTES);
    let is_datagram = is(&[Send]) & length.le(mtu_bytes(row.mtu).zext(32));
    let is_atomic = is(&[CompareSwap, FetchAdd]);
    let is_message = (is(&[Send, Write, Read]) & !too_long(length)) | (is_atomic & length.eq(8));
    let valid = first_of([(row.raw, is_frame), (row.datagram, is_datagram)], is_message);
    let status = fetched.status.any().mux(fetched.status, code(Status::BadDescriptor).when(!valid));
    let sound = status.is_zero() & !row.raw;
    Asked {
        status,
        is_read: sound & (is(&[Read]) | is_atomic),
        last_packet: last_packet(length, row.mtu).when(sound),
    }
}

/// The headers of a packet, but for its PSN and AckReq. `place` is whether it is first, and last.
pub fn headers(
    fetched: Fetched,
    (connection, row): (Sig, RequesterRow<Sig>),
    [first, last]: [Sig; 2],
) -> Transport {
    use Opcode::*;
    let descriptor = fetched.descriptor;
    let place = cat([first, last, descriptor.has_immediate]);
    let by_place = |opcodes: [Opcode; 6]| {
        pick(place, &[0, 1, 2, 3, 0, 1, 4, 5].map(|index| code(opcodes[index])))
    };
    let is = |operation| descriptor.operation.is(operation);
    let opcodes = [
        (row.datagram, descriptor.has_immediate.mux(code(DatagramImmediate), code(Datagram))),
        (
            is(Operation::Write),
            by_place([
                WriteMiddle,
                WriteFirst,
                WriteLast,
                WriteOnly,
                WriteLastImmediate,
                WriteOnlyImmediate,
            ]),
        ),
        (is(Operation::Read), code(ReadRequest)),
        (is(Operation::CompareSwap), code(CompareSwap)),
        (is(Operation::FetchAdd), code(FetchAdd)),
    ];
    let own_qpn = cat([connection, row.generation]).zext(PSN_BITS);
    let mut transport = Transport::shape();
    transport.opcode = first_of(
        opcodes,
        by_place([SendMiddle, SendFirst, SendLast, SendOnly, SendLastImmediate, SendOnlyImmediate]),
    );
    transport.solicited =
        descriptor.solicited & last & (is(Operation::Send) | descriptor.has_immediate);
    (transport.reth.address, transport.reth.rkey, transport.reth.length) =
        (descriptor.remote_address, descriptor.rkey, descriptor.length);
    (transport.immediate, transport.compare) = (descriptor.immediate, descriptor.compare);
    transport.operand = cat([
        row.datagram.mux(own_qpn, descriptor.operand.low(PSN_BITS)),
        descriptor.operand.above(PSN_BITS),
    ]);
    // A request has no AETH. Its place carries the descriptor's index, in case the packet fails.
    transport.aeth.msn = fetched.index.zext(PSN_BITS);
    transport
}
