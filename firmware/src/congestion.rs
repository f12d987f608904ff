//! DCQCN (Zhu et al., SIGCOMM 2015): how fast a connection sends after congestion notifications.
//!
//! To try another algorithm, replace this file. The rest of the firmware only reports notifications,
//! calls [`Control::poll`] when its deadline has come, and gives the rates to the gateware. Each call
//! does one connection's work, so that nothing else waits long.

/// The most connections that are throttled at once. One more takes the place of the fastest.
const FLOWS: usize = 32;
/// `alpha` counts in 2^-this.
const ALPHA_BITS: u32 = 10;
/// The weight of the latest period in `alpha` is 2^-this.
const GAIN_BITS: u32 = 5;
/// The target rises by a step in each quiet period, and after so many by more and more.
const HYPER_AFTER: u32 = 12;
/// That step is the link's rate × 2^-this.
const STEP_BITS: u32 = 6;

#[derive(Clone, Copy, Default)]
struct Flow {
    qpn: u32,
    kbps: u32,
    target_kbps: u32,
    /// How often it has lately been notified.
    alpha: u32,
    quiet_periods: u32,
    /// When its period ends, and when it may next be cut.
    due_us: u64,
    cuttable_us: u64,
}

/// A connection, and its new rate in kb/s, or none if it is no longer throttled.
pub type Change = (u32, Option<u32>);

/// The connections that are throttled.
pub struct Control {
    link_kbps: u32,
    period_us: u64,
    flows: [Flow; FLOWS],
    count: usize,
}

impl Control {
    /// Nothing is throttled.
    pub fn new(link_kbps: u32) -> Self {
        // The paper's 55 µs, or on a slow link long enough for a few dozen packets.
        let period_us = (1_000_000_000 / link_kbps).max(55).into();
        Control { link_kbps, period_us, flows: [Flow::default(); FLOWS], count: 0 }
    }

    /// A connection that may send at `limit_kbps` has been notified. It is cut at most once a period.
    /// The first change frees a connection to make room, if that is needed.
    pub fn notified(
        &mut self,
        qpn: u32,
        limit_kbps: Option<u32>,
        now_us: u64,
    ) -> [Option<Change>; 2] {
        let (known, mut freed) =
            (self.flows[..self.count].iter().position(|flow| flow.qpn == qpn), None);
        let index = known.unwrap_or_else(|| {
            if self.count == FLOWS {
                freed = (0..FLOWS)
                    .max_by_key(|&index| self.flows[index].kbps)
                    .map(|fastest| self.free(fastest));
            }
            let kbps = limit_kbps.map_or(self.link_kbps, |limit| limit.min(self.link_kbps));
            self.flows[self.count] = Flow {
                qpn,
                kbps,
                target_kbps: kbps,
                alpha: 1 << (ALPHA_BITS - 3),
                ..Flow::default()
            };
            self.count += 1;
            self.count - 1
        });
        let flow = &mut self.flows[index];
        // Notifications come at most every 50 µs, so only a longer silence shows that the queue is gone.
        flow.due_us = now_us + self.period_us + self.period_us / 4;
        if now_us < flow.cuttable_us {
            return [None; 2];
        }
        // A run of cuts overshoots, as the queue takes time to drain. So it aims back at where they began.
        if flow.quiet_periods > 0 {
            flow.target_kbps = flow.kbps;
        }
        flow.kbps =
            (flow.kbps - (flow.kbps >> (ALPHA_BITS + 1)) * flow.alpha).max(self.link_kbps >> 10);
        flow.alpha += ((1 << ALPHA_BITS) - flow.alpha) >> GAIN_BITS;
        (flow.quiet_periods, flow.cuttable_us) = (0, now_us + self.period_us - self.period_us / 4);
        [freed, Some((qpn, Some(flow.kbps)))]
    }

    /// Speeds up the connection whose period has been over for longest, if there is one.
    pub fn poll(&mut self, now_us: u64) -> Option<Change> {
        let index = (0..self.count).min_by_key(|&index| self.flows[index].due_us)?;
        let flow = Some(&mut self.flows[index]).filter(|flow| flow.due_us <= now_us)?;
        flow.alpha -= flow
            .alpha
            .div_ceil(1 << GAIN_BITS)
            .min(flow.alpha.saturating_sub(1 << (ALPHA_BITS - 4)));
        (flow.quiet_periods, flow.due_us) = (flow.quiet_periods + 1, now_us + self.period_us);
        let steps = 1 + flow.quiet_periods.saturating_sub(HYPER_AFTER);
        flow.target_kbps =
            (flow.target_kbps + steps * (self.link_kbps >> STEP_BITS)).min(self.link_kbps);
        flow.kbps = flow.kbps.midpoint(flow.target_kbps);
        Some(if self.link_kbps - flow.kbps < self.link_kbps >> 8 {
            self.free(index)
        } else {
            (flow.qpn, Some(flow.kbps))
        })
    }

    /// When `poll` next has something to do.
    pub fn deadline_us(&self) -> u64 {
        self.flows[..self.count].iter().map(|flow| flow.due_us).min().unwrap_or(u64::MAX)
    }

    fn free(&mut self, index: usize) -> Change {
        self.count -= 1;
        self.flows.swap(index, self.count);
        (self.flows[self.count].qpn, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_cut_once_a_period_and_then_climbs_back_until_it_is_free() {
        let mut control = Control::new(100_000_000);
        let [None, Some((7, Some(cut)))] = control.notified(7, None, 0) else { panic!() };
        assert!((90_000_000..95_000_000).contains(&cut));
        assert_eq!((control.notified(7, None, 40), control.poll(100)), ([None; 2], None));
        let rates: Vec<_> = std::iter::from_fn(|| control.poll(control.deadline_us()))
            .map(|(_, kbps)| kbps.unwrap_or(u32::MAX))
            .collect();
        assert!(
            rates.is_sorted()
                && rates[0] > cut
                && rates.last() == Some(&u32::MAX)
                && rates.len() < 20,
            "{rates:?}"
        );
    }

    #[test]
    fn a_full_table_frees_its_fastest() {
        let mut control = Control::new(1_000_000);
        (0..FLOWS as u32).for_each(|qpn| {
            _ = control.notified(qpn, Some(if qpn == 9 { 900_000 } else { 5000 }), 0)
        });
        assert_eq!(control.notified(99, None, 0)[0], Some((9, None)));
    }
}
