//! The two automata that make a split: one reads the text backwards, and one reads its states forwards.

use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};

use super::graph::Graph;
use crate::pipeline::{Behavior, Split};

/// The most states of an automaton before equal ones are merged. It bounds the time to load.
const MAX_STATES: usize = 1024;
/// The first state of both automata: the end of a text for one, and its start for the other.
pub const EDGE: usize = 0;

/// For each state and each input, the next state.
type Table = Vec<Vec<usize>>;

pub struct Machine {
    /// This reads classes of characters. A state says all that matters of the text from its place on.
    pub backward: Table,
    /// This reads the states of `backward`.
    pub forward: Table,
    /// For each state of `forward`, whether a word starts at the character that led to it.
    pub cuts: Vec<bool>,
}

impl Machine {
    /// Builds the automata of one split, given a character of each class. Returns `None` if they are too
    /// large, or if the split can remove text.
    pub fn new(split: &Split, graph: &Graph, examples: &[char]) -> Option<Self> {
        let (places, backward) = explore((true, graph.live(None)), examples.len(), |(_, after), class| {
            (false, graph.live(Some((examples[class], after))))
        })?;
        let is_match = |node: Option<usize>| node.is_some() != split.invert;
        // Only an inverted split of a pattern that matches everywhere removes nothing.
        if split.behavior == Behavior::Removed
            && places[1..].iter().any(|(_, live)| is_match(graph.begin(live)))
        {
            return None;
        }
        // A state is the node that a match has come to, or `None` between matches.
        let (states, forward) = explore((None, false), places.len(), |&(node, _), place| {
            let live = &places[place].1;
            if let Some(next) = node.and_then(|node| graph.resume(node, live)) {
                return (Some(next), false);
            }
            let next = graph.begin(live);
            (next, node.or(next).is_some() && !split.behavior.joins(is_match(next), is_match(node)))
        })?;
        Some(Self { backward, forward, cuts: states.iter().map(|&(_, cuts)| cuts).collect() }.minimized())
    }

    /// Returns the automata that make this split, and then `later` inside each of its parts.
    ///
    /// Where a part ends depends on the text before it, which the backward pass has not seen. So its state
    /// holds that of `later` for each state in which this split's forward pass may arrive.
    pub fn then(&self, later: &Self) -> Option<Self> {
        let end = (EDGE, vec![EDGE; self.forward.len()]);
        let (places, backward) = explore(end, self.backward[EDGE].len(), |(after, later_after), class| {
            let here = self.backward[*after][class];
            let later_here = self.forward.iter().map(|from_arrival| {
                let state = from_arrival[here];
                let ends_part = self.cuts[self.forward[state][*after]];
                later.backward[if ends_part { EDGE } else { later_after[state] }][class]
            });
            (here, later_here.collect())
        })?;
        let (states, forward) = explore((EDGE, EDGE), places.len(), |&(state, later_state), place| {
            let (here, later_here) = &places[place];
            let next = self.forward[state][*here];
            (next, later.forward[if self.cuts[next] { EDGE } else { later_state }][later_here[state]])
        })?;
        let cuts = states.iter().map(|&(state, later_state)| self.cuts[state] || later.cuts[later_state]);
        Some(Self { backward, forward, cuts: cuts.collect() }.minimized())
    }

    /// Returns whether a word ends between characters of these classes, and neither side affects the other.
    pub fn always_cuts(&self, before: usize, after: usize) -> bool {
        let last = self.backward[EDGE][before];
        self.backward.iter().map(|from_later| from_later[after]).all(|first| {
            let afresh = &self.forward[self.forward[EDGE][first]];
            let mut crossings =
                self.forward.iter().map(|from_arrival| self.forward[from_arrival[last]][first]);
            self.backward[first][before] == last
                && crossings.all(|state| self.cuts[state] && self.forward[state] == *afresh)
        })
    }

    fn minimized(self) -> Self {
        let (states, kept_states) = equal_states(&self.forward, self.cuts.iter());
        let effects = (0..self.backward.len()).map(|place| {
            let next = kept_states.iter().map(|&state| states[self.forward[state][place]]);
            (place == EDGE, next.collect::<Vec<_>>())
        });
        let (places, kept_places) = equal_states(&self.backward, effects);
        let forward_row =
            |&state: &usize| kept_places.iter().map(|&place| states[self.forward[state][place]]).collect();
        let backward_row = |&place: &usize| self.backward[place].iter().map(|&next| places[next]).collect();
        Self {
            backward: kept_places.iter().map(backward_row).collect(),
            forward: kept_states.iter().map(forward_row).collect(),
            cuts: kept_states.iter().map(|&state| self.cuts[state]).collect(),
        }
    }
}

/// Returns the states that can be reached from `first`, and the table of their numbers.
fn explore<S: Clone + Eq + Hash>(
    first: S,
    inputs: usize,
    step: impl Fn(&S, usize) -> S,
) -> Option<(Vec<S>, Table)> {
    let mut numbers = HashMap::from_iter([(first.clone(), EDGE)]);
    let (mut states, mut table) = (vec![first], Table::new());
    while let Some(state) = states.get(table.len()).cloned() {
        let row = (0..inputs).map(|input| {
            *numbers.entry(step(&state, input)).or_insert_with_key(|new| {
                states.push(new.clone());
                states.len() - 1
            })
        });
        table.push(row.collect());
        if states.len() > MAX_STATES {
            return None;
        }
    }
    Some((states, table))
}

/// Groups the states that give the same labels on any input. Returns each one's group, and each group's
/// first.
fn equal_states(table: &Table, labels: impl Iterator<Item = impl Eq + Hash>) -> (Vec<usize>, Vec<usize>) {
    let (mut groups, mut firsts) = grouped(labels);
    loop {
        let futures = table.iter().map(|row| row.iter().map(|&next| groups[next]).collect::<Vec<_>>());
        let finer = grouped(groups.iter().zip(futures));
        if finer.1.len() == firsts.len() {
            return finer;
        }
        (groups, firsts) = finer;
    }
}

/// Numbers the different keys. Returns each key's number, and where each number first occurs.
pub fn grouped(keys: impl Iterator<Item = impl Eq + Hash>) -> (Vec<usize>, Vec<usize>) {
    let (mut numbers, mut firsts) = (HashMap::new(), Vec::new());
    let groups = keys.enumerate().map(|(index, key)| {
        *numbers.entry(key).or_insert_with(|| {
            firsts.push(index);
            firsts.len() - 1
        })
    });
    (groups.collect(), firsts)
}
