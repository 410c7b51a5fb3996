//! Trains a tokenizer on a file, saves it and loads it again.
//!
//!     cargo run --release --example train -- corpus.txt 8000 model.bpe

use std::error::Error;
use std::process::ExitCode;

use parity_core::BpeCore;

fn train(corpus: &str, vocab_size: &str, output: &str) -> Result<(), Box<dyn Error>> {
    let text = std::fs::read_to_string(corpus).map_err(|error| format!("{corpus}: {error}"))?;
    let vocab_size = vocab_size.parse().map_err(|_| format!("{vocab_size:?} is no vocabulary size"))?;

    let mut tokenizer = BpeCore::new();
    let progress = |share: f64, message: &str| eprintln!("{:3.0}% {message}", 100.0 * share);
    let ids = tokenizer.train_core(&text, vocab_size, Some(progress))?;
    tokenizer.save(output)?;

    let loaded = BpeCore::load(output)?;
    assert_eq!(loaded.decode(&ids), text);
    println!(
        "{output} has {} tokens, and makes {} IDs of {} bytes",
        loaded.vocab_size(),
        ids.len(),
        text.len()
    );
    Ok(())
}

fn main() -> ExitCode {
    let result = match &std::env::args().collect::<Vec<_>>()[1..] {
        [corpus, vocab_size, output] => train(corpus, vocab_size, output),
        _ => Err("usage: train CORPUS VOCAB_SIZE OUTPUT".into()),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
