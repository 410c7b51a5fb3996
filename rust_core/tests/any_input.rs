//! The fuzzers' checks, on their seeds. A file that made one fail belongs in `tests/tokenizers`.

mod promises;

use std::fs;

use parity_core::Tokenizer;

const TEXT: &str = " ab  Abé<s> a1中文\n</s>e\u{301}'s 😀 \0\r\n abab ";

fn seeds() -> Vec<String> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tokenizers")).unwrap();
    let seeds: Vec<String> = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert!(seeds.len() >= 3);
    seeds
}

#[test]
fn every_part_of_a_text() {
    for json in seeds() {
        let tokenizer = Tokenizer::from_json(&json).unwrap();
        let saved = Tokenizer::from_json(&tokenizer.to_json()).unwrap();
        for (head, tail) in TEXT.char_indices().map(|(at, _)| TEXT.split_at(at)) {
            promises::check(&tokenizer, head);
            promises::check(&saved, &tail.repeat(9));
        }
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for json in seeds() {
        for (at, _) in json.trim_end().char_indices().step_by(7) {
            assert!(Tokenizer::from_json(&json[..at]).is_err());
        }
    }
}
