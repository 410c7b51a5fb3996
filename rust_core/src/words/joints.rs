//! Finds words for models that have no split of their own, such as Llama 2 and Mistral.
//!
//! A merge joins the last character of one token to the first of another. Between two characters that
//! no merge joins, no token ever forms, so both sides merge just as they would alone. The test is on
//! the two bytes that touch, which errs only towards not cutting.

use super::{Ends, GROUP, PADDING};
use crate::model::{Merge, Model};
use crate::unicode::is_continuation;

/// For each two bytes, read as a little-endian number, this holds 1 if text may be cut between them.
pub struct Joints(Box<[u8; 1 << 16]>);

fn index(before: u8, after: u8) -> usize {
    u16::from_le_bytes([before, after]).into()
}

impl Joints {
    /// Builds the table, in which a space stands for `space_mark` if there is one. Returns `None` if the
    /// spelling of a merge does not tell which characters it joins.
    pub fn new(model: &Model, merges: &[Merge], space_mark: Option<char>) -> Option<Self> {
        let mut table = model.merges_only_text(merges).then(|| vec![1; 1 << 16])?;
        for merge in merges {
            let [left, right] = [merge.left, merge.right].map(|id| model.vocab.token(id).unwrap_or_default());
            table[index(left.bytes().last()?, right.bytes().next()?)] = 0;
        }
        if let Some(mark) = space_mark.map(String::from) {
            let (first, last) = (mark.bytes().next()?, mark.bytes().last()?);
            (0..=255).for_each(|byte| table[index(b' ', byte)] &= table[index(last, byte)]);
            (0..=255).for_each(|byte| table[index(byte, b' ')] &= table[index(byte, first)]);
        }
        for after in (0..=255).filter(|&byte| is_continuation(byte)) {
            table[index(0, after)..=index(255, after)].fill(0);
        }
        table.try_into().ok().map(Self)
    }

    /// Builds the table from a test, which may pass only where one of the two bytes is ASCII.
    pub fn passing(test: impl Fn(u8, u8) -> bool) -> Self {
        let mut table = Box::new([0; 1 << 16]);
        for [before, after] in (0..=u16::MAX).map(u16::to_le_bytes) {
            table[index(before, after)] = test(before, after).into();
        }
        Self(table)
    }

    pub fn always_cuts(&self, before: char, after: char) -> bool {
        let last = before.encode_utf8(&mut [0; 4]).as_bytes()[before.len_utf8() - 1];
        self.0[index(last, after.encode_utf8(&mut [0; 4]).as_bytes()[0])] == 1
    }

    pub fn cut(&self, padded: &[u8], mut at: usize, ends: &mut Ends) -> usize {
        let (table, len) = (&*self.0, padded.len() - PADDING);
        let mut count = 0;
        while count < GROUP {
            let block: &[u8; 33] = padded[at..].first_chunk().expect("the text is padded");
            // Each position is written down, and kept only if it is a joint.
            for offset in 1..block.len() {
                ends[count % ends.len()] = (at + offset) as u32;
                count += usize::from(table[index(block[offset - 1], block[offset])]);
            }
            at += block.len() - 1;
            if at >= len {
                count = ends[..count].partition_point(|&end| (end as usize) < len);
                ends[count] = len as u32;
                return count + 1;
            }
        }
        count
    }
}
