//! Turns IDs back into text.

mod steps;
mod stream;
mod table;

use std::borrow::Cow;

use serde_json::Value;
use steps::Step;
pub use stream::DecodeStream;
use table::Table;

use crate::document::components;
use crate::fast::Encoder;
use crate::pipeline::growth_limit;
use crate::{Result, TokenId};

pub struct Decoder {
    /// The decoder's steps. `None` means that the file has no decoder, and the tokens are joined by spaces.
    steps: Option<Vec<Step>>,
    table: Option<Table>,
    /// Whether each ID is special. It is the spelling that counts, so a token can be special without having
    /// been added.
    special: Vec<bool>,
}

fn spelling(encoder: &Encoder, id: TokenId) -> Option<&str> {
    encoder.pipeline.added.spellings.get(&id).map(String::as_str).or_else(|| encoder.model.vocab.token(id))
}

impl Decoder {
    pub fn new(value: &Value, encoder: &Encoder) -> Result<Self> {
        let steps = components(value, "decoder", "decoders")?;
        let (added, vocab) = (&encoder.pipeline.added, &encoder.model.vocab);
        let id_count =
            vocab.id_count().max(added.spellings.last_key_value().map_or(0, |(&id, _)| id as usize + 1));
        let mut special = vec![false; id_count];
        for id in
            added.spellings.keys().copied().chain(added.special.iter().filter_map(|token| vocab.id(token)))
        {
            special[id as usize] = spelling(encoder, id).is_some_and(|token| added.special.contains(token));
        }
        let mut spellings = added.spellings.iter().peekable();
        let tokens = (0..id_count as TokenId).map(|id| {
            let added = spellings.next_if(|&(&added, _)| added == id).map(|(_, token)| token.as_str());
            Some((added.or_else(|| vocab.token(id))?, special[id as usize]))
        });
        Ok(Self { table: Table::new(&steps, tokens), steps: (!value.is_null()).then_some(steps), special })
    }

    /// Returns one more than the highest ID.
    pub fn id_count(&self) -> usize {
        self.special.len()
    }

    #[inline]
    pub fn plain_text(&self, id: TokenId, skip_special: bool) -> Option<&str> {
        self.table.as_ref()?.plain_text(id, skip_special)
    }

    /// Decodes IDs into text, and leaves out IDs that have no token.
    #[inline]
    pub fn decode<'b>(
        &self,
        encoder: &Encoder,
        ids: &[TokenId],
        skip_special: bool,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Cow<'b, str>> {
        if let Some(text) = self.table.as_ref().and_then(|table| table.join(ids, skip_special, buffer)) {
            return Ok(text.into());
        }
        let kept = ids.iter().filter(|&&id| !(skip_special && self.special.get(id as usize) == Some(&true)));
        self.decode_tokens(kept.filter_map(|&id| spelling(encoder, id)).map(String::from).collect())
            .map(Cow::from)
    }

    fn decode_tokens(&self, tokens: Vec<String>) -> Result<String> {
        let Some(steps) = &self.steps else { return Ok(tokens.join(" ")) };
        let limit = growth_limit(tokens.iter().map(String::len).sum());
        Ok(steps.iter().try_fold(tokens, |tokens, step| step.apply(tokens, limit))?.concat())
    }
}
