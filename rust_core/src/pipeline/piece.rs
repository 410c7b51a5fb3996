//! A stretch of text on its way through the pipeline, and where each of its bytes came from.

use std::ops::Range;

use crate::text::MAX_TEXT_BYTES;
use crate::{Error, Result};

/// A range of bytes in the input.
pub type Span = (u32, u32);

#[derive(Clone, Copy)]
enum Origin<'a> {
    /// The origins are not tracked, since nothing will ask for them.
    Untracked,
    /// The text is the input itself, from `start` on.
    Verbatim,
    Mapped(&'a [Span]),
}

#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub text: &'a str,
    /// Where the piece starts in the input. For an untracked piece, that is only true until it is first
    /// rewritten.
    pub start: u32,
    origin: Origin<'a>,
    /// The longest that rewriting may make the piece.
    limit: usize,
}

/// Returns how long a text may grow. Chained replacements can grow a text exponentially. Real ones stay far
/// below this.
pub fn growth_limit(len: usize) -> usize {
    len.saturating_mul(64).saturating_add(1 << 16).min(MAX_TEXT_BYTES)
}

pub fn grown_too_long() -> Error {
    Error::Input("The tokenizer makes this text over 64 times as long. Check its replacements.".into())
}

impl<'a> Piece<'a> {
    pub fn input(text: &'a str, tracked: bool) -> Self {
        let origin = if tracked { Origin::Verbatim } else { Origin::Untracked };
        Self { text, start: 0, origin, limit: growth_limit(text.len()) }
    }

    pub fn is_tracked(&self) -> bool {
        !matches!(self.origin, Origin::Untracked)
    }

    /// Returns the part of the input that gave the character at this byte.
    #[inline]
    pub fn span(&self, at: usize) -> Span {
        match self.origin {
            Origin::Untracked => (0, 0),
            Origin::Verbatim if self.text.as_bytes().get(at).is_some_and(u8::is_ascii) => {
                (self.start + at as u32, self.start + at as u32 + 1)
            }
            Origin::Verbatim => {
                let (start, end) = (self.text.floor_char_boundary(at), self.text.ceil_char_boundary(at + 1));
                (self.start + start as u32, self.start + end as u32)
            }
            Origin::Mapped(spans) => spans[at],
        }
    }

    /// Returns the origin of text that is inserted at this position, which counts as part of the character
    /// before it.
    pub fn span_before(&self, at: usize) -> Span {
        at.checked_sub(1).map_or((self.start, self.start), |before| self.span(before))
    }

    /// Returns a part of the piece. The range may not be empty.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (start, origin) = match self.origin {
            Origin::Mapped(spans) => (spans[range.start].0, Origin::Mapped(&spans[range.clone()])),
            origin => (self.start.wrapping_add(range.start as u32), origin),
        };
        Self { text: &self.text[range], start, origin, limit: self.limit }
    }
}

/// A new text, made from a piece.
pub struct Draft {
    text: String,
    spans: Option<Vec<Span>>,
    start: u32,
    limit: usize,
}

impl Draft {
    pub fn of(source: Piece) -> Self {
        let room = source.text.len() + 4;
        let spans = source.is_tracked().then(|| Vec::with_capacity(room));
        Self { text: String::with_capacity(room), spans, start: source.start, limit: source.limit }
    }

    pub fn keep(&mut self, source: Piece, range: Range<usize>) {
        self.text.push_str(&source.text[range.clone()]);
        if let Some(spans) = &mut self.spans {
            spans.extend(range.map(|at| source.span(at)));
        }
    }

    pub fn push(&mut self, text: &str, span: Span) -> Result<()> {
        if self.text.len() + text.len() > self.limit {
            return Err(grown_too_long());
        }
        self.text.push_str(text);
        if let Some(spans) = &mut self.spans {
            spans.resize(self.text.len(), span);
        }
        Ok(())
    }

    pub fn push_char(&mut self, character: char, span: Span) -> Result<()> {
        self.push(character.encode_utf8(&mut [0; 4]), span)
    }

    pub fn make_ascii_lowercase(&mut self) {
        self.text.make_ascii_lowercase();
    }

    pub fn piece(&self) -> Piece<'_> {
        let origin = self.spans.as_deref().map_or(Origin::Untracked, Origin::Mapped);
        Piece { text: &self.text, start: self.start, origin, limit: self.limit }
    }
}
