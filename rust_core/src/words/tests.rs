//! Both scanners against Oniguruma, which is what the reference runs these patterns on.

use fearless_simd::Level;

use super::{Cutter, KnownPattern, PADDING};

fn assert_same_words(texts: impl Iterator<Item = String>) {
    let regexes = KnownPattern::ALL.map(|pattern| onig::Regex::new(&pattern.regex()).unwrap());
    for text in texts {
        let padded = [text.as_bytes(), &[0; PADDING]].concat();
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
                let (mut found, mut ends) = (vec![0], [0; _]);
                while let Some(&at) = found.last().filter(|&&at| at < text.len()) {
                    let count = Cutter::Pattern(pattern, level).cut(&padded, at, &mut ends);
                    found.extend(ends[..count].iter().map(|&end| end as usize));
                }
                assert_eq!(found[1..], expected, "{pattern:?} in blocks on {text:?}");
            }
        }
    }
}

#[test]
fn scalar_values_in_context() {
    let step = if std::env::var_os("PARITY_FULL_SWEEP").is_some() { 1 } else { 29 };
    let scalars = ('\0'..'\u{3100}').chain(('\u{3100}'..=char::MAX).step_by(step));
    assert_same_words(
        scalars.map(|scalar| "X's aXb AXB 1X23 X!X\n'X 'Xe 'lX  X".replace('X', &scalar.to_string())),
    );
}

#[test]
fn random_runs_across_blocks() {
    let fragments: Vec<&str> =
        "a|B|s|ll|RE|ſ|'|'|1|!|/| | |\t|\n|\r|\0|é|中|，|-|-|_|я|Ё|\x1c|\u{301}|\u{a0}|٣|😀"
            .split('|')
            .collect();
    let mut state = 1u64;
    let mut below = move |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    assert_same_words((0..20_000).map(|_| {
        let kinds: Vec<&str> = (0..2 + below(12)).map(|_| fragments[below(fragments.len())]).collect();
        let longest = [1, 1, 4, 70][below(4)];
        (0..below(400 / (3 + longest)))
            .map(|_| kinds[below(kinds.len())].repeat(1 + below(longest)))
            .collect()
    }));
}
