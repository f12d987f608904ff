//! What a card does when it has no host. They lie in the firmware's RAM from power-up.

use crate::link::SecondPort;
use crate::tables::Mtu;
use crate::{codes, records};

/// Where the card's [`Address`](crate::commands::Address) lies in the mailbox at power-up. With a
/// MAC address of zero, the card waits for a host instead.
pub const OWN_ADDRESS_AT: usize = 0x240;
/// Where its [`Settings`] lie.
pub const SETTINGS_AT: usize = 0x260;
/// What an [`Offer`] starts with: "TWW1".
pub const OFFER_MAGIC: u32 = u32::from_le_bytes(*b"TWW1");

codes! {
    /// What the card offers its peer.
    Service: 2 bits {
        /// Nothing: it only answers ARP, ping and link management.
        None = 0,
        /// The stream port.
        Stream = 1,
        /// A window on the stream port's RAM.
        BoardWindow = 2,
        /// A window on the memory port, from its address 0.
        BusWindow = 3,
    }
}

records! {
    /// The card's one connection, and its link.
    Settings: 5 words {
        /// What the connection is for.
        service: Service = 0..2,
        /// The path's MTU, when the card connects.
        mtu: Mtu = 4..7,
        /// What the second Ethernet port is for.
        second_port: SecondPort = 8..10,
        /// The PHYs are on the MDIO pins, and the firmware sets them up and watches their links.
        has_mdio: bool = 10..11,
        /// The peer may only READ the window.
        read_only: bool = 11..12,
        /// The port to connect to, or to listen on.
        port: u16 = 16..32,
        /// The address to connect to. With zero, the card listens.
        peer_ip: u32 = 32..64,
        /// The most that it sends on the wire, in kb/s. Zero is no limit.
        kbps: u32 = 64..96,
        /// The window's length. One on the stream port's RAM is cut to that.
        window_bytes: u32 = 96..128,
        /// How often it tries an idle peer, and how long it waits before it connects again.
        keepalive_ms: u16 = 128..144,
        /// It waits 5 µs × 2^this for an ack.
        timeout: u8 = 144..149,
        /// The logarithm of the longest message that the stream port takes. It is cut to its RAM for them.
        log2_message: u8 = 152..157,
    }

    /// A memory window's private data, in its request or its reply.
    Offer: 9 words {
        /// [`OFFER_MAGIC`].
        magic: u32 = 0..32,
        /// The window's length.
        length: u32 = 32..64,
        /// Its first address on the wire.
        address: u64 = 64..128,
        /// The first half of its handle, which is good for this connection only.
        handle_low: u64 = 128..192,
        /// The second half.
        handle_high: u64 = 192..256,
        /// Its remote key, for a peer that does not read handles.
        key: u32 = 256..288,
    }
}

impl Settings {
    /// The defaults of a configuration file.
    pub const DEFAULT: Settings = Settings {
        service: Service::Stream,
        mtu: Mtu::Bytes1024,
        second_port: SecondPort::Off,
        has_mdio: false,
        read_only: false,
        port: 7471,
        peer_ip: 0,
        kbps: 0,
        window_bytes: u32::MAX,
        keepalive_ms: 1000,
        timeout: 14,
        log2_message: 12,
    };
}

/// The bytes in each frame of the counter that a board streams when it has no user logic. Its
/// little-endian 32-bit words count up from zero, across frames, so frame `n` starts with `n` × 256.
pub const COUNTER_FRAME_BYTES: usize = 1024;

/// The firmware's RAM at power-up, from address 0: `address` and `settings` in the mailbox, and then `program`.
pub fn boot_image<'a>(
    address: &crate::commands::Address,
    settings: &Settings,
    program: &'a [u8],
) -> impl Iterator<Item = u8> + use<'a> {
    use crate::commands::{Address, MAILBOX_BYTES};
    use crate::record::Record;

    let mut mailbox = [0; MAILBOX_BYTES];
    mailbox[OWN_ADDRESS_AT..][..Address::BYTES]
        .copy_from_slice(&address.to_le_bytes::<{ Address::BYTES }>());
    mailbox[SETTINGS_AT..][..Settings::BYTES]
        .copy_from_slice(&settings.to_le_bytes::<{ Settings::BYTES }>());
    mailbox.into_iter().chain(program.iter().copied())
}
