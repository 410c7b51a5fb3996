//! One thread's cache and buffers, and the loop that turns text into IDs.

use std::ops::Range;

use super::Encoder;
use super::alphabet::BLOCK;
use super::cache::{Answer, Cache, MOST_WAITING, Queries, is_worth_keeping};
use super::misses::Misses;
use super::output::{Gap, Output};
use crate::pipeline::Piece;
use crate::words::{Ends, MOST_IN_GROUP, Marks, PADDING};
use crate::{Result, Text, TokenId};

/// Buffers that one odd text has made longer than this are not kept.
const KEPT_ITEMS: usize = 1 << 18;

pub struct Worker {
    output: Output,
    utf8: Vec<u8>,
    padded: Vec<u8>,
    marks: Marks,
    ends: Ends,
    queries: Queries,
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
            queries: Queries::new(),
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
            let ends = &self.ends[..count];
            if ends[count - 1] as usize - start > BLOCK {
                start = self.encode_long_group(encoder, start, count)?;
            } else {
                start = self.encode_group(encoder, start, 0..count);
            }
        }
        Ok(())
    }

    /// Encodes a group that may hold huge words, which are merged at once. Returns where it ends.
    #[cold]
    fn encode_long_group(&mut self, encoder: &Encoder, mut start: usize, count: usize) -> Result<usize> {
        for number in 0..count {
            let word = start..self.ends[number] as usize;
            start = word.end;
            if word.len() > BLOCK {
                self.settle(encoder)?;
                let (bytes, ids) = (&self.padded[word.clone()], self.output.settled_ids());
                if self.misses.merge_huge(&encoder.model, &encoder.plan.alphabet, bytes, ids) {
                    continue;
                }
            }
            self.encode_group(encoder, word.start, number..number + 1);
        }
        Ok(start)
    }

    /// Encodes the words that have these numbers in `ends`, and returns where the last one ends.
    #[inline(never)]
    fn encode_group(&mut self, encoder: &Encoder, start: usize, words: Range<usize>) -> usize {
        let Self { cache, output, padded, queries, misses, .. } = self;
        let (ends, first_place) = (&self.ends[words], output.len());
        for index in 0..cache.answer_easy(padded, start, ends, queries, output) {
            let (number, place) = queries.hard(index);
            let word_start = number.checked_sub(1).map_or(start, |before| ends[before] as usize);
            let (word, place) = (&padded[word_start..ends[number] as usize], first_place + place);
            let slot = match is_worth_keeping(word).then(|| cache.answer(queries, number, word, misses.len())) {
                Some(Answer::Known(ids)) => {
                    output.fill(place, ids);
                    continue;
                }
                Some(Answer::Waiting { miss }) => {
                    output.leave_gap(place, Gap::Miss(miss));
                    continue;
                }
                Some(Answer::New { slot }) => Some(slot),
                None => None,
            };
            encoder.plan.alphabet.prefetch(word);
            output.leave_gap(place, Gap::Miss(misses.len()));
            misses.push(word, slot);
        }
        ends[ends.len() - 1] as usize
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
