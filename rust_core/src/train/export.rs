//! Writes a trained tokenizer as a Hugging Face `tokenizer.json`.

use std::fmt::Write;

use serde_json::{Value, json};

use super::tokens::Tokens;
use super::{BYTE_TOKENS, Pair, WordSplit};
use crate::byte_alphabet;

pub fn tokenizer_json(
    split: WordSplit,
    special_tokens: &[String],
    merges: &[Pair],
    tokens: &Tokens,
) -> String {
    let first_special = BYTE_TOKENS + merges.len();
    let added = |(content, id)| {
        json!({"id": id, "content": content, "single_word": false, "lstrip": false, "rstrip": false,
               "normalized": false, "special": true})
    };
    let added_tokens: Value = special_tokens.iter().zip(first_special..).map(added).collect();
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let words = json!({"type": "Split", "pattern": {"Regex": split.pattern().regex()}, "behavior": "Isolated",
                       "invert": false});

    // Each spelling is escaped once, and then copied into the merges that use it.
    let (mut vocab, mut spans) = (String::new(), Vec::with_capacity(first_special));
    for (id, token) in tokens.iter().take(first_special).enumerate() {
        vocab.push_str(if id == 0 { "\n" } else { ",\n" });
        let start = vocab.len();
        vocab.push('"');
        for &byte in token {
            if matches!(byte, b'"' | b'\\') {
                vocab.push('\\');
            }
            vocab.push(byte_alphabet::letter(byte));
        }
        vocab.push('"');
        spans.push(start..vocab.len());
        _ = write!(vocab, ":{id}");
    }
    let mut json = format!(
        r#"{{
"version": "1.0",
"truncation": null,
"padding": null,
"added_tokens": {added_tokens},
"normalizer": null,
"pre_tokenizer": {{"type": "Sequence", "pretokenizers": [{words}, {bytes}]}},
"post_processor": {bytes},
"decoder": {bytes},
"model": {{
"type": "BPE",
"dropout": null,
"unk_token": null,
"continuing_subword_prefix": null,
"end_of_word_suffix": null,
"fuse_unk": false,
"byte_fallback": false,
"ignore_merges": false,
"vocab": {{{vocab}
}},
"merges": ["#
    );
    for (rank, &(left, right)) in merges.iter().enumerate() {
        let [left, right] = [left, right].map(|id| &vocab[spans[id as usize].clone()]);
        json.extend([if rank == 0 { "\n[" } else { ",\n[" }, left, ",", right, "]"]);
    }
    json + "\n]\n}\n}\n"
}
