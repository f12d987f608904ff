//! Register slices. Each adds one cycle of latency; they differ in cost and in what they cut.

use tidewire_spec::Profile;

use super::Stream;
use crate::rtl::*;

impl<T: Bundle> Stream<T> {
    /// One item a cycle. Costs only flip-flops, but `ready` passes through combinationally.
    #[track_caller]
    pub fn stage(self, name: &str) -> Self {
        let full = reg(&format!("{name}_valid"), 1);
        let ready = wire("ready", 1);
        let advance = !full.q | ready.q;
        let data = self.data.sampled(name, self.take(advance));
        full.load(advance, self.valid);
        Stream { valid: full.q, ready, data }
    }

    /// One item every other cycle. Costs only flip-flops, and cuts `ready` as well.
    #[track_caller]
    pub fn half(self, name: &str) -> Self {
        let full = reg(&format!("{name}_valid"), 1);
        let out = Stream::new(full.q, self.data.sampled(name, self.take(!full.q)));
        full.next(full.q.mux(!out.ready.q, self.valid));
        out
    }

    /// Cuts `ready` as well, in the cheapest way that keeps up with `profile`'s packets.
    #[track_caller]
    pub fn slice(self, name: &str, profile: &Profile) -> Self {
        if profile.is_narrow() { self.half(name) } else { self.skid(name) }
    }

    /// One register. A narrow profile has time to spare, so there it cuts `ready` too.
    #[track_caller]
    pub fn register(self, name: &str, profile: &Profile) -> Self {
        if profile.is_narrow() { self.half(name) } else { self.stage(name) }
    }

    /// Adds `value`, which follows from the item, after a register.
    ///
    /// A wide profile moves an item a cycle. A narrow one leaves the item where it is, and waits.
    #[track_caller]
    pub fn derive<U: Bundle>(self, name: &str, profile: &Profile, value: U) -> Stream<(T, U)> {
        if !profile.is_narrow() {
            return self.with((self.data, value)).stage(name);
        }
        let settled = flag(&format!("{name}_valid"), self.valid & !self.ready.q, high());
        self.gate(settled).with((self.data, value.delayed(name)))
    }

    /// As `derive`, but a wide profile has no register here.
    #[track_caller]
    pub fn settle<U: Bundle>(self, name: &str, profile: &Profile, value: U) -> Stream<(T, U)> {
        if profile.is_narrow() {
            self.derive(name, profile, value)
        } else {
            self.with((self.data, value))
        }
    }

    /// One item a cycle, and cuts `ready` as well. Costs a LUT for each bit.
    #[track_caller]
    pub fn skid(self, name: &str) -> Self {
        let spare_full = reg(&format!("{name}_spare_valid"), 1);
        let spare = self.data.sampled(&format!("{name}_spare"), self.take(!spare_full.q));
        let next = Stream::new(spare_full.q | self.valid, spare_full.q.mux(spare, self.data));
        spare_full.next(next.valid & !next.ready.q);
        next.stage(name)
    }
}
