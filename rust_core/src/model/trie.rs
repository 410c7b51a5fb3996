//! Finds all the tokens that a text starts with, at one memory access for each byte.

use std::collections::VecDeque;

use super::Vocab;
use crate::TokenId;

pub const ROOT: usize = 0;
const FREE: u32 = u32::MAX;
const BLOCK: usize = 256;

#[derive(Clone, Copy)]
struct Node<Value> {
    /// The child for a byte lies at `base ^ byte`, if the node there has this one for its parent.
    base: u32,
    parent: u32,
    value: Value,
}

/// A double array. Each node that ends no token has the same value.
pub struct Trie<Value>(Vec<Node<Value>>);

impl<Value: Copy> Trie<Value> {
    pub fn new(vocab: &Vocab, no_token: Value, value_of: impl Fn(TokenId) -> Value) -> Self {
        let mut tokens: Vec<(&[u8], TokenId)> =
            vocab.iter().map(|(token, id)| (token.as_bytes(), id)).collect();
        tokens.sort_unstable();
        let free = Node { base: 0, parent: FREE, value: no_token };
        // The root has the first block to itself, so no search leads back to it.
        let (mut nodes, mut first_free) = (vec![free; 2 * BLOCK], BLOCK);
        let (mut waiting, mut children) = (VecDeque::from([(ROOT, &tokens[..], 0)]), Vec::new());
        while let Some((node, mut below, depth)) = waiting.pop_front() {
            if let [(token, id), longer @ ..] = below
                && token.len() == depth
            {
                (nodes[node].value, below) = (value_of(*id), longer);
            }
            let by_next_byte = below.chunk_by(|left, right| left.0[depth] == right.0[depth]);
            children.extend(by_next_byte.map(|group| (usize::from(group[0].0[depth]), group)));
            let Some(&(first, _)) = children.first() else { continue };
            let is_free = |at: usize| nodes.get(at).is_none_or(|node| node.parent == FREE);
            first_free = (first_free..).find(|&at| is_free(at)).unwrap_or(first_free);
            // An only child fills any hole. Several seldom fit into old ones, so they do not look there.
            let from = if children.len() == 1 { first_free } else { nodes.len() - BLOCK };
            let mut bases = (from..).map(|at| at ^ first);
            let base =
                bases.find(|base| children.iter().all(|(byte, _)| is_free(base ^ byte))).unwrap_or(from);
            nodes.resize(nodes.len().max((base + 1).next_multiple_of(BLOCK)), free);
            nodes[node].base = base as u32;
            for (byte, group) in children.drain(..) {
                nodes[base ^ byte].parent = node as u32;
                waiting.push_back((base ^ byte, group, depth + 1));
            }
        }
        Self(nodes)
    }

    /// Gives the node and the value of each longer start of the text, for as long as a token below `from`
    /// starts so.
    #[inline(always)]
    pub fn path(&self, mut from: usize, text: &[u8]) -> impl Iterator<Item = (usize, Value)> {
        let mut base = self.0[from].base;
        text.iter().map_while(move |&byte| {
            let at = base as usize ^ usize::from(byte);
            let node = self.0.get(at).filter(|node| node.parent as usize == from)?;
            (from, base) = (at, node.base);
            Some((at, node.value))
        })
    }
}
