//! Decides, at load, which of the pipeline's last steps the fast path does itself.

use super::alphabet::{Alphabet, Bytes, Characters};
use crate::model::{Merge, Model};
use crate::pipeline::{Behavior, Depth, Pattern, Piece, Pipeline, PrependScheme, Rewrite, Split, Step};
use crate::words::{Cutter, Joints};

/// How a word mark, such as `▁`, takes the place of spaces. The fast path leaves the spaces as they are.
#[derive(Clone, Copy)]
pub struct Marking {
    mark: char,
    /// Whether each piece gets a mark in front, even if it has one.
    prepends: bool,
    scheme: PrependScheme,
}

impl Marking {
    pub fn starts_with_extra_mark(self, piece: Piece) -> bool {
        self.prepends || self.scheme.marks(piece, self.mark)
    }
}

pub struct Plan {
    /// How much of the pipeline still runs.
    pub depth: Depth,
    pub tracks_origins: bool,
    pub merges_only_text: bool,
    pub marking: Option<Marking>,
    /// If the steps make a word of spaces and printable ASCII into one mark and those letters, that mark.
    pub plain_word_mark: Option<char>,
    pub cutter: Cutter,
    pub alphabet: Alphabet,
}

impl Plan {
    pub fn new(pipeline: &Pipeline, model: &Model, merges: &[Merge]) -> Self {
        let plain = Self {
            depth: pipeline.full_depth(),
            tracks_origins: pipeline.needs_origins(),
            merges_only_text: model.merges_only_text(merges),
            marking: None,
            plain_word_mark: None,
            cutter: Cutter::None,
            alphabet: Alphabet::Spelled,
        };
        if !model.is_bpe() {
            let Some((joints, marking)) = joints_of_steps(pipeline) else { return plain };
            return Self {
                depth: Depth { steps: 0, ..plain.depth },
                marking,
                plain_word_mark: plain_word_mark(&pipeline.steps),
                cutter: Cutter::Joints(joints),
                ..plain
            };
        }
        if let [steps @ .., Step::Rewrite(Rewrite::SpellBytes)] = &pipeline.steps[..]
            && let Some(bytes) = Bytes::new(model, merges)
        {
            let (steps, cutter) = Cutter::of_last_splits(steps);
            let depth = Depth { steps: steps.len(), ..plain.depth };
            return Self { depth, cutter, alphabet: Alphabet::Bytes(Box::new(bytes)), ..plain };
        }
        let (depth, marking) =
            marking(pipeline).map_or((plain.depth, None), |(depth, marking)| (depth, Some(marking)));
        let mark = marking.map(|marking| marking.mark);
        match Characters::new(model, mark)
            .and_then(|alphabet| Some((alphabet, Joints::new(model, merges, mark)?)))
        {
            Some((alphabet, joints)) => Self {
                depth,
                marking,
                cutter: Cutter::Joints(joints),
                alphabet: Alphabet::Characters(alphabet),
                ..plain
            },
            None => plain,
        }
    }
}

/// Returns where the first steps are sure to cut, so that all the steps can wait until a word proves new.
fn joints_of_steps(pipeline: &Pipeline) -> Option<(Joints, Option<Marking>)> {
    let characters = |step: Option<&Step>, wanted: Behavior| {
        let test: fn(char) -> bool = match step {
            Some(Step::Split(Split { pattern: Pattern::Character(test), behavior, invert: false }))
                if *behavior == wanted =>
            {
                *test
            }
            Some(Step::Split(Split { pattern: Pattern::WordsAndSymbols, .. }))
                if wanted == Behavior::Removed =>
            {
                char::is_whitespace
            }
            _ => |_| false,
        };
        std::array::from_fn::<_, 256, _>(|byte| byte < 0x80 && test(char::from(byte as u8)))
    };
    if let [Step::Rewrite(Rewrite::MarkSpaces { mark, scheme }), Step::Split(split)] = &pipeline.steps[..]
        && cuts_before(split, *mark)
    {
        let marking = Marking { mark: *mark, prepends: false, scheme: *scheme };
        return Some((Joints::passing(|_, after| after == b' '), Some(marking)));
    }
    let dropped = characters(pipeline.steps.first(), Behavior::Removed);
    let isolated = characters(pipeline.steps.get(1), Behavior::Isolated);
    // Blanks stay in front of the next word, which halves the number of lookups.
    let cuts = |before: usize, after: usize| {
        !dropped[before] && (dropped[after] || isolated[before] || isolated[after])
    };
    (dropped[usize::from(b' ')] && !pipeline.needs_origins())
        .then(|| (Joints::passing(|before, after| cuts(before.into(), after.into())), None))
}

/// Returns the mark of steps that mark each word and cut before each mark. They may drop blanks first; where
/// they do not, words are cut before each space, so none has two.
fn plain_word_mark(steps: &[Step]) -> Option<char> {
    let [first @ .., Step::Rewrite(Rewrite::MarkSpaces { mark, scheme }), Step::Split(split)] = steps else {
        return None;
    };
    let marks_once = match first {
        [] => true,
        [
            Step::Split(Split {
                pattern: Pattern::Character(test),
                behavior: Behavior::Removed,
                invert: false,
            }),
        ] => {
            *scheme == PrependScheme::Always
                && (' '..='~').all(|character| test(character) == (character == ' '))
        }
        _ => false,
    };
    (marks_once && !mark.is_ascii() && cuts_before(split, *mark)).then_some(*mark)
}

fn cuts_before(split: &Split, mark: char) -> bool {
    split.pattern.is_literal(mark.encode_utf8(&mut [0; 4]))
        && (split.behavior, split.invert) == (Behavior::MergedWithNext, false)
}

/// Returns the marking of spaces that ends the pipeline, if one does, and the depth without it.
fn marking(pipeline: &Pipeline) -> Option<(Depth, Marking)> {
    let full = pipeline.full_depth();
    if let [steps @ .., Step::Rewrite(Rewrite::MarkSpaces { mark, scheme })] = &pipeline.steps[..] {
        return Some((
            Depth { steps: steps.len(), ..full },
            Marking { mark: *mark, prepends: false, scheme: *scheme },
        ));
    }
    let [normalizers @ .., Rewrite::Replace { pattern, content }] = &pipeline.normalizers[..] else {
        return None;
    };
    let mark =
        crate::unicode::sole_character(content).filter(|&mark| mark != ' ' && pattern.is_literal(" "))?;
    // Gemma goes on to split at spaces, of which none are left.
    let idle =
        |step: &Step| matches!(step, Step::Split(split) if split.pattern.is_literal(" ") && !split.invert);
    // Normalized added tokens are searched for in text that has its marks.
    if !pipeline.steps.iter().all(idle) || pipeline.added.normalized.longest() > 0 {
        return None;
    }
    let prepends = matches!(normalizers.last(), Some(Rewrite::Prepend { prepend }) if prepend == content);
    let depth = Depth { normalizers: normalizers.len() - usize::from(prepends), steps: 0 };
    Some((depth, Marking { mark, prepends, scheme: PrependScheme::Never }))
}
