//! A worker's output: IDs in order, with a gap for each word that is still to be merged.

use std::ops::Range;

use crate::TokenId;

/// What will take one place in the output.
pub enum Gap {
    /// The IDs of the missed word with this number.
    Miss(usize),
    /// These of `Output::fillings`.
    Known(Range<usize>),
}

#[derive(Default)]
pub struct Output {
    /// The IDs that are not settled yet. The buffer may be written past `len`, so that a word's IDs are one
    /// copy of a fixed size.
    open: Vec<TokenId>,
    len: usize,
    /// For each gap, its one place in `open` and what will fill it.
    gaps: Vec<(usize, Gap)>,
    fillings: Vec<TokenId>,
    open_row_ends: Vec<usize>,
    settled: Vec<TokenId>,
    row_ends: Vec<usize>,
}

impl Output {
    pub fn clear(&mut self) {
        self.len = 0;
        self.gaps.clear();
        self.fillings.clear();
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
    pub fn leave_gap(&mut self, place: usize, gap: Gap) {
        self.gaps.push((place, gap));
    }

    /// Puts a word's IDs in the one place that was left for them.
    #[inline(always)]
    pub fn fill(&mut self, place: usize, ids: &[TokenId]) {
        if let [id] = *ids {
            self.open[place] = id;
        } else {
            self.leave_gap(place, Gap::Known(self.fillings.len()..self.fillings.len() + ids.len()));
            self.fillings.extend_from_slice(ids);
        }
    }

    pub fn end_row(&mut self) {
        self.open_row_ends.push(self.len);
    }

    /// Fills the gaps, and moves all that is open to the settled IDs.
    pub fn settle<'a>(&mut self, ids_of: impl Fn(usize) -> &'a [TokenId]) {
        let mut row_ends = self.open_row_ends.drain(..).peekable();
        let mut done = 0;
        self.gaps.push((self.len, Gap::Known(0..0)));
        for (end, gap) in self.gaps.drain(..) {
            let ids = match gap {
                Gap::Miss(miss) => ids_of(miss),
                Gap::Known(range) => &self.fillings[range],
            };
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
        self.fillings.clear();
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
