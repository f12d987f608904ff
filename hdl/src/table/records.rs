//! A RAM of records, of any width.

use tidewire_spec::Profile;

use crate::rtl::*;
use crate::stream::Stream;

/// Words in one RAM, with word `w` of every row side by side.
#[derive(Clone, Copy)]
pub(super) struct WordRam {
    pub ram: Ram,
    words: usize,
    row_bits: usize,
}

impl WordRam {
    pub fn new(name: &str, word_bits: usize, words: usize, rows: usize) -> Self {
        WordRam { ram: Ram::new(name, zero(word_bits), words * rows), words, row_bits: log2(rows) }
    }

    /// The width of a word's number.
    pub fn word_bits(&self) -> usize {
        bits_for(self.words - 1)
    }

    pub fn address(&self, row: Sig, word: Sig) -> Sig {
        cat([row.sized(self.row_bits), word])
    }

    /// Reads a row, a word a cycle from `start`. Returns the words, and whether a read is under way.
    pub fn read(&self, start: Sig, row: Sig) -> (Vec<Sig>, Sig) {
        if self.words == 1 {
            return (vec![self.ram.read(start, row)], low());
        }
        let word = reg("reading", self.word_bits());
        let going = word.q.any();
        word.load(start | going, (word.q + 1).when(word.q.ne(self.words - 1)));
        let row = going.mux(row.sampled("row", start), row);
        let out = self.ram.read(start | going, self.address(row, word.q));
        // Even the last word is copied: a block RAM's output comes too late in the cycle for much logic.
        let last = flag("ending", word.q.eq(self.words - 1), high());
        let arrivals = (1..self.words).map(|next| word.q.eq(next)).chain([last]);
        (arrivals.map(|arrives| out.sampled("word", arrives)).collect(), going | last)
    }
}

/// Records that the gateware alone writes. One reader and one writer may work at once, on
/// different rows.
#[derive(Clone, Copy)]
pub struct Records<T> {
    words: WordRam,
    word_bits: usize,
    shape: T,
}

impl<T: Bundle> Records<T> {
    /// `rows` records like `shape`, all undefined.
    pub fn new(name: &str, profile: &Profile, shape: T, rows: usize) -> Self {
        let width = shape.pack().width();
        let word_bits = width.min(profile.table_word_bits());
        Records {
            words: WordRam::new(name, word_bits, width.div_ceil(word_bits), rows),
            word_bits,
            shape,
        }
    }

    /// Starts to read `row`. Returns the record, and a pulse from which it stands until the next.
    pub fn read(&self, start: Sig, row: Sig) -> (T, Sig) {
        let (words, busy) = self.words.read(start, row);
        let waiting = flag("waiting", start, !busy);
        (self.shape.unpack(cat(words)), waiting & !busy)
    }

    /// Writes each record to its row. It is taken as its last word is written.
    pub fn write(&self, writes: Stream<(Sig, T)>) {
        let (row, record) = writes.data;
        let words = writes.with(record.pack()).into_words(self.word_bits);
        let word = reg("writing", self.words.word_bits());
        word.load(words.take(high()), word.q.plus(high()).when(!writes.ready.q));
        self.words.ram.write(words.valid, self.words.address(row, word.q), words.data);
    }
}
