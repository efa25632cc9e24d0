//! Convolution.

use std::sync::Arc;

use super::op::Definition;
use super::rule::{require, unify};
use super::run::Call;
use super::tape::Rule;
use super::{Fill, Tensor, advice, check_memory};
use crate::device::{ConvOptions, Raw, Reduce};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

impl Tensor {
    /// Convolves `[batch, in, ..]`, or `[in, ..]`, with a weight `[out, in / groups, ..kernel]`.
    pub(crate) fn conv(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        mut options: ConvOptions,
        fill: Fill,
    ) -> Result<Self> {
        const NAME: &str = "conv";
        let (channel_axis, outputs, windows) = self.convolution(NAME, weight, &options, false)?;
        let counts = windows
            .iter()
            .zip(channel_axis + 1..)
            .map(|(window, axis)| self.window_count(NAME, axis, window, false));
        let counts = counts.collect::<Result<Vec<_>>>()?;
        let mut x = self.clone();
        if fill != Fill::Constant(0.0) || options.padding.iter().any(|(before, after)| before != after) {
            x = x.padded(
                &options.padding.iter().rev().flat_map(|&sides| <[_; 2]>::from(sides)).collect(),
                fill,
            )?;
            options.padding.fill((0, 0));
        }
        x.batched(channel_axis, |x| {
            let inputs = x.with_weight_and_bias(NAME, weight, bias, outputs)?;
            let shape = [x.0.shape[0], outputs].into_iter().chain(counts).collect();
            Self::run(NAME, Conv(options.clone()), &inputs, (shape, x.dtype()))
        })
    }

    /// The transpose of [`conv`](Self::conv), with a weight `[in, out / groups, ..kernel]`.
    pub(crate) fn conv_transpose(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
        output_padding: &[usize],
    ) -> Result<Self> {
        const NAME: &str = "conv_transpose";
        let (channel_axis, outputs, windows) = self.convolution(NAME, weight, options, true)?;
        let (shape, mut sizes) = (self.shape(), Vec::new());
        for ((window, &extra), axis) in windows.iter().zip(output_padding).zip(channel_axis + 1..) {
            let Window { stride, padding: (before, after), dilation, .. } = *window;
            ensure!(extra < stride.max(dilation), Value, NAME => "needs an output_padding below its stride or its dilation, but got {extra}");
            let size = (shape[axis] - 1) * stride + window.extent() + extra - before - after;
            for size in [shape[axis], size] {
                require(
                    Condition::at_least(size, 1),
                    || err!(Shape, NAME => "leaves nothing of axis {axis} of its input {shape}, with padding {before}"),
                )?;
            }
            sizes.push(size);
        }
        self.batched(channel_axis, |x| {
            let inputs = x.with_weight_and_bias(NAME, weight, bias, outputs)?;
            if windows.iter().zip(output_padding).all(|(window, &extra)| extra < window.stride) {
                let op = ConvTranspose { options: options.clone(), output_padding: output_padding.into() };
                let shape = [x.0.shape[0], outputs].into_iter().chain(sizes).collect();
                return Self::run(NAME, op, &inputs, (shape, x.dtype()));
            }
            // Devices assume the case above. Otherwise the whole output is computed, and cut to size.
            let whole = ConvOptions { padding: vec![(0, 0); sizes.len()], ..options.clone() };
            let sides = options.padding.iter().zip(output_padding).rev();
            let sides: Shape = sides
                .flat_map(|(&(before, after), &extra)| [0 - Dim::from(before), extra - Dim::from(after)])
                .collect();
            let y = x.conv_transpose(weight, None, &whole, &vec![0; sizes.len()])?;
            let y = y.pad(sides.iter().map(|side| side.max(0)).collect::<Shape>(), 0.0)?;
            let y = y.pad(sides.iter().map(|side| side.min(0)).collect::<Shape>(), 0.0)?;
            bias.iter().try_fold(y, |y, bias| y + bias.per_channel(x.ndims())?)
        })
    }

