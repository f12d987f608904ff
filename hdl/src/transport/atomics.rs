//! Carries out atomics, one at a time, and so atomically among all connections.
//!
//! Each result also goes to the connection's ring of past atomics, in memory. A repeated request is
//! answered from there, newest first, and never runs twice. Other replies wait their turn behind.

use tidewire_spec::counters::Counter;
use tidewire_spec::headers::signals::Reth;
use tidewire_spec::record::Record;
use tidewire_spec::rings::signals::PastAtomic;
use tidewire_spec::rings::{self, INDEX_BITS, PAST_ATOMICS, Status};
use tidewire_spec::tables::Table;
use tidewire_spec::tables::signals::RingRow;

use super::replies::{Answer, Reply, Source, refusal};
use crate::context::Context;
use crate::dma::{Access, Dma, LENGTH_BITS, Purpose, Ring};
use crate::rtl::*;
use crate::stream::{Outbox, Stream, by_priority};
use crate::table::Engine;

const WORD_BYTES: usize = 8;

bundle! {
    /// What an atomic does.
    pub struct Operands {
        swaps: Sig,
        operand: Sig,
        compare: Sig,
    }
}

/// Passes `replies` on. An atomic's gets the old word in place of its source's address.
pub fn atomics(cx: &Context, dma: &mut Dma, replies: Stream<(Reply, Operands)>) -> Stream<Reply> {
    let profile = &cx.profile;
    module("atomics", || {
        let (outbox, idle) = (Outbox::new("answer"), wire("idle", 1));
        let [requests, others] = replies.gate(idle.q).split(replies.data.0.answer.atomic);
        let count_bits = bits_for(PAST_ATOMICS);
        let shape = [zero(log2(PAST_ATOMICS)), zero(count_bits)];
        let events = requests.map(|request| (request.0.connection, request));
        let engine: Engine<_, RingRow<Sig>, _> =
            Engine::new(cx, Table::Atomic, profile.connections, shape, events);
        let ((reply, Operands { swaps, operand, compare }), [next, kept]) =
            (engine.event, engine.row.state);
        let Reply { connection, answer, source, .. } = reply;
        idle.drive(!engine.visiting & outbox.empty);

        // A repeat looks back through the ring, a word at a time: each slot's PSN, and then its result.
        let (back, matched) = (reg("back", count_bits), reg("matched", 1));
        let slot = next - back.q.low(next.width());
        let past = Ring::of(profile, engine.row.settings).access(
            profile,
            rings::PastAtomic::BYTES,
            slot.zext(INDEX_BITS),
            high(),
        );
        let (total, length) = (lit(32, WORD_BYTES), lit(LENGTH_BITS, WORD_BYTES));
        let word_of = |second: Sig| Access {
            address: past.address | cat([zero(3), second]).zext(64),
            total,
            length,
            ..past
        };
        let target = Access {
            purpose: code(Purpose::RemoteAtomic),
            connection,
            key: source.reth.rkey,
            address: source.reth.address,
            total,
            length,
            ..past
        };

        let (reading, writing, writes) = (reg("reading", 1), reg("writing", 1), reg("writes", 2));
        let reads = Stream::new(reading.q, answer.repeats.mux(word_of(!matched.q), target));
        let found = dma.peek(reads, WORD_BYTES);
        let (arrived, (status, word)) = (found.take(high()), found.data);
        let original = word.sampled("original", arrived);
        let changed = swaps
            .mux(original.eq(compare).mux(operand, original), original + operand)
            .delayed("changed");

        // A new one writes the word, and then the two words of its slot.
        let record = encode(PastAtomic { original, psn: answer.psn }).chunks(8 * WORD_BYTES);
        let store = pick(
            writes.q,
            &[(target, changed), (word_of(low()), record[0]), (word_of(high()), record[1])],
        );
        let stores = Stream::new(writing.q, (store, ()));
        let stored = dma.store(stores.half("store"), 2);
        let written = stored.take(high());

        let read_ok = arrived & status.is_zero();
        let looks = (engine.loaded & answer.repeats) | (read_ok & answer.repeats & !matched.q);
        let is_match = arrived & word.low(answer.psn.width()).eq(answer.psn);
        let gives_up = looks & !is_match & back.q.eq(kept);
        let continues = written & stored.data.0.is_zero() & writes.q.ne(2);
        let computed = flag("computed", flag("read", read_ok & !answer.repeats, high()), high());
        reading.next(
            (engine.loaded & !answer.repeats) | (looks & !gives_up) | (reading.q & !reads.ready.q),
        );
        writing.next(computed | continues | (writing.q & !stores.ready.q));
        writes.load(continues, writes.q + 1);
        back.load(looks & !is_match, back.q + 1);
        matched.load(looks, is_match);
        [writes, back, matched].into_iter().for_each(|register| register.clear(engine.done));

        let ends = gives_up | (arrived & (status.any() | matched.q)) | (written & !continues);
        let outcome =
            first_of([(gives_up, code(Status::Flushed)), (written, stored.data.0)], status)
                .sampled("outcome", ends);
        let ran = outcome.is_zero() & !answer.repeats;
        engine.commit(flag("ended", ends, high()), high(), ran, [next + 1, kept.plus(!kept.msb())]);
        cx.count(Counter::Atomics, engine.done & ran);

        let nak = Answer {
            acks: high(),
            reads: low(),
            atomic: low(),
            aeth: refusal(outcome, answer.aeth.msn),
            ..answer
        };
        let answered = Reply {
            answer: outcome.any().mux(nak, answer),
            source: Source { reth: Reth { address: original, ..source.reth }, ..source },
            ..reply
        };
        let answers = outbox.send(engine.done & !outcome.is(Status::Flushed), answered);
        by_priority(&[answers, others.map(|(reply, _)| reply)]).map(|next| next.item)
    })
}
