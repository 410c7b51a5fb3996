//! Reads the part of Oniguruma's syntax that split patterns use.
//!
//! Whatever is not known to mean the same here as there gives `None`, and so stays on Oniguruma.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::classes::holds;

const MAX_DEPTH: usize = 16;
/// Without regard to case, Oniguruma also lets one character match each of these pairs, as `ß` does `ss`.
const LIGATURES: [[char; 2]; 5] = [['s', 's'], ['s', 't'], ['f', 'f'], ['f', 'i'], ['f', 'l']];

#[derive(Clone)]
pub enum Expr {
    Character(ClassUnicode),
    Sequence(Vec<Expr>),
    /// The first of these that leads to a match.
    Choice(Vec<Expr>),
    Repeat {
        body: Box<Expr>,
        min: usize,
        max: Option<usize>,
        greedy: bool,
    },
    Lookahead {
        body: Box<Expr>,
        negated: bool,
    },
}

impl Expr {
    pub fn parse(regex: &str) -> Option<Self> {
        let mut parser = Parser { rest: regex, depth: 0, any_case: false };
        parser.choice().filter(|_| parser.rest.is_empty())
    }

    pub fn literal(text: &str) -> Self {
        Self::Sequence(text.chars().map(|character| Self::Character(range(character, character))).collect())
    }

    /// Returns the expression that matches one character that passes the test.
    pub fn passing(test: fn(char) -> bool) -> Self {
        let passing = ('\0'..=char::MAX).filter(|&character| test(character));
        Self::Character(ClassUnicode::new(passing.map(|found| ClassUnicodeRange::new(found, found))))
    }

    pub fn may_be_empty(&self) -> bool {
        match self {
            Self::Character(_) => false,
            Self::Sequence(items) => items.iter().all(Self::may_be_empty),
            Self::Choice(options) => options.iter().any(Self::may_be_empty),
            Self::Repeat { body, min, .. } => *min == 0 || body.may_be_empty(),
            Self::Lookahead { .. } => true,
        }
    }

    fn not_before(class: ClassUnicode) -> Self {
        Self::Lookahead { body: Box::new(Self::Character(class)), negated: true }
    }
}

fn range(first: char, last: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(first, last)])
}

fn negated_if(negated: bool, mut class: ClassUnicode) -> ClassUnicode {
    if negated {
        class.negate();
    }
    class
}

/// Looks a class up in the tables of Unicode 16, which Oniguruma has too.
fn named(name: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(name).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        _ => None,
    }
}

