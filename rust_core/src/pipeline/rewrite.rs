//! The steps that change text, each keeping track of origins as the reference does.

use std::ops::Range;

use serde::Deserialize;
use unicode_normalization_alignments::char::is_combining_mark;
use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick, is_nfkc_quick};

use super::bert::{Bert, for_translation};
use super::charsmap::Charsmap;
use super::pattern::Pattern;
use super::piece::{Draft, Piece};
use crate::{Result, byte_alphabet};

/// Which pieces get a word mark in front, if they do not start with one.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum PrependScheme {
    #[default]
    Always,
    First,
    Never,
}

impl PrependScheme {
    pub fn marks(self, piece: Piece, mark: char) -> bool {
        (self == Self::Always || self == Self::First && piece.start == 0)
            && !piece.text.starts_with([' ', mark])
    }
}

/// A step that changes text. The variants that have a name in the file are its normalizers, and the others
/// are parts of pre-tokenizers.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "UPPERCASE")]
pub enum Rewrite {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    #[serde(rename = "Lowercase")]
    Lowercase,
    #[serde(rename = "StripAccents")]
    StripAccents,
    #[serde(rename = "BertNormalizer")]
    Bert(Bert),
    #[serde(rename = "Nmt")]
    Nmt,
    #[serde(rename = "Precompiled")]
    Precompiled(Charsmap),
    #[serde(rename = "Strip")]
    Strip {
        strip_left: bool,
        strip_right: bool,
    },
    #[serde(rename = "Prepend")]
    Prepend {
        prepend: String,
    },
    #[serde(rename = "Replace")]
    Replace {
        pattern: Pattern,
        content: String,
    },
    /// Spells each byte with its letter of the byte alphabet.
    #[serde(rename = "ByteLevel")]
    SpellBytes,
    #[serde(skip)]
    PrefixSpace,
    #[serde(skip)]
    MarkSpaces {
        mark: char,
        scheme: PrependScheme,
    },
}

impl Rewrite {
    /// Returns the new text, or `None` if the piece stays as it is. The piece is not empty.
    pub fn apply(&self, piece: Piece) -> Result<Option<Draft>> {
        if self.leaves_alone(piece) {
            return Ok(None);
        }
        let mut draft = Draft::of(piece);
        if piece.is_tracked() || !self.spares_printable_ascii() {
            self.rewrite(piece, &mut draft)?;
            return Ok(Some(draft));
        }
        let mut done = 0;
        while let Some(stretch) = next_unprintable(piece.text.as_bytes(), done) {
            draft.keep(piece, std::mem::replace(&mut done, stretch.end)..stretch.start);
            self.rewrite(piece.slice(stretch), &mut draft)?;
        }
        draft.keep(piece, done..piece.text.len());
        if matches!(self, Self::Lowercase | Self::Bert(Bert { lowercase: true, .. })) {
            draft.make_ascii_lowercase();
        }
        Ok(Some(draft))
    }

    /// Returns whether this step at most lowers the case of printable ASCII, and never looks past two such
    /// characters.
    fn spares_printable_ascii(&self) -> bool {
        match self {
            Self::Nfc | Self::Nfd | Self::Nfkc | Self::Nfkd => true,
            Self::Lowercase | Self::StripAccents | Self::Bert(_) | Self::Nmt => true,
            Self::Precompiled(map) => map.keeps_printable_ascii,
            _ => false,
        }
    }

    /// Returns whether a text can be cut before a space that has two ASCII letters on each side, and its
    /// halves be rewritten apart.
    pub fn is_local(&self) -> bool {
        self.spares_printable_ascii()
            || matches!(
                self,
                Self::Strip { strip_left: false, .. } | Self::Replace { pattern: Pattern::Spaces, .. }
            )
    }

    fn rewrite(&self, piece: Piece, draft: &mut Draft) -> Result<()> {
        let text = piece.text;
        match self {
            Self::Nfc => follow_changes(piece, text.nfc(), draft)?,
            Self::Nfd => follow_changes(piece, text.nfd(), draft)?,
            Self::Nfkc => follow_changes(piece, text.nfkc(), draft)?,
            Self::Nfkd => follow_changes(piece, text.nfkd(), draft)?,
            Self::Lowercase => map_characters(piece, char::to_lowercase, draft)?,
            Self::StripAccents => {
                map_characters(piece, |c| Some(c).filter(|&c| !is_combining_mark(c)), draft)?
            }
            Self::Bert(bert) => bert.rewrite(piece, draft)?,
            Self::Nmt => map_characters(piece, for_translation, draft)?,
            Self::Precompiled(map) => map.rewrite(piece, draft)?,
            Self::Strip { strip_left, strip_right } => {
                let end = if *strip_right { text.trim_end().len() } else { text.len() };
                let start = if *strip_left { end - text[..end].trim_start().len() } else { 0 };
                draft.keep(piece, start..end);
            }
            Self::Prepend { prepend } => {
                draft.push(prepend, piece.span(0))?;
                draft.keep(piece, 0..text.len());
            }
            Self::Replace { pattern, content } => {
                let mut done = 0;
                pattern.for_each_match(text, |found| {
                    draft.keep(piece, std::mem::replace(&mut done, found.end)..found.start);
                    draft.push(content, piece.span_before(found.end))
                })?;
                draft.keep(piece, done..text.len());
            }
            Self::SpellBytes => {
                for (at, byte) in text.bytes().enumerate() {
                    draft.push_char(byte_alphabet::letter(byte), piece.span(at))?;
                }
            }
            Self::PrefixSpace => {
                draft.push(" ", piece.span(0))?;
                draft.keep(piece, 0..text.len());
            }
            Self::MarkSpaces { mark, scheme } => {
                if scheme.marks(piece, *mark) {
                    draft.push_char(*mark, piece.span(0))?;
                }
                let mut done = 0;
                for (at, _) in text.match_indices(' ') {
                    draft.keep(piece, std::mem::replace(&mut done, at + 1)..at);
                    draft.push_char(*mark, piece.span(at))?;
                }
                draft.keep(piece, done..text.len());
            }
        }
        Ok(())
    }

