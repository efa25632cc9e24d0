//! Batch and instance normalisation, which can keep running statistics.

use super::group_norm::scale_and_shift;
use super::options::tensor_of;
use crate::error::{ensure, err};
use crate::module::Heritage;
use crate::tensor::advice;
use crate::tensor::{Scope, is_repeating, replayed, require};
use crate::{Buffer, Cell, Condition, Forward, Init, LazySize, Mode, Param, Result, Tensor};

/// `$default` is that of both `affine` and `track_running_stats`, and tells whether the batch axis is required.
macro_rules! norms {
    ($doc:tt $default:literal $compute:ident: $($name:ident $axes:expr, $input:literal;)*) => {$(
        #[doc = concat!("Normalises each channel of ", $input, ".")]
        ///
        #[doc = $doc]
        #[derive(Cell)]
        pub struct $name {
            num_features: LazySize,
            eps: f64,
            momentum: Option<f64>,
            affine: bool,
            track_running_stats: bool,
            weight: Option<Param>,
            bias: Option<Param>,
            running_mean: Option<Buffer>,
            running_var: Option<Buffer>,
            num_batches_tracked: Option<Buffer>,
            mode: Mode,
        }

        impl $name {
            /// A layer for `num_features` channels.
            pub fn new(num_features: usize) -> Self {
                Self::sized(num_features.into())
            }

            /// As [`new`](Self::new), with the channels left to [`build`](Forward::build).
            #[doc(alias("LazyBatchNorm", "LazyInstanceNorm"))]
            pub fn lazy() -> Self {
                Self::sized(LazySize::unknown())
            }

            fn sized(num_features: LazySize) -> Self {
                let bare = Self {
                    num_features,
                    eps: 1e-5,
                    momentum: Some(0.1),
                    affine: false,
                    track_running_stats: false,
                    weight: None,
                    bias: None,
                    running_mean: None,
                    running_var: None,
                    num_batches_tracked: None,
                    mode: Mode::default(),
                };
                bare.affine($default).track_running_stats($default)
            }

            /// What is added to the variance: `1e-5` by default.
            #[must_use]
            pub fn eps(self, eps: f64) -> Self {
                Self { eps, ..self }
            }

            /// A batch's share in the running statistics: `0.1` by default. With `None` all batches count equally.
            #[must_use]
            pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
                Self { momentum: momentum.into(), ..self }
            }

            #[doc = concat!("Whether to learn `weight` and `bias`, which start at 1 and 0: `", $default, "` by default.")]
            #[must_use]
            pub fn affine(self, affine: bool) -> Self {
                let heritage = Heritage::of(&self);
                let [weight, bias] = scale_and_shift([self.weight, self.bias], &self.num_features, affine);
                heritage.passed_to(Self { affine, weight, bias, ..self })
            }

            #[doc = concat!("Whether to keep running statistics for evaluation: `", $default, "` by default.")]
            #[must_use]
            pub fn track_running_stats(self, track: bool) -> Self {
                if track == self.track_running_stats {
                    return self;
                }
                let heritage = Heritage::of(&self);
                let [running_mean, running_var] =
                    [Init::zeros(), Init::ones()].map(|init| track.then(|| Buffer::lazy([&self.num_features], move |shape| (shape, init))));
                let num_batches_tracked = track.then(Buffer::counter);
                heritage.passed_to(Self { track_running_stats: track, running_mean, running_var, num_batches_tracked, ..self })
            }

            /// The number of channels.
            pub fn num_features(&self) -> usize {
                self.num_features.or_zero()
            }

            /// The buffer `running_mean`, if the layer keeps one.
            pub fn running_mean(&self) -> Option<&Buffer> {
                self.running_mean.as_ref()
            }

            /// The buffer `running_var`, if the layer keeps one.
            pub fn running_var(&self) -> Option<&Buffer> {
                self.running_var.as_ref()
            }

            weight_accessors!(weight?, bias?);
        }

        #[located]
        impl Forward for $name {
            /// # Shapes
            #[doc = concat!($input, ", unchanged.")]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                ensure!($axes.contains(&x.ndims()), Shape, stringify!($compute) =>
                    "expects {}, but its input is {}", $input.replace('`', ""), x.shape());
                ensure!(self.momentum.is_none_or(|it| (0.0..=1.0).contains(&it)), Value, stringify!($compute) =>
                    "needs a momentum from 0 to 1");
                let norm = Norm {
                    channels: self.num_features.found_in(x, if $default { 1 } else { 1 - *$axes.end() })?,
                    affine: [tensor_of(&self.weight)?, tensor_of(&self.bias)?],
                    running: self.running_mean.as_ref().zip(self.running_var.as_ref()).map(<[_; 2]>::from),
                    count: self.num_batches_tracked.as_ref(),
                    momentum: self.momentum,
                    eps: self.eps,
                    mode: &self.mode,
                    most_axes: *$axes.end(),
                };
                norm.require_fresh_statistics(self.weight.as_ref())?;
                norm.$compute(x)
            }
        }

        signature! {
            [] $name, Self::sized(num_features: LazySize);
            eps, get_eps: f64;
            momentum, get_momentum: Option<f64>;
            affine, get_affine: bool;
            track_running_stats, get_track_running_stats: bool;
        }
    )*};
}

