//! A BPE, WordPiece and Unigram tokenizer that gives exactly the results of Hugging Face `tokenizers` 0.23.
//!
//! ```
//! use parity_core::{EncodeOptions, Tokenizer};
//!
//! let json = r#"{"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}}"#;
//! let tokenizer = Tokenizer::from_json(json)?;
//! assert_eq!(tokenizer.encode("aab", EncodeOptions::default())?, [0, 2]);
//! assert_eq!(tokenizer.decode(&[0, 2], false)?, "a ab");
//! # Ok::<(), parity_core::Error>(())
//! ```
//!
//! There are two ways from text to IDs. [`Tokenizer::trace`] runs every step of `pipeline` as the file
//! declares it, and so knows offsets. `fast` gives only IDs, and takes each shortcut that the file allows.
//!
//! Whatever these pages do not show is there for the Python bindings, and may change in any release.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod batch;
mod byte_alphabet;
mod decode;
mod document;
mod error;
mod fast;
mod layout;
mod model;
mod pages;
mod pipeline;
mod text;
mod threads;
mod tokenizer;
mod trace;
mod train;
mod unicode;
mod words;

pub use batch::Batch;
pub use decode::DecodeStream;
pub use error::{Error, Result};
#[doc(hidden)]
pub use layout::{Layout, Padding, PaddingLength, Side, Truncation, TruncationStrategy};
#[doc(hidden)]
pub use pipeline::LiveToken;
pub use text::Text;
pub use tokenizer::{EncodeOptions, Tokenizer};
pub use trace::TracedToken;
pub use train::{BpeCore, BpeTrainer, Pair, Progress, WordSplit};

/// A token's number in the vocabulary.
pub type TokenId = u32;
