//! Cutting a piece at the matches of a pattern.

use std::ops::Range;

use serde::Deserialize;

use super::pattern::Pattern;
use crate::Result;

/// What becomes of a match.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
pub enum Behavior {
    Removed,
    #[default]
    Isolated,
    MergedWithPrevious,
    MergedWithNext,
    Contiguous,
}

impl Behavior {
    /// Returns whether a match or a gap becomes one part with the match or the gap before it.
    pub fn joins(self, is_match: bool, follows_match: bool) -> bool {
        match self {
            Self::Removed | Self::Isolated => false,
            Self::MergedWithPrevious => is_match && !follows_match,
            Self::MergedWithNext => follows_match && !is_match,
            Self::Contiguous => is_match == follows_match,
        }
    }
}

#[derive(Deserialize)]
pub struct Split {
    pub pattern: Pattern,
    pub behavior: Behavior,
    /// Whether the gaps count as matches, and the matches as gaps.
    pub invert: bool,
}

impl Split {
    /// Visits the parts that are kept and are not empty.
    pub fn for_each_part(&self, text: &str, mut visit: impl FnMut(Range<usize>) -> Result<()>) -> Result<()> {
        let mut part = 0..0;
        let mut follows_match = false;
        let mut add = |range: Range<usize>, matched: bool| {
            let is_match = matched != self.invert;
            let joins = self.behavior.joins(is_match, follows_match);
            follows_match = is_match;
            if joins {
                part.end = range.end;
                return Ok(());
            }
            let next = if is_match && self.behavior == Behavior::Removed { 0..0 } else { range };
            let finished = std::mem::replace(&mut part, next);
            if finished.is_empty() { Ok(()) } else { visit(finished) }
        };
        let mut done = 0;
        self.pattern.for_each_match(text, |found| {
            if done < found.start {
                add(done..found.start, false)?;
            }
            done = found.end;
            add(found, true)
        })?;
        if done < text.len() {
            add(done..text.len(), false)?;
        }
        if part.is_empty() { Ok(()) } else { visit(part) }
    }
}
