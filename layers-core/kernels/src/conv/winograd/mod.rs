//! 3×3 convolution by Winograd's method F(2×2, 3×3), with 16 multiplications where the plain one has 36.
//!
//! Each 4×4 tile of the input and each filter is transformed to 16 points. Each point is one matrix product
//! over the channels, and the results transform back to 2×2 output pixels. Larger tiles would save more, but
//! lose a digit of accuracy and spread a NaN to pixels that do not depend on it.
//!
//! The transforms subtract values from one another, so an infinity or an overflow becomes NaN where the plain
//! sum has none. Neither can become finite again, so a result that is all finite is right. Any other is
//! withheld, for the caller to compute directly.

mod transform;

use std::array::from_fn;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Conv;
use crate::axis::{even_size, pieces};
use crate::gemm::{self, Addend, Matrix, Output, Packed, Panels, Right, Shared};
use crate::{Axis, Buffer, Finish, reduce, simd, threads};

const POINTS: usize = 16;
/// The most floats of transformed filters that count as small: each thread can go over them often.
const SMALL_FILTER: usize = if cfg!(test) { 4800 } else { 256 * 1024 };

pub(super) fn applies(conv: &Conv) -> bool {
    conv.kernel == [1, 3, 3]
        && (conv.stride, conv.dilation, conv.groups) == ([1; 3], [1; 3], 1)
        && (conv.input[0], conv.output[0], conv.padding[0]) == (1, 1, 0)
        && conv.in_channels.min(conv.out_channels) >= simd::lanes().max(if cfg!(test) { 1 } else { 16 })
}

/// Whether the method applies, and there is enough work to repay the transforms.
pub(super) fn pays(conv: &Conv) -> bool {
    applies(conv)
        && conv.output[1].min(conv.output[2]) > 1
        && Tiling::forward(conv).count() >= if cfg!(test) { 2 } else { 32 }
}

/// The same where the filter is transformed only once. A large one is then still slower to fetch than a plain one.
pub(super) fn pays_if_kept(conv: &Conv) -> bool {
    let tiling = Tiling::forward(conv);
    pays(conv) && (tiling.filter_len() <= 4 * SMALL_FILTER || tiling.count() >= 64)
}

/// The weights that [`filter`] made these `points` from, but for rounding.
pub(super) fn weight(conv: &Conv, points: &[f32]) -> Vec<f32> {
    let (ins, width, stride) = (conv.in_channels, gemm::panel_width(), points.len() / POINTS);
    let untransform = |[a, b, c, d]: [f32; 4]| [a, b - c, d];
    let taps = |index: usize| {
        let (to, from) = (index / ins, index % ins);
        let at = (to / width * ins + from) * width + to % width;
        let rows: [_; 4] = from_fn(|row| untransform(from_fn(|col| points[(row * 4 + col) * stride + at])));
        (0..9).map(move |tap| untransform(rows.map(|row| row[tap % 3]))[tap / 3])
    };
    (0..ins * conv.out_channels).flat_map(taps).collect()
}

/// Transforms weights into packed matrices, one for each point.
pub(super) fn filter(conv: &Conv, weight: &[f32], backward: bool) -> Buffer {
    let (ins, outs) = ((conv.in_channels, 9), (conv.out_channels, 9 * conv.in_channels as isize));
    let (rows, cols) = match backward {
        false => (Axis::nested([ins, (9, 1)]), Axis::nested([outs])),
        true => (Axis::nested([outs, (9, 1)]), Axis::nested([ins])),
    };
    let (packed, width) = (Packed::new(&Matrix::new(weight, rows, cols)), gemm::panel_width());
    let taps = packed.panels().data;
    let (count, mut points) = (taps.len() / (9 * width), Buffer::new(POINTS * point_stride(taps.len() / 9)));
    let (share, out) = (threads::share(count, POINTS * width), Shared::new(&mut points));
    threads::run(count.div_ceil(share), &|part| {
        transform::filters(taps, part * share..count.min((part + 1) * share), backward, out);
    });
    points
}

