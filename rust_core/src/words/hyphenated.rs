//! The default split of trained tokenizers, in which two Latin or Russian words and a hyphen are one word.
//!
//! Its `\w` and `\s` are those of Python 3.11's `re`. Other engines read both differently, so the regex
//! spells them out.

use fearless_simd::{prelude::*, u8x64};

use super::PADDING;
use super::blocks::{between, firsts};
use crate::unicode::{self, PYTHON_WORD, SPACE};

const WORD_CLASS: &str = include_str!(concat!(env!("OUT_DIR"), "/python_word"));
const BLANK_CLASS: &str =
    r"\x{9}-\x{D}\x{1C}-\x{20}\x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}";
const JOINABLE: &str = "[а-яА-ЯёЁa-zA-Z]";

pub fn regex() -> String {
    let (word, blank) = (WORD_CLASS, BLANK_CLASS);
    format!(" ?{JOINABLE}+-{JOINABLE}+| ?[{word}]+| ?[^{blank}{word}]+|[{blank}]+(?![^{blank}])|[{blank}]+")
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Word,
    Blank,
    Symbol,
}

#[inline(always)]
fn kind(code: u32) -> Kind {
    match unicode::classes(code) {
        class if class & PYTHON_WORD != 0 => Kind::Word,
        class if class & SPACE != 0 || (0x1C..0x20).contains(&code) => Kind::Blank,
        _ => Kind::Symbol,
    }
}

fn is_joinable(code: u32) -> bool {
    matches!(code, 0x41..=0x5A | 0x61..=0x7A | 0x401 | 0x410..=0x44F | 0x451)
}

/// Returns whether a word ends between these characters, whatever stands around them.
pub fn always_cuts(before: char, after: char) -> bool {
    match (kind(before.into()), kind(after.into())) {
        (Kind::Blank, _) => false,
        (_, Kind::Blank) => true,
        (Kind::Word, Kind::Symbol) => after != '-',
        _ => false,
    }
}

/// Returns where the last character of a run starts, and where the run ends.
#[inline(always)]
fn run(text: &[u8], from: usize, test: impl Fn(u32) -> bool) -> (usize, usize) {
    let (mut last, mut end) = (from, from);
    while end < text.len()
        && let (code, len) = unicode::code_at(text, end)
        && test(code)
    {
        (last, end) = (end, end + len);
    }
    (last, end)
}

/// Returns the end of the word that starts at `at`, inside a text of valid UTF-8.
pub fn word_end(text: &[u8], at: usize) -> usize {
    let start = at + usize::from(text[at] == b' ' && at + 1 < text.len());
    let (_, hyphen) = run(text, start, is_joinable);
    if hyphen > start && text.get(hyphen) == Some(&b'-') {
        let (_, end) = run(text, hyphen + 1, is_joinable);
        return if end > hyphen + 1 { end } else { hyphen };
    }
    match kind(unicode::code_at(text, start).0) {
        Kind::Blank => {
            let (last, end) = run(text, at, |code| kind(code) == Kind::Blank);
            if end == text.len() || last == at { end } else { last }
        }
        first => run(text, hyphen, |code| kind(code) == first).1,
    }
}

/// Returns the word starts in the next 64 bytes that no later text can undo, as bits. See `blocks`.
#[inline(always)]
pub fn starts<S: Simd>(simd: S, padded: &[u8]) -> u64 {
    let bytes = u8x64::from_slice(simd, &padded[..64]);
    let mut end = 1u64.unbounded_shl((padded.len() - PADDING).min(64) as u32);
    let mut known = end.wrapping_sub(1);
    let mut letter = between(bytes | 0x20, b'a', b'z');
    let continuation = between(bytes, 0x80, 0xBF);
    let mut leads = bytes.simd_ge(0xC0).to_bitmask();
    while leads != 0 {
        let at = leads.trailing_zeros();
        let (code, len) = unicode::code_at(padded, at as usize);
        match kind(code) {
            // The rule for the last blank of a run counts in bytes, so the block stops here.
            Kind::Blank => (known, end, leads) = ((1 << at) - 1, 0, 0),
            kind => letter |= (u64::from(kind == Kind::Word) * ((1 << len) - 1)) << at,
        }
        leads &= leads.wrapping_sub(1);
    }
    // Only `word_end` knows whether a hyphen joins two words.
    let hyphens = bytes.simd_eq(b'-').to_bitmask() & letter << 1 & known;
    if hyphens != 0 {
        (known, end) = ((1 << hyphens.trailing_zeros()) - 1, 0);
    }
    let word = (letter | between(bytes, b'0', b'9') | bytes.simd_eq(b'_').to_bitmask()) & known;
    let blank = (between(bytes, b'\t', b'\r') | between(bytes, 0x1C, b' ')) & known;
    let symbol = known & !(word | blank);
    let solid = (firsts(word) | firsts(symbol)) & !(bytes.simd_eq(b' ').to_bitmask() << 1 | continuation);
    solid | firsts(blank) | blank & (word | symbol) >> 1 | end
}
