//! Encodes any text, on the seed tokenizers and on those in the folder that `PARITY_FUZZ_MODELS` names.

#![no_main]

use std::sync::LazyLock;

use parity_core::Tokenizer;

#[path = "../../tests/promises/mod.rs"]
mod promises;

static TOKENIZERS: LazyLock<Vec<Tokenizer>> = LazyLock::new(|| {
    let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tokenizers").into();
    let folders = [seeds].into_iter().chain(std::env::var_os("PARITY_FUZZ_MODELS"));
    let files = folders.flat_map(|folder| std::fs::read_dir(folder).unwrap());
    files.map(|file| Tokenizer::from_file(file.unwrap().path()).unwrap()).collect()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for tokenizer in TOKENIZERS.iter() {
        promises::check(tokenizer, &String::from_utf8_lossy(bytes));
    }
});
