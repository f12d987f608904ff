//! Writes the status page for the firmware, eight bytes at a time. A freeze does not stop it.

use tidewire_spec::registers::signals::Place;

use crate::context::Context;
use crate::dma::{Dma, Ring};
use crate::rtl::*;
use crate::stream::Stream;

/// The firmware's side.
#[derive(Clone, Copy)]
pub struct Publisher {
    /// A pulse writes the two words, which must stand until that is over, to the place.
    pub write: Wire<(Sig, (Place<Sig>, Sig))>,
    /// High from the next cycle until memory has replied.
    pub busy: Sig,
}

/// Adds the client, unless the profile has no status page.
pub fn publisher(cx: &Context, dma: &mut Dma) -> Publisher {
    let (profile, write) =
        (&cx.profile, wire_like("publish", (low(), (blank::<Place<Sig>>(), zero(64)))));
    if !profile.packets {
        return Publisher { write, busy: low() };
    }
    module("publisher", || {
        let (starts, (place, words)) = write.q;
        let places = Stream::new(starts, place).half("place");
        let Place { pair, region } = places.data;
        let page = Ring {
            region: region.low(profile.region_bits()),
            offset: zero(20),
            log2_slots: lit(4, pair.width()),
        };
        let stored = dma
            .store(places.with(((page.access(profile, 8, pair.zext(16), high()), words), ())), 1);
        Publisher { write, busy: flag("publishing", starts, stored.take(high())) }
    })
}
