//! Working out the size of each axis of a pattern from the shapes of its tensors.

use std::fmt::Write;
use std::ops::Range;

use super::term::{List, Part, Term, flattened, per_axis};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};
use crate::tensor::require;

/// The sizes that have been found so far.
pub(super) struct Sizes {
    names: &'static [&'static str],
    /// By the number of the axis.
    found: List<Option<Dim>>,
}

/// A tensor's terms and its shape.
pub(super) type Input = (&'static [Term], Shape);

impl Sizes {
    pub(super) fn new(names: &'static [&'static str]) -> Self {
        Self { names, found: List::from_elem(None, names.len()) }
    }

    /// The size of every axis. After an error, [`fill_in`](Self::fill_in) shows how far this came.
    pub(super) fn solve(&mut self, inputs: &[Input], given: &[(usize, Dim)]) -> Result<List<Dim>> {
        for &(axis, size) in given {
            size.validate().map_err(|error| error.context(self.describe(axis)))?;
            self.found[axis] = Some(size);
        }
        for (terms, shape) in inputs {
            let count = self.names.len() + self.count_rest(terms, shape)?;
            self.found.resize(self.found.len().max(count), None);
        }
        let mut groups = Vec::new();
        for input @ (terms, shape) in inputs {
            for (part, &size) in per_axis(terms, &self.rest_of(input)).zip(shape.iter()) {
                match part {
                    Part::Axis(axis) => self.agree(axis, size, given.iter().all(|it| it.0 != axis))?,
                    Part::Group(parts) => groups.push((flattened(parts, &(0..0)), size)),
                }
            }
        }
        // One tensor's group may need a size that only a later tensor's group gives.
        while let Some(ready) = groups.iter().position(|(axes, _)| self.unknown(axes).count() <= 1) {
            let (axes, size) = groups.remove(ready);
            self.split(&axes, size)?;
        }
        let missing = |axis| err!(Shape, "nothing gives the size of {}", self.describe(axis));
        self.found.iter().enumerate().map(|(axis, size)| size.ok_or_else(|| missing(axis))).collect()
    }

    /// The axes of `...` in the result.
    pub(super) fn rest(&self) -> Range<usize> {
        self.names.len()..self.found.len()
    }

    /// Those that one tensor has, which are the last, as in broadcasting.
    pub(super) fn rest_of(&self, (terms, shape): &Input) -> Range<usize> {
        let written = terms.iter().filter(|term| !term.is_ellipsis()).count();
        self.found.len() - (shape.ndims() - written)..self.found.len()
    }

    fn count_rest(&self, terms: &[Term], shape: &Shape) -> Result<usize> {
        let (written, ndims) = (terms.iter().filter(|term| !term.is_ellipsis()).count(), shape.ndims());
        let is_open = written < terms.len();
        let advice = match terms {
            [Term::Axis(only)] if self.names[*only].len() == ndims => {
                ", and spaces must separate their names"
            }
            _ => "",
        };
        ensure!(
            ndims == written || (is_open && ndims > written),
            Shape,
            "the pattern has {}{written} {} for {shape}, which has {ndims}{advice}",
            if is_open { "at least " } else { "" },
            if written == 1 { "axis" } else { "axes" }
        );
        Ok(ndims - written)
    }

    fn agree(&mut self, axis: usize, size: Dim, may_broadcast: bool) -> Result<()> {
        let yields = |size: Dim| may_broadcast && size.is(1);
        self.found[axis] = Some(match self.found[axis] {
            Some(earlier) if yields(size) => earlier,
            Some(earlier) if !yields(earlier) => {
                self.require_equal(axis, earlier, size)?;
                if size.get_static().is_some() { size } else { earlier }
            }
            _ => size,
        });
        Ok(())
    }

    pub(super) fn require_equal(&self, axis: usize, a: Dim, b: Dim) -> Result<()> {
        require(Condition::equal(a, b), || err!(Shape, "{} is both {a} and {b}", self.describe(axis)))
    }

    fn unknown(&self, axes: &[usize]) -> impl Iterator<Item = usize> {
        axes.iter().copied().filter(|&axis| self.found[axis].is_none())
    }

    /// Requires `size` to be the product of `axes`, of which at most one is unknown.
    fn split(&mut self, axes: &[usize], size: Dim) -> Result<()> {
        let known = axes.iter().filter_map(|&axis| self.found[axis]).collect::<Shape>().numel();
        let group = || match axes {
            [] => "`1`".to_owned(),
            _ => format!("`({})`", axes.iter().map(|&axis| self.names[axis]).collect::<Vec<_>>().join(" ")),
        };
        known.validate().map_err(|error| error.context(group()))?;
        let Some(axis) = self.unknown(axes).next() else {
            let misfit = || err!(Shape, "{} needs an axis of size {known}, but got {size}", group());
            return require(Condition::equal(size, known), misfit);
        };
        let misfit = || {
            err!(Shape, "the other sizes of {} come to 0, which leaves {} open", group(), self.describe(axis))
        };
        require(Condition::at_least(known, 1), misfit)?;
        let misfit = || err!(Shape, "{} needs a multiple of {known}, but got {size}", group());
        require(Condition::equal(size / known * known, size), misfit)?;
        self.found[axis] = Some(size / known);
        Ok(())
    }

    fn describe(&self, axis: usize) -> String {
        self.names.get(axis).map_or("an axis of `...`".into(), |name| format!("`{name}`"))
    }

    /// The pattern `text` with each size that has been found after its name, unless there is none.
    pub(super) fn fill_in(&self, text: &str) -> Option<String> {
        let is_separator = |c: char| c.is_whitespace() || "(),->".contains(c);
        let rest =
            self.found[self.rest()].iter().copied().collect::<Option<Shape>>().filter(|it| !it.is_empty());
        let mut filled = String::new();
        for piece in text.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            let axis =
                self.names.iter().position(|name| *name == word && !word.starts_with(char::is_numeric));
            _ = match (axis.and_then(|axis| self.found[axis]), &rest) {
                (Some(size), _) if size.to_string().contains(' ') => write!(filled, "{word}=({size})"),
                (Some(size), _) => write!(filled, "{word}={size}"),
                (_, Some(rest)) if word == "..." => write!(filled, "{word}={rest}"),
                _ => filled.write_str(word),
            };
            filled += &piece[word.len()..];
        }
        (filled != text).then_some(filled)
    }
}
