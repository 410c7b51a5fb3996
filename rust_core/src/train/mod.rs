//! Training a byte-level BPE tokenizer.
//!
//! `counting` reduces the corpus to its distinct words, `merging` learns merges from those, and `model`
//! holds the result. It encodes by handing its own `tokenizer.json`, from `export`, to the engine.

mod counting;
mod export;
mod file;
mod merging;
mod model;
mod queue;
mod symbols;
#[cfg(test)]
mod tests;
mod trainer;
mod word_table;

pub use model::{BpeCore, WordSplit};
pub use trainer::{BpeTrainer, Progress};

use crate::TokenId;

/// A left and a right token.
type Pair = (TokenId, TokenId);

/// The IDs below this one are the bytes.
const BYTE_TOKENS: usize = 256;
