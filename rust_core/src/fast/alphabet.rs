//! Turns a word, as it stands in the text, straight into the symbols that BPE starts from.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::seeds::Seeds;
use super::whole_words::WholeWords;
use crate::model::{Merge, Model};
use crate::unicode::{code_at, is_continuation, sole_character};
use crate::{Result, TokenId, byte_alphabet};

/// A longer word is turned into symbols in blocks of about this many bytes.
pub const BLOCK: usize = 1 << 16;

/// Writes the symbols of a range of a word's bytes, and returns their number.
type BlockWriter<'a> = Box<dyn Fn(Range<usize>, &mut [TokenId]) -> usize + 'a>;

pub enum Alphabet {
    Bytes(Box<Bytes>),
    Characters(Characters),
    /// No shortcut: the pipeline has spelled the word, and the model reads it.
    Spelled,
}

impl Alphabet {
    /// Returns the tokens that skip the merges, unless there are none or `symbols` looks for them itself.
    #[inline]
    pub fn whole_words(&self) -> Option<&WholeWords> {
        if let Self::Bytes(bytes) = self { bytes.whole_words.as_ref() } else { None }
    }

    /// Returns the symbols that a word starts out as. It must be valid UTF-8, and not in `whole_words`.
    #[inline]
    pub fn symbols<'r>(
        &self,
        model: &Model,
        word: &[u8],
        room: &'r mut Vec<TokenId>,
    ) -> Result<&'r [TokenId]> {
        if room.len() < word.len() {
            room.resize(word.len(), 0);
        }
        let count = match self {
            Self::Bytes(bytes) => bytes.symbols(word, 0..word.len(), room),
            Self::Characters(characters) => characters.symbols(model, word, room),
            Self::Spelled => {
                room.clear();
                model.symbols(&String::from_utf8_lossy(word), |id, _| room.push(id))?;
                room.len()
            }
        };
        Ok(&room[..count])
    }

    /// Returns a function that appends the same symbols, one block on each call, and false when none is left.
    /// Returns `None` if the word can only be read whole.
    pub fn in_blocks<'a>(
        &'a self,
        model: &'a Model,
        word: &'a [u8],
    ) -> Option<impl FnMut(&mut Vec<TokenId>) -> bool + 'a> {
        let write: BlockWriter = match self {
            Self::Bytes(bytes) if bytes.whole_word(word).is_none() => {
                Box::new(|block, room| bytes.symbols(word, block, room))
            }
            Self::Characters(characters) => {
                Box::new(|block, room| characters.symbols(model, &word[block], room))
            }
            _ => return None,
        };
        let mut done = 0;
        Some(move |symbols: &mut Vec<TokenId>| {
            let end = (done + BLOCK..word.len()).find(|&at| !is_continuation(word[at])).unwrap_or(word.len());
            let (block, before) = (std::mem::replace(&mut done, end)..end, symbols.len());
            symbols.resize(before + block.len(), 0);
            let count = write(block.clone(), &mut symbols[before..]);
            symbols.truncate(before + count);
            !block.is_empty()
        })
    }
}

/// The bytes that each token of a byte-level vocabulary spells; none if it is spelled otherwise.
pub struct RawTokens {
    bytes: Vec<u8>,
    bounds: Vec<u32>,
}

impl RawTokens {
    fn new(model: &Model) -> Self {
        let mut raw = Self { bytes: Vec::new(), bounds: vec![0] };
        for id in 0..model.vocab.id_count() as TokenId {
            if !byte_alphabet::append_bytes(model.vocab.token(id).unwrap_or_default(), &mut raw.bytes) {
                raw.bytes.truncate(raw.bounds[id as usize] as usize);
            }
            raw.bounds.push(raw.bytes.len() as u32);
        }
        raw
    }

    pub fn get(&self, id: TokenId) -> &[u8] {
        &self.bytes[self.bounds[id as usize] as usize..self.bounds[id as usize + 1] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], TokenId)> {
        (0..self.bounds.len() as TokenId - 1)
            .map(|id| (self.get(id), id))
            .filter(|(bytes, _)| !bytes.is_empty())
    }
}

/// Returns whether UTF-8 can hold this byte.
fn occurs(byte: u8) -> bool {
    !matches!(byte, 0xC0 | 0xC1 | 0xF5..)
}

/// The alphabet of a byte-level model, which maps bytes to tokens without spelling them first.
pub struct Bytes {
    ids: [Option<TokenId>; 256],
    seeds: Seeds,
    /// All the tokens, for a model in which a word that is a token skips the merges.
    whole_words: Option<WholeWords>,
}

