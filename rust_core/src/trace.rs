//! The plain way from text to tokens: every step as declared, no cache, and the origin of each token.

use crate::model::{Merger, Model, Parts, merge_word};
use crate::pipeline::{Piece, Pipeline};
use crate::unicode::is_continuation;
use crate::{Result, TokenId};

/// A token, and where it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct TracedToken {
    /// The token's number in the vocabulary.
    pub id: TokenId,
    /// The text that an added token or Unigram's unknown one matched, or the name of an inserted one.
    pub text: Option<Box<str>>,
    /// The characters of the input that the token came from.
    pub offsets: (u32, u32),
    /// The number of the token's word, counting added tokens as words. Tokens from a template have none.
    pub word: Option<u32>,
}

impl TracedToken {
    pub(crate) fn spelling<'a>(&'a self, model: &'a Model) -> &'a str {
        self.text.as_deref().or_else(|| model.vocab.token(self.id)).unwrap_or_default()
    }
}

pub fn trace(
    pipeline: &Pipeline,
    model: &Model,
    text: &str,
    split_special: bool,
) -> Result<Vec<TracedToken>> {
    let mut traced = Vec::new();
    let (mut merger, mut symbols, mut bounds, mut tokens) =
        (Merger::new(), Vec::new(), Vec::new(), Vec::new());
    let (mut words, mut parts) = (0.., Parts::default());
    pipeline.run(Piece::input(text, true), pipeline.full_depth(), split_special, &mut |piece, added| {
        let word = words.next();
        // Fallback bytes of an affix can run past the word. The reference then leaves the range as it is.
        let origin = |start: usize, end: usize| match end <= piece.text.len() {
            true => (piece.span(start).0, piece.span(end - 1).1),
            false => (start as u32, end as u32),
        };
        if let Some(id) = added {
            traced.push(TracedToken {
                id,
                text: Some(piece.text.into()),
                offsets: origin(0, piece.text.len()),
                word,
            });
            return Ok(());
        }
        if !model.is_bpe() {
            traced.extend(model.split(piece.text, &mut parts)?.iter().map(|(id, bytes)| {
                let text = model.shows_text_for(*id).then(|| piece.text[bytes.clone()].into());
                TracedToken { id: *id, text, offsets: origin(bytes.start, bytes.end), word }
            }));
            return Ok(());
        }
        symbols.clear();
        bounds.clear();
        bounds.push(0);
        model.symbols(piece.text, |id, len| {
            bounds.push(bounds[symbols.len()] + len);
            symbols.push(id);
        })?;
        merge_word(&mut merger, &model.pairs, &symbols, &mut tokens);
        for (index, token) in tokens.iter().enumerate() {
            let end = tokens.get(index + 1).map_or(symbols.len(), |next| next.start as usize);
            let offsets = origin(bounds[token.start as usize], bounds[end]);
            traced.push(TracedToken { id: token.id, text: None, offsets, word });
        }
        Ok(())
    })?;
    count_in_characters(text, &mut traced);
    Ok(traced)
}

/// Turns offsets in bytes into offsets in characters.
pub fn count_in_characters(text: &str, tokens: &mut [TracedToken]) {
    let mut count = 0;
    let character_of_byte = text.bytes().map(|byte| {
        count += u32::from(!is_continuation(byte));
        count - 1
    });
    let characters: Vec<u32> = character_of_byte.collect();
    for TracedToken { offsets: (start, end), .. } in tokens {
        if let Some(&first) = characters.get(*start as usize) {
            let past_the_text = if *end as usize == text.len() { count } else { first + 2 };
            (*start, *end) = (first, characters.get(*end as usize).copied().unwrap_or(past_the_text));
        }
    }
}
