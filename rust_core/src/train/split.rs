//! The splits that a tokenizer can be trained with.

use std::str::FromStr;

use crate::words::KnownPattern;
use crate::{Error, Result};

/// How text is cut into words. No token spans two words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WordSplit {
    /// Words, runs of symbols and whitespace. A hyphen joins two words of Latin or Russian letters.
    #[default]
    Default,
    /// The split of GPT-2.
    Gpt2,
    /// The split of Llama 3.
    Llama3,
}

impl WordSplit {
    /// Returns the split's name in `.bpe` files, which `parse` takes too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Gpt2 => "gpt2",
            Self::Llama3 => "llama3",
        }
    }

    pub(super) fn pattern(self) -> KnownPattern {
        match self {
            Self::Default => KnownPattern::Hyphenated,
            Self::Gpt2 => KnownPattern::Gpt2,
            Self::Llama3 => KnownPattern::Llama3 { digits: 3 },
        }
    }
}

impl FromStr for WordSplit {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Default, Self::Gpt2, Self::Llama3].into_iter().find(|split| split.name() == name);
        found.ok_or_else(|| Error::Input(format!("There is no split {name:?}. Use default, gpt2 or llama3.")))
    }
}
