//! BERT's normalizer, and the one of translation models that is much like its first stage.

use serde::Deserialize;
use unicode_categories::UnicodeCategories;
use unicode_normalization_alignments::UnicodeNormalization;

use super::piece::{Draft, Piece};
use super::rewrite::{follow_changes, map_characters};
use crate::Result;

#[derive(Deserialize)]
pub struct Bert {
    clean_text: bool,
    handle_chinese_chars: bool,
    strip_accents: Option<bool>,
    pub lowercase: bool,
}

fn is_ideograph(character: char) -> bool {
    matches!(
        u32::from(character),
        0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF | 0x2_0000..=0x2_A6DF | 0x2_A700..=0x2_B81F
            | 0x2_B920..=0x2_CEAF | 0x2_F800..=0x2_FA1F
    )
}

fn cleaned(character: char) -> Option<char> {
    match character {
        '\t' | '\n' | '\r' => Some(' '),
        ' '..='~' | '\u{4E00}'..='\u{9FFF}' => Some(character),
        _ if character == char::REPLACEMENT_CHARACTER || character.is_other() => None,
        _ if character.is_whitespace() => Some(' '),
        _ => Some(character),
    }
}

impl Bert {
    fn kept(&self, character: char) -> Option<char> {
        if self.clean_text { cleaned(character) } else { Some(character) }
    }

    pub fn rewrite(&self, piece: Piece, draft: &mut Draft) -> Result<()> {
        if piece.text.is_ascii() {
            let cased =
                |character: char| if self.lowercase { character.to_ascii_lowercase() } else { character };
            return map_characters(piece, |found| self.kept(found).map(cased), draft);
        }
        let spaced = |character: char| {
            let margin = (self.handle_chinese_chars && is_ideograph(character)).then_some(' ');
            [margin, self.kept(character), margin].into_iter().flatten()
        };
        let cased = |character: char| {
            let lower = self.lowercase.then(|| character.to_lowercase());
            lower.into_iter().flatten().chain((!self.lowercase).then_some(character))
        };
        if !self.strip_accents.unwrap_or(self.lowercase) {
            return map_characters(piece, |character| spaced(character).flat_map(cased), draft);
        }
        let (mut with_spaces, mut decomposed) = (Draft::of(piece), Draft::of(piece));
        map_characters(piece, spaced, &mut with_spaces)?;
        follow_changes(with_spaces.piece(), with_spaces.piece().text.nfd(), &mut decomposed)?;
        let is_kept = |character: &char| character.is_ascii() || !character.is_mark_nonspacing();
        map_characters(
            decomposed.piece(),
            |found| Some(found).filter(is_kept).into_iter().flat_map(cased),
            draft,
        )
    }
}

/// Returns what the normalizer `Nmt` makes of a character.
pub fn for_translation(character: char) -> Option<char> {
    match u32::from(character) {
        0x01..=0x08 | 0x0B | 0x0E..=0x1F | 0x7F | 0x8F | 0x9F => None,
        0x09 | 0x0A | 0x0C | 0x0D | 0x1680 | 0x200B..=0x200F | 0x2028 | 0x2029 | 0x2581 | 0xFEFF | 0xFFFD => {
            Some(' ')
        }
        _ => Some(character),
    }
}
