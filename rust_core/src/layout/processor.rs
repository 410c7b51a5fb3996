//! The file's post-processors: which special tokens go around one text or a pair.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Content, Layout, Run, Special};
use crate::document::components;
use crate::{Error, Result, TokenId};

const MAX_TEMPLATE_PIECES: usize = 100;

#[derive(Deserialize)]
#[serde(from = "(String, TokenId)")]
struct OneToken(Arc<Special>);

impl From<(String, TokenId)> for OneToken {
    fn from((token, id): (String, TokenId)) -> Self {
        Self(Arc::new(Special { ids: vec![id], tokens: vec![token] }))
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
enum Member {
    A,
    B,
}

#[derive(Deserialize)]
enum TemplatePiece {
    Sequence { id: Member, type_id: u32 },
    SpecialToken { id: String, type_id: u32 },
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Processor {
    ByteLevel {
        add_prefix_space: bool,
        trim_offsets: bool,
    },
    #[serde(rename = "BertProcessing")]
    Bert {
        cls: OneToken,
        sep: OneToken,
    },
    #[serde(rename = "RobertaProcessing")]
    Roberta {
        cls: OneToken,
        sep: OneToken,
        add_prefix_space: bool,
        trim_offsets: bool,
    },
    #[serde(rename = "TemplateProcessing")]
    Template {
        single: Vec<TemplatePiece>,
        pair: Vec<TemplatePiece>,
        special_tokens: BTreeMap<String, Arc<Special>>,
    },
}

/// The file's post-processors. `None` means that it has none, which differs from an empty sequence of them.
pub struct Processors(Option<Vec<Processor>>);

impl Processors {
    pub fn new(value: &Value) -> Result<Self> {
        let processors: Vec<Processor> = components(value, "post-processor", "processors")?;
        if processors.iter().filter(|processor| matches!(processor, Processor::Template { .. })).count() > 1 {
            return Err(Error::Unsupported("a second TemplateProcessing".into()));
        }
        processors.iter().try_for_each(Processor::check)?;
        Ok(Self((!value.is_null()).then_some(processors)))
    }

    /// Returns how many special tokens the post-processors add.
    pub fn added(&self, is_pair: bool) -> usize {
        self.0.iter().flatten().map(|processor| processor.added(is_pair)).sum()
    }

    pub(super) fn apply(&self, mut parts: Vec<Layout>, add_special: bool) -> Layout {
        if self.0.is_some() || parts.len() > 1 {
            for (number, part) in parts.iter_mut().enumerate() {
                part.mark_as_sequence(number);
                part.overflow
                    .iter_mut()
                    .filter(|_| self.0.is_some())
                    .for_each(|row| row.mark_as_sequence(number));
            }
        }
        for processor in self.0.iter().flatten() {
            parts = processor.apply(parts, add_special);
        }
        parts.into_iter().reduce(|row, next| row.followed_by(&next)).unwrap_or_default()
    }
}

impl Processor {
    fn check(&self) -> Result<()> {
        let Self::Template { single, pair, special_tokens } = self else { return Ok(()) };
        if single.len().max(pair.len()) > MAX_TEMPLATE_PIECES {
            return Err(Error::Unsupported(format!("a template of over {MAX_TEMPLATE_PIECES} pieces")));
        }
        let uses = |pieces: &[TemplatePiece], member| {
            pieces
                .iter()
                .filter(|piece| matches!(piece, TemplatePiece::Sequence { id, .. } if *id == member))
                .count()
        };
        // Each repeat would multiply the overflow rows.
        if uses(single, Member::A).max(uses(pair, Member::A)).max(uses(pair, Member::B)) > 1 {
            return Err(Error::Unsupported("a template that repeats a text".into()));
        }
        if uses(single, Member::B) > 0 {
            return Err(Error::Malformed("the post-processor's template for one text names a second".into()));
        }
        for piece in single.iter().chain(pair) {
            if let TemplatePiece::SpecialToken { id, .. } = piece
                && special_tokens.get(id).is_none_or(|special| special.ids.len() != special.tokens.len())
            {
                return Err(Error::Malformed(format!("the post-processor does not give the IDs of {id:?}")));
            }
        }
        Ok(())
    }

    fn added(&self, is_pair: bool) -> usize {
        match self {
            Self::ByteLevel { .. } => 0,
            Self::Bert { .. } => 2 + usize::from(is_pair),
            Self::Roberta { .. } => 2 + 2 * usize::from(is_pair),
            Self::Template { single, pair, special_tokens } => {
                let count = |piece: &TemplatePiece| match piece {
                    TemplatePiece::Sequence { .. } => 0,
                    TemplatePiece::SpecialToken { id, .. } => special_tokens[id].ids.len(),
                };
                if is_pair { pair } else { single }.iter().map(count).sum()
            }
        }
    }

    /// Runs this post-processor. Wherever it leaves out an overflow row, the reference does too.
    fn apply(&self, mut parts: Vec<Layout>, add_special: bool) -> Vec<Layout> {
        let special =
            |special: &Arc<Special>, type_id| Run { content: Content::Special(special.clone()), type_id };
        if let Self::ByteLevel { add_prefix_space, trim_offsets: true }
        | Self::Roberta { add_prefix_space, trim_offsets: true, .. } = self
        {
            parts.iter_mut().for_each(|part| part.for_each_row(|row| row.trim_offsets(*add_prefix_space)));
        }
        for (number, part) in parts.iter_mut().enumerate() {
            let is_later = usize::from(number > 0);
            match self {
                Self::ByteLevel { .. } => part.mark_as_sequence(number),
                Self::Bert { cls, sep } if add_special => part.for_each_row(|row| {
                    row.wrap(
                        is_later,
                        (number == 0).then(|| special(&cls.0, 0)),
                        special(&sep.0, is_later as u32),
                    );
                }),
                Self::Roberta { cls, sep, .. } if add_special => part.for_each_row(|row| {
                    row.set_type_id(0);
                    row.wrap(
                        is_later,
                        Some(special(if number == 0 { &cls.0 } else { &sep.0 }, 0)),
                        special(&sep.0, 0),
                    );
                }),
                Self::Roberta { .. } => part.set_type_id(0),
                Self::Bert { .. } | Self::Template { .. } => {}
            }
        }
        let Self::Template { single, pair, special_tokens } = self else { return parts };
        let fill = |piece: &TemplatePiece| match piece {
            TemplatePiece::Sequence { id, type_id } => {
                let mut part = parts[*id as usize].clone();
                part.set_type_id(*type_id);
                part.mark_as_sequence(*id as usize);
                Some(part)
            }
            TemplatePiece::SpecialToken { id, type_id } => {
                add_special.then(|| Layout::of(special(&special_tokens[id], *type_id)))
            }
        };
        if parts.len() > 1 { pair } else { single }.iter().filter_map(fill).collect()
    }
}
