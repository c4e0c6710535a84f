//! Going on with totals of ints once a changed plan has made their argument a float.
//!
//! A fold of floats has the shape of its fold of ints, which sets [`INTS`] in its first word. Totals that have
//! that bit are converted when they are next used, so a change of plan need not touch any key.

use super::functions::{Fold, INTS, MAX_WORDS, rank, unrank, wide};

impl Fold {
    /// Whether `words` were left by this fold's counterpart for ints.
    #[inline(always)]
    pub(super) fn must_widen(self, words: &[u64]) -> bool {
        words[0] & INTS != 0
            && matches!(
                self,
                Self::FloatSum { .. } | Self::Extreme { float: true, .. } | Self::Edge { float: true, .. }
            )
    }

    #[cold]
    #[inline(never)]
    pub(super) fn widen(self, words: &mut [u64]) {
        let as_float = |int: u64| (int as i64 as f64).to_bits();
        match self {
            Self::FloatSum { .. } => (words[1], words[2]) = ((wide(words) as f64).to_bits(), 0),
            Self::Extreme { least, .. } => {
                words[1] = rank(as_float(unrank(words[1], false, least)), true, least)
            }
            Self::Edge { .. } => words[2] = as_float(words[2]),
            _ => {}
        }
        words[0] &= !INTS;
    }

    /// `words`, or if they must be widened, a widened copy in `scratch`.
    #[inline(always)]
    pub(super) fn widened<'a>(self, words: &'a [u64], scratch: &'a mut [u64; MAX_WORDS]) -> &'a [u64] {
        if !self.must_widen(words) {
            return words;
        }
        let length = self.shape().words;
        scratch[..length].copy_from_slice(&words[..length]);
        self.widen(scratch);
        scratch
    }
}
