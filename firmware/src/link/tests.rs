use tidewire_spec::registers::PORT_GROUPS;

use super::*;

const OWN: u64 = 0x0200_0000_0001;
const PEER: u64 = 0x0200_0000_0002;

#[derive(Default)]
struct Fake {
    written: Ports,
    log: Vec<(EventCode, u32, u16)>,
    state: LinkState,
    reply: Option<LinkReply>,
}

impl Card for Fake {
    fn ports(&self) -> Ports {
        Ports { has_second: true, main_up: true, second_up: true, ..self.written }
    }
    fn set_ports(&mut self, ports: Ports) {
        self.written = ports;
    }
    fn log(&mut self, code: EventCode, first: u32, second: u16) {
        self.log.push((code, first, second));
    }
    fn show(&mut self, _: usize, _: Neighbour) {}
    fn show_state(&mut self, state: LinkState) {
        self.state = state;
    }
    fn finish(&mut self, reply: LinkReply) {
        self.reply = Some(reply);
    }
}

/// A card's link management, and the time.
struct Bench(Link<Fake>, u64);

impl Bench {
    fn new() -> Self {
        let mut link = Link::<Fake>::default();
        link.start(7);
        link.set_address(OWN, 1);
        link.card.log.clear();
        Bench(link, 0)
    }

    fn ask(&mut self, command: LinkCommand, choice: u8, ms: u32) -> Option<Outcome> {
        self.0.serve(LinkRequest { command, choice, ms, ..Default::default() }, self.1);
        self.0.poll(self.1);
        self.0.card.reply.take().map(|reply| reply.outcome)
    }

    /// Returns whether the sender is closing.
    fn hear(&mut self, message: Message) -> bool {
        let mut frame = [0; 60];
        message.emit(&mut frame);
        self.0.receive(&frame, self.1).is_some()
    }

    /// Runs for `ms`, and gives `network` each frame that the card sends.
    fn run(&mut self, ms: u64, mut network: impl FnMut(&mut Self, Message)) {
        let end = self.1 + 1000 * ms;
        while self.1 < end {
            self.0.poll(self.1);
            match self.0.next_message(self.1) {
                Some(message) => network(self, message),
                None => self.1 = self.deadline_us().clamp(self.1, end),
            }
        }
    }

    fn deadline_us(&self) -> u64 {
        self.0.timers_due_us().min(self.0.frames_due_us())
    }

    fn logged(&mut self) -> Vec<EventCode> {
        self.0.card.log.drain(..).map(|(code, ..)| code).collect()
    }
}

fn from(sender: u64, kind: MessageKind) -> Message {
    Message { sender, kind, ..Default::default() }
}

/// A peer behind a switch. Asks reach it by the ports in `out`, and answers come back by those in `back`.
fn switch(out: u8, back: u8) -> impl FnMut(&mut Bench, Message) {
    move |bench, Message { ports, standby, source, .. }| {
        assert_eq!(source == OWN, !standby, "the switch would move the card's address");
        if ports & out != 0 && (standby || ports & back != 0) {
            let (heard_main, heard_second) = (standby && back & 1 != 0, standby && back & 2 != 0);
            bench.0.notice(Events { heard_main, heard_second, ..Default::default() });
            bench.hear(Message { ports, standby, ..from(PEER, MessageKind::Answer) });
        }
    }
}

#[test]
fn a_card_that_is_told_nothing_only_answers() {
    let (mut bench, mut sent) = (Bench::new(), vec![]);
    bench.hear(Message { ports: 2, log2_spread_us: 12, ..from(PEER, MessageKind::Ask) });
    bench.hear(Message { receiver: 9, ..from(PEER + 1, MessageKind::Ask) });
    bench.run(100_000, |bench, sent_now| sent.push((bench.1, sent_now)));
    let [(1..4096, Message { kind: MessageKind::Answer, destination: PEER, ports: 2, .. })] =
        sent[..]
    else {
        panic!("{sent:?}")
    };
    assert_eq!(bench.deadline_us(), NEVER);
}

