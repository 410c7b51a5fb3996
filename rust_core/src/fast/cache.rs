//! The word cache: from a word's bytes to its IDs.
//!
//! It grows to 8 MiB of slots and 8 MiB for what does not fit in a slot, and is emptied when either is full.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Level, dispatch, prelude::*, u8x16};
use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use super::misses::Misses;
use super::output::Output;
use crate::TokenId;
use crate::pages::Pages;
use crate::words::MOST_IN_GROUP;

const SLOT_COUNTS: [usize; 4] = [1 << 11, 1 << 13, 1 << 16, 1 << 18];
/// A cache that outlasts a call starts with one huge page of slots, which a few thousand words need anyway.
const LASTING_SLOTS: usize = SLOT_COUNTS[2];
/// How many words may wait for their IDs. The table can only grow when none does.
pub const MOST_WAITING: usize = SLOT_COUNTS[0] / 4;
const MAX_SPILLED_IDS: usize = 1 << 20;
const MAX_LONG_WORD_BYTES: usize = 4 << 20;
const LONGEST_WORD: usize = 96;
const SHORT: usize = 15;
const INLINE_IDS: usize = 3;

/// A short word's bytes, each inverted. UTF-8 has no byte that becomes zero, so the key tells the length too.
/// For a longer word, a hash and its length, which only narrow the search: the bytes are always compared.
pub type Key = [u64; 2];
/// These bits make a last byte that no inverted UTF-8 has.
const HASHED: u64 = 2 << 56;
/// This bit is set in a slot's key if its IDs lie outside it, so that one comparison tells an easy hit.
const SPILLED: u64 = 1 << 56;

/// This stands in place of the number of IDs, for a word that is still to be merged.
const WAITING: u32 = u32::MAX;
/// This bit is set in the number of IDs if they lie outside the slot.
const OUTSIDE: u32 = 1 << 31;

/// For each length, the bits that a word of that length keeps of 16 bytes. With all 16 it matches no slot.
const MASKS: [Key; SHORT + 2] = {
    let (mut masks, mut len) = ([[u64::MAX; 2]; SHORT + 2], 0);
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
    value: Value,
}

/// A word's IDs, or else where they start (or the number of their miss) and where a long word's bytes start.
/// The last item is the number of IDs. A copy is good until the next `Cache::complete`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Value([u32; INLINE_IDS + 1]);

impl Value {
    #[inline(always)]
    pub fn waiting(miss: usize) -> Self {
        Self([miss as u32, 0, 0, WAITING])
    }

    #[inline(always)]
    fn count(self) -> u32 {
        self.0[INLINE_IDS]
    }
}

/// The words of a group, while they are looked up.
pub struct Queries {
    keys: [Key; MOST_IN_GROUP],
    /// The slot at which each word's search begins.
    homes: [u32; MOST_IN_GROUP],
    /// The number of each word that was no easy hit, above its place in the output.
    hard: [u32; MOST_IN_GROUP],
}

impl Queries {
    pub fn new() -> Self {
        Self { keys: [[0; 2]; _], homes: [0; _], hard: [0; _] }
    }

    /// Returns the number of a word that was no easy hit, and the place that was left for it.
    #[inline(always)]
    pub fn hard(&self, index: usize) -> (usize, usize) {
        (self.hard[index] as usize >> 16, self.hard[index] as usize & 0xFFFF)
    }
}

/// Returns whether a word should be cached. Very long words seldom come again. Nor do long ones in scripts of
/// three bytes, which are mostly written without spaces, so that a word is a whole clause.
#[inline(always)]
pub fn is_worth_keeping(word: &[u8]) -> bool {
    word.len() <= SHORT || word.len() <= LONGEST_WORD && word[word.len() - 3] < 0xE0
}

pub struct Cache {
    /// The hash table, which is probed linearly and is up to five eighths full. A word that is found moves
    /// to where its search begins.
    slots: Pages<Slot>,
    used: usize,
    spilled: Vec<TokenId>,
    long_words: Vec<u8>,
    hasher: RandomState,
    seeds: Key,
    level: Level,
}

#[inline(always)]
fn hash(key: Key, seeds: Key) -> u64 {
    let product = u128::from(key[0] ^ seeds[0]) * u128::from(key[1] ^ seeds[1]);
    product as u64 ^ (product >> 64) as u64
}

impl Cache {
    pub fn new(is_lasting: bool) -> Self {
        let random = foldhash::quality::RandomState::default();
        Self {
            slots: Pages::zeroed(if is_lasting { LASTING_SLOTS } else { SLOT_COUNTS[0] }),
            used: 0,
            spilled: Vec::new(),
            long_words: Vec::new(),
            hasher: RandomState::default(),
            seeds: [random.hash_one(0), random.hash_one(1)],
            level: Level::new(),
        }
    }

    /// Appends the IDs of a group of words in padded text, and leaves one place for each word that is no easy
    /// hit. Returns how many those are.
    #[inline(never)]
    pub fn answer_easy(
        &self,
        padded: &[u8],
        start: usize,
        ends: &[u32],
        queries: &mut Queries,
        output: &mut Output,
    ) -> usize {
        dispatch!(self.level, simd => {
            self.prepare(padded, start, ends, queries);
            self.copy_hits(simd, ends.len(), queries, output)
        })
    }