    /// Checks a weight against this input. Gives the input's channel axis, the output's channels and the windows.
    fn convolution(
        &self,
        name: &'static str,
        weight: &Self,
        options: &ConvOptions,
        transposed: bool,
    ) -> Result<(usize, Dim, Vec<Window>)> {
        let ConvOptions { stride, padding, dilation, groups } = options;
        let (shape, filters, spatial) = (self.shape(), weight.shape(), stride.len());
        ensure!(filters.ndims() == spatial + 2, Shape, name => "expects a weight of {} axes, but it is {filters}", spatial + 2);
        ensure!(!filters[0].is(0) && !filters[1].is(0), Value, name => "needs at least 1 input and 1 output channel");
        ensure!(*groups > 0 && (filters[0] / *groups * *groups).is(filters[0]), Value, name =>
            "needs groups to divide the first axis of its weight {filters}, but groups is {groups}");
        let window = |i: usize| Window {
            size: filters[i + 2],
            stride: stride[i],
            padding: padding[i],
            dilation: dilation[i],
        };
        let windows: Vec<Window> = (0..spatial).map(window).collect();
        windows.iter().try_for_each(|window| window.validate(name))?;

        let (whole, grouped) = (filters[0], filters[1] * *groups);
        let (channels, outputs) = if transposed { (whole, grouped) } else { (grouped, whole) };
        let channel_axis = self.channel_axis(name, spatial)?;
        // A filter for each row keeps the samples apart.
        if channel_axis == 0 && !channels.is(*groups) {
            self.expect_one_sample(name, "channels")?;
        }
        let misfit = || {
            err!(Shape, name => "expects {channels} channels on axis {channel_axis}, but its input is {shape}")
                .advising(advice::for_channels(&shape, channel_axis, channels))
        };
        unify(shape[channel_axis], channels, misfit)?;
        Ok((channel_axis, outputs, windows))
    }

    /// Where the channels are, given the number of spatial axes: 1 in a batch, and 0 in a single sample.
    pub(crate) fn channel_axis(&self, name: &'static str, spatial: usize) -> Result<usize> {
        let axes = ["length", "height, width", "depth, height, width"][spatial - 1];
        self.ndims().checked_sub(spatial + 1).filter(|&axis| axis <= 1).ok_or_else(|| {
            err!(Shape, name => "expects [batch, channels, {axes}], with or without the batch, but its input is {}", self.shape())
        })
    }

    /// Runs an operation that needs a batch axis on a tensor that may have none.
    pub(crate) fn batched(
        &self,
        channel_axis: usize,
        run: impl FnOnce(&Self) -> Result<Self>,
    ) -> Result<Self> {
        if channel_axis == 1 { run(self) } else { run(&self.unsqueeze(0)?)?.squeeze(0) }
    }

    /// How many times `window` fits along `axis`.
    pub(super) fn window_count(
        &self,
        name: &'static str,
        axis: usize,
        window: &Window,
        ceil_mode: bool,
    ) -> Result<Dim> {
        let (shape, Window { stride, padding: (before, after), .. }) = (self.shape(), *window);
        window.validate(name)?;
        let extent = window.extent();
        let slack = shape[axis] + before + after - extent;
        let count = if ceil_mode {
            // The last window must start before the trailing padding.
            slack.div_ceil(stride).min((shape[axis] + before - 1) / stride) + 1
        } else {
            slack / stride + 1
        };
        let misfit = || err!(Shape, name => "cannot fit a window of {extent} on axis {axis}, with padding {before}, in its input {shape}");
        require(Condition::at_least(shape[axis], 1), misfit)?;
        require(Condition::at_least(count, 1), misfit)?;
        if !self.is_symbolic() {
            // Kernels walk the padding, so one that could not be stored would never be finished.
            check_memory(&shape.with(axis, shape[axis] + before + after), self.dtype())
                .map_err(|error| error.context(name))?;
        }
        Ok(count)
    }
}

/// The inputs are `x`, the weight and perhaps a bias. The padding is equal on both sides.
#[derive(Clone, Debug)]
pub(crate) struct Conv(pub(crate) ConvOptions);

/// The gradient of a [`Conv`]'s input. It has that one's inputs, and each output padding is less than its stride.
#[derive(Clone, Debug)]
pub(crate) struct ConvTranspose {
    pub(crate) options: ConvOptions,
    pub(crate) output_padding: Vec<usize>,
}

/// The gradient of a [`Conv`]'s weight. The inputs are that one's input and its output's gradient.
#[derive(Clone, Debug)]
pub(crate) struct ConvWeight(ConvOptions);

impl Definition for Conv {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let compute = |x: &[&Raw], sizes: &[usize]| {
            require_short_windows(x[1], self.0.groups)?;
            Ok(x[0].conv(x[1], x.get(2).copied(), &self.0, sizes))
        };
        call.primitive(&compute, &|x, _| {
            let form = Form::of(&self.0, x[0], x[1], &call.shape);
            vec![
                form.rule(x[1], |it, g, weight| it.wide(g, weight)),
                form.rule(x[0], |it, g, x| it.weight(x, g)),
                bias_rule(),
            ]
        })
    }
}

impl Definition for ConvTranspose {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let compute = |x: &[&Raw], sizes: &[usize]| {
            require_short_windows(x[1], self.options.groups)?;
            Ok(x[0].conv_transpose(x[1], x.get(2).copied(), &self.options, sizes))
        };
        call.primitive(&compute, &|x, y| {
            let form = Form::of(&self.options, y, x[1], &x[0].0.shape);
            vec![
                form.rule(x[1], |it, g, weight| it.narrow(g, weight)),
                form.rule(x[0], |it, g, x| it.weight(g, x)),
                bias_rule(),
            ]
        })
    }
}

