//! Finds the MAC address of a connection's next hop, by ARP.

use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
    EthernetRepr, Ipv4Address,
};
use tidewire_spec::commands::Address;
use tidewire_spec::headers::mac_octets;

/// The length of an ARP frame.
pub const REQUEST_BYTES: usize = 42;
/// How long an answer is believed.
const LIFETIME_US: u64 = 30_000_000;

/// The last neighbour asked for, and its answer.
#[derive(Default)]
pub struct Neighbours {
    wanted: u32,
    answer: Option<([u8; 6], u64)>,
}

/// Where a packet for `peer` goes first, if anywhere.
pub fn next_hop(own: &Address, peer: u32) -> Option<u32> {
    let local = (own.ip ^ peer).leading_zeros() >= own.prefix.into();
    Some(if local { peer } else { own.gateway }).filter(|&hop| hop != 0)
}

impl Neighbours {
    /// The MAC address of `ip`, if it has answered lately. From now on, its answers are noted.
    pub fn look_up(&mut self, ip: u32, now_us: u64) -> Option<[u8; 6]> {
        if self.wanted != ip {
            *self = Neighbours { wanted: ip, answer: None };
        }
        self.answer.filter(|&(_, at)| now_us - at < LIFETIME_US).map(|(mac, _)| mac)
    }

    /// Writes a request for the neighbour that was last looked up.
    pub fn ask(&self, own: &Address, frame: &mut [u8]) {
        let source = EthernetAddress(mac_octets(own.mac));
        let mut frame = EthernetFrame::new_unchecked(frame);
        EthernetRepr {
            src_addr: source,
            dst_addr: EthernetAddress::BROADCAST,
            ethertype: EthernetProtocol::Arp,
        }
        .emit(&mut frame);
        ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_hardware_addr: source,
            source_protocol_addr: Ipv4Address::from_bits(own.ip),
            target_hardware_addr: EthernetAddress([0; 6]),
            target_protocol_addr: Ipv4Address::from_bits(self.wanted),
        }
        .emit(&mut ArpPacket::new_unchecked(frame.payload_mut()));
    }

    /// Looks at a frame that has arrived.
    pub fn hear(&mut self, frame: &[u8], now_us: u64) {
        if let Ok(frame) = EthernetFrame::new_checked(frame)
            && frame.ethertype() == EthernetProtocol::Arp
            && let Ok(packet) = ArpPacket::new_checked(frame.payload())
            && let Ok(ArpRepr::EthernetIpv4 {
                source_hardware_addr: mac,
                source_protocol_addr: ip,
                ..
            }) = ArpRepr::parse(&packet)
            && ip.to_bits() == self.wanted
            && mac.is_unicast()
        {
            self.answer = Some((mac.0, now_us));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Address = Address {
        mac: 0x0200_0000_0001,
        prefix: 24,
        ip: 0xc000_0201,
        gateway: 0,
        vlan: 0,
        sends_pause: false,
        congestion_control: true,
    };

    #[test]
    fn other_subnets_go_through_the_gateway() {
        assert_eq!(next_hop(&OWN, 0xc000_02fe), Some(0xc000_02fe));
        assert_eq!(next_hop(&OWN, 0xc000_0302), None);
        assert_eq!(
            next_hop(&Address { gateway: 0xc000_0209, ..OWN }, 0xc000_0302),
            Some(0xc000_0209)
        );
    }

    #[test]
    fn only_the_wanted_neighbour_is_believed_and_not_for_ever() {
        let (mut neighbours, mut frame) = (Neighbours::default(), [0; REQUEST_BYTES]);
        neighbours.ask(&OWN, &mut frame);
        for (wanted, found) in [(OWN.ip + 1, None), (OWN.ip, Some([2, 0, 0, 0, 0, 1]))] {
            assert_eq!(neighbours.look_up(wanted, 0), None);
            (0..=REQUEST_BYTES).for_each(|length| neighbours.hear(&frame[..length], 5));
            assert_eq!(neighbours.look_up(wanted, 6), found);
        }
        assert_eq!(neighbours.look_up(OWN.ip, 5 + LIFETIME_US), None);
    }
}
