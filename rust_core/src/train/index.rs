//! Where each pair stands: lists of positions, which are filled by counting first and writing second.

use std::cmp::Reverse;
use std::ops::Range;

use super::Pair;
use super::queue::{Candidate, Queue};
use crate::pages::Pages;

/// The cursor of a pair that gets no list. What is written there lands in the last place, which no list has.
const UNLISTED: usize = usize::MAX / 2;

/// The occurrences of one pair, while they are gathered.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    /// While counting, this is how many positions the pair has. Afterwards it is where the next one is
    /// written.
    cursor: usize,
}

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, weight: u64) {
        self.count += weight;
        self.cursor += 1;
    }

    #[inline(always)]
    pub fn record(&mut self, positions: &mut [u32], at: u32) {
        positions[self.cursor.min(positions.len() - 1)] = at;
        self.cursor += 1;
    }
}

pub struct Index {
    /// The candidate pairs, each of which owns a list of positions in ascending order.
    pub queue: Queue,
    pub positions: Pages<u32>,
    used: usize,
    /// What is left of the list of the pair that was just merged.
    pub spare: Range<usize>,
    /// Pairs with a lower count than this are forgotten. If their turn does come, the words are indexed
    /// again.
    pub floor: u64,
}

impl Index {
    pub fn new(cells: usize, floor: u64) -> Self {
        // A fresh index takes less than one place for each cell, and so does one merge.
        Self { queue: Queue::new(), positions: Pages::zeroed(2 * cells + 1), used: 0, spare: 0..0, floor }
    }

    pub fn clear(&mut self) {
        (self.queue, self.used, self.spare) = (Queue::new(), 0, 0..0);
    }

    pub fn has_room_for(&self, positions: usize) -> bool {
        self.used + positions < self.positions.len()
    }

    /// Makes room for the positions of a pair, and points the tally at it.
    #[inline(always)]
    pub fn enlist(&mut self, pair: Pair, tally: &mut Tally) {
        let len = std::mem::replace(&mut tally.cursor, UNLISTED);
        if tally.count >= self.floor {
            let next = if len <= self.spare.len() { &mut self.spare.start } else { &mut self.used };
            tally.cursor = std::mem::replace(next, *next + len);
            let (count, start) = (tally.count, tally.cursor);
            self.queue.push(Candidate { count, pair: Reverse(pair), start, len: len as u32 });
        }
    }
}
