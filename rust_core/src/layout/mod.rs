//! What a model is finally given: texts, truncated, among special tokens and padding.
//!
//! All of that depends only on how many tokens each text has. So it is worked out as a few runs, and a
//! column such as the IDs or the offsets is filled in only when it is asked for.

mod lengths;
mod processor;

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

pub use lengths::{Padding, PaddingLength, Side, Truncation, TruncationStrategy};
pub use processor::Processors;
use serde::Deserialize;

use crate::{Result, TokenId, Tokenizer, TracedToken, byte_alphabet};

#[derive(Deserialize)]
struct Special {
    ids: Vec<TokenId>,
    tokens: Vec<String>,
}

/// A post-processor's order to leave spaces out of offsets.
#[derive(Clone, Copy)]
struct Trim {
    keeps_prefix_space: bool,
    opens_row: bool,
}

#[derive(Clone)]
enum Content {
    Text { sequence: usize, tokens: Range<usize>, trims: Vec<Trim> },
    Special(Arc<Special>),
    Padding(Arc<Padding>, usize),
}

#[derive(Clone)]
struct Run {
    content: Content,
    type_id: u32,
}

impl Run {
    fn len(&self) -> usize {
        match &self.content {
            Content::Text { tokens, .. } => tokens.len(),
            Content::Special(special) => special.ids.len(),
            Content::Padding(_, count) => *count,
        }
    }
}

/// One row of a model's input.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct Layout {
    runs: Vec<Run>,
    sequences: Vec<(usize, Range<usize>)>,
    overflow: Vec<Layout>,
}

