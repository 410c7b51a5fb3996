//! A trained tokenizer: its split, its merges and its special tokens.

use std::fmt;
use std::sync::Arc;

use super::tokens::{Tokens, check_special};
use super::{BYTE_TOKENS, BpeTrainer, Pair, WordSplit, export};
use crate::fast::Encoder;
use crate::model::MAX_IDS;
use crate::{EncodeOptions, Error, Result, Text, TokenId, Tokenizer};

const MAX_SPECIAL_TOKENS: usize = 100_000;

/// A byte-level BPE tokenizer that can be trained.
///
/// IDs 0 to 255 are the bytes, merge k makes ID 256 + k, and the special tokens come last.
///
/// ```
/// use parity_core::BpeCore;
///
/// let mut tokenizer = BpeCore::new();
/// assert_eq!(tokenizer.encode("abab")?, [97, 98, 97, 98]);
///
/// let ids = tokenizer.train_core::<fn(f64, &str)>("abab ab", 258, None)?;
/// assert_eq!(tokenizer.merges(), [(97, 98), (32, 256)]);
/// assert_eq!(ids, [256, 256, 257]);
/// assert_eq!(tokenizer.decode(&ids), "abab ab");
/// # Ok::<(), parity_core::Error>(())
/// ```
#[derive(Clone)]
pub struct BpeCore {
    split: WordSplit,
    special_tokens: Vec<String>,
    merges: Vec<Pair>,
    tokens: Arc<Tokens>,
    engine: Arc<Tokenizer>,
}

impl Default for BpeCore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for BpeCore {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "BpeCore(vocab_size={}, merges={})", self.vocab_size(), self.merges.len())
    }
}

impl BpeCore {
    /// Makes an untrained tokenizer with the default split, which encodes text as its bytes.
    pub fn new() -> Self {
        Self::from_parts(WordSplit::Default, Vec::new(), Vec::new())
            .expect("the bytes alone are a vocabulary")
    }

    /// Makes a tokenizer with these merges. With none, it is ready to be trained.
    pub fn from_parts(split: WordSplit, special_tokens: Vec<String>, merges: Vec<Pair>) -> Result<Self> {
        let first_special = BYTE_TOKENS + merges.len();
        if first_special + special_tokens.len() > MAX_IDS || special_tokens.len() > MAX_SPECIAL_TOKENS {
            return Err(Error::Input(format!(
                "A vocabulary may have up to {MAX_IDS} tokens, and {MAX_SPECIAL_TOKENS} special ones. Use fewer."
            )));
        }
        special_tokens.iter().try_for_each(|token| check_special(token))?;
        let tokens = Tokens::new(&merges, &special_tokens)?;
        tokens.check_distinct(first_special)?;
        let engine = Tokenizer::from_json(&export::tokenizer_json(split, &special_tokens, &merges, &tokens))?;
        Ok(Self { split, special_tokens, merges, tokens: tokens.into(), engine: engine.into() })
    }

    /// Replaces the merges by those learned from `text`, and gives the text's IDs.
    ///
    /// The most frequent pair wins, and a tie goes to the smaller pair of IDs. Training stops at
    /// `vocab_size`, or when no pair is left. `progress` is told the share that is done, and a message.
    /// [`BpeTrainer`] takes more than one text, and can be stopped.
    pub fn train_core<F: FnMut(f64, &str)>(
        &mut self,
        text: &str,
        vocab_size: usize,
        mut progress: Option<F>,
    ) -> Result<Vec<TokenId>> {
        let mut report = |share: f64, message: &str| {
            progress.iter_mut().for_each(|progress| progress(share, message));
            Ok(())
        };
        let mut trainer = BpeTrainer::new(self, vocab_size)?;
        trainer.add_texts(&[text.into()], &mut report)?;
        let trained = trainer.finish(&mut report)?;
        let ids = trained.encode(text)?;
        *self = trained;
        Ok(ids)
    }

    /// Returns the IDs of a text, on several threads if it is long. A special token in it becomes its ID.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>> {
        self.engine.encode(text, EncodeOptions::default())
    }

    /// Returns the IDs of [`Self::encode`], on the calling thread alone.
    pub fn encode_serially<'a>(&self, text: impl Into<Text<'a>>) -> Result<Vec<TokenId>> {
        let mut ids = Vec::new();
        for chunk in self.chunks(text.into()) {
            self.engine.encode_with(chunk, EncodeOptions::default(), |more| ids.extend_from_slice(more))?;
        }
        Ok(ids)
    }

    /// Decodes IDs into text. IDs that have no token are left out, and bytes that are no UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[TokenId]) -> String {
        String::from_utf8(self.decode_bytes(ids))
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    /// Decodes IDs into bytes, and leaves out IDs that have no token.
    pub fn decode_bytes(&self, ids: &[TokenId]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(4 * ids.len());
        ids.iter().filter_map(|&id| self.tokens.get(id)).for_each(|token| bytes.extend_from_slice(token));
        bytes
    }

    /// Returns the number of tokens: the bytes, the merges and the special tokens together.
    pub fn vocab_size(&self) -> usize {
        self.tokens.count()
    }

    /// Returns the left and the right token of each merge, in the order in which they were learned.
    pub fn merges(&self) -> &[Pair] {
        &self.merges
    }

    /// Returns the special tokens, in the order of their IDs.
    pub fn special_tokens(&self) -> &[String] {
        &self.special_tokens
    }

    /// Returns how text is cut into words.
    pub fn split(&self) -> WordSplit {
        self.split
    }

    /// Returns a Hugging Face `tokenizer.json` that gives the same IDs.
    pub fn to_json(&self) -> String {
        export::tokenizer_json(self.split, &self.special_tokens, &self.merges, &self.tokens)
    }

    /// Returns the engine that runs [`Self::to_json`], for batches, offsets and streams.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.engine
    }

    pub(super) fn encoder(&self) -> &Encoder {
        &self.engine.encoder
    }

    /// Returns the text in pieces, each of which ends where a word does and outside any special token.
    pub(super) fn chunks<'a>(&self, text: Text<'a>) -> impl Iterator<Item = Text<'a>> {
        self.encoder().chunks(text).map(move |units| text.slice(units))
    }
}
