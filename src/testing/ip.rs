//! IP packets, with checksums from a plain reading of RFC 1071.

use super::region::pattern;

pub fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let words = parts
        .concat()
        .chunks(2)
        .map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0)))
        .sum::<u32>();
    (!u16::try_from((words - 1) % 0xffff + 1).unwrap()).to_be_bytes()
}

pub fn be16(value: usize) -> [u8; 2] {
    u16::try_from(value).unwrap().to_be_bytes()
}

pub fn tcp(sequence: u32, flags: u8, data: &[u8]) -> (u8, usize, Vec<u8>) {
    (
        6,
        16,
        [
            &[0, 1, 0, 2],
            &sequence.to_be_bytes()[..],
            &[0, 0, 0, 9, 0x50, flags, 1, 0, 0, 0, 0, 0],
            data,
        ]
        .concat(),
    )
}

pub fn udp(data: &[u8]) -> (u8, usize, Vec<u8>) {
    (
        17,
        6,
        [&[0, 1, 0, 2], &be16(8 + data.len())[..], &[0, 0], data].concat(),
    )
}

/// An IPoIB frame, with right checksums or with none.
pub fn frame(
    v4: bool,
    id: u8,
    (protocol, at, mut l4): (u8, usize, Vec<u8>),
    summed: bool,
) -> Vec<u8> {
    let addresses = pattern(4, if v4 { 8 } else { 32 });
    let mut ip = match v4 {
        true => [
            &[0x45, 0],
            &be16(20 + l4.len())[..],
            &[0, id, 0x40, 0, 64, protocol, 0, 0],
            &addresses,
        ]
        .concat(),
        false => [
            &[0x60, 0, 0, 0],
            &be16(l4.len())[..],
            &[protocol, 64],
            &addresses,
        ]
        .concat(),
    };
    if summed {
        let sum = checksum(&[&addresses, &[0, protocol], &be16(l4.len()), &l4]);
        l4[at..at + 2].copy_from_slice(&sum);
    }
    if summed && v4 {
        let sum = checksum(&[&ip]);
        ip[10..12].copy_from_slice(&sum);
    }
    [
        if v4 {
            &[8, 0, 0, 0]
        } else {
            &[0x86, 0xdd, 0, 0]
        },
        &ip[..],
        &l4,
    ]
    .concat()
}
