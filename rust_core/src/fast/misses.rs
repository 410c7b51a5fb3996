//! Words that the cache did not know. They wait until there are enough to merge side by side.

use std::ops::Range;

use super::alphabet::Alphabet;
use super::whole_words::WholeWords;
use crate::model::{LONG_WORD, Merger, Model, Parts, Token, merge_in_blocks, merge_word};
use crate::pipeline::{Piece, Step, pre_tokenize};
use crate::{Result, TokenId};

struct Miss {
    bytes: Range<usize>,
    ids: Range<usize>,
    /// The cache slot that waits for this word's IDs.
    slot: Option<usize>,
}

pub struct Misses {
    misses: Vec<Miss>,
    bytes: Vec<u8>,
    ids: Vec<TokenId>,
    merger: Box<Merger>,
    /// The misses that are in the merger.
    merging: Vec<usize>,
    tokens: Vec<Token>,
    parts: Parts,
    marked: String,
}

/// Returns the rest of a word that is spaces and then printable ASCII.
fn plain_letters(word: &str) -> Option<&str> {
    let letters = word.strip_prefix(' ')?.trim_start_matches(' ');
    letters.bytes().fold(!letters.is_empty(), |all, byte| all & byte.is_ascii_graphic()).then_some(letters)
}

impl Misses {
    pub fn new() -> Self {
        let (misses, bytes, ids, merging, tokens, parts, marked) = Default::default();
        Self { misses, bytes, ids, merger: Merger::new(), merging, tokens, parts, marked }
    }

    pub fn len(&self) -> usize {
        self.misses.len()
    }

    pub fn clear(&mut self) {
        self.misses.clear();
        self.bytes.clear();
        self.ids.clear();
    }

    /// Adds the word of this length with which a padded text starts.
    #[inline]
    pub fn push(&mut self, padded: &[u8], len: usize, slot: Option<usize>) {
        let bytes = self.bytes.len()..self.bytes.len() + len;
        // A copy of a fixed size needs no call.
        match len {
            ..=32 => self.bytes.extend_from_slice(&padded[..32]),
            _ => self.bytes.extend_from_slice(&padded[..len]),
        }
        self.bytes.truncate(bytes.end);
        self.misses.push(Miss { bytes, ids: 0..0, slot });
    }

    /// Returns the IDs of the missed word with this number, once the misses are resolved.
    #[inline]
    pub fn ids(&self, miss: usize) -> &[TokenId] {
        &self.ids[self.misses[miss].ids.clone()]
    }

    /// Returns each waiting slot, and its IDs.
    pub fn for_cache(&self) -> impl Iterator<Item = (usize, &[TokenId])> {
        self.misses.iter().filter_map(|miss| Some((miss.slot?, &self.ids[miss.ids.clone()])))
    }

    pub fn resolve(&mut self, model: &Model, alphabet: &Alphabet, room: &mut Vec<TokenId>) -> Result<()> {
        if let Some(words) = alphabet.whole_words() {
            self.find_whole_words(words);
        }
        for index in 0..self.misses.len() {
            if !self.misses[index].ids.is_empty() {
                continue;
            }
            let symbols = alphabet.symbols(model, &self.bytes[self.misses[index].bytes.clone()], room)?;
            if let [id] = *symbols {
                self.misses[index].ids = self.ids.len()..self.ids.len() + 1;
                self.ids.push(id);
            } else if symbols.len() >= LONG_WORD {
                self.finish_merging(model);
                merge_word(&mut self.merger, &model.pairs, symbols, &mut self.tokens);
                self.misses[index].ids = self.ids.len()..self.ids.len() + self.tokens.len();
                self.ids.extend(self.tokens.iter().map(|token| token.id));
            } else {
                while !self.merger.add(&model.pairs, symbols) {
                    self.finish_merging(model);
                }
                self.merging.push(index);
            }
        }
        self.finish_merging(model);
        Ok(())
    }

    fn find_whole_words(&mut self, words: &WholeWords) {
        let probes: Vec<_> =
            self.misses.iter().map(|miss| words.probe(&self.bytes[miss.bytes.clone()])).collect();
        for (miss, probe) in self.misses.iter_mut().zip(&probes) {
            if let Some(id) = probe.as_ref().and_then(|probe| words.find(probe)) {
                miss.ids = self.ids.len()..self.ids.len() + 1;
                self.ids.push(id);
            }
        }
    }

    /// Resolves the misses of a model that is not BPE. Each still has to go through these steps.
    pub fn resolve_by_splitting(
        &mut self,
        model: &Model,
        steps: &[Step],
        plain_word_mark: Option<char>,
    ) -> Result<()> {
        let all = simdutf8::basic::from_utf8(&self.bytes).expect("words are whole characters");
        for miss in &mut self.misses {
            let (text, start) = (&all[miss.bytes.clone()], self.ids.len());
            let mut split = |word: &str| {
                self.ids.extend(model.split(word, &mut self.parts)?.iter().map(|&(id, _)| id));
                Ok(())
            };
            if let Some((mark, letters)) = plain_word_mark.zip(plain_letters(text)) {
                self.marked.clear();
                self.marked.push(mark);
                self.marked.push_str(letters);
                split(&self.marked)?;
            } else {
                // The mark that opens an input is in the word already, so no word counts as the first.
                let mut word = Piece::input(text, false);
                word.start = 1;
                pre_tokenize(steps, word, &mut |word| split(word.text))?;
            }
            miss.ids = start..self.ids.len();
        }
        Ok(())
    }

    /// Appends the IDs of a huge word straight to `ids`, or returns false. No miss may be waiting.
    pub fn merge_huge(
        &mut self,
        model: &Model,
        alphabet: &Alphabet,
        word: &[u8],
        ids: &mut Vec<TokenId>,
    ) -> bool {
        let blocks = alphabet.in_blocks(model, word);
        blocks.is_some_and(|blocks| merge_in_blocks(&mut self.merger, &model.pairs, blocks, ids))
    }

    fn finish_merging(&mut self, model: &Model) {
        self.merger.run(&model.pairs);
        for (word, index) in self.merging.drain(..).enumerate() {
            let start = self.ids.len();
            self.merger.tokens(word).for_each(|token| self.ids.push(token.id));
            self.misses[index].ids = start..self.ids.len();
        }
        self.merger.clear();
    }
}
