//! Learns merges from counted words.
//!
//! All occurrences of a pair arise at once, in the merge that makes the newer of its tokens. From then on
//! it can only lose some. So each pair gets its list of positions once, and nothing is ever updated: a
//! count in the queue is an upper bound, and is taken again when it reaches the top. If it still holds,
//! no other pair can beat it. Merging therefore needs no map from pairs to anything.

use std::cmp::Reverse;

use foldhash::HashMap;
use prefetch_index::prefetch_index;

use super::index::{Index, Tally};
use super::queue::Candidate;
use super::symbols::{self, Cell, GAP};
use super::word_table::WordTable;
use super::{BYTE_TOKENS, Pair};
use crate::pages::Pages;
use crate::{Result, TokenId};

/// How many positions ahead a cell is fetched.
const LOOKAHEAD: usize = 24;
/// The last of N merges has a count of about the text's bytes over 50 N, for prose and for code.
const RARITY: u64 = 160;

pub struct Merging {
    cells: Pages<Cell>,
    /// The length of each token in bytes, by ID.
    lengths: Vec<u32>,
    index: Index,
    /// The tally of each side. A side is twice the neighbour's ID, plus one if it stands to the right of the
    /// new token.
    tallies: Vec<Tally>,
    /// The sides that the current merge has met.
    sides: Vec<u32>,
    /// The side and the position of each pair that the current merge has made.
    made: Vec<[u32; 2]>,
}

impl Merging {
    /// Lays out the words for merging. `wanted`, the number of merges that will be asked for, only steers the
    /// speed.
    pub fn new(words: WordTable, wanted: usize) -> Result<Self> {
        let (cells, text_bytes) = symbols::lay_out(words)?;
        let floor = (text_bytes / RARITY / wanted.max(1) as u64).max(2);
        let mut merging = Self {
            index: Index::new(cells.len(), floor),
            cells,
            lengths: vec![1; BYTE_TOKENS],
            tallies: Vec::new(),
            sides: Vec::new(),
            made: Vec::new(),
        };
        merging.index_bytes();
        Ok(merging)
    }

    /// Merges the best pair, if any is left.
    pub fn step(&mut self) -> Option<Pair> {
        loop {
            let Some(candidate) = self.index.queue.pop() else {
                if self.index.floor == 1 {
                    return None;
                }
                self.index.floor = (self.index.floor / 8).max(1);
                self.index_tokens();
                continue;
            };
            if let Some(next) = self.index.queue.peek() {
                prefetch_index(&*self.index.positions, next.start);
            }
            let current = self.recount(candidate);
            if current.count < candidate.count {
                if current.count >= self.index.floor {
                    self.index.queue.push(current);
                }
            } else if !self.index.has_room_for(self.cells.len().min(2 * current.len as usize)) {
                self.index_tokens();
            } else {
                self.merge(current);
                return Some(current.pair.0);
            }
        }
    }

    /// Drops the positions at which the pair no longer stands.
    fn recount(&mut self, candidate: Candidate) -> Candidate {
        let (cells, Reverse((left, right))) = (&*self.cells, candidate.pair);
        let list = &mut self.index.positions[candidate.start..][..candidate.len as usize];
        let left_len = self.lengths[left as usize] as usize;
        list.iter().take(LOOKAHEAD).for_each(|&at| prefetch_index(cells, at as usize));
        let (mut kept, mut count) = (0, 0);
        for read in 0..list.len() {
            prefetch_index(cells, list[(read + LOOKAHEAD).min(list.len() - 1)] as usize);
            let at = list[read];
            let first = cells[at as usize];
            let stands = (first.id() == left) & (cells[at as usize + left_len].id() == right);
            list[kept] = at;
            kept += usize::from(stands);
            count += first.weight() * u64::from(stands);
        }
        Candidate { count, len: kept as u32, ..candidate }
    }

