/// Why a tokenizer could not be loaded, or could not answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is sound, but holds the named component, which this crate does not run.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The file or the merges are damaged, or are no tokenizer at all.
    #[error("{0}")]
    Malformed(String),
    /// The text or the options of one call cannot be used, or are over a limit. The message gives the fix.
    #[error("{0}")]
    Input(String),
    /// The text at this position in its batch is not valid Unicode.
    #[error("Text {0} holds a lone surrogate, which has no UTF-8. Remove or replace it.")]
    LoneSurrogate(usize),
    /// A token changed text that the stream had already given out. vLLM knows this error by its first words.
    #[error("Invalid prefix encountered while decoding a stream: {text:?} does not start with {prefix:?}")]
    InvalidPrefix {
        /// The text that the stream had given out.
        prefix: String,
        /// The text that the same tokens and the new one decode to.
        text: String,
    },
    /// A file could not be read or written, or a progress callback stopped the training.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// A value, or an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
