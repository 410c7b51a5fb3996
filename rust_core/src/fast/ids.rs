//! A list of IDs that may be written past its end, so that a word's IDs are one fixed-size copy.

use crate::TokenId;

#[derive(Default)]
pub struct Ids {
    storage: Vec<TokenId>,
    len: usize,
}

impl Ids {
    pub fn as_slice(&self) -> &[TokenId] {
        &self.storage[..self.len]
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    pub fn capacity(&self) -> usize {
        self.storage.len()
    }

    /// At least `count` places after the end. `advance` takes in those that were filled.
    #[inline(always)]
    pub fn room(&mut self, count: usize) -> &mut [TokenId] {
        if self.storage.len() < self.len + count {
            self.storage.resize(self.len + count + 1024, 0);
        }
        &mut self.storage[self.len..]
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.len += count;
    }

    #[inline(always)]
    pub fn extend(&mut self, ids: impl ExactSizeIterator<Item = TokenId>) {
        let count = ids.len();
        self.room(count).iter_mut().zip(ids).for_each(|(place, id)| *place = id);
        self.advance(count);
    }
}
