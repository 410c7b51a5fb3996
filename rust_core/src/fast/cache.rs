//! The word cache: from a word's bytes to its IDs.
//!
//! It grows to 8 MiB of slots and 8 MiB for what does not fit in a slot, and is emptied when either is full.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use super::output::Output;
use crate::TokenId;
use crate::pages::Pages;

const SLOT_COUNTS: [usize; 4] = [1 << 11, 1 << 13, 1 << 16, 1 << 18];
/// How many words may wait for their IDs. The table can only grow when none does.
pub const MOST_WAITING: usize = SLOT_COUNTS[0] / 4;
const MAX_SPILLED_IDS: usize = 1 << 20;
const MAX_LONG_WORD_BYTES: usize = 4 << 20;
const LONGEST_WORD: usize = 96;
const SHORT: usize = 15;
const INLINE_IDS: usize = 3;

/// A short word's bytes, with its length in the top byte. For a longer word, a hash and its length,
/// which only narrow the search: the bytes are always compared.
pub type Key = [u64; 2];
const HASHED: u64 = 1 << 62;
/// This bit is set in a slot's key if its IDs lie outside it, so that one comparison tells an easy hit.
const SPILLED: u64 = 1 << 63;

/// This stands in place of the number of IDs, in a slot whose word is still to be merged.
const WAITING: u32 = u32::MAX;

/// For each length, the bits that a word of that length keeps of 16 bytes.
const MASKS: [Key; SHORT + 1] = {
    let (mut masks, mut len) = ([[0; 2]; SHORT + 1], 0);
    while len <= SHORT {
        let mask = (1u128 << (8 * len)) - 1;
        masks[len] = [mask as u64, (mask >> 64) as u64];
        len += 1;
    }
    masks
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
struct Slot {
    key: Key,
    /// The word's IDs, or else where they start (or the number of their miss) and where a long word's bytes
    /// start. The last item is the number of IDs.
    value: [u32; INLINE_IDS + 1],
}

/// A word of the group that is being looked up.
#[derive(Clone, Copy, Default)]
pub struct Query {
    key: Key,
    hash: u64,
}

/// Returns whether a word should be cached. Very long words seldom come again. Nor do long ones in scripts of
/// three bytes, which are mostly written without spaces, so that a word is a whole clause.
#[inline(always)]
pub fn is_worth_keeping(word: &[u8]) -> bool {
    word.len() <= SHORT || word.len() <= LONGEST_WORD && word[word.len() - 3] < 0xE0
}

pub enum Answer {
    Given,
    /// The word has missed before, and is not merged yet.
    Waiting {
        miss: usize,
    },
    /// The word has been given a slot, which waits for `Cache::complete`.
    New {
        slot: usize,
    },
}

pub struct Cache {
    /// The hash table, which is probed linearly and is up to five eighths full. Frequent words come first,
    /// and so sit where the search begins.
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
    #[inline(never)]
    pub fn prepare(&self, padded: &[u8], mut start: usize, ends: &[u32], queries: &mut [Query]) {
        let (slots, seeds) = (&*self.slots, self.seeds);
        for (&end, query) in ends.iter().zip(queries) {
            let len = end as usize - start;
            let key = match (MASKS.get(len), padded.get(start..start + 16)) {
                (Some(mask), Some(bytes)) => {
                    let [low, high]: Key = bytemuck::pod_read_unaligned(bytes);
                    [u64::from_le(low) & mask[0], u64::from_le(high) & mask[1] | (len as u64) << 56]
                }
                _ => self.long_key(&padded[start..end as usize]).into(),
            };
            let hash = hash(key, seeds);
            *query = Query { key, hash };
            prefetch_index(slots, hash as usize & (slots.len() - 1));
            start = end as usize;
        }
    }

    /// A pair comes back in registers. An array would put every word's key on the stack.
    #[cold]
    fn long_key(&self, word: &[u8]) -> (u64, u64) {
        match is_worth_keeping(word) {
            true => (self.hasher.hash_one(word), HASHED | word.len() as u64),
            false => (0, HASHED),
        }
    }

    /// Answers queries up to the first that is not an easy hit, and gives their number.
    #[inline(always)]
    pub fn answer_easy(&self, queries: &[Query], output: &mut Output) -> usize {
        let (slots, room) = (&*self.slots, output.room(queries.len() * INLINE_IDS + 1));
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
        output.advance(written);
        answered
    }

    /// Appends the word's IDs if they are known. If the word is new, it waits as the miss of this number.
    #[inline(always)]
    pub fn answer(&mut self, query: &Query, word: &[u8], miss: usize, output: &mut Output) -> Answer {
        let slots = &mut *self.slots;
        let spilled_key = [query.key[0], query.key[1] | SPILLED];
        let mut index = query.hash as usize;
        loop {
            index &= slots.len() - 1;
            let Slot { key, value } = &slots[index];
            let (first, count) = (value[0] as usize, value[INLINE_IDS]);
            if *key == query.key {
                output.room(value.len())[..value.len()].copy_from_slice(value);
                output.advance(count as usize);
                return Answer::Given;
            } else if *key == spilled_key
                && (word.len() <= SHORT || self.long_words[value[1] as usize..].starts_with(word))
            {
                if count == WAITING {
                    return Answer::Waiting { miss: first };
                }
                output.extend(&self.spilled[first..][..count as usize]);
                return Answer::Given;
            } else if key[1] == 0 {
                slots[index] =
                    Slot { key: spilled_key, value: [miss as u32, self.long_words.len() as u32, 0, WAITING] };
                if word.len() > SHORT {
                    self.long_words.extend_from_slice(word);
                }
                self.used += 1;
                return Answer::New { slot: index };
            }
            index += 1;
        }
    }

    /// Stores the IDs of every slot that was waiting for its word to be merged.
    pub fn complete<'a>(&mut self, answers: impl Iterator<Item = (usize, &'a [TokenId])>) {
        let slots = &mut *self.slots;
        for (index, ids) in answers {
            let Slot { key, value } = &mut slots[index];
            if key[1] & HASHED == 0 && ids.len() <= INLINE_IDS {
                let inline = |index: usize| ids.get(index).copied().unwrap_or(0);
                *value = [inline(0), inline(1), inline(2), ids.len() as u32];
                key[1] &= !SPILLED;
            } else {
                (value[0], value[INLINE_IDS]) = (self.spilled.len() as u32, ids.len() as u32);
                self.spilled.extend_from_slice(ids);
            }
        }
        if self.spilled.len() > MAX_SPILLED_IDS || self.long_words.len() > MAX_LONG_WORD_BYTES {
            self.clear();
        } else if self.used * 8 >= self.slots.len() * 5 {
            self.grow();
        }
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
