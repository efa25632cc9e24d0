//! Which pixels each tap of a filter meets, as offsets into a padded image.

use std::array::from_fn;

use super::Conv;
use crate::gemm::Matrix;
use crate::{Axis, Buffer, threads};

/// One pass of some of a filter's taps over an image.
pub(super) struct Sweep {
    /// The channels of the source and of the target.
    pub(super) channels: [usize; 2],
    /// Where the first tap falls in the source, for each target pixel.
    pub(super) origins: Axis,
    pub(super) targets: Axis,
    /// The count of taps in each dimension, with their stride in the source.
    taps: [(usize, isize); 3],
    /// The index of the first tap in the filter, and the strides to the next.
    weights: (usize, [isize; 3]),
}

/// How a sweep moves along one dimension, in pixels.
#[derive(Clone, Copy)]
struct Line {
    count: usize,
    source: Walk,
    target: Walk,
    taps: usize,
    tap_spacing: usize,
    weight: Walk,
}

#[derive(Clone, Copy)]
struct Walk {
    first: isize,
    step: isize,
}

impl Sweep {
    /// The forward pass over an input that was padded to `size`.
    pub(super) fn forward(conv: &Conv, size: [usize; 3]) -> Self {
        let every = Walk { first: 0, step: 1 };
        let lines = from_fn(|dim| Line {
            count: conv.output[dim],
            source: Walk { first: 0, step: conv.stride[dim] as isize },
            target: every,
            taps: conv.kernel[dim],
            tap_spacing: conv.dilation[dim],
            weight: every,
        });
        Self::new(conv, lines, [size, conv.output], [conv.in_channels, conv.out_channels])
    }

    fn new(conv: &Conv, lines: [Line; 3], sizes: [[usize; 3]; 2], channels: [usize; 2]) -> Self {
        let [source, target] = [0, 1].map(|side| strides(sizes[side], channels[side]));
        let start = |walk: fn(&Line) -> Walk, strides: [isize; 4]| {
            (0..3).map(|dim| walk(&lines[dim]).first * strides[dim + 1]).sum::<isize>() as usize
        };
        let axis = |walk: fn(&Line) -> Walk, strides: [isize; 4]| {
            let [d, h, w] = from_fn(|dim| (lines[dim].count, walk(&lines[dim]).step * strides[dim + 1]));
            Axis::nested([(conv.batch, strides[0]), d, h, w]).shifted(start(walk, strides))
        };
        let filter = strides(conv.kernel, 1);
        Self {
            channels,
            origins: axis(|line| line.source, source),
            targets: axis(|line| line.target, target),
            taps: from_fn(|dim| (lines[dim].taps, lines[dim].tap_spacing as isize * source[dim + 1])),
            weights: (
                start(|line| line.weight, filter),
                from_fn(|dim| lines[dim].weight.step * filter[dim + 1]),
            ),
        }
    }

    /// The offsets from an origin to `channels` channels under each tap.
    pub(super) fn taps(&self, channels: usize) -> Axis {
        let [d, h, w] = self.taps;
        Axis::nested([d, h, w, (channels, 1)])
    }

    /// The offsets in the weights that match [`Self::taps`], given the count and stride of the channels.
    pub(super) fn weights(&self, channels: (usize, isize)) -> Axis {
        let [d, h, w] = from_fn(|dim| (self.taps[dim].0, self.weights.1[dim]));
        Axis::nested([d, h, w, channels]).shifted(self.weights.0)
    }

    /// A row for each target pixel, of all that one group's taps meet there.
    pub(super) fn patches<'a>(&self, source: &'a [f32], group: usize, channels: usize) -> Matrix<'a> {
        Matrix::new(source, self.origins.shifted(group * channels), self.taps(channels))
    }
}

pub(super) fn strides([depth, height, width]: [usize; 3], channels: usize) -> [isize; 4] {
    [depth * height * width, height * width, width, 1].map(|pixels| (pixels * channels) as isize)
}

/// Pads the gradient of the output, and lists the sweeps over it that make the gradient of the input.
///
/// With a stride, an input pixel meets only some of the taps, and which ones depends on its position modulo
/// the stride. Each such phase is a sweep of its own, so no work is spent on zeros.
pub(super) fn backward<'a>(conv: &Conv, grad: &'a [f32]) -> (Padded<'a>, Vec<Sweep>) {
    let mut phases: [Vec<Line>; 3] =
        from_fn(|dim| (0..conv.stride[dim].min(conv.input[dim])).map(|at| phase(conv, dim, at)).collect());
    let before: [usize; 3] =
        from_fn(|dim| phases[dim].iter().fold(0, |most, line| most.max(-line.source.first)) as usize);
    let mut needed = [0; 3];
    for (dim, lines) in phases.iter_mut().enumerate() {
        for line in lines.iter_mut().filter(|line| line.taps > 0) {
            line.source.first += before[dim] as isize;
            needed[dim] =
                needed[dim].max(line.source.first as usize + line.count + (line.taps - 1) * line.tap_spacing);
        }
    }
    let padded = Padded::new(grad, conv.output, conv.out_channels, before, needed);
    let (sizes, channels) = ([padded.size, conv.input], [conv.out_channels, conv.in_channels]);
    (padded, combinations(conv, &phases, sizes, channels))
}

