//! Input text, in UTF-8 or as Python stores it.
//!
//! Taking Python's own storage lets each thread convert just its share, while that is in its cache.

use std::ops::Range;

use crate::{Error, Result};

/// Positions in a text are kept in 32 bits.
pub const MAX_TEXT_BYTES: usize = 1 << 31;

#[derive(Clone, Copy)]
pub enum Text<'a> {
    Utf8(&'a str),
    /// One byte for each code point.
    Latin1(&'a [u8]),
    /// Two bytes for each code point. Surrogates do not pair up.
    Ucs2(&'a [u16]),
    Ucs4(&'a [u32]),
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self::Utf8(text)
    }
}

impl<'a> Text<'a> {
    /// The length in units of its storage.
    pub fn units(self) -> usize {
        match self {
            Self::Utf8(text) => text.len(),
            Self::Latin1(units) => units.len(),
            Self::Ucs2(units) => units.len(),
            Self::Ucs4(units) => units.len(),
        }
    }

    /// These units, widened to whole characters and cut off at the end of the text.
    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        let range = range.start..range.end.min(self.units());
        match self {
            Self::Utf8(text) => {
                Self::Utf8(&text[text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end)])
            }
            Self::Latin1(units) => Self::Latin1(&units[range]),
            Self::Ucs2(units) => Self::Ucs2(&units[range]),
            Self::Ucs4(units) => Self::Ucs4(&units[range]),
        }
    }

    /// The characters on both sides of a position inside the text, if it lies between two.
    pub(crate) fn around(self, at: usize) -> Option<(char, char)> {
        fn pair<U: Copy + Into<u32>>(units: &[U], at: usize) -> Option<(char, char)> {
            char::from_u32(units[at - 1].into()).zip(char::from_u32(units[at].into()))
        }
        match self {
            Self::Utf8(text) => {
                let (before, after) = text.split_at_checked(at)?;
                before.chars().next_back().zip(after.chars().next())
            }
            Self::Latin1(units) => pair(units, at),
            Self::Ucs2(units) => pair(units, at),
            Self::Ucs4(units) => pair(units, at),
        }
    }

    #[inline]
    pub(crate) fn to_utf8(self, buffer: &'a mut Vec<u8>) -> Result<&'a str> {
        let bytes = match self {
            Self::Utf8(text) => return within_limit(text),
            Self::Latin1(units) if units.is_ascii() => units,
            Self::Latin1(units) => convert(units, buffer),
            Self::Ucs2(units) => convert(units, buffer),
            Self::Ucs4(units) => convert(units, buffer),
        };
        within_limit(simdutf8::basic::from_utf8(bytes).map_err(|_| Error::LoneSurrogate(0))?)
    }
}

fn within_limit(text: &str) -> Result<&str> {
    if text.len() >= MAX_TEXT_BYTES {
        return Err(Error::Input("The text is over the limit of 2 GiB. Encode it in parts.".into()));
    }
    Ok(text)
}

/// Surrogates are written like any other code point, and fail the check of the result.
fn convert<'b, U: Copy + Into<u32>>(units: &[U], buffer: &'b mut Vec<u8>) -> &'b [u8] {
    const RUN: usize = 16;
    let most = units.len() * (size_of::<U>() + 1).min(4) + RUN;
    if buffer.len() < most {
        buffer.resize(most, 0);
    }
    let buffer = buffer.as_mut_slice();
    let (mut read, mut written) = (0, 0);
    while read < units.len() {
        // Copy a run as if it were ASCII, and keep as much of it as was.
        while let Some(run) = units[read..].first_chunk::<RUN>() {
            let narrowed = run.map(|unit| unit.into().min(0x80) as u8);
            buffer[written..written + RUN].copy_from_slice(&narrowed);
            let wide = u128::from_le_bytes(narrowed) & u128::from_le_bytes([0x80; RUN]);
            if wide != 0 {
                let ascii = wide.trailing_zeros() as usize / 8;
                (read, written) = (read + ascii, written + ascii);
                break;
            }
            (read, written) = (read + RUN, written + RUN);
        }
        for &unit in &units[read..] {
            let (bytes, len) = utf8(unit.into());
            buffer[written..written + 4].copy_from_slice(&bytes.to_le_bytes());
            (read, written) = (read + 1, written + len);
            if len == 1 && read + RUN <= units.len() {
                break;
            }
        }
    }
    &buffer[..written]
}

#[inline(always)]
fn utf8(code: u32) -> (u32, usize) {
    let six = |shift: u32| code >> shift & 0x3F;
    match code {
        0..0x80 => (code, 1),
        0x80..0x800 => (0x80C0 | code >> 6 | six(0) << 8, 2),
        0x800..0x1_0000 => (0x80_80E0 | code >> 12 | six(6) << 8 | six(0) << 16, 3),
        _ => (0x8080_80F0 | (code >> 18).min(15) | six(12) << 8 | six(6) << 16 | six(0) << 24, 4),
    }
}
