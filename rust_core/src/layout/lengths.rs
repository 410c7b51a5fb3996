//! Truncation and padding, as `tokenizer.json` writes them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAX_PADDED_LENGTH: usize = 1 << 26;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[doc(hidden)]
pub enum Side {
    Left,
    #[default]
    Right,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[doc(hidden)]
pub enum TruncationStrategy {
    LongestFirst,
    OnlyFirst,
    OnlySecond,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Truncation {
    #[serde(default)]
    pub direction: Side,
    pub max_length: usize,
    pub strategy: TruncationStrategy,
    /// How many tokens each overflow row repeats of the row before.
    pub stride: usize,
}

impl Truncation {
    /// Returns how many tokens each sequence may keep, when `reserved` places go to special tokens.
    pub(super) fn allowances(
        &self,
        first: usize,
        second: Option<usize>,
        reserved: usize,
    ) -> Result<[usize; 2]> {
        let lengths = [first, second.unwrap_or(0)];
        // With less room than the special tokens need, the reference does not truncate at all.
        let Some(room) = self.max_length.checked_sub(reserved).filter(|&room| room < lengths[0] + lengths[1])
        else {
            return Ok(lengths);
        };
        let only = |other: usize| {
            room.checked_sub(other).filter(|&left| left > 0).ok_or_else(|| {
                Error::Input(
                    "Truncation error: the sequence to truncate is too short to meet max_length. Raise it."
                        .into(),
                )
            })
        };
        let allowed = match (self.strategy, second) {
            _ if room == 0 => [0, 0],
            (TruncationStrategy::LongestFirst, None) => [room, 0],
            (TruncationStrategy::LongestFirst, Some(second)) => {
                let shorter = first.min(second).min(room / 2);
                if first > second { [room - shorter, shorter] } else { [shorter, room - shorter] }
            }
            (TruncationStrategy::OnlyFirst, _) => [only(lengths[1])?, lengths[1]],
            (TruncationStrategy::OnlySecond, Some(_)) => [first, only(first)?],
            (TruncationStrategy::OnlySecond, None) => {
                return Err(Error::Input(
                    "Truncation error: only_second needs a pair of texts. Give one.".into(),
                ));
            }
        };
        match (0..2).find(|&at| (1..lengths[at]).contains(&allowed[at]) && self.stride >= allowed[at]) {
            Some(at) => Err(Error::Input(format!(
                "Truncation error: the stride of {} must be under the {} tokens that are kept. Lower it.",
                self.stride, allowed[at]
            ))),
            None => Ok(allowed),
        }
    }

    /// Returns the tokens that are kept, and then those of each overflow row.
    pub(super) fn windows(&self, len: usize, allowed: usize) -> impl Iterator<Item = Range<usize>> {
        let following = move |window: &Range<usize>| {
            let start = window.end.saturating_sub(self.stride);
            (window.end < len).then(|| if allowed == 0 { 0..len } else { start..len.min(start + allowed) })
        };
        std::iter::successors(Some(0..allowed.min(len)), following).map(move |window| match self.direction {
            Side::Left => len - window.end..len - window.start,
            Side::Right => window,
        })
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub enum PaddingLength {
    BatchLongest,
    Fixed(usize),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[doc(hidden)]
pub struct Padding {
    pub strategy: PaddingLength,
    pub direction: Side,
    pub pad_to_multiple_of: Option<usize>,
    pub pad_id: u32,
    pub pad_type_id: u32,
    pub pad_token: String,
}

impl Padding {
    /// Returns the length to pad to, in a batch whose longest row is given.
    pub(super) fn target(&self, longest: usize) -> Result<usize> {
        let length = match self.strategy {
            PaddingLength::BatchLongest => longest,
            PaddingLength::Fixed(length) => length,
        };
        let target = length.checked_next_multiple_of(self.pad_to_multiple_of.unwrap_or(1).max(1));
        target.filter(|&target| target <= MAX_PADDED_LENGTH.max(longest)).ok_or_else(|| {
            Error::Input(format!(
                "Padding is over the limit of {MAX_PADDED_LENGTH} tokens. Set a lower length."
            ))
        })
    }
}
