//! BPE on one word: merge the pair of the lowest rank, the leftmost among equals, until none is left.

use fearless_simd::{Level, dispatch, prelude::*, u32x16};

use super::long_word;
use super::pairs::{NO_MERGE, PairView, Pairs, RANK_BITS};
use crate::TokenId;

const POSITION_BITS: u32 = 32 - RANK_BITS;
/// The most symbols that `Merger::scan` takes.
pub(super) const SCAN_LIMIT: usize = 1 << POSITION_BITS;
/// Scanning is quadratic, and past this length it is slower than scanning in windows.
const WINDOWS_FROM: usize = 128;
const LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    pub id: TokenId,
    /// The index of its first symbol.
    pub start: u32,
}

/// Working memory. A token lives at the position of its first symbol.
pub struct Merger {
    level: Level,
    ids: [TokenId; SCAN_LIMIT],
    /// The rank of the pair that starts here, above the position: the least is the next to merge.
    keys: [u32; SCAN_LIMIT],
    next: [u16; SCAN_LIMIT],
    previous: [u16; SCAN_LIMIT],
}

impl Merger {
    pub fn new() -> Box<Self> {
        let (words, links) = ([0; SCAN_LIMIT], [0; SCAN_LIMIT]);
        Box::new(Self { level: Level::new(), ids: words, keys: words, next: links, previous: links })
    }

    /// Replaces `tokens` by what the symbols merge into.
    #[inline]
    pub fn merge(&mut self, pairs: &Pairs, symbols: &[TokenId], tokens: &mut Vec<Token>) {
        tokens.clear();
        if symbols.len() < WINDOWS_FROM {
            self.scan(pairs, symbols, tokens);
        } else {
            long_word::merge(self, pairs, symbols, tokens);
        }
    }

    /// Finds each merge by a vector scan of all ranks, which beats a heap on short words. Appends the tokens.
    pub(super) fn scan(&mut self, pairs: &Pairs, symbols: &[TokenId], tokens: &mut Vec<Token>) {
        dispatch!(self.level, simd => self.scan_with(simd, pairs.view(), symbols, tokens));
    }

    #[inline(always)]
    fn scan_with<S: Simd>(&mut self, simd: S, pairs: PairView, symbols: &[TokenId], tokens: &mut Vec<Token>) {
        let len = symbols.len();
        let key = |rank: u32, at: usize| rank << POSITION_BITS | at as u32;
        // Changes no position, but shows the compiler that it is in bounds.
        let bounded = |at: usize| at % SCAN_LIMIT;
        let vectors = len.div_ceil(LANES);
        if let Some(last) = self.keys.as_chunks_mut::<LANES>().0[..vectors].last_mut() {
            *last = [u32::MAX; LANES];
        }
        for (at, &id) in symbols.iter().enumerate() {
            let at = bounded(at);
            (self.ids[at], self.next[at], self.previous[at]) =
                (id, at as u16 + 1, (at as u16).wrapping_sub(1));
            self.keys[at] = symbols.get(at + 1).map_or(u32::MAX, |&right| key(pairs.rank(id, right), at));
        }

        loop {
            let mut least = u32x16::splat(simd, u32::MAX);
            for keys in &self.keys.as_chunks::<LANES>().0[..vectors] {
                least = least.min(u32x16::from_slice(simd, keys));
            }
            let least = least.reduce_min();
            if least >> POSITION_BITS == NO_MERGE {
                break;
            }
            let (id, at) = (pairs.merged(least >> POSITION_BITS), bounded(least as usize));
            let gone = bounded(self.next[at].into());
            let after = usize::from(self.next[gone]);
            (self.ids[at], self.next[at]) = (id, after as u16);
            (self.keys[at], self.keys[gone]) = (u32::MAX, u32::MAX);
            if after < len {
                self.previous[bounded(after)] = at as u16;
                self.keys[at] = key(pairs.rank(id, self.ids[bounded(after)]), at);
            }
            if at > 0 {
                let before = bounded(self.previous[at].into());
                self.keys[before] = key(pairs.rank(self.ids[before], id), before);
            }
        }

        let mut at = 0;
        while at < len {
            tokens.push(Token { id: self.ids[bounded(at)], start: at as u32 });
            at = self.next[bounded(at)].into();
        }
    }
}
