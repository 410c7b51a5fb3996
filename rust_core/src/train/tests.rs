//! The trainer against a naive one, which splits with Oniguruma and counts every pair again for each merge.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{BpeCore, BpeTrainer, Pair, WordSplit};
use crate::{Error, TokenId};

const SPLITS: [WordSplit; 3] = [WordSplit::Default, WordSplit::Gpt2, WordSplit::Llama3];
const END: &str = "<end of text>";

/// Returns the merges, and the IDs that the text has become.
fn naive(split: WordSplit, text: &str, wanted: usize) -> (Vec<Pair>, Vec<TokenId>) {
    let regex = onig::Regex::new(&split.pattern().regex()).unwrap();
    let words = |part: &str| regex.find_iter(part).map(|(start, end)| part[start..end].to_owned()).collect();
    let parts: Vec<Vec<String>> = text.split(END).map(words).collect();
    let mut distinct: BTreeMap<&str, (Vec<TokenId>, u64)> = BTreeMap::new();
    for word in parts.iter().flatten() {
        distinct.entry(word).or_insert_with(|| (word.bytes().map(Into::into).collect(), 0)).1 += 1;
    }
    let mut merges = Vec::new();
    for id in (256..).take(wanted) {
        let mut counts: BTreeMap<Pair, u64> = BTreeMap::new();
        for (ids, count) in distinct.values() {
            ids.windows(2).for_each(|pair| *counts.entry((pair[0], pair[1])).or_default() += count);
        }
        let Some((pair, _)) = counts.into_iter().min_by_key(|&(pair, count)| (Reverse(count), pair)) else {
            break;
        };
        merges.push(pair);
        for (ids, _) in distinct.values_mut() {
            let mut at = 0;
            while at + 1 < ids.len() {
                if (ids[at], ids[at + 1]) == pair {
                    ids.splice(at..at + 2, [id]);
                }
                at += 1;
            }
        }
    }
    let ids = |part: &Vec<String>| part.iter().flat_map(|word| distinct[&**word].0.clone()).collect();
    let ids = parts.iter().map(ids).collect::<Vec<Vec<_>>>().join(&(256 + merges.len() as TokenId));
    (merges, ids)
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    /// Returns a random text. It has few kinds of fragment, which makes for ties, runs and overlaps.
    fn text(&mut self, fragments: usize) -> String {
        let all = [
            "a", "b", "ab", "c", " ", " ", "\n", "-", "'s", "1", "я", "中", "\u{301}", "!", "\0", "\x1c", END,
        ];
        let kinds: Vec<&str> = (0..1 + self.below(10)).map(|_| all[self.below(all.len())]).collect();
        let longest = [1, 1, 3, 20][self.below(4)];
        (0..fragments).map(|_| kinds[self.below(kinds.len())].repeat(1 + self.below(longest))).collect()
    }
}

fn untrained(split: WordSplit) -> BpeCore {
    BpeCore::from_parts(split, vec![END.into()], Vec::new()).unwrap()
}

fn assert_trains_like_naive(split: WordSplit, text: &str, wanted: usize) -> BpeCore {
    let mut tokenizer = untrained(split);
    let ids = tokenizer.train_core::<fn(f64, &str)>(text, 257 + wanted, None).unwrap();
    let (merges, expected_ids) = naive(split, text, wanted);
    assert_eq!(tokenizer.merges(), merges, "{split:?} on {text:.300?}");
    assert!(ids == expected_ids, "{split:?} on {text:.300?}");
    assert!(tokenizer.encode_serially(text).unwrap() == ids);
    assert!(tokenizer.decode(&ids) == text);
    tokenizer
}

#[test]
fn short_texts_until_no_pair_is_left() {
    let mut dice = Dice(1);
    for round in 0..450 {
        let (fragments, wanted) = (dice.below(150), [0, 5, 40, 10_000][dice.below(4)]);
        assert_trains_like_naive(SPLITS[round % 3], &dice.text(fragments), wanted);
    }
}

#[test]
fn long_texts_on_threads_and_in_parts() {
    let mut dice = Dice(2);
    for round in 0..9 {
        let lines: Vec<String> = (0..200).map(|_| dice.text(6)).collect();
        // Skewed, so that some counts need several digits and the first guess of a floor is too high.
        let mut line = || {
            let bound = 1 << dice.below(8);
            &*lines[dice.below(bound)]
        };
        let text = (0..12_000).map(|_| line()).collect::<Vec<_>>().join(" ");
        let (split, wanted) = (SPLITS[round % 3], [30, 200, 600][round / 3]);
        let whole = assert_trains_like_naive(split, &text, wanted);

        let mut trainer = BpeTrainer::new(&untrained(split), 257 + wanted).unwrap();
        let mut rest = &*text;
        while !rest.is_empty() {
            let most = [9, 90_000][dice.below(2)];
            let (part, after) = rest.split_at(rest.ceil_char_boundary(dice.below(most)));
            trainer.add_part(part).unwrap();
            rest = after;
        }
        assert_eq!(trainer.finish(&mut |_, _| Ok(())).unwrap().merges(), whole.merges());
    }
}

#[test]
fn rare_pairs_get_their_turn_after_frequent_ones() {
    let text = " abc".repeat(300_000) + &" de".repeat(70) + " fg fg hi";
    assert_eq!(assert_trains_like_naive(WordSplit::Default, &text, 10).merges().len(), 9);
}

#[test]
fn every_damage_to_a_file_is_noticed() {
    let bytes = assert_trains_like_naive(WordSplit::Llama3, "to be or not to be", 9).to_bytes();
    assert_eq!(BpeCore::from_bytes(&bytes).unwrap().to_bytes(), bytes);
    for at in 0..bytes.len() {
        assert!(BpeCore::from_bytes(&bytes[..at]).unwrap_err().to_string().contains("cut short"));
        for bit in 0..8 {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << bit;
            assert!(matches!(BpeCore::from_bytes(&flipped), Err(Error::Malformed(_))));
        }
    }
}

#[test]
fn files_are_saved_and_loaded() {
    let path = std::env::temp_dir().join(format!("parity-core-{}.bpe", std::process::id()));
    let tokenizer = assert_trains_like_naive(WordSplit::Gpt2, "to be or not to be", 9);
    tokenizer.save(&path).unwrap();
    let loaded = BpeCore::load(&path);
    std::fs::remove_file(&path).unwrap();
    assert_eq!(loaded.unwrap().to_json(), tokenizer.to_json());
    assert!(matches!(BpeCore::load(&path), Err(Error::Io(_))));
    assert!(matches!(tokenizer.save(path.join("inside")), Err(Error::Io(_))));
}