impl Definition for ConvWeight {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, sizes| Ok(x[0].conv_weight(x[1], &self.0, sizes)), &|x, y| {
            let form = Form::of(&self.0, x[0], y, &x[1].0.shape);
            vec![
                form.rule(x[1], |it, g, narrow| it.wide(narrow, g)),
                form.rule(x[0], |it, g, wide| it.narrow(wide, g)),
            ]
        })
    }
}

/// The shapes of a convolution's wide input, its weight and its narrow output. Each follows from the other two by
/// one of the three operations, which are thus each other's derivatives.
struct Form {
    options: ConvOptions,
    wide: Shape,
    weight: Shape,
    narrow: Shape,
}

impl Form {
    fn of(options: &ConvOptions, wide: &Tensor, weight: &Tensor, narrow: &Shape) -> Arc<Self> {
        Arc::new(Self {
            options: options.clone(),
            wide: wide.shape(),
            weight: weight.shape(),
            narrow: narrow.clone(),
        })
    }

    fn rule(self: &Arc<Self>, saved: &Tensor, rule: fn(&Self, &Tensor, &Tensor) -> Result<Tensor>) -> Rule {
        let form = Arc::clone(self);
        Rule::new([saved], move |gradient, [saved]| rule(&form, gradient, saved))
    }

    fn narrow(&self, wide: &Tensor, weight: &Tensor) -> Result<Tensor> {
        Tensor::run("conv", Conv(self.options.clone()), &[wide, weight], (self.narrow.clone(), wide.dtype()))
    }

    fn wide(&self, narrow: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let ConvOptions { stride, padding, dilation, .. } = &self.options;
        let (mut shape, mut output_padding) = (self.wide.clone(), Vec::new());
        for (i, axis) in (2..self.wide.ndims()).enumerate() {
            let reach = (self.narrow[axis] - 1) * stride[i] + (self.weight[axis] - 1) * dilation[i];
            let unread = self.wide[axis] + 2 * padding[i].0 - reach - 1;
            // Where that depends on an unknown size, the most that it can be is computed, and cut to size.
            output_padding.push(unread.get_static().unwrap_or(stride[i] - 1));
            if unread.get_static().is_none() {
                shape = shape.with(axis, reach + stride[i] - 2 * padding[i].0);
            }
        }
        let op = ConvTranspose { options: self.options.clone(), output_padding };
        let whole = Tensor::run("conv_transpose", op, &[narrow, weight], (shape.clone(), narrow.dtype()))?;
        let mut longer = (2..shape.ndims()).filter(|&axis| !shape[axis].is(self.wide[axis]));
        longer.try_fold(whole, |x, axis| x.sliced(axis, 0.into(), self.wide[axis], 1))
    }

    fn weight(&self, wide: &Tensor, narrow: &Tensor) -> Result<Tensor> {
        Tensor::run(
            "conv_weight",
            ConvWeight(self.options.clone()),
            &[wide, narrow],
            (self.weight.clone(), wide.dtype()),
        )
    }
}

fn bias_rule() -> Rule {
    Rule::new([], |g, []| {
        g.reduced("sum", Reduce::Sum, (0..g.ndims()).filter(|&axis| axis != 1).collect(), false)
    })
}

/// A kernel's travel along one axis.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) size: Dim,
    pub(super) stride: usize,
    pub(super) padding: (usize, usize),
    pub(super) dilation: usize,
}

impl Window {
    /// Far beyond any use, and small enough that the kernels' products of these options cannot overflow.
    const LIMIT: usize = 1 << 24;

    /// The distance from the first element to the last, both included.
    pub(super) fn extent(&self) -> Dim {
        (self.size - 1) * self.dilation + 1
    }

    fn validate(&self, name: &'static str) -> Result<()> {
        let size =
            self.size.get_static().unwrap_or(if self.size.validate().is_ok() { 1 } else { usize::MAX });
        let padding = self.padding.0.max(self.padding.1);
        for (option, value, least) in [
            ("kernel_size", size, 1),
            ("stride", self.stride, 1),
            ("dilation", self.dilation, 1),
            ("padding", padding, 0),
        ] {
            ensure!((least..=Self::LIMIT).contains(&value), Value, name => "needs a {option} from {least} to {}, but got {value}", Self::LIMIT);
        }
        Ok(())
    }
}

/// A convolution sums over one of its weight's first two axes, and its input's gradient over the other.
fn require_short_windows(weight: &Raw, groups: usize) -> Result<()> {
    let sizes = weight.sizes();
    weight
        .device()
        .require_short_window((sizes[0] / groups).max(sizes[1]) * sizes[2..].iter().product::<usize>())
}