/// The distance between arrays of `len` floats that keeps them in different sets of the cache.
fn point_stride(len: usize) -> usize {
    (len.div_ceil(16) | 1) * 16
}

/// A batch of images, cut into tiles of 2×2 target pixels.
pub(super) struct Tiling {
    batch: usize,
    source: Image,
    target: Image,
}

#[derive(Clone, Copy)]
struct Image {
    size: [usize; 2],
    channels: usize,
    /// How far the first tile starts before the first pixel.
    margin: [isize; 2],
}

impl Image {
    fn new([_, height, width]: [usize; 3], channels: usize, margin: [isize; 2]) -> Self {
        Self { size: [height, width], channels, margin }
    }

    /// The floats from one tile's points to the next one's.
    fn tile_stride(&self) -> usize {
        point_stride(POINTS * self.channels)
    }

    /// The offset of a pixel of a tile, unless it is outside the image.
    #[inline(always)]
    fn pixel(&self, [image, top, left]: [usize; 3], row: usize, col: usize) -> Option<usize> {
        let y = (top + row).wrapping_sub(self.margin[0] as usize);
        let x = (left + col).wrapping_sub(self.margin[1] as usize);
        (y < self.size[0] && x < self.size[1])
            .then(|| ((image * self.size[0] + y) * self.size[1] + x) * self.channels)
    }

    /// One point of each of `count` tiles, as the rows of a matrix.
    fn point(&self, point: usize, count: usize) -> Axis {
        Axis::new(count, self.tile_stride()).shifted(point * self.channels)
    }

    fn matrix<'a>(&self, points: &'a [f32], point: usize, count: usize) -> Matrix<'a> {
        Matrix::new(points, self.point(point, count), Axis::new(self.channels, 1))
    }
}

impl Tiling {
    pub(super) fn forward(conv: &Conv) -> Self {
        let source = Image::new(conv.input, conv.in_channels, [1, 2].map(|dim| conv.padding[dim] as isize));
        Self { batch: conv.batch, source, target: Image::new(conv.output, conv.out_channels, [0; 2]) }
    }

    /// The tiling that takes the gradient of the output to that of the input.
    pub(super) fn backward(conv: &Conv) -> Self {
        let source =
            Image::new(conv.output, conv.out_channels, [1, 2].map(|dim| 2 - conv.padding[dim] as isize));
        Self { batch: conv.batch, source, target: Image::new(conv.input, conv.in_channels, [0; 2]) }
    }

    fn count(&self) -> usize {
        self.batch * self.target.size[0].div_ceil(2) * self.target.size[1].div_ceil(2)
    }

    /// The image and the first target pixel of each tile from `first` on, without end.
    fn corners(&self, first: usize) -> impl Iterator<Item = [usize; 3]> {
        let [height, width] = self.target.size;
        let (down, across) = (height.div_ceil(2), width.div_ceil(2));
        let start = [first / across / down, first / across % down * 2, first % across * 2];
        std::iter::successors(Some(start), move |&[image, top, left]| {
            Some(match (top + 2 < height, left + 2 < width) {
                (_, true) => [image, top, left + 2],
                (true, false) => [image, top + 2, 0],
                (false, false) => [image + 1, 0, 0],
            })
        })
    }

    fn filter_len(&self) -> usize {
        POINTS * self.source.channels * self.target.channels
    }

