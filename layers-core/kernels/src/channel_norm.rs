//! Batch, group and instance normalisation, which differ only in which channels of which samples share statistics.

use super::floats::{Floats, FloatsMut, Pass, Piece, in_precision};
use super::lanes::{Float, Lanes, lanewise, sums};
use super::{Buffer, axis, layer_norm, reduce};

/// The rows, once widened, that are summed at a time: few enough to be read again from the cache.
const BLOCK_ROWS: usize = if cfg!(test) { 2 } else { 64 };

/// A batch of images. One channel of one of them is a *plane*.
#[derive(Clone, Copy, Debug)]
pub struct Images {
    pub samples: usize,
    pub channels: usize,
    pub pixels: usize,
    pub is_channels_last: bool,
    /// The sets of neighbouring channels that each sample is normalised in. Without them, a set is one channel of
    /// all samples.
    pub groups: Option<usize>,
}

impl Images {
    /// The mean and the biased variance of each set.
    pub fn statistics(self, x: Floats) -> [Vec<f64>; 2] {
        let images = self.checked(x);
        let planes = in_precision!(x.kind, images.plane_statistics(x));
        let means = images.set_means(|plane, _, _| planes[plane][0]);
        let variances =
            images.set_means(|plane, _, set| planes[plane][1] + (planes[plane][0] - means[set]).powi(2));
        [means, variances]
    }

    /// Where samples need not be told apart, they become one.
    fn checked(self, x: Floats) -> Self {
        let Self { samples, channels, pixels, groups, .. } = self;
        x.check("images", x.kind, axis::product([samples, channels, pixels]));
        assert!(x.len() > 0, "statistics need at least one element");
        assert!(
            groups.is_none_or(|groups| channels.is_multiple_of(groups)),
            "the groups divide the channels"
        );
        let is_one = self.is_channels_last && groups.is_none();
        if is_one { Self { samples: 1, pixels: samples * pixels, ..self } } else { self }
    }

    fn sets(self) -> usize {
        self.groups.map_or(self.channels, |groups| self.samples * groups)
    }

    /// Calls `visit` with each plane, its channel and its set.
    #[inline]
    fn for_planes(self, mut visit: impl FnMut(usize, usize, usize)) {
        let size = self.groups.map_or(1, |groups| self.channels / groups);
        let (mut set, mut left) = (0, size);
        for sample in 0..self.samples {
            set = if self.groups.is_some() { set } else { 0 };
            for channel in 0..self.channels {
                visit(sample * self.channels + channel, channel, set);
                (set, left) = if left == 1 { (set + 1, size) } else { (set, left - 1) };
            }
        }
    }

    /// For each set, the mean over its planes of `value`, which takes what [`Self::for_planes`] gives.
    fn set_means(self, value: impl Fn(usize, usize, usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.sets()];
        self.for_planes(|plane, channel, set| sums[set] += value(plane, channel, set));
        let planes = (self.samples * self.channels / sums.len()) as f64;
        sums.into_iter().map(|sum| sum / planes).collect()
    }

    /// The elements that a loop goes over: a plane, or so many pixels that narrow ones fill the vectors.
    fn row(self) -> usize {
        if self.is_channels_last {
            reduce::widened(self.channels).min(self.pixels * self.channels)
        } else {
            self.pixels
        }
    }

    fn pass(self, x: Floats, cost: usize) -> Pass {
        let pass = Pass::by_rows(x, self.row(), cost);
        if self.is_channels_last { Pass { span: self.pixels * self.channels, ..pass } } else { pass }
    }

    /// A value for each plane. With channels last, a sample's are repeated to fill a row.
    fn table<T: Float>(self, value: impl Fn(usize, usize) -> f64) -> Vec<T> {
        let mut table = Vec::with_capacity(self.samples * self.table_row());
        self.for_planes(|_, channel, set| {
            table.push(T::of(value(channel, set)));
            if channel + 1 == self.channels {
                let first = table.len() - self.channels;
                (1..self.table_row() / self.channels)
                    .for_each(|_| table.extend_from_within(first..first + self.channels));
            }
        });
        table
    }

    fn table_row(self) -> usize {
        if self.is_channels_last { self.row() } else { self.channels }
    }

    /// The entries of a table for a piece that begins at `start`.
    fn entries<T>(self, table: &[T], start: usize) -> &[T] {
        match self.is_channels_last {
            true => &table[start / (self.pixels * self.channels) * self.row()..][..self.row()],
            false => &table[start / self.pixels..],
        }
    }

