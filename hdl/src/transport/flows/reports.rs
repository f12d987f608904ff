//! Holds a receiver's reports until memory has replied for all that came before, and then sends them.
//!
//! It never makes the receiver wait. A report that finds no room is not made, and the sender probes again.

use tidewire_spec::flows::signals::FlowPsn;
use tidewire_spec::flows::{REPORT_PACKETS, Verdict};
use tidewire_spec::headers::signals::{JobHeader, Reth};
use tidewire_spec::record::Code;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use super::{FLOW_BITS, WORD_BITS, WORD_LOG2};
use crate::context::Context;
use crate::link::{Transport, job_of, job_reth};
use crate::rtl::*;
use crate::stream::{Outbox, Stream};
use crate::transport::lanes::Lanes;
use crate::transport::segmenter::{Kind, Segment};

bundle! {
    /// What a receiver says of a message.
    pub struct Report {
        connection: Sig,
        flow: Sig,
        generation: Sig,
        number: Sig,
        verdict: Sig,
        /// The words before this one may be sent.
        granted: Sig,
        /// A bit for each packet that is missing from this word.
        word: Sig,
        holes: Sig,
    }
}

impl Report {
    /// The one in a packet for `connection`.
    pub fn of(connection: Sig, transport: Transport) -> Self {
        let (job, psn) = (job_of(transport.reth), transport.flow_psn());
        Report {
            connection,
            flow: psn.flow,
            generation: psn.generation,
            number: job.message,
            verdict: job.verdict,
            granted: job.offset.bits(WORD_LOG2..PSN_BITS),
            word: transport.reth.length.bits(WORD_LOG2..PSN_BITS),
            holes: transport.immediate,
        }
    }

    fn transport(self) -> Transport {
        let Report { flow, generation, verdict, .. } = self;
        let packet = |word| cat([zero(WORD_LOG2), word]).zext(32);
        let job =
            JobHeader { verdict, message: self.number, offset: packet(self.granted), ..blank() };
        Transport {
            opcode: code(Opcode::FlowReport),
            psn: encode(FlowPsn { flow, generation, ..blank() }).low(PSN_BITS),
            reth: Reth { length: packet(self.word), ..job_reth(job) },
            immediate: self.holes,
            ..Transport::shape()
        }
    }
}

/// The placer's side.
#[derive(Clone, Copy)]
pub struct Reports {
    /// There is room for one. Only `add` makes this fall.
    pub room: Sig,
    /// A pulse adds one, with its lane.
    pub add: Wire<(Sig, (Report, Sig))>,
}

/// `settled` pulses once for each report, in order, with whether its connection still stands.
pub fn reports(cx: &Context, lanes: &Lanes, settled: (Sig, Sig)) -> (Reports, Stream<Segment>) {
    let (profile, depth) = (&cx.profile, cx.profile.by_width(16, 64));
    module("reports", || {
        let shape = Report {
            connection: zero(profile.connection_bits()),
            flow: zero(FLOW_BITS),
            generation: blank::<FlowPsn<Sig>>().generation,
            number: zero(32),
            verdict: zero(Verdict::BITS),
            granted: zero(WORD_BITS),
            word: zero(WORD_BITS),
            holes: zero(REPORT_PACKETS),
        };
        let (add, outbox) =
            (wire_like("add", (low(), (shape, zero(profile.lane_bits())))), Outbox::new("report"));
        let waiting = outbox.send(add.q.0, add.q.1).queue("waiting", profile, depth);
        let due = waiting.join(Stream::new(settled.0, settled.1).fifo("settled", depth));
        let room = outbox.empty & !up_down("held", log2(depth) + 1, add.q.0, due.fire()).msb();

        let ((report, lane), stands) = due.data;
        let segment = Segment {
            lane,
            kind: Kind { is_reply: high(), ..Kind::shape() },
            transport: report.transport(),
            ..Segment::bare(profile, report.connection)
        };
        (
            Reports { room, add },
            due.filter(stands & !lanes.is_paused(lane)).with(segment).half("segment"),
        )
    })
}
