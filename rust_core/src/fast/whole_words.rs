//! Looks up whole words, for models with `ignore_merges`, in which a word that is a token is never merged.

use super::alphabet::RawTokens;
use crate::TokenId;
use crate::model::{ByteMap, Probe};

const LONG: usize = 13;

pub struct WholeWords {
    ids: ByteMap,
    /// A bit for the ending of each long token. Few long words are tokens, and this spares most of the
    /// others a trip to memory.
    endings: Box<[u64; 1024]>,
}

/// Returns the word and the bit of `endings` that stand for a long word.
#[inline(always)]
fn ending(word: &[u8]) -> Option<(usize, u64)> {
    let last = u64::from_le_bytes(*word.last_chunk().filter(|_| word.len() >= LONG)?);
    let hash = (last ^ word.len() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48;
    Some((hash as usize / 64, 1 << (hash % 64)))
}

impl WholeWords {
    pub fn new(raw: &RawTokens) -> Self {
        let mut words = Self { ids: ByteMap::with_room_for(raw.iter().count()), endings: Box::new([0; _]) };
        words.ids.extend(raw.iter()).expect("tokens that are spelled differently have different bytes");
        raw.iter().filter_map(|(token, _)| ending(token)).for_each(|(at, bit)| words.endings[at] |= bit);
        words
    }

    #[inline(always)]
    fn may_hold(&self, word: &[u8]) -> bool {
        ending(word).is_none_or(|(at, bit)| self.endings[at] & bit != 0)
    }

    /// Starts to look a word up, unless it is plainly no token.
    #[inline(always)]
    pub fn probe<'a>(&self, word: &'a [u8]) -> Option<Probe<'a>> {
        self.may_hold(word).then(|| self.ids.probe(word))
    }

    #[inline(always)]
    pub fn find(&self, probe: &Probe) -> Option<TokenId> {
        self.ids.find(probe)
    }
}
