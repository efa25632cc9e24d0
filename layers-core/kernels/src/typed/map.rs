//! The one loop over strided arrays. It hands their elements on in dense blocks that stay in the cache.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use smallvec::SmallVec;

use super::{Kind, View, filled, moved_as};
use crate::{Buffer, copy};

/// The most elements in a block.
const BLOCK: usize = if cfg!(test) { 24 } else { 1024 };

type Apply<'a, const N: usize> = &'a (dyn Fn([&[u8]; N], &mut [u8]) + Sync);

/// A row-major array of `kind`, each block of which `apply` makes from the inputs'. It sees halves as `f32`.
pub(super) fn map<const N: usize>(
    sizes: &[usize],
    inputs: [View; N],
    (kind, cost): (Kind, usize),
    apply: Apply<N>,
) -> Buffer {
    inputs.iter().for_each(|input| input.assert_holds(sizes));
    let fill = |first: usize, out: &mut [u8]| {
        let (mut readers, mut wide) = (inputs.map(|input| Reader::new(input, sizes)), Vec::new());
        for (index, out) in out.chunks_mut(BLOCK * kind.size()).enumerate() {
            let count = out.len() / kind.size();
            let blocks = readers.each_mut().map(|reader| reader.read(first + index * BLOCK, count));
            if !kind.is_half() {
                apply(blocks, out);
                continue;
            }
            wide.resize(count, 0.0);
            apply(blocks, cast_slice_mut(&mut wide));
            match kind {
                Kind::F16 => cast_slice_mut::<_, f16>(out).convert_from_f32_slice(&wide),
                _ => cast_slice_mut::<_, bf16>(out).convert_from_f32_slice(&wide),
            }
        }
    };
    moved_as!(kind, T => filled::<T>([count(sizes), 1], cost, &|first, out| fill(first, cast_slice_mut(out))))
}

/// The elements in row-major order.
pub fn dense(sizes: &[usize], input: View) -> Buffer {
    input.assert_holds(sizes);
    let count = count(sizes);
    if input.kind == Kind::F32 {
        let axes: Loops = sizes.iter().copied().zip(input.strides.iter().copied()).collect();
        return copy::gather(cast_slice(input.bytes), &axes);
    }
    let loops = loops(sizes, input.strides);
    moved_as!(input.kind, T => filled::<T>([count, 1], 1, &|first, out| {
        walk(cast_slice(input.bytes), &loops, first, out)
    }))
}

pub(super) fn count(sizes: &[usize]) -> usize {
    let product = sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size));
    if sizes.contains(&0) { 0 } else { product.expect("an array has a size that can be counted") }
}

/// The count and the stride of each loop, the innermost first.
type Loops = SmallVec<[(usize, usize); 6]>;

/// The fewest loops, and at least one, that go through an array in row-major order.
fn loops(sizes: &[usize], strides: &[usize]) -> Loops {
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

/// Copies the elements from the row-major position `first` on.
fn walk<T: Pod>(source: &[T], loops: &Loops, first: usize, mut out: &mut [T]) {
    let ((mut indices, mut offset), (count, stride)) = (locate(loops, first), loops[0]);
    while !out.is_empty() {
        let run;
        (run, out) = out.split_at_mut((count - indices[0]).min(out.len()));
        match stride {
            0 => run.fill(source[offset]),
            1 => run.copy_from_slice(&source[offset..][..run.len()]),
            _ => {
                run.iter_mut().zip(source[offset..].iter().step_by(stride)).for_each(|(to, from)| *to = *from)
            }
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

struct Reader<'a> {
    view: View<'a>,
    loops: Loops,
    /// Words, so that it is aligned for any element.
    gathered: Vec<u64>,
    widened: Vec<f32>,
}

impl<'a> Reader<'a> {
    fn new(view: View<'a>, sizes: &[usize]) -> Self {
        Self { view, loops: loops(sizes, view.strides), gathered: Vec::new(), widened: Vec::new() }
    }

    /// `count` elements from the row-major position `first`. No block is longer than the one before.
    fn read(&mut self, first: usize, count: usize) -> &[u8] {
        let (View { kind, bytes, .. }, (run, stride)) = (self.view, self.loops[0]);
        let len = count * kind.size();
        let block = if stride == 1 && self.loops.len() == 1 {
            &bytes[first * kind.size()..][..len]
        } else if stride == 1 && first % run + count <= run {
            &bytes[locate(&self.loops, first).1 * kind.size()..][..len]
        } else {
            // One repeated number is written out once.
            if self.gathered.is_empty() || stride != 0 || self.loops.len() > 1 {
                self.gathered.resize(len.div_ceil(8), 0);
                let out = &mut cast_slice_mut::<_, u8>(&mut self.gathered)[..len];
                moved_as!(kind, T => walk::<T>(cast_slice(bytes), &self.loops, first, cast_slice_mut(out)));
            }
            &cast_slice(&self.gathered)[..len]
        };
        if !kind.is_half() {
            return block;
        }
        self.widened.resize(count, 0.0);
        match kind {
            Kind::F16 => cast_slice::<_, f16>(block).convert_to_f32_slice(&mut self.widened),
            _ => cast_slice::<_, bf16>(block).convert_to_f32_slice(&mut self.widened),
        }
        cast_slice(&self.widened)
    }
}
