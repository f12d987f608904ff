//! Turns descriptors into packets, one a visit, and gives each its PSN.
//!
//! It keeps no descriptor. To resend, to wait, or to let another connection go first, it tells the
//! fetcher where to go on from, and drops what was fetched ahead. It never waits for the wire:
//! a visit that finds no room changes nothing, and is made again.

use tidewire_spec::Profile;
use tidewire_spec::counters::Counter;
use tidewire_spec::rings::{INDEX_BITS, MAX_FRAME_BYTES, Operation, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RequesterRow;
use tidewire_spec::wire::{Opcode, PSN_BITS};

use super::completer::{Note, NoteKind};
use super::fetcher::{Seek, Work};
use super::ledger::{COARSE_BITS, Entry, Issued, Ledger, Link, READ_BITS};
use super::numbers::{last_packet, too_long};
use super::segmenter::Segment;
use crate::context::Context;
use crate::dma::Fetched;
use crate::link::Transport;
use crate::rtl::*;
use crate::stream::{Outbox, Stream, by_priority};
use crate::table::Engine;

/// A long message asks for an ack once in 2^this packets. Only there does it pause or give way.
const ACK_INTERVAL_LOG2: usize = 3;
/// A connection that cannot send holds on to its descriptors for at most 2^this cycles.
const LINGER_LOG2: usize = 12;

bundle! {
    /// A place in a connection's requests.
    pub struct Position {
        /// The descriptor.
        index: Sig,
        /// The PSN of its first packet.
        first: Sig,
        /// The packet.
        psn: Sig,
    }

    /// The completer's word to the requester.
    pub struct Wake {
        connection: Sig,
        /// Send nothing until the next.
        hold: Sig,
        /// Go back to `oldest`.
        rewind: Sig,
        oldest: Position,
    }

    struct State {
        position: Position,
        issued: Issued,
        tail: Link,
        reads: Sig,
        parked: Sig,
        closed: Sig,
    }

    /// What a descriptor asks for.
    struct Asked {
        status: Sig,
        is_read: Sig,
        last_packet: Sig,
    }
}

impl Position {
    /// The widths of the fields.
    pub fn shape() -> Self {
        Position { index: zero(INDEX_BITS), first: zero(PSN_BITS), psn: zero(PSN_BITS) }
    }
}

impl Wake {
    /// The widths of the fields.
    pub fn shape(profile: &Profile) -> Self {
        Wake {
            connection: zero(profile.connection_bits()),
            hold: low(),
            rewind: low(),
            oldest: Position::shape(),
        }
    }
}

/// What the requester produces.
pub struct Requests {
    pub segments: Stream<Segment>,
    pub seeks: Stream<Seek>,
    pub notes: Stream<Note>,
}

/// Serves `work` from the fetcher, which pulses `switched` when it changes connection.
pub fn requester(
    cx: &Context,
    ledger: &Ledger,
    (work, switched): (Stream<Work>, Sig),
    wakes: Stream<Wake>,
) -> Requests {
    let profile = &cx.profile;
    module("requester", || {
        let (work, again) = work.revisit("work");
        let boxes = ["segment", "seek", "note"].map(Outbox::new);
        let events = by_priority(&[
            wakes.map(|wake| (wake.connection, wake)),
            work.offer.map(|next| (next.connection, wakes.data)),
        ]);
        let events = events.map(|next| (next.item.0, (next.source.bit(0), next.item.1)));
        let issued =
            Issued { entered: zero(ledger.index_bits), high: zero(PSN_BITS), silent: low() };
        let shape = State {
            position: Position::shape(),
            issued,
            tail: ledger.link,
            reads: zero(READ_BITS),
            parked: low(),
            closed: low(),
        };
        let engine: Engine<_, RequesterRow<Sig>, _> =
            Engine::new(cx, Table::Requester, profile.connections, shape, events);
        let (connection, (woken, wake), row, old) =
            (engine.number, engine.event, engine.row.settings, engine.row.state);
        let Work { close, fetched, .. } = work.held;
        let (position, retired) = (old.position, ledger.retired.read(engine.starting));
        let closes = !woken & close;

        // First cycle: where the connection stands.
        let index = position.index.low(ledger.index_bits);
        let wanted = !woken & !close & row.open & !old.parked & fetched.index.eq(position.index);
        let in_flight = position.psn - cat([zero(COARSE_BITS), retired.unacked]);
        let window_full = (in_flight & !row.log2_window.mask_below(PSN_BITS)).any();
        let outstanding = old.issued.entered - retired.oldest;
        let facts = [
            wanted,
            index.eq(old.issued.entered),
            (index - retired.oldest).msb(),
            window_full,
            (old.reads - retired.reads).ge(row.max_reads),
            outstanding,
            position.psn - position.first,
        ];
        let (asked, [wanted, is_new, overtaken, window_full, reads_full, outstanding, packet]) =
            (asked(fetched, row), facts).delayed("facts");

        // Second cycle: whether it may send.
        let interval = position.psn.low(ACK_INTERVAL_LOG2);
        let pool = ledger.pool;
        let alone = outstanding.is_zero();
        let has_slot =
            alone | (pool.available & outstanding.lt(pool.free.zext(outstanding.width())));
        let may_enter = has_slot & !(asked.is_read & (reads_full | ledger.reads_full));
        let blocked = overtaken
            | (window_full & (packet.is_zero() | interval.is_zero()))
            | (is_new & !may_enter);
        let last = asked.is_read | packet.eq(asked.last_packet);
        let end = position.first + asked.last_packet + 1;
        let next_slot = alone.mux(old.tail.other_own(), Link { number: pool.slot, shared: high() });
        let contended = wire("contended", 1);
        let gives_way = contended.q
            & !last
            & position.psn.low(profile.by_width(ACK_INTERVAL_LOG2, ACK_INTERVAL_LOG2 + 1)).all();
        let [segment_box, seek_box, note_box] = boxes.map(|outbox| outbox.empty);
        // To park costs a new fetch, so a connection that is alone first waits a little where it is.
        let lingered = reg("lingered", LINGER_LOG2);
        let lingers = wanted & blocked & !overtaken & !contended.q & !lingered.q.all();
        let room = woken | (segment_box & note_box & !lingers);
        let second = engine.after(1);
        let (next_slot, [room, blocked, gives_way]) =
            (next_slot, [room, blocked, gives_way]).sampled("chosen", second);
        let [last, end, resent] =
            [last, end, position.psn.ne(old.issued.high)].delayed("sequenced");

        // Third cycle: the new state.
        let (sends, parks) = (wanted & !blocked, wanted & blocked);
        let (enters, heeded) = (sends & is_new, woken & !old.closed);
        let psn = last.mux(end, position.psn + 1);
        let advanced = Position {
            index: position.index.plus(last),
            first: last.mux(end, position.first),
            psn,
        };
        let state = State {
            position: first_of([(sends, advanced), (woken & wake.rewind, wake.oldest)], position),
            issued: Issued {
                entered: old.issued.entered.plus(enters),
                high: (sends & !resent).mux(psn, old.issued.high),
                silent: !sends & (old.issued.silent | (woken & (wake.rewind | wake.hold))),
            },
            tail: enters.mux(next_slot, old.tail),
            reads: old.reads.plus(enters & asked.is_read),
            parked: woken.mux(wake.hold, !sends),
            closed: closes,
        };
        let acts = room & (wanted | closes | heeded);
        engine.commit(engine.after(2), seek_box, acts, state);
        again.drive((
            engine.done & !woken,
            (wanted | closes) & (!room | (sends & !last & !gives_way)),
        ));
        let done = engine.done & acts;
        let (sent, entered) = (done & sends, done & enters);

        let entry = Entry {
            end,
            is_read: asked.is_read,
            signalled: fetched.descriptor.signalled,
            next: next_slot,
        };
        ledger.entries.write(entered, old.tail.address(connection), entry);
        pool.take.drive(entered & next_slot.shared);
        ledger.issued.show(done, connection, state.issued, engine.renewed);
        ledger.reads[0].drive(entered & asked.is_read);
        ledger.sent.drive(sent);
        cx.count(Counter::Retransmitted, sent & resent);

        let steps_aside = done & (parks | (sends & gives_way));
        let changed = sent & connection.ne(connection.sampled("previous", sent));
        contended.drive(flag("contended", switched | changed, steps_aside));
        lingered.next(lingered.q.plus(!lingered.q.all()).when(!sent));

        let segment = Segment {
            connection,
            status: asked.status,
            raw: row.raw,
            close: low(),
            is_reply: low(),
            mtu: row.mtu,
            packet,
            last,
            lkey: fetched.descriptor.lkey,
            address: fetched.descriptor.local_address,
            transport: transport(
                fetched,
                packet.is_zero(),
                last,
                position.psn + row.first_psn,
                last | interval.all(),
            ),
        };
        let seek = Seek { connection, index: state.position.index, stop: state.parked };
        let kind = closes.mux(code(NoteKind::Close), code(NoteKind::Parked));
        let note = Note {
            connection,
            kind,
            psn: segment.transport.psn,
            index: position.index,
            status: zero(4),
        };
        Requests {
            segments: boxes[0].send(sent, segment),
            seeks: boxes[1].send(steps_aside | (done & woken), seek),
            notes: boxes[2].send(done & (parks | closes), note),
        }
    })
}

/// A descriptor that cannot be carried out counts as one packet, which fails.
fn asked(fetched: Fetched, row: RequesterRow<Sig>) -> Asked {
    let (operation, length) = (fetched.descriptor.operation, fetched.descriptor.length);
    let is_frame = operation.is(Operation::Send) & length.any() & length.le(MAX_FRAME_BYTES);
    let is_message = operation.is_one_of(&[Operation::Send, Operation::Write, Operation::Read])
        & !too_long(length);
    let status = fetched
        .status
        .any()
        .mux(fetched.status, code(Status::BadDescriptor).when(!row.raw.mux(is_frame, is_message)));
    let sound = status.is_zero() & !row.raw;
    Asked {
        status,
        is_read: sound & operation.is(Operation::Read),
        last_packet: last_packet(length, row.mtu).when(sound),
    }
}

fn transport(fetched: Fetched, first: Sig, last: Sig, psn: Sig, ack_request: Sig) -> Transport {
    use Opcode::*;
    let (descriptor, place) = (fetched.descriptor, cat([first, last]));
    let send = pick(place, &[SendMiddle, SendFirst, SendLast, SendOnly].map(code));
    let write = pick(place, &[WriteMiddle, WriteFirst, WriteLast, WriteOnly].map(code));
    let is = |operation| descriptor.operation.is(operation);
    let mut transport = Transport::shape();
    transport.opcode =
        first_of([(is(Operation::Write), write), (is(Operation::Read), code(ReadRequest))], send);
    (transport.psn, transport.ack_request) = (psn, ack_request);
    transport.reth.address = descriptor.remote_address;
    transport.reth.rkey = descriptor.rkey;
    transport.reth.length = descriptor.length;
    // A request has no AETH. Its place carries the descriptor's index, in case the packet fails.
    transport.aeth.msn = fetched.index.zext(PSN_BITS);
    transport
}
