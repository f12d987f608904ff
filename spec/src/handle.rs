//! A region's handle: 128 bits that a peer can be given by any means, and that check themselves.

use crate::record::Record;
use crate::records;
use crate::rings::Key;

/// The unit of a handle's address.
pub const PAGE_SHIFT: usize = 12;

records! {
    /// The fields of a handle.
    HandleFields: 4 words {
        /// The region's first address on the wire, in units of 4 KiB.
        page: u64 = 0..52,
        /// Its key's entropy. In version 1, which has none, its row.
        entropy: u16 = 52..64,
        /// Its length in pages, rounded up.
        pages: u32 = 64..92,
        /// The logarithm of the size of those pages.
        log2_page: u8 = 92..98,
        /// A peer may only READ it.
        read_only: bool = 98..99,
        /// It is mapped through the card's page table.
        paged: bool = 100..101,
        /// It is mapped by an IOMMU.
        iommu: bool = 102..103,
        /// It is a clone of another region, with narrower rights.
        is_clone: bool = 104..105,
        /// This is version 2.
        version_2: bool = 105..106,
        /// Its row.
        region: u16 = 106..118,
        /// CRC-8/MAXIM of the 15 bytes before it.
        crc: u8 = 120..128,
    }
}

/// Why 16 bytes are no use as a handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleError {
    /// The CRC is wrong.
    Damaged,
    /// It has no pages, as when all its bytes are zero.
    Empty,
    /// It is of version 1, which has no entropy and so grants nothing.
    Version1,
}

fn crc(bytes: &[u8; 16]) -> u8 {
    crc::Crc::<u8, crc::NoTable>::new(&crc::CRC_8_MAXIM_DOW).checksum(&bytes[..15])
}

impl HandleFields {
    /// The handle, with its CRC.
    pub fn to_bytes(&self) -> [u8; 16] {
        let mut bytes = self.to_le_bytes();
        bytes[15] = crc(&bytes);
        bytes
    }

    /// Checks and reads a handle of either version.
    pub fn from_bytes(bytes: &[u8; 16]) -> Result<Self, HandleError> {
        let fields = Self::from_le_bytes(bytes);
        match fields {
            _ if fields.crc != crc(bytes) => Err(HandleError::Damaged),
            HandleFields { pages: 0, .. } => Err(HandleError::Empty),
            HandleFields { version_2: false, entropy, .. } => {
                Ok(HandleFields { region: entropy, entropy: 0, ..fields })
            }
            _ => Ok(fields),
        }
    }

    /// The region's remote key.
    pub fn key(&self) -> Result<u32, HandleError> {
        let key = Key { entropy: self.entropy, region: self.region, reserved: 0 };
        self.version_2.then(|| key.to_words()[0]).ok_or(HandleError::Version1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(words: [u64; 2]) -> [u8; 16] {
        let mut bytes = (u128::from(words[1]) << 64 | u128::from(words[0])).to_le_bytes();
        let step = |crc: u8, _| crc >> 1 ^ ((crc & 1) * 0x8c);
        bytes[15] = bytes[..15].iter().fold(0, |crc, byte| (0..8).fold(crc ^ byte, step));
        bytes
    }

    #[test]
    fn the_layout_is_the_documented_one_and_any_flipped_bit_is_caught() {
        let bytes = sealed([0xabc << 52 | 0x12345, 0x567 << 42 | 0xc5 << 34 | 21 << 28 | 9]);
        let fields = HandleFields::from_bytes(&bytes).unwrap();
        assert_eq!(
            (fields.page, fields.pages, fields.log2_page, fields.key()),
            (0x12345, 9, 21, Ok(0x567abc))
        );
        assert!(
            fields.read_only
                && fields.paged
                && fields.is_clone
                && !fields.iommu
                && fields.to_bytes() == bytes
        );
        for bit in 0..128 {
            let flipped = (u128::from_le_bytes(bytes) ^ 1 << bit).to_le_bytes();
            assert_eq!(HandleFields::from_bytes(&flipped), Err(HandleError::Damaged));
        }
    }

    #[test]
    fn zeros_and_version_1_grant_nothing() {
        assert_eq!(HandleFields::from_bytes(&[0; 16]), Err(HandleError::Empty));
        let old = HandleFields::from_bytes(&sealed([7 << 52 | 1, 12 << 28 | 1])).unwrap();
        assert_eq!((old.region, old.key()), (7, Err(HandleError::Version1)));
    }
}
