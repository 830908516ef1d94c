//! The hash functions of receive side scaling. An input is the addresses, and then the ports.

pub const KEY_BYTES: usize = 40;

/// Each bit that is set adds in the 32 bits of the key that start at its place.
#[inline]
pub fn toeplitz(key: &[u8; KEY_BYTES], input: [&[u8]; 2]) -> u32 {
    let (mut hash, mut windows) = (0, key.windows(5).filter_map(<[u8]>::first_chunk));
    for part in input {
        for (&byte, &[a, b, c, d, e]) in part.iter().zip(&mut windows) {
            let window = u64::from_be_bytes([0, 0, 0, a, b, c, d, e]);
            for bit in 0..8 {
                hash ^= (window >> (bit + 1)) * u64::from(byte >> bit & 1);
            }
        }
    }
    (hash & 0xffff_ffff) as u32
}

/// A key made ready for many frames. The hash is linear, so each half of a byte adds a value that is known beforehand.
pub struct Toeplitz([[[u32; 16]; 2]; KEY_BYTES - 4]);

impl Toeplitz {
    pub fn new(key: &[u8; KEY_BYTES]) -> Self {
        Self(std::array::from_fn(|place| {
            let mut rest = [0; KEY_BYTES];
            rest[..KEY_BYTES - place].copy_from_slice(&key[place..]);
            let halves: [u8; 16] = std::array::from_fn(|half| half.to_le_bytes()[0]);
            [4, 0].map(|shift| halves.map(|half| toeplitz(&rest, [&[half << shift], &[]])))
        }))
    }

    #[inline]
    pub fn hash(&self, input: &[u8]) -> u32 {
        (input.iter().zip(&self.0)).fold(0, |hash, (&byte, [high, low])| {
            hash ^ high[usize::from(byte >> 4)] ^ low[usize::from(byte & 15)]
        })
    }
}

/// The real cards' function is not public.
pub fn xor(input: [&[u8]; 2]) -> u8 {
    input
        .into_iter()
        .flatten()
        .fold(0, |hash, byte| hash ^ byte)
}
