//! A hash map from byte strings to token IDs, in which a short key costs one memory access.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;

use super::ID_BITS;
use crate::TokenId;
use crate::pages::Pages;

const INLINE_BYTES: usize = 12;
const ID_MASK: u32 = (1 << ID_BITS) - 1;
const LONG: u32 = (INLINE_BYTES as u32 + 2) << ID_BITS;

/// A short key's bytes, then its length plus one above the ID. For a long key: its hash, where it lies
/// in `long_keys` and its length, then `LONG` above the ID. All zero if empty.
type Slot = [u32; 4];

pub struct ByteMap {
    slots: Pages<Slot>,
    long_keys: Vec<u8>,
    hasher: RandomState,
}

/// A key, ready to be looked up.
#[derive(Clone, Copy, Default)]
pub struct Probe<'a> {
    key: &'a [u8],
    slot: Slot,
    hash: usize,
}

/// Packs up to 16 bytes as a little-endian number, read with overlapping loads in place of a loop.
#[inline(always)]
pub fn pack(bytes: &[u8]) -> u128 {
    let len = bytes.len();
    if let (Some(&low), Some(&high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(low)) | u128::from(u64::from_le_bytes(high)) << (8 * (len - 8))
    } else if let (Some(&low), Some(&high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from(u32::from_le_bytes(low)) | u64::from(u32::from_le_bytes(high)) << (8 * (len - 4))).into()
    } else if len > 0 {
        let byte = |at: usize| u32::from(bytes[at]) << (8 * at);
        (byte(0) | byte(len / 2) | byte(len - 1)).into()
    } else {
        0
    }
}

impl ByteMap {
    /// Makes an empty map, into which no more than `keys` keys may be inserted.
    pub fn with_room_for(keys: usize) -> Self {
        let slots = Pages::zeroed((keys * 3 / 2 + 1).next_power_of_two());
        Self { slots, long_keys: Vec::new(), hasher: RandomState::default() }
    }

    /// Hashes a key and starts to fetch its slot, so that several lookups can wait for memory at once.
    #[inline(always)]
    pub fn probe<'a>(&self, key: &'a [u8]) -> Probe<'a> {
        let (slot, hash) = if key.len() <= INLINE_BYTES {
            let packed = pack(key) | (key.len() as u128 + 1) << (96 + ID_BITS);
            ([0, 32, 64, 96].map(|shift| (packed >> shift) as u32), self.hasher.hash_one(packed))
        } else {
            let hash = self.hasher.hash_one(key);
            ([(hash >> 32) as u32, 0, key.len() as u32, LONG], hash)
        };
        let slots = &*self.slots;
        prefetch_index(slots, hash as usize & (slots.len() - 1));
        Probe { key, slot, hash: hash as usize }
    }

    /// Returns the key's ID, or else the empty slot where it belongs.
    #[inline(always)]
    fn search(&self, probe: &Probe) -> Result<TokenId, usize> {
        let (slots, wanted) = (&*self.slots, probe.slot);
        let mut index = probe.hash;
        loop {
            index &= slots.len() - 1;
            let slot = slots[index];
            if (slot[0] ^ wanted[0]) | (slot[2] ^ wanted[2]) | (slot[3] & !ID_MASK ^ wanted[3]) == 0 {
                let same = match wanted[3] {
                    LONG => self.long_keys[slot[1] as usize..].starts_with(probe.key),
                    _ => slot[1] == wanted[1],
                };
                if same {
                    return Ok(slot[3] & ID_MASK);
                }
            } else if slot[3] == 0 {
                return Err(index);
            }
            index += 1;
        }
    }

    #[inline(always)]
    pub fn find(&self, probe: &Probe) -> Option<TokenId> {
        self.search(probe).ok()
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<TokenId> {
        self.find(&self.probe(key))
    }

    /// Inserts all entries, or gives the ID of the first whose key is there already.
    pub fn extend<'a>(&mut self, entries: impl Iterator<Item = (&'a [u8], TokenId)>) -> Result<(), TokenId> {
        let mut entries = entries.fuse();
        let mut group = Vec::with_capacity(32);
        loop {
            group.extend(entries.by_ref().take(32).map(|(key, id)| (self.probe(key), id)));
            if group.is_empty() {
                return Ok(());
            }
            for (probe, id) in group.drain(..) {
                let index = self.search(&probe).err().ok_or(id)?;
                let mut slot = probe.slot;
                if slot[3] == LONG {
                    slot[1] = self.long_keys.len() as u32;
                    self.long_keys.extend_from_slice(probe.key);
                }
                slot[3] |= id;
                self.slots[index] = slot;
            }
        }
    }
}
