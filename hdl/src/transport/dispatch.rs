//! Sends each arriving packet to the completer or the responder.
//!
//! Payload leaves the receive buffer in order, so only one of the two may hold any at a time.

use tidewire_spec::wire::Opcode::*;

use crate::link::Incoming;
use crate::rtl::*;
use crate::stream::Stream;

/// Returns the responses and all else. `landed` pulses when either passes on a packet with payload.
pub fn dispatch(packets: Stream<Incoming>, landed: Sig) -> [Stream<Incoming>; 2] {
    module("dispatch", || {
        let responses = [
            ReadResponseFirst,
            ReadResponseMiddle,
            ReadResponseLast,
            ReadResponseOnly,
            Acknowledge,
            AtomicAcknowledge,
        ];
        let is_response = !packets.data.raw & packets.data.transport.opcode.is_one_of(&responses);
        let sorted = packets
            .map(|packet| (packet, [is_response, packet.payload.length.any()]))
            .half("sorted");
        let (packet, [is_response, has_payload]) = sorted.data;
        let taken = sorted.fire() & has_payload;
        let held = up_down("held", 3, taken, landed);
        let in_order =
            !has_payload | held.is_zero() | is_response.sampled("holder", taken).eq(is_response);
        sorted.with(packet).gate(in_order).split(is_response)
    })
}
