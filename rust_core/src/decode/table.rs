//! The two usual decoders as one table from ID to bytes.
//!
//! Both come down to joining each token's bytes, whenever the result is valid UTF-8. For ByteFallback
//! that is so because other tokens are whole characters, so each run of bytes is then valid by itself.

use super::steps::{Step, fallback_byte};
use crate::pages::Pages;
use crate::pipeline::Pattern;
use crate::{TokenId, byte_alphabet};

/// A token's bytes, or where they start and end in `long`. The last byte holds the length and the flags.
type Entry = [u8; 16];
const LENGTH: u8 = 0x0F;
const LONG: u8 = 0x10;
const SPECIAL: u8 = 0x20;
/// Flags a token of whole characters that reads the same after any text: it is no fallback byte, is not
/// empty, and does not end in U+FFFD.
const PLAIN: u8 = 0x40;

pub struct Table {
    entries: Pages<Entry>,
    long: Vec<u8>,
    /// Whether one space at the start of the text is dropped.
    strips_space: bool,
}

impl Table {
    /// Builds the table from each ID's token and whether it is special. Returns `None` unless the decoder is
    /// one of the two usual ones.
    pub fn new<'a>(
        steps: &[Step],
        tokens: impl ExactSizeIterator<Item = Option<(&'a str, bool)>>,
    ) -> Option<Self> {
        let (mark, strips_space) = match steps {
            [Step::ByteLevel] => (None, false),
            [
                Step::Replace { pattern: Pattern::Literal(mark), content },
                Step::ByteFallback,
                Step::Fuse,
                rest @ ..,
            ] if content == " " => {
                let strips = matches!(rest, [Step::Strip { content: ' ', start: 1, stop: 0 }]);
                // The mark may be no part of a fallback byte's name.
                let mark = crate::unicode::sole_character(mark).filter(|mark| !mark.is_ascii())?;
                (Some(mark), (strips || rest.is_empty()).then_some(strips)?)
            }
            _ => return None,
        };
        let (mut entries, mut long) = (Pages::<Entry>::zeroed(tokens.len()), Vec::new());
        let mut bytes = Vec::new();
        for (entry, token) in entries.iter_mut().zip(tokens) {
            let Some((token, special)) = token else { continue };
            bytes.clear();
            let fallback = mark.and_then(|_| fallback_byte(token));
            match mark {
                None => _ = byte_alphabet::append_bytes(token, &mut bytes),
                Some(_) if fallback.is_some() => bytes.extend(fallback),
                // It would end a run of bytes without showing.
                Some(_) if token.is_empty() => return None,
                Some(mark) => {
                    for character in
                        token.chars().map(|character| if character == mark { ' ' } else { character })
                    {
                        character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| bytes.push(byte));
                    }
                }
            }
            let whole =
                bytes.is_ascii() || str::from_utf8(&bytes).is_ok_and(|text| !text.ends_with('\u{FFFD}'));
            if bytes.len() <= usize::from(LENGTH) {
                *entry = (crate::model::pack(&bytes) | (bytes.len() as u128) << 120).to_le_bytes();
            } else {
                let bounds = [long.len(), long.len() + bytes.len(), 0, 0].map(|bound| bound as u32);
                *entry = bytemuck::cast(bounds);
                entry[15] = LONG;
                long.extend_from_slice(&bytes);
            }
            let is_plain = whole && fallback.is_none() && !bytes.is_empty();
            entry[15] |= (u8::from(special) * SPECIAL) | (u8::from(is_plain) * PLAIN);
        }
        Some(Self { entries, long, strips_space })
    }

    fn bytes<'a>(&'a self, entry: &'a Entry) -> &'a [u8] {
        if entry[15] & LONG == 0 {
            return &entry[..usize::from(entry[15] & LENGTH)];
        }
        let [start, end, ..]: [u32; 4] = bytemuck::cast(*entry);
        &self.long[start as usize..end as usize]
    }

    /// Returns the token's text, if it is plain and is not skipped.
    #[inline]
    pub fn plain_text(&self, id: TokenId, skip_special: bool) -> Option<&str> {
        let entry = self.entries.get(id as usize)?;
        let is_plain = entry[15] & PLAIN != 0 && !(skip_special && entry[15] & SPECIAL != 0);
        is_plain.then(|| str::from_utf8(self.bytes(entry)).ok()).flatten()
    }

    /// Returns the decoded text, unless it is not valid UTF-8.
    #[inline]
    pub fn join<'b>(&self, ids: &[TokenId], skip_special: bool, buffer: &'b mut Vec<u8>) -> Option<&'b str> {
        const WIDTH: usize = size_of::<Entry>();
        let entries = &*self.entries;
        let unusual = if skip_special { LONG | SPECIAL } else { LONG };
        let mut len = 0;
        for group in ids.chunks(256) {
            let room = group.len() * WIDTH;
            if buffer.len() < len + room {
                buffer.resize(len + room, 0);
            }
            for entry in group.iter().filter_map(|&id| entries.get(id as usize)) {
                if entry[15] & unusual == 0 {
                    buffer[len..len + WIDTH].copy_from_slice(entry);
                    len += usize::from(entry[15] & LENGTH);
                } else if entry[15] & unusual == LONG {
                    let bytes = self.bytes(entry);
                    buffer.resize(buffer.len().max(len + bytes.len() + room), 0);
                    buffer[len..len + bytes.len()].copy_from_slice(bytes);
                    len += bytes.len();
                }
            }
        }
        let text = simdutf8::basic::from_utf8(&buffer[..len]).ok()?;
        Some(text.strip_prefix(' ').filter(|_| self.strips_space).unwrap_or(text))
    }
}
