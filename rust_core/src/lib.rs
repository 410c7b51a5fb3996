//! A BPE tokenizer that gives exactly the results of Hugging Face `tokenizers`.

#![forbid(unsafe_code)]
