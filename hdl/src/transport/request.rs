//! What a send descriptor asks for, and the headers of its packets.

use tidewire_spec::Profile;
use tidewire_spec::flows::signals::FlowPsn;
use tidewire_spec::packets::signals::Recipe;
use tidewire_spec::packets::{MAX_EDITS, SEAL_BYTES};
use tidewire_spec::rings::{MAX_FRAME_BYTES, Operation, Status};
use tidewire_spec::tables::signals::RequesterRow;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use super::numbers::{last_packet, mtu_bytes, too_long};
use super::work_queues::Work;
use crate::dma::LENGTH_BITS;
use crate::link::{Framing, Transport};
use crate::rtl::*;

bundle! {
    /// A descriptor that cannot be carried out counts as one packet, which fails.
    pub struct Asked {
        status: Sig,
        /// It is a READ or an atomic: one packet, which only a response completes.
        is_read: Sig,
        /// It is expected, so its one packet only announces it.
        on_flow: Sig,
        last_packet: Sig,
        framing: Framing,
    }
}

/// Checks a descriptor against the kind of its connection.
pub fn asked(profile: &Profile, work: Work, row: RequesterRow<Sig>) -> Asked {
    use Operation::*;
    let (descriptor, length) = (work.descriptor(), work.descriptor().length);
    let is = |operations: &[Operation]| descriptor.operation.is_one_of(operations);
    let recipe: Recipe<Sig> = decode(descriptor.rkey.when(lit(1, profile.packets)));
    let is_frame =
        is(&[Send]) & recipe.uses.mux(!recipe.saves & recipe.edits.le(MAX_EDITS), length.any());
    let framed = length.low(LENGTH_BITS).zext(LENGTH_BITS + 1)
        + recipe.last_byte.when(recipe.uses).zext(LENGTH_BITS + 1);
    let most = |sealed: usize| {
        pick(recipe.uses, &[0, 1].map(|byte| lit(LENGTH_BITS + 1, MAX_FRAME_BYTES - sealed - byte)))
    };
    let oversize = row.raw
        & (length.above(LENGTH_BITS).any()
            | framed.gt(descriptor.seal.mux(most(SEAL_BYTES), most(0))));
    let is_datagram = is(&[Send]) & length.le(mtu_bytes(row.mtu).zext(32));
    let is_atomic = is(&[CompareSwap, FetchAdd]);
    let on_flow = is(&[Expected])
        & (profile.flows > 0)
        & length.any()
        & decode::<FlowPsn<Sig>>(descriptor.rkey).generation.any();
    let is_message =
        ((is(&[Send, Write, Read]) | on_flow) & !too_long(length)) | (is_atomic & length.eq(8));
    let valid = first_of([(row.raw, is_frame), (row.datagram, is_datagram)], is_message);
    let faults = [(!valid, Status::BadDescriptor), (oversize, Status::LocalLength)];
    let status = work.status.any().mux(work.status, first_code(faults, Status::Ok));
    let (sound, framed) = (work.status.is_zero() & valid & !row.raw, status.is_zero() & row.raw);
    Asked {
        status,
        is_read: sound & (is(&[Read]) | is_atomic),
        on_flow: sound & on_flow,
        last_packet: last_packet(length, row.mtu).when(sound & !on_flow),
        framing: Framing {
            raw: row.raw,
            seal: row.raw & descriptor.seal,
            saves: framed & recipe.saves,
            uses: framed & recipe.uses,
        },
    }
}

/// The headers of a packet, but for its PSN and AckReq. `place` is whether it is first, and last.
pub fn headers(
    work: Work,
    (connection, row): (Sig, RequesterRow<Sig>),
    [first, last]: [Sig; 2],
) -> Transport {
    use Opcode::*;
    let descriptor = work.descriptor();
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
        (is(Operation::Expected), code(FlowRequest)),
    ];
    let own_qpn = cat([connection, row.generation]).zext(PSN_BITS);
    let mut transport = Transport::shape();
    transport.opcode = first_of(
        opcodes,
        by_place([SendMiddle, SendFirst, SendLast, SendOnly, SendLastImmediate, SendOnlyImmediate]),
    );
    transport.solicited = descriptor.solicited
        & last
        & (is(Operation::Send) | is(Operation::Expected) | descriptor.has_immediate);
    (transport.reth.address, transport.reth.rkey, transport.reth.length) =
        (descriptor.remote_address, descriptor.rkey, descriptor.length);
    (transport.immediate, transport.compare) = (descriptor.immediate, descriptor.compare);
    transport.operand = cat([
        row.datagram.mux(own_qpn, descriptor.operand.low(PSN_BITS)),
        descriptor.operand.above(PSN_BITS),
    ]);
    transport
}
