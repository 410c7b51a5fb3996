//! The merges: for a pair of tokens, how early it merges and into what.

use std::hash::BuildHasher;

use prefetch_index::prefetch_index;

use super::ID_BITS;
use crate::TokenId;
use crate::pages::Pages;

pub const RANK_BITS: u32 = 64 - 2 * ID_BITS;
/// The rank of a pair that does not merge. It is above every real one.
pub const NO_MERGE: u32 = (1 << RANK_BITS) - 1;

#[derive(Clone, Copy)]
pub struct Merge {
    pub left: TokenId,
    pub right: TokenId,
    pub merged: TokenId,
}

pub struct Pairs {
    /// Each holds a key above a rank, or zero. Early merges go in first, so they are found at once.
    slots: Pages<u64>,
    /// A Bloom filter, small enough to stay in the cache. Most pairs that are asked about do not merge.
    filter: Vec<u64>,
    merged: Vec<TokenId>,
    multiplier: u64,
}

/// `Pairs` with its storage resolved, for use in a loop.
#[derive(Clone, Copy)]
pub struct PairView<'a> {
    slots: &'a [u64],
    filter: &'a [u64],
    merged: &'a [TokenId],
    multiplier: u64,
}

struct Place {
    key: u64,
    slot: usize,
    filter_word: usize,
    filter_bits: u64,
}

impl Pairs {
    pub fn new(merges: &[Merge]) -> Self {
        let mut pairs = Self {
            slots: Pages::zeroed((merges.len() * 7 / 4 + 1).next_power_of_two()),
            filter: vec![0; (merges.len() / 10 + 1).next_power_of_two()],
            merged: merges.iter().map(|merge| merge.merged).collect(),
            multiplier: foldhash::quality::RandomState::default().hash_one(0) | 1,
        };
        let mut places = Vec::with_capacity(32);
        for (group, first_rank) in merges.chunks(32).zip((0..).step_by(32)) {
            let view = pairs.view();
            places.extend(group.iter().map(|merge| view.place(merge.left, merge.right)));
            places.iter().for_each(|place| prefetch_index(view.slots, place.slot));
            let slots = &mut *pairs.slots;
            for (mut place, rank) in places.drain(..).zip(first_rank..) {
                pairs.filter[place.filter_word] |= place.filter_bits;
                // A pair that is listed twice takes its later rank.
                while slots[place.slot] != 0 && slots[place.slot] >> RANK_BITS != place.key {
                    place.slot = (place.slot + 1) & (slots.len() - 1);
                }
                slots[place.slot] = place.key << RANK_BITS | rank;
            }
        }
        pairs
    }

    #[inline(always)]
    pub fn view(&self) -> PairView<'_> {
        PairView {
            slots: &self.slots,
            filter: &self.filter,
            merged: &self.merged,
            multiplier: self.multiplier,
        }
    }

    /// The pairs that merge, earliest first.
    pub fn in_order(&self) -> Vec<(TokenId, TokenId)> {
        let mut slots: Vec<u64> = self.slots.iter().copied().filter(|&slot| slot != 0).collect();
        slots.sort_unstable_by_key(|slot| slot & u64::from(NO_MERGE));
        let pair = |key: u64| ((key >> ID_BITS) as TokenId, (key % (1 << ID_BITS)) as TokenId);
        slots.iter().map(|slot| pair((slot >> RANK_BITS) - 1)).collect()
    }
}

impl PairView<'_> {
    #[inline(always)]
    fn place(&self, left: TokenId, right: TokenId) -> Place {
        let key = (u64::from(left) << ID_BITS | u64::from(right)) + 1;
        let product = u128::from(key.wrapping_mul(0x9E37_79B9_7F4A_7C15)) * u128::from(self.multiplier);
        let hash = product as u64 ^ (product >> 64) as u64;
        Place {
            key,
            slot: (hash >> 32) as usize & (self.slots.len() - 1),
            filter_word: (hash >> 12) as usize & (self.filter.len() - 1),
            filter_bits: 1 << (hash & 63) | 1 << (hash >> 6 & 63),
        }
    }

    #[inline(always)]
    pub fn rank(&self, left: TokenId, right: TokenId) -> u32 {
        let mut place = self.place(left, right);
        if self.filter[place.filter_word] & place.filter_bits != place.filter_bits {
            return NO_MERGE;
        }
        loop {
            match self.slots[place.slot] {
                slot if slot >> RANK_BITS == place.key => return slot as u32 & NO_MERGE,
                0 => return NO_MERGE,
                _ => place.slot = (place.slot + 1) & (self.slots.len() - 1),
            }
        }
    }

    #[inline(always)]
    pub fn merged(&self, rank: u32) -> TokenId {
        self.merged[rank as usize]
    }
}
