//! How often each distinct word occurs.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use crate::pages::Pages;

const INLINE_BYTES: usize = 15;
const LONG: u64 = 0xFF << 56;
/// How many words wait for memory at once.
const IN_FLIGHT: usize = 32;

/// A short word's bytes, with its length in the last byte. For a long word: its hash, then `LONG` above
/// its place in `long_words`.
type Key = [u64; 2];

/// A slot of the table, which is empty while its count is zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    key: Key,
    count: u64,
}

pub struct WordTable {
    slots: Pages<Slot>,
    len: usize,
    /// The bytes of the long words. Each word has its length in front, in four bytes.
    long_words: Vec<u8>,
    hasher: RandomState,
}

impl Default for WordTable {
    fn default() -> Self {
        Self { slots: Pages::zeroed(1 << 10), len: 0, long_words: Vec::new(), hasher: RandomState::default() }
    }
}

fn long_word(long_words: &[u8], key: Key) -> &[u8] {
    let (len, rest) = long_words[(key[1] & !LONG) as usize..].split_at(4);
    &rest[..bytemuck::pod_read_unaligned::<u32>(len) as usize]
}

fn hash(hasher: &RandomState, [low, high]: Key) -> usize {
    (if high >= LONG { low } else { hasher.hash_one(u128::from(high) << 64 | u128::from(low)) }) as usize
}

impl WordTable {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Counts the words that follow each other from `start` on. At least 16 bytes follow each one's start.
    pub fn count(&mut self, padded: &[u8], mut start: usize, ends: &[u32]) {
        self.reserve(ends.len());
        let slots = &mut *self.slots;
        let mut probes = [([0; 2], 0); IN_FLIGHT];
        for ends in ends.chunks(IN_FLIGHT) {
            let mut at = start;
            for (probe, &end) in probes.iter_mut().zip(ends) {
                let key = key_of(&self.hasher, &padded[at..], end as usize - at);
                *probe = (key, hash(&self.hasher, key) & (slots.len() - 1));
                prefetch_index(&*slots, probe.1);
                at = end as usize;
            }
            for (&(key, index), &end) in probes.iter().zip(ends) {
                // A stored key of a long word never equals a new one, whose place is still unset.
                if slots[index].key == key {
                    slots[index].count += 1;
                } else {
                    let word = &padded[start..end as usize];
                    self.len += usize::from(add(slots, &mut self.long_words, key, index, word, 1));
                }
                start = end as usize;
            }
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        // All at once, as words that arrive in the order of their slots would crowd a smaller table.
        self.reserve(other.len);
        let slots = &mut *self.slots;
        for slot in other.slots.iter().filter(|slot| slot.count > 0) {
            let (key, word) = match slot.key[1] {
                ..LONG => (slot.key, &[][..]),
                _ => {
                    let word = long_word(&other.long_words, slot.key);
                    (key_of(&self.hasher, word, word.len()), word)
                }
            };
            let index = hash(&self.hasher, key);
            self.len += usize::from(add(slots, &mut self.long_words, key, index, word, slot.count));
        }
    }

    /// Visits each word with its count, in no fixed order.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8], u64)) {
        for slot in self.slots.iter().filter(|slot| slot.count > 0) {
            if slot.key[1] >= LONG {
                visit(long_word(&self.long_words, slot.key), slot.count);
            } else {
                let bytes: [u8; 16] = bytemuck::cast(slot.key.map(u64::to_le_bytes));
                visit(&bytes[..bytes[INLINE_BYTES].into()], slot.count);
            }
        }
    }

    fn reserve(&mut self, more: usize) {
        let needed = (self.len + more) * 3 / 2;
        if needed < self.slots.len() {
            return;
        }
        let old = std::mem::replace(&mut self.slots, Pages::zeroed((needed + 1).next_power_of_two()));
        let slots = &mut *self.slots;
        let mask = slots.len() - 1;
        for slot in old.iter().filter(|slot| slot.count > 0) {
            let mut index = hash(&self.hasher, slot.key) & mask;
            while slots[index].count > 0 {
                index = (index + 1) & mask;
            }
            slots[index] = *slot;
        }
    }
}

/// Returns the key of the first `len` bytes. `bytes` must hold at least 16.
#[inline(always)]
fn key_of(hasher: &RandomState, bytes: &[u8], len: usize) -> Key {
    match bytes.first_chunk() {
        Some(&window) if len <= INLINE_BYTES => {
            let packed = u128::from_le_bytes(window) & ((1 << (8 * len)) - 1) | (len as u128) << 120;
            [packed as u64, (packed >> 64) as u64]
        }
        _ => [hasher.hash_one(&bytes[..len]), u64::MAX],
    }
}

/// Counts a word, and returns whether it is new. Only a long word's bytes are read.
fn add(
    slots: &mut [Slot],
    long: &mut Vec<u8>,
    mut key: Key,
    mut index: usize,
    word: &[u8],
    count: u64,
) -> bool {
    let is_long = key[1] >= LONG;
    loop {
        index &= slots.len() - 1;
        let slot = &mut slots[index];
        if slot.count == 0 {
            if is_long {
                key[1] = LONG | long.len() as u64;
                long.extend_from_slice(&(word.len() as u32).to_ne_bytes());
                long.extend_from_slice(word);
            }
            *slot = Slot { key, count };
            return true;
        }
        if slot.key == key
            || is_long && slot.key[0] == key[0] && slot.key[1] >= LONG && long_word(long, slot.key) == word
        {
            slot.count += count;
            return false;
        }
        index += 1;
    }
}
