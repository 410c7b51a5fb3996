//! The normalizer `Precompiled`: SentencePiece's table of replacements, applied as the reference applies it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use unicode_segmentation::UnicodeSegmentation;

use super::piece::{Draft, Piece};
use super::rewrite::follow_changes;
use crate::Result;

/// A cluster of characters of up to this many bytes is looked up whole, and a longer one by its characters.
const WHOLE_CLUSTER: usize = 5;

#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub struct Charsmap {
    /// A double-array trie, in the layout of darts-clone. Its values are positions in `replacements`.
    units: Vec<u32>,
    /// Each replacement ends with a NUL.
    replacements: String,
    pub keeps_printable_ascii: bool,
}

#[derive(Deserialize)]
struct Written {
    precompiled_charsmap: String,
}

impl TryFrom<Written> for Charsmap {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(written.precompiled_charsmap);
        let mut map = bytes.ok().and_then(|bytes| Self::read(&bytes)).ok_or("its table is damaged")?;
        map.keeps_printable_ascii = (b' '..=b'~').all(|byte| map.replacement(&[byte]).is_none());
        Ok(map)
    }
}

impl Charsmap {
    fn read(bytes: &[u8]) -> Option<Self> {
        let (size, rest) = bytes.split_first_chunk()?;
        let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize / 4 * 4)?;
        let units = trie.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit)).collect();
        Some(Self {
            units,
            replacements: str::from_utf8(replacements).ok()?.into(),
            keeps_printable_ascii: false,
        })
    }

    /// Returns the replacement of the shortest entry that the text starts with.
    fn replacement(&self, text: &[u8]) -> Option<&str> {
        let offset = |unit: u32| (unit as usize >> 10) << if unit & 1 << 9 != 0 { 8 } else { 0 };
        let mut node = offset(*self.units.first()?);
        for &byte in text.iter().take_while(|&&byte| byte != 0) {
            node ^= usize::from(byte);
            let unit = *self.units.get(node).filter(|&&unit| unit & (1 << 31 | 0xFF) == u32::from(byte))?;
            node ^= offset(unit);
            if unit & 1 << 8 != 0 {
                let start = self.units.get(node)? & !(1 << 31);
                let rest = self.replacements.get(start as usize..)?;
                return Some(&rest[..rest.bytes().position(|byte| byte == 0).unwrap_or(rest.len())]);
            }
        }
        None
    }

    pub fn rewrite(&self, piece: Piece, draft: &mut Draft) -> Result<()> {
        let text = piece.text;
        // In ASCII each character is a cluster of its own, but for CR and LF.
        if piece.is_tracked() || !text.is_ascii() || text.contains('\r') {
            return follow_changes(piece, self.changes(text).into_iter(), draft);
        }
        let mut characters = (0..text.len()).map(|at| &text[at..=at]);
        characters.try_for_each(|old| draft.push(self.replacement(old.as_bytes()).unwrap_or(old), (0, 0)))
    }

    /// Returns the changes to a text, in the form that `follow_changes` reads.
    fn changes(&self, text: &str) -> Vec<(char, isize)> {
        let mut changes: Vec<(char, isize)> = Vec::with_capacity(text.len());
        let mut replace = |old: &str, new: &str| {
            let mut unmatched = old.chars();
            changes.extend(new.chars().map(|character| (character, unmatched.next().is_none().into())));
            // Characters that go are charged to the last one that was written, whichever that is.
            if let Some((_, change)) = changes.last_mut() {
                *change -= unmatched.count() as isize;
            }
        };
        for cluster in text.graphemes(true) {
            let whole =
                (cluster.len() <= WHOLE_CLUSTER).then(|| self.replacement(cluster.as_bytes())).flatten();
            match whole {
                Some(new) => replace(cluster, new),
                None => cluster
                    .matches(|_| true)
                    .for_each(|old| replace(old, self.replacement(old.as_bytes()).unwrap_or(old))),
            }
        }
        changes
    }
}
