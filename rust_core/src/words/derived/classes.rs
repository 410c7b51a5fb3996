//! Sorts all characters into the few classes that a pipeline's patterns can tell apart.

use fearless_simd::{prelude::*, u8x32};
use regex_syntax::hir::ClassUnicode;

use crate::unicode::code_at;

/// A set of classes fits in 64 bits.
pub const MAX_CLASSES: usize = 64;
const DIRECT: usize = 1 << 16;

pub struct Classes {
    /// One character of each class.
    pub examples: Vec<char>,
    /// The first character of each stretch, and its class.
    stretches: Vec<(u32, u8)>,
    direct: Box<[u8; DIRECT]>,
    /// The classes of each 16 ASCII characters, twice over, as a shuffle of bytes wants them.
    ascii: [[u8; 32]; 8],
}

pub fn holds(set: &ClassUnicode, character: char) -> bool {
    let ranges = set.ranges();
    ranges
        .get(ranges.partition_point(|range| range.end() < character))
        .is_some_and(|range| range.start() <= character)
}

impl Classes {
    pub fn new<'a>(all_sets: impl Iterator<Item = &'a ClassUnicode>) -> Option<Self> {
        let mut sets = Vec::new();
        for set in all_sets {
            if !sets.contains(&set) {
                sets.push(set);
            }
        }
        let ranges = sets.iter().flat_map(|set| set.iter());
        let edges =
            ranges.flat_map(|range| (range.end()..=char::MAX).nth(1).into_iter().chain([range.start()]));
        let mut edges: Vec<char> = edges.chain(['\0']).collect();
        edges.sort_unstable();
        edges.dedup();

        let (mut examples, mut stretches) = (Vec::new(), Vec::new());
        let mut memberships: Vec<Vec<bool>> = Vec::new();
        for first in edges {
            let membership = sets.iter().map(|set| holds(set, first)).collect();
            let class = memberships.iter().position(|known| *known == membership).unwrap_or(examples.len());
            if class == examples.len() {
                (class < MAX_CLASSES).then(|| examples.push(first))?;
                memberships.push(membership);
            }
            stretches.push((u32::from(first), class as u8));
        }
        let mut direct = Vec::with_capacity(DIRECT);
        let ends = stretches.iter().skip(1).map(|&(next, _)| next as usize).chain([DIRECT]);
        stretches.iter().zip(ends).for_each(|(&(_, class), end)| direct.resize(end.min(DIRECT), class));
        let ascii = std::array::from_fn(|row| std::array::from_fn(|at| direct[row * 16 + at % 16]));
        Some(Self { examples, stretches, ascii, direct: direct.try_into().ok()? })
    }

    /// Returns the class of each character that starts in the first 32 bytes, of which `len` are text. Any
    /// other byte gets the number after the last class.
    #[inline(always)]
    pub fn of_block<S: Simd>(&self, simd: S, padded: &[u8], len: usize) -> u8x32<S> {
        let bytes = u8x32::from_slice(simd, &padded[..32]);
        let row =
            |row: usize| u8x32::from_slice(simd, &self.ascii[row]).swizzle_dyn_within_blocks(bytes & 15);
        let [odd, second, upper] = [16, 32, 64].map(|bit| (bytes & bit).simd_eq(bit));
        let half = |first: usize| {
            second.select(odd.select(row(first + 3), row(first + 2)), odd.select(row(first + 1), row(first)))
        };
        let classes = upper.select(half(4), half(0));
        let beyond_ascii = bytes.simd_ge(0x80);
        if beyond_ascii.all_false() && len >= 32 {
            return classes;
        }
        let (none, mut all) = (self.examples.len() as u8, [0; 32]);
        beyond_ascii.select(u8x32::splat(simd, none), classes).store_slice(&mut all);
        let mut leads = bytes.simd_ge(0xC0).to_bitmask();
        while leads != 0 {
            let at = leads.trailing_zeros() as usize;
            all[at] = self.of(code_at(padded, at).0);
            leads &= leads - 1;
        }
        all.get_mut(len).into_iter().for_each(|after_the_end| *after_the_end = none);
        u8x32::from_slice(simd, &all)
    }

    #[inline(always)]
    pub fn of(&self, code: u32) -> u8 {
        match self.direct.get(code as usize) {
            Some(&class) => class,
            None => self.stretches[self.stretches.partition_point(|&(first, _)| first <= code) - 1].1,
        }
    }
}
