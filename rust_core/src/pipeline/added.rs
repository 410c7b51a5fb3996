//! Added tokens: strings that are picked out of the text before the model sees it.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{Piece, Rewrite, normalize};
use crate::model::{MAX_IDS, Vocab};
use crate::unicode::{self, WORD};
use crate::{Error, Result, TokenId};

#[derive(Clone, Deserialize, Serialize)]
pub struct AddedToken {
    id: TokenId,
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: bool,
    special: bool,
}

/// What a running `tokenizers.Tokenizer` knows of an added token, and its JSON does not say.
#[doc(hidden)]
pub struct LiveToken {
    pub content: String,
    pub id: TokenId,
    /// The spelling that the decoder is given for the token. `tokenizers` normalizes it only from release
    /// 0.23 on.
    pub spelling: String,
    /// Whether the token is special. A token stays special when it is added again as an ordinary one.
    pub special: bool,
}

pub struct AddedTokens {
    /// Finds the added tokens that are matched in the text as it is given.
    pub raw: Matcher,
    /// Finds the added tokens that are matched in the normalized text.
    pub normalized: Matcher,
    /// The spelling that the decoder is given for each ID.
    pub spellings: BTreeMap<TokenId, String>,
    pub special: HashSet<String>,
}

impl AddedTokens {
    pub fn new(
        listed: &[AddedToken],
        live: &[LiveToken],
        vocab: &Vocab,
        normalizers: &[Rewrite],
    ) -> Result<Self> {
        // Like the reference, take no notice of the IDs in the file, and count on from the vocabulary.
        let mut ids: HashMap<&str, TokenId> = live.iter().map(|token| (&*token.content, token.id)).collect();
        let mut unused = vocab.len() as TokenId..;
        let mut tokens = BTreeMap::new();
        let mut special: HashSet<String> =
            live.iter().filter(|t| t.special).map(|t| t.content.clone()).collect();
        for token in listed.iter().filter(|token| !token.content.is_empty()) {
            let id = *ids.entry(&token.content).or_insert_with(|| {
                vocab.id(&token.content).or_else(|| unused.next()).unwrap_or(TokenId::MAX)
            });
            if id as usize >= MAX_IDS {
                return Err(Error::Unsupported(format!("a token ID of {MAX_IDS} or more")));
            }
            special.extend(token.special.then(|| token.content.clone()));
            tokens.insert(id, token);
        }

        let (mut raw, mut normalized, mut spellings) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (id, token) in tokens {
            let mut token = AddedToken { id, special: special.contains(&token.content), ..token.clone() };
            if token.normalized {
                let draft = normalize(normalizers, Piece::input(&token.content, false))?;
                match draft.as_ref().map(|draft| draft.piece().text) {
                    Some("") => {
                        let content = token.content;
                        return Err(Error::Unsupported(format!(
                            "an added token, {content:?}, that normalizes to nothing"
                        )));
                    }
                    Some(text) => token.content = text.into(),
                    None => {}
                }
            }
            spellings.insert(id, token.content.clone());
            if token.normalized { &mut normalized } else { &mut raw }.push(token);
        }
        for token in live {
            spellings.entry(token.id).and_modify(|spelling| spelling.clone_from(&token.spelling));
        }
        Ok(Self { raw: Matcher::new(raw)?, normalized: Matcher::new(normalized)?, spellings, special })
    }
}

pub struct Matcher {
    tokens: Vec<AddedToken>,
    automaton: Option<AhoCorasick>,
}

impl Matcher {
    fn new(tokens: Vec<AddedToken>) -> Result<Self> {
        // The reference picks one of them by the order of a hash map, so it has no one answer.
        let mut seen = HashSet::default();
        if let Some(AddedToken { content, .. }) = tokens.iter().find(|token| !seen.insert(&token.content)) {
            return Err(Error::Unsupported(format!("a second added token that normalizes to {content:?}")));
        }
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
        let automaton =
            (!tokens.is_empty()).then(|| builder.build(tokens.iter().map(|token| &token.content)));
        let automaton =
            automaton.transpose().map_err(|error| Error::Unsupported(format!("added tokens ({error})")))?;
        Ok(Self { tokens, automaton })
    }

    /// Returns the length in bytes of the longest token; zero if there is none.
    pub fn longest(&self) -> usize {
        self.automaton.as_ref().map_or(0, AhoCorasick::max_pattern_len)
    }

    pub fn occurs_in(&self, text: &str) -> bool {
        self.automaton.as_ref().is_some_and(|automaton| automaton.is_match(text))
    }

    /// Visits the added tokens, each with its ID, and the text between them. Nothing empty is visited.
    #[inline]
    pub fn split(
        &self,
        piece: Piece,
        split_special: bool,
        mut visit: impl FnMut(Piece, Option<TokenId>) -> Result<()>,
    ) -> Result<()> {
        let text = piece.text;
        let (mut done, mut blank_until) = (0, 0);
        if let Some(automaton) = &self.automaton {
            for found in automaton.find_iter(text) {
                let token = &self.tokens[found.pattern()];
                let (mut start, mut end) = (found.start(), found.end());
                let is_word = |character| unicode::is(character, WORD);
                if split_special && token.special
                    || token.single_word
                        && (text[..start].ends_with(is_word) || text[end..].starts_with(is_word))
                {
                    continue;
                }
                if token.lstrip {
                    start = done + text.get(done..start).map_or(0, |before| before.trim_end().len());
                }
                if token.rstrip {
                    // Remembered, or blank tokens in a blank run would each read all the rest of it.
                    blank_until = text.len() - text[end.max(blank_until)..].trim_start().len();
                    end = blank_until;
                }
                if done < start {
                    visit(piece.slice(done..start), None)?;
                }
                if start < end {
                    visit(piece.slice(start..end), Some(token.id))?;
                }
                done = end;
            }
        }
        if done < text.len() { visit(piece.slice(done..text.len()), None) } else { Ok(()) }
    }
}
