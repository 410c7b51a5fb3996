//! Finds the merges that can never happen.
//!
//! Vocabularies converted from SentencePiece or tiktoken list every way to split each token, which is
//! about two merges for each. But the symbols of a token that does form have merged just as they would
//! alone, since nothing outside took any of them. So only the last merge of the token alone can make it.
//! Without the rest, the pair table is half the size, and more places are safe to cut.

use super::{Merge, Merger, Model, NO_MERGE};
use crate::TokenId;

/// Drops the merges that can never happen. `merges` must be the model's current ones, and the tokens that
/// they join must stand for their own spelling.
pub fn keep_live(model: &Model, merges: &mut Vec<Merge>) {
    let mut is_open = vec![false; model.vocab.id_count()];
    merges.iter().for_each(|merge| is_open[merge.merged as usize] = true);
    let mut is_live = vec![false; merges.len()];
    let mut finish = |merger: &mut Merger| {
        merger.run(&model.pairs);
        // Even where that made only a part of the token, it is a merge that happens.
        merger.last_ranks().filter(|&rank| rank != NO_MERGE).for_each(|rank| is_live[rank as usize] = true);
        merger.clear();
    };

    let id = |character: char| model.vocab.id(character.encode_utf8(&mut [0; 4]));
    let common: Vec<Option<TokenId>> = ('\0'..'\u{500}').map(id).collect();
    let (mut merger, mut symbols) = (Merger::new(), Vec::new());
    for (token, token_id) in model.vocab.iter() {
        if is_open[token_id as usize] {
            symbols.clear();
            symbols.extend(
                token.chars().filter_map(|c| common.get(c as usize).copied().unwrap_or_else(|| id(c))),
            );
            if !merger.add(&model.pairs, &symbols) {
                finish(&mut merger);
                // A token that is too long even now keeps all its merges.
                if !merger.add(&model.pairs, &symbols) {
                    continue;
                }
            }
            is_open[token_id as usize] = false;
        }
    }
    finish(&mut merger);
    let mut is_live = is_live.into_iter();
    merges.retain(|merge| is_live.next() == Some(true) || is_open[merge.merged as usize]);
}
