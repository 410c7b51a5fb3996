//! The model: from one word, as the vocabulary spells it, to tokens.

mod byte_map;
mod live_merges;
mod long_word;
mod merge;
mod pairs;
mod trie;
mod unigram;
mod vocab;
mod word_piece;

use std::ops::Range;

pub use byte_map::{ByteMap, Probe, pack};
pub use long_word::{LONG_WORD, merge_in_blocks, merge_word};
pub use merge::{Merger, Token};
pub use pairs::{Merge, NO_MERGE, Pairs};
use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use unigram::{Unigram, Way};
pub use vocab::Vocab;
use word_piece::WordPiece;

use crate::document::{Kind, Merges, ModelSection};
use crate::{Error, Result, TokenId};

/// The width of an ID, chosen so that two IDs and a rank share 64 bits.
const ID_BITS: u32 = 21;
pub const MAX_IDS: usize = 2_000_000;
const MAX_MERGES: usize = 4_000_000;

#[derive(Serialize)]
pub struct Options {
    pub unk_token: Option<String>,
    pub continuing_subword_prefix: String,
    pub end_of_word_suffix: String,
    pub fuse_unk: bool,
    pub byte_fallback: bool,
    pub ignore_merges: bool,
}

impl Options {
    /// Returns whether a character is spelled the same wherever it stands in a word.
    pub fn has_no_affixes(&self) -> bool {
        self.continuing_subword_prefix.is_empty() && self.end_of_word_suffix.is_empty()
    }
}

enum Algorithm {
    Bpe,
    WordPiece(WordPiece),
    Unigram(Unigram),
}

/// A token, and the bytes of its word that it stands for.
pub type Part = (TokenId, Range<usize>);

/// The room in which a word is split, which is kept from one word to the next.
#[derive(Default)]
pub struct Parts {
    ways: Vec<Way>,
    parts: Vec<Part>,
}

pub struct Model {
    algorithm: Algorithm,
    pub vocab: Vocab,
    pub pairs: Pairs,
    pub options: Options,
    /// The tokens `<0x00>` to `<0xFF>`, if the model falls back on them.
    pub byte_tokens: [Option<TokenId>; 256],
}

impl Model {
    /// Builds the model. It also returns the merges by rank, from which the shortcuts are worked out.
    pub fn new(section: ModelSection, is_live: bool) -> Result<(Self, Vec<Merge>)> {
        let (entries, kind, options) = section.into_parts()?;
        let vocab = Vocab::new(entries)?;
        let mut merges = Vec::new();
        let algorithm = match kind {
            Kind::Bpe(written) => {
                merges = resolve(written, &vocab, options.continuing_subword_prefix.len())?;
                Algorithm::Bpe
            }
            Kind::WordPiece { max_characters } => {
                Algorithm::WordPiece(WordPiece::new(&vocab, &options, max_characters))
            }
            Kind::Unigram { scores, unknown } => {
                Algorithm::Unigram(Unigram::new(&vocab, scores, unknown, is_live)?)
            }
        };
        let byte_tokens = std::array::from_fn(|byte| {
            vocab.id(&format!("<0x{byte:02X}>")).filter(|_| options.byte_fallback)
        });
        let mut model = Self { algorithm, vocab, pairs: Pairs::new(&merges), options, byte_tokens };
        // Where no token is made in two ways, there is little to gain.
        let mut is_made = vec![false; model.vocab.id_count()];
        let has_repeats =
            merges.iter().any(|merge| std::mem::replace(&mut is_made[merge.merged as usize], true));
        if has_repeats && model.merges_only_text(&merges) {
            live_merges::keep_live(&model, &mut merges);
            model.pairs = Pairs::new(&merges);
        }
        Ok((model, merges))
    }

    pub fn is_bpe(&self) -> bool {
        matches!(self.algorithm, Algorithm::Bpe)
    }

