//! Finds all the tokens that a text starts with.

use super::Vocab;
use crate::TokenId;

pub const ROOT: usize = 0;
const NO_TOKEN: TokenId = TokenId::MAX;

/// Nodes are numbered level by level, so each one's children lie side by side.
pub struct Trie {
    /// The byte that leads to each node.
    bytes: Vec<u8>,
    /// Each node's token and first child. Its children end where the next node's begin.
    nodes: Vec<(TokenId, u32)>,
}

impl Trie {
    pub fn new(vocab: &Vocab) -> Self {
        let mut tokens: Vec<(&[u8], TokenId)> =
            vocab.iter().map(|(token, id)| (token.as_bytes(), id)).collect();
        tokens.sort_unstable();
        let mut trie = Self { bytes: vec![0], nodes: Vec::new() };
        let mut waiting = std::collections::VecDeque::from([(&tokens[..], 0)]);
        while let Some((mut below, depth)) = waiting.pop_front() {
            let ends_here = below.first().is_some_and(|(token, _)| token.len() == depth);
            let own = ends_here.then(|| below.split_off_first()).flatten();
            trie.nodes.push((own.map_or(NO_TOKEN, |&(_, id)| id), trie.bytes.len() as u32));
            for child in below.chunk_by(|left, right| left.0[depth] == right.0[depth]) {
                trie.bytes.push(child[0].0[depth]);
                waiting.push_back((child, depth + 1));
            }
        }
        trie.nodes.push((NO_TOKEN, trie.bytes.len() as u32));
        trie
    }

    #[inline]
    fn child(&self, node: usize, byte: u8) -> Option<usize> {
        let (first, end) = (self.nodes[node].1 as usize, self.nodes[node + 1].1 as usize);
        Some(first + memchr::memchr(byte, &self.bytes[first..end])?)
    }

    /// Returns the node of the tokens that start with this text.
    pub fn below(&self, text: &str) -> Option<usize> {
        text.bytes().try_fold(ROOT, |node, byte| self.child(node, byte))
    }

    /// Gives each token below a node with which the text starts, and its length there, shortest first.
    #[inline]
    pub fn prefixes(&self, mut node: usize, text: &[u8]) -> impl Iterator<Item = (TokenId, usize)> {
        let path = text.iter().map_while(move |&byte| {
            node = self.child(node, byte)?;
            Some(self.nodes[node].0)
        });
        path.zip(1..).filter(|&(id, _)| id != NO_TOKEN)
    }
}