    /// Sums each plane in blocks, and gives `add` a block's plane, pixel count, and `[centre, Σ f, Σ f (x - centre)]`.
    /// The factor `f` is the gradient, with centres from a table. Without those it is `x - centre`, around the block's mean.
    fn blocks<T: Float>(
        self,
        x: Floats,
        given: Option<(Floats, &[T])>,
        mut add: impl FnMut(usize, f64, [f64; 3]),
    ) {
        let Self { channels, pixels, is_channels_last, .. } = self;
        let pass = Pass { other: given.map(|(grad, _)| grad), ..self.pass(x, 2) };
        let (piece, planes) = if is_channels_last {
            (self.row() * BLOCK_ROWS, channels)
        } else {
            (pass.piece, pass.piece / pixels)
        };
        let notes = Pass { piece, notes: 3 * planes, ..pass }.read(&|piece| {
            let centres = given.map(|(_, centres)| self.entries(centres, piece.start));
            if is_channels_last {
                sum_columns(self.row(), centres, piece)
            } else {
                sum_rows(pixels, centres, piece)
            }
        });
        let (mut notes, step) =
            (notes.as_chunks::<3>().0.iter(), if is_channels_last { piece / channels } else { pixels });
        for sample in 0..self.samples {
            for block in axis::pieces(0..pixels, step) {
                for (plane, note) in (sample * channels..(sample + 1) * channels).zip(&mut notes) {
                    add(plane, block.len() as f64, note.map(T::double));
                }
            }
        }
    }

    fn plane_statistics<T: Float>(self, x: Floats) -> Vec<[f64; 2]> {
        // Differences from a plane's first centre, in double precision, leave nothing to cancel.
        let mut totals = vec![(None, 0.0, 0.0); self.samples * self.channels];
        self.blocks::<T>(x, None, |plane, count, [centre, sum, squares]| {
            let total = &mut totals[plane];
            let shift = centre - *total.0.get_or_insert(centre);
            total.1 += sum + count * shift;
            total.2 += squares + shift * (2.0 * sum + count * shift);
        });
        let count = self.pixels as f64;
        let finish = |(centre, sum, squares): (Option<f64>, f64, f64)| {
            [centre.unwrap_or_default() + sum / count, ((squares - sum * sum / count) / count).abs()]
        };
        totals.into_iter().map(finish).collect()
    }
}

/// The map `(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics by set and weights by channel.
pub struct ChannelNorm {
    images: Images,
    mean: Vec<f64>,
    /// The reciprocal of the deviation.
    precision: Vec<f64>,
    weight: Vec<f64>,
}

impl ChannelNorm {
    pub fn new(images: Images, [mean, variance]: [Vec<f64>; 2], weight: Vec<f64>, eps: f64) -> Self {
        assert!([mean.len(), variance.len()] == [images.sets(); 2], "each set has a mean and a variance");
        assert!(weight.len() == images.channels, "each channel has a weight");
        let precision = variance.into_iter().map(|variance| 1.0 / (variance + eps).sqrt()).collect();
        Self { images, mean, precision, weight }
    }

    pub fn forward(&self, x: Floats, bias: &[f64]) -> Buffer {
        fn run<T: Float>(norm: &ChannelNorm, x: Floats, bias: &[f64]) -> Buffer {
            let images = norm.images.checked(x);
            let tables: [Vec<T>; 3] =
                [norm.means(images), norm.scales(images), images.table(|channel, _| bias[channel])];
            images.pass(x, 1).write(&|piece| combine(images, Some(&tables), None, piece))
        }
        assert!(bias.len() == self.weight.len(), "each channel has a bias");
        in_precision!(x.kind, run(self, x, bias))
    }

    /// Turns the gradient of the output into that of `x`. Returns those of the weight and the bias, end to
    /// end. `of_x` says that the mean and the variance are those of `x`.
    pub fn backward(&self, x: Floats, of_x: bool, grad: FloatsMut) -> Vec<f64> {
        grad.shared().check("gradient", x.kind, x.len());
        in_precision!(x.kind, self.pull_back(x, of_x, grad))
    }

    fn pull_back<T: Float>(&self, x: Floats, of_x: bool, grad: FloatsMut) -> Vec<f64> {
        let (Self { precision, weight, .. }, images) = (self, self.images.checked(x));
        let (means, mut planes) = (self.means::<T>(images), vec![[0.0; 2]; images.samples * images.channels]);
        images.blocks(x, Some((grad.shared(), &means)), |plane, _, [_, sum, product]| {
            planes[plane] = [planes[plane][0] + sum, planes[plane][1] + product];
        });
        let mut sums = vec![0.0; 2 * images.channels];
        images.for_planes(|plane, channel, set| {
            sums[channel] += planes[plane][1] * precision[set];
            sums[images.channels + channel] += planes[plane][0];
        });
        let through_statistics = of_x.then(|| {
            let [shift, tilt] = [0, 1].map(|part| {
                images.set_means(|plane, channel, _| {
                    -weight[channel] * planes[plane][part] / images.pixels as f64
                })
            });
            [
                means,
                images.table(|_, set| tilt[set] * precision[set].powi(3)),
                images.table(|_, set| shift[set] * precision[set]),
            ]
        });
        let scales = self.scales(images);
        images
            .pass(x, 1)
            .update(grad, &|piece| combine(images, through_statistics.as_ref(), Some(&scales), piece));
        sums
    }

