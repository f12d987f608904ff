//! The whole card, and its ports. `docs/ports.md` describes them.

use tidewire_spec::Profile;

use crate::context::Context;
use crate::control::{control, publisher};
use crate::dma::Dma;
use crate::link::{
    Arriving, Gmii, gmii_receive, gmii_transmit, paused_lanes, ports, receive, transmit,
};
use crate::rtl::*;
use crate::stream::{Beat, Stream};
use crate::transport::transport;

/// What follows `rx` and `tx` in the names of each Ethernet port's pins.
const PORT_SUFFIXES: [&str; 2] = ["", "2"];

/// Builds the card around the Ethernet ports, whose two directions `listen` and `send` make from a suffix.
fn core(
    profile: &Profile,
    firmware: Option<&[u8]>,
    listen: impl Fn(&str) -> Arriving,
    send: impl Fn(&str, Stream<Beat>),
) -> Design {
    elaborate("tidewire", || {
        let cx = Context::new(profile);
        let arriving: Vec<_> =
            PORT_SUFFIXES[..profile.ports].iter().map(|suffix| listen(suffix)).collect();
        let (inlet, own) = Stream::later("sent", Beat::shape(profile.width));
        let joined = ports(&cx, own, &arriving);
        PORT_SUFFIXES
            .into_iter()
            .zip(joined.sent)
            .for_each(|(suffix, frames)| send(suffix, frames));

        let mut dma = Dma::new(&cx);
        let (received, pressure) = receive(&cx, joined.received.0, joined.received.1);
        let (sending, transport) = transport(&cx, &mut dma, received, paused_lanes(&cx, pressure));
        inlet.connect(transmit(&cx, sending, pressure));
        let publisher = publisher(&cx, &mut dma);
        control(&cx, (transport, publisher), (dma.finish(), joined.heard), firmware);
    })
}

/// The module `tidewire`, with AXI4-Stream ports for frames and `firmware` in its RAM.
pub fn card(profile: &Profile, firmware: &[u8]) -> Design {
    on_streams(profile, Some(firmware))
}

/// The same for a simulator, which loads the firmware itself and gets ports for skipping idle time.
pub fn card_to_simulate(profile: &Profile) -> Design {
    on_streams(profile, None)
}

fn on_streams(profile: &Profile, firmware: Option<&[u8]>) -> Design {
    core(profile, firmware, |suffix| stream_in(profile, suffix), stream_out)
}

fn stream_in(profile: &Profile, suffix: &str) -> Arriving {
    let port = |name, width| input(&format!("s_axis_rx{suffix}_t{name}"), width);
    let (data, keep) = (port("data", profile.width), port("keep", profile.beat_bytes()));
    (port("valid", 1), Beat { data, keep, last: port("last", 1), bad: port("user", 1) })
}

fn stream_out(suffix: &str, frames: Stream<Beat>) {
    let Beat { data, keep, last, bad } = frames.data;
    for (name, value) in
        [("data", data), ("keep", keep), ("last", last), ("user", bad), ("valid", frames.valid)]
    {
        output(&format!("m_axis_tx{suffix}_t{name}"), value);
    }
    frames.ready.drive(input(&format!("m_axis_tx{suffix}_tready"), 1));
}

/// [`card`] with GMII ports in place of the streams, for a profile with a gigabit MAC.
pub fn card_on_gmii(profile: &Profile, firmware: &[u8]) -> Design {
    let listen = |suffix: &str| {
        let shape = Gmii { data: zero(8), enable: low(), error: low() };
        let pins = input_bundle(&format!("gmii_rx{suffix}"), shape);
        gmii_receive(input(&format!("gmii_rx{suffix}_clk"), 1), pins, profile.width)
    };
    let send = |suffix: &str, frames| {
        let clock = input(&format!("gmii_tx{suffix}_clk"), 1);
        output_bundle(&format!("gmii_tx{suffix}"), gmii_transmit(clock, frames));
    };
    core(profile, Some(firmware), listen, send)
}
