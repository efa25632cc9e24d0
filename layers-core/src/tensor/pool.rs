//! Pooling over the last one or two axes.

use super::Tensor;
use super::conv::Window;
use super::op::Definition;
use super::rule::{require, same_float};
use super::run::Call;
use crate::device::{DType, Device, Fused, PoolOptions, Pooling, Raw, cpu};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

impl Tensor {
    /// Pools the last `spatial` axes. With one, `options` describe a window of height 1. With a `divisor`,
    /// an average is the window's sum over that.
    pub(crate) fn pool(
        &self,
        spatial: usize,
        pooling: Pooling,
        options: PoolOptions,
        divisor: Option<usize>,
    ) -> Result<Self> {
        let name = if matches!(pooling, Pooling::Max) { "max_pool" } else { "avg_pool" };
        let dtype = same_float(name, &[self])?;
        let channel_axis = self.channel_axis(name, spatial)?;
        if !self.is_symbolic() {
            let terms = options.kernel[0].saturating_mul(options.kernel[1]);
            self.device().require_short_window(terms).map_err(|error| error.context(name))?;
        }
        let mut counts = [Dim::from(1); 2];
        for (i, count) in counts.iter_mut().enumerate().skip(2 - spatial) {
            *count = self.pooled_size(name, self.ndims() - 2 + i, options, i)?;
        }
        self.batched(channel_axis, |x| {
            let x = if spatial == 1 { x.unsqueeze(2)? } else { x.clone() };
            let result = (x.shape().spliced(2..4, counts), dtype);
            let y = match divisor {
                Some(divisor) => x.divided_sums(options, counts, divisor),
                None => Self::run(name, Pool { pooling, options }, &[&x], result),
            }?;
            if spatial == 1 { y.squeeze(2) } else { Ok(y) }
        })
    }

    fn pooled_size(&self, name: &'static str, axis: usize, options: PoolOptions, i: usize) -> Result<Dim> {
        let (size, padding) = (options.kernel[i], options.padding[i]);
        ensure!(padding <= size / 2, Value, name => "needs a padding of at most half its kernel_size {size}, but got {padding}");
        let window = Window {
            size: size.into(),
            stride: options.stride[i],
            padding: (padding, padding),
            dilation: options.dilation[i],
        };
        self.window_count(name, axis, &window, options.ceil_mode)
    }

    /// Each window's sum over `divisor`. The input is padded until every window is whole.
    fn divided_sums(&self, options: PoolOptions, counts: [Dim; 2], divisor: usize) -> Result<Self> {
        ensure!(divisor > 0, Value, "avg_pool" => "needs a divisor_override of at least 1");
        let PoolOptions { kernel, stride, padding, .. } = options;
        let sides = |i: usize| {
            [padding[i].into(), (counts[i] - 1) * stride[i] + kernel[i] - padding[i] - self.0.shape[2 + i]]
        };
        let whole = PoolOptions { padding: [0; 2], ceil_mode: false, ..options };
        let means = self.pad([sides(1), sides(0)].concat(), 0.0)?.pool(
            2,
            Pooling::Average { count_include_pad: true },
            whole,
            None,
        )?;
        means * (kernel[0] as f64 * kernel[1] as f64 / divisor as f64)
    }

    /// Pools the last axes to `output`: position `i` of `m` covers `floor(i * n / m)..ceil((i + 1) * n / m)`.
    pub(crate) fn adaptive_pool(&self, output: &[usize], largest: bool) -> Result<Self> {
        let name = if largest { "adaptive_max_pool" } else { "adaptive_avg_pool" };
        let (shape, first) = (self.shape(), self.channel_axis(name, output.len())? + 1);
        shape
            .spliced(first..shape.ndims(), Shape::from(output).iter().copied())
            .validate()
            .map_err(|error| error.context(name))?;
        for axis in first..shape.ndims() {
            require(
                Condition::at_least(shape[axis], 1),
                || err!(Shape, name => "has nothing to pool on axis {axis} of {shape}"),
            )?;
        }
        let dtype = same_float(name, &[self])?;
        if !largest && output.iter().all(|&size| size == 1) {
            return self.mean_keepdim((first.cast_signed()..).take(output.len()).collect::<Vec<_>>());
        }
        self.batched(first - 1, |x| {
            let (x, output) = match *output {
                [height, width] => (x.clone(), [height, width]),
                _ => (x.unsqueeze(2)?, [1, output[0]]),
            };
            let result = (x.shape().spliced(2..4, output.map(Dim::from)), dtype);
            let y = Self::run(name, AdaptivePool { output, largest }, &[&x], result)?;
            if first + 1 == shape.ndims() { y.squeeze(2) } else { Ok(y) }
        })
    }

