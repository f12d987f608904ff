//! The `Ports` register, and the state of the links.

use tidewire_spec::registers::signals::Ports;

use crate::context::Context;
use crate::rtl::*;

/// Drives `cx.ports`. It takes `data` when `written`, and stops forwarding when `looped` pulses.
pub fn ports_register(cx: &Context, (written, data): (Sig, Sig), looped: Sig) {
    let link = |name| input(name, 1).delayed(name).delayed(name);
    let mut ports: Ports<Sig> = blank();
    if cx.profile.ports > 1 {
        let settings = reg_reset("ports", ports);
        settings.load(written, decode(data));
        Reg { q: settings.q.forwards }.clear(looped);
        ports = Ports { has_second: high(), second_up: link("link2_up"), ..settings.q };
    }
    cx.ports.drive(Ports { main_up: link("link_up"), ..ports });
}

/// Whether the card's frames have anywhere to go.
pub fn link_up(cx: &Context) -> Sig {
    let Ports { second_active, bypass, loopback, main_up, second_up, .. } = cx.ports.q;
    loopback | bypass.mux(main_up | second_up, second_active.mux(second_up, main_up))
}

/// Pulses when that changes, or either port's link does.
pub fn link_changes(cx: &Context) -> Sig {
    let links = cat([link_up(cx), cx.ports.q.main_up, cx.ports.q.second_up]);
    links.ne(links.delayed("links"))
}