    /// Returns whether this step is seen to put text at the very start, where that text comes from no
    /// character.
    pub fn inserts_at_start(&self) -> bool {
        let Self::Replace { pattern, content } = self else { return false };
        let mut inserts = false;
        for probe in ["a", "A", "1", " ", "\n", "!", "中"] {
            // A regex that fails here is reported when it fails on a text.
            let _ = pattern.for_each_match(probe, |found| {
                inserts |= found.end == 0;
                Ok(())
            });
        }
        inserts && !content.is_empty()
    }

    /// Returns whether the reference finds the text to rewrite by way of its origins.
    pub fn rewrites_by_origin(&self) -> bool {
        !matches!(
            self,
            Self::Prepend { .. } | Self::Replace { .. } | Self::PrefixSpace | Self::MarkSpaces { .. }
        )
    }

    fn leaves_alone(&self, piece: Piece) -> bool {
        let text = piece.text;
        match self {
            Self::Nfc | Self::Nfd | Self::Nfkc | Self::Nfkd | Self::StripAccents if text.is_ascii() => true,
            // Marks can trade origins even where the text comes out the same.
            Self::Nfc if !piece.is_tracked() => {
                beyond_ascii(text).all(|run| is_nfc_quick(run.chars()) == IsNormalized::Yes)
            }
            Self::Nfkc if !piece.is_tracked() => {
                beyond_ascii(text).all(|run| is_nfkc_quick(run.chars()) == IsNormalized::Yes)
            }
            Self::PrefixSpace => text.starts_with(' '),
            _ => false,
        }
    }
}

/// Gives each run of characters that are not ASCII.
fn beyond_ascii(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let near =
            32 * text.as_bytes().as_chunks::<32>().0.iter().take_while(|block| block.is_ascii()).count();
        let rest = &text[near + text[near..].bytes().position(|byte| !byte.is_ascii())?..];
        let run;
        (run, text) = rest.split_at(rest.bytes().position(|byte| byte.is_ascii()).unwrap_or(rest.len()));
        Some(run)
    })
}

/// Returns the next stretch that is not printable ASCII. It takes in one such character on each side, and
/// goes on until there are two in a row.
fn next_unprintable(text: &[u8], from: usize) -> Option<Range<usize>> {
    let is_printable = |byte: &u8| (b' '..=b'~').contains(byte);
    // A block is tested with no branch, so that it becomes vector instructions.
    let is_plain = |block: &&[u8; 32]| block.iter().fold(true, |all, byte| all & is_printable(byte));
    let near = from + 32 * text[from..].as_chunks().0.iter().take_while(is_plain).count();
    let first = near + text[near..].iter().position(|byte| !is_printable(byte))?;
    let pair = text[first..].windows(2).position(|pair| pair.iter().all(is_printable));
    Some(first.saturating_sub(1)..pair.map_or(text.len(), |len| first + len + 1))
}

pub fn map_characters<New>(piece: Piece, map: impl Fn(char) -> New, draft: &mut Draft) -> Result<()>
where
    New: IntoIterator<Item = char>,
{
    for (at, character) in piece.text.char_indices() {
        map(character).into_iter().try_for_each(|new| draft.push_char(new, piece.span(at)))?;
    }
    Ok(())
}

/// Applies a list of changes. A change above zero inserts its character. Any other replaces one, and removes
/// that many more.
pub fn follow_changes(
    piece: Piece,
    changes: impl Iterator<Item = (char, isize)>,
    draft: &mut Draft,
) -> Result<()> {
    let mut old = piece.text.char_indices();
    for (character, change) in changes {
        let at = old.offset();
        let replaces = change <= 0 && at < piece.text.len();
        draft.push_char(character, if replaces { piece.span(at) } else { piece.span_before(at) })?;
        if replaces {
            old.nth(change.unsigned_abs());
        }
    }
    Ok(())
}
