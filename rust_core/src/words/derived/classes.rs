//! Sorts all characters into the few classes that a pipeline's patterns can tell apart.

use regex_syntax::hir::ClassUnicode;

/// A class takes the place of a character's first byte, of which UTF-8 leaves 64 values.
pub const MAX_CLASSES: usize = 64;
const DIRECT: usize = 1 << 16;

pub struct Classes {
    /// One character of each class.
    pub examples: Vec<char>,
    /// The first character of each stretch, and its class.
    stretches: Vec<(u32, u8)>,
    direct: Box<[u8; DIRECT]>,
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
        Some(Self { examples, stretches, direct: direct.try_into().ok()? })
    }

    #[inline(always)]
    pub fn of(&self, code: u32) -> u8 {
        match self.direct.get(code as usize) {
            Some(&class) => class,
            None => self.stretches[self.stretches.partition_point(|&(first, _)| first <= code) - 1].1,
        }
    }
}
