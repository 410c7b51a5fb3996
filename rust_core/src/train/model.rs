//! A trained tokenizer: its split, its merges and its special tokens.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use foldhash::HashMap;

use super::{BYTE_TOKENS, BpeTrainer, Pair, export};
use crate::fast::Encoder;
use crate::model::MAX_IDS;
use crate::words::KnownPattern;
use crate::{EncodeOptions, Error, Result, Text, TokenId, Tokenizer, byte_alphabet};

/// Each merge can double a token's length, so a few dozen could fill any memory.
const MAX_VOCABULARY_BYTES: usize = 64 << 20;
const MAX_SPECIAL_TOKENS: usize = 100_000;
const MAX_SPECIAL_BYTES: usize = 256;

/// How text is cut into words. No token spans two words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WordSplit {
    /// Words, runs of symbols and whitespace. A hyphen joins two words of Latin or Russian letters.
    #[default]
    Default,
    Gpt2,
    Llama3,
}

impl WordSplit {
    /// Its name in `.bpe` files, which `parse` takes too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Gpt2 => "gpt2",
            Self::Llama3 => "llama3",
        }
    }

    pub(super) fn pattern(self) -> KnownPattern {
        match self {
            Self::Default => KnownPattern::Hyphenated,
            Self::Gpt2 => KnownPattern::Gpt2,
            Self::Llama3 => KnownPattern::Llama3 { digits: 3 },
        }
    }
}

impl FromStr for WordSplit {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Default, Self::Gpt2, Self::Llama3].into_iter().find(|split| split.name() == name);
        found.ok_or_else(|| Error::Input(format!("There is no split {name:?}. Use default, gpt2 or llama3.")))
    }
}

/// The bytes of each token.
pub(super) struct Tokens {
    bytes: Vec<u8>,
    /// Where each token starts, and where the last one ends.
    bounds: Vec<u32>,
}

impl Tokens {
    fn new(merges: &[Pair], special_tokens: &[String]) -> Result<Self> {
        let mut tokens = Self { bytes: (0..=u8::MAX).collect(), bounds: (0..=BYTE_TOKENS as u32).collect() };
        for (&(left, right), id) in merges.iter().zip(BYTE_TOKENS..) {
            for part in [left as usize, right as usize] {
                if part >= id {
                    return Err(Error::Malformed(format!(
                        "token {id} is made from {part}, which comes later"
                    )));
                }
                tokens
                    .bytes
                    .extend_from_within(tokens.bounds[part] as usize..tokens.bounds[part + 1] as usize);
                if tokens.bytes.len() > MAX_VOCABULARY_BYTES {
                    return Err(Error::Input(format!(
                        "The first {id} tokens are over the limit of 64 MiB in all. Train a smaller vocabulary."
                    )));
                }
            }
            tokens.bounds.push(tokens.bytes.len() as u32);
        }
        for token in special_tokens {
            tokens.bytes.extend_from_slice(token.as_bytes());
            tokens.bounds.push(tokens.bytes.len() as u32);
        }
        Ok(tokens)
    }

    fn get(&self, id: TokenId) -> Option<&[u8]> {
        let &[start, end] = self.bounds.get(id as usize..)?.first_chunk()?;
        Some(&self.bytes[start as usize..end as usize])
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bounds.windows(2).map(|bounds| &self.bytes[bounds[0] as usize..bounds[1] as usize])
    }

    /// A `tokenizer.json` knows tokens only by their spelling. Training never makes one twice.
    fn check_distinct(&self, first_special: usize) -> Result<()> {
        let mut ids = HashMap::with_capacity_and_hasher(self.bounds.len(), Default::default());
        for (id, token) in self.iter().enumerate() {
            let Some(earlier) = ids.insert(token, id) else { continue };
            let token = String::from_utf8_lossy(token);
            return Err(if id < first_special {
                Error::Malformed(format!("tokens {earlier} and {id} have the same bytes"))
            } else {
                Error::Input(format!(
                    "The special token {token:?} is token {earlier} already. Choose another."
                ))
            });
        }
        Ok(())
    }
}

fn check_special(token: &str) -> Result<()> {
    if token.is_empty() || token.len() > MAX_SPECIAL_BYTES {
        let problem =
            format!("A special token must have 2 to {MAX_SPECIAL_BYTES} bytes, not {}.", token.len());
        return Err(Error::Input(problem));
    }
    if !token.is_ascii() && byte_alphabet::append_bytes(token, &mut Vec::new()) {
        return Err(Error::Input(format!(
            "Hugging Face's byte-level decoder would garble the special token {token:?}. Spell it in ASCII."
        )));
    }
    Ok(())
}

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
    /// An untrained tokenizer with the default split, which encodes text as its bytes.
    pub fn new() -> Self {
        Self::from_parts(WordSplit::Default, Vec::new(), Vec::new())
            .expect("the bytes alone are a vocabulary")
    }

    /// A tokenizer with these merges. With none, it is ready to be trained.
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
        *self = trainer.finish(&mut report)?;
        self.encode(text)
    }

    /// The IDs of a text, on several threads if it is long. A special token in it becomes its ID.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>> {
        self.engine.encode(text, EncodeOptions::default())
    }

    /// The IDs of [`Self::encode`], on the calling thread alone.
    pub fn encode_serially<'a>(&self, text: impl Into<Text<'a>>) -> Result<Vec<TokenId>> {
        let mut ids = Vec::new();
        for chunk in self.chunks(text.into()) {
            self.engine.encode_with(chunk, EncodeOptions::default(), |more| ids.extend_from_slice(more))?;
        }
        Ok(ids)
    }

    /// IDs that have no token are left out, and bytes that are no UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[TokenId]) -> String {
        String::from_utf8(self.decode_bytes(ids))
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    /// IDs that have no token are left out.
    pub fn decode_bytes(&self, ids: &[TokenId]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(4 * ids.len());
        ids.iter().filter_map(|&id| self.tokens.get(id)).for_each(|token| bytes.extend_from_slice(token));
        bytes
    }

    /// The bytes, the merges and the special tokens together.
    pub fn vocab_size(&self) -> usize {
        self.tokens.bounds.len() - 1
    }

    /// The left and the right token of each merge, in the order in which they were learned.
    pub fn merges(&self) -> &[Pair] {
        &self.merges
    }

    pub fn special_tokens(&self) -> &[String] {
        &self.special_tokens
    }

    pub fn split(&self) -> WordSplit {
        self.split
    }

    /// A Hugging Face `tokenizer.json` that gives the same IDs.
    pub fn to_json(&self) -> String {
        export::tokenizer_json(self.split, &self.special_tokens, &self.merges, &self.tokens)
    }

    /// The engine that runs [`Self::to_json`], for batches, offsets and streams.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.engine
    }

    pub(super) fn encoder(&self) -> &Encoder {
        &self.engine.encoder
    }

    /// The text in pieces, each of which ends where a word does and outside any special token.
    pub(super) fn chunks<'a>(&self, text: Text<'a>) -> impl Iterator<Item = Text<'a>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = Some(end).filter(|&start| start < text.units())?;
            end = self.encoder().chunk_end(text, start);
            Some(text.slice(start..end))
        })
    }
}
