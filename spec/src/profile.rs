//! The parameters from which one RTL becomes a small or a fast card.

/// What lies between the core's frame ports and the cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mac {
    /// Our own gigabit MAC: frames at the ports end in their FCS.
    Gigabit,
    /// A vendor's hard MAC, which adds and removes the FCS and flags bad frames.
    Hard,
}

/// The stream port's RAM. Both sizes are powers of two, and the first is no smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamRam {
    /// The ring in which frames wait for their ack.
    pub send_bytes: usize,
    /// The buffers for messages that arrive.
    pub receive_bytes: usize,
    /// It is a 32-bit SDRAM chip on the `sdram_*` ports, not block RAM.
    pub sdram: bool,
}

impl StreamRam {
    /// The 8 MiB chip of the Colorlight boards.
    pub const SDRAM: StreamRam =
        StreamRam { send_bytes: 4 << 20, receive_bytes: 4 << 20, sdram: true };

    /// In block RAM.
    pub const fn block(send_bytes: usize, receive_bytes: usize) -> Self {
        StreamRam { send_bytes, receive_bytes, sdram: false }
    }

    /// All of it, which is the most that a memory window shows.
    pub const fn bytes(&self) -> usize {
        self.send_bytes + self.receive_bytes
    }
}

/// The size and speed of a card. Every count is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The preset's name.
    pub name: &'static str,
    /// The width of the data path in bits: 32 to 512.
    pub width: usize,
    /// The core's clock.
    pub clock_mhz: usize,
    /// The link's rate.
    pub link_mbps: usize,
    /// The kind of MAC.
    pub mac: Mac,
    /// Ethernet ports: 1 or 2. Loopback and the resets of each side come with the second.
    pub ports: usize,
    /// The width of a bus address.
    pub address_bits: usize,
    /// Connections, the firmware's own included. There are as many send and receive rings.
    pub connections: usize,
    /// Completion rings.
    pub completion_rings: usize,
    /// Registered regions.
    pub regions: usize,
    /// Flows in each direction: 32 with `packets`, else none.
    pub flows: usize,
    /// Lanes: 1 or 8.
    pub lanes: usize,
    /// It has header templates, receive contexts and a status page.
    pub packets: bool,
    /// The firmware's RAM. It need not be a power of two.
    pub firmware_bytes: usize,
    /// Payload that waits for the wire.
    pub send_buffer_bytes: usize,
    /// Frames that wait for memory.
    pub receive_buffer_bytes: usize,
    /// Memory accesses that each stage of the pipeline keeps in flight.
    pub in_flight: usize,
    /// Requests that await their acks, over all connections, beyond the one that each may always have.
    pub request_pool: usize,
    /// Incoming READs that wait for their turn, over all connections.
    pub read_pool: usize,
    /// The stream port's RAM.
    pub stream: StreamRam,
}

impl Profile {
    /// `small`: no host, on an ECP5 25F.
    pub const SMALL: Profile = Profile {
        name: "small",
        ports: 1,
        address_bits: 32,
        connections: 4,
        completion_rings: 4,
        regions: 16,
        flows: 0,
        lanes: 1,
        packets: false,
        firmware_bytes: 72 << 10,
        receive_buffer_bytes: 8 << 10,
        request_pool: 16,
        read_pool: 16,
        ..Profile::GIGABIT
    };

    /// `1g`: everything, on an ECP5 45F or 85F, or a Zynq.
    pub const GIGABIT: Profile = Profile {
        name: "1g",
        width: 32,
        clock_mhz: 50,
        link_mbps: 1_000,
        mac: Mac::Gigabit,
        ports: 2,
        address_bits: 40,
        connections: 64,
        completion_rings: 64,
        regions: 256,
        flows: 32,
        lanes: 8,
        packets: true,
        firmware_bytes: 88 << 10,
        send_buffer_bytes: 8 << 10,
        receive_buffer_bytes: 16 << 10,
        in_flight: 2,
        request_pool: 256,
        read_pool: 64,
        stream: StreamRam::block(16 << 10, 4 << 10),
    };

    /// `100g`: for a large FPGA, beside its hard MAC.
    pub const HUNDRED_GIGABIT: Profile = Profile {
        name: "100g",
        width: 512,
        clock_mhz: 250,
        link_mbps: 100_000,
        mac: Mac::Hard,
        ports: 2,
        address_bits: 64,
        connections: 4096,
        completion_rings: 1024,
        regions: 4096,
        flows: 32,
        lanes: 8,
        packets: true,
        firmware_bytes: 312 << 10,
        send_buffer_bytes: 32 << 10,
        receive_buffer_bytes: 128 << 10,
        in_flight: 128,
        request_pool: 8192,
        read_pool: 4096,
        stream: StreamRam::block(256 << 10, 64 << 10),
    };

    /// The presets.
    pub const ALL: [Profile; 3] = [Profile::SMALL, Profile::GIGABIT, Profile::HUNDRED_GIGABIT];

    /// The bytes in one beat of the data path.
    pub const fn beat_bytes(&self) -> usize {
        self.width / 8
    }

    /// The bytes of FCS that frames have at the core's ports.
    pub const fn fcs_bytes(&self) -> usize {
        if matches!(self.mac, Mac::Gigabit) { crate::headers::CRC_BYTES } else { 0 }
    }

    /// Whether packets come slowly enough for per-packet state to be read over several cycles.
    pub const fn is_narrow(&self) -> bool {
        self.width <= 32
    }

    /// How much per-packet state is read in a cycle: one block RAM's width, or all of it.
    pub const fn table_word_bits(&self) -> usize {
        if self.is_narrow() { 36 } else { usize::MAX }
    }

    /// `narrow` or `wide`, whichever suits the data path.
    pub const fn by_width(&self, narrow: usize, wide: usize) -> usize {
        if self.is_narrow() { narrow } else { wide }
    }

    /// The width of a connection's, send ring's or receive ring's index.
    pub const fn connection_bits(&self) -> usize {
        self.connections.ilog2() as usize
    }

    /// The width of a lane's number.
    pub const fn lane_bits(&self) -> usize {
        self.lanes.ilog2() as usize
    }

    /// The bits that the link moves in a cycle.
    pub const fn wire_bits(&self) -> usize {
        self.link_mbps.div_ceil(self.clock_mhz)
    }

    /// The width of a region's index.
    pub const fn region_bits(&self) -> usize {
        self.regions.ilog2() as usize
    }
}
