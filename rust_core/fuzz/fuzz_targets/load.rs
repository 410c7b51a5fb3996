//! Any file is either refused, or loads as a tokenizer that keeps its promises.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use parity_core::Tokenizer;
use serde_json::Value;

#[path = "../../tests/promises/mod.rs"]
mod promises;

fuzz_target!(|json: &str| {
    if let Ok(tokenizer) = Tokenizer::from_json(json) {
        for text in
            ["", " ab  Abé<s> a1中文\n</s>e\u{301}'s 😀 ", json.get(json.len() / 2..).unwrap_or_default()]
        {
            promises::check(&tokenizer, &text[..text.floor_char_boundary(80)]);
        }
    }
});

fn pointers(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(item, n)| pointers(item, format!("{path}/{n}"), found))
        }
        Value::Object(map) => {
            map.iter().for_each(|(key, item)| pointers(item, format!("{path}/{key}"), found))
        }
        _ => {}
    }
    found.push(path);
}

/// Changes one value, to one of its own kind or to a copy of another.
fn change_a_value(json: &[u8], seed: usize) -> Option<Vec<u8>> {
    let mut document: Value = serde_json::from_slice(json).ok()?;
    let mut paths = Vec::new();
    pointers(&document, String::new(), &mut paths);
    let other = document.pointer(&paths[(seed >> 12) % paths.len()])?.clone();
    let choice = seed >> 24;
    match document.pointer_mut(&paths[seed % paths.len()])? {
        Value::Bool(flag) => *flag ^= true,
        number @ Value::Number(_) => *number = [0, 1, 2, 3, 9, 70, 1 << 32, u64::MAX][choice % 8].into(),
        Value::String(text) if choice % 2 == 0 => {
            *text = ["", " ", "a", "ab", "▁", "^", "$", "中"][choice / 2 % 8].into()
        }
        Value::Array(items) if !items.is_empty() => match (choice % 3, (seed >> 12) % items.len()) {
            (0, at) => drop(items.remove(at)),
            (1, at) => items.swap(0, at),
            (_, at) => items.push(items[at].clone()),
        },
        value => *value = other,
    }
    serde_json::to_vec(&document).ok()
}

// Changing bytes alone seldom gets past the JSON parser.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mixed = (u64::from(seed).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24) as usize;
    match change_a_value(&data[..size], mixed).filter(|json| seed % 4 != 0 && json.len() <= max_size) {
        Some(json) => {
            data[..json.len()].copy_from_slice(&json);
            json.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});
