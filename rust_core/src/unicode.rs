//! Character classes as Unicode 16 has them, whichever version the compiler knows.

pub const LETTER: u8 = 1;
pub const NUMBER: u8 = 1 << 1;
pub const SPACE: u8 = 1 << 2;
pub const WORD: u8 = 1 << 3;
/// `\w` in Python 3.11's `re`, which has Unicode 14.
pub const PYTHON_WORD: u8 = 1 << 4;

static INDEX: &[u8; 0x1100] = include_bytes!(concat!(env!("OUT_DIR"), "/class_index"));
static PAGES: &[u8; 1 << 16] = include_bytes!(concat!(env!("OUT_DIR"), "/class_pages"));

#[inline(always)]
pub fn classes(code: u32) -> u8 {
    PAGES[usize::from(INDEX[code as usize >> 8]) << 8 | code as usize & 0xFF]
}

pub fn is(character: char, class: u8) -> bool {
    classes(character.into()) & class != 0
}

/// Returns the code point that starts at `at` in valid UTF-8, and its length in bytes.
#[inline(always)]
pub fn code_at(text: &[u8], at: usize) -> (u32, usize) {
    let lead = u32::from(text[at]);
    let tail = |index: usize| u32::from(text[at + index] & 0x3F);
    match lead {
        ..0x80 => (lead, 1),
        0xE0..0xF0 => ((lead & 0x0F) << 12 | tail(1) << 6 | tail(2), 3),
        0xF0.. => ((lead & 0x07) << 18 | tail(1) << 12 | tail(2) << 6 | tail(3), 4),
        _ => ((lead & 0x1F) << 6 | tail(1), 2),
    }
}

pub fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

/// Returns the character that `text` consists of, if it has exactly one.
pub fn sole_character(text: &str) -> Option<char> {
    text.chars().next().filter(|character| character.len_utf8() == text.len())
}
