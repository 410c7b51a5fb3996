//! Derived splitters against the plain path, which runs each split on Oniguruma.

use serde_json::json;

use super::Derived;
use crate::pipeline::{Split, Step};
use crate::words::tests::{Random, scalars_in_context};
use crate::words::{Cutter, KnownPattern};

const CASED: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const WITH_MARKS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|",
    r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK: [&str; 3] = [
    r"\p{N}{1,3}",
    "[一-龥\u{3040}-ゟ゠-ヿ]+",
    concat!(
        r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"##,
        r" ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
];
const POSSESSIVE: &str = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s";
const BY_SCRIPT: &str =
    r"[\p{Han}]+|[\p{L}\p{M}&&[^\p{Han}]]+|\d{1,3}(?=(?:\d{3})*(?!\d))|[\p{Z}\p{C}]+?|\p{Thai}";

fn split(regex: &str, behavior: &str, invert: bool) -> Option<Split> {
    serde_json::from_value(json!({"pattern": {"Regex": regex}, "behavior": behavior, "invert": invert})).ok()
}

fn isolated(regexes: &[&str]) -> Vec<Split> {
    regexes.iter().map(|regex| split(regex, "Isolated", false).unwrap()).collect()
}

fn derive(splits: &[Split]) -> Option<Cutter> {
    Some(Cutter::Derived(Box::new(Derived::new(&splits.iter().collect::<Vec<_>>())?)))
}

fn plain_words<'a>(splits: &[Split], text: &'a str, words: &mut Vec<&'a str>) -> crate::Result<()> {
    let Some((split, later)) = splits.split_first() else {
        words.push(text);
        return Ok(());
    };
    split.for_each_part(text, |part| plain_words(later, &text[part], words))
}

fn assert_same_words(splits: &[Split], cutter: &Cutter, text: &str, name: &str) {
    let mut expected = Vec::new();
    // Oniguruma gives up where it has to backtrack too much.
    if text.is_empty() || plain_words(splits, text, &mut expected).is_err() {
        return;
    }
    let words = |part| cutter.words(part).into_iter().map(move |word| &part[word]);
    assert_eq!(words(text).collect::<Vec<_>>(), expected, "{name} on {text:?}");

    let neighbours = text.chars().zip(text.char_indices().skip(1));
    let cuts = neighbours.filter(|&(before, (_, after))| cutter.always_cuts(before, after));
    let mut start = 0;
    let ends = cuts.map(|(_, (at, _))| at).chain([text.len()]);
    let apart = ends.flat_map(|end| words(&text[std::mem::replace(&mut start, end)..end]));
    assert_eq!(apart.collect::<Vec<_>>(), expected, "{name} in chunks on {text:?}");
}

fn assert_families_agree(texts: impl Iterator<Item = String>) {
    let known = KnownPattern::ALL.map(KnownPattern::regex);
    let single =
        [CASED, WITH_MARKS, POSSESSIVE, BY_SCRIPT].into_iter().chain(known.iter().map(String::as_str));
    let families = single.map(|regex| vec![regex]).chain([DEEPSEEK.to_vec()]).map(|regexes| {
        let splits = isolated(&regexes);
        (derive(&splits).unwrap_or_else(|| panic!("{regexes:?} is not derived")), splits, regexes.concat())
    });
    let families: Vec<_> = families.collect();
    for text in texts {
        families.iter().for_each(|(cutter, splits, name)| assert_same_words(splits, cutter, &text, name));
    }
}

#[test]
fn scalar_values_in_context() {
    assert_families_agree(scalars_in_context());
}

#[test]
fn random_runs_across_lanes() {
    let mut random = Random::default();
    assert_families_agree((0..1_500).map(|number| random.runs(if number % 20 == 0 { 20_000 } else { 400 })));
}

