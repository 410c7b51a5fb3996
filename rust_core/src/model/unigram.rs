//! Unigram: the tokens whose scores have the highest sum. Of equal ways, the one that was found first wins.

use std::hint::select_unpredictable;

use serde_json::json;
use serde_json::value::RawValue;

use super::trie::{ROOT, Trie};
use super::{Model, Part, Vocab};
use crate::{Error, Result, TokenId};

/// An unknown character scores this much below the worst token.
const UNKNOWN_PENALTY: f64 = 10.0;

pub struct Unigram {
    trie: Trie<(f64, TokenId)>,
    /// The scores as the file spells them, each followed by a comma. Printed anew, they may read differently.
    written_scores: String,
    pub unknown: Option<TokenId>,
    unknown_score: f64,
}

/// The best way to one place in a word: its sum, its last token, and where that starts.
#[derive(Clone, Copy)]
pub struct Way {
    sum: f64,
    /// The start, above the ID. As one number, it is chosen in a register.
    last: u64,
}

impl Way {
    fn new(sum: f64, id: TokenId, start: usize) -> Self {
        Self { sum, last: (start as u64) << 32 | u64::from(id) }
    }

    fn id(self) -> TokenId {
        self.last as TokenId
    }

    fn start(self) -> usize {
        (self.last >> 32) as usize
    }
}

/// This is the score of what is no token. It is below every sum of real ones.
const IMPOSSIBLE: f64 = f64::NEG_INFINITY;
const MAX_SCORE: f64 = 1e100;

impl Unigram {
    /// The last bit of a score can decide a tie. The reference's JSON parser does not always get that bit
    /// right, so a file is read with the same one. The scores of a running tokenizer are read exactly.
    pub fn new(
        vocab: &Vocab,
        written_scores: String,
        unknown: Option<TokenId>,
        is_live: bool,
    ) -> Result<Self> {
        let read = |score: &str| if is_live { score.parse().ok() } else { serde_json::from_str(score).ok() };
        let scores: Vec<f64> = (written_scores.split_terminator(',').map(read).collect::<Option<_>>())
            .ok_or_else(|| Error::Malformed("a token's score is not a number".into()))?;
        if scores.iter().any(|score| score.abs() > MAX_SCORE) {
            return Err(Error::Unsupported(format!("a score beyond {MAX_SCORE:e}")));
        }
        if unknown.is_some_and(|id| id as usize >= scores.len()) {
            return Err(Error::Malformed("the `unk_id` is not in the vocabulary".into()));
        }
        let unknown_score = scores.iter().copied().fold(f64::INFINITY, f64::min) - UNKNOWN_PENALTY;
        let trie = Trie::new(vocab, (IMPOSSIBLE, 0), |id| (scores[id as usize], id));
        Ok(Self { trie, written_scores, unknown, unknown_score })
    }

    pub fn to_json(&self, model: &Model) -> serde_json::Result<Box<RawValue>> {
        let scored = model.vocab.iter().zip(self.written_scores.split(','));
        let vocab: Vec<String> =
            scored.map(|((token, _), score)| format!("[{},{score}]", json!(token))).collect();
        let (unknown, fallback, vocab) = (json!(self.unknown), model.options.byte_fallback, vocab.join(","));
        RawValue::from_string(format!(
            r#"{{"type":"Unigram","unk_id":{unknown},"byte_fallback":{fallback},"vocab":[{vocab}]}}"#
        ))
    }

    fn unknown(&self) -> Result<TokenId> {
        let missing = "A character is not in the vocabulary, and the model has no `unk_id`. Give it one.";
        self.unknown.ok_or_else(|| Error::Input(missing.into()))
    }

    fn find_ways(&self, word: &str, ways: &mut Vec<Way>) -> Result<()> {
        ways.clear();
        ways.resize(word.len() + 1, Way::new(IMPOSSIBLE, 0, 0));
        ways[0].sum = 0.0;
        for (start, character) in word.char_indices() {
            let (so_far, ahead) = (ways[start].sum, &mut ways[start + 1..]);
            let (last, mut is_known) = (character.len_utf8() - 1, false);
            let path = self.trie.path(ROOT, &word.as_bytes()[start..]);
            for (index, ((_, (score, id)), way)) in path.zip(ahead.iter_mut()).enumerate() {
                let new = Way::new(score + so_far, id, start);
                way.last = select_unpredictable(new.sum > way.sum, new.last, way.last);
                way.sum = if new.sum > way.sum { new.sum } else { way.sum };
                is_known |= (index == last) & (score > IMPOSSIBLE);
            }
            let sum = self.unknown_score + so_far;
            if !is_known && sum > ahead[last].sum {
                ahead[last] = Way::new(sum, self.unknown()?, start);
            }
        }
        Ok(())
    }

    pub fn split(&self, model: &Model, word: &str, ways: &mut Vec<Way>, parts: &mut Vec<Part>) -> Result<()> {
        self.find_ways(word, ways)?;
        let mut end = word.len();
        while end > 0 {
            let (id, mut start) = (ways[end].id(), ways[end].start());
            if Some(id) != self.unknown {
                parts.push((id, start..end));
                end = start;
                continue;
            }
            // Unknown neighbours are one token, unless together they spell a known one or have fallback bytes.
            while start > 0 && ways[start].id() == id {
                start = ways[start].start();
            }
            let fallback = word[start..end].bytes().rev().map(|byte| model.byte_tokens[usize::from(byte)]);
            match model.vocab.id(&word[start..end]) {
                None if fallback.clone().all(|id| id.is_some()) => {
                    parts.extend(fallback.flatten().map(|id| (id, start..end)));
                }
                known => parts.push((known.unwrap_or(id), start..end)),
            }
            end = start;
        }
        parts.reverse();
        Ok(())
    }
}
