//! Tokens as the file spells them, and their IDs.

use super::{ByteMap, MAX_IDS};
use crate::document::Entries;
use crate::{Error, Result, TokenId};

const ABSENT: (u32, u32) = (u32::MAX, 0);

pub struct Vocab {
    text: String,
    /// Where each ID's token lies in `text`.
    spans: Vec<(u32, u32)>,
    pub(super) ids: ByteMap,
    len: usize,
}

impl Vocab {
    pub fn new(Entries { mut text, ends, .. }: Entries) -> Result<Self> {
        let id_count = ends.iter().map(|&(_, id)| id as usize + 1).max().unwrap_or(0);
        if id_count > MAX_IDS {
            return Err(Error::Unsupported(format!("a token ID of {MAX_IDS} or more")));
        }
        text.shrink_to_fit();
        let mut spans = vec![ABSENT; id_count];
        let mut start = 0;
        for &(end, id) in &ends {
            if std::mem::replace(&mut spans[id as usize], (start, end)) != ABSENT {
                return Err(Error::Unsupported(format!("a vocabulary that gives the ID {id} to two tokens")));
            }
            start = end;
        }
        let token = |id: TokenId| &text[spans[id as usize].0 as usize..spans[id as usize].1 as usize];
        let mut ids = ByteMap::with_room_for(ends.len());
        ids.extend(ends.iter().map(|&(_, id)| (token(id).as_bytes(), id)))
            .map_err(|id| Error::Unsupported(format!("a vocabulary that lists {:?} twice", token(id))))?;
        Ok(Self { text, spans, ids, len: ends.len() })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns one more than the highest ID.
    pub fn id_count(&self) -> usize {
        self.spans.len()
    }

    pub fn id(&self, token: &str) -> Option<TokenId> {
        self.ids.get(token.as_bytes())
    }

    #[inline]
    pub fn token(&self, id: TokenId) -> Option<&str> {
        let &(start, end) = self.spans.get(id as usize)?;
        self.text.get(start as usize..end as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, TokenId)> {
        (0..self.spans.len() as TokenId).filter_map(|id| Some((self.token(id)?, id)))
    }
}
