//! The word cache: from a word's bytes to its IDs.
//!
//! It grows to 8 MiB of slots and 8 MiB for what does not fit in a slot, and is emptied when either is full.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use super::ids::Ids;
use crate::TokenId;
use crate::pages::Pages;

const SLOT_COUNTS: [usize; 4] = [1 << 10, 1 << 13, 1 << 16, 1 << 18];
const MAX_SPILLED_IDS: usize = 1 << 20;
const MAX_LONG_WORD_BYTES: usize = 4 << 20;
/// A longer word is unlikely to come again.
pub const LONGEST_WORD: usize = 256;
const SHORT: usize = 15;
const INLINE_IDS: usize = 3;

/// A short word's bytes, with its length in the top byte. For a longer word, a hash and its length,
/// which only narrow the search: the bytes are always compared.
pub type Key = [u64; 2];
/// The top byte of the key of any word that is not short. No slot has it.
const TOO_LONG: u64 = (SHORT as u64 + 1) << 56;
const HASHED: u64 = 1 << 62;
/// Set in a slot's key if its IDs lie outside it, so that one comparison tells an easy hit.
const SPILLED: u64 = 1 << 63;

/// For each length, the bits that a word of that length keeps of 16 bytes, and its top byte.
const SHAPES: [[u64; 4]; SHORT + 2] = {
    let (mut shapes, mut len) = ([[0, 0, TOO_LONG, 0]; SHORT + 2], 0);
    while len <= SHORT {
        let mask = (1u128 << (8 * len)) - 1;
        shapes[len] = [mask as u64, (mask >> 64) as u64, (len as u64) << 56, 0];
        len += 1;
    }
    shapes
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
struct Slot {
    key: Key,
    /// The IDs, or where the spilled IDs and a long word's bytes start; last, the number of IDs.
    value: [u32; INLINE_IDS + 1],
}

/// A word of the group that is being looked up.
#[derive(Clone, Copy, Default)]
pub struct Query {
    key: Key,
    hash: u64,
}

pub struct Cache {
    /// Linear probing, at most half full. Frequent words come first, and so sit where the search begins.
    slots: Pages<Slot>,
    used: usize,
    spilled: Vec<TokenId>,
    long_words: Vec<u8>,
    hasher: RandomState,
    seeds: Key,
}

#[inline(always)]
fn hash(key: Key, seeds: Key) -> u64 {
    let product = u128::from(key[0] ^ seeds[0]) * u128::from(key[1] ^ seeds[1]);
    (product as u64 ^ (product >> 64) as u64).rotate_right(24)
}

impl Cache {
    pub fn new() -> Self {
        let random = foldhash::quality::RandomState::default();
        Self {
            slots: Pages::zeroed(SLOT_COUNTS[0]),
            used: 0,
            spilled: Vec::new(),
            long_words: Vec::new(),
            hasher: RandomState::default(),
            seeds: [random.hash_one(0), random.hash_one(1)],
        }
    }

    /// Makes the queries for a group of words in padded text, and starts to fetch their slots.
    #[inline]
    pub fn prepare(&self, padded: &[u8], mut start: usize, ends: &[u32], queries: &mut [Query]) {
        let (slots, seeds) = (&*self.slots, self.seeds);
        for (&end, query) in ends.iter().zip(queries) {
            let bytes = u128::from_le_bytes(*padded[start..].first_chunk().expect("the text is padded"));
            let shape = SHAPES[(end as usize - start).min(SHORT + 1)];
            let key = [bytes as u64 & shape[0], (bytes >> 64) as u64 & shape[1] | shape[2]];
            *query = Query { key, hash: hash(key, seeds) };
            prefetch_index(slots, query.hash as usize & (slots.len() - 1));
            start = end as usize;
        }
    }

    /// Answers queries up to the first that is not an easy hit, and gives their number.
    #[inline]
    pub fn answer_easy(&self, queries: &[Query], ids: &mut Ids) -> usize {
        let (slots, room) = (&*self.slots, ids.room(queries.len() * INLINE_IDS + 1));
        let (mut answered, mut written) = (0, 0);
        for query in queries {
            let slot = &slots[query.hash as usize & (slots.len() - 1)];
            if (slot.key[0] ^ query.key[0]) | (slot.key[1] ^ query.key[1]) != 0 {
                break;
            }
            room[written..written + INLINE_IDS + 1].copy_from_slice(&slot.value);
            written += slot.value[INLINE_IDS] as usize;
            answered += 1;
        }
        ids.advance(written);
        answered
    }

    /// Appends the word's IDs if they are known. Completes the query of a long word, for `insert`.
    #[inline]
    pub fn answer(&self, query: &mut Query, word: &[u8], ids: &mut Ids) -> bool {
        if word.len() > SHORT {
            query.key = [self.hasher.hash_one(word), HASHED | word.len() as u64];
            query.hash = hash(query.key, self.seeds);
        }
        let slots = &*self.slots;
        let mut index = query.hash as usize;
        loop {
            let Slot { key, value } = &slots[index & (slots.len() - 1)];
            let count = value[INLINE_IDS] as usize;
            if key[1] == 0 {
                return false;
            } else if *key == query.key {
                ids.room(value.len())[..value.len()].copy_from_slice(value);
                ids.advance(count);
                return true;
            } else if *key == [query.key[0], query.key[1] | SPILLED]
                && (word.len() <= SHORT || self.long_words[value[1] as usize..].starts_with(word))
            {
                ids.extend(self.spilled[value[0] as usize..][..count].iter().copied());
                return true;
            }
            index = index.wrapping_add(1);
        }
    }

    /// Remembers a word that `answer` did not find.
    #[inline]
    pub fn insert(&mut self, query: Query, word: &[u8], ids: &[TokenId]) {
        if self.spilled.len() + ids.len() > MAX_SPILLED_IDS
            || self.long_words.len() + word.len() > MAX_LONG_WORD_BYTES
        {
            self.clear();
        } else if self.used * 2 >= self.slots.len() {
            self.grow();
        }
        let inline = |index: usize| ids.get(index).copied().unwrap_or(0);
        let mut slot = Slot { key: query.key, value: [inline(0), inline(1), inline(2), ids.len() as u32] };
        if word.len() > SHORT || ids.len() > INLINE_IDS {
            slot.key[1] |= SPILLED;
            (slot.value[0], slot.value[1]) = (self.spilled.len() as u32, self.long_words.len() as u32);
            self.spilled.extend_from_slice(ids);
            if word.len() > SHORT {
                self.long_words.extend_from_slice(word);
            }
        }
        place(&mut self.slots, slot, query.hash);
        self.used += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let Some(count) = SLOT_COUNTS.into_iter().find(|&count| count > self.slots.len()) else {
            return self.clear();
        };
        let old = std::mem::replace(&mut self.slots, Pages::zeroed(count));
        let slots = &mut *self.slots;
        for slot in old.iter().filter(|slot| slot.key[1] != 0) {
            place(slots, *slot, hash([slot.key[0], slot.key[1] & !SPILLED], self.seeds));
        }
    }

    #[cold]
    fn clear(&mut self) {
        self.slots.fill(Slot::zeroed());
        self.used = 0;
        self.spilled.clear();
        self.long_words.clear();
    }
}

#[inline(always)]
fn place(slots: &mut [Slot], slot: Slot, hash: u64) {
    let mut index = hash as usize & (slots.len() - 1);
    while slots[index].key[1] != 0 {
        index = (index + 1) & (slots.len() - 1);
    }
    slots[index] = slot;
}
