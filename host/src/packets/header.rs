//! Header templates on the card, and the edits that a packet makes to its copy of one.

use std::cell::Cell;
use std::rc::Rc;

use tidewire_spec::headers::{BTH_AT, TAG_BYTES};
use tidewire_spec::packets::{self, MAX_EDITS, Recipe, TEMPLATE_BYTES, TEMPLATES};

use super::Fate;
use crate::error::require;
use crate::{Card, Error, Result};

/// A bit for each of a card's templates that is taken.
#[derive(Debug, Default)]
pub(crate) struct Templates(Cell<u32>);

/// One of the card's 32 templates. Clones are the same one, which is free again when all are dropped.
#[derive(Clone, Debug)]
pub struct Template(Rc<Slot>);

#[derive(Debug)]
struct Slot {
    all: Rc<Templates>,
    number: u8,
    /// How much of it the latest packet to save it has filled.
    bytes: Cell<usize>,
    /// How many such packets are on a ring, and on which.
    saving: Cell<(usize, u32)>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.all.0.update(|taken| taken & !(1 << self.number));
    }
}

impl Card {
    /// An empty template. A packet with [`Header::Save`] fills it.
    pub fn template(&self) -> Result<Template> {
        self.rings.status()?;
        Template::new(&self.rings.templates)
    }
}

impl Template {
    pub(super) fn new(all: &Rc<Templates>) -> Result<Self> {
        let number = all.0.get().trailing_ones();
        if number as usize == TEMPLATES {
            return Err(Error::Exhausted("header templates"));
        }
        all.0.update(|taken| taken | 1 << number);
        Ok(Template(Rc::new(Slot {
            all: all.clone(),
            number: number as u8,
            bytes: 0.into(),
            saving: Cell::default(),
        })))
    }
}

/// Replaces up to 16 bits of a header, within one big-endian 32-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit {
    /// The word: its offset in bytes, over four.
    pub word: u8,
    /// The lowest of the bits. Bit 0 is the lowest of the word's last byte.
    pub start: u8,
    /// How many: from 1 to 16.
    pub bits: u8,
    /// What they become.
    pub value: u16,
}

impl Edit {
    /// Replaces the two bytes at `offset`, which is rounded down to an even number.
    pub fn half(offset: u8, value: u16) -> Self {
        Edit { word: offset / 4, start: if offset % 4 < 2 { 16 } else { 0 }, bits: 16, value }
    }
}

/// What a packet has to do with a template.
#[derive(Clone, Debug, Default)]
pub enum Header {
    /// Nothing.
    #[default]
    Plain,
    /// Its first 128 bytes become the template. Packets on other rings can use that once it has been sent.
    Save(Template),
    /// It starts with an edited copy of the template, and goes on with its buffers.
    Use {
        /// The template.
        template: Template,
        /// How much of it.
        bytes: usize,
        /// At most 9, applied in order.
        edits: Vec<Edit>,
        /// The card then sets the IP and UDP lengths and the IP checksum. The header must be UDP over
        /// IPv4 without options, with a VLAN tag if and only if the card has a VLAN.
        set_lengths: bool,
    },
}

/// A header, as a descriptor holds it.
#[derive(Default)]
pub(super) struct Encoded {
    pub recipe: Recipe,
    pub edits: [packets::Edit; MAX_EDITS],
    /// What it adds to the frame.
    pub bytes: usize,
}

impl Header {
    /// Checks it for the ring `qpn`, on the card that has `all`, and has a VLAN if `tagged`.
    pub(super) fn encode(&self, all: &Rc<Templates>, qpn: u32, tagged: bool) -> Result<Encoded> {
        let (Header::Save(Template(slot)) | Header::Use { template: Template(slot), .. }) = self
        else {
            return Ok(Encoded::default());
        };
        require(Rc::ptr_eq(&slot.all, all), "the template belongs to another card")?;
        require(
            slot.saving.get().0 == 0 || slot.saving.get().1 == qpn,
            "the template is still being saved on another ring",
        )?;
        let recipe = Recipe { template: slot.number, saves: true, ..Default::default() };
        let &Header::Use { bytes, ref edits, set_lengths, .. } = self else {
            return Ok(Encoded { recipe, ..Default::default() });
        };
        require(edits.len() <= MAX_EDITS, "a packet has at most 9 edits")?;
        require(
            (1..=slot.bytes.get()).contains(&bytes),
            "a header takes from one byte of its template to as many as were saved",
        )?;
        require(
            !set_lengths || bytes >= BTH_AT + TAG_BYTES * usize::from(tagged),
            "the header is too short to have IP and UDP lengths",
        )?;
        let mut encoded = [packets::Edit::default(); MAX_EDITS];
        for (slot, &Edit { word, start, bits, value }) in encoded.iter_mut().zip(edits) {
            require(
                (1..=16).contains(&bits) && start <= 32 - bits && u32::from(value) >> bits == 0,
                "an edit has from 1 to 16 bits, which hold its value and lie in one word",
            )?;
            require(
                4 * usize::from(word) + 3 - usize::from(start / 8) < bytes,
                "an edit lies past the end of its header",
            )?;
            *slot = packets::Edit { value, word, start, more: bits - 1 };
        }
        encoded[..edits.len()].sort_by_key(|edit| edit.word);
        let recipe = Recipe {
            saves: false,
            uses: true,
            sets_lengths: set_lengths,
            last_byte: bytes as u8 - 1,
            edits: edits.len() as u8,
            ..recipe
        };
        Ok(Encoded { recipe, edits: encoded, bytes })
    }

    /// Its packet, of `length` bytes, has gone on the ring `qpn`.
    pub(super) fn pushed(&self, qpn: u32, length: usize) {
        if let Header::Save(Template(slot)) = self {
            slot.bytes.set(length.min(TEMPLATE_BYTES));
            slot.saving.update(|(count, _)| (count + 1, qpn));
        }
    }

    /// Its packet is over.
    pub(super) fn ended(&self, fate: Fate) {
        if let Header::Save(Template(slot)) = self {
            slot.saving.update(|(count, qpn)| (count - 1, qpn));
            slot.bytes.update(|bytes| if fate == Fate::Sent { bytes } else { 0 });
        }
    }
}
