//! The whole card, and its ports. `docs/ports.md` describes them.

use tidewire_spec::Profile;

use crate::context::Context;
use crate::control::{control, publisher};
use crate::dma::Dma;
use crate::link::{Gmii, gmii_receive, gmii_transmit, paused_lanes, receive, transmit};
use crate::rtl::*;
use crate::stream::{Beat, Stream};
use crate::transport::transport;

/// Builds all but the frame ports. Takes a pulse with each received beat, and returns those to send.
fn core(profile: &Profile, firmware: Option<&[u8]>, (valid, beat): (Sig, Beat)) -> Stream<Beat> {
    let cx = Context::new(profile);
    let mut dma = Dma::new(&cx);
    let (received, pressure) = receive(&cx, valid, beat);
    let (sending, ports) = transport(&cx, &mut dma, received, paused_lanes(&cx, pressure));
    let frames = transmit(&cx, sending, pressure);
    let publisher = publisher(&cx, &mut dma);
    control(&cx, (ports, publisher), dma.finish(), firmware);
    frames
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
    elaborate("tidewire", || {
        let port = |name, width| input(&format!("s_axis_rx_t{name}"), width);
        let (data, keep) = (port("data", profile.width), port("keep", profile.beat_bytes()));
        let received = Beat { data, keep, last: port("last", 1), bad: port("user", 1) };
        let frames = core(profile, firmware, (port("valid", 1), received));

        let Beat { data, keep, last, bad } = frames.data;
        for (name, value) in
            [("data", data), ("keep", keep), ("last", last), ("user", bad), ("valid", frames.valid)]
        {
            output(&format!("m_axis_tx_t{name}"), value);
        }
        frames.ready.drive(input("m_axis_tx_tready", 1));
    })
}

/// [`card`] with a GMII port in place of the streams, for a profile with a gigabit MAC.
pub fn card_on_gmii(profile: &Profile, firmware: &[u8]) -> Design {
    elaborate("tidewire", || {
        let pins = input_bundle("gmii_rx", Gmii { data: zero(8), enable: low(), error: low() });
        let frames = core(
            profile,
            Some(firmware),
            gmii_receive(input("gmii_rx_clk", 1), pins, profile.width),
        );
        output_bundle("gmii_tx", gmii_transmit(input("gmii_tx_clk", 1), frames));
    })
}
