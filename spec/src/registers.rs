//! The card's registers, as the host and the firmware see them. All are 32 bits wide.

use volatile_register::{RO, RW, WO};

use crate::records;

/// What [`HostRegister::Id`] holds: "TIDE".
pub const ID: u32 = 0x5449_4445;
/// The width of a byte address on the host's register port.
pub const HOST_ADDRESS_BITS: usize = 16;
/// Where the counters lie on that port, a word each. They are read-only.
pub const HOST_COUNTERS: usize = 0x100;
/// Where the start of the firmware's RAM, which holds the mailbox, lies on that port.
pub const HOST_MAILBOX: usize = 0x800;
/// Where the end of the firmware's RAM, which holds the event ring and the neighbour map, can be read.
pub const HOST_WINDOW: usize = 0x8000;
/// How much of it.
pub const WINDOW_BYTES: usize = 0x8000;

/// Where the firmware starts after reset: after the mailbox.
pub const RESET_VECTOR: usize = crate::commands::MAILBOX_BYTES;
/// Where the firmware sees its [`FirmwareBlock`].
pub const FIRMWARE_REGISTERS: usize = 1 << 28;
/// Where the firmware sees the tables. They are write-only.
pub const FIRMWARE_TABLES: usize = 1 << 29;
/// The logarithm of the distance between two tables.
pub const TABLE_SHIFT: usize = 20;
/// The UART's rate. It sends eight data bits, no parity and one stop bit.
pub const UART_BAUD: usize = 1_000_000;

/// Link management's group address. Its low three bytes may be anything: all such frames are heard on
/// the standby port too, and raise [`Events::heard_main`] or [`Events::heard_second`].
pub const LINK_GROUP: u64 = 0x0354_5700_0000;
/// Frames to these two of those addresses leave by the main port only and by the second port only,
/// whichever is active. A switch learns from their source, so on standby that should not be the card's.
pub const PORT_GROUPS: [u64; 2] = [LINK_GROUP | 1 << 16, LINK_GROUP | 2 << 16];

