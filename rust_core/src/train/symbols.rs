//! The distinct words end to end, one cell for each byte, in which tokens are merged in place.
//!
//! A token's ID stands in its first cell and in its last, so both neighbours are one read away, however
//! long the word is. A cell also holds its word's weight, so that nothing else has to be fetched.

use bytemuck::{Pod, Zeroable};

use super::word_table::WordTable;
use crate::model::MAX_IDS;
use crate::pages::Pages;
use crate::{Error, Result, TokenId};

/// A weight is one digit of a word's count, in this many bits, and that digit's place, in two more.
/// A word is laid out once for each digit that is not zero, and nearly all words have just one.
const DIGIT_BITS: u32 = 9;
const WEIGHT_BITS: u32 = DIGIT_BITS + 2;
const LARGEST_DIGIT: u64 = (1 << DIGIT_BITS) - 1;
/// The ID that stands between words, and at both ends.
pub const GAP: TokenId = u32::MAX >> WEIGHT_BITS;
const _: () = assert!(MAX_IDS <= GAP as usize);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Cell(u32);

impl Cell {
    #[inline(always)]
    pub fn id(self) -> TokenId {
        self.0 >> WEIGHT_BITS
    }

    #[inline(always)]
    pub fn weight(self) -> u64 {
        (u64::from(self.0) & LARGEST_DIGIT) << ((self.0 >> DIGIT_BITS & 3) * DIGIT_BITS)
    }

    #[inline(always)]
    pub fn with_id(self, id: TokenId) -> Self {
        Self(id << WEIGHT_BITS | self.0 & ((1 << WEIGHT_BITS) - 1))
    }
}

/// Returns cells whose weights add up to `count`.
fn weights(mut count: u64) -> impl Iterator<Item = Cell> {
    std::iter::from_fn(move || {
        let place = (count.checked_ilog2()? / DIGIT_BITS).min(3);
        let cell = Cell(place << DIGIT_BITS | (count >> (place * DIGIT_BITS)).min(LARGEST_DIGIT) as u32);
        count -= cell.weight();
        Some(cell)
    })
}

/// Returns the cells, and how many bytes of text they stand for. A word of one byte has no pair, and is left
/// out.
pub fn lay_out(words: WordTable) -> Result<(Pages<Cell>, u64)> {
    let (mut len, mut text_bytes) = (1, 0);
    words.for_each(|word, count| {
        if word.len() > 1 {
            len += (word.len() + 1) * weights(count).count();
            text_bytes += word.len() as u64 * count;
        }
    });
    if u32::try_from(len).is_err() {
        let problem =
            "The distinct words of the corpus are over the limit of 4 GiB. Train on a sample of it.";
        return Err(Error::Input(problem.into()));
    }
    let mut storage = Pages::zeroed(len);
    let (cells, gap, mut at) = (&mut *storage, Cell(0).with_id(GAP), 1);
    cells[0] = gap;
    words.for_each(|word, count| {
        for weight in weights(count).filter(|_| word.len() > 1) {
            let end = at + word.len();
            cells[at..end].iter_mut().zip(word).for_each(|(cell, &byte)| *cell = weight.with_id(byte.into()));
            cells[end] = gap;
            at = end + 1;
        }
    });
    Ok((storage, text_bytes))
}

#[test]
fn weights_add_up_to_any_count() {
    for count in
        [1, 511, 512, 513, 262_143, 262_144, (1 << 32) + 7, (1 << 36) - 1, 1 << 36, (1 << 42) + 12_345]
    {
        assert_eq!(weights(count).map(|cell| cell.with_id(GAP).weight()).sum::<u64>(), count);
    }
}
