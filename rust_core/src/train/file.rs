//! The `.bpe` file: a mark, the format version, the body's length, the body, and a CRC-32 of all before it.
//!
//! The three numbers are 32-bit and little-endian. The body is bincode 2 in its standard configuration:
//! the name of the split, the special tokens and the merges.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{BpeCore, Pair};
use crate::{Error, Result};

const MARK: &[u8; 4] = b"PBPE";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 12;
/// The size limit of a file, which is above that of the largest vocabulary. It also bounds what a length in
/// the body can make bincode allocate.
const MAX_FILE_BYTES: usize = 64 << 20;

type Body = (String, Vec<String>, Vec<Pair>);

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_FILE_BYTES>()
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("The tokenizer is damaged: {problem}. Copy or save it again."))
}

fn body(bytes: &[u8]) -> Result<&[u8]> {
    if bytes.starts_with(b"BPE1") {
        return Err(Error::Malformed(
            "This is a `BPE1` file of the rust-bpe-tokenizer package, whose layout is not published. \
             Load the legacy .pkl that it came from, or train again."
                .into(),
        ));
    }
    if !bytes.iter().zip(MARK).all(|(found, expected)| found == expected) {
        return Err(Error::Malformed("This is no .bpe tokenizer. Check the path.".into()));
    }
    let cut_short = || damaged(format_args!("it is cut short, after {} bytes", bytes.len()));
    let number = |at: usize| {
        bytes
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .map(|&four| u32::from_le_bytes(four))
            .ok_or_else(cut_short)
    };
    let version = number(4)?;
    if version != VERSION {
        return Err(Error::Malformed(format!(
            "The tokenizer is in format {version}, and this release reads format {VERSION}. \
             Upgrade tokenizer-parity, or copy the file again if it is damaged."
        )));
    }
    let end = HEADER_BYTES.saturating_add(number(8)? as usize);
    if number(end)? != crc32fast::hash(&bytes[..end]) {
        return Err(damaged("its checksum does not match"));
    }
    if bytes.len() > end + 4 {
        return Err(damaged("other bytes follow its end"));
    }
    Ok(&bytes[HEADER_BYTES..end])
}

impl BpeCore {
    /// Returns the contents of a `.bpe` file.
    ///
    /// ```
    /// use parity_core::BpeCore;
    ///
    /// let mut tokenizer = BpeCore::new();
    /// tokenizer.train_core::<fn(f64, &str)>("to be or not to be", 300, None)?;
    /// let bytes = tokenizer.to_bytes();
    /// assert_eq!(BpeCore::from_bytes(&bytes)?.merges(), tokenizer.merges());
    /// assert!(BpeCore::from_bytes(&bytes[..bytes.len() - 1]).is_err());
    /// # Ok::<(), parity_core::Error>(())
    /// ```
    pub fn to_bytes(&self) -> Vec<u8> {
        let body =
            bincode::encode_to_vec((self.split().name(), self.special_tokens(), self.merges()), config())
                .expect("writing to memory does not fail");
        let mut bytes =
            [MARK, &VERSION.to_le_bytes(), &(body.len() as u32).to_le_bytes(), &body[..]].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`Self::to_bytes`] wrote, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let body = body(bytes)?;
        let decoded = bincode::decode_from_slice::<Body, _>(body, config()).ok();
        let Some(((split, special_tokens, merges), _)) = decoded.filter(|&(_, read)| read == body.len())
        else {
            return Err(damaged("its body is not a split, special tokens and merges"));
        };
        Self::from_parts(split.parse()?, special_tokens, merges).map_err(|error| match error {
            Error::Malformed(problem) => damaged(problem),
            error => error,
        })
    }

    /// Writes a `.bpe` file by rename, so that it is never half there.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        static DRAFTS: AtomicUsize = AtomicUsize::new(0);
        let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
        let draft = path.as_ref().with_file_name(format!(".{}-{number}.bpe.tmp", std::process::id()));
        let written = File::create(&draft).and_then(|mut file| {
            file.write_all(&self.to_bytes())?;
            file.sync_all()
        });
        let saved = written.and_then(|()| fs::rename(&draft, path));
        Ok(saved.inspect_err(|_| _ = fs::remove_file(&draft))?)
    }

    /// Reads a `.bpe` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(&path)?.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
        Self::from_bytes(&bytes)
            .map_err(|error| Error::Malformed(format!("{}: {error}", path.as_ref().display())))
    }
}
