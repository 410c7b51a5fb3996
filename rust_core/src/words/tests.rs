//! Both scanners against Oniguruma, which is what the reference runs these patterns on.

use fearless_simd::Level;

use super::{Cutter, KnownPattern};

fn assert_same_words(texts: impl Iterator<Item = String>) {
    let regexes = KnownPattern::ALL.map(|pattern| onig::Regex::new(&pattern.regex()).unwrap());
    for text in texts {
        for (pattern, regex) in KnownPattern::ALL.into_iter().zip(&regexes) {
            let expected: Vec<usize> = regex.find_iter(&text).map(|(_, end)| end).collect();
            let next = |&at: &usize| (at < text.len()).then(|| pattern.word_end(text.as_bytes(), at));
            let one_by_one: Vec<usize> = std::iter::successors(Some(0), next).skip(1).collect();
            assert_eq!(one_by_one, expected, "{pattern:?} on {text:?}");

            let (cutter, mut apart, mut start) = (Cutter::Pattern(pattern, Level::baseline()), Vec::new(), 0);
            let neighbours = text.chars().zip(text.char_indices().skip(1));
            let cuts = neighbours.filter(|&(before, (_, after))| cutter.always_cuts(before, after));
            for end in cuts.map(|(_, (at, _))| at).chain([text.len()]) {
                while start < end {
                    start = pattern.word_end(&text.as_bytes()[..end], start);
                    apart.push(start);
                }
            }
            assert_eq!(apart, expected, "{pattern:?} in chunks on {text:?}");

            for level in [Level::new(), Level::baseline()] {
                let words = Cutter::Pattern(pattern, level).words(&text);
                let found: Vec<usize> = words.into_iter().map(|word| word.end).collect();
                assert_eq!(found, expected, "{pattern:?} in blocks on {text:?}");
            }
        }
    }
}

pub fn scalars_in_context() -> impl Iterator<Item = String> {
    let step = if std::env::var_os("PARITY_FULL_SWEEP").is_some() { 1 } else { 29 };
    let scalars = ('\0'..'\u{3100}').chain(('\u{3100}'..=char::MAX).step_by(step));
    scalars.map(|scalar| "X's aXb AXB 1X23 X!X\n'X 'Xe 'lX  X".replace('X', &scalar.to_string()))
}

#[derive(Default)]
pub struct Random(u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    /// Returns one of the choices that bars separate.
    pub fn pick<'a>(&mut self, choices: &'a str) -> &'a str {
        choices.split('|').nth(self.below(choices.split('|').count())).unwrap()
    }

    /// Returns a text of up to about `len` fragments, of a few kinds, in short or long runs.
    pub fn runs(&mut self, len: usize) -> String {
        let fragments = "a|B|s|ll|RE|ſ|'|'|1|!|/| | |\t|\n|\r|\0|é|中|，|-|-|_|я|Ё|\x1c|\u{301}|\u{a0}|٣|😀";
        let kinds: Vec<&str> = (0..2 + self.below(12)).map(|_| self.pick(fragments)).collect();
        let longest = [1, 1, 4, len / 6][self.below(4)];
        (0..self.below(len / (3 + longest)))
            .map(|_| kinds[self.below(kinds.len())].repeat(1 + self.below(longest)))
            .collect()
    }
}

#[test]
fn scalar_values_in_context() {
    assert_same_words(scalars_in_context());
}

#[test]
fn random_runs_across_blocks() {
    let mut random = Random::default();
    assert_same_words((0..20_000).map(|_| random.runs(400)));
}
