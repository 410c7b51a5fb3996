//! From text to words: added tokens, then the normalizer, added tokens again, and the pre-tokenizer.

mod added;
mod bert;
mod charsmap;
mod pattern;
mod piece;
mod pre_tokenizer;
mod rewrite;
mod split;

use added::AddedTokens;
pub use added::{AddedToken, LiveToken};
pub use pattern::{Pattern, SPACES};
use piece::Draft;
pub use piece::{Piece, grown_too_long, growth_limit};
use pre_tokenizer::PreTokenizer;
pub use rewrite::{PrependScheme, Rewrite};
pub use split::{Behavior, Split};

use crate::document::{Document, components};
use crate::model::Vocab;
use crate::{Error, Result, TokenId};

pub enum Step {
    Rewrite(Rewrite),
    Split(Split),
}

pub struct Pipeline {
    pub added: AddedTokens,
    pub normalizers: Vec<Rewrite>,
    pub steps: Vec<Step>,
}

/// How many of the normalizers and of the steps to run. The fast path does the work of the rest itself.
#[derive(Clone, Copy, PartialEq)]
pub struct Depth {
    pub normalizers: usize,
    pub steps: usize,
}

impl Pipeline {
    pub fn new(document: &Document<()>, live: &[LiveToken], vocab: &Vocab) -> Result<Self> {
        let normalizers: Vec<Rewrite> = components(&document.normalizer, "normalizer", "normalizers")?;
        let pre_tokenizers = components(&document.pre_tokenizer, "pre-tokenizer", "pretokenizers")?;
        let steps: Vec<Step> = pre_tokenizers.into_iter().flat_map(PreTokenizer::into_steps).collect();
        refuse_text_without_origin(&normalizers, &steps)?;
        Ok(Self {
            added: AddedTokens::new(&document.added_tokens, live, vocab, &normalizers)?,
            normalizers,
            steps,
        })
    }

    pub fn full_depth(&self) -> Depth {
        Depth { normalizers: self.normalizers.len(), steps: self.steps.len() }
    }

    /// Returns whether the IDs depend on origins: a step asks if its piece opens the input, after a rewrite.
    pub fn needs_origins(&self) -> bool {
        let asks = |step: &Step| {
            matches!(step, Step::Rewrite(Rewrite::MarkSpaces { scheme: PrependScheme::First, .. }))
        };
        self.steps.iter().rposition(asks).is_some_and(|at| at > 0 || !self.normalizers.is_empty())
    }

    /// Visits each added token with its ID, and each word with none.
    #[inline]
    pub fn run(
        &self,
        input: Piece,
        depth: Depth,
        split_special: bool,
        visit: &mut impl FnMut(Piece, Option<TokenId>) -> Result<()>,
    ) -> Result<()> {
        self.added.raw.split(input, split_special, |piece, id| {
            if id.is_some() {
                return visit(piece, id);
            }
            let draft = normalize(&self.normalizers[..depth.normalizers], piece)?;
            let piece = draft.as_ref().map_or(piece, Draft::piece);
            self.added.normalized.split(piece, split_special, |piece, id| match &self.steps[..depth.steps] {
                steps @ [_, ..] if id.is_none() => pre_tokenize(steps, piece, &mut |word| visit(word, None)),
                _ => visit(piece, id),
            })
        })
    }
}

/// Refuses a pipeline that would rewrite text that has no origin, since the reference then doubles it or
/// panics.
fn refuse_text_without_origin(normalizers: &[Rewrite], steps: &[Step]) -> Result<()> {
    if normalizers.iter().any(|rewrite| matches!(rewrite, Rewrite::Prepend { prepend } if prepend.is_empty()))
    {
        return Err(Error::Unsupported("a Prepend of nothing".into()));
    }
    let later =
        steps.iter().filter_map(|step| if let Step::Rewrite(rewrite) = step { Some(rewrite) } else { None });
    if normalizers
        .iter()
        .chain(later)
        .skip_while(|rewrite| !rewrite.inserts_at_start())
        .any(Rewrite::rewrites_by_origin)
    {
        return Err(Error::Unsupported(
            "a Replace that inserts at the start, with a rewriting step after it,".into(),
        ));
    }
    Ok(())
}

/// Returns the normalized text, or `None` if the piece stays as it is.
#[inline]
fn normalize(normalizers: &[Rewrite], piece: Piece) -> Result<Option<Draft>> {
    let mut draft: Option<Draft> = None;
    for normalizer in normalizers {
        let current = draft.as_ref().map_or(piece, Draft::piece);
        if !current.text.is_empty() {
            draft = normalizer.apply(current)?.or(draft);
        }
    }
    Ok(draft)
}

/// Visits the words that these steps make of a piece.
pub fn pre_tokenize(steps: &[Step], piece: Piece, visit: &mut dyn FnMut(Piece) -> Result<()>) -> Result<()> {
    match steps {
        [] => visit(piece),
        [Step::Rewrite(rewrite), rest @ ..] => {
            pre_tokenize(rest, rewrite.apply(piece)?.as_ref().map_or(piece, Draft::piece), visit)
        }
        [Step::Split(split), rest @ ..] => {
            split.for_each_part(piece.text, |part| pre_tokenize(rest, piece.slice(part), visit))
        }
    }
}
