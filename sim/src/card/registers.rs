//! The host's end of the card's AXI4-Lite port. Writes are posted, and a read waits for them.

use std::collections::VecDeque;

use tidewire_spec::registers::HostRegister;

use super::model::{Model, Port};

pub struct Registers {
    /// The addresses of writes that the card has not taken.
    addresses: VecDeque<usize>,
    /// Their data.
    values: VecDeque<u32>,
    unanswered: usize,
    reading: bool,
    /// The address to read.
    pub question: Option<usize>,
    pub answer: Option<u32>,
    /// The cycle in which the card last took a send doorbell.
    pub last_doorbell: u64,
    /// `valid`, `ready` and the payload of each channel.
    channels: [[Port; 3]; 5],
}

impl Registers {
    pub fn new(model: &mut Model) -> Self {
        let channels =
            [("aw", "addr"), ("w", "data"), ("b", "resp"), ("ar", "addr"), ("r", "data")].map(
                |(channel, payload)| {
                    model.ports(&format!("s_axil_{channel}"), ["valid", "ready", payload])
                },
            );
        let [strobes, b_ready, r_ready] = model.ports("s_axil_", ["wstrb", "bready", "rready"]);
        [(strobes, 0xf), (b_ready, 1), (r_ready, 1)]
            .into_iter()
            .for_each(|(port, value)| model.set(port, value));
        let (addresses, values) = Default::default();
        Registers {
            addresses,
            values,
            unanswered: 0,
            reading: false,
            question: None,
            answer: None,
            last_doorbell: 0,
            channels,
        }
    }

    pub fn post(&mut self, address: usize, value: u32) {
        self.addresses.push_back(address);
        self.values.push_back(value);
        self.unanswered += 1;
    }

    /// The writes that have not taken effect.
    pub fn backlog(&self) -> usize {
        self.unanswered
    }

    pub fn is_busy(&self) -> bool {
        self.unanswered > 0 || self.question.is_some() || self.reading
    }

    /// Sets the card's inputs for this cycle.
    pub fn drive(&self, model: &mut Model) {
        let [aw, w, _, ar, _] = self.channels;
        let question = self.question.filter(|_| self.unanswered == 0);
        for ([valid, _, payload], offer) in [
            (aw, self.addresses.front().copied()),
            (w, self.values.front().map(|&value| value as usize)),
            (ar, question),
        ] {
            model.set_bit(valid, offer.is_some());
            if let Some(value) = offer {
                model.set(payload, value as u64);
            }
        }
    }

    /// Takes what moves at the coming clock edge.
    pub fn sample(&mut self, model: &Model, cycle: u64) {
        let [aw, w, b, ar, r] =
            self.channels.map(|[valid, ready, _]| model.is_high(valid) && model.is_high(ready));
        if self.addresses.pop_front_if(|_| aw) == Some(HostRegister::SendDoorbell.offset()) {
            self.last_doorbell = cycle;
        }
        self.values.pop_front_if(|_| w);
        self.unanswered -= usize::from(b);
        self.question.take_if(|_| ar);
        self.reading = (self.reading || ar) && !r;
        if r {
            self.answer = Some(model.get(self.channels[4][2]) as u32);
        }
    }
}
