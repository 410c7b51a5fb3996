//! The file's decoders, run as declared: each turns a list of strings into another.

use serde::Deserialize;

use crate::pipeline::{Pattern, PrependScheme, grown_too_long};
use crate::{Result, byte_alphabet};

#[derive(Deserialize)]
#[serde(tag = "type")]
pub enum Step {
    ByteLevel,
    ByteFallback,
    Fuse,
    Replace {
        pattern: Pattern,
        content: String,
    },
    Strip {
        content: char,
        start: usize,
        stop: usize,
    },
    Metaspace {
        replacement: char,
        #[serde(default)]
        prepend_scheme: PrependScheme,
    },
    WordPiece {
        prefix: String,
        cleanup: bool,
    },
    #[serde(rename = "BPEDecoder")]
    WordSuffix {
        suffix: String,
    },
}

/// Returns the byte that a token such as `<0x0A>` stands for.
pub fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

impl Step {
    /// Runs this decoder on the tokens, and fails if they together grow longer than `limit`.
    pub fn apply(&self, mut tokens: Vec<String>, limit: usize) -> Result<Vec<String>> {
        match self {
            Self::ByteLevel => {
                let mut bytes = Vec::new();
                for token in &tokens {
                    byte_alphabet::append_bytes(token, &mut bytes);
                }
                tokens = vec![String::from_utf8_lossy(&bytes).into_owned()];
            }
            Self::ByteFallback => tokens = join_bytes(&tokens),
            Self::Fuse => tokens = vec![tokens.concat()],
            Self::Replace { pattern, content } => {
                let mut room = limit;
                for token in &mut tokens {
                    let (mut replaced, mut done) = (String::new(), 0);
                    pattern.for_each_match(token, |found| {
                        replaced
                            .extend([&token[std::mem::replace(&mut done, found.end)..found.start], content]);
                        room = room.checked_sub(content.len()).ok_or_else(grown_too_long)?;
                        Ok(())
                    })?;
                    *token = replaced + &token[done..];
                }
            }
            Self::Strip { content, start, stop } => {
                for token in &mut tokens {
                    let leading = token.chars().take(*start).take_while(|c| c == content).count();
                    token.drain(..leading * content.len_utf8());
                    let trailing = token.chars().rev().take(*stop).take_while(|c| c == content).count();
                    token.truncate(token.len() - trailing * content.len_utf8());
                }
            }
            Self::Metaspace { replacement, prepend_scheme } => {
                for (index, token) in tokens.iter_mut().enumerate() {
                    let drops = index == 0 && *prepend_scheme != PrependScheme::Never;
                    *token = token.replace(*replacement, if drops { "" } else { " " });
                }
            }
            Self::WordPiece { prefix, cleanup } => {
                for token in tokens.iter_mut().skip(1) {
                    match token.starts_with(prefix) {
                        true => token.replace_range(..prefix.len(), ""),
                        false => token.insert(0, ' '),
                    }
                }
                tokens.iter_mut().filter(|_| *cleanup).for_each(close_up);
            }
            Self::WordSuffix { suffix } => {
                for (index, token) in tokens.iter_mut().rev().enumerate() {
                    *token = token.replace(suffix, if index == 0 { "" } else { " " });
                }
            }
        }
        if tokens.iter().map(String::len).sum::<usize>() > limit { Err(grown_too_long()) } else { Ok(tokens) }
    }
}

/// Takes away the spaces that English has not before punctuation and contractions, within one token.
fn close_up(token: &mut String) {
    if !token.as_bytes().windows(2).any(|pair| pair[0] == b' ' && b".?!,'nd".contains(&pair[1])) {
        return;
    }
    for spaced in [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " do not", " 's", " 've", " 're"] {
        if token.contains(spaced) {
            *token = token.replace(spaced, if spaced == " do not" { " don't" } else { spaced.trim() });
        }
    }
}

/// Turns each run of byte tokens into its text. One bad byte turns every byte of its run into U+FFFD.
fn join_bytes(tokens: &[String]) -> Vec<String> {
    let mut joined = Vec::new();
    for run in tokens.chunk_by(|left, right| fallback_byte(left).and(fallback_byte(right)).is_some()) {
        match run.iter().map(|token| fallback_byte(token)).collect::<Option<Vec<u8>>>().map(String::from_utf8)
        {
            None => joined.extend_from_slice(run),
            Some(Ok(text)) => joined.push(text),
            Some(Err(_)) => joined.extend(run.iter().map(|_| char::REPLACEMENT_CHARACTER.into())),
        }
    }
    joined
}
