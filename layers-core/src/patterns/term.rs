//! The parts of a pattern.

use std::ops::Range;

use smallvec::SmallVec;

/// One entry for each axis of a pattern. Groups make these more than a tensor usually has.
pub(super) type List<T = usize> = SmallVec<[T; 8]>;

/// What stands for one axis of a tensor, or for several.
pub enum Term {
    /// By its position in [`Pattern::axes`](super::Pattern::axes).
    Axis(usize),
    /// `...`, whose axes are numbered after all the others.
    Ellipsis,
    /// The product of axes, the slowest first. `1` is a group of none.
    Group(&'static [Term]),
}

impl Term {
    pub(super) fn is_ellipsis(&self) -> bool {
        matches!(self, Self::Ellipsis)
    }
}

/// The axes of `terms` in order, where `...` is those of `rest`.
pub(super) fn flattened(terms: &[Term], rest: &Range<usize>) -> List {
    let mut axes = List::new();
    for term in terms {
        match term {
            Term::Axis(axis) => axes.push(*axis),
            Term::Ellipsis => axes.extend(rest.clone()),
            Term::Group(parts) => axes.extend(flattened(parts, rest)),
        }
    }
    axes
}

/// What each axis of a tensor is: a term, or one of the `rest`.
pub(super) fn per_axis<'a>(terms: &'a [Term], rest: &'a Range<usize>) -> impl Iterator<Item = Part> + 'a {
    terms.iter().flat_map(|term| {
        let (plain, group) = match term {
            Term::Axis(axis) => (*axis..axis + 1, None),
            Term::Ellipsis => (rest.clone(), None),
            Term::Group(parts) => (0..0, Some(Part::Group(parts))),
        };
        plain.map(Part::Axis).chain(group)
    })
}

/// A term once `...` has been spelt out.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Axis(usize),
    Group(&'static [Term]),
}
