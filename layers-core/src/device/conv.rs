//! Convolution over one to three spatial axes, and its two gradients.
//!
//! All three relate a *wide* tensor `[batch, in, ..]`, a weight `[out, in / groups, ..kernel]` and a *narrow* tensor
//! `[batch, out, ..]`: each gives one from the others. Where a device has no code of its own, the windows are
//! unfolded into a matrix.

use std::ops::Range;

use super::{Binary, Raw, cpu};

/// Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConvOptions {
    pub(crate) stride: Vec<usize>,
    /// Zeros before and after. They are equal by the time that a device sees them.
    pub(crate) padding: Vec<(usize, usize)>,
    pub(crate) dilation: Vec<usize>,
    pub(crate) groups: usize,
}

/// The options and sizes of one convolution.
#[derive(Clone, Copy)]
pub(super) struct Geometry<'a> {
    pub(super) options: &'a ConvOptions,
    pub(super) wide: &'a [usize],
    pub(super) weight: &'a [usize],
    pub(super) narrow: &'a [usize],
}

impl Raw {
    /// The narrow tensor, which has `sizes`.
    pub(crate) fn conv(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
        sizes: &[usize],
    ) -> Self {
        let geometry = Geometry { options, wide: self.sizes(), weight: weight.sizes(), narrow: sizes };
        let (x, weight, bias) = (self.wide(), weight.wide(), bias.map(Self::wide));
        let tuned = cpu::conv(geometry, &x, &weight, bias.as_ref());
        #[cfg(gpu)]
        let tuned = tuned.or_else(|| super::gpu::conv(geometry, &x, &weight, bias.as_ref()));
        tuned.unwrap_or_else(|| geometry.narrow(&x, &weight).shifted(bias.as_ref())).cast(self.dtype)
    }

    /// The wide tensor, which has `sizes`, from this narrow one.
    pub(crate) fn conv_transpose(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
        sizes: &[usize],
    ) -> Self {
        let geometry = Geometry { options, wide: sizes, weight: weight.sizes(), narrow: self.sizes() };
        let (x, weight) = (self.wide(), weight.wide());
        let tuned = cpu::conv_transpose(geometry, &x, &weight);
        #[cfg(gpu)]
        let tuned = tuned.or_else(|| super::gpu::conv_transpose(geometry, &x, &weight));
        tuned.unwrap_or_else(|| geometry.wide(&x, &weight)).shifted(bias).cast(self.dtype)
    }

    /// The weight, which has `sizes`, from this wide tensor and a narrow one.
    pub(crate) fn conv_weight(&self, narrow: &Self, options: &ConvOptions, sizes: &[usize]) -> Self {
        let geometry = Geometry { options, wide: self.sizes(), weight: sizes, narrow: narrow.sizes() };
        let (x, narrow) = (self.wide(), narrow.wide());
        cpu::conv_weight(geometry, &x, &narrow)
            .unwrap_or_else(|| geometry.weight(&x, &narrow))
            .cast(self.dtype)
    }

    /// With a bias added to each channel.
    fn shifted(self, bias: Option<&Self>) -> Self {
        let Some(bias) = bias else { return self };
        let mut sizes = vec![1; self.rank() - 1];
        sizes[0] = bias.numel();
        self.binary(Binary::Add, &bias.wide().reshape(&sizes))
    }
}

