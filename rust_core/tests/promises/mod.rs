//! What must hold for any tokenizer and any text. The fuzzers and `cargo test` share it.

use std::sync::Arc;

use parity_core::{DecodeStream, EncodeOptions, Padding, PaddingLength, Side, Text, Tokenizer};
use parity_core::{Truncation, TruncationStrategy};

/// Checks that the tokenizer neither panics on the text nor gives two answers to one question. It may refuse.
pub fn check(tokenizer: &Tokenizer, text: &str) {
    let wide: Vec<u32> = text.chars().map(u32::from).collect();
    for flag in [false, true] {
        let _ =
            tokenizer.encode(text, EncodeOptions { add_special_tokens: flag, split_special_tokens: flag });
        let batch = tokenizer.encode_bare(&[text.into(), Text::Ucs4(&wide)], flag);
        let (Ok(batch), Ok(traced)) = (batch, tokenizer.trace(text.into(), flag)) else { continue };
        let ids: Vec<u32> = traced.iter().map(|token| token.id).collect();
        assert!(batch.rows().eq([&ids, &ids]), "the fast path and the plain one differ on {text:?}");
        let placed = tokenizer.trace_encoded(text.into(), &ids, flag);
        assert_eq!(placed.ok().as_ref(), Some(&traced), "offsets from IDs differ on {text:?}");

        let strategy = TruncationStrategy::LongestFirst;
        let truncation = Truncation { direction: Side::Left, max_length: ids.len() + 3, strategy, stride: 1 };
        if let Ok(mut layout) = tokenizer.lay_out((ids.len(), Some(ids.len())), true, Some(&truncation), true)
        {
            layout.pad(&padding(), ids.len() + 5);
            for row in layout.overflow().iter().take(2).chain([&layout]) {
                let tokens = row.traced(tokenizer, [&traced, &traced]);
                assert!(tokens.iter().map(|token| token.id).eq(row.ids([&ids, &ids])));
            }
        }
        check_stream(
            tokenizer,
            ids.iter().take(40).copied().chain(text.bytes().take(20).map(u32::from)),
            flag,
        );
    }
}

fn padding() -> Arc<Padding> {
    let (strategy, direction, pad_token) = (PaddingLength::BatchLongest, Side::Left, String::new());
    Arc::new(Padding { strategy, direction, pad_to_multiple_of: None, pad_id: 0, pad_type_id: 0, pad_token })
}

fn check_stream(tokenizer: &Tokenizer, ids: impl Iterator<Item = u32>, skip_special: bool) {
    let mut stream = DecodeStream::new(Vec::new(), skip_special);
    for id in ids {
        let promised = tokenizer.plain_text(id, skip_special).filter(|_| stream.is_settled());
        let Ok(text) = stream.step(tokenizer, &[id]) else { return assert_eq!(promised, None) };
        assert!(promised.is_none() || promised == text, "{id} gave {text:?} in place of {promised:?}");
    }
}
