//! One thread's cache and buffers, and the loop that turns text into IDs.

use std::ops::Range;

use super::Encoder;
use super::alphabet::BLOCK;
use super::cache::{Cache, MOST_WAITING, Queries, Value, is_worth_keeping};
use super::misses::Misses;
use super::output::Output;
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
    pub fn new(is_lasting: bool) -> Box<Self> {
        Box::new(Self {
            output: Output::default(),
            utf8: Vec::new(),
            padded: Vec::new(),
            marks: Marks::default(),
            ends: [0; _],
            queries: Queries::new(),
            cache: Cache::new(is_lasting),
            misses: Misses::new(),
            symbols: Vec::new(),
        })
    }

    /// Makes the worker ready for the next task.
    pub fn reset(&mut self) {
        self.output.clear();
        // Misses are left over after an error, and the cache would wait for them for ever.
        if self.misses.len() > 0 {
            (self.cache, self.misses) = (Cache::new(false), Misses::new());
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
                start = self.encode_group(start, 0..count);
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
            self.encode_group(word.start, number..number + 1);
        }
        Ok(start)
    }

    /// Encodes the words that have these numbers in `ends`, and returns where the last one ends.
    #[inline(never)]
    fn encode_group(&mut self, start: usize, words: Range<usize>) -> usize {
        let Self { cache, output, padded, queries, misses, .. } = self;
        let (ends, first_place) = (&self.ends[words], output.len());
        let start_of = |number: usize| number.checked_sub(1).map_or(start, |before| ends[before] as usize);
        let hard = cache.answer_easy(padded, start, ends, queries, output);
        for index in 0..hard {
            let (number, _) = queries.hard(index);
            cache.prepare_hard(queries, number, &padded[start_of(number)..ends[number] as usize]);
        }
        for index in 0..hard {
            let (number, place) = queries.hard(index);
            let (word, miss) = (&padded[start_of(number)..ends[number] as usize], misses.len());
            let found = is_worth_keeping(word).then(|| cache.find(queries, number, word, miss));
            if let Some((slot, false)) = found {
                output.leave_gap(first_place + place, cache.value(slot));
            } else {
                misses.push(&padded[start_of(number)..], word.len(), found.map(|(slot, _)| slot));
                output.leave_gap(first_place + place, Value::waiting(miss));
            }
        }
        ends[ends.len() - 1] as usize
    }

    #[inline(never)]
    fn settle(&mut self, encoder: &Encoder) -> Result<()> {
        if self.misses.len() > 0 {
            let Encoder { model, plan, pipeline, .. } = encoder;
            let steps = &pipeline.steps[plan.depth.steps..];
            match model.is_bpe() {
                true => self.misses.resolve(model, &plan.alphabet, &mut self.symbols)?,
                false => self.misses.resolve_by_splitting(model, steps, plan.plain_word_mark)?,
            }
        }
        self.output.settle(&self.cache, &self.misses);
        self.cache.complete(self.misses.for_cache());
        self.misses.clear();
        Ok(())
    }
}