    /// Returns the tokens of a word, for a model that is not BPE.
    #[inline]
    pub fn split<'r>(&self, word: &str, Parts { ways, parts }: &'r mut Parts) -> Result<&'r [Part]> {
        parts.clear();
        match &self.algorithm {
            Algorithm::Bpe => unreachable!("BPE merges its symbols"),
            Algorithm::WordPiece(model) => model.split(word, parts)?,
            Algorithm::Unigram(model) => model.split(self, word, ways, parts)?,
        }
        Ok(parts)
    }

    /// Returns whether a token is shown as the text that it stands for, as Unigram's unknown one is.
    pub fn shows_text_for(&self, id: TokenId) -> bool {
        matches!(&self.algorithm, Algorithm::Unigram(model) if model.unknown == Some(id))
    }

    /// Returns whether each token that merges stands for the text that it spells: no affix, fallback byte or
    /// unk.
    pub fn merges_only_text(&self, merges: &[Merge]) -> bool {
        let mut is_text = vec![true; self.vocab.id_count()];
        let unknown = self.options.unk_token.as_ref().and_then(|token| self.vocab.id(token));
        self.byte_tokens.into_iter().chain([unknown]).flatten().for_each(|id| is_text[id as usize] = false);
        self.is_bpe()
            && self.options.has_no_affixes()
            && merges.iter().all(|merge| is_text[merge.left as usize] && is_text[merge.right as usize])
    }

    /// Gives the symbols that a word starts out as, each with its length in bytes.
    pub fn symbols(&self, word: &str, mut emit: impl FnMut(TokenId, usize)) -> Result<()> {
        let options = &self.options;
        if let Some(id) = options.ignore_merges.then(|| self.vocab.id(word)).flatten() {
            emit(id, word.len());
            return Ok(());
        }
        let mut affixed = String::new();
        // As in the reference, an unknown character waits here even while fallback bytes go past it.
        let mut unknown: Option<(TokenId, usize)> = None;
        for (at, character) in word.char_indices() {
            let len = character.len_utf8();
            let mut spelling = &word[at..at + len];
            if !options.has_no_affixes() {
                let prefix = if at > 0 { &*options.continuing_subword_prefix } else { "" };
                let suffix = if at + len == word.len() { &*options.end_of_word_suffix } else { "" };
                affixed.clear();
                affixed.extend([prefix, spelling, suffix]);
                spelling = &affixed;
            }
            let fallback = spelling.bytes().map(|byte| self.byte_tokens[usize::from(byte)]);
            if let Some(id) = self.vocab.id(spelling) {
                unknown.take().into_iter().chain([(id, len)]).for_each(|(id, len)| emit(id, len));
            } else if fallback.clone().all(|id| id.is_some()) {
                fallback.flatten().for_each(|id| emit(id, 1));
            } else if let Some((_, fused)) = unknown.as_mut().filter(|_| options.fuse_unk) {
                *fused += len;
            } else if let Some(token) = &options.unk_token {
                let id = self.vocab.id(token).ok_or_else(|| {
                    Error::Input(format!(
                        "{character:?} needs the unk_token {token:?}, which is not in the vocabulary. Add it there."
                    ))
                })?;
                unknown.replace((id, len)).into_iter().for_each(|(id, len)| emit(id, len));
            }
        }
        unknown.into_iter().for_each(|(id, len)| emit(id, len));
        Ok(())
    }

    pub fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        let mut model = json!(self.options);
        match &self.algorithm {
            Algorithm::Bpe => {
                let spell = |(left, right)| json!([self.vocab.token(left), self.vocab.token(right)]);
                model["type"] = "BPE".into();
                model["merges"] = self.pairs.in_order().into_iter().map(spell).collect();
            }
            Algorithm::WordPiece(word_piece) => {
                model["type"] = "WordPiece".into();
                model["max_input_chars_per_word"] = word_piece.max_characters.into();
            }
            Algorithm::Unigram(unigram) => return unigram.to_json(self),
        }
        model["vocab"] = self.vocab.iter().collect();
        to_raw_value(&model)
    }
}

/// Looks up each merge's three tokens. The right one loses `prefix_len` bytes when it is joined on.
fn resolve(merges: Merges, vocab: &Vocab, prefix_len: usize) -> Result<Vec<Merge>> {
    if merges.ends.len() > MAX_MERGES {
        return Err(Error::Unsupported(format!("a model of over {MAX_MERGES} merges")));
    }
    let text = merges.text.as_bytes();
    let mut resolved = Vec::with_capacity(merges.ends.len());
    let mut probes = Vec::new();
    let mut start = 0;
    for group in merges.ends.chunks(16) {
        probes.extend(group.iter().map(|&(middle, end)| {
            let both = &text[std::mem::replace(&mut start, end as usize)..end as usize];
            let (left, right) = both.split_at(both.len() - (end - middle) as usize);
            (left, right, [vocab.ids.probe(left), vocab.ids.probe(right), vocab.ids.probe(both)])
        }));
        for (left, right, probes) in &probes {
            let merged = match prefix_len {
                0 => vocab.ids.find(&probes[2]),
                _ => right.get(prefix_len..).and_then(|rest| vocab.ids.get(&[left, rest].concat())),
            };
            let (Some(left), Some(right), Some(merged)) =
                (vocab.ids.find(&probes[0]), vocab.ids.find(&probes[1]), merged)
            else {
                let [left, right] = [left, right].map(|token| String::from_utf8_lossy(token));
                return Err(Error::Malformed(format!(
                    "merge {}, of {left:?} and {right:?}, needs a token that is not in the vocabulary",
                    resolved.len() + 1
                )));
            };
            resolved.push(Merge { left, right, merged });
        }
        probes.clear();
    }
    Ok(resolved)
}
