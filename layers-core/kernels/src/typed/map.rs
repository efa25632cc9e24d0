//! Going through a strided array in row-major order.

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::simd::vectorized;

pub(super) fn count(sizes: &[usize]) -> usize {
    let product = sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size));
    if sizes.contains(&0) { 0 } else { product.expect("an array has a size that can be counted") }
}

/// The count and the stride of each loop, the innermost first.
pub(super) type Loops = SmallVec<[(usize, usize); 6]>;

/// The fewest loops, and at least one, that go through an array in row-major order.
pub(super) fn loops(sizes: &[usize], strides: &[usize]) -> Loops {
    let mut loops = Loops::new();
    for (&size, &stride) in sizes.iter().zip(strides).rev().filter(|&(&size, _)| size != 1) {
        match loops.last_mut() {
            Some((count, step)) if *count * *step == stride => *count *= size,
            _ => loops.push((size, stride)),
        }
    }
    if loops.is_empty() {
        loops.push((1, 1));
    }
    loops
}

/// The offset of the element at a row-major `position`.
pub(super) fn offset(loops: &Loops, position: usize) -> usize {
    let step = |(left, sum): (usize, usize), &(count, stride): &(usize, usize)| {
        (left / count, sum + left % count * stride)
    };
    loops.iter().fold((position, 0), step).1
}

/// Each loop's index at a row-major `position`, and the offset of that element.
fn locate(loops: &Loops, mut position: usize) -> (SmallVec<[usize; 6]>, usize) {
    let mut offset = 0;
    let index = |&(count, stride): &(usize, usize)| {
        let index = position % count;
        (position, offset) = (position / count, offset + index * stride);
        index
    };
    (loops.iter().map(index).collect(), offset)
}

vectorized!(
    /// Copies the elements from the row-major position `first` on.
    pub(super) fn walk<V, T: Pod>(source: &[T], loops: &Loops, first: usize, out: &mut [T]) {
        let mut out = out;
        let ((mut indices, mut offset), (count, stride)) = (locate(loops, first), loops[0]);
        while !out.is_empty() {
            let run;
            (run, out) = out.split_at_mut((count - indices[0]).min(out.len()));
            match stride {
                0 => run.fill(source[offset]),
                1 => run.copy_from_slice(&source[offset..][..run.len()]),
                _ => run
                    .iter_mut()
                    .zip(source[offset..].iter().step_by(stride))
                    .for_each(|(to, from)| *to = *from),
            }
            offset -= std::mem::take(&mut indices[0]) * stride;
            for (index, &(count, stride)) in indices.iter_mut().zip(loops).skip(1) {
                (*index, offset) = (*index + 1, offset + stride);
                if *index < count {
                    break;
                }
                (*index, offset) = (0, offset - count * stride);
            }
        }
    }
);
