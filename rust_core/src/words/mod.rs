//! Cutting text into words without a regex engine.

mod blocks;
mod hyphenated;
mod joints;
mod known;
#[cfg(test)]
mod tests;

use fearless_simd::{Level, dispatch};
pub use joints::Joints;
pub use known::KnownPattern;

/// Text is followed by this many zeros, so that wide loads need no special case at its end.
pub const PADDING: usize = 80;
/// Words are cut and looked up in groups of about this many, which stay in the first-level cache.
pub const GROUP: usize = 192;
/// Where each word of a group ends. The last block of a group may add 64 more.
pub type Ends = [u32; GROUP + 64];

pub enum Cutter {
    /// The whole text is one word.
    None,
    Pattern(KnownPattern, Level),
    Joints(Joints),
}

impl Cutter {
    /// Cuts one group of words, from the start of a word on, and gives their number.
    #[inline]
    pub fn cut(&self, padded: &[u8], from: usize, ends: &mut Ends) -> usize {
        match self {
            Self::None => {
                ends[0] = (padded.len() - PADDING) as u32;
                1
            }
            Self::Pattern(pattern, level) => {
                dispatch!(*level, simd => blocks::cut(simd, *pattern, padded, from, ends))
            }
            Self::Joints(joints) => joints.cut(padded, from, ends),
        }
    }

    /// Returns whether a text may be cut between these characters and its halves encoded apart, whatever they
    /// hold.
    pub fn always_cuts(&self, before: char, after: char) -> bool {
        match self {
            Self::None => false,
            Self::Pattern(pattern, _) => pattern.always_cuts(before, after),
            Self::Joints(joints) => joints.always_cuts(before, after),
        }
    }
}