/// Declares consecutive registers: their numbers, and a block of `volatile-register` cells.
macro_rules! registers {
    ($(
        $(#[doc = $doc:literal])*
        $code:ident, $block:ident {
            $($(#[doc = $register_doc:literal])* $number:literal $variant:ident $field:ident: $access:ident,)*
        }
    )*) => {$(
        crate::codes! {
            $(#[doc = $doc])*
            $code: 5 bits { $($(#[doc = $register_doc])* $variant = $number,)* }
        }

        impl $code {
            /// Its distance in bytes from the start of the block.
            pub const fn offset(self) -> usize {
                4 * self as usize
            }
        }

        $(#[doc = $doc])*
        #[repr(C)]
        pub struct $block {
            $($(#[doc = $register_doc])* pub $field: $access<u32>,)*
        }

        $(const _: () = assert!(core::mem::offset_of!($block, $field) == $code::$variant.offset());)*
    )*};
}

registers! {
    /// The host's registers, from address 0 of the AXI4-Lite port.
    HostRegister, HostBlock {
        /// [`ID`].
        0 Id id: RO,
        /// [`LAYOUT_HASH`](crate::LAYOUT_HASH).
        1 Layout layout: RO,
        /// [`Sizes`].
        2 Sizes sizes: RO,
        /// [`Health`].
        3 Health health: RO,
        /// A `Doorbell` for a send ring. Ring 0 of each kind is the firmware's, and out of reach.
        4 SendDoorbell send_doorbell: WO,
        /// A `Doorbell` for a receive ring.
        5 ReceiveDoorbell receive_doorbell: WO,
        /// A `Doorbell` for a completion ring.
        6 CompletionDoorbell completion_doorbell: WO,
        /// [`Interrupts`] that are pending. Writing a one clears that bit.
        7 Interrupts interrupts: RW,
        /// [`Interrupts`] that raise the interrupt line.
        8 InterruptEnable interrupt_enable: RW,
        /// Starts a `Command`, whose arguments are in the mailbox. It reads zero once that is done.
        9 Command command: RW,
        /// [`Moderation`].
        10 Moderation moderation: WO,
        /// [`Ports`].
        11 Ports ports: RO,
        /// The ticket of whoever has link management's mailbox, or zero. A write changes it only from zero
        /// or to zero, and every write wakes the firmware.
        12 Manage manage: RW,
    }

    /// The firmware's registers.
    FirmwareRegister, FirmwareBlock {
        /// [`Sizes`].
        0 Sizes sizes: RO,
        /// A number that differs at each boot.
        1 Seed seed: RO,
        /// The time in microseconds. It wraps.
        2 Now now: RO,
        /// Raises [`Events::alarm`] once, when that time has come.
        3 Alarm alarm: WO,
        /// A `Doorbell` for a send ring.
        4 SendDoorbell send_doorbell: WO,
        /// A `Doorbell` for a receive ring.
        5 ReceiveDoorbell receive_doorbell: WO,
        /// A `Doorbell` for a completion ring.
        6 CompletionDoorbell completion_doorbell: WO,
        /// [`Events`] that are pending; any of them ends a `wfi`. Writing a one clears that bit.
        7 Events events: RW,
        /// [`Pins`].
        8 Pins pins: RW,
        /// The host's `Command`, or zero. Any write ends it.
        9 Command command: RW,
        /// The low 32 bits of the card's MAC address.
        10 MacLow mac_low: WO,
        /// The high 16 bits of the card's MAC address.
        11 MacHigh mac_high: WO,
        /// The card's IPv4 address.
        12 Ip ip: WO,
        /// Sends the close token for a connection. It reads one until the token has come through.
        13 Close close: RW,
        /// Any write starts a DMA fence. It reads one until every earlier access is over.
        14 Fence fence: RW,
        /// [`Uart`]. A write sends a byte, unless the transmitter is busy.
        15 Uart uart: RW,
        /// [`Port`].
        16 Port port: WO,
        /// A [`Notice`] of a connection that has had a congestion notification. Any write takes it.
        17 Congested congested: RW,
        /// A [`Notice`] of a completion ring that has overrun, or is a halted ring's head. Any write takes it.
        18 Overrun overrun: RW,
        /// Any write raises [`Interrupts::event`].
        19 WakeHost wake_host: WO,
        /// The link's rate in Mb/s.
        20 LinkMbps link_mbps: RO,
        /// While it is one, no connection but the firmware's moves payload. [`Events::fatal`] sets it.
        21 Frozen frozen: RW,
        /// The first word for `Publish`.
        22 PublishLow publish_low: WO,
        /// The second.
        23 PublishHigh publish_high: WO,
        /// Writes those two words to a [`Place`]. It reads one until memory has replied.
        24 Publish publish: RW,
        /// [`Ports`]. A card with one port ignores writes.
        25 Ports ports: RW,
    }
}

records! {
    /// The card's profile. Counts are logarithms.
    Sizes: 1 words {
        /// Connections, and receive rings.
        connections: u8 = 0..4,
        /// Completion rings.
        completion_rings: u8 = 4..8,
        /// Regions.
        regions: u8 = 8..12,
        /// Bytes in a beat of the data path.
        beat_bytes: u8 = 12..16,
        /// The width of a bus address, as a plain number.
        address_bits: u8 = 16..23,
        /// It has lanes and the packet service.
        packets: bool = 23..24,
        /// The firmware's RAM in units of 4 KiB, as a plain number.
        firmware_pages: u8 = 24..32,
    }

    /// The state of the card.
    Health: 1 words {
        /// A port in use has a link, or the card is in loopback.
        link_up: bool = 0..1,
        /// The firmware has stopped at a panic or an illegal instruction.
        crashed: bool = 1..2,
    }

    /// Why the card interrupts the host.
    Interrupts: 1 words {
        /// An armed completion ring has a new completion.
        completion: bool = 0..1,
        /// A command is done.
        command: bool = 1..2,
        /// The firmware has an event for the host.
        event: bool = 2..3,
    }

    /// Holds a completion interrupt back, so that it reports more. If either is zero, it does not.
    Moderation: 1 words {
        /// At most so many microseconds.
        delay_us: u16 = 0..12,
        /// Or until so many more completions have been written.
        count: u16 = 16..28,
    }

    /// How the card uses its Ethernet port.
    Port: 1 words {
        /// Its VLAN, or zero. RoCE frames get this tag, and frames of other VLANs are dropped.
        vlan: u16 = 0..12,
        /// It sends pause frames when its receive buffer fills.
        sends_pause: bool = 12..13,
        /// Several lanes are in use, so it keeps no more packets on their way to the wire than it must.
        shares: bool = 13..14,
        /// With any of these set, its pause frames stop only those lanes.
        paused_lanes: u8 = 16..24,
    }

    /// Where frames go, between the core and the two ports. Changes take effect between frames.
    Ports: 1 words {
        /// The second port is active and the main one is on standby, not the other way round.
        second_active: bool = 0..1,
        /// Frames to the card's own MAC address are heard on the standby port too, so that the two ends
        /// of a pair of cables need not change over together.
        hears_standby: bool = 1..2,
        /// No port is on standby: the card's frames leave by both, and it hears both.
        bypass: bool = 2..3,
        /// With `bypass`, group frames and those for other nodes pass to the other port.
        /// The card clears this whenever it raises [`Events::looped`].
        forwards: bool = 3..4,
        /// The card hears its own frames and no others, and nothing leaves.
        loopback: bool = 4..5,
        /// The card's own frames are dropped, and it forgets the pauses that it has heard.
        send_reset: bool = 5..6,
        /// Frames for the card are dropped, and it ends any pause that it has asked for.
        receive_reset: bool = 6..7,
        /// Read-only: the card has a second port.
        has_second: bool = 8..9,
        /// Read-only: the main port has a link.
        main_up: bool = 9..10,
        /// Read-only: the second port has a link.
        second_up: bool = 10..11,
    }

    /// Eight bytes of a region for rings.
    Place: 1 words {
        /// Their offset, in units of eight bytes.
        pair: u8 = 0..5,
        /// The region's row.
        region: u16 = 16..28,
    }

    /// Names an object to which something has happened, once or more.
    Notice: 1 words {
        /// Its row.
        row: u16 = 0..12,
        /// Without this, there is none.
        valid: bool = 12..13,
    }

    /// Why the firmware wakes.
    Events: 1 words {
        /// Completion ring 0 was armed, and has a new completion.
        completion: bool = 0..1,
        /// The host has started a command, or written to [`HostRegister::Manage`].
        command: bool = 1..2,
        /// The alarm's time has come.
        alarm: bool = 2..3,
        /// Either port's link, or [`Pins::link_up`], has come up or gone down.
        link: bool = 3..4,
        /// The UART has finished sending a byte.
        uart_sent: bool = 4..5,
        /// The UART has received a byte.
        uart_received: bool = 5..6,
        /// A notice has appeared.
        notice: bool = 6..7,
        /// Memory has refused a completion, and the card has frozen.
        fatal: bool = 7..8,
        /// A frame from the card's own MAC address has arrived on a port. It is never forwarded.
        looped: bool = 8..9,
        /// A frame to [`LINK_GROUP`] has begun to arrive on the main port. Its FCS may yet be bad.
        heard_main: bool = 9..10,
        /// The same for the second port.
        heard_second: bool = 10..11,
    }

    /// The pins that firmware works.
    Pins: 1 words {
        /// Holds the PHY in reset.
        phy_reset: bool = 0..1,
        /// Lights the LED.
        led: bool = 1..2,
        /// Read-only: as [`Health::link_up`].
        link_up: bool = 2..3,
    }

    /// The UART.
    Uart: 1 words {
        /// The byte to send, or the byte last received.
        data: u8 = 0..8,
        /// Read-only: the transmitter is busy.
        busy: bool = 8..9,
    }
}
