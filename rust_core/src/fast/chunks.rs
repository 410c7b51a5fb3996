//! Cuts a long text into chunks that can be encoded apart: on several threads, and within the cache.

use std::ops::Range;

use super::Encoder;
use crate::Text;
use crate::pipeline::Rewrite;

/// About how many units of text make one task for a thread.
pub const CHUNK: usize = 1 << 15;

impl Encoder {
    /// Returns the range of each chunk in the text, in order.
    pub fn chunks(&self, text: Text) -> impl Iterator<Item = Range<usize>> {
        let from = move |start: usize| (start < text.units()).then(|| start..self.chunk_end(text, start));
        std::iter::successors(from(0), move |chunk| from(chunk.end))
    }

    fn chunk_end(&self, text: Text, start: usize) -> usize {
        let (added, depth) = (&self.pipeline.added, self.plan.depth);
        // NFC composes nothing across a space. Other steps that still run may look at the whole text.
        let only_at_spaces = match self.pipeline.normalizers[..depth.normalizers] {
            _ if depth.steps > 0 => return text.units(),
            [] => false,
            [Rewrite::Nfc] if added.normalized.longest() == 0 && self.plan.cuts_by_pattern() => true,
            _ => return text.units(),
        };
        let reach = added.raw.longest().max(added.normalized.longest());
        let mut buffer = Vec::new();
        let mut at = start + CHUNK;
        while at + CHUNK / 2 < text.units() {
            // Added tokens strip whitespace at any distance, but not past another character.
            let cuts = text.around(at).is_some_and(|(before, after)| {
                !before.is_whitespace()
                    && (after == ' ' || !only_at_spaces)
                    && self.plan.cutter.always_cuts(before, after)
            });
            if !cuts {
                at += 1;
                continue;
            }
            let near = text.slice(at.saturating_sub(reach)..at + reach).to_utf8(&mut buffer);
            if near.is_ok_and(|near| !added.raw.occurs_in(near) && !added.normalized.occurs_in(near)) {
                return at;
            }
            at += reach + 1;
        }
        text.units()
    }
}