impl Bytes {
    /// Builds the alphabet, or returns `None` if a byte can become anything but its own token or nothing.
    pub fn new(model: &Model, merges: &[Merge]) -> Option<Self> {
        let options = &model.options;
        let ids = std::array::from_fn(|byte| {
            model.vocab.id(byte_alphabet::letter(byte as u8).encode_utf8(&mut [0; 4]))
        });
        let complete = (0..=255).all(|byte| ids[usize::from(byte)].is_some() || !occurs(byte));
        if !options.has_no_affixes() || !complete && (options.unk_token.is_some() || options.byte_fallback) {
            return None;
        }
        let raw = RawTokens::new(model);
        let whole_words = options.ignore_merges.then(|| WholeWords::new(&raw));
        Some(Self { ids, seeds: Seeds::new(model, merges, &raw, &ids), whole_words })
    }

    #[inline]
    fn whole_word(&self, word: &[u8]) -> Option<TokenId> {
        let words = self.whole_words.as_ref()?;
        words.find(&words.probe(word)?)
    }

    /// Writes the symbols of a part of the word, and returns their number.
    #[inline(always)]
    fn symbols(&self, word: &[u8], part: Range<usize>, symbols: &mut [TokenId]) -> usize {
        let (mut at, mut count) = (part.start, 0);
        // Whether a character has a seed cannot be guessed, so its bytes are always written, and then
        // perhaps taken back.
        let write = |byte: u8, symbols: &mut [TokenId], count: usize| {
            let id = self.ids[usize::from(byte)];
            symbols[count] = id.unwrap_or(0);
            count + usize::from(id.is_some())
        };
        while at < part.end {
            if word[at].is_ascii() {
                (at, count) = (at + 1, write(word[at], symbols, count));
                continue;
            }
            let (code, len) = code_at(word, at);
            // Outside the word there is no neighbour, so any byte may stand in.
            let byte = |at: usize| word.get(at).copied().unwrap_or(b'0');
            let (seed, is_safe) = self.seeds.get(code, byte(at.wrapping_sub(1)), byte(at + len));
            let spelled = match word[at..at + len] {
                [first, second, third] => {
                    let count = write(first, symbols, count);
                    let count = write(second, symbols, count);
                    write(third, symbols, count)
                }
                ref bytes => bytes.iter().fold(count, |count, &byte| write(byte, symbols, count)),
            };
            symbols[count] = select_unpredictable(is_safe, seed, symbols[count]);
            (at, count) = (at + len, select_unpredictable(is_safe, count + 1, spelled));
        }
        count
    }
}

/// The alphabet of a model in which each character is a token or falls back on its bytes, wherever it stands.
pub struct Characters {
    /// For each code point up to U+FFFF, one more than the character's ID, or zero.
    ids: Vec<TokenId>,
}

impl Characters {
    /// Builds the alphabet, in which a space stands for `space_mark` if there is one. Returns `None` if a
    /// character can be unknown.
    pub fn new(model: &Model, space_mark: Option<char>) -> Option<Self> {
        let mut ids = vec![0; 1 << 16];
        for (token, id) in model.vocab.iter().filter(|(token, _)| token.len() <= 3) {
            if let Some(character) = sole_character(token) {
                ids[character as usize] = id + 1;
            }
        }
        if let Some(mark) = space_mark {
            ids[usize::from(b' ')] = model.vocab.id(mark.encode_utf8(&mut [0; 4]))? + 1;
        }
        let covered = |byte: u8| {
            model.byte_tokens[usize::from(byte)].is_some()
                || byte.is_ascii() && ids[usize::from(byte)] > 0
                || !occurs(byte)
        };
        (model.options.has_no_affixes() && !model.options.ignore_merges && (0..=255).all(covered))
            .then_some(Self { ids })
    }

    /// Writes the word's symbols, and returns their number.
    #[inline]
    fn symbols(&self, model: &Model, word: &[u8], symbols: &mut [TokenId]) -> usize {
        let (mut at, mut count) = (0, 0);
        let mut write = |id| {
            symbols[count] = id;
            count += 1;
        };
        while at < word.len() {
            let (code, len) = code_at(word, at);
            let bytes = &word[at..at + len];
            let id = match self.ids.get(code as usize) {
                Some(id) => id.checked_sub(1),
                None => model.vocab.id(&String::from_utf8_lossy(bytes)),
            };
            match id {
                Some(id) => write(id),
                None => {
                    bytes.iter().filter_map(|&byte| model.byte_tokens[usize::from(byte)]).for_each(&mut write)
                }
            }
            at += len;
        }
        count
    }
}
