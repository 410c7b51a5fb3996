//! Training a byte-level BPE tokenizer.
//!
//! `trainer` runs two stages. `counting` reduces the corpus to a `word_table`. `merging` lays that out as
//! `symbols`, and finds each next pair through an `index` and its `queue`. `trained` holds the result, which
//! `file` saves. It encodes by handing its own `tokenizer.json`, from `export`, to the engine.

mod counting;
mod export;
mod file;
mod index;
mod merging;
mod queue;
mod split;
mod symbols;
#[cfg(test)]
mod tests;
mod tokens;
mod trained;
mod trainer;
mod word_table;

pub use split::WordSplit;
pub use trained::BpeCore;
pub use trainer::{BpeTrainer, Progress};

use crate::TokenId;

/// A left and a right token.
pub type Pair = (TokenId, TokenId);

/// The IDs below this one are the bytes.
const BYTE_TOKENS: usize = 256;
