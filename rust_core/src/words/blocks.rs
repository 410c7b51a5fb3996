//! The known patterns, 64 bytes at a time: one bit for each byte, and word starts by arithmetic.
//!
//! A block begins at the start of a word, so it needs nothing from the one before. It reports only
//! starts that no later text can undo, and the next block begins at the last of them.

use fearless_simd::{prelude::*, u8x64, u32x8};

use super::known::{KnownPattern, contraction_end};
use super::{Ends, GROUP, PADDING};
use crate::unicode::{self, LETTER, NUMBER, SPACE};

#[inline(always)]
pub fn cut<S: Simd>(simd: S, pattern: KnownPattern, padded: &[u8], mut at: usize, ends: &mut Ends) -> usize {
    let text = &padded[..padded.len() - PADDING];
    let mut count = 0;
    while at < text.len() && count < GROUP {
        let starts = match pattern {
            KnownPattern::Gpt2 => Block::read(simd, &padded[at..]).gpt2_starts(),
            KnownPattern::Llama3 { digits } => Block::read(simd, &padded[at..]).llama3_starts(digits),
            KnownPattern::Hyphenated => super::hyphenated::starts(simd, &padded[at..]),
        } & !1;
        if starts == 0 {
            at = pattern.word_end(text, at);
            ends[count] = at as u32;
            count += 1;
            continue;
        }
        count += write_ends(simd, starts, at, &mut ends[count..]);
        at += starts.ilog2() as usize;
    }
    count
}

/// For each byte, the positions of its bits.
static BITS: [[u32; 8]; 256] = {
    let (mut table, mut entry) = ([[0; 8]; 256], 0);
    while entry < 8 * 256 {
        let (byte, bit) = (entry / 8, entry % 8);
        table[byte][(byte % (1usize << bit)).count_ones() as usize] = bit as u32;
        entry += 1;
    }
    table
};

/// Writes the position of each bit of a block, and returns their number. There must be room for 64.
#[inline(always)]
pub(super) fn write_ends<S: Simd>(simd: S, starts: u64, block: usize, ends: &mut [u32]) -> usize {
    let room: &mut [u32; 64] = ends.first_chunk_mut().expect("there is room for a block");
    let (mut found, mut first) = (0, u32x8::splat(simd, block as u32));
    // Writing a fixed number, some of them rubbish, is cheaper than a loop whose end is a surprise.
    for byte in starts.to_le_bytes() {
        let offsets = u32x8::from_slice(simd, &BITS[usize::from(byte)]);
        (first + offsets).store_slice(&mut room[found..found + 8]);
        (found, first) = (found + byte.count_ones() as usize, first + 8);
    }
    found
}

/// One block's masks, in which every byte of a character has the bit of its class.
struct Block<'a> {
    bytes: &'a [u8],
    letter: u64,
    digit: u64,
    symbol: u64,
    /// The mask of U+0020, and of no other whitespace.
    space: u64,
    newline: u64,
    whitespace: u64,
    apostrophe: u64,
    continuation: u64,
    /// The bytes that the masks describe.
    known: u64,
    /// The bit after the last byte, if the text ends in this block.
    end: u64,
}

pub(super) fn firsts(runs: u64) -> u64 {
    runs & !(runs << 1)
}

/// Returns the runs whose first bit is in `seeds`. Adding that bit carries through the run and clears it.
fn runs_from(seeds: u64, runs: u64) -> u64 {
    runs & !runs.wrapping_add(seeds & runs)
}

/// Returns the runs whose last bit is in `seeds`.
fn runs_until(seeds: u64, runs: u64) -> u64 {
    runs_from(seeds.reverse_bits(), runs.reverse_bits()).reverse_bits()
}

#[inline(always)]
pub(super) fn between<S: Simd>(bytes: u8x64<S>, low: u8, high: u8) -> u64 {
    (bytes - low).simd_le(high - low).to_bitmask()
}

