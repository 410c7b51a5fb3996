//! A worker's output: IDs in order, with a gap for each word that the cache did not answer at once.

use super::cache::{Cache, Value};
use super::misses::Misses;
use crate::TokenId;

#[derive(Default)]
pub struct Output {
    /// The IDs that are not settled yet. The buffer may be written past `len`, so that a word's IDs are one
    /// copy of a fixed size.
    open: Vec<TokenId>,
    len: usize,
    /// For each gap, its one place in `open` and what will fill it.
    gaps: Vec<(usize, Value)>,
    open_row_ends: Vec<usize>,
    settled: Vec<TokenId>,
    row_ends: Vec<usize>,
}

impl Output {
    pub fn clear(&mut self) {
        self.len = 0;
        self.gaps.clear();
        self.open_row_ends.clear();
        self.settled.clear();
        self.row_ends.clear();
    }

    /// Returns the place of the next ID.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.open.capacity().max(self.settled.capacity())
    }

    /// Returns room for at least `count` IDs after the end. `advance` takes in those that were filled.
    #[inline(always)]
    pub fn room(&mut self, count: usize) -> &mut [TokenId] {
        if self.open.len() < self.len + count {
            self.open.resize(self.len + count + 1024, 0);
        }
        &mut self.open[self.len..]
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.len += count;
    }

    #[inline(always)]
    pub fn extend(&mut self, ids: &[TokenId]) {
        if !ids.is_empty() {
            self.room(ids.len())[..ids.len()].copy_from_slice(ids);
            self.advance(ids.len());
        }
    }

    #[inline(always)]
    pub fn leave_gap(&mut self, place: usize, value: Value) {
        self.gaps.push((place, value));
    }

    pub fn end_row(&mut self) {
        self.open_row_ends.push(self.len);
    }

    /// Fills the gaps, and moves all that is open to the settled IDs.
    pub fn settle(&mut self, cache: &Cache, misses: &Misses) {
        let mut row_ends = self.open_row_ends.drain(..).peekable();
        let mut done = 0;
        let gaps = self.gaps.iter().map(|(place, value)| (*place, cache.ids(value, misses)));
        for (end, ids) in gaps.chain([(self.len, &[][..])]) {
            if let [id] = *ids {
                self.open[end] = id;
                continue;
            }
            while let Some(row_end) = row_ends.next_if(|&row_end| row_end <= end) {
                self.row_ends.push(self.settled.len() + row_end - done);
            }
            self.settled.extend_from_slice(&self.open[done..end]);
            self.settled.extend_from_slice(ids);
            done = end + 1;
        }
        self.gaps.clear();
        self.len = 0;
    }

    /// Returns the settled IDs, to which more may be appended while nothing is open.
    pub fn settled_ids(&mut self) -> &mut Vec<TokenId> {
        &mut self.settled
    }

    pub fn settled(&self) -> (&[TokenId], &[usize]) {
        (&self.settled, &self.row_ends)
    }
}
