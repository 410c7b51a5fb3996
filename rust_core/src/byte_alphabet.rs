//! The printable characters with which byte-level vocabularies spell bytes.

const fn is_printable(byte: usize) -> bool {
    matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF)
}

/// The character that spells each byte. A printable byte stands for itself, and the others follow in order
/// from U+0100.
const LETTERS: [char; 256] = {
    let (mut letters, mut byte, mut moved) = (['\0'; 256], 0, 0x100);
    while byte < 256 {
        letters[byte] = char::from_u32(if is_printable(byte) { byte as u32 } else { moved }).unwrap();
        moved += !is_printable(byte) as u32;
        byte += 1;
    }
    letters
};

const BYTES: [Option<u8>; 0x144] = {
    let (mut bytes, mut byte) = ([None; 0x144], 0);
    while byte < 256 {
        bytes[LETTERS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

pub fn letter(byte: u8) -> char {
    LETTERS[usize::from(byte)]
}

/// Appends the bytes that `token` spells. If it has a character from outside the alphabet, appends
/// its own UTF-8 instead, as the ByteLevel decoder does, and returns false.
pub fn append_bytes(token: &str, bytes: &mut Vec<u8>) -> bool {
    let start = bytes.len();
    for character in token.chars() {
        let Some(&Some(byte)) = BYTES.get(character as usize) else {
            bytes.truncate(start);
            bytes.extend_from_slice(token.as_bytes());
            return false;
        };
        bytes.push(byte);
    }
    true
}
