//! Which two tensors of an `einsum!` to multiply next.

use super::labelled::Labelled;
use super::term::List;
use crate::error::{Result, ensure};
use crate::shape::Dim;

/// A bit for each axis.
type Set = u128;

/// Up to this many tensors, every order is tried: 180 for 5, but 2,700 for 6.
const SEARCHED: usize = 5;

/// What a size that only data can tell is taken to be: that of a usual batch or sequence.
const UNKNOWN_SIZE: f64 = 128.0;

/// The number of elements in a tensor of `axes`, near enough to choose between two ways.
pub(super) fn estimate(axes: impl IntoIterator<Item = usize>, sizes: &[Dim]) -> f64 {
    axes.into_iter().map(|axis| sizes[axis].get_static().map_or(UNKNOWN_SIZE, |size| size as f64)).product()
}

/// The positions of two of the `tensors`, the lower first.
pub(super) fn next_pair(tensors: &[Labelled<'_>], output: &[usize]) -> Result<[usize; 2]> {
    if tensors.len() == 2 {
        return Ok([0, 1]);
    }
    let sizes = tensors[0].sizes;
    ensure!(
        sizes.len() <= Set::BITS as usize,
        Shape,
        "it has {} axes, and the most is {}",
        sizes.len(),
        Set::BITS
    );
    let set = |axes: &[usize]| axes.iter().fold(0, |set: Set, axis| set | 1 << axis);
    let sets: List<Set> = tensors.iter().map(|it| set(&it.axes)).collect();
    let search = Search { sizes, output: set(output) };
    Ok(if sets.len() <= SEARCHED { search.cheapest(&sets).1 } else { search.greedy(&sets) })
}

struct Search<'a> {
    sizes: &'a [Dim],
    output: Set,
}

impl Search<'_> {
    fn count(&self, set: Set) -> f64 {
        let remaining = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
        estimate(
            remaining.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize),
            self.sizes,
        )
    }

    /// The two of `tensors` at `pair`, and what is left after their product, which comes last.
    fn multiply(&self, tensors: &[Set], [first, second]: [usize; 2]) -> ([Set; 2], List<Set>) {
        let mut left = List::from(tensors);
        let (b, a) = (left.remove(second), left.remove(first));
        left.push((a | b) & left.iter().fold(self.output, |needed, other| needed | other));
        ([a, b], left)
    }

    /// The fewest multiplications of any order, and the pair that it starts with.
    fn cheapest(&self, tensors: &[Set]) -> (f64, [usize; 2]) {
        let cost = |pair| {
            let ([a, b], left) = self.multiply(tensors, pair);
            self.count(a | b) + self.cheapest(&left).0
        };
        pairs(tensors).map(|pair| (cost(pair), pair)).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
    }

    /// The pair that is cheapest now. An outer product comes last, since it makes each later step dearer.
    fn greedy(&self, tensors: &[Set]) -> [usize; 2] {
        let cost = |&pair: &[usize; 2]| {
            let ([a, b], left) = self.multiply(tensors, pair);
            let is_outer = left.last() == Some(&(a | b)) && ![a, b].contains(&(a | b));
            (is_outer, self.count(a | b) as u128)
        };
        pairs(tensors).min_by_key(cost).unwrap_or_default()
    }
}

fn pairs(tensors: &[Set]) -> impl Iterator<Item = [usize; 2]> {
    (0..tensors.len()).flat_map(|second| (0..second).map(move |first| [first, second]))
}