impl Geometry<'_> {
    fn narrow(self, x: &Raw, weight: &Raw) -> Raw {
        let product = |taps: Range<usize>| self.filters(weight, &taps).matmul(&self.patches(x, &taps));
        let sizes = [&[self.narrow[1], self.narrow[0]], &self.narrow[2..]].concat();
        self.summed(product).reshape(&sizes).transpose(0, 1)
    }

    fn wide(self, narrow: &Raw, weight: &Raw) -> Raw {
        let (rows, [batch, channels]) = (self.by_group(narrow), [self.wide[0], self.wide[1]]);
        let spread = |taps: Range<usize>| {
            let patches = self.filters(weight, &taps).transpose(1, 2).matmul(&rows);
            let patches =
                patches.reshape(&[channels, taps.len(), batch, area(self.narrow)]).permute(&[2, 0, 1, 3]);
            let places = self.places(&taps).upload(narrow.device());
            patches.reshape(&[batch, channels, places.numel()]).select_add(2, &places, area(self.wide) + 1)
        };
        self.summed(spread).slice(2, 0, area(self.wide), 1).reshape(self.wide)
    }

    fn weight(self, x: &Raw, narrow: &Raw) -> Raw {
        let rows = self.by_group(narrow);
        let product = |taps: Range<usize>| {
            let sums = rows.matmul(&self.patches(x, &taps).transpose(1, 2));
            sums.reshape(&[self.weight[0], self.weight[1], taps.len()])
        };
        Raw::cat(&self.tap_ranges().map(product).collect::<Vec<_>>(), 2).reshape(self.weight)
    }

    /// The places in the kernel, so many at a time that their patches take little memory.
    fn tap_ranges(self) -> impl Iterator<Item = Range<usize>> {
        let (taps, each) = (area(self.weight), self.wide[0] * self.wide[1] * area(self.narrow));
        let step = ((1 << 22) / each).max(1);
        (0..taps).step_by(step).map(move |start| start..taps.min(start + step))
    }

    fn summed(self, term: impl Fn(Range<usize>) -> Raw) -> Raw {
        self.tap_ranges().map(term).reduce(|sum, term| sum.plus(&term)).expect("a kernel has a tap")
    }

    /// For each tap and each narrow position, the wide position under it. Padding is one past the last.
    fn places(self, taps: &Range<usize>) -> Raw {
        let ConvOptions { stride, padding, dilation, .. } = self.options;
        let place = |mut tap: usize, mut output: usize| {
            let (mut place, mut unit) = (0, 1);
            for axis in (0..stride.len()).rev() {
                let [size, kernel, count] =
                    [self.wide, self.weight, self.narrow].map(|sizes| sizes[axis + 2]);
                let padded = output % count * stride[axis] + tap % kernel * dilation[axis];
                place += unit * padded.checked_sub(padding[axis].0).filter(|&at| at < size)?;
                (tap, output, unit) = (tap / kernel, output / count, unit * size);
            }
            Some(place)
        };
        let places =
            taps.clone().flat_map(|tap| (0..area(self.narrow)).map(move |output| place(tap, output)));
        let places: Vec<i64> = places.map(|place| place.unwrap_or(area(self.wide)) as i64).collect();
        Raw::from_vec(places, &[taps.len() * area(self.narrow)])
    }

    /// `[groups, in / groups * taps, batch * positions]`.
    fn patches(self, x: &Raw, taps: &Range<usize>) -> Raw {
        let [batch, channels] = [self.wide[0], self.wide[1]];
        let parts =
            [x.reshape(&[batch, channels, area(self.wide)]), x.number(0.0).expand(&[batch, channels, 1])];
        let patches = Raw::cat(&parts, 2).select(2, &self.places(taps).upload(x.device()));
        let patches = patches.reshape(&[batch, channels * taps.len(), area(self.narrow)]);
        self.by_group(&patches)
    }

    /// `[groups, out / groups, in / groups * taps]`.
    fn filters(self, weight: &Raw, taps: &Range<usize>) -> Raw {
        let (groups, [outputs, inputs]) = (self.options.groups, [self.weight[0], self.weight[1]]);
        let part = weight.reshape(&[outputs, inputs, area(self.weight)]).slice(2, taps.start, taps.len(), 1);
        part.reshape(&[groups, outputs / groups, inputs * taps.len()])
    }

    /// `[batch, channels, ..]` as `[groups, channels / groups, batch * ..]`.
    fn by_group(self, x: &Raw) -> Raw {
        let (groups, channels) = (self.options.groups, x.sizes[1]);
        x.transpose(0, 1).reshape(&[groups, channels / groups, x.numel() / channels])
    }
}

/// The number of positions after the first two axes.
pub(super) fn area(sizes: &[usize]) -> usize {
    sizes[2..].iter().product()
}
