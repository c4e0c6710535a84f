//! Random numbers from one word of state. Their sequence is part of the storage format.

use garua_sketches::{hash, scale};
use serde::{Deserialize, Serialize};

/// SplitMix64.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Generator(u64);

impl Generator {
    /// `window` is any number that tells the key's windows apart.
    pub(crate) fn new(seed: u64, key: &[u8], window: i64) -> Self {
        Self(hash(&window.to_le_bytes(), hash(key, seed)))
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        scale(self.next(), bound)
    }

    /// Above 0, and up to 1.
    pub(crate) fn fraction(&mut self) -> f64 {
        fraction_of(self.next())
    }
}

/// Maps a uniform 64-bit number to one above 0, and up to 1.
pub(crate) fn fraction_of(uniform: u64) -> f64 {
    ((uniform >> 11) + 1) as f64 / (1_u64 << 53) as f64
}
