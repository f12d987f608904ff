//! What joins the control block to the data path.

use tidewire_spec::rings::signals::Doorbell;

use crate::rtl::*;
use crate::stream::{Inlet, Stream};

bundle! {
    /// One word of DMA to or from the card's own RAM.
    pub struct WordAccess {
        /// A byte address, of which the low two bits are zero.
        address: Sig,
        /// The bytes to write. With none, it reads.
        strobes: Sig,
        data: Sig,
    }
}

/// The DMA engine's way into the card's own RAM.
pub struct CardMemoryPort {
    /// A write has taken effect for every later reader once it is taken.
    pub accesses: Stream<WordAccess>,
    /// Pulses with the data of each read, in order, one or more cycles after it was taken.
    pub replies: Wire<(Sig, Sig)>,
}

/// The data path, as the control block sees it.
pub struct DataPath {
    /// For send rings.
    pub send_doorbells: Inlet<Doorbell<Sig>>,
    /// For receive rings.
    pub receive_doorbells: Inlet<Doorbell<Sig>>,
    /// For completion rings.
    pub completion_doorbells: Inlet<Doorbell<Sig>>,
    /// Pulses, with the ring's number, once an armed completion ring has a completion in memory.
    pub completed: (Sig, Sig),
    /// Sends the close token for a connection. Only one may be on its way.
    pub close: Inlet<Sig>,
    /// Pulses when the token has come through.
    pub closed: Sig,
    /// A pulse starts a DMA fence.
    pub fence: Wire,
    /// High from the next cycle until every access that had been checked by then is over.
    pub fencing: Sig,
    /// Whether a timer is running, and the time at which the first may expire.
    pub next_timer: (Sig, Sig),
    /// DMA to the card's own RAM.
    pub card_memory: CardMemoryPort,
}
