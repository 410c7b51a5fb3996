//! One thread's cache and buffers, and the loop that turns text into IDs.

use std::ops::Range;

use super::Encoder;
use super::alphabet::BLOCK;
use super::cache::{Answer, Cache, MOST_WAITING, Query, is_worth_keeping};
use super::misses::Misses;
use super::output::Output;
use crate::pipeline::Piece;
use crate::words::{Ends, GROUP, Marks, PADDING};
use crate::{Result, Text, TokenId};

/// Buffers that one odd text has made longer than this are not kept.
const KEPT_ITEMS: usize = 1 << 18;
const MOST_IN_GROUP: usize = GROUP + 64;

pub struct Worker {
    output: Output,
    utf8: Vec<u8>,
    padded: Vec<u8>,
    marks: Marks,
    ends: Ends,
    queries: [Query; MOST_IN_GROUP],
    cache: Cache,
    misses: Misses,
    symbols: Vec<TokenId>,
}

impl Worker {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            output: Output::default(),
            utf8: Vec::new(),
            padded: Vec::new(),
            marks: Marks::default(),
            ends: [0; _],
            queries: [Query::default(); _],
            cache: Cache::new(),
            misses: Misses::new(),
            symbols: Vec::new(),
        })
    }

    /// Makes the worker ready for the next task.
    pub fn reset(&mut self) {
        self.output.clear();
        // Misses are left over after an error, and the cache would wait for them for ever.
        if self.misses.len() > 0 {
            (self.cache, self.misses) = (Cache::new(), Misses::new());
        }
        if self.output.capacity().max(self.utf8.capacity()).max(self.padded.capacity()) > KEPT_ITEMS {
            (self.output, self.utf8, self.padded, self.marks, self.symbols) = Default::default();
            self.misses = Misses::new();
        }
    }

    #[inline]
    pub fn push(&mut self, ids: &[TokenId]) {
        self.output.extend(ids);
    }

    pub fn end_row(&mut self) {
        self.output.end_row();
    }

    /// Returns all the IDs since the last reset, and where their rows end.
    pub fn finish(&mut self, encoder: &Encoder) -> Result<(&[TokenId], &[usize])> {
        self.settle(encoder)?;
        Ok(self.output.settled())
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
                self.push(&[id]);
                return Ok(());
            }
            self.padded.clear();
            let is_marked = plan.marking.is_some_and(|marking| marking.starts_with_extra_mark(piece));
            if is_marked && !(continues && piece.start == 0) {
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
        encoder.plan.cutter.mark(&self.padded, &mut self.marks);
        let mut start = 0;
        while start + PADDING < self.padded.len() {
            if self.misses.len() + MOST_IN_GROUP > MOST_WAITING {
                self.settle(encoder)?;
            }
            let count = encoder.plan.cutter.cut(&self.padded, &self.marks, start, &mut self.ends);
            self.cache.prepare(&self.padded, start, &self.ends[..count], &mut self.queries);
            let mut done = 0;
            loop {
                done += self.cache.answer_easy(&self.queries[done..count], &mut self.output);
                if done == count {
                    break;
                }
                let word_start = done.checked_sub(1).map_or(start, |before| self.ends[before] as usize);
                let word = word_start..self.ends[done] as usize;
                if word.len() <= BLOCK || !self.encode_huge_word(encoder, word.clone())? {
                    self.encode_word(encoder, word, done);
                }
                done += 1;
            }
            start = self.ends[count - 1] as usize;
        }
        Ok(())
    }

    /// Returns false if the word has to wait among the misses, like any other.
    #[cold]
    fn encode_huge_word(&mut self, encoder: &Encoder, word: Range<usize>) -> Result<bool> {
        self.settle(encoder)?;
        let ids = self.output.settled_ids();
        Ok(self.misses.merge_huge(&encoder.model, &encoder.plan.alphabet, &self.padded[word], ids))
    }

    #[inline(always)]
    fn encode_word(&mut self, encoder: &Encoder, word: Range<usize>, number: usize) {
        let (word, miss) = (&self.padded[word], self.misses.len());
        let slot = if is_worth_keeping(word) {
            match self.cache.answer(&self.queries[number], word, miss, &mut self.output) {
                Answer::Given => return,
                Answer::Waiting { miss } => return self.output.leave_gap(miss),
                Answer::New { slot } => Some(slot),
            }
        } else {
            None
        };
        encoder.plan.alphabet.prefetch(word);
        self.misses.push(word, slot);
        self.output.leave_gap(miss);
    }

    #[inline(never)]
    fn settle(&mut self, encoder: &Encoder) -> Result<()> {
        if self.misses.len() > 0 {
            let Encoder { model, plan, pipeline, .. } = encoder;
            match model.is_bpe() {
                true => self.misses.resolve(model, &plan.alphabet, &mut self.symbols)?,
                false => self.misses.resolve_by_splitting(model, &pipeline.steps[plan.depth.steps..])?,
            }
            self.cache.complete(self.misses.for_cache());
        }
        self.output.settle(|miss| self.misses.ids(miss));
        self.misses.clear();
        Ok(())
    }
}
