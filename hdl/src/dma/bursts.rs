//! Cuts checked accesses into AXI4 bursts, which hold at most 256 beats and cross no 4 KiB boundary.

use tidewire_spec::Profile;

use super::check::Checked;
use super::pages::Pages;
use crate::rtl::*;
use crate::stream::{Stream, last_byte};

bundle! {
    /// Part of an access. Each access has at least one.
    pub struct Burst<T> {
        status: Sig,
        on_card: Sig,
        /// Its access moves no bytes.
        empty: Sig,
        /// Where the access starts in its first beat, and its length if that is less than a beat.
        lane: Sig,
        length: Sig,
        /// The number of its first beat: its address without the low bits.
        beat: Sig,
        /// Its beats, less one.
        more: Sig,
        last: Sig,
        tag: T,
    }
}

impl<T: Bundle> Burst<T> {
    /// Whether it goes to the memory port.
    pub fn on_bus(self) -> Sig {
        !self.empty & !self.on_card & self.status.is_zero()
    }

    /// With another tag.
    pub fn tagged<U>(self, tag: U) -> Burst<U> {
        let Burst { status, on_card, empty, lane, length, beat, more, last, .. } = self;
        Burst { status, on_card, empty, lane, length, beat, more, last, tag }
    }

    /// Without the address bits that only the memory port needs.
    pub fn for_card(self, profile: &Profile) -> Self {
        Burst {
            beat: self.beat.low(bits_for(profile.firmware_bytes / profile.beat_bytes() - 1)),
            ..self
        }
    }
}

/// One burst a cycle, with a latency of one.
pub fn bursts<T: Bundle>(
    profile: &Profile,
    accesses: Stream<(Checked, T)>,
) -> Stream<(Burst<T>, Pages)> {
    let lane_bits = log2(profile.beat_bytes());
    let burst_bits = log2((4096 / profile.beat_bytes()).min(256));
    module("bursts", || {
        let (Checked { status, on_card, address, length, pages }, tag) = accesses.data;
        let (lane, empty) = (address.low(lane_bits), length.is_zero());
        let more = last_byte(lane, length).1.when(!empty);
        let (active, finished) = (reg("active", 1), wire("finished", 1));
        let free = !active.q | finished.q;
        let start = accesses.take(free);
        active.load(free, accesses.valid);

        let (beat, left) = (reg_like("beat", address.above(lane_bits)), reg_like("left", more));
        let room = (!beat.q.low(burst_bits)).zext(more.width());
        let last = left.q.le(room);
        let burst = Burst {
            status,
            on_card,
            empty,
            lane,
            length: length.low(lane_bits),
            beat: low(),
            more: low(),
            last,
            tag,
        }
        .sampled("access", start);
        let more_here = last.mux(left.q, room).low(burst_bits);
        let out = Stream::new(
            active.q,
            (Burst { beat: beat.q, more: more_here, last, ..burst }, pages.sampled("pages", start)),
        );
        finished.drive(out.fire() & last);
        beat.load(out.fire(), cat([zero(burst_bits), beat.q.above(burst_bits) + 1]));
        left.load(out.fire(), left.q + !room);
        beat.load(start, address.above(lane_bits));
        left.load(start, more);
        out
    })
}

/// Sends the bursts that belong there to the address channel whose ports start with `name`.
pub fn address_channel<T: Bundle>(profile: &Profile, name: &str, bursts: Stream<Burst<T>>) {
    let lane_bits = log2(profile.beat_bytes());
    let requests = bursts.filter(bursts.data.on_bus()).map(|burst| (burst.beat, burst.more));
    let requests = requests.slice(name, profile);
    output(&format!("{name}addr"), cat([zero(lane_bits), requests.data.0]));
    output(&format!("{name}len"), requests.data.1.zext(8));
    output(&format!("{name}size"), lit(3, lane_bits));
    output(&format!("{name}burst"), lit(2, 1));
    output(&format!("{name}valid"), requests.valid);
    requests.ready.drive(input(&format!("{name}ready"), 1));
}
