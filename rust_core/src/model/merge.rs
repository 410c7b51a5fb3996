//! BPE: merge the pair of the lowest rank, the leftmost among equals, until none is left.
//!
//! In one word, each merge waits for the memory that the last one asked for. So many words are merged
//! side by side, one merge each in a round, and each stage of a round is a loop with no branch to guess.

use fearless_simd::{Level, dispatch, prelude::*, u32x16};

use super::pairs::{NO_MERGE, NO_TOKEN, PairView, Pairs, Place, RANK_BITS, are_low};
use crate::TokenId;

const POSITION_BITS: u32 = 32 - RANK_BITS;
/// A key has room for a position only within such a stretch, so no word crosses from one to the next.
const STRETCH: usize = 1 << POSITION_BITS;
const POSITIONS: usize = 4 * STRETCH;
const LANES: usize = 16;
const MAX_WORDS: usize = POSITIONS / LANES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    pub id: TokenId,
    /// The index of the token's first symbol.
    pub start: u32,
}

/// A token, at the position of its first symbol. A word is a ring of them, closed by `NO_TOKEN`.
#[derive(Clone, Copy, Default)]
struct Node {
    id: TokenId,
    next: u16,
    previous: u16,
}

/// The vectors of `keys` that a word takes up.
#[derive(Clone, Copy, Default)]
struct Word {
    first: u16,
    end: u16,
}

pub struct Merger {
    level: Level,
    nodes: [Node; POSITIONS],
    /// For each position, the rank of the pair that starts there, above the position itself. A word's least
    /// key is its next merge.
    keys: [[u32; LANES]; MAX_WORDS],
    words: Vec<Word>,
    /// The rank of each word's latest merge, indexed by the word's first vector.
    last_ranks: [u32; MAX_WORDS],
    /// The words that still have a merge to make, each with its key.
    active: [(Word, u32); MAX_WORDS],
    /// The positions whose pairs are new.
    asked: [u16; POSITIONS],
    asked_count: usize,
    places: [Place; POSITIONS],
    /// The numbers of the new pairs that passed the Bloom filter.
    likely: [u16; POSITIONS],
}

/// Returns the position unchanged, in a form that shows the compiler that it is in bounds.
#[inline(always)]
fn bounded(position: impl Into<usize>) -> usize {
    position.into() % POSITIONS
}

#[inline(always)]
fn key(rank: u32, position: u16) -> u32 {
    rank << POSITION_BITS | u32::from(position % STRETCH as u16)
}

