//! Words for models that have no split of their own, such as Llama 2 and Mistral.
//!
//! A merge joins the last character of one token to the first of another. Between two characters that
//! no merge joins, no token ever forms, so both sides merge just as they would alone. The test is on
//! the two bytes that touch, which errs only towards not cutting.

use super::{Ends, GROUP};
use crate::model::{Merge, Model};
use crate::unicode::is_continuation;

/// For two bytes as a little-endian number: 1 if text may be cut between them.
pub struct Joints(Box<[u8; 1 << 16]>);

fn index(before: u8, after: u8) -> usize {
    u16::from_le_bytes([before, after]).into()
}

impl Joints {
    /// A space in the text stands for `space_mark`, if there is one. Gives `None` if fallback bytes take
    /// part in merges, since those tokens are not spelled like the text that they stand for.
    pub fn new(model: &Model, merges: &[Merge], space_mark: Option<char>) -> Option<Self> {
        let mut edges = vec![Some((0, 0)); model.vocab.id_count()];
        for (token, id) in model.vocab.iter() {
            edges[id as usize] = token.bytes().next().zip(token.bytes().last()).or(Some((0, 0)));
        }
        model.byte_tokens.iter().flatten().for_each(|&id| edges[id as usize] = None);

        let mut table = vec![1; 1 << 16];
        for merge in merges {
            table[index(edges[merge.left as usize]?.1, edges[merge.right as usize]?.0)] = 0;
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

    pub fn always_cuts(&self, before: char, after: char) -> bool {
        let last = before.encode_utf8(&mut [0; 4]).as_bytes()[before.len_utf8() - 1];
        self.0[index(last, after.encode_utf8(&mut [0; 4]).as_bytes()[0])] == 1
    }

    pub fn cut(&self, text: &[u8], mut at: usize, ends: &mut Ends) -> usize {
        let mut count = 0;
        while count < GROUP {
            let stretch = &text[at..text.len().min(at + 64)];
            for pair in stretch.windows(2) {
                at += 1;
                ends[count % ends.len()] = at as u32;
                count += usize::from(self.0[index(pair[0], pair[1])]);
            }
            if at + 1 == text.len() {
                ends[count] = text.len() as u32;
                return count + 1;
            }
        }
        count
    }
}
