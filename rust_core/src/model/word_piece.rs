//! WordPiece: the longest token first, from left to right. A word that cannot be spelled is one unknown token.

use super::trie::{ROOT, Trie};
use super::{Options, Part, Vocab};
use crate::{Error, Result, TokenId};

pub struct WordPiece {
    trie: Trie<Option<TokenId>>,
    /// The node of the tokens that continue a word.
    continuing: Option<usize>,
    unknown: Option<TokenId>,
    pub max_characters: usize,
}

impl WordPiece {
    pub fn new(vocab: &Vocab, options: &Options, max_characters: usize) -> Self {
        let trie = Trie::new(vocab, None, Some);
        let prefix = options.continuing_subword_prefix.as_bytes();
        let continuing =
            [ROOT].into_iter().chain(trie.path(ROOT, prefix).map(|(node, _)| node)).nth(prefix.len());
        let unknown = options.unk_token.as_ref().and_then(|token| vocab.id(token));
        Self { continuing, trie, unknown, max_characters }
    }

    pub fn split(&self, word: &str, parts: &mut Vec<Part>) -> Result<()> {
        let is_short = word.len() <= self.max_characters || word.chars().nth(self.max_characters).is_none();
        let (mut start, mut node) = (0, is_short.then_some(ROOT));
        while start < word.len() {
            let longest = |node| {
                let path = self.trie.path(node, &word.as_bytes()[start..]).zip(1..);
                path.fold(None, |shorter, ((_, id), len)| id.map(|id| (id, len)).or(shorter))
            };
            let Some((id, len)) = node.and_then(longest) else {
                let id = self.unknown.ok_or_else(|| {
                    Error::Input(
                        "A word needs the unk_token, which is not in the vocabulary. Add it there.".into(),
                    )
                })?;
                parts.clear();
                parts.push((id, 0..word.len()));
                break;
            };
            parts.push((id, start..start + len));
            (start, node) = (start + len, self.continuing);
        }
        Ok(())
    }
}