#[test]
fn a_long_text_of_each_family_can_be_cut_between_words() {
    for regexes in [&[CASED][..], &[WITH_MARKS], &DEEPSEEK] {
        assert!(derive(&isolated(regexes)).unwrap().always_cuts('a', ' '));
    }
}

#[test]
fn the_largest_family_leaves_room_for_more() {
    let larger = [r"\p{Han}+|[\p{Hiragana}\p{Katakana}]+|\p{Thai}+|", CASED].concat();
    assert!(derive(&isolated(&[&larger])).is_some());
}

#[test]
fn what_may_mean_something_else_stays_on_oniguruma() {
    let unknown = r"\w+ \bx ^a (?<=a)b (a)\1 a* (?:a*)+b (?i)a (?i:ss) (?i:é) (?>a|ab) [[:alpha:]] a{1,2}+ \p{Punct} \h";
    for regex in unknown.split(' ').chain(["a{1000}", "a.{40}b"]) {
        assert!(derive(&isolated(&[regex])).is_none(), "{regex}");
    }
    assert!(derive(&[split("a", "Removed", false).unwrap()]).is_none());
    assert!(derive(&[split(CASED, "Removed", true).unwrap()]).is_some());

    let steps: Vec<Step> = isolated(&[r"\bx", CASED, "a"]).into_iter().map(Step::Split).collect();
    assert!(matches!(Cutter::of_last_splits(&steps), ([_], Cutter::Derived(_))));
}

fn random_pattern(random: &mut Random, depth: usize) -> String {
    const ATOMS: &str = r"a|s|t|B|'| |1|é|中|\n|\s|\S|\d|.|\p{L}|\P{L}|\p{Lu}|\p{Han}|[a-t]|[^a\s]|[-'!]|\x{301}|\.|$|(?i:s)|(?i:t)|(?i:'k)|(?i:[bs])|[\p{L}&&[^a]]|]|}";
    const QUANTIFIERS: &str = "|||||||?|*|+|+|??|*?|+?|?+|*+|++|{2}|{1,3}|{2,}|{0,2}?|{2}?|{1,2}+";
    let mut options = Vec::new();
    for _ in 0..1 + random.below(3) {
        let mut option = String::new();
        for _ in 0..1 + random.below(3) {
            option += &match random.below(if depth > 0 { 5 } else { 4 }) {
                4 => format!("({}{})", random.pick("|?:|?:|?=|?!"), random_pattern(random, depth - 1)),
                _ => random.pick(ATOMS).into(),
            };
            option += random.pick(QUANTIFIERS);
        }
        options.push(option);
    }
    options.join("|")
}

#[test]
fn random_patterns_in_random_splits() {
    let count = if std::env::var_os("PARITY_FULL_SWEEP").is_some() { 400_000 } else { 4_000 };
    let (mut random, mut derived) = (Random::default(), 0);
    for _ in 0..count {
        let (mut splits, mut name) = (Vec::new(), String::new());
        for _ in 0..[1, 1, 2, 3][random.below(4)] {
            let regex = random_pattern(&mut random, 2);
            let behavior =
                random.pick("Isolated|Isolated|MergedWithPrevious|MergedWithNext|Contiguous|Removed");
            let invert = random.below(3) == 0;
            name += &format!("{regex:?} {behavior} {invert}; ");
            splits.extend(split(&regex, behavior, invert));
        }
        let Some(cutter) = derive(&splits) else { continue };
        derived += 1;
        for _ in 0..12 {
            let kinds: Vec<&str> = (0..2 + random.below(7))
                .map(|_| random.pick("a|a|s|t|S|B|b|'| |\n|1|é|中|\u{301}|ß|ſ|ﬆ|\u{212A}|.|!|]|}|😀"))
                .collect();
            let len = [6, 20, 150][random.below(3)];
            let text: String = (0..len).map(|_| kinds[random.below(kinds.len())]).collect();
            assert_same_words(&splits, &cutter, &text, &name);
        }
    }
    assert!(derived > count / 10, "only {derived} of {count} were derived");
}
