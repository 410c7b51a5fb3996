//! Training on a corpus that arrives in pieces.

use std::io;
use std::time::{Duration, Instant};

use super::counting::{Chunk, Counts};
use super::merging::Merging;
use super::{BYTE_TOKENS, BpeCore};
use crate::model::MAX_IDS;
use crate::{Error, Result, Text};

/// A callback that is told the share of the training that is done, and a message. Counting goes from 0 to
/// 0.5, and merging on to 1. An error stops the training, and comes back as [`Error::Io`].
pub type Progress<'a> = &'a mut dyn FnMut(f64, &str) -> io::Result<()>;

/// How much text is counted between two progress reports.
const UNITS_IN_A_ROUND: usize = 16 << 20;
const BETWEEN_REPORTS: Duration = Duration::from_millis(50);
const MAX_UNCUT_BYTES: usize = 1 << 30;

/// Trains on a corpus of any size. It keeps the distinct words, and none of the text.
///
/// ```
/// use parity_core::{BpeCore, BpeTrainer, WordSplit};
///
/// let untrained = BpeCore::from_parts(WordSplit::Gpt2, vec!["<|end|>".into()], Vec::new())?;
/// let mut trainer = BpeTrainer::new(&untrained, 259)?;
/// trainer.add_texts(&["low lower".into(), "lowest<|end|>".into()], &mut |_, _| Ok(()))?;
/// trainer.add_part("a slow, sl")?;
/// trainer.add_part("ow file")?;
/// let trained = trainer.finish(&mut |_, _| Ok(()))?;
/// assert_eq!(trained.encode("low<|end|>")?, [257, 258]);
/// # Ok::<(), parity_core::Error>(())
/// ```
pub struct BpeTrainer {
    untrained: BpeCore,
    wanted_merges: usize,
    counts: Counts,
    texts_seen: usize,
    /// The end of a text that arrives in parts, which the next part may continue.
    pending: String,
    /// How long `pending` was when it was last cut.
    kept: usize,
}

impl BpeTrainer {
    /// Makes a trainer with the split and the special tokens of `like`. The special tokens count towards
    /// `vocab_size`.
    pub fn new(like: &BpeCore, vocab_size: usize) -> Result<Self> {
        let specials = like.special_tokens();
        let least = BYTE_TOKENS + specials.len();
        if vocab_size < least {
            let also = if specials.is_empty() { "" } else { " and each special token" };
            return Err(Error::Input(format!(
                "The vocabulary size must be at least {least}: one ID for each byte{also}."
            )));
        }
        Ok(Self {
            untrained: BpeCore::from_parts(like.split(), specials.to_vec(), Vec::new())?,
            // A size past the limit is no error if the pairs run out first.
            wanted_merges: vocab_size.min(MAX_IDS + 1) - least,
            counts: Counts::default(),
            texts_seen: 0,
            pending: String::new(),
            kept: 0,
        })
    }

    /// Counts the words of whole texts. No word spans two of them.
    pub fn add_texts(&mut self, texts: &[Text], progress: Progress) -> Result<()> {
        let total: usize = texts.iter().map(|text| text.units()).sum();
        let (mut round, mut units, mut reported) = (Vec::new(), 0, 0);
        for (&text, number) in texts.iter().zip(self.texts_seen..) {
            for text in self.untrained.chunks(text) {
                if units - reported >= UNITS_IN_A_ROUND {
                    self.counts.add(&self.untrained, &std::mem::take(&mut round))?;
                    progress(0.5 * units as f64 / total as f64, "Counting words")?;
                    reported = units;
                }
                round.push(Chunk { text, number });
                units += text.units();
            }
        }
        self.texts_seen += texts.len();
        self.counts.add(&self.untrained, &round)
    }

    /// Counts the next part of one long text, which may be cut anywhere.
    pub fn add_part(&mut self, part: &str) -> Result<()> {
        self.pending.push_str(part);
        if self.pending.len() > MAX_UNCUT_BYTES + part.len() {
            return Err(Error::Input(
                "The text goes on for over 1 GiB with no end of a word. Split it.".into(),
            ));
        }
        // Text that has no place to cut is not searched again for each part.
        if self.pending.len() < 2 * self.kept {
            return Ok(());
        }
        let chunks = self.untrained.chunks(Text::Utf8(&self.pending));
        let mut chunks: Vec<_> = chunks.map(|text| Chunk { text, number: self.texts_seen }).collect();
        self.kept = chunks.pop().map_or(0, |last| last.text.units());
        self.counts.add(&self.untrained, &chunks)?;
        self.pending.drain(..self.pending.len() - self.kept);
        Ok(())
    }

    /// Ends the text that [`Self::add_part`] began.
    pub fn end_parts(&mut self) -> Result<()> {
        let rest = std::mem::take(&mut self.pending);
        self.kept = 0;
        self.add_texts(&[Text::Utf8(&rest)], &mut |_, _| Ok(()))
    }

    /// Learns the merges, and stops early if no pair is left.
    pub fn finish(mut self, progress: Progress) -> Result<BpeCore> {
        self.end_parts()?;
        let wanted = self.wanted_merges;
        let mut report =
            |share: f64, done: usize| progress(0.5 + 0.5 * share, &format!("BPE merge {done}/{wanted}"));
        report(0.0, 0)?;
        let mut merging = Merging::new(self.counts.total(), wanted)?;
        let (mut merges, mut reported) = (Vec::new(), Instant::now());
        while merges.len() < wanted
            && let Some(pair) = merging.step()
        {
            merges.push(pair);
            if reported.elapsed() > BETWEEN_REPORTS {
                report(merges.len() as f64 / wanted as f64, merges.len())?;
                reported = Instant::now();
            }
        }
        drop(merging);
        report(1.0, merges.len())?;
        BpeCore::from_parts(self.untrained.split(), self.untrained.special_tokens().to_vec(), merges)
    }
}
