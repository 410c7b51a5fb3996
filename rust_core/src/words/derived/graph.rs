//! A pattern as the graph that a backtracking engine walks.

use regex_syntax::hir::ClassUnicode;

use super::classes::holds;
use super::syntax::Expr;

const MAX_NODES: usize = 256;
const MATCHED: usize = 0;

enum Node {
    Matched,
    Read {
        set: ClassUnicode,
        next: usize,
    },
    /// The first way is tried first.
    Fork([usize; 2]),
    Look {
        body: usize,
        negated: bool,
        next: usize,
    },
}

/// For each node, whether a match can be finished from it at one place in a text.
pub type Live = Vec<bool>;

pub struct Graph {
    nodes: Vec<Node>,
    start: usize,
}

impl Graph {
    /// Returns `None` for a pattern that is too large, or that may match nothing.
    pub fn new(pattern: &Expr) -> Option<Self> {
        let mut graph = Self { nodes: vec![Node::Matched], start: MATCHED };
        graph.start = graph.add(pattern, MATCHED).filter(|_| !pattern.may_be_empty())?;
        Some(graph)
    }

    pub fn sets(&self) -> impl Iterator<Item = &ClassUnicode> {
        self.nodes.iter().filter_map(|node| if let Node::Read { set, .. } = node { Some(set) } else { None })
    }

    fn push(&mut self, node: Node) -> Option<usize> {
        self.nodes.push(node);
        Some(self.nodes.len() - 1).filter(|&number| number < MAX_NODES)
    }

    /// Adds the nodes of an expression that goes on at `next`, and returns the first.
    fn add(&mut self, expr: &Expr, next: usize) -> Option<usize> {
        match expr {
            Expr::Character(set) => self.push(Node::Read { set: set.clone(), next }),
            Expr::Sequence(items) => items.iter().try_rfold(next, |next, item| self.add(item, next)),
            Expr::Choice(options) => {
                let (last, others) = options.split_last()?;
                let last = self.add(last, next)?;
                others.iter().try_rfold(last, |otherwise, option| {
                    let first = self.add(option, next)?;
                    self.push(Node::Fork([first, otherwise]))
                })
            }
            Expr::Repeat { body, min, max, greedy } => {
                let fork = |again| Node::Fork(if *greedy { [again, next] } else { [next, again] });
                let optional = match max {
                    Some(max) => (*min..*max).try_fold(next, |later, _| {
                        let again = self.add(body, later)?;
                        self.push(fork(again))
                    })?,
                    None => {
                        let top = self.push(Node::Matched)?;
                        self.nodes[top] = fork(self.add(body, top)?);
                        top
                    }
                };
                (0..*min).try_fold(optional, |later, _| self.add(body, later))
            }
            Expr::Lookahead { body, negated } => {
                let body = self.add(body, MATCHED)?;
                self.push(Node::Look { body, negated: *negated, next })
            }
        }
    }

    /// Returns what is live at the end of a text, or else before a character, given what is live after it.
    pub fn live(&self, ahead: Option<(char, &Live)>) -> Live {
        let mut known = vec![None; self.nodes.len()];
        (0..self.nodes.len()).map(|node| self.is_live(node, ahead, &mut known)).collect()
    }

    /// The recursion ends, since each loop of the graph reads a character.
    fn is_live(&self, node: usize, ahead: Option<(char, &Live)>, known: &mut [Option<bool>]) -> bool {
        if let Some(is_live) = known[node] {
            return is_live;
        }
        let mut is_live = |node| self.is_live(node, ahead, known);
        let found = match self.nodes[node] {
            Node::Matched => true,
            Node::Read { ref set, next } => {
                ahead.is_some_and(|(read, after)| after[next] && holds(set, read))
            }
            Node::Fork(ways) => ways.into_iter().any(is_live),
            Node::Look { body, negated, next } => is_live(body) != negated && is_live(next),
        };
        *known[node].insert(found)
    }

    /// Reads the first character of a match, and returns the node after it, if a match starts here.
    pub fn begin(&self, live: &Live) -> Option<usize> {
        self.resume(self.start, live)
    }

    /// Reads the next character of a match as backtracking in the end would: by the first way that is live.
    /// Returns the node after it, or `None` if the match ends here.
    pub fn resume(&self, mut node: usize, live: &Live) -> Option<usize> {
        while live[node] {
            node = match self.nodes[node] {
                Node::Matched => break,
                Node::Read { next, .. } => return Some(next),
                Node::Fork([first, second]) => {
                    if live[first] {
                        first
                    } else {
                        second
                    }
                }
                Node::Look { next, .. } => next,
            };
        }
        None
    }
}
