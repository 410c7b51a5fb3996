//! Writes the table of character classes that `src/unicode.rs` reads.

use std::{env, fs, path::PathBuf};

use regex_syntax::hir::{Class, HirKind};

/// The character classes, in the order of their bits in `src/unicode.rs`.
const CLASSES: [&str; 5] = [r"\p{L}", r"\p{N}", r"\s", r"\w", PYTHON_WORD];
/// `\w` in Python 3.11's `re`. Trained tokenizers depend on it, so it may never change.
const PYTHON_WORD: &str = r"[[\p{L}\p{N}_]&&\p{Age=14.0}]";

fn main() {
    let mut flags = vec![0u8; 0x11_0000];
    let mut python_word = String::new();
    for (bit, class) in CLASSES.iter().enumerate() {
        let HirKind::Class(Class::Unicode(set)) = regex_syntax::parse(class).unwrap().into_kind() else {
            unreachable!("{class} is a class of characters");
        };
        for range in set.iter().filter(|_| *class == PYTHON_WORD) {
            python_word += &match [range.start(), range.end()].map(u32::from) {
                [first, last] if first == last => format!(r"\x{{{first:X}}}"),
                [first, last] => format!(r"\x{{{first:X}}}-\x{{{last:X}}}"),
            };
        }
        for character in set.iter().flat_map(|range| range.start()..=range.end()) {
            flags[character as usize] |= 1 << bit;
        }
    }

    // Most pages of 256 characters are alike, so each distinct one is stored once.
    let mut pages: Vec<&[u8]> = Vec::new();
    let mut index = Vec::new();
    for page in flags.chunks(256) {
        let number = pages.iter().position(|known| *known == page).unwrap_or_else(|| {
            pages.push(page);
            pages.len() - 1
        });
        index.push(u8::try_from(number).unwrap());
    }
    let mut pages = pages.concat();
    pages.resize(1 << 16, 0);

    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(folder.join("class_index"), index).unwrap();
    fs::write(folder.join("class_pages"), pages).unwrap();
    fs::write(folder.join("python_word"), python_word).unwrap();
    println!("cargo::rerun-if-changed=build.rs");
}
