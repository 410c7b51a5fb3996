//! Lets a character of several bytes start out as one token in a byte-level model, where that is safe.
//!
//! Alone, the character's bytes merge into its token, with ranks up to some R. While one of those merges
//! is on offer, nothing of a later rank happens anywhere. So they go just the same in any text, unless
//! a neighbour can take one of the character's edge pieces first; and having the token early changes
//! nothing, unless it has a merge of its own before R. The second is ruled out at load. The first is
//! narrowed at load to a set of bytes that must not stand before the character, and one for after it.

use foldhash::HashMap;

use super::alphabet::RawTokens;
use crate::TokenId;
use crate::model::{Merge, Model, NO_MERGE};
use crate::unicode::{is_continuation, sole_character};

type ByteSet = [u64; 4];

fn insert(set: &mut ByteSet, byte: u8) {
    set[usize::from(byte / 64)] |= 1 << (byte % 64);
}

#[derive(Clone, Copy, Default)]
struct Seed {
    id: TokenId,
    /// Indexes of the sets of risky neighbours. Set 0 holds every byte, for characters with no seed.
    before: u16,
    after: u16,
}

pub struct Seeds {
    /// The seed of each code point, up to U+FFFF.
    seeds: Vec<Seed>,
    sets: Vec<ByteSet>,
}

/// For a piece of a character, the merges that reach out of it: their ranks, and the byte next to it.
type Rivals = HashMap<TokenId, Vec<(u32, u8)>>;

impl Seeds {
    pub fn new(model: &Model, merges: &[Merge], raw: &RawTokens, byte_ids: &[Option<TokenId>; 256]) -> Self {
        let (first_use, rivals) = survey(model, merges, raw);
        // A byte with no token is dropped, and lets unknown bytes close in.
        let mut dropped = ByteSet::default();
        (0..=255)
            .filter(|&byte| byte_ids[usize::from(byte)].is_none())
            .for_each(|byte| insert(&mut dropped, byte));

        let mut table = Self { seeds: vec![Seed::default(); 1 << 16], sets: vec![[u64::MAX; 4]] };
        let mut set_indexes: HashMap<ByteSet, u16> = HashMap::default();
        for (bytes, id) in
            raw.iter().filter(|(bytes, _)| matches!(bytes, [0xC0..0xE0, _] | [0xE0..0xF0, _, _]))
        {
            let character = str::from_utf8(bytes).ok().and_then(sole_character);
            let pieces = bytes.iter().map(|&byte| byte_ids[usize::from(byte)]).collect();
            let (Some(character), Some(pieces)) = (character, pieces) else { continue };
            let Some(sets) = risky_neighbours(model, pieces, first_use[id as usize], &rivals, dropped) else {
                continue;
            };
            let [before, after] = sets.map(|set| {
                *set_indexes.entry(set).or_insert_with(|| {
                    table.sets.push(set);
                    u16::try_from(table.sets.len() - 1).unwrap_or(0)
                })
            });
            table.seeds[character as usize] = Seed { id, before, after };
        }
        table
    }

    /// Returns the character's token, and whether it may start out as that token between these two bytes.
    #[inline(always)]
    pub fn get(&self, code: u32, before: u8, after: u8) -> (TokenId, bool) {
        let seed = self.seeds.get(code as usize).copied().unwrap_or_default();
        let risky = |set: u16, byte: u8| self.sets[usize::from(set)][usize::from(byte / 64)] >> (byte % 64);
        (seed.id, (risky(seed.before, before) | risky(seed.after, after)) & 1 == 0)
    }
}

/// Returns the rank of each token's first merge, and the rivals of the pieces that open and that close a
/// character.
fn survey(model: &Model, merges: &[Merge], raw: &RawTokens) -> (Vec<u32>, [Rivals; 2]) {
    const OPENS: u8 = 1;
    const CLOSES: u8 = 2;
    let mut kinds = vec![0; model.vocab.id_count()];
    for (bytes, id) in raw.iter() {
        kinds[id as usize] = match bytes {
            [0xC0..0xF0] | [0xE0..0xF0, 0x80..0xC0] => OPENS,
            [0x80..0xC0] | [0x80..0xC0, 0x80..0xC0] => CLOSES,
            _ => 0,
        };
    }
    let mut first_use = vec![NO_MERGE; kinds.len()];
    let [mut opening, mut closing] = [Rivals::default(), Rivals::default()];
    for (&Merge { left, right, .. }, rank) in merges.iter().zip(0..) {
        for id in [left, right] {
            first_use[id as usize] = first_use[id as usize].min(rank);
        }
        if kinds[right as usize] == OPENS {
            opening.entry(right).or_default().extend(raw.get(left).last().map(|&byte| (rank, byte)));
        }
        if kinds[left as usize] == CLOSES {
            let next = raw.get(right).first().filter(|&&byte| !is_continuation(byte));
            closing.entry(left).or_default().extend(next.map(|&byte| (rank, byte)));
        }
    }
    (first_use, [opening, closing])
}

/// Merges a character's bytes, noting whoever could step in before each merge. `None` if it has no seed.
fn risky_neighbours(
    model: &Model,
    mut pieces: Vec<TokenId>,
    first_use: u32,
    rivals: &[Rivals; 2],
    dropped: ByteSet,
) -> Option<[ByteSet; 2]> {
    let pairs = model.pairs.view();
    let mut sets = [dropped; 2];
    while let Some((rank, at)) = pieces.windows(2).map(|pair| pairs.rank(pair[0], pair[1])).zip(0..).min() {
        if rank >= first_use {
            return None;
        }
        for ((set, rivals), edge) in sets.iter_mut().zip(rivals).zip([pieces[0], pieces[pieces.len() - 1]]) {
            let earlier = rivals.get(&edge).into_iter().flatten().take_while(|(rival, _)| *rival <= rank);
            earlier.for_each(|&(_, byte)| insert(set, byte));
        }
        pieces.splice(at..at + 2, [pairs.merged(rank)]);
    }
    Some(sets)
}
