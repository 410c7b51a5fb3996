//! The commonest split patterns, written out by hand, one word at a time. Any other is derived.
//!
//! Each matches at every position and looks at nothing before it, so its matches tile the text.

use super::hyphenated;
use crate::unicode::{self, LETTER, NUMBER, SPACE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KnownPattern {
    Gpt2,
    /// Llama 3, SmolLM3 and Phi-4 take up to three digits at a time, and Qwen one.
    Llama3 {
        digits: usize,
    },
    /// The default split of tokenizers that are trained here.
    Hyphenated,
}

const CONTRACTIONS: &str = "'s|'t|'re|'ve|'m|'ll|'d";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SYMBOLS: &str = r" ?[^\s\p{L}\p{N}]+";
const BLANKS: &str = r"\s+(?!\S)|\s+";

impl KnownPattern {
    pub const ALL: [Self; 4] =
        [Self::Gpt2, Self::Llama3 { digits: 3 }, Self::Llama3 { digits: 1 }, Self::Hyphenated];

    pub fn recognise(regex: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.regex() == regex)
    }

    pub fn regex(self) -> String {
        let number = |digits| if digits == 1 { r"\p{N}".into() } else { format!(r"\p{{N}}{{1,{digits}}}") };
        match self {
            Self::Hyphenated => hyphenated::regex(),
            Self::Gpt2 => format!(r"{CONTRACTIONS}| ?\p{{L}}+| ?\p{{N}}+|{SYMBOLS}|{BLANKS}"),
            Self::Llama3 { digits } => {
                let number = number(digits);
                format!(r"(?i:{CONTRACTIONS})|{LEAD}\p{{L}}+|{number}|{SYMBOLS}[\r\n]*|\s*[\r\n]+|{BLANKS}")
            }
        }
    }

    /// Returns whether a word ends between these characters, whatever stands around them.
    pub fn always_cuts(self, before: char, after: char) -> bool {
        if self == Self::Hyphenated {
            return hyphenated::always_cuts(before, after);
        }
        // Only a letter or a contraction can follow a letter in the same word, and only whitespace
        // looks ahead. Nor does a word go on from a number into whitespace, or take a space after anything
        // but whitespace.
        unicode::is(before, LETTER) && !unicode::is(after, LETTER) && after != '\''
            || unicode::is(before, NUMBER) && unicode::is(after, SPACE)
            || after == ' ' && !unicode::is(before, SPACE)
    }

    /// Returns the end of the word that starts at `at`, inside a text of valid UTF-8.
    pub fn word_end(self, text: &[u8], at: usize) -> usize {
        let scan = Scan(text);
        let (class, second) = scan.class(at);
        let after_lead = (class & (LETTER | NUMBER) == 0 && !is_newline(text[at])).then_some(second);
        let after_space = at + usize::from(text[at] == b' ');
        let symbols = |trailing: &[u8]| {
            let end = scan.run(after_space, is_symbol)?;
            Some(end + text[end..].iter().take_while(|byte| trailing.contains(byte)).count())
        };
        let letters = |from| scan.run(from, |class| class & LETTER != 0);
        let word = match self {
            Self::Hyphenated => return hyphenated::word_end(text, at),
            Self::Gpt2 => contraction_end(text, at, false)
                .or_else(|| letters(after_space))
                .or_else(|| scan.run(after_space, |class| class & NUMBER != 0))
                .or_else(|| symbols(b"")),
            Self::Llama3 { digits } => contraction_end(text, at, true)
                .or_else(|| letters(after_lead.unwrap_or(at)))
                .or_else(|| scan.digits(at, digits))
                .or_else(|| symbols(b"\r\n")),
        };
        word.unwrap_or_else(|| scan.whitespace(at, self != Self::Gpt2))
    }
}

#[inline(always)]
pub(super) fn contraction_end(text: &[u8], at: usize, any_case: bool) -> Option<usize> {
    if text.get(at) != Some(&b'\'') {
        return None;
    }
    let byte = |index: usize| {
        text.get(at + index).map_or(0, |&byte| if any_case { byte.to_ascii_lowercase() } else { byte })
    };
    match [byte(1), byte(2)] {
        [b's' | b't' | b'm' | b'd', _] => Some(at + 2),
        [b'r' | b'v', b'e'] | [b'l', b'l'] => Some(at + 3),
        // The long s, U+017F, folds to s.
        [0xC5, 0xBF] if any_case => Some(at + 3),
        _ => None,
    }
}

fn is_newline(byte: u8) -> bool {
    byte == b'\r' || byte == b'\n'
}

fn is_symbol(class: u8) -> bool {
    class & (LETTER | NUMBER | SPACE) == 0
}

struct Scan<'a>(&'a [u8]);

impl Scan<'_> {
    /// Returns the classes of the character at a position, and the position after it.
    #[inline(always)]
    fn class(&self, at: usize) -> (u8, usize) {
        let (code, len) = unicode::code_at(self.0, at);
        (unicode::classes(code), at + len)
    }

    #[inline(always)]
    fn step(&self, at: usize, test: impl Fn(u8) -> bool) -> Option<usize> {
        (at < self.0.len()).then(|| self.class(at)).filter(|&(class, _)| test(class)).map(|(_, next)| next)
    }

    /// Returns the end of a run of at least one character that passes the test.
    #[inline(always)]
    fn run(&self, from: usize, test: impl Fn(u8) -> bool) -> Option<usize> {
        let mut end = self.step(from, &test)?;
        while let Some(next) = self.step(end, &test) {
            end = next;
        }
        Some(end)
    }

    fn digits(&self, from: usize, most: usize) -> Option<usize> {
        let next = |&at: &usize| self.step(at, |class| class & NUMBER != 0);
        std::iter::successors(next(&from), next).take(most).last()
    }

    /// Matches `\s*[\r\n]+` if `to_last_newline` is set, and then `\s+(?!\S)|\s+`.
    fn whitespace(&self, at: usize, to_last_newline: bool) -> usize {
        let (mut last, mut end, mut line_end) = (at, at, None);
        while let Some(next) = self.step(end, |class| class & SPACE != 0) {
            if to_last_newline && is_newline(self.0[end]) {
                line_end = Some(next);
            }
            (last, end) = (end, next);
        }
        line_end.unwrap_or(if end == self.0.len() || last == at { end } else { last })
    }
}
