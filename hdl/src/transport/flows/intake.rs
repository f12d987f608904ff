//! Takes each expected message from the requester's packets, as its announcement first goes by.
//!
//! That announcement waits here for its flow to be set up, and a close token for its connection's
//! flows to be dropped. All else passes straight through. An announcement that goes again is noted.

use tidewire_spec::flows::FLOWS;
use tidewire_spec::flows::signals::FlowPsn;
use tidewire_spec::rings::Status;
use tidewire_spec::wire::Opcode;

use super::reports::Report;
use crate::context::Context;
use crate::dma::List;
use crate::link::job_of;
use crate::rtl::*;
use crate::stream::{Outbox, Stream};
use crate::table::Records;
use crate::transport::segmenter::{Kind, Segment};

bundle! {
    /// What a flow sends.
    pub struct Message {
        connection: Sig,
        lane: Sig,
        mtu: Sig,
        purpose: Sig,
        list: List,
        lkey: Sig,
        address: Sig,
        length: Sig,
        number: Sig,
        generation: Sig,
        /// The flow and generation of the connection's last message, which goes first.
        after: [Sig; 2],
    }
}

/// The sender's side.
pub struct Intake {
    /// The requester's packets.
    pub segments: Stream<Segment>,
    /// Each flow's message.
    pub messages: Records<Message>,
    /// Each flow that has a new one.
    pub opens: Stream<Sig>,
    /// Must pulse once that has been set up, or once the closing connection has no flow left.
    pub served: Wire,
    /// Pulses, with its flow, as an announcement goes on. Its packets may follow.
    pub announced: (Sig, Sig),
    /// Names each message whose announcement has gone again.
    pub repeats: Stream<Report>,
    /// High while a close token waits, with its connection.
    pub closing: (Sig, Sig),
}

/// Watches the requester's `segments`. One that names a flow which is still `active` fails.
pub fn intake(cx: &Context, segments: Stream<Segment>, active: Sig) -> Intake {
    module("intake", || {
        let Segment {
            connection, lane, mtu, purpose, list, lkey, address, kind, transport, ..
        } = segments.data;
        let job = job_of(transport.reth);
        let [own, after] = [job.offset, transport.operand].map(decode::<FlowPsn<Sig>>);
        let is_taken = kind.flow & pick(own.flow, &active.chunks(1));
        let (is_first, kind) = (kind.flow, Kind { flow: kind.flow & !is_taken, ..kind });
        let status = is_taken.mux(code(Status::BadDescriptor), segments.data.status);
        let message = Message {
            connection,
            lane,
            mtu,
            purpose,
            list,
            lkey,
            address,
            length: transport.reth.length,
            number: job.message,
            generation: own.generation,
            after: [after.flow, after.generation],
        };
        let (messages, served) =
            (Records::new("messages", &cx.profile, message, FLOWS), wire("served", 1));

        let [stored, opened, free] = ["stored", "opened", "free"].map(|name| reg(name, 1));
        let writes = Stream::new(segments.valid & kind.flow & !stored.q, (own.flow, message));
        messages.write(writes);
        let opens = Stream::new(stored.q & !opened.q, own.flow);
        let outbox = Outbox::new("repeat");
        let is_repeat =
            !is_first & !kind.close & !kind.unreliable & transport.is(&[Opcode::FlowRequest]);
        let out = segments.gate((free.q | !(kind.flow | kind.close)) & (outbox.empty | !is_repeat));
        for (step, taken) in [(stored, writes.fire()), (opened, opens.fire()), (free, served.q)] {
            step.next((step.q | taken) & !out.fire());
        }
        Intake {
            segments: out.map(|segment| Segment {
                status,
                kind: Kind { flow: low(), ..kind },
                ..segment
            }),
            messages,
            opens,
            served,
            announced: (out.fire() & kind.flow, own.flow),
            repeats: outbox.send(out.fire() & is_repeat, Report::of(connection, transport)),
            closing: (segments.valid & kind.close & !free.q, connection),
        }
    })
}
