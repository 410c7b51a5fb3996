//! The pairs that wait to be merged, best first.
//!
//! Most never get their turn. So only the leaders are kept in order, and the rest lie unsorted in bins
//! by their count, until the leaders have run out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Pair;

/// A pair that may be merged. The most frequent pair is the greatest, and of equally frequent ones the
/// smallest pair of IDs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    /// The pair's count, which may have fallen since it was taken.
    pub count: u64,
    pub pair: Reverse<Pair>,
    /// Where the pair's list of positions starts.
    pub start: usize,
    pub len: u32,
}

/// Returns the bin of a count. There are eight bins for each doubling.
fn bin(count: u64) -> usize {
    let shift = (count | 8).ilog2() - 3;
    (shift as usize) * 8 + (count >> shift) as usize
}

pub struct Queue {
    leaders: BinaryHeap<Candidate>,
    /// The unsorted candidates, by bin. Those of all higher bins have become leaders.
    bins: Vec<Vec<Candidate>>,
}

impl Queue {
    pub fn new() -> Self {
        Self { leaders: BinaryHeap::new(), bins: vec![Vec::new(); bin(u64::MAX) + 1] }
    }

    #[inline]
    pub fn push(&mut self, candidate: Candidate) {
        match self.bins.get_mut(bin(candidate.count)) {
            Some(bin) => bin.push(candidate),
            None => self.leaders.push(candidate),
        }
    }

    pub fn pop(&mut self) -> Option<Candidate> {
        while self.leaders.is_empty() {
            self.leaders = self.bins.pop()?.into();
        }
        self.leaders.pop()
    }

    /// Returns the candidate that is likely to come next.
    pub fn peek(&self) -> Option<&Candidate> {
        self.leaders.peek()
    }
}
