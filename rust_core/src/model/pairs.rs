//! The merges: for a pair of tokens, how early it merges and into what.

use std::hash::BuildHasher;

use prefetch_index::prefetch_index;

use super::ID_BITS;
use crate::TokenId;
use crate::pages::Pages;

pub const RANK_BITS: u32 = 64 - 2 * ID_BITS;
/// The rank of a pair that does not merge. It is above every real one.
pub const NO_MERGE: u32 = (1 << RANK_BITS) - 1;

/// An ID that no vocabulary has, so it merges with nothing.
pub const NO_TOKEN: TokenId = (1 << ID_BITS) - 2;

const LOW_IDS: usize = 256;

#[derive(Clone, Copy)]
pub struct Merge {
    pub left: TokenId,
    pub right: TokenId,
    pub merged: TokenId,
}

pub struct Pairs {
    /// The hash table, in which each slot holds a key above a rank, or zero. Early merges go in first, so
    /// they are found at once.
    slots: Pages<u64>,
    /// A Bloom filter, small enough to stay in the cache. Most pairs that are asked about do not merge.
    filter: Vec<u64>,
    merged: Vec<TokenId>,
    /// The rank of each pair of low IDs. In a byte-level model, every word starts out as such pairs.
    /// Rows are padded, or their letters would all share a few sets of the cache.
    low_ranks: Box<[[u32; LOW_IDS + 16]; LOW_IDS]>,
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

/// A pair, and the hash that says where to look for it.
#[derive(Clone, Copy, Default)]
pub struct Place {
    key: u64,
    hash: u64,
}

#[inline(always)]
pub fn are_low(ids: impl IntoIterator<Item = TokenId>) -> bool {
    ids.into_iter().all(|id| (id as usize) < LOW_IDS)
}

impl Pairs {
    pub fn new(merges: &[Merge]) -> Self {
        let mut pairs = Self {
            slots: Pages::zeroed((merges.len() * 7 / 4 + 1).next_power_of_two()),
            filter: vec![0; (merges.len() / 5 + 1).next_power_of_two()],
            merged: merges.iter().map(|merge| merge.merged).collect(),
            low_ranks: vec![[NO_MERGE; _]; LOW_IDS].try_into().expect("it has a row for each low ID"),
            multiplier: foldhash::quality::RandomState::default().hash_one(0) | 1,
        };
        for (merge, rank) in merges.iter().zip(0..).filter(|(merge, _)| are_low([merge.left, merge.right])) {
            pairs.low_ranks[merge.left as usize][merge.right as usize] = rank;
        }
        let mut places = Vec::with_capacity(32);
        for (group, first_rank) in merges.chunks(32).zip((0..).step_by(32)) {
            let view = pairs.view();
            places.extend(group.iter().map(|merge| {
                let place = view.place(merge.left, merge.right);
                prefetch_index(view.slots, view.slot(place));
                (place.key, view.slot(place), view.in_filter(place))
            }));
            let slots = &mut *pairs.slots;
            for ((key, mut slot, (filter_word, filter_bits)), rank) in places.drain(..).zip(first_rank..) {
                pairs.filter[filter_word] |= filter_bits;
                // A pair that is listed twice takes its later rank.
                while slots[slot] != 0 && slots[slot] >> RANK_BITS != key {
                    slot = (slot + 1) & (slots.len() - 1);
                }
                slots[slot] = key << RANK_BITS | rank;
            }
        }
        pairs
    }

    /// Returns the rank of a pair of IDs that `are_low`.
    #[inline(always)]
    pub fn low_rank(&self, left: TokenId, right: TokenId) -> u32 {
        self.low_ranks[left as usize % LOW_IDS][right as usize % LOW_IDS]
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

    /// Returns the pairs that merge, earliest first.
    pub fn in_order(&self) -> Vec<(TokenId, TokenId)> {
        let mut slots: Vec<u64> = self.slots.iter().copied().filter(|&slot| slot != 0).collect();
        slots.sort_unstable_by_key(|slot| slot & u64::from(NO_MERGE));
        let pair = |key: u64| ((key >> ID_BITS) as TokenId, (key % (1 << ID_BITS)) as TokenId);
        slots.iter().map(|slot| pair((slot >> RANK_BITS) - 1)).collect()
    }
}

impl PairView<'_> {
    /// Returns the pair's place, and starts to fetch what `may_merge` will need.
    #[inline(always)]
    pub fn place(&self, left: TokenId, right: TokenId) -> Place {
        let key = (u64::from(left) << ID_BITS | u64::from(right)) + 1;
        let product = u128::from(key.wrapping_mul(0x9E37_79B9_7F4A_7C15)) * u128::from(self.multiplier);
        let place = Place { key, hash: product as u64 ^ (product >> 64) as u64 };
        prefetch_index(self.filter, self.in_filter(place).0);
        place
    }

    #[inline(always)]
    fn slot(&self, place: Place) -> usize {
        (place.hash >> 32) as usize & (self.slots.len() - 1)
    }

    /// Returns the pair's word of the filter, and its bits in that.
    #[inline(always)]
    fn in_filter(&self, Place { hash, .. }: Place) -> (usize, u64) {
        ((hash >> 12) as usize & (self.filter.len() - 1), 1 << (hash & 63) | 1 << (hash >> 6 & 63))
    }

    /// Returns whether the pair may merge at all. If it may, starts to fetch its slot.
    #[inline(always)]
    pub fn may_merge(&self, place: Place) -> bool {
        let (filter_word, filter_bits) = self.in_filter(place);
        let is_likely = self.filter[filter_word] & filter_bits == filter_bits;
        prefetch_index(self.slots, std::hint::select_unpredictable(is_likely, self.slot(place), 0));
        is_likely
    }

    #[inline(always)]
    pub fn rank_at(&self, place: Place) -> u32 {
        let (key, mut index) = (place.key, self.slot(place));
        loop {
            match self.slots[index] {
                slot if slot >> RANK_BITS == key => return slot as u32 & NO_MERGE,
                0 => return NO_MERGE,
                _ => index = (index + 1) & (self.slots.len() - 1),
            }
        }
    }

    /// Starts to fetch what `merged` will need.
    #[inline(always)]
    pub fn prefetch_merge(&self, rank: u32) {
        prefetch_index(self.merged, (rank as usize).min(self.merged.len()));
    }

    pub fn rank(&self, left: TokenId, right: TokenId) -> u32 {
        self.rank_at(self.place(left, right))
    }

    #[inline(always)]
    pub fn merged(&self, rank: u32) -> TokenId {
        self.merged[rank as usize]
    }
}