    /// Merges a candidate pair, which must have just been recounted.
    fn merge(&mut self, Candidate { pair: Reverse((left, right)), start, len, .. }: Candidate) {
        let id = self.lengths.len() as TokenId;
        let left_len = self.lengths[left as usize] as usize;
        let both_len = left_len + self.lengths[right as usize] as usize;
        // The next ID stands in for the gap, so that the loop has no branch for the ends of a word.
        let gap = id + 1;
        self.lengths.extend([both_len as u32, 1]);
        self.tallies.resize(2 * self.lengths.len(), Tally::default());
        self.sides.resize(self.tallies.len() + 1, 0);
        self.made.resize(self.made.len().max(2 * len as usize), [0; 2]);

        let (cells, list) = (&mut *self.cells, &self.index.positions[start..][..len as usize]);
        let (tallies, sides, made) = (&mut self.tallies[..], &mut self.sides[..], &mut self.made[..]);
        let (mut side_count, mut made_count) = (0, 0);
        for (read, &at) in list.iter().enumerate() {
            prefetch_index(&*cells, list[(read + LOOKAHEAD).min(list.len() - 1)] as usize);
            let (place, first) = (at as usize, cells[at as usize]);
            // In a run of one token, every other pair has just lost its left half.
            if first.id() != left {
                continue;
            }
            // The right token's first cell is overwritten too, so that no list takes it for a start.
            for cell in [place, place + left_len, place + both_len - 1] {
                cells[cell] = first.with_id(id);
            }
            let [before, after] = [place - 1, place + both_len].map(|cell| cells[cell].id().min(gap));
            for [side, at] in [[2 * before, at - self.lengths[before as usize]], [2 * after + 1, at]] {
                let tally = &mut tallies[side as usize];
                sides[side_count] = side;
                side_count += usize::from(tally.count == 0);
                tally.add(first.weight());
                made[made_count] = [side, at];
                made_count += 1;
            }
        }
        self.lengths.pop();
        tallies[2 * gap as usize..].fill(Tally::default());

        self.index.spare = start..start + len as usize;
        for &side in &sides[..side_count] {
            let pair = if side % 2 == 0 { (side / 2, id) } else { (id, side / 2) };
            self.index.enlist(pair, &mut tallies[side as usize]);
        }
        let positions = &mut *self.index.positions;
        made[..made_count].iter().for_each(|&[side, at]| tallies[side as usize].record(positions, at));
        sides[..side_count].iter().for_each(|&side| tallies[side as usize] = Tally::default());
    }

    /// Builds the first index, for which a table of all pairs of bytes takes the place of a map.
    fn index_bytes(&mut self) {
        let pairs = self.cells.windows(2).zip(0..).filter(|(two, _)| two[0].id() | two[1].id() != GAP);
        let slot = |two: &[Cell]| (two[0].id() << 8 | two[1].id()) as usize;
        let mut tallies = vec![Tally::default(); 1 << 16];
        pairs.clone().for_each(|(two, _)| tallies[slot(two)].add(two[0].weight()));
        tallies
            .iter_mut()
            .zip(0..)
            .for_each(|(tally, slot)| self.index.enlist((slot >> 8, slot & 0xFF), tally));
        let positions = &mut *self.index.positions;
        pairs.for_each(|(two, at)| tallies[slot(two)].record(positions, at));
    }

    /// Starts the index afresh, from the words as they are now.
    fn index_tokens(&mut self) {
        self.index.clear();
        let (cells, lengths) = (&*self.cells, &self.lengths);
        let next = |at: usize| at + lengths.get(cells[at].id() as usize).map_or(1, |&len| len as usize);
        let pairs = std::iter::successors(Some(0), |&at| Some(next(at)))
            .take_while(|&at| at + 1 < cells.len())
            .map(|at| ((cells[at].id(), cells[next(at)].id()), at))
            .filter(|&((left, right), _)| left != GAP && right != GAP);
        let mut tallies: HashMap<Pair, Tally> = HashMap::default();
        pairs.clone().for_each(|(pair, at)| tallies.entry(pair).or_default().add(cells[at].weight()));
        tallies.iter_mut().for_each(|(&pair, tally)| self.index.enlist(pair, tally));
        let positions = &mut *self.index.positions;
        pairs.for_each(|(pair, at)| tallies.entry(pair).or_default().record(positions, at as u32));
    }
}