impl Layout {
    pub(crate) fn new(
        processors: &Processors,
        (first, second): (usize, Option<usize>),
        add_special: bool,
        truncation: Option<&Truncation>,
        with_overflow: bool,
    ) -> Result<Self> {
        let reserved = || if add_special { processors.added(second.is_some()) } else { 0 };
        let allowances =
            truncation.map(|truncation| truncation.allowances(first, second, reserved())).transpose()?;
        let part = |(sequence, len): (usize, usize)| {
            let content = |tokens| Content::Text { sequence, tokens, trims: Vec::new() };
            let row = |tokens| Self::of(Run { content: content(tokens), type_id: sequence as u32 });
            let Some((truncation, allowances)) = truncation.zip(allowances) else { return row(0..len) };
            let mut rows = truncation.windows(len, allowances[sequence]).map(row);
            let kept = rows.next().unwrap_or_default();
            Self { overflow: rows.take_while(|_| with_overflow).collect(), ..kept }
        };
        Ok(processors.apply([first].into_iter().chain(second).enumerate().map(part).collect(), add_special))
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(Run::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the rows that hold what truncation cut off, if they were asked for.
    pub fn overflow(&self) -> &[Layout] {
        &self.overflow
    }

    /// Returns the number of each sequence, and its place in the row. Empty if nothing has marked them.
    pub fn sequences(&self) -> &[(usize, Range<usize>)] {
        &self.sequences
    }

    /// Pads a batch, and gives the length that it padded to.
    pub fn pad_all(layouts: &mut [Self], padding: &Arc<Padding>) -> Result<usize> {
        let target = padding.target(layouts.iter().map(Self::len).max().unwrap_or(0))?;
        layouts.iter_mut().for_each(|layout| layout.pad(padding, target));
        Ok(target)
    }

    pub fn pad(&mut self, padding: &Arc<Padding>, target: usize) {
        self.overflow.iter_mut().for_each(|row| row.pad(padding, target));
        let count = target.saturating_sub(self.len());
        let run = Run { content: Content::Padding(padding.clone(), count), type_id: padding.pad_type_id };
        if padding.direction == Side::Right {
            return self.runs.push(run);
        }
        self.runs.insert(0, run);
        self.sequences.iter_mut().for_each(|(_, range)| *range = range.start + count..range.end + count);
    }

    pub fn ids(&self, sequences: [&[TokenId]; 2]) -> Vec<TokenId> {
        let mut ids = Vec::with_capacity(self.len());
        for run in &self.runs {
            match &run.content {
                Content::Text { sequence, tokens, .. } => ids.extend(&sequences[*sequence][tokens.clone()]),
                Content::Special(special) => ids.extend(&special.ids),
                Content::Padding(padding, count) => ids.extend(repeat_n(padding.pad_id, *count)),
            }
        }
        ids
    }

    pub fn type_ids(&self) -> Vec<u32> {
        self.column(|run| run.type_id)
    }

    pub fn attention_mask(&self) -> Vec<u32> {
        self.column(|run| u32::from(!matches!(run.content, Content::Padding(..))))
    }

    pub fn special_tokens_mask(&self) -> Vec<u32> {
        self.column(|run| u32::from(!matches!(run.content, Content::Text { .. })))
    }

    /// Returns the row's tokens with their spellings, offsets and words.
    pub fn traced(&self, tokenizer: &Tokenizer, sequences: [&[TracedToken]; 2]) -> Vec<TracedToken> {
        let inserted =
            |id, token: &str| TracedToken { id, text: Some(token.into()), offsets: (0, 0), word: None };
        let mut row = Vec::with_capacity(self.len());
        for run in &self.runs {
            let start = row.len();
            match &run.content {
                Content::Text { sequence, tokens, trims } => {
                    row.extend_from_slice(&sequences[*sequence][tokens.clone()]);
                    trims.iter().for_each(|trim| trim.apply(tokenizer, &mut row[start..]));
                }
                Content::Special(special) => {
                    row.extend(
                        special.ids.iter().zip(&special.tokens).map(|(&id, token)| inserted(id, token)),
                    );
                }
                Content::Padding(padding, count) => {
                    row.extend(repeat_n(inserted(padding.pad_id, &padding.pad_token), *count))
                }
            }
        }
        row
    }

    /// Returns the special tokens before and after the text, if the row is just those and the text once.
    pub(crate) fn frame(&self) -> Option<[Vec<TokenId>; 2]> {
        let ids = |runs: &[Run]| Self { runs: runs.to_vec(), ..Self::default() }.ids([&[], &[]]);
        match self.runs.split(|run| matches!(run.content, Content::Text { .. })).collect::<Vec<_>>()[..] {
            [before, after] => Some([ids(before), ids(after)]),
            _ => None,
        }
    }

    fn column(&self, value: impl Fn(&Run) -> u32) -> Vec<u32> {
        let mut column = Vec::with_capacity(self.len());
        self.runs.iter().for_each(|run| column.extend(repeat_n(value(run), run.len())));
        column
    }

    fn of(run: Run) -> Self {
        Self { runs: vec![run], ..Self::default() }
    }

    fn for_each_row(&mut self, change: impl Fn(&mut Self)) {
        change(self);
        self.overflow.iter_mut().for_each(change);
    }

    fn place_sequence(&mut self, number: usize, range: Range<usize>) {
        self.sequences.retain(|(other, _)| *other != number);
        self.sequences.push((number, range));
    }

    fn mark_as_sequence(&mut self, number: usize) {
        self.place_sequence(number, 0..self.len());
    }

    fn set_type_id(&mut self, type_id: u32) {
        self.runs.iter_mut().for_each(|run| run.type_id = type_id);
    }

    fn trim_offsets(&mut self, keeps_prefix_space: bool) {
        for (index, run) in self.runs.iter_mut().enumerate() {
            if let Content::Text { trims, .. } = &mut run.content {
                trims.push(Trim { keeps_prefix_space, opens_row: index == 0 });
            }
        }
    }

    fn wrap(&mut self, sequence: usize, before: Option<Run>, after: Run) {
        let start = usize::from(before.is_some());
        self.sequences = vec![(sequence, start..start + self.len())];
        self.runs.splice(..0, before);
        self.runs.push(after);
    }

    /// Joins two rows. The overflow is every other choice of one row from each side. As in the reference,
    /// those rows have overflow of their own.
    fn followed_by(mut self, next: &Self) -> Self {
        let mut overflow = Vec::new();
        for row in &self.overflow {
            overflow
                .extend([next].into_iter().chain(&next.overflow).map(|other| row.clone().followed_by(other)));
        }
        overflow.extend(next.overflow.iter().map(|other| self.clone().followed_by(other)));
        self.overflow = overflow;
        let shift = self.len();
        for (number, range) in &next.sequences {
            self.place_sequence(*number, range.start + shift..range.end + shift);
        }
        self.runs.extend_from_slice(&next.runs);
        self
    }
}

impl Trim {
    fn apply(self, tokenizer: &Tokenizer, tokens: &mut [TracedToken]) {
        let is_blank =
            |character: &char| *character == byte_alphabet::letter(b' ') || character.is_whitespace();
        for (index, token) in tokens.iter_mut().enumerate() {
            let spelling = tokenizer.spelling(token);
            let leading = spelling.chars().take_while(is_blank).count() as u32;
            let trailing = spelling.chars().rev().take_while(is_blank).count() as u32;
            let (start, end) = &mut token.offsets;
            let is_first = index == 0 && self.opens_row || *start == 0;
            if leading > 0 && !(is_first && self.keeps_prefix_space && leading == 1) {
                *start = (*start + leading).min(*end);
            }
            if trailing > 0 && *end >= trailing {
                *end = (*end - trailing).max(*start);
            }
        }
    }
}
