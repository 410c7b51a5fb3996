//! Decoding token by token, with the very behaviour of the reference's `DecodeStream`.
//!
//! The stream decodes the tokens that last gave text together with those that came since, and gives
//! out what that adds, unless it ends in U+FFFD.

use crate::{Error, Result, TokenId, Tokenizer};

/// Turns IDs into text as they arrive.
#[derive(Clone, Default)]
pub struct DecodeStream {
    skip_special: bool,
    ids: Vec<TokenId>,
    /// The text of the first `prefix_ids` tokens, which is not given out again.
    prefix: String,
    prefix_ids: usize,
    fresh: String,
    buffer: Vec<u8>,
}

fn is_complete(text: &str) -> bool {
    !text.ends_with(char::REPLACEMENT_CHARACTER)
}

impl DecodeStream {
    /// Starts a stream after a prompt, whose own text is not given out.
    pub fn new(prompt: Vec<TokenId>, skip_special: bool) -> Self {
        Self { skip_special, ids: prompt, ..Self::default() }
    }

    /// Returns the text that these tokens complete, if any.
    pub fn step(&mut self, tokenizer: &Tokenizer, ids: &[TokenId]) -> Result<Option<&str>> {
        let Self { skip_special, buffer, .. } = self;
        if self.prefix.is_empty() && !self.ids.is_empty() {
            let text = tokenizer.decode_with(&self.ids, *skip_special, buffer)?;
            if is_complete(&text) {
                self.prefix.push_str(&text);
                self.prefix_ids = self.ids.len();
            }
        }
        self.ids.extend_from_slice(ids);
        let text = tokenizer.decode_with(&self.ids, *skip_special, buffer)?;
        if text.len() <= self.prefix.len() || !is_complete(&text) {
            return Ok(None);
        }
        let Some(fresh) = text.strip_prefix(&self.prefix) else {
            return Err(Error::InvalidPrefix { prefix: self.prefix.clone(), text: text.into_owned() });
        };
        fresh.clone_into(&mut self.fresh);
        self.ids.drain(..self.prefix_ids);
        self.prefix_ids = self.ids.len();
        (*tokenizer.decode_with(&self.ids, *skip_special, buffer)?).clone_into(&mut self.prefix);
        Ok(Some(&self.fresh))
    }

    /// Returns whether some text has been read and nothing is held back. A token that has a
    /// [`Tokenizer::plain_text`] then gives just that, and leaves the stream settled, with only that token in
    /// it. So a caller may answer a run of such tokens itself, and then `resume_after` the last.
    #[doc(hidden)]
    pub fn is_settled(&self) -> bool {
        !self.prefix.is_empty() && self.prefix_ids == self.ids.len()
    }

    #[doc(hidden)]
    pub fn resume_after(&mut self, plain: TokenId) {
        // The next step decodes it again, as it would a prompt.
        self.ids.clear();
        self.ids.push(plain);
        self.prefix.clear();
    }
}
