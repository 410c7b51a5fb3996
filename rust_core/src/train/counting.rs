//! Counts the words of texts, on several threads. The engine cuts them, just as it will when encoding.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::Level;

use super::BpeCore;
use super::word_table::WordTable;
use crate::fast::CHUNK;
use crate::pipeline::Piece;
use crate::threads::{on_threads, unpoisoned};
use crate::words::{Cutter, Ends, Marks, PADDING};
use crate::{Error, Result, Text};

/// The most threads that count words. Each has a table of its own, in which the common words take room again.
const MOST_THREADS: usize = 16;

/// A text, or a part of one that ends where a word does.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub text: Text<'a>,
    /// The number of the whole text, for errors.
    pub number: usize,
}

#[derive(Default)]
pub struct Counts {
    tables: Mutex<Vec<WordTable>>,
}

impl Counts {
    pub fn add(&mut self, model: &BpeCore, chunks: &[Chunk]) -> Result<()> {
        let units: usize = chunks.iter().map(|chunk| chunk.text.units()).sum();
        let stride = (chunks.len() * CHUNK / units.max(1)).clamp(1, chunks.len().max(1));
        let (taken, failures) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        on_threads((units / CHUNK / 2).min(MOST_THREADS), || {
            let mut counter = Counter {
                table: unpoisoned(self.tables.lock()).pop().unwrap_or_default(),
                cutter: Cutter::Pattern(model.split().pattern(), Level::new()),
                padded: Vec::new(),
                ends: [0; _],
            };
            let mut utf8 = Vec::new();
            while let Some(task) = chunks.chunks(stride).nth(taken.fetch_add(1, Ordering::Relaxed)) {
                for chunk in task {
                    if let Err(error) =
                        chunk.text.to_utf8(&mut utf8).and_then(|text| counter.add(model, text))
                    {
                        unpoisoned(failures.lock()).push((chunk.number, error));
                        break;
                    }
                }
            }
            unpoisoned(self.tables.lock()).push(counter.table);
        });
        match unpoisoned(failures.into_inner()).into_iter().min_by_key(|&(number, _)| number) {
            Some((number, Error::LoneSurrogate(_))) => Err(Error::LoneSurrogate(number)),
            Some((_, error)) => Err(error),
            None => Ok(()),
        }
    }

    pub fn total(self) -> WordTable {
        let mut tables = unpoisoned(self.tables.into_inner());
        tables.sort_by_key(WordTable::len);
        let mut total = tables.pop().unwrap_or_default();
        tables.into_iter().for_each(|table| total.absorb(&table));
        total
    }
}

struct Counter {
    table: WordTable,
    cutter: Cutter,
    padded: Vec<u8>,
    ends: Ends,
}

impl Counter {
    /// Counts the words of one text. Special tokens part the text, and are not learned from.
    fn add(&mut self, model: &BpeCore, text: &str) -> Result<()> {
        model.encoder().pipeline.added.raw.split(Piece::input(text, false), false, |piece, special| {
            if special.is_none() {
                self.add_plain(piece.text);
            }
            Ok(())
        })
    }

    fn add_plain(&mut self, text: &str) {
        self.padded.clear();
        self.padded.extend_from_slice(text.as_bytes());
        self.padded.extend_from_slice(&[0; PADDING]);
        let mut start = 0;
        while start < text.len() {
            let count = self.cutter.cut(&self.padded, &Marks::default(), start, &mut self.ends);
            self.table.count(&self.padded, start, &self.ends[..count]);
            start = self.ends[count - 1] as usize;
        }
    }
}
