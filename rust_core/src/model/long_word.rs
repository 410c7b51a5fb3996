//! BPE on a word of any length, in linear time.
//!
//! A row of tokens is a word's BPE exactly if each two neighbours, merged afresh as a word of their own,
//! come out as those two. (The first merge across a boundary would also be the earliest on offer in the
//! two tokens around it.) So a finished prefix can be extended: merge its last few tokens again together
//! with the next symbols. If the first of them comes out unchanged, every pair of neighbours is from one
//! true result or the other, and the joined row is right. If not, go further back.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::merge::{Merger, Token};
use super::pairs::{NO_MERGE, PairView, Pairs};
use crate::TokenId;

/// The merger takes quadratic time in a word, so one of this many symbols is merged in windows.
pub const LONG_WORD: usize = 192;
const STEP: usize = 56;
const REMEMBERED_WINDOWS: usize = 512;
/// How many tokens at the end of one block are merged again with the next.
const OVERLAP: usize = 16;
const MOST_SYMBOLS_IN_OVERLAP: usize = 1 << 14;

/// Replaces `tokens` by what the symbols merge into. The merger is empty before and after.
pub fn merge_word(merger: &mut Merger, pairs: &Pairs, symbols: &[TokenId], tokens: &mut Vec<Token>) {
    if symbols.len() >= LONG_WORD || !merge_at_once(merger, pairs, symbols, tokens) {
        merge_in_windows(merger, pairs, symbols, tokens);
    }
}

/// Appends the IDs of a word while holding only one block of its symbols, since fresh memory for all of them
/// would take as long as merging does. `append_block` returns false when no block is left.
///
/// This fails, and appends nothing, if a block changes tokens that lie too far before it.
pub fn merge_in_blocks(
    merger: &mut Merger,
    pairs: &Pairs,
    mut append_block: impl FnMut(&mut Vec<TokenId>) -> bool,
    ids: &mut Vec<TokenId>,
) -> bool {
    let (mut symbols, mut tokens, ids_before) = (Vec::new(), Vec::new(), ids.len());
    let mut first_end = None;
    while append_block(&mut symbols) {
        merge_word(merger, pairs, &symbols, &mut tokens);
        let joins = first_end.is_none() || first_end == tokens.get(1).map(|second| second.start);
        let finished = tokens.len().saturating_sub(OVERLAP);
        let start = tokens.get(finished).map_or(0, |token| token.start);
        if !joins || symbols.len() - start as usize > MOST_SYMBOLS_IN_OVERLAP {
            ids.truncate(ids_before);
            return false;
        }
        if finished > 0 {
            first_end = Some(tokens[finished + 1].start - start);
            ids.extend(tokens.drain(..finished).map(|token| token.id));
            symbols.drain(..start as usize);
        }
    }
    ids.extend(tokens.iter().map(|token| token.id));
    true
}

/// Merges the whole word in one go, and fails if it is too long for the merger.
fn merge_at_once(merger: &mut Merger, pairs: &Pairs, symbols: &[TokenId], tokens: &mut Vec<Token>) -> bool {
    let fits = merger.add(pairs, symbols);
    if fits {
        merger.run(pairs);
        tokens.clear();
        tokens.extend(merger.tokens(0));
        merger.clear();
    }
    fits
}

fn merge_in_windows(merger: &mut Merger, pairs: &Pairs, symbols: &[TokenId], tokens: &mut Vec<Token>) {
    tokens.clear();
    // Words this long are mostly rules and padding, whose windows repeat.
    let mut seen: HashMap<&[TokenId], Vec<Token>> = HashMap::default();
    let mut fresh = Vec::new();
    for end in (1..=symbols.len().div_ceil(STEP)).map(|step| symbols.len().min(step * STEP)) {
        let mut redone = 2;
        loop {
            let kept = tokens.len().saturating_sub(redone);
            let start = tokens.get(kept).map_or(0, |token| token.start);
            let window = &symbols[start as usize..end];
            if let Some(known) = seen.get(window) {
                fresh.clone_from(known);
            } else if !merge_at_once(merger, pairs, window, &mut fresh) {
                return merge_by_heap(pairs.view(), symbols, tokens);
            } else if seen.len() < REMEMBERED_WINDOWS {
                seen.insert(window, fresh.clone());
            }
            let first_end = fresh.get(1).map(|second| start + second.start);
            if kept == 0 || first_end == Some(tokens[kept + 1].start) {
                tokens.truncate(kept);
                tokens.extend(fresh.iter().map(|token| Token { id: token.id, start: start + token.start }));
                break;
            }
            redone *= 2;
        }
    }
}

/// Merges a word with a heap, for vocabularies whose tokens, or chains of changes, are longer than a window.
fn merge_by_heap(pairs: PairView, symbols: &[TokenId], tokens: &mut Vec<Token>) {
    let len = symbols.len() as u32;
    let mut ids = symbols.to_vec();
    let mut next: Vec<u32> = (1..=len).collect();
    let mut previous: Vec<u32> = (0..len).map(|at| at.saturating_sub(1)).collect();
    let rank_at = |at: u32, ids: &[TokenId], next: &[u32]| match ids.get(next[at as usize] as usize) {
        Some(&right) => pairs.rank(ids[at as usize], right),
        None => NO_MERGE,
    };
    let mut queue: BinaryHeap<_> = (0..len).map(|at| Reverse((rank_at(at, &ids, &next), at))).collect();
    while let Some(Reverse((rank, at))) = queue.pop().filter(|Reverse((rank, _))| *rank != NO_MERGE) {
        if rank != rank_at(at, &ids, &next) {
            continue;
        }
        // A token that was merged away gets no successor, so whatever is queued for it is stale.
        let gone = next[at as usize] as usize;
        let after = std::mem::replace(&mut next[gone], len);
        (ids[at as usize], next[at as usize]) = (pairs.merged(rank), after);
        if after < len {
            previous[after as usize] = at;
        }
        queue.extend([previous[at as usize], at].map(|at| Reverse((rank_at(at, &ids, &next), at))));
    }
    tokens.clear();
    let starts = std::iter::successors(Some(0), |&at| Some(next[at as usize]).filter(|&at| at < len));
    tokens.extend(starts.map(|start| Token { id: ids[start as usize], start }));
}