    pub(super) fn apply(
        &self,
        source: &[f32],
        filter: &[f32],
        bias: Option<&[f32]>,
        finish: Finish,
    ) -> Option<Buffer> {
        let Image { size: [height, width], channels, .. } = self.target;
        let mut target = Buffer::new(self.batch * height * width * channels);
        let (count, out, finite) = (self.count(), Shared::new(&mut target), AtomicBool::new(true));
        // Small blocks stay in a core's own cache. Large filters need more tiles to repay fetching them.
        let block = if self.filter_len() <= SMALL_FILTER { 24 } else { 96 };
        let parts = if count >= 2 * block * threads::free() {
            threads::free() * (count / (8 * block)).clamp(1, 4)
        } else {
            1
        };
        threads::run(parts, &|part| {
            let tiles = part * count / parts..(part + 1) * count / parts;
            let block = even_size(tiles.len(), if parts == 1 { 4 * block } else { block }, 6);
            let [mut inputs, mut products] =
                [self.source, self.target].map(|image| Buffer::new(block * image.tile_stride()));
            for tiles in pieces(tiles, block) {
                let (first, count) = (tiles.start, tiles.len());
                self.spread(transform::inputs, self.source, source, tiles, &mut inputs);
                let shared = Shared::new(&mut products);
                threads::run(POINTS, &|point| {
                    let filter = Panels::new(
                        &filter[point * (filter.len() / POINTS)..],
                        [self.source.channels, channels],
                    );
                    // SAFETY: each point has columns of its own.
                    let out = unsafe { shared.part(self.target.point(point, count), self.target.channels) };
                    gemm::multiply(
                        &self.source.matrix(&inputs, point, count),
                        Right::Packed(filter),
                        Addend::Zero,
                        out,
                    );
                });
                let stride = self.target.tile_stride();
                threads::for_rows(&mut products[..count * stride], stride, 1, &|at, products| {
                    if !transform::outputs(self, first + at, products, bias, finish, out) {
                        finite.store(false, Ordering::Relaxed);
                    }
                });
            }
        });
        finite.into_inner().then_some(target)
    }

    /// The gradient of the weights, as `[in, taps, out]`.
    pub(super) fn weight_gradient(&self, x: &[f32], grad: &[f32]) -> Option<Buffer> {
        let (count, ins, outs) = (self.count(), self.source.channels, self.target.channels);
        let (small, stride) = (self.filter_len() <= SMALL_FILTER, point_stride(ins * outs));
        let parts = if small { threads::free().min(count.div_ceil(48)) } else { 1 };
        let mut sums = Buffer::new(parts * POINTS * stride);
        threads::for_each(sums.chunks_mut(POINTS * stride).enumerate(), |(part, sums)| {
            let all = part * count / parts..(part + 1) * count / parts;
            let block = even_size(all.len(), if small { 48 } else { 128 }, 1);
            let [mut inputs, mut grads] =
                [self.source, self.target].map(|image| Buffer::new(block * image.tile_stride()));
            let mut carry = reduce::Carry::new(sums.len());
            for tiles in pieces(all.clone(), block) {
                carry.before_block([&mut *sums]);
                let (count, addend) =
                    (tiles.len(), if tiles.start == all.start { Addend::Zero } else { Addend::Output });
                self.spread(transform::inputs, self.source, x, tiles.clone(), &mut inputs);
                self.spread(transform::output_gradients, self.target, grad, tiles, &mut grads);
                threads::for_each(sums.chunks_mut(stride).enumerate(), |(point, sums)| {
                    let (inputs, grads) =
                        (self.source.matrix(&inputs, point, count), self.target.matrix(&grads, point, count));
                    gemm::multiply(
                        &inputs.transposed(),
                        Right::Plain(&grads),
                        addend,
                        Output::row_major(sums, ins, outs),
                    );
                });
            }
            carry.finish([sums]);
        });
        if parts > 1 {
            sums = reduce::column_sums(&sums, POINTS * stride);
        }
        let mut taps = Buffer::new(ins * 9 * outs);
        threads::for_rows(&mut taps, 9 * outs, 2, &|first, taps| {
            transform::filter_gradients(&sums[first * outs..], stride, outs, taps)
        });
        reduce::all_finite(&taps).then_some(taps)
    }

    fn spread(&self, kernel: Spread, image: Image, data: &[f32], tiles: Range<usize>, out: &mut [f32]) {
        let stride = image.tile_stride();
        threads::for_rows(&mut out[..tiles.len() * stride], stride, 1, &|at, out| {
            kernel(self, tiles.start + at, data, out);
        });
    }
}

/// Transforms the tiles of an image to points, from a given tile on.
type Spread = fn(&Tiling, usize, &[f32], &mut [f32]);