fn sole_member(class: &ClassUnicode) -> Option<char> {
    match class.ranges() {
        [range] if range.start() == range.end() => Some(range.start()),
        _ => None,
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    any_case: bool,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|first| self.rest = &self.rest[first.len_utf8()..])
    }

    fn take(&mut self, len: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len)?;
        Some(taken)
    }

    fn until_brace(&mut self) -> Option<&'a str> {
        let inside;
        (inside, self.rest) = self.rest.split_once('}')?;
        Some(inside)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = (self.depth <= MAX_DEPTH && !self.any_case).then(|| parse(self))?;
        self.depth -= 1;
        parsed
    }

    fn choice(&mut self) -> Option<Expr> {
        let mut options = vec![self.sequence()?];
        while self.eat("|") {
            options.push(self.sequence()?);
        }
        if options.len() == 1 { options.pop() } else { Some(Expr::Choice(options)) }
    }

    fn sequence(&mut self) -> Option<Expr> {
        let mut items = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            let atom = self.atom()?;
            items.push(if self.any_case { in_any_case(atom, items.last())? } else { self.repeated(atom)? });
        }
        if items.len() == 1 { items.pop() } else { Some(Expr::Sequence(items)) }
    }

    fn atom(&mut self) -> Option<Expr> {
        let not_newline = || negated_if(true, range('\n', '\n'));
        Some(Expr::Character(match self.next()? {
            '(' => return self.nested(Self::group),
            '$' => return Some(Expr::not_before(not_newline())),
            '[' => self.class()?,
            '.' => not_newline(),
            '\\' => self.escape()?,
            '^' | '*' | '+' | '?' | '{' => return None,
            character => range(character, character),
        }))
    }

    fn group(&mut self) -> Option<Expr> {
        let kind = ["?:", "?i:", "?=", "?!"].into_iter().find(|kind| self.eat(kind));
        self.any_case = kind == Some("?i:");
        let body = self.choice().filter(|_| self.eat(")"))?;
        self.any_case = false;
        Some(match kind {
            Some("?=" | "?!") => Expr::Lookahead { body: Box::new(body), negated: kind == Some("?!") },
            _ => body,
        })
    }

    /// Reads the quantifier after an atom, if there is one.
    fn repeated(&mut self, atom: Expr) -> Option<Expr> {
        let Some(sign) = ["?", "*", "+", "{"].into_iter().find(|sign| self.eat(sign)) else {
            return Some(atom);
        };
        let (min, max) = match sign {
            "?" => (0, Some(1)),
            "*" => (0, None),
            "+" => (1, None),
            _ => self.bounds()?,
        };
        // Oniguruma folds a repeat of an open repeat into one, and has rules of its own for empty rounds.
        if matches!(atom, Expr::Repeat { min, max, .. } if max != Some(min)) || atom.may_be_empty() {
            return None;
        }
        let repeat = |body, min, greedy| Expr::Repeat { body: Box::new(body), min, max, greedy };
        if sign != "{" && self.eat("+") {
            // A possessive repeat of one character stops only where it has to.
            let Expr::Character(class) = &atom else { return None };
            let stop = Expr::not_before(class.clone());
            return Some(match max {
                Some(_) => Expr::Choice(vec![atom, stop]),
                None => Expr::Sequence(vec![repeat(atom, min, true), stop]),
            });
        }
        let is_lazy = max != Some(min) && self.eat("?");
        Some(repeat(atom, min, !is_lazy))
    }

    fn bounds(&mut self) -> Option<(usize, Option<usize>)> {
        let inside = self.until_brace().filter(|inside| !inside.contains('+'))?;
        let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
        let min = min.parse().ok()?;
        match max {
            "" => Some((min, None)),
            max => max.parse().ok().filter(|&max| max >= min.max(1)).map(|max| (min, Some(max))),
        }
    }

    /// Reads a class in brackets, after the first of them.
    fn class(&mut self) -> Option<ClassUnicode> {
        let negated = self.eat("^");
        let mut class = self.members()?;
        while self.eat("&&") {
            class.intersect(&self.members()?);
        }
        self.eat("]").then(|| negated_if(negated, class))
    }

    fn members(&mut self) -> Option<ClassUnicode> {
        let mut members = ClassUnicode::empty();
        while !self.rest.starts_with(']') && !self.rest.starts_with("&&") {
            if self.eat("[") {
                // `[:alpha:]` is no class of five letters.
                let is_posix = self.rest.starts_with(':');
                members.union(&self.nested(Self::class).filter(|_| !is_posix)?);
                continue;
            }
            let is_at_edge = members.ranges().is_empty() || self.rest.starts_with("-]");
            let mut member = self.member(is_at_edge)?;
            if !self.rest.starts_with("-]") && self.eat("-") {
                member = range(sole_member(&member)?, sole_member(&self.member(false)?)?);
            }
            members.union(&member);
        }
        Some(members).filter(|members| !members.ranges().is_empty())
    }

    fn member(&mut self, is_at_edge: bool) -> Option<ClassUnicode> {
        match self.next()? {
            '\\' => self.escape(),
            '-' if !is_at_edge => None,
            '[' | ']' => None,
            '&' if self.rest.starts_with('&') => None,
            character => Some(range(character, character)),
        }
    }

    /// Reads an escape, after its backslash.
    fn escape(&mut self) -> Option<ClassUnicode> {
        let code = |digits: &str| {
            char::from_u32(u32::from_str_radix(digits, 16).ok().filter(|_| !digits.contains('+'))?)
        };
        let character = match self.next()? {
            letter @ ('s' | 'S' | 'd' | 'D') => return named(&format!(r"\{letter}")),
            letter @ ('p' | 'P') if self.eat("{") => {
                let name =
                    self.until_brace().filter(|name| name.bytes().all(|byte| byte.is_ascii_alphabetic()))?;
                // The longer names of categories include `Punct` and `Digit`, which Oniguruma reads as POSIX does.
                let category = (name.len() <= 2).then(|| named(&format!(r"\p{{gc={name}}}"))).flatten();
                let class = category.or_else(|| named(&format!(r"\p{{sc={name}}}")))?;
                return Some(negated_if(letter == 'P', class));
            }
            'x' if self.eat("{") => code(self.until_brace()?)?,
            // A higher one is a byte, and no character.
            'x' => code(self.take(2)?).filter(char::is_ascii)?,
            'u' => code(self.take(4)?)?,
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'f' => '\x0C',
            'v' => '\x0B',
            sign if sign.is_ascii_punctuation() || sign == ' ' => sign,
            _ => return None,
        };
        Some(range(character, character))
    }
}

/// Returns an atom of `(?i:…)` with its other cases, if it is ASCII and forms no ligature with the one before.
fn in_any_case(atom: Expr, before: Option<&Expr>) -> Option<Expr> {
    let Expr::Character(mut class) = atom else { return None };
    class.is_ascii().then(|| class.case_fold_simple())?;
    let joins = |[first, second]: [char; 2]| {
        matches!(before, Some(Expr::Character(before)) if holds(before, first)) && holds(&class, second)
    };
    (!LIGATURES.into_iter().any(joins)).then_some(Expr::Character(class))
}
