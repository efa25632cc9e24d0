//! Results whose parts are parts of the input, or weighted sums of them: reversing, padding and interpolation.

use std::sync::Arc;

use layers_kernels::typed::{self, Map, Run, Tap, Taps};

use super::Dense;
use crate::device::{Device, Fused, Raw};
use crate::sorting::Order;

type List<T> = smallvec::SmallVec<[T; 5]>;

/// Picks the parts along some axes of `x`, which has elements, in one pass.
pub(super) fn remap(x: &Raw, maps: &[(usize, Map)], filler: f64) -> Raw {
    let (mut all, mut sizes) = (List::from_elem(Map::Same, x.rank()), x.sizes.clone());
    for &(axis, map) in maps {
        (all[axis], sizes[axis]) = (map, map.len(sizes[axis]));
    }
    let x = x.unrepeated(|axis| matches!(all[axis], Map::Same));
    let (from, filler) = (x.format(), Dense(x.number(filler)));
    let ordered: List<Map> = from.order.iter().map(|&axis| all[axis]).collect();
    let (kind, source) = (x.dtype.kind(), from.arrange(x.clone()));
    let picked = typed::remap(kind, source.bytes(), &from.ordered(&from.sizes), &ordered, filler.bytes());
    maps.iter().fold(from, |to, &(axis, _)| to.with(axis, sizes[axis])).of(x.dtype, picked).expand(&sizes)
}

/// Sums along one axis after another. Halves are rounded once.
pub(super) fn resample(x: &Raw, steps: &[(usize, Taps)]) -> Raw {
    steps.iter().enumerate().fold(x.clone(), |input, (step, (axis, taps))| {
        let (format, dtype) =
            (input.format(), if step + 1 == steps.len() { x.dtype } else { x.dtype.for_sums() });
        let slab = input.sizes[*axis] * format.inner(*axis);
        // Each thread would widen all of a slab that they share.
        let input = format.arrange(if slab > input.numel() / 8 { input.wide() } else { input });
        let sums = typed::resample(input.along(&format, *axis), taps, dtype.kind());
        format.with(*axis, taps.size()).of(dtype, sums)
    })
}

/// The transpose of picking by `maps` from a tensor of `sizes`.
fn add_back(gradient: &Raw, maps: &[(usize, Map)], sizes: &[usize]) -> Raw {
    let step = |&(axis, map): &(usize, Map)| {
        let tap = |from| Some(Tap { to: map.at(from)?, from, weight: 1.0 });
        (axis, Taps::new((0..gradient.sizes[axis]).filter_map(tap).collect(), sizes[axis]))
    };
    resample(gradient, &in_quickest_order(gradient, maps.iter().map(step).collect()))
}

/// Inner axes cost the most for each element, so they come when the tensor is smallest.
fn in_quickest_order(x: &Raw, mut steps: Vec<(usize, Taps)>) -> Vec<(usize, Taps)> {
    let format = x.format();
    steps.order_by_key(|(axis, taps)| {
        let inner = format.inner(*axis).cast_signed();
        if taps.size() < x.sizes[*axis] { -inner } else { inner }
    });
    steps
}

pub(in crate::device) fn flip(x: &Raw, axes: &[usize]) -> Raw {
    let backwards = |&len: &usize| [Run { start: Some(len - 1), step: -1, len }];
    let runs: List<_> = x.sizes.iter().map(backwards).collect();
    let moved = axes.iter().filter(|&&axis| x.strides()[axis] > 0);
    let maps: List<_> = moved.map(|&axis| (axis, Map::Runs(&runs[axis]))).collect();
    if maps.is_empty() { x.clone() } else { remap(x, &maps, 0.0) }
}

fn is_usable(x: &Raw) -> bool {
    x.device() == Device::Cpu && x.numel() > 0
}

/// Some axes of floats, each with the runs before, within and after it.
pub(crate) fn pad(x: &Raw, axes: Vec<(usize, [Run; 3])>, filler: f64) -> Option<Fused> {
    fn maps(axes: &[(usize, [Run; 3])]) -> List<(usize, Map<'_>)> {
        axes.iter().map(|(axis, runs)| (*axis, Map::Runs(runs))).collect()
    }
    let output = remap(Some(x).filter(|x| is_usable(x))?, &maps(&axes), filler);
    let (axes, sizes) = (Arc::new(axes), x.sizes.clone());
    let same_axes = Arc::clone(&axes);
    let backward = move |gradient: Raw| {
        let is_framed = |(axis, [before, within, after]): &(usize, [Run; 3])| {
            before.start.or(after.start).is_none() && within.len == sizes[*axis]
        };
        match axes.iter().all(is_framed) {
            true => {
                axes.iter().fold(gradient, |it, &(axis, runs)| it.slice(axis, runs[0].len, runs[1].len, 1))
            }
            false => add_back(&gradient, &maps(&axes), &sizes),
        }
    };
    Some(Fused::linear(output, backward, move |x| remap(&x, &maps(&same_axes), 0.0)))
}

/// Keeps what is on one side of a diagonal of the last two axes.
pub(crate) fn triangle(x: &Raw, is_upper: bool, diagonal: i64) -> Option<Fused> {
    let keep = move |x: Raw| {
        let &[rows, cols] = x.sizes().last_chunk().expect("a matrix has two axes");
        let kept = |row: usize| {
            let edge = diagonal.saturating_add((row % rows) as i64).saturating_add(i64::from(!is_upper));
            let edge = edge.clamp(0, cols as i64) as usize;
            if is_upper { edge..cols } else { 0..edge }
        };
        let (format, source) = (super::Format::row_major(x.sizes()), Dense::row_major(x.clone()));
        format.of(x.dtype, typed::cut_rows(x.dtype.kind(), source.bytes(), cols, &kept))
    };
    is_usable(x).then(|| Fused::linear(keep(x.clone()), keep, keep))
}

/// Some axes of floats, each with the positions that it takes.
pub(crate) fn pick(x: &Raw, axes: Vec<(usize, Vec<i64>)>) -> Option<Fused> {
    fn maps(axes: &[(usize, Vec<i64>)]) -> List<(usize, Map<'_>)> {
        axes.iter().map(|(axis, table)| (*axis, Map::Table(table))).collect()
    }
    let output = remap(Some(x).filter(|x| is_usable(x))?, &maps(&axes), 0.0);
    let (axes, sizes) = (Arc::new(axes), x.sizes.clone());
    let same_axes = Arc::clone(&axes);
    let backward = move |gradient| add_back(&gradient, &maps(&axes), &sizes);
    Some(Fused::linear(output, backward, move |x| remap(&x, &maps(&same_axes), 0.0)))
}

/// Some axes of floats, each with the terms of its sums.
pub(crate) fn interpolate(x: &Raw, axes: Vec<(usize, Taps)>) -> Option<Fused> {
    let steps = Arc::new(in_quickest_order(Some(x).filter(|x| is_usable(x))?, axes));
    let (output, sizes, same_steps) = (resample(x, &steps), x.sizes.clone(), Arc::clone(&steps));
    let backward = move |gradient| {
        let transposed = steps.iter().map(|(axis, taps)| (*axis, taps.transposed(sizes[*axis]))).collect();
        resample(&gradient, &in_quickest_order(&gradient, transposed))
    };
    Some(Fused::linear(output, backward, move |x| resample(&x, &same_steps)))
}
