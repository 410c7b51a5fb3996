//! Cuts a long text into chunks that can be encoded apart: on several threads, and within the cache.

use std::ops::Range;

use super::Encoder;
use crate::Text;
use crate::pipeline::Rewrite;
use crate::words::Cutter;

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
        let normalizers = &self.pipeline.normalizers[..depth.normalizers];
        // Each of these may swallow a letter at the start of a word, and we leave room for one.
        let tables = normalizers.iter().filter(|rewrite| matches!(rewrite, Rewrite::Precompiled(_)));
        let is_local = added.normalized.longest() == 0
            && normalizers.iter().all(Rewrite::is_local)
            && tables.count() < 2;
        // Other steps that still run may look at the whole text.
        if depth.steps > 0 || !(normalizers.is_empty() || is_local) {
            return text.units();
        }
        let cuts_at = |at: usize, (before, after): (char, char)| match normalizers {
            [] => self.plan.cutter.always_cuts(before, after),
            // NFC composes nothing across a space, and keeps the kind of the character before it.
            [Rewrite::Nfc] if matches!(self.plan.cutter, Cutter::Pattern(..)) => {
                after == ' ' && self.plan.cutter.always_cuts(before, after)
            }
            _ => {
                let has_letters = |at| {
                    text.around(at).is_some_and(|(left, right)| {
                        left.is_ascii_alphabetic() && right.is_ascii_alphabetic()
                    })
                };
                let cuts = |before| self.plan.cutter.always_cuts(before, ' ');
                after == ' '
                    && has_letters(at - 1)
                    && has_letters(at + 2)
                    && cuts(before)
                    && cuts(before.to_ascii_lowercase())
            }
        };
        let reach = added.raw.longest().max(added.normalized.longest());
        let mut buffer = Vec::new();
        let mut at = start + CHUNK;
        while at + CHUNK / 2 < text.units() {
            // Added tokens strip whitespace at any distance, but not past another character.
            let cuts = text.around(at).is_some_and(|pair| !pair.0.is_whitespace() && cuts_at(at, pair));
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
