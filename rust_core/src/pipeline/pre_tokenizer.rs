//! The file's pre-tokenizers, each taken apart into rewrites and splits.

use serde::Deserialize;
use unicode_categories::UnicodeCategories;

use super::{Behavior, Pattern, PrependScheme, Rewrite, Split, Step};
use crate::words::KnownPattern;

fn yes() -> bool {
    true
}

#[derive(Deserialize)]
#[serde(tag = "type")]
pub enum PreTokenizer {
    ByteLevel {
        add_prefix_space: bool,
        #[serde(default = "yes")]
        use_regex: bool,
    },
    Metaspace {
        replacement: char,
        #[serde(default)]
        prepend_scheme: PrependScheme,
        add_prefix_space: Option<bool>,
        split: Option<bool>,
    },
    Split(Split),
    Digits {
        individual_digits: bool,
    },
    Punctuation {
        #[serde(default)]
        behavior: Behavior,
    },
    Whitespace,
    WhitespaceSplit,
    #[serde(rename = "BertPreTokenizer")]
    Bert,
    CharDelimiterSplit {
        delimiter: char,
    },
    FixedLength {
        length: std::num::NonZeroUsize,
    },
}

impl PreTokenizer {
    pub fn into_steps(self) -> Vec<Step> {
        let split = |pattern, behavior| Step::Split(Split { pattern, behavior, invert: false });
        let whitespace = || split(Pattern::Character(char::is_whitespace), Behavior::Removed);
        let punctuation = || Pattern::Character(|c| c.is_ascii_punctuation() || c.is_punctuation());
        match self {
            Self::ByteLevel { add_prefix_space, use_regex } => {
                let space = add_prefix_space.then_some(Step::Rewrite(Rewrite::PrefixSpace));
                let words = use_regex.then(|| split(Pattern::Known(KnownPattern::Gpt2), Behavior::Isolated));
                space.into_iter().chain(words).chain([Step::Rewrite(Rewrite::SpellBytes)]).collect()
            }
            Self::Metaspace { replacement: mark, prepend_scheme, add_prefix_space, split: splits } => {
                let scheme =
                    if add_prefix_space == Some(false) { PrependScheme::Never } else { prepend_scheme };
                let words = (splits != Some(false))
                    .then(|| split(Pattern::Literal(mark.into()), Behavior::MergedWithNext));
                [Step::Rewrite(Rewrite::MarkSpaces { mark, scheme })].into_iter().chain(words).collect()
            }
            Self::Split(split) => vec![Step::Split(split)],
            Self::Digits { individual_digits } => {
                let behavior = if individual_digits { Behavior::Isolated } else { Behavior::Contiguous };
                vec![split(Pattern::Character(char::is_numeric), behavior)]
            }
            Self::Punctuation { behavior } => vec![split(punctuation(), behavior)],
            Self::Whitespace => {
                vec![Step::Split(Split {
                    pattern: Pattern::WordsAndSymbols,
                    behavior: Behavior::Removed,
                    invert: true,
                })]
            }
            Self::WhitespaceSplit => vec![whitespace()],
            Self::Bert => vec![whitespace(), split(punctuation(), Behavior::Isolated)],
            Self::CharDelimiterSplit { delimiter } => {
                vec![split(Pattern::Literal(delimiter.into()), Behavior::Removed)]
            }
            Self::FixedLength { length } => vec![split(Pattern::Length(length.get()), Behavior::Isolated)],
        }
    }
}
