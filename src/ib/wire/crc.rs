//! The invariant and variant CRCs (7.8, A16.3.2, A17.3.3).

use crc::{Algorithm, Crc, Table};

/// The headers before the BTH that the ICRC covers.
#[derive(Clone, Copy)]
pub enum Network<'a> {
    Lrh(&'a [u8]),
    Grh(&'a [u8]),
    /// Each with its UDP header.
    Ipv4(&'a [u8]),
    Ipv6(&'a [u8]),
}

/// The ICRC, given the bytes from the BTH up to it. What may change on the way counts as ones.
pub fn invariant(network: Network<'_>, transport: &[u8]) -> [u8; 4] {
    // Offsets, and their variant bits.
    const VL: &[(usize, u8)] = &[(0, 0xf0)];
    const CLASS_LABEL_HOPS: &[(usize, u8)] = &[(0, 0x0f), (1, !0), (2, !0), (3, !0), (7, !0)];
    const TOS_TTL_CHECKSUM: &[(usize, u8)] = &[(1, !0), (8, !0), (10, !0), (11, !0)];
    const CONGESTION: &[(usize, u8)] = &[(4, !0)];

    let mut crc = crc32fast::Hasher::new();
    let mut add = |header: &[u8], variant: &[(usize, u8)]| {
        let mut masked = [0; 48];
        masked[..header.len()].copy_from_slice(header);
        variant.iter().for_each(|&(at, bits)| masked[at] |= bits);
        crc.update(&masked[..header.len()]);
    };
    // A router replaces the whole LRH, and RoCE has none.
    let no_lrh = [0xff; 8];
    match network {
        Network::Lrh(lrh) => add(lrh, VL),
        Network::Grh(grh) => {
            add(&no_lrh, &[]);
            add(grh, CLASS_LABEL_HOPS);
        }
        Network::Ipv4(headers) | Network::Ipv6(headers) => {
            let is_ipv4 = matches!(network, Network::Ipv4(_));
            add(&no_lrh, &[]);
            add(
                &headers[..headers.len() - 2],
                if is_ipv4 {
                    TOS_TTL_CHECKSUM
                } else {
                    CLASS_LABEL_HOPS
                },
            );
            // The UDP checksum.
            add(&[0xff; 2], &[]);
        }
    }
    let (bth, rest) = transport.split_at(transport.len().min(12));
    add(bth, CONGESTION);
    crc.update(rest);
    crc.finalize().to_le_bytes()
}

/// The VCRC, given the bytes from the LRH up to it.
pub fn variant(packet: &[u8]) -> [u8; 2] {
    static VCRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
        width: 16,
        poly: 0x100b,
        init: 0xffff,
        refin: true,
        refout: true,
        xorout: 0xffff,
        check: 0x0a3d,
        residue: 0x556f,
    });
    VCRC.checksum(packet).to_le_bytes()
}