    fn means<T: Float>(&self, images: Images) -> Vec<T> {
        images.table(|_, set| self.mean[set])
    }

    fn scales<T: Float>(&self, images: Images) -> Vec<T> {
        images.table(|channel, set| self.precision[set] * self.weight[channel])
    }
}

lanewise!(
    fn sum_rows<T, L>(pixels: usize, centres: Option<&[T]>, piece: Piece<T>) {
        for (row, (x, note)) in piece.x.chunks(pixels).zip(piece.notes.as_chunks_mut().0).enumerate() {
            let centre = if let Some(centres) = centres { centres[row] } else { layer_norm::mean::<L>(x) };
            let grad = centres.map(|_| &piece.other[row * pixels..][..pixels]);
            let [sum, product] = sums!(L, pixels, |at| {
                let difference = L::load_or(x, at, centre) - L::splat(centre);
                let factor = if let Some(grad) = grad { L::load(grad, at) } else { difference };
                [factor, factor * difference]
            });
            *note = [centre, T::of(sum), T::of(product)];
        }
    }
);

lanewise!(
    fn sum_columns<T, L>(width: usize, centres: Option<&[T]>, piece: Piece<T>) {
        let (Piece { x, other: grad, notes, .. }, mut scratch) = (piece, vec![T::of(0.0); 3 * width]);
        let (channels, (centre, sums)) = (notes.len() / 3, scratch.split_at_mut(width));
        let (plain, products) = sums.split_at_mut(width);
        if let Some(centres) = centres {
            centre.copy_from_slice(centres);
        } else {
            for x in x.chunks(width) {
                centre.iter_mut().zip(x).for_each(|(sum, &x)| *sum = *sum + x);
            }
            let count = T::of((x.len() / channels) as f64);
            fold(centre, channels).iter_mut().for_each(|sum| *sum = *sum / count);
            (channels..width).step_by(channels).for_each(|to| centre.copy_within(..channels, to));
        }
        for (row, x) in x.chunks(width).enumerate() {
            let differences = x.iter().zip(&*centre).map(|(&x, &centre)| x - centre);
            let columns = plain.iter_mut().zip(products.iter_mut()).zip(differences);
            if centres.is_some() {
                for (((plain, product), difference), &factor) in columns.zip(&grad[row * width..]) {
                    (*plain, *product) = (*plain + factor, *product + factor * difference);
                }
            } else {
                for ((plain, product), difference) in columns {
                    (*plain, *product) = (*plain + difference, *product + difference * difference);
                }
            }
        }
        let (plain, products) = (fold(plain, channels), fold(products, channels));
        for (channel, note) in notes.as_chunks_mut().0.iter_mut().enumerate() {
            *note = [centre[channel], plain[channel], products[channel]];
        }
    }
);

/// Adds the later rows of `wide` to its first, and gives that.
fn fold<T: Float>(wide: &mut [T], channels: usize) -> &mut [T] {
    let (first, rest) = wide.split_at_mut(channels);
    for row in rest.chunks(channels) {
        first.iter_mut().zip(row).for_each(|(sum, &term)| *sum = *sum + term);
    }
    first
}

lanewise!(
    /// Writes `(x - mean) * slope + shift` by the tables of `line`, plus what was there times `scales`.
    fn combine<T, L>(images: Images, line: Option<&[Vec<T>; 3]>, scales: Option<&Vec<T>>, piece: Piece<T>) {
        let line = line.map(|tables| tables.each_ref().map(|table| images.entries(table, piece.start)));
        let (scales, width) = (scales.map(|table| images.entries(table, piece.start)), images.row());
        for (row, (x, out)) in piece.x.chunks(width).zip(piece.out.chunks_mut(width)).enumerate() {
            for at in L::starts(x.len()) {
                let mut sum = L::of(0.0);
                let place = (images.is_channels_last, row, at);
                if let Some([mean, slope, shift]) = line {
                    sum = (L::load(x, at) - entry(mean, place))
                        .mul_add(entry(slope, place), entry(shift, place));
                }
                if let Some(scales) = scales {
                    sum = L::load(out, at).mul_add(entry(scales, place), sum);
                }
                sum.store(out, at);
            }
        }
    }
);

#[inline(always)]
fn entry<L: Lanes>(table: &[L::Element], (is_by_column, row, column): (bool, usize, usize)) -> L {
    if is_by_column { L::load(table, column) } else { L::splat(table[row]) }
}