impl Merger {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            level: Level::new(),
            nodes: [Node::default(); _],
            keys: [[0; _]; _],
            words: Vec::new(),
            last_ranks: [0; _],
            active: [Default::default(); _],
            asked: [0; _],
            asked_count: 0,
            places: [Place::default(); _],
            likely: [0; _],
        })
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.asked_count = 0;
    }

    /// Takes one more word, if there is room for it.
    #[inline]
    pub fn add(&mut self, pairs: &Pairs, symbols: &[TokenId]) -> bool {
        let (mut first, vectors) =
            (self.words.last().map_or(0, |word| usize::from(word.end)), symbols.len() / LANES + 1);
        if first * LANES % STRETCH + vectors * LANES > STRETCH {
            first = first.next_multiple_of(STRETCH / LANES);
        }
        let end = first + vectors;
        let Some(keys) = self.keys.get_mut(first..end).filter(|_| symbols.len() < STRETCH) else {
            return false;
        };
        keys.fill([u32::MAX; LANES]);
        let (start, closing) = ((first * LANES) as u16, (first * LANES + symbols.len()) as u16);
        let (mut is_low, mut before) = (true, NO_TOKEN);
        for (index, &id) in symbols.iter().enumerate() {
            let at = start + index as u16;
            self.nodes[bounded(at)] = Node { id, next: at + 1, previous: at.wrapping_sub(1) };
            if index > 0 && is_low {
                self.keys.as_flattened_mut()[bounded(at - 1)] = key(pairs.low_rank(before, id), at - 1);
            }
            (is_low, before) = (is_low & are_low([id]), id);
        }
        if !is_low {
            let firsts = start..closing.saturating_sub(1).max(start);
            self.asked[self.asked_count..].iter_mut().zip(firsts.clone()).for_each(|(asked, at)| *asked = at);
            self.asked_count += firsts.len();
        }
        self.nodes[bounded(closing)] = Node { id: NO_TOKEN, next: start, previous: closing };
        self.nodes[bounded(start)].previous = closing;
        self.last_ranks[first] = NO_MERGE;
        self.words.push(Word { first: first as u16, end: end as u16 });
        true
    }

    /// Merges all the words that were added.
    pub fn run(&mut self, pairs: &Pairs) {
        dispatch!(self.level, simd => self.run_with(simd, pairs.view()));
    }

    /// Returns the tokens of the word that was added as this number.
    #[inline]
    pub fn tokens(&self, word: usize) -> impl Iterator<Item = Token> {
        let start = usize::from(self.words[word].first) * LANES;
        let mut at = start;
        std::iter::from_fn(move || {
            let node = self.nodes[bounded(at)];
            let start = (std::mem::replace(&mut at, node.next.into()) - start) as u32;
            (node.id != NO_TOKEN).then_some(Token { id: node.id, start })
        })
    }

    /// Returns the rank of the last merge of each word, or `NO_MERGE`.
    pub fn last_ranks(&self) -> impl Iterator<Item = u32> {
        self.words.iter().map(|word| self.last_ranks[usize::from(word.first)])
    }

    #[inline(always)]
    fn run_with<S: Simd>(&mut self, simd: S, pairs: PairView) {
        let mut count = self.words.len();
        self.active.iter_mut().zip(&self.words).for_each(|((active, _), word)| *active = *word);
        while count > 0 {
            self.rank_new_pairs(pairs);
            let mut unfinished = 0;
            for index in 0..count {
                let word = self.active[index % MAX_WORDS].0;
                let mut least = u32x16::from_slice(simd, &self.keys[usize::from(word.first) % MAX_WORDS]);
                let mut vector = word.first + 1;
                while vector < word.end {
                    least = least.min(u32x16::from_slice(simd, &self.keys[usize::from(vector) % MAX_WORDS]));
                    vector += 1;
                }
                let least = least.reduce_min();
                self.active[unfinished % MAX_WORDS] = (word, least);
                unfinished += usize::from(least >> POSITION_BITS != NO_MERGE);
            }
            count = unfinished;
            let mut asked = 0;
            for index in 0..count {
                let (word, key) = self.active[index % MAX_WORDS];
                self.last_ranks[usize::from(word.first) % MAX_WORDS] = key >> POSITION_BITS;
                let at = usize::from(word.first) * LANES / STRETCH * STRETCH + key as usize % STRETCH;
                for (changed, is_pair) in self.merge_at(bounded(at), pairs.merged(key >> POSITION_BITS)) {
                    self.asked[bounded(asked)] = changed;
                    asked += usize::from(is_pair);
                }
            }
            self.asked_count = asked;
        }
    }

    /// Makes one merge, and returns the positions of the two pairs that it has changed. At an edge, one is none.
    #[inline(always)]
    fn merge_at(&mut self, at: usize, merged: TokenId) -> [(u16, bool); 2] {
        let Node { next: gone, previous, .. } = self.nodes[at];
        let next = self.nodes[bounded(gone)].next;
        self.nodes[at] = Node { id: merged, next, previous };
        self.nodes[bounded(next)].previous = at as u16;
        for changed in [previous, at as u16, gone] {
            self.keys.as_flattened_mut()[bounded(changed)] = u32::MAX;
        }
        [(previous, usize::from(previous) < at), (at as u16, self.nodes[bounded(next)].id != NO_TOKEN)]
    }

    #[inline(always)]
    fn rank_new_pairs(&mut self, pairs: PairView) {
        let keys = self.keys.as_flattened_mut();
        for (&at, asked) in self.asked[..self.asked_count].iter().zip(&mut self.places) {
            let node = self.nodes[bounded(at)];
            *asked = pairs.place(node.id, self.nodes[bounded(node.next)].id);
            keys[bounded(at)] = u32::MAX;
        }
        let mut count = 0;
        for (number, &place) in self.places[..self.asked_count].iter().enumerate() {
            self.likely[bounded(count)] = number as u16;
            count += usize::from(pairs.may_merge(place));
        }
        for &number in &self.likely[..count] {
            let (place, at) = (self.places[bounded(number)], self.asked[bounded(number)]);
            let rank = pairs.rank_at(place);
            pairs.prefetch_merge(rank);
            keys[bounded(at)] = key(rank, at);
        }
    }
}
