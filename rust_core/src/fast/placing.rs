//! Finds where a text's tokens lie from their IDs alone, so that offsets need no merging.
//!
//! Where tokens only ever merge as the text that they spell, a word's tokens spell it from end to end, and
//! their lengths say where each lies. A character that was dropped or is unknown breaks that: the lengths
//! then fail to add up, or a token does not match, and the plain way answers.

use super::Encoder;
use super::alphabet::Alphabet;
use crate::pipeline::Piece;
use crate::trace::{TracedToken, count_in_characters};
use crate::unicode::is_continuation;
use crate::{Error, TokenId};

impl Encoder {
    /// Returns what `trace` would, given the text's IDs, or `None` if those do not tell.
    pub fn place(&self, text: &str, ids: &[TokenId], split_special: bool) -> Option<Vec<TracedToken>> {
        // For a byte-level model the cutter makes the last splits, and spelling bytes as letters moves nothing.
        let in_bytes = matches!(self.plan.alphabet, Alphabet::Bytes(_));
        let depth = if in_bytes { self.plan.depth } else { self.pipeline.full_depth() };
        self.plan.merges_only_text.then_some(())?;
        let (mut placed, mut words) = (Vec::with_capacity(ids.len()), 0..);
        let mut place_word = |piece: Piece, added: Option<TokenId>| {
            let (word, mut start) = (words.next(), 0);
            while start < piece.text.len() {
                let id = *ids.get(placed.len())?;
                let rest = &piece.text.as_bytes()[start..];
                let len = match added {
                    Some(added) => (id == added).then_some(rest.len()),
                    None if in_bytes => self.len_in_bytes(id).filter(|&len| len <= rest.len()),
                    None => self.len_at_start_of(rest, id),
                };
                let end = start + len.filter(|&len| len > 0)?;
                let offsets = (piece.span(start).0, piece.span(end - 1).1);
                placed.push(TracedToken { id, text: added.map(|_| piece.text.into()), offsets, word });
                start = end;
            }
            Some(())
        };
        let mut visit = |piece: Piece, added: Option<TokenId>| {
            let placed = match added {
                None if in_bytes => self
                    .plan
                    .cutter
                    .words(piece.text)
                    .into_iter()
                    .try_for_each(|word| place_word(piece.slice(word), None)),
                _ => place_word(piece, added),
            };
            placed.ok_or_else(|| Error::Input(String::new()))
        };
        self.pipeline.run(Piece::input(text, true), depth, split_special, &mut visit).ok()?;
        if !text.is_ascii() {
            count_in_characters(text, &mut placed);
        }
        (placed.len() == ids.len()).then_some(placed)
    }

    /// Returns how many bytes a token of a byte-level model stands for: one for each of its letters.
    fn len_in_bytes(&self, id: TokenId) -> Option<usize> {
        Some(self.model.vocab.token(id)?.bytes().filter(|&byte| !is_continuation(byte)).count())
    }

    /// Returns how many bytes the token stands for, if the rest of a word starts with it.
    fn len_at_start_of(&self, rest: &[u8], id: TokenId) -> Option<usize> {
        let (model, spelling) = (&self.model, self.model.vocab.token(id)?);
        let is_spelled = rest.starts_with(spelling.as_bytes());
        if model.byte_tokens[usize::from(rest[0])] == Some(id) {
            return (!is_spelled).then_some(1);
        }
        (is_spelled && model.options.unk_token.as_deref() != Some(spelling)).then_some(spelling.len())
    }
}
