/// Why a tokenizer could not be loaded, or could not answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is sound, but holds the named component, which this crate does not run.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The file is no usable `tokenizer.json`.
    #[error("{0}")]
    Malformed(String),
    /// The text or the options of one call cannot be used.
    #[error("{0}")]
    Input(String),
    /// The text of this number, in its batch, is no Unicode.
    #[error("Text {0} holds a lone surrogate, which has no UTF-8. Remove or replace it.")]
    LoneSurrogate(usize),
    /// A token changed text that the stream had already given out. vLLM knows this error by its first words.
    #[error("Invalid prefix encountered while decoding a stream: {text:?} does not start with {prefix:?}")]
    InvalidPrefix {
        /// What had been given out.
        prefix: String,
        /// What the same tokens and the new one decode to.
        text: String,
    },
    /// A file could not be read or written, or a progress callback stopped the training.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// A value, or an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