#[test]
fn a_signal_counts_once_however_its_copies_come() {
    let mut bench = Bench::new();
    let closes = [5000, 5000, 5001, 5000, 5001, 77]
        .map(|sequence| bench.hear(Message { sequence, ..from(PEER, MessageKind::Signal) }));
    assert_eq!(closes, [true, false, true, false, false, true], "77 is from after a restart");
    assert!(!bench.hear(Message { sequence: 78, signal: 1, ..from(PEER, MessageKind::Signal) }));
    assert_eq!(bench.logged().iter().filter(|&&code| code == EventCode::SignalReceived).count(), 4);
}

#[test]
fn a_full_map_takes_a_new_node_only_for_a_lost_one() {
    let mut bench = Bench::new();
    (0..=NEIGHBOURS as u64).for_each(|node| _ = bench.hear(from(PEER + node, MessageKind::Ask)));
    assert_eq!(bench.logged(), [EventCode::NeighbourAlive; NEIGHBOURS]);
    assert_eq!(bench.ask(LinkCommand::Discover, 0, 0), None);
    bench.run(200, |_, _| {});
    assert_eq!(bench.logged(), [EventCode::NeighbourLost; NEIGHBOURS]);
    bench.hear(from(PEER + 99, MessageKind::Ask));
    assert_eq!(
        (bench.logged(), bench.0.card.state.crowded_out),
        (vec![EventCode::NeighbourAlive], 1)
    );
}

#[test]
fn the_reserve_takes_over_whichever_way_the_main_path_dies() {
    for (out, back) in [(2, 3), (3, 2), (2, 2)] {
        let mut bench = Bench::new();
        bench.ask(LinkCommand::SetSecondPort, SecondPort::Reserve as u8, 0);
        bench.run(60, switch(3, 3));
        bench.run(500, |bench, ask| {
            assert_eq!(ask.destination, PORT_GROUPS[0], "a sound path needs no second opinion");
            switch(3, 3)(bench, ask)
        });
        bench.run(200, switch(out, back));
        assert!(bench.0.card.written.second_active);
        bench.logged();
        bench.run(2000, switch(out, back));
        assert_eq!(bench.logged(), [], "it must not try the main port again");
        bench.run(200, switch(3, 3));
        assert!(!bench.0.card.written.second_active);
    }
}

#[test]
fn silence_on_both_ports_moves_nothing_but_a_carrier_does() {
    let mut bench = Bench::new();
    bench.ask(LinkCommand::SetSecondPort, SecondPort::Reserve as u8, 0);
    bench.run(1000, |_, _| {});
    assert_eq!(bench.logged(), [EventCode::SecondPort]);
    for (carriers, ms, on_second) in [(2, 1, true), (3, 80, true), (3, 120, false)] {
        bench.0.paths.set_carriers(carriers, &mut bench.0.card);
        bench.run(ms, |_, _| {});
        assert_eq!(bench.0.card.written.second_active, on_second);
    }
}

#[test]
fn requests_out_of_range_change_nothing() {
    use LinkCommand::*;
    let mut bench = Bench::new();
    for (command, choice, ms) in [
        (Unknown, 0, 0),
        (SetKeepalive, 0, 9),
        (SetKeepalive, 0, u32::MAX),
        (SetSecondPort, 3, 0),
        (SetLoopback, 2, 0),
        (Reset, 2, 1),
        (Reset, 0, 0),
        (Signal, 4, 0),
    ] {
        assert_eq!(bench.ask(command, choice, ms), Some(Outcome::Invalid), "{command:?}");
    }
    assert_eq!((bench.logged(), bench.deadline_us()), (vec![], NEVER));
}

#[test]
fn no_frame_makes_it_panic_or_spin() {
    let (mut bench, mut random) = (Bench::new(), 1);
    bench.ask(LinkCommand::SetSecondPort, SecondPort::Reserve as u8, 0);
    for _ in 0..20_000 {
        let mut frame = [0; 60];
        from(PEER, MessageKind::Ask).emit(&mut frame);
        for _ in 0..4 {
            random = scramble(random);
            frame[14 + random as usize % 26] = (random >> 16) as u8 >> (random >> 29);
        }
        bench.0.receive(&frame[..30 + (random >> 8) as usize % 31], bench.1);
        bench.run(1, |_, _| {});
    }
    let LinkState { malformed, crowded_out, .. } = bench.0.card.state;
    assert!((10_000..19_000).contains(&malformed), "{malformed} {crowded_out}");
}