impl<'a> Block<'a> {
    #[inline(always)]
    fn read<S: Simd>(simd: S, bytes: &'a [u8]) -> Self {
        let vector = u8x64::from_slice(simd, &bytes[..64]);
        let left = bytes.len() - PADDING;
        let mut end = if left < 64 { 1u64 << left } else { 0 };
        let mut known = end.wrapping_sub(1);
        let mut letter = between(vector | 0x20, b'a', b'z');
        let (mut leads, mut continuation) = (vector.simd_ge(0x80).to_bitmask(), 0);
        if leads != 0 {
            continuation = between(vector, 0x80, 0xBF);
            leads &= !continuation;
            while leads != 0 {
                let at = leads.trailing_zeros();
                let class = unicode::classes(unicode::code_at(bytes, at as usize).0);
                if class & (NUMBER | SPACE) != 0 {
                    // The rules below count digits and blanks in bytes, so the block stops here.
                    (known, end) = ((1 << at) - 1, 0);
                    break;
                }
                letter |= u64::from(class & LETTER != 0) << at;
                leads &= leads - 1;
            }
            letter |= runs_from(letter << 1, continuation);
        }
        let letter = letter & known;
        let digit = between(vector, b'0', b'9') & known;
        let space = vector.simd_eq(b' ').to_bitmask() & known;
        let whitespace = between(vector, b'\t', b'\r') & known | space;
        Self {
            bytes,
            letter,
            digit,
            symbol: known & !(letter | digit | whitespace),
            space,
            newline: (vector.simd_eq(b'\n') | vector.simd_eq(b'\r')).to_bitmask() & known,
            whitespace,
            apostrophe: vector.simd_eq(b'\'').to_bitmask(),
            continuation,
            known,
            end,
        }
    }

    #[inline(always)]
    fn gpt2_starts(&self) -> u64 {
        let runs = (firsts(self.letter) | firsts(self.digit) | firsts(self.symbol)) & !(self.space << 1);
        let last_blanks = self.whitespace & (self.known & !self.whitespace) >> 1;
        self.finish(runs | firsts(self.whitespace) | last_blanks, false)
    }

    #[inline(always)]
    fn llama3_starts(&self, digits: usize) -> u64 {
        let (solid, blank) = (self.known & !self.whitespace, self.whitespace & !self.newline);
        let symbols = firsts(self.symbol) & !(self.space << 1);
        // Letters join a blank before them, or a symbol that is the first of its word.
        let after_first_symbol = (symbols << 1).wrapping_add(self.continuation) & !self.continuation;
        let letters = firsts(self.letter) & !(blank << 1 | after_first_symbol);

        let mut numbers = self.digit;
        if digits == 3 {
            numbers = firsts(self.digit);
            // Set where the digit `stride` bytes back is in the same run.
            let mut in_reach = self.digit & self.digit << 1 & self.digit << 2 & self.digit << 3;
            for stride in [3, 6, 12, 24, 48] {
                numbers |= numbers << stride & in_reach;
                in_reach &= in_reach << stride;
            }
        }

        // Symbols take the line breaks after them. Other whitespace is cut after its last line
        // break, and before its last blank if more text follows.
        let loose = self.whitespace & !runs_from(self.symbol << 1, self.newline);
        let mut indents = blank & self.newline << 1;
        if indents != 0 {
            indents &= runs_until((solid | self.end) >> 1, blank);
        }
        self.finish(symbols | letters | numbers | firsts(loose) | indents | blank & solid >> 1, true)
    }

    /// Makes a word of each contraction that starts one, and adds the end of the text.
    #[inline(always)]
    fn finish(&self, mut starts: u64, any_case: bool) -> u64 {
        let mut apostrophes = starts & self.apostrophe;
        while apostrophes != 0 {
            let at = apostrophes.trailing_zeros();
            if let Some(end) = contraction_end(self.bytes, at as usize, any_case) {
                starts = starts & !(2 << at) | 1u64.unbounded_shl(end as u32) & self.letter;
            }
            apostrophes &= apostrophes - 1;
        }
        starts | self.end
    }
}
