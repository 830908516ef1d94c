//! The memory in the plug of an Ethernet cable: a metre of passive copper (SFF-8636).

#[derive(Clone, Copy)]
pub enum Plug {
    /// 40GBASE-CR4.
    QsfpPlus,
    /// 100GBASE-CR4.
    Qsfp28,
}

impl Plug {
    pub const I2C_ADDRESS: u8 = 0x50;

    /// It has only page 0.
    pub fn eeprom(self) -> [u8; 256] {
        let mut bytes = [0; 256];
        // Its kind, twice; its standard; the rate of a lane, which is in a later byte above 25 Gb/s.
        let own: &[_] = match self {
            Self::QsfpPlus => &[(0, 0x0d), (128, 0x0d), (131, 0x08), (140, 103)],
            Self::Qsfp28 => &[
                (0, 0x11),
                (128, 0x11),
                (131, 0x80),
                (192, 0x0b),
                (140, 0xff),
                (222, 103),
            ],
        };
        // One page only; no separable connector; 1 m; copper.
        for &(offset, value) in own
            .iter()
            .chain(&[(2, 0x04), (130, 0x23), (146, 1), (147, 0xa0)])
        {
            bytes[offset] = value;
        }
        for (field, text) in [(148..164, "hcasim"), (168..186, ""), (196..220, "")] {
            bytes[field.clone()].fill(b' ');
            bytes[field][..text.len()].copy_from_slice(text.as_bytes());
        }
        for (start, sum) in [(128, 191), (192, 223)] {
            bytes[sum] =
                (bytes[start..sum].iter()).fold(0, |sum: u8, &byte| sum.wrapping_add(byte));
        }
        bytes
    }
}
