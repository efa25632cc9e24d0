//! Checking one call of a function that has `#[shapes]`.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::fmt;
use std::ops::Range;

pub use super::shaped::{AsDim, Fallible, Shaped, Tuple};
use super::{require, unify_all};
use crate::error::{Error, Result, err};
use crate::shape::{Condition, Dim, Shape};

/// Each entry between the brackets: its text, and its meaning.
type Pattern = &'static [(&'static str, Size)];

pub enum Size {
    /// `_`
    Any,
    /// `..` or `..name`
    Rest,
    Number(i64),
    /// A name, or the text of a value that the function gave.
    Name(&'static str),
    Formula(&'static Self, char, &'static Self),
}

pub struct Contract {
    function: &'static str,
    known: Vec<Known>,
    subjects: Vec<Subject>,
    /// The number of `subjects` that have been checked.
    checked: usize,
    /// Formulas with names that a later tensor may settle.
    waiting: Vec<Claim>,
}

/// What a name stands for: one size, or any number for a `..name`.
struct Known {
    name: &'static str,
    dims: Shape,
    /// The subject that it was read from.
    source: Option<usize>,
}

/// A tensor that must fit a pattern.
struct Subject {
    /// As a message has it: `` `x` `` or `its output`.
    name: &'static str,
    /// Its position, if it is one of several.
    item: Option<usize>,
    shape: Shape,
    pattern: Pattern,
}

/// That these axes of a subject are what one entry of its pattern says.
struct Claim {
    subject: usize,
    axes: Range<usize>,
    text: &'static str,
    size: &'static Size,
}

impl Contract {
    pub fn new(function: &'static str, values: &[(&'static str, Dim)]) -> Self {
        let known = values.iter().map(|&(name, dim)| Known { name, dims: [dim].into(), source: None });
        Self { function, known: known.collect(), subjects: Vec::new(), checked: 0, waiting: Vec::new() }
    }

    /// Notes what the next check must find.
    pub fn expect(&mut self, name: &'static str, value: &dyn Shaped, pattern: Pattern) {
        let shapes = value.shapes();
        let is_list = shapes.len() > 1;
        let subject = |(item, shape)| Subject { name, item: is_list.then_some(item), shape, pattern };
        self.subjects.extend(shapes.into_iter().enumerate().map(subject));
    }

    /// Checks the arguments, runs `body`, and checks what `describe` expects of its output.
    #[located]
    pub fn around<R: Fallible>(mut self, body: impl FnOnce() -> R, describe: fn(&mut Self, &R::Output)) -> R {
        if let Err(error) = self.check() {
            return R::failed(error);
        }
        let result = body();
        if let Some(output) = result.output() {
            describe(&mut self, output);
        }
        self.check().map_or_else(R::failed, |()| result)
    }

    fn check(&mut self) -> Result<()> {
        for subject in std::mem::replace(&mut self.checked, self.subjects.len())..self.checked {
            for claim in self.claims(subject)? {
                match claim.size {
                    Size::Any => {}
                    Size::Rest if claim.text == ".." => {}
                    Size::Rest | Size::Name(_) => self.check_name(&claim)?,
                    Size::Number(_) | Size::Formula(..) => self.waiting.push(claim),
                }
            }
        }
        while let Some(next) = self.next_formula() {
            let claim = self.waiting.remove(next);
            self.check_formula(&claim)?;
        }
        Ok(())
    }

    /// Shares the subject's axes among the entries of its pattern.
    fn claims(&self, subject: usize) -> Result<Vec<Claim>> {
        let Subject { shape, pattern, .. } = &self.subjects[subject];
        let single = pattern.iter().filter(|(_, size)| !matches!(size, Size::Rest)).count();
        let has_rest = single < pattern.len();
        let Some(rest) = shape.ndims().checked_sub(single).filter(|&rest| has_rest || rest == 0) else {
            let or_more = if has_rest { " or more" } else { "" };
            let reason = format_args!("the number of axes is {}, not {single}{or_more}", shape.ndims());
            return Err(self.misfit(subject, reason));
        };
        let mut end = 0;
        let claims = pattern.iter().map(|(text, size)| {
            let start = end;
            end += if matches!(size, Size::Rest) { rest } else { 1 };
            Claim { subject, axes: start..end, text, size }
        });
        Ok(claims.collect())
    }

    fn check_name(&mut self, claim: &Claim) -> Result<()> {
        let found = self.found(claim);
        match self.known.iter().position(|known| known.name == claim.text) {
            Some(at) => {
                self.known[at].dims = unify_all(found, &self.known[at].dims, || self.conflict(claim))?
            }
            None => {
                self.known.push(Known { name: claim.text, dims: found.into(), source: Some(claim.subject) })
            }
        }
        Ok(())
    }

    /// One that can be computed, or else one that gives its last name a size. Where none is left that can, the
    /// names are in the output, or in an argument that is `None`.
    fn next_formula(&self) -> Option<usize> {
        let computed = self.waiting.iter().position(|claim| self.evaluate(claim.size).is_some());
        computed
            .or_else(|| self.waiting.iter().position(|it| self.solve(it.size, self.found(it)[0]).is_some()))
    }

    fn check_formula(&mut self, claim: &Claim) -> Result<()> {
        let found = self.found(claim)[0];
        if let Some(expected) = self.evaluate(claim.size) {
            return require(Condition::equal(found, expected), || self.conflict(claim));
        }
        let Some((name, dim, conditions)) = self.solve(claim.size, found) else { return Ok(()) };
        for condition in conditions {
            let Claim { subject, axes, text, .. } = claim;
            let reason =
                format_args!("axis {} is {found}, which `{text}` is for no size `{name}`", axes.start);
            require(condition, || self.misfit(*subject, reason))?;
        }
        self.known.push(Known { name, dims: [dim].into(), source: Some(claim.subject) });
        Ok(())
    }

    fn found(&self, claim: &Claim) -> &[Dim] {
        &self.subjects[claim.subject].shape[claim.axes.clone()]
    }

    fn lookup(&self, name: &str) -> Option<&Known> {
        self.known.iter().find(|known| known.name == name)
    }

    fn evaluate(&self, size: &Size) -> Option<Dim> {
        match *size {
            Size::Any | Size::Rest => None,
            Size::Number(number) => Some(number.into()),
            Size::Name(name) => Some(self.lookup(name)?.dims[0]),
            Size::Formula(left, op, right) => match (self.evaluate(left), op, self.evaluate(right)) {
                (Some(zero), '*', _) | (_, '*', Some(zero)) if zero.is(0) => Some(zero),
                (left, '+', right) => Some(left? + right?),
                (left, '-', right) => Some(left? - right?),
                (left, '*', right) => Some(left? * right?),
                (left, '/', right) => Some(left? / right?),
                (left, _, right) => Some(left? % right?),
            },
        }
    }

    /// The one name in `size` that is not known, the value for which `size` is `target`, and when there is one.
    fn solve(&self, size: &Size, target: Dim) -> Option<(&'static str, Dim, Vec<Condition>)> {
        let (left, op, right) = match *size {
            Size::Name(name) => return Some((name, target, vec![Condition::at_least(target, 0)])),
            Size::Formula(left, op, right) => (left, op, right),
            _ => return None,
        };
        let (open, other, is_left_open) = match (self.evaluate(left), self.evaluate(right)) {
            (None, Some(other)) => (left, other, true),
            (Some(other), None) => (right, other, false),
            _ => return None,
        };
        match op {
            '+' => self.solve(open, target - other),
            '-' => self.solve(open, if is_left_open { target + other } else { other - target }),
            '*' => {
                let (name, dim, mut conditions) = self.solve(open, target / other)?;
                conditions.push(Condition::equal(target % other, 0));
                Some((name, dim, conditions))
            }
            _ => None,
        }
    }

    /// The sizes that an entry of a pattern stands for, if they are known.
    fn expected(&self, text: &str, size: &Size) -> Option<Shape> {
        self.lookup(text).map(|known| known.dims.clone()).or_else(|| Some([self.evaluate(size)?].into()))
    }

    fn conflict(&self, claim: &Claim) -> Error {
        let Claim { subject, axes, text, size } = claim;
        let (found, expected) =
            (Shape::from(self.found(claim)), self.expected(text, size).unwrap_or_default());
        let source = self.lookup(text).and_then(|known| known.source);
        let source = source.map(|it| format!(" in {}", self.subjects[it])).unwrap_or_default();
        let reason = match size {
            Size::Rest => format!("`{text}` is {found} here, and {expected}{source}"),
            Size::Number(_) => format!("axis {} is {}, not {text}", axes.start, found[0]),
            _ => format!("axis {} is {}, and `{text}` is {}{source}", axes.start, found[0], expected[0]),
        };
        self.misfit(*subject, format_args!("{reason}"))
    }

    fn misfit(&self, subject: usize, reason: fmt::Arguments<'_>) -> Error {
        let subject = &self.subjects[subject];
        let written: Vec<&str> = subject.pattern.iter().map(|(text, _)| *text).collect();
        let filled = subject.pattern.iter().flat_map(|(text, size)| match self.expected(text, size) {
            Some(dims) => dims.iter().map(Dim::to_string).collect(),
            None => vec![(*text).to_owned()],
        });
        let (written, filled) = (written.join(", "), filled.collect::<Vec<_>>().join(", "));
        let filled = if filled == written { String::new() } else { format!(" = [{filled}]") };
        err!(Shape, self.function => "expects {subject} to be [{written}]{filled}, but it is {}: {reason}", subject.shape)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.item.map_or(Ok(()), |item| write!(f, "item {item} of "))?;
        f.write_str(self.name)
    }
}
