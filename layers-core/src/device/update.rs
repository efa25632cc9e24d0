//! Optimizer updates, which change a weight and its state.

use layers_kernels::adam::Adam;

use super::cpu::{self, Dense, Format};
use super::{Binary, Comparison, DType, Device, Raw, Unary};

/// The numbers of one step of Adam with decoupled weight decay.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AdamStep {
    pub(crate) lr: f64,
    pub(crate) betas: (f64, f64),
    pub(crate) eps: f64,
    pub(crate) weight_decay: f64,
    /// 1 at the first step.
    pub(crate) count: u64,
}

impl Raw {
    /// These halves as `f32`, with the value of `exact` wherever that rounds to them.
    pub(crate) fn refined_by(&self, exact: &Self) -> Self {
        if self.device() != Device::Cpu {
            return exact
                .cast(self.dtype)
                .compare(Comparison::Equal, self)
                .choose(exact, &self.cast(exact.dtype));
        }
        cpu::map([exact, self], &|program, [exact, half]| {
            let rounded = program.convert(exact, self.dtype.kind());
            let (is_current, wide) = (
                program.compare(Comparison::Equal, [rounded, half]),
                program.convert(half, DType::F32.kind()),
            );
            program.choose(is_current, [exact, wide])
        })
    }

    /// Updates this weight and the running means of its gradient and squared gradient.
    pub(crate) fn adam_update(
        &mut self,
        gradient: &Self,
        mean: &mut Self,
        square: &mut Self,
        step: AdamStep,
    ) {
        let AdamStep { lr, betas: (beta1, beta2), eps, weight_decay, count } = step;
        let correction = |beta: f64| 1.0 - beta.powf(count as f64);
        let (step_size, deviation_scale) = (lr / correction(beta1), correction(beta2).sqrt().recip());
        let shrink = 1.0 - lr * weight_decay;
        if self.device() == Device::Cpu && matches!(self.dtype, DType::F32 | DType::F64) && self.numel() > 0 {
            let adam = Adam { rates: [1.0 - beta1, 1.0 - beta2], step_size, deviation_scale, eps, shrink };
            let (format, slopes) = (&Format::row_major(gradient.sizes()), Dense::row_major(gradient.clone()));
            let state = [self, mean, square].map(|it| it.bytes_in(format));
            return adam.update(gradient.dtype.kind(), slopes.bytes(), state);
        }
        let scaled = |x: &Self, factor| x.binary_scalar(Binary::Mul, factor);
        let blend =
            |old: &Self, new: &Self, beta| scaled(old, beta).binary(Binary::Add, &scaled(new, 1.0 - beta));
        *mean = blend(mean, gradient, beta1);
        *square = blend(square, &gradient.binary(Binary::Mul, gradient), beta2);
        let spread = scaled(&square.unary(Unary::Sqrt), deviation_scale).binary_scalar(Binary::Add, eps);
        *self =
            scaled(self, shrink).binary(Binary::Sub, &scaled(&mean.binary(Binary::Div, &spread), step_size));
    }
}