    fn adapt(&self, axis: isize, count: usize, largest: bool) -> Result<Self> {
        let size = self.dim(axis)?;
        if count == 0 || size.is(count) {
            return self.narrow(axis, 0, count);
        }
        // On the CPU, since not every device has `f64`.
        let scaled =
            (self.new_arange(count)?.to_device(Device::Cpu)?.unsqueeze(1)?.to_dtype(DType::F64)? * size)?;
        let start = (&scaled / count)?.to_dtype(DType::I64)?.to_device(self.device())?;
        let last = ((scaled + (size - 1))? / count)?.to_dtype(DType::I64)?.to_device(self.device())?;
        // Every window is read as if it were the widest, with its last element repeated.
        let width = if (size / count * count).is(size) { size / count } else { size.div_ceil(count) + 1 };
        let positions = (&start + self.new_arange(width)?)?;
        let (axis, beyond) = (axis.unsigned_abs(), positions.gt(&last)?);
        self.fold_windows(axis, &positions.minimum(&last)?, &beyond, (!largest).then_some(&beyond))
    }

    /// Reduces the elements at each row of `positions` along `axis`, but for those that are `outside`. Gives their
    /// first maximum, or with `uncounted`, their sum over the number of the row's places that it leaves.
    fn fold_windows(
        &self,
        axis: usize,
        positions: &Self,
        outside: &Self,
        uncounted: Option<&Self>,
    ) -> Result<Self> {
        let aligned = |x: &Self| (axis + 1..self.ndims()).try_fold(x.clone(), |x, _| x.unsqueeze(-1));
        let (fill, within) =
            (if uncounted.is_some() { 0.0 } else { f64::NEG_INFINITY }, axis.cast_signed() + 1);
        let windows = self.picked(axis, positions)?.masked_fill(&aligned(outside)?, fill)?;
        match uncounted {
            Some(uncounted) => windows.sum(within)? / aligned(&uncounted.logical_not()?.sum(1)?)?,
            None => windows.gathered(axis + 1, &windows.argmax(within)?.unsqueeze(within)?)?.squeeze(within),
        }
    }
}

/// Over the last two axes of four.
#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub(crate) pooling: Pooling,
    pub(crate) options: PoolOptions,
}

impl Pool {
    /// Pools the first or the second spatial axis to `count`.
    fn along(&self, x: &Tensor, i: usize, count: Dim) -> Result<Tensor> {
        let (PoolOptions { kernel, stride, padding, dilation, .. }, size) = (self.options, x.0.shape[i + 2]);
        let starts = ((x.new_arange(count)?.unsqueeze(1)? * stride[i])? - padding[i])?;
        let positions = (starts + (x.new_arange(kernel[i])? * dilation[i])?)?;
        let inside = positions.clamp(0, size - 1)?;
        let outside = positions.ne(&inside)?;
        let uncounted = match self.pooling {
            Pooling::Max => None,
            Pooling::Average { count_include_pad: true } => Some(positions.ge(size + padding[i])?),
            Pooling::Average { count_include_pad: false } => Some(outside.clone()),
        };
        x.fold_windows(i + 2, &inside, &outside, uncounted.as_ref())
    }
}

impl Definition for Pool {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| self.along(&self.along(&x[0], 1, call.shape[3])?, 0, call.shape[2]))
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        let fused = cpu::pool(x[0], self.pooling, self.options, call.links.needs_gradient(0));
        #[cfg(gpu)]
        let fused = fused.or_else(|| crate::device::gpu::pool(x[0], self.pooling, self.options));
        fused
    }

    fn is_piecewise_linear(&self) -> bool {
        true
    }
}

/// Over the last two axes of four.
#[derive(Clone, Debug)]
pub(crate) struct AdaptivePool {
    output: [usize; 2],
    largest: bool,
}

impl Definition for AdaptivePool {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        // From the last axis, so that the first of equal elements in row-major order is the largest.
        call.composite(&|x| {
            x[0].adapt(3, self.output[1], self.largest)?.adapt(2, self.output[0], self.largest)
        })
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        cpu::adaptive_pool(x[0], self.output, self.largest, call.links.needs_gradient(0))
    }

    fn is_piecewise_linear(&self) -> bool {
        true
    }
}
