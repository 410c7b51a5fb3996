//! What splits and replacements search for.

use std::ops::Range;

use memchr::memmem;
use onig::{MatchParam, Regex, Region, SearchOptions};
use serde::Deserialize;

use crate::unicode::{self, SPACE, WORD};
use crate::words::KnownPattern;
use crate::{Error, Result};

const SHORT_TEXT: usize = 64;
pub const SPACES: &str = " {2,}";

#[derive(Deserialize)]
pub enum PatternSpec {
    String(String),
    Regex(String),
}

#[derive(Deserialize)]
#[serde(try_from = "PatternSpec")]
pub enum Pattern {
    /// A fixed string, which is never empty.
    Literal(String),
    /// Each character that passes this test is a match of its own.
    Character(fn(char) -> bool),
    /// The regex `\w+|[^\w\s]+`.
    WordsAndSymbols,
    /// The regex ` {2,}`.
    Spaces,
    /// Runs of this many characters.
    Length(usize),
    Known(KnownPattern),
    Regex {
        source: String,
        regex: Regex,
    },
}

impl TryFrom<PatternSpec> for Pattern {
    type Error = String;

    fn try_from(spec: PatternSpec) -> Result<Self, String> {
        match spec {
            PatternSpec::String(text) if !text.is_empty() => Ok(Self::Literal(text)),
            PatternSpec::Regex(source) if source == SPACES => Ok(Self::Spaces),
            PatternSpec::String(source) | PatternSpec::Regex(source) => {
                match KnownPattern::recognise(&source) {
                    Some(known) => Ok(Self::Known(known)),
                    None => match Regex::new(&source) {
                        Ok(regex) => Ok(Self::Regex { source, regex }),
                        Err(error) => Err(format!("{source:?}: {error}")),
                    },
                }
            }
        }
    }
}

impl Pattern {
    pub fn is_literal(&self, text: &str) -> bool {
        matches!(self, Self::Literal(literal) if literal == text)
    }

    /// Visits the matches from left to right. An empty text has none.
    pub fn for_each_match(
        &self,
        text: &str,
        mut visit: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        match self {
            // Setting up a vector search takes longer than reading a word does.
            Self::Literal(literal) if text.len() < SHORT_TEXT => {
                while at < text.len() {
                    if text.as_bytes()[at] == literal.as_bytes()[0] && text[at..].starts_with(literal) {
                        visit(at..at + literal.len())?;
                        at += literal.len() - 1;
                    }
                    at += 1;
                }
            }
            Self::Literal(literal) => {
                return memmem::find_iter(text.as_bytes(), literal)
                    .try_for_each(|at| visit(at..at + literal.len()));
            }
            Self::Character(test) => {
                return text.match_indices(test).try_for_each(|(at, found)| visit(at..at + found.len()));
            }
            Self::WordsAndSymbols => {
                let kind = |character: char| unicode::classes(character.into()) & (WORD | SPACE);
                while let Some(first) = text[at..].chars().next().map(kind) {
                    let end = text[at..].find(|next| kind(next) != first).map_or(text.len(), |len| at + len);
                    if first != SPACE {
                        visit(at..end)?;
                    }
                    at = end;
                }
            }
            Self::Spaces => {
                let finder = memmem::Finder::new("  ");
                while let Some(start) = finder.find(&text.as_bytes()[at..]).map(|gap| at + gap) {
                    at = text.len() - text[start..].trim_start_matches(' ').len();
                    visit(start..at)?;
                }
            }
            Self::Length(length) => {
                for end in text.char_indices().map(|(at, _)| at).step_by(*length).chain([text.len()]).skip(1)
                {
                    visit(std::mem::replace(&mut at, end)..end)?;
                }
            }
            Self::Known(known) => {
                while at < text.len() {
                    let end = known.word_end(text.as_bytes(), at);
                    visit(std::mem::replace(&mut at, end)..end)?;
                }
            }
            Self::Regex { regex, .. } => {
                let mut region = Region::new();
                let mut last_end = None;
                while let Some(found) = search(regex, text, at, &mut region)? {
                    if found.is_empty() && last_end == Some(found.end) {
                        at += text[at..].chars().next().map_or(1, char::len_utf8);
                    } else {
                        (at, last_end) = (found.end, Some(found.end));
                        visit(found)?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn search(regex: &Regex, text: &str, from: usize, region: &mut Region) -> Result<Option<Range<usize>>> {
    if from > text.len() || text.is_empty() {
        return Ok(None);
    }
    let failed =
        |why: &str| Error::Input(format!("The tokenizer's regex fails on this text ({why}). Simplify it."));
    let (options, limits) = (SearchOptions::SEARCH_OPTION_NONE, MatchParam::default());
    region.clear();
    let found = regex.search_with_param(text, from, text.len(), options, Some(region), limits);
    match found.map_err(|error| failed(error.description()))?.and_then(|_| region.pos(0)) {
        Some((start, end)) if start < from || text.get(start..end).is_none() => {
            Err(failed("it matches backwards, or inside a character"))
        }
        found => Ok(found.map(|(start, end)| start..end)),
    }
}
