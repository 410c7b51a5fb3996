//! One thread's cache and buffers, and the loop that turns text into IDs.

use super::Encoder;
use super::cache::{Cache, LONGEST_WORD, Query};
use super::ids::Ids;
use crate::model::{Merger, Token};
use crate::pipeline::Piece;
use crate::words::{Ends, GROUP, PADDING};
use crate::{Result, Text, TokenId};

/// A buffer that one odd text has made longer than this is not kept.
const KEPT_ITEMS: usize = 1 << 18;

pub struct Worker {
    pub ids: Ids,
    utf8: Vec<u8>,
    padded: Vec<u8>,
    ends: Ends,
    queries: [Query; GROUP + 64],
    cache: Cache,
    merger: Box<Merger>,
    symbols: Vec<TokenId>,
    tokens: Vec<Token>,
}

impl Worker {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            ids: Ids::default(),
            utf8: Vec::new(),
            padded: Vec::new(),
            ends: [0; _],
            queries: [Query::default(); _],
            cache: Cache::new(),
            merger: Merger::new(),
            symbols: Vec::new(),
            tokens: Vec::new(),
        })
    }

    /// Makes it ready for the next call.
    pub fn tidy(&mut self) {
        self.ids.clear();
        if self.ids.capacity().max(self.utf8.capacity()).max(self.padded.capacity()) > KEPT_ITEMS {
            (self.ids, self.utf8, self.padded, self.symbols, self.tokens) = Default::default();
        }
    }

    /// Appends the IDs of a text, or of a chunk that `continues` one.
    pub fn encode(
        &mut self,
        encoder: &Encoder,
        text: Text,
        continues: bool,
        split_special: bool,
    ) -> Result<()> {
        let plan = &encoder.plan;
        let mut utf8 = std::mem::take(&mut self.utf8);
        let input = Piece::input(text.to_utf8(&mut utf8)?, plan.tracks_origins);
        encoder.pipeline.run(input, plan.depth, split_special, &mut |piece, added| {
            if let Some(id) = added {
                self.ids.extend([id].into_iter());
                return Ok(());
            }
            self.padded.clear();
            if plan.marking.is_some_and(|marking| marking.starts_with_extra_mark(piece))
                && !(continues && piece.start == 0)
            {
                self.padded.push(b' ');
            }
            self.padded.extend_from_slice(piece.text.as_bytes());
            self.padded.extend_from_slice(&[0; PADDING]);
            self.encode_padded(encoder)
        })?;
        self.utf8 = utf8;
        Ok(())
    }

    fn encode_padded(&mut self, encoder: &Encoder) -> Result<()> {
        let mut start = 0;
        while start + PADDING < self.padded.len() {
            let count = encoder.plan.cutter.cut(&self.padded, start, &mut self.ends);
            self.cache.prepare(&self.padded, start, &self.ends[..count], &mut self.queries);
            let mut done = 0;
            loop {
                done += self.cache.answer_easy(&self.queries[done..count], &mut self.ids);
                if done == count {
                    break;
                }
                let word_start = done.checked_sub(1).map_or(start, |before| self.ends[before] as usize);
                self.encode_word(encoder, word_start..self.ends[done] as usize, self.queries[done])?;
                done += 1;
            }
            start = self.ends[count - 1] as usize;
        }
        Ok(())
    }

    #[inline(never)]
    fn encode_word(
        &mut self,
        encoder: &Encoder,
        word: std::ops::Range<usize>,
        mut query: Query,
    ) -> Result<()> {
        let word = &self.padded[word];
        let cacheable = word.len() <= LONGEST_WORD;
        if cacheable && self.cache.answer(&mut query, word, &mut self.ids) {
            return Ok(());
        }
        let first = self.ids.as_slice().len();
        encoder.plan.alphabet.symbols(&encoder.model, word, &mut self.symbols)?;
        if let [id] = self.symbols[..] {
            self.ids.extend([id].into_iter());
        } else {
            self.merger.merge(&encoder.model.pairs, &self.symbols, &mut self.tokens);
            self.ids.extend(self.tokens.iter().map(|token| token.id));
        }
        if cacheable {
            self.cache.insert(query, word, &self.ids.as_slice()[first..]);
        }
        Ok(())
    }
}
