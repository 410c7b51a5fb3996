//! Input text, in UTF-8 or as Python stores it.
//!
//! Taking Python's own storage lets each thread convert just its share, while that is in its cache.

use std::hint::select_unpredictable;
use std::ops::{BitOr, Range};

use fearless_simd::{Level, dispatch};
use prefetch_index::prefetch_index;

use crate::{Error, Result};

/// Positions in a text are kept in 32 bits.
pub const MAX_TEXT_BYTES: usize = 1 << 31;
/// Code points are converted this many at a time.
const RUN: usize = 16;
/// A stretch of this many runs is first tried as ASCII.
const RUNS_IN_STRETCH: usize = 4;
/// The processor does not read ahead past the end of a page, so it is asked to, by this many bytes.
const FETCHED_AHEAD: usize = 4096;

/// A text to encode, made from a `&str` by `into`. The other forms are how Python stores one.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Text<'a> {
    #[doc(hidden)]
    Utf8(&'a str),
    /// One byte for each code point.
    #[doc(hidden)]
    Latin1(&'a [u8]),
    /// Two bytes for each code point. Surrogates do not pair up.
    #[doc(hidden)]
    Ucs2(&'a [u16]),
    #[doc(hidden)]
    Ucs4(&'a [u32]),
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self::Utf8(text)
    }
}

impl<'a> Text<'a> {
    /// Returns the text's length, in units of its storage.
    pub fn units(self) -> usize {
        match self {
            Self::Utf8(text) => text.len(),
            Self::Latin1(units) => units.len(),
            Self::Ucs2(units) => units.len(),
            Self::Ucs4(units) => units.len(),
        }
    }

    /// Returns this range of the text, widened to whole characters and cut off at the text's end.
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

    /// Returns the characters on both sides of a position inside the text, if it lies between two.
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

/// A code point, as Python stores it.
trait Unit: Copy + Into<u32> + BitOr<Output = Self> {}
impl<U: Copy + Into<u32> + BitOr<Output = U>> Unit for U {}

fn convert<'b, U: Unit>(units: &[U], buffer: &'b mut Vec<u8>) -> &'b [u8] {
    let most = units.len() * (size_of::<U>() + 1).min(4) + 4 * RUN + 4;
    if buffer.len() < most {
        buffer.resize(most, 0);
    }
    let written = dispatch!(Level::new(), _simd => convert_runs(units, buffer));
    &buffer[..written]
}

/// Converts code points to UTF-8, a run at a time. The loops over a run have no branches, so that they become
/// vector instructions.
#[inline(always)]
fn convert_runs<U: Unit>(units: &[U], buffer: &mut [u8]) -> usize {
    let (runs, rest) = units.as_chunks::<RUN>();
    let mut written = 0;
    for (number, stretch) in runs.chunks(RUNS_IN_STRETCH).enumerate() {
        let (ahead, per_line) =
            (number * RUNS_IN_STRETCH * RUN + FETCHED_AHEAD / size_of::<U>(), 64 / size_of::<U>());
        (0..RUNS_IN_STRETCH * RUN / per_line).for_each(|line| prefetch_index(units, ahead + line * per_line));
        if let Ok(whole) = stretch.as_flattened().try_into()
            && copy_if_ascii::<U, { RUNS_IN_STRETCH * RUN }>(whole, &mut buffer[written..])
        {
            written += RUNS_IN_STRETCH * RUN;
            continue;
        }
        for run in stretch {
            written +=
                convert_run(run, buffer[written..].first_chunk_mut().expect("it has room for any run"));
        }
    }
    for &unit in rest {
        let (encoded, len) = utf8(unit.into());
        buffer[written..written + 4].copy_from_slice(&encoded.to_le_bytes());
        written += len as usize;
    }
    written
}

#[inline(always)]
fn copy_if_ascii<U: Unit, const LEN: usize>(units: &[U; LEN], room: &mut [u8]) -> bool {
    let is_ascii = units.iter().fold(units[0], |bits, &unit| bits | unit).into() < 0x80;
    if is_ascii {
        room[..LEN].iter_mut().zip(units).for_each(|(byte, &unit)| *byte = unit.into() as u8);
    }
    is_ascii
}

#[inline(always)]
fn convert_run<U: Unit>(run: &[U; RUN], room: &mut [u8; 4 * RUN + 4]) -> usize {
    if copy_if_ascii(run, room) {
        return RUN;
    }
    let (mut encoded, mut lens) = ([0; RUN], [0; RUN]);
    for index in 0..RUN {
        (encoded[index], lens[index]) = utf8(run[index].into());
    }
    let mut at = 0;
    for index in 0..RUN {
        room[at % (4 * RUN)..][..4].copy_from_slice(&encoded[index].to_le_bytes());
        at += lens[index] as usize;
    }
    at
}

/// Returns a code point's UTF-8 as a little-endian number, and its length in bytes. A surrogate is written
/// like any other code point, and fails the check of the result.
#[inline(always)]
fn utf8(code: u32) -> (u32, u32) {
    let six = |shift: u32| code >> shift & 0x3F;
    let two = 0x80C0 | code >> 6 | six(0) << 8;
    let three = 0x80_80E0 | code >> 12 | six(6) << 8 | six(0) << 16;
    let four = 0x8080_80F0 | (code >> 18).min(15) | six(12) << 8 | six(6) << 16 | six(0) << 24;
    let long = select_unpredictable(code < 0x1_0000, three, four);
    let encoded = select_unpredictable(code < 0x80, code, select_unpredictable(code < 0x800, two, long));
    (encoded, 1 + u32::from(code >= 0x80) + u32::from(code >= 0x800) + u32::from(code >= 0x1_0000))
}
