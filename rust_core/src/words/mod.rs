//! Cutting text into words without a regex engine.

mod blocks;
mod derived;
mod hyphenated;
mod joints;
mod known;
#[cfg(test)]
mod tests;

use std::ops::Range;

use derived::Derived;
pub use derived::Marks;
use fearless_simd::{Level, dispatch};
pub use joints::Joints;
pub use known::KnownPattern;

use crate::pipeline::{Behavior, Pattern, Split, Step};

/// Text is followed by this many zeros, so that wide loads need no special case at its end.
pub const PADDING: usize = 80;
/// Words are cut and looked up in groups of about this many, which stay in the first-level cache.
pub const GROUP: usize = 192;
/// The last block of a group may add 64 more.
pub const MOST_IN_GROUP: usize = GROUP + 64;
/// Where each word of a group ends.
pub type Ends = [u32; MOST_IN_GROUP];
/// The most splits that become one cutter. It bounds the time to load.
const MOST_SPLITS: usize = 8;

pub enum Cutter {
    /// The whole text is one word.
    None,
    Pattern(KnownPattern, Level),
    Derived(Box<Derived>),
    Joints(Joints),
}

impl Cutter {
    /// Returns the cutter that makes the most of the splits at the end of these steps, and the steps before.
    pub fn of_last_splits(steps: &[Step]) -> (&[Step], Self) {
        let mut splits: Vec<&Split> = steps
            .iter()
            .rev()
            .map_while(|step| if let Step::Split(split) = step { Some(split) } else { None })
            .take(MOST_SPLITS)
            .collect();
        splits.reverse();
        let taking = |taken: &[&Split]| {
            let cutter = match taken {
                [Split { pattern: Pattern::Known(known), behavior, invert }]
                    if matches!((behavior, invert), (Behavior::Isolated, _) | (Behavior::Removed, true)) =>
                {
                    Self::Pattern(*known, Level::new())
                }
                _ => Self::Derived(Box::new(Derived::new(taken)?)),
            };
            Some((&steps[..steps.len() - taken.len()], cutter))
        };
        (0..splits.len()).find_map(|first| taking(&splits[first..])).unwrap_or((steps, Self::None))
    }

    /// Does the work that `cut` needs done once for a whole text.
    #[inline]
    pub fn mark(&self, padded: &[u8], marks: &mut Marks) {
        if let Self::Derived(derived) = self {
            derived.mark(padded, marks);
        }
    }

    /// Cuts one group of words, from the start of a word on, and gives their number.
    #[inline]
    pub fn cut(&self, padded: &[u8], marks: &Marks, from: usize, ends: &mut Ends) -> usize {
        match self {
            Self::None => {
                ends[0] = (padded.len() - PADDING) as u32;
                1
            }
            Self::Pattern(pattern, level) => {
                dispatch!(*level, simd => blocks::cut(simd, *pattern, padded, from, ends))
            }
            Self::Derived(derived) => derived.cut(marks, from, ends),
            Self::Joints(joints) => joints.cut(padded, from, ends),
        }
    }

    /// Returns the range of each word of a text.
    pub fn words(&self, text: &str) -> Vec<Range<usize>> {
        let padded = [text.as_bytes(), &[0; PADDING]].concat();
        let (mut words, mut marks, mut ends, mut start) = (Vec::new(), Marks::default(), [0; _], 0);
        self.mark(&padded, &mut marks);
        while start < text.len() {
            let count = self.cut(&padded, &marks, start, &mut ends);
            words.extend(
                ends[..count].iter().map(|&end| std::mem::replace(&mut start, end as usize)..end as usize),
            );
        }
        words
    }

    /// Returns whether a text may be cut between these characters and its halves encoded apart, whatever they
    /// hold.
    pub fn always_cuts(&self, before: char, after: char) -> bool {
        match self {
            Self::None => false,
            Self::Pattern(pattern, _) => pattern.always_cuts(before, after),
            Self::Derived(derived) => derived.always_cuts(before, after),
            Self::Joints(joints) => joints.always_cuts(before, after),
        }
    }
}