/// The forward pass over the input as it is: a sweep for each region whose pixels meet the same taps inside it.
/// `None` if those would be so many that padding is quicker.
pub(super) fn unpadded(conv: &Conv) -> Option<Vec<Sweep>> {
    const MOST: usize = 25;
    let lines = from_fn(|dim| {
        let (stride, spacing, padding) = (conv.stride[dim], conv.dilation[dim], conv.padding[dim]);
        let mut lines = Vec::<Line>::new();
        for at in 0..conv.output[dim] {
            let taps_before =
                |pixel: usize| pixel.saturating_sub(at * stride).div_ceil(spacing).min(conv.kernel[dim]);
            let (first, end) = (taps_before(padding), taps_before(padding + conv.input[dim]));
            let (source, step) =
                if first < end { (at * stride + first * spacing - padding, stride) } else { (0, 0) };
            let walk = |first: usize, step: usize| Walk { first: first as isize, step: step as isize };
            match lines.last_mut() {
                Some(last) if (last.weight.first as usize, last.taps) == (first, end - first) => {
                    last.count += 1
                }
                _ => lines.push(Line {
                    count: 1,
                    source: walk(source, step),
                    target: walk(at, 1),
                    taps: end - first,
                    tap_spacing: spacing,
                    weight: walk(first, 1),
                }),
            }
        }
        lines
    });
    let (sizes, channels) = ([conv.input, conv.output], [conv.in_channels, conv.out_channels]);
    (lines.iter().map(Vec::len).product::<usize>() <= MOST)
        .then(|| combinations(conv, &lines, sizes, channels))
}

/// A sweep for each choice of one line in each dimension.
fn combinations(
    conv: &Conv,
    lines: &[Vec<Line>; 3],
    sizes: [[usize; 3]; 2],
    channels: [usize; 2],
) -> Vec<Sweep> {
    let mut sweeps = Vec::new();
    for &depth in &lines[0] {
        for &height in &lines[1] {
            sweeps.extend(
                lines[2].iter().map(|&width| Sweep::new(conv, [depth, height, width], sizes, channels)),
            );
        }
    }
    sweeps
}

/// The line for input pixels `at`, `at + stride`, ... Its taps go backward, so that its source goes forward.
fn phase(conv: &Conv, dim: usize, at: usize) -> Line {
    let (stride, dilation) = (conv.stride[dim] as isize, conv.dilation[dim] as isize);
    let reach = |tap: isize| (at + conv.padding[dim]) as isize - tap * dilation;
    let taps: Vec<isize> =
        (0..conv.kernel[dim] as isize).rev().filter(|&tap| reach(tap) % stride == 0).collect();
    let apart = if let [first, second, ..] = taps[..] { first - second } else { 0 };
    Line {
        count: (conv.input[dim] - at).div_ceil(conv.stride[dim]),
        source: Walk { first: taps.first().map_or(0, |&tap| reach(tap) / stride), step: 1 },
        target: Walk { first: at as isize, step: stride },
        taps: taps.len(),
        tap_spacing: (apart * dilation / stride) as usize,
        weight: Walk { first: taps.first().copied().unwrap_or(0), step: -apart },
    }
}

/// The size of the input with the padding that the taps meet.
pub(super) fn padded_size(conv: &Conv) -> [usize; 3] {
    from_fn(|dim| (conv.last_met(dim) + 1).max(conv.padding[dim] + conv.input[dim]))
}

pub(super) fn pad_input<'a>(conv: &Conv, x: &'a [f32]) -> Padded<'a> {
    Padded::new(x, conv.input, conv.in_channels, conv.padding, padded_size(conv))
}

/// Images with zeros around them. They are copied only if they need any.
pub(super) struct Padded<'a> {
    original: &'a [f32],
    copy: Option<Buffer>,
    pub(super) size: [usize; 3],
}

impl<'a> Padded<'a> {
    fn new(
        original: &'a [f32],
        inner: [usize; 3],
        channels: usize,
        before: [usize; 3],
        needed: [usize; 3],
    ) -> Self {
        let size: [usize; 3] = from_fn(|dim| needed[dim].max(before[dim] + inner[dim]));
        let copy = (size != inner).then(|| {
            let (width, inner_width) = (size[2] * channels, inner[2] * channels);
            let images = original.len() / (inner[0] * inner[1] * inner_width);
            let mut copy = Buffer::new(images * size[0] * size[1] * width);
            threads::for_rows(&mut copy, width, 1, &|first, rows| {
                for (index, row) in (first..).zip(rows.chunks_exact_mut(width)) {
                    let (image, plane) = (index / size[1] / size[0], index / size[1] % size[0]);
                    let (z, y) = (plane.wrapping_sub(before[0]), (index % size[1]).wrapping_sub(before[1]));
                    if z >= inner[0] || y >= inner[1] {
                        row.fill(0.0);
                        continue;
                    }
                    let (left, rest) = row.split_at_mut(before[2] * channels);
                    let (middle, right) = rest.split_at_mut(inner_width);
                    left.fill(0.0);
                    middle.copy_from_slice(
                        &original[((image * inner[0] + z) * inner[1] + y) * inner_width..][..inner_width],
                    );
                    right.fill(0.0);
                }
            });
            copy
        });
        Self { original, copy, size }
    }

    pub(super) fn floats(&self) -> &[f32] {
        self.copy.as_deref().unwrap_or(self.original)
    }
}
