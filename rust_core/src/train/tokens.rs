//! What each token of a trained tokenizer spells.

use foldhash::HashMap;

use super::{BYTE_TOKENS, Pair};
use crate::{Error, Result, TokenId, byte_alphabet};

/// The limit on all tokens together. Each merge can double a token's length, so a few dozen could fill any
/// memory.
const MAX_VOCABULARY_BYTES: usize = 64 << 20;
const MAX_SPECIAL_BYTES: usize = 256;

/// The bytes of each token.
pub struct Tokens {
    bytes: Vec<u8>,
    /// Where each token starts, and where the last one ends.
    bounds: Vec<u32>,
}

impl Tokens {
    pub fn new(merges: &[Pair], special_tokens: &[String]) -> Result<Self> {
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

    pub fn get(&self, id: TokenId) -> Option<&[u8]> {
        let &[start, end] = self.bounds.get(id as usize..)?.first_chunk()?;
        Some(&self.bytes[start as usize..end as usize])
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bounds.windows(2).map(|bounds| &self.bytes[bounds[0] as usize..bounds[1] as usize])
    }

    /// Refuses two tokens with the same bytes, since a `tokenizer.json` knows tokens only by their spelling.
    /// Training never makes one twice.
    pub fn check_distinct(&self, first_special: usize) -> Result<()> {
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

pub fn check_special(token: &str) -> Result<()> {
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
