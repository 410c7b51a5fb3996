//! A splitter that is derived from the patterns of any run of splits, at load.
//!
//! A backtracking engine ends up on the first way through its pattern from which a match can be finished.
//! Which ways those are depends only on the text ahead, so one pass backwards works that out for every
//! place, and one pass forwards then takes the right way at once. Both are finite automata, with one lookup
//! for each two bytes: time is linear, and nothing branches on the text.

mod classes;
mod graph;
mod lanes;
mod machine;
mod syntax;
mod tables;
#[cfg(test)]
mod tests;

use classes::{Classes, MAX_CLASSES};
use fearless_simd::{Level, dispatch, prelude::*, u16x32};
use graph::Graph;
use lanes::WINDOW;
use machine::{EDGE, Machine};
use syntax::Expr;
use tables::Tables;

use super::blocks::write_ends;
use super::{Ends, GROUP, PADDING};
use crate::pipeline::{Pattern, SPACES, Split};

pub struct Derived {
    classes: Classes,
    tables: Tables,
    /// For each class, a bit for each class before which a text can be cut in two.
    safe_cuts: Vec<u64>,
    level: Level,
}

/// Where the words of one text start, and the room to work that out.
#[derive(Default)]
pub struct Marks {
    /// The input of the backward pass, and then the output of the forward pass, for one window.
    window: Vec<u16>,
    ahead: Vec<u32>,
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
        const { assert!(MAX_CLASSES <= u64::BITS as usize) };
        let all = 0..classes.examples.len();
        let cuts_after =
            |before| all.clone().map(|after| u64::from(machine.always_cuts(before, after)) << after).sum();
        Some(Self {
            safe_cuts: all.clone().map(cuts_after).collect(),
            tables: Tables::new(&machine)?,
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
        let pairs = len.div_ceil(2);
        window.resize(WINDOW, 0);
        ahead.resize(pairs.max(ahead.len()), 0);
        let mut place = EDGE as u32;
        for (number, places) in ahead[..pairs].chunks_mut(WINDOW).enumerate().rev() {
            let blocks = window.as_chunks_mut::<16>().0.iter_mut().take(places.len().div_ceil(16));
            for (block, at) in blocks.zip((2 * number * WINDOW..).step_by(32)) {
                let classes = self.classes.of_block(simd, &padded[at..], len - at);
                self.tables.rows_of(classes).store_slice(block);
            }
            let rows = window[..places.len()].as_chunks::<1>().0;
            place = lanes::run::<true, _, _>(&self.tables.backward, rows, places, place);
        }

        starts.clear();
        let mut state = EDGE as u16;
        for places in ahead[..pairs].chunks(WINDOW) {
            let rows: &[[u16; 2]] = bytemuck::cast_slice(places);
            state = lanes::run::<false, _, _>(&self.tables.forward, rows, &mut window[..places.len()], state);
            for block in window.as_chunks::<32>().0.iter().take(places.len().div_ceil(32)) {
                starts.push(tables::word_starts(u16x32::from_slice(simd, block)));
            }
        }
        starts.resize(len / 64 + 1, 0);
        let end = 1 << (len % 64);
        starts[len / 64] = starts[len / 64] & (end - 1) | end;
    }

    /// Gives one group of the words that `mark` found, from the start of a word on, and their number.
    #[inline]
    pub fn cut(&self, marks: &Marks, from: usize, ends: &mut Ends) -> usize {
        dispatch!(self.level, simd => marks.ends_after(simd, from, ends))
    }
}

impl Marks {
    #[inline(always)]
    fn ends_after<S: Simd>(&self, simd: S, from: usize, ends: &mut Ends) -> usize {
        let (mut count, mut wanted) = (0, !1 << (from % 64));
        for (block, starts) in self.starts.iter().enumerate().skip(from / 64) {
            count +=
                write_ends(simd, starts & std::mem::replace(&mut wanted, !0), block * 64, &mut ends[count..]);
            if count >= GROUP {
                break;
            }
        }
        count
    }
}
