//! A splitter that is derived from the patterns of any run of splits, at load.
//!
//! A backtracking engine ends up on the first way through its pattern from which a match can be finished.
//! Which ways those are depends only on the text ahead, so one pass backwards works that out for every
//! place, and one pass forwards then takes the right way at once. Both are finite automata, with one lookup
//! for each byte: time is linear, and nothing branches on the text.

mod classes;
mod graph;
mod lanes;
mod machine;
mod syntax;
#[cfg(test)]
mod tests;

use classes::{Classes, MAX_CLASSES};
use fearless_simd::{Level, dispatch, prelude::*, u8x64};
use graph::Graph;
use lanes::{Table, WINDOW};
use machine::{EDGE, Machine};
use syntax::Expr;

use super::blocks::write_ends;
use super::{Ends, GROUP, PADDING};
use crate::pipeline::{Pattern, SPACES, Split};
use crate::unicode::code_at;

/// A state takes seven bits. Backwards, the eighth says that the byte continues a character, and forwards
/// that a word starts there.
const FLAG: usize = 0x80;
/// The first byte of a longer character is read as this plus its class.
const FIRST_CLASS: u8 = 0xC0;

pub struct Derived {
    classes: Classes,
    backward: Box<Table<u16>>,
    forward: Box<Table<u8>>,
    /// For each class, a bit for each class before which a text can be cut in two.
    safe_cuts: Vec<u64>,
    level: Level,
}

/// Where the words of one text start, and the room to work that out.
#[derive(Default)]
pub struct Marks {
    window: Vec<u8>,
    ahead: Vec<u16>,
    /// A bit for each byte, and one for the end of the text.
    starts: Vec<u64>,
}

fn expression(pattern: &Pattern) -> Option<Expr> {
    match pattern {
        Pattern::Literal(text) => Some(Expr::literal(text)),
        Pattern::Character(test) => Some(Expr::passing(*test)),
        Pattern::Spaces => Expr::parse(SPACES),
        Pattern::Known(known) => Expr::parse(&known.regex()),
        Pattern::Regex { source, .. } => Expr::parse(source),
        Pattern::WordsAndSymbols | Pattern::Length(_) => None,
    }
}

impl Derived {
    /// Returns the splitter that makes these splits one inside the other, if there is one of a useful size.
    pub fn new(splits: &[&Split]) -> Option<Self> {
        let graphs: Vec<Graph> =
            splits.iter().map(|split| Graph::new(&expression(&split.pattern)?)).collect::<Option<_>>()?;
        let classes = Classes::new(graphs.iter().flat_map(Graph::sets))?;
        let mut machines =
            splits.iter().zip(&graphs).map(|(split, graph)| Machine::new(split, graph, &classes.examples));
        let first = machines.next()??;
        let machine = machines.try_fold(first, |earlier, later| earlier.then(&later?))?;
        if machine.backward.len().max(machine.forward.len()) > FLAG {
            return None;
        }

        let (mut backward, mut forward) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let flagged = |state: usize| if machine.cuts[state] { state | FLAG } else { state };
        for (place, next) in machine.backward.iter().enumerate() {
            for byte in 0..=u8::MAX {
                let next = match byte {
                    ..0x80 => next[usize::from(classes.of(byte.into()))],
                    FIRST_CLASS.. => next.get(usize::from(byte - FIRST_CLASS)).copied().unwrap_or(EDGE),
                    _ => place | FLAG,
                };
                for place in [place, place | FLAG] {
                    backward[place << 8 | usize::from(byte)] = (next << 8) as u16;
                }
            }
            for (state, next) in machine.forward.iter().enumerate() {
                for from in [state, state | FLAG] {
                    forward[place << 8 | from] = flagged(next[place]) as u8;
                    forward[(place | FLAG) << 8 | from] = state as u8;
                }
            }
        }
        const { assert!(MAX_CLASSES <= u64::BITS as usize) };
        let all = 0..classes.examples.len();
        let cuts_after =
            |before| all.clone().map(|after| u64::from(machine.always_cuts(before, after)) << after).sum();
        Some(Self {
            safe_cuts: all.clone().map(cuts_after).collect(),
            backward: backward.try_into().ok()?,
            forward: forward.try_into().ok()?,
            classes,
            level: Level::new(),
        })
    }

    pub fn always_cuts(&self, before: char, after: char) -> bool {
        self.safe_cuts[usize::from(self.classes.of(before.into()))] >> self.classes.of(after.into()) & 1 != 0
    }

    /// Finds all the words of a padded text of valid UTF-8.
    pub fn mark(&self, padded: &[u8], marks: &mut Marks) {
        dispatch!(self.level, simd => self.mark_with(simd, padded, marks));
    }

    #[inline(always)]
    fn mark_with<S: Simd>(&self, simd: S, padded: &[u8], Marks { window, ahead, starts }: &mut Marks) {
        let len = padded.len() - PADDING;
        window.resize(WINDOW, 0);
        ahead.resize(len.max(ahead.len()), 0);
        let mut place = EDGE as u16;
        for (number, places) in ahead[..len].chunks_mut(WINDOW).enumerate().rev() {
            let blocks = window.as_chunks_mut::<64>().0.iter_mut().take(places.len().div_ceil(64));
            for (block, at) in blocks.zip((number * WINDOW..).step_by(64)) {
                block.copy_from_slice(&padded[at..at + 64]);
                let mut leads = u8x64::from_slice(simd, block).simd_ge(FIRST_CLASS).to_bitmask();
                while leads != 0 {
                    let offset = leads.trailing_zeros() as usize;
                    block[offset] = FIRST_CLASS + self.classes.of(code_at(padded, at + offset).0);
                    leads &= leads - 1;
                }
            }
            place = lanes::run::<true, _, _>(&self.backward, &window[..places.len()], places, place);
        }

        starts.clear();
        let mut state = EDGE as u8;
        for places in ahead[..len].chunks(WINDOW) {
            state = lanes::run::<false, _, _>(&self.forward, places, &mut window[..places.len()], state);
            for block in window.as_chunks::<64>().0.iter().take(places.len().div_ceil(64)) {
                starts.push(u8x64::from_slice(simd, block).simd_ge(FLAG as u8).to_bitmask());
            }
        }
        starts.resize(len / 64 + 1, 0);
        let end = 1 << (len % 64);
        starts[len / 64] = starts[len / 64] & (end - 1) | end;
    }

    /// Gives one group of the words that `mark` found, from the start of a word on, and their number.
    #[inline]
    pub fn cut(&self, marks: &Marks, from: usize, ends: &mut Ends) -> usize {
        dispatch!(self.level, _simd => marks.ends_after(from, ends))
    }
}

impl Marks {
    #[inline(always)]
    fn ends_after(&self, from: usize, ends: &mut Ends) -> usize {
        let (mut count, mut wanted) = (0, !1 << (from % 64));
        for (block, starts) in self.starts.iter().enumerate().skip(from / 64) {
            count += write_ends(starts & std::mem::replace(&mut wanted, !0), block * 64, &mut ends[count..]);
            if count >= GROUP {
                break;
            }
        }
        count
    }
}