    /// Makes each word's key, and starts to fetch its slot.
    #[inline(always)]
    fn prepare(&self, padded: &[u8], start: usize, ends: &[u32], queries: &mut Queries) {
        let (slots, seeds, mut start) = (&*self.slots, self.seeds, start as u32);
        for ((&end, key), home) in ends.iter().zip(&mut queries.keys).zip(&mut queries.homes) {
            let mask = MASKS[((end - start) as usize).min(SHORT + 1)];
            let [low, high]: Key = bytemuck::pod_read_unaligned(&padded[start as usize..start as usize + 16]);
            *key = [!u64::from_le(low) & mask[0], !u64::from_le(high) & mask[1]];
            *home = hash(*key, seeds) as u32 & (slots.len() as u32 - 1);
            prefetch_index(slots, *home as usize);
            start = end;
        }
    }

    /// Nothing here branches on a word, since a wrong guess costs as much as five words do.
    #[inline(always)]
    fn copy_hits<S: Simd>(&self, simd: S, count: usize, queries: &mut Queries, output: &mut Output) -> usize {
        const ROOM: usize = 4 * MOST_IN_GROUP;
        let (slots, room) = (&*self.slots, &mut output.room(ROOM + 4)[..ROOM + 4]);
        let vector = |key: &Key| u8x16::from_slice(simd, bytemuck::bytes_of(key));
        let (mut hard, mut written) = (0, 0);
        for (number, (key, &home)) in queries.keys[..count].iter().zip(&queries.homes).enumerate() {
            let slot = &slots[home as usize];
            let is_hit = vector(&slot.key).simd_eq(vector(key)).all_true();
            room[written % ROOM..][..4].copy_from_slice(&slot.value.0);
            queries.hard[hard % MOST_IN_GROUP] = (number << 16 | written) as u32;
            hard += usize::from(!is_hit);
            written += select_unpredictable(is_hit, slot.value.count(), 1) as usize;
        }
        output.advance(written);
        hard
    }

    /// Gives a word its proper key if it is a long one, and starts to fetch its slot.
    #[inline(always)]
    pub fn prepare_hard(&self, queries: &mut Queries, number: usize, word: &[u8]) {
        if word.len() > SHORT && is_worth_keeping(word) {
            let key = [self.hasher.hash_one(word) | 1, HASHED | word.len() as u64];
            let home = hash(key, self.seeds) as usize & (self.slots.len() - 1);
            prefetch_index(&*self.slots, home);
            (queries.keys[number], queries.homes[number]) = (key, home as u32);
        }
    }

    #[inline(always)]
    pub fn ids<'a>(&'a self, value: &'a Value, misses: &'a Misses) -> &'a [TokenId] {
        match value.count() {
            WAITING => misses.ids(value.0[0] as usize),
            count @ OUTSIDE.. => &self.spilled[value.0[0] as usize..][..(count - OUTSIDE) as usize],
            count => &value.0[..count as usize],
        }
    }

    /// Returns the slot of a word that was no easy hit, and whether it is new. A new one waits for this miss.
    #[inline(always)]
    pub fn find(&mut self, queries: &Queries, number: usize, word: &[u8], miss: usize) -> (usize, bool) {
        let slots = &mut *self.slots;
        let (wanted, home) = (queries.keys[number], queries.homes[number] as usize);
        let spilled_key = [wanted[0], wanted[1] | SPILLED];
        let mut index = home;
        loop {
            let Slot { key, value } = &slots[index];
            // A waiting slot stays where `complete` will look for it.
            if *key == wanted && slots[home].value.count() != WAITING {
                slots.swap(home, index);
                return (home, false);
            } else if [key[0], key[1] | SPILLED] == spilled_key
                && (word.len() <= SHORT || self.long_words[value.0[1] as usize..].starts_with(word))
            {
                return (index, false);
            } else if key[0] == 0 {
                let value = Value([miss as u32, self.long_words.len() as u32, 0, WAITING]);
                slots[index] = Slot { key: spilled_key, value };
                if word.len() > SHORT {
                    self.long_words.extend_from_slice(word);
                }
                self.used += 1;
                return (index, true);
            }
            index = (index + 1) & (slots.len() - 1);
        }
    }

    #[inline(always)]
    pub fn value(&self, slot: usize) -> Value {
        self.slots[slot].value
    }

    /// Stores the IDs of every slot that was waiting for its word to be merged.
    pub fn complete<'a>(&mut self, answers: impl Iterator<Item = (usize, &'a [TokenId])>) {
        let slots = &mut *self.slots;
        for (index, ids) in answers {
            let Slot { key, value: Value(value) } = &mut slots[index];
            if key[1] & HASHED == 0 && ids.len() <= INLINE_IDS {
                let inline = |index: usize| ids.get(index).copied().unwrap_or(0);
                *value = [inline(0), inline(1), inline(2), ids.len() as u32];
                key[1] &= !SPILLED;
            } else {
                (value[0], value[INLINE_IDS]) = (self.spilled.len() as u32, OUTSIDE | ids.len() as u32);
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
        for slot in old.iter().filter(|slot| slot.key[0] != 0) {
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
    while slots[index].key[0] != 0 {
        index = (index + 1) & (slots.len() - 1);
    }
    slots[index] = slot;
}
