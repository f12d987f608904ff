//! What lies beyond the card's frame ports: it paces them at the link's rate, as a MAC and PHY would.

use std::collections::BTreeMap;

use tidewire_spec::Profile;
use tidewire_spec::headers::{BTH_AT, CRC_BYTES, MIN_FRAME_BYTES};
use tidewire_spec::profile;
use tidewire_spec::wire::Opcode;

use super::model::{Model, Port};

const PREAMBLE_BYTES: u64 = 8;
const GAP_BYTES: u64 = 12;
/// The bits that are wrong in a bad FCS. So a bad frame that a card passes on can be told from one that it spoils.
const FCS_ERROR: u32 = 0x5a00_00a5;

/// A frame on a cable, without its FCS.
#[derive(Clone)]
pub struct Frame {
    pub bytes: Vec<u8>,
    /// When its preamble starts, in picoseconds.
    pub start_ps: u64,
    pub bad_fcs: bool,
}

/// The picoseconds for which a frame of `bytes`, without its FCS, takes up the link.
pub fn wire_time_ps(profile: &Profile, bytes: usize) -> u64 {
    (PREAMBLE_BYTES + (bytes.max(MIN_FRAME_BYTES) + CRC_BYTES) as u64 + GAP_BYTES)
        * byte_ps(profile)
}

pub fn byte_ps(profile: &Profile) -> u64 {
    8_000_000 / profile.link_mbps as u64
}

/// One Ethernet port.
pub struct Mac {
    /// Its cable is in.
    pub plugged: bool,
    /// Frames vanish from its cable, although the link stays up.
    pub cut: bool,
    link_up: Port,
    /// The cycle in which the first frame that is no ack began, since this was last cleared.
    pub first_frame: Option<u64>,
    began: u64,
    profile: Profile,
    /// `valid`, `data`, `keep`, `last` and `user`, and then `ready`.
    tx: [Port; 6],
    rx: [Port; 5],
    sending: Frame,
    /// When the last byte taken leaves, and the gap after it if it ends a frame.
    sent_ps: u64,
    /// By their start, and then in order of arrival.
    arriving: BTreeMap<(u64, u64), Frame>,
    arrivals: u64,
    /// The frame that the card is being given, and how much of it has gone.
    receiving: Option<(Frame, usize)>,
    received_ps: u64,
}

impl Mac {
    pub fn new(model: &Model, profile: &Profile, port: usize) -> Self {
        let suffix = ["", "2"][port];
        Mac {
            plugged: false,
            cut: false,
            link_up: model.ports(&format!("link{suffix}"), ["_up"])[0],
            first_frame: None,
            began: 0,
            profile: *profile,
            tx: model.ports(
                &format!("m_axis_tx{suffix}_t"),
                ["valid", "data", "keep", "last", "user", "ready"],
            ),
            rx: model
                .ports(&format!("s_axis_rx{suffix}_t"), ["valid", "data", "keep", "last", "user"]),
            sending: Frame { bytes: vec![], start_ps: 0, bad_fcs: false },
            sent_ps: 0,
            arriving: BTreeMap::new(),
            arrivals: 0,
            receiving: None,
            received_ps: 0,
        }
    }

    /// Whether frames cross its cable.
    pub fn is_connected(&self) -> bool {
        self.plugged && !self.cut
    }

    /// Queues a frame for the card.
    pub fn deliver(&mut self, frame: Frame) {
        self.arrivals += 1;
        self.arriving.insert((frame.start_ps, self.arrivals), frame);
    }

    /// When the card is next given a beat.
    pub fn next_arrival_ps(&self) -> Option<u64> {
        self.receiving.as_ref().map(|_| 0).or(self.arriving.keys().next().map(|&(start, _)| start))
    }

