//! A fingerprint of what the driver and the card must agree on.

use crate::record::{Code, Layout};
use crate::{commands, counters, link, packets, registers, rings, tables};

/// Changes with any register, field or named number that the driver uses. FNV-1a.
pub const LAYOUT_HASH: u32 = {
    let mut hash = 0x811c_9dc5;
    hash = layouts(hash, registers::LAYOUTS);
    hash = layouts(hash, rings::LAYOUTS);
    hash = layouts(hash, crate::flows::LAYOUTS);
    hash = layouts(hash, tables::LAYOUTS);
    hash = layouts(hash, packets::LAYOUTS);
    hash = layouts(hash, commands::LAYOUTS);
    hash = layouts(hash, link::LAYOUTS);
    macro_rules! codes {
        ($($code:ty),*) => {$(
            let mut index = 0;
            while index < <$code>::ALL.len() {
                let (value, name, _) = <$code>::ALL[index];
                hash = number(text(hash, name), value as usize);
                index += 1;
            }
        )*};
    }
    codes!(
        registers::HostRegister,
        counters::Counter,
        commands::Command,
        commands::Refusal,
        commands::EventKind
    );
    codes!(rings::Operation, rings::Status, rings::Queue, tables::Mtu, packets::RingState);
    codes!(link::LinkCommand, link::Outcome, link::EventCode, link::Presence, link::SecondPort);
    hash
};

const fn number(hash: u32, value: usize) -> u32 {
    (hash ^ value as u32).wrapping_mul(0x0100_0193)
}

const fn text(mut hash: u32, text: &str) -> u32 {
    let mut rest = text.as_bytes();
    while let [byte, later @ ..] = rest {
        (hash, rest) = (number(hash, *byte as usize), later);
    }
    hash
}

const fn layouts(mut hash: u32, mut layouts: &[Layout]) -> u32 {
    while let [layout, later @ ..] = layouts {
        let mut fields = layout.fields;
        while let [field, later @ ..] = fields {
            hash = number(number(text(hash, field.name), field.offset), field.width);
            fields = later;
        }
        (hash, layouts) = (number(text(hash, layout.name), layout.words), later);
    }
    hash
}