norms! {
    "The output is `(x - mean) / sqrt(var + eps) * weight + bias`. Training uses the statistics of the whole \
     batch and blends them into `running_mean` and `running_var`. Evaluation uses those, and so does a frozen layer."
    true batch_norm:
    BatchNorm1d 2..=3, "`[batch, channels]` or `[batch, channels, length]`";
    BatchNorm2d 4..=4, "`[batch, channels, height, width]`";
    BatchNorm3d 5..=5, "`[batch, channels, depth, height, width]`";
}

norms! {
    "The output is `(x - mean) / sqrt(var + eps)`, with the statistics of each sample apart. With `track_running_stats`, \
     evaluation uses the running ones, and so does a frozen layer."
    false instance_norm:
    InstanceNorm1d 2..=3, "`[batch, channels, length]`, with or without the batch";
    InstanceNorm2d 3..=4, "`[batch, channels, height, width]`, with or without the batch";
    InstanceNorm3d 4..=5, "`[batch, channels, depth, height, width]`, with or without the batch";
}

/// A layer of any number of axes, for one call.
struct Norm<'a> {
    channels: usize,
    affine: [Option<Tensor>; 2],
    /// The mean and the variance.
    running: Option<[&'a Buffer; 2]>,
    count: Option<&'a Buffer>,
    momentum: Option<f64>,
    eps: f64,
    mode: &'a Mode,
    most_axes: usize,
}

impl Norm<'_> {
    fn batch_norm(&self, x: &Tensor) -> Result<Tensor> {
        let or = |given: &Option<Tensor>, value| {
            given.clone().map_or_else(|| x.new_full([self.channels], value), Ok)
        };
        let (weight, bias) = (or(&self.affine[0], 1.0)?, or(&self.affine[1], 0.0)?);
        if let Some([mean, variance]) = self.fixed_statistics() {
            return x.batch_norm([&weight, &bias, &mean.tensor()?, &variance.tensor()?], self.eps);
        }
        let (output, statistics) = x.batch_norm_train(&weight, &bias, self.eps)?;
        if let Some(counter) = self.count.filter(|_| !output.is_symbolic()) {
            // Within the counter's update, so that threads blend in the order in which they were counted.
            counter.update_with(|count| {
                let count = (count + 1)?;
                let share = self.momentum.map_or_else(|| count.item::<f64>().map(f64::recip), Ok)?;
                statistics.into_iter().try_for_each(|statistics| self.blend(statistics, share))?;
                Ok(count)
            })?;
        }
        Ok(output)
    }

    fn instance_norm(&self, x: &Tensor) -> Result<Tensor> {
        const NAME: &str = "instance_norm";
        let (shape, channels, axis) = (x.shape(), self.channels, usize::from(x.ndims() == self.most_axes));
        let misfit = || {
            err!(Shape, NAME => "expects {channels} channels on axis {axis}, but its input is {shape}")
                .advising(advice::for_channels(&shape, axis, channels.into()))
        };
        require(Condition::equal(shape[axis], channels), misfit)?;
        x.batched(axis, |x| {
            if self.fixed_statistics().is_some() {
                return self.batch_norm(x);
            }
            let rows = x.flatten(2, -1)?;
            let misfit = || err!(Shape, NAME => "needs more than one value for each channel of a sample, but its input is {shape}");
            require(Condition::at_least(rows.dim(2)?, 2), misfit)?;
            let output = x.group_norm(NAME, channels.max(1), self.affine.each_ref().map(Option::as_ref), self.eps)?;
            // As in PyTorch, no batches are counted, so there is nothing to blend without a momentum.
            if let (Some(_), Some(share)) = (self.running, self.momentum)
                && !output.is_symbolic()
                && output.numel() != 0
            {
                let rows = rows.detach();
                self.blend([rows.mean([0, 2])?, rows.var(2, 1)?.mean(0)?], share)?;
            }
            Ok(output)
        })
    }

    /// PyTorch would run a critic that is frozen for each step of its generator on each batch's statistics.
    fn require_fresh_statistics(&self, weight: Option<&Param>) -> Result<()> {
        let Some([mean, _]) = self.running else { return Ok(()) };
        let is_counted = self.mode.state().is_training() && !Scope::is_symbolic() && !is_repeating();
        let is_frozen = mean.is_frozen();
        let alternates = is_counted && mean.slot().history().spell.alternates(is_frozen);
        if !is_frozen {
            return Ok(());
        }
        ensure!(
            !alternates,
            Value,
            "it is frozen and unfrozen from step to step, and uses its running statistics while it is frozen, unlike \
             PyTorch's; leave it unfrozen, as a step changes only the model that it is given, or `eval()` it too if those are meant"
        );
        let other_mend = "as `Ema` does, construct it with `track_running_stats(false)`, or `eval()` it if those are meant";
        // Asking `is_training` would fail the call of a model that has not been given a mode.
        match self.mode.state().is_training() {
            true => mean.require_kept_up_with(weight.map(Param::slot), "its running statistics", other_mend),
            false => Ok(()),
        }
    }

    fn fixed_statistics(&self) -> Option<[&Buffer; 2]> {
        self.running.filter(|[mean, _]| replayed(|| mean.is_frozen()) || !self.mode.is_training())
    }

    fn blend(&self, statistics: [Tensor; 2], share: f64) -> Result<()> {
        let mut pairs = self.running.into_iter().flatten().zip(statistics);
        pairs.try_for_each(|(buffer, new)| buffer.update_with(|old| (old * (1.0 - share))? + (new * share)?))
    }
}