    /// Sets the card's inputs for this cycle.
    pub fn drive(&mut self, model: &mut Model, now_ps: u64, phy_reset: bool) {
        model.set_bit(self.link_up, self.plugged && !phy_reset);
        let (beat_bytes, byte_ps) = (self.profile.beat_bytes(), byte_ps(&self.profile));
        // Our gigabit MAC's clock crossing holds 16 beats. A hard MAC is given credit for 4.
        let queue_bytes = self.profile.by_width(16, 4) * beat_bytes;
        model.set_bit(self.tx[5], self.sent_ps < now_ps + queue_bytes as u64 * byte_ps);

        if self.receiving.is_none()
            && let Some(next) = self.arriving.first_entry().filter(|next| next.key().0 <= now_ps)
        {
            let mut frame = next.remove();
            frame.start_ps = frame.start_ps.max(self.received_ps);
            self.received_ps = frame.start_ps + wire_time_ps(&self.profile, frame.bytes.len());
            if self.profile.mac == profile::Mac::Gigabit {
                let error = if frame.bad_fcs { FCS_ERROR } else { 0 };
                frame.bytes.extend((crc32fast::hash(&frame.bytes) ^ error).to_le_bytes());
                frame.bad_fcs = false;
            }
            self.receiving = Some((frame, 0)).filter(|(frame, _)| !frame.bytes.is_empty());
        }
        let [valid, data, keep, last, user] = self.rx;
        model.set_bit(valid, false);
        let Some((frame, given)) = &mut self.receiving else { return };
        let end = frame.bytes.len().min(*given + beat_bytes);
        if frame.start_ps + (PREAMBLE_BYTES + end as u64) * byte_ps <= now_ps {
            let (beat, ends) = (&frame.bytes[*given..end], end == frame.bytes.len());
            model.bytes_mut(data)[..beat.len()].copy_from_slice(beat);
            model.set(keep, u64::MAX >> (64 - beat.len()));
            [(valid, true), (last, ends), (user, ends && frame.bad_fcs)]
                .into_iter()
                .for_each(|(port, level)| model.set_bit(port, level));
            *given = end;
            self.receiving.take_if(|_| ends);
        }
    }

    /// Takes what moves at the coming clock edge. Returns a frame once it is whole.
    ///
    /// # Panics
    /// If the card leaves a gap in a frame, or sends one that is too short or has a wrong FCS.
    pub fn sample(&mut self, model: &Model, now_ps: u64, cycle: u64) -> Option<Frame> {
        let [valid, data, keep, last, user, ready] = self.tx;
        let (frame, byte_ps) = (&mut self.sending, byte_ps(&self.profile));
        assert!(frame.bytes.is_empty() || model.is_high(valid), "the card left a gap in a frame");
        if !model.is_high(valid) || !model.is_high(ready) {
            return None;
        }
        if frame.bytes.is_empty() {
            frame.start_ps = self.sent_ps.max(now_ps);
            self.began = cycle;
        }
        frame.bytes.extend(&model.bytes(data)[..model.get(keep).count_ones() as usize]);
        self.sent_ps = frame.start_ps + (PREAMBLE_BYTES + frame.bytes.len() as u64) * byte_ps;
        if !model.is_high(last) {
            return None;
        }
        let mut bytes = std::mem::take(&mut frame.bytes);
        frame.bad_fcs = model.is_high(user);
        if self.profile.mac == profile::Mac::Gigabit
            && let Some((covered, &fcs)) = bytes.split_last_chunk::<CRC_BYTES>()
        {
            let error = u32::from_le_bytes(fcs) ^ crc32fast::hash(covered);
            frame.bad_fcs |= error == FCS_ERROR;
            assert!(error == 0 || frame.bad_fcs, "the card sent a wrong FCS");
            bytes.truncate(covered.len());
        }
        assert!(bytes.len() >= MIN_FRAME_BYTES, "the card sent a frame of {} bytes", bytes.len());
        self.sent_ps = frame.start_ps + wire_time_ps(&self.profile, bytes.len());
        if bytes[BTH_AT] != Opcode::Acknowledge as u8 {
            self.first_frame.get_or_insert(self.began);
        }
        Some(Frame { bytes, ..*frame })
    }
}
