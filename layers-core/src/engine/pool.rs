//! Pooling over the last two axes of `[batch, channels, height, width]`.

use super::burn::*;
use super::{Comparison, Device, Raw, fast};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PoolOptions {
    pub(crate) kernel: [usize; 2],
    pub(crate) stride: [usize; 2],
    pub(crate) padding: [usize; 2],
    pub(crate) dilation: [usize; 2],
    pub(crate) ceil_mode: bool,
}

impl Raw {
    pub(crate) fn max_pool(&self, options: PoolOptions) -> Self {
        if let Some(y) = fast::max_pool(self, options) {
            return y;
        }
        let PoolOptions { kernel, stride, padding, dilation, ceil_mode } = options;
        let pool =
            |x: Self| Self::from(B::max_pool2d(x.tensor, kernel, stride, padding, dilation, ceil_mode));
        if self.device() == Device::Cpu {
            return pool(self.clone());
        }
        // A GPU's kernel passes over NaN. So it is pooled as an infinity, and then put back.
        let overwrite = |x: &Self, mask: &Self, value| {
            let value = Self::full(&[], value, x.dtype(), x.device());
            Self::with_backward(&[x], mask.choose(&value, &x.detach(), &x.sizes()), |gradient, _| {
                vec![Some(gradient)]
            })
        };
        let is_nan = self.compare(Comparison::NotEqual, self);
        let has_nan = pool(is_nan.cast(self.dtype()));
        let has_nan = has_nan.compare(Comparison::Greater, &has_nan.full_like(0.0));
        overwrite(&pool(overwrite(self, &is_nan, f64::INFINITY)), &has_nan, f64::NAN)
    }

    /// Ignores the dilation.
    pub(crate) fn avg_pool(&self, options: PoolOptions, count_include_pad: bool) -> Self {
        if let Some(y) = fast::avg_pool(self, options, count_include_pad) {
            return y;
        }
        let PoolOptions { kernel, stride, padding, ceil_mode, .. } = options;
        B::avg_pool2d(self.burn(), kernel, stride, padding, count_include_pad, ceil_mode).into()
    }
}
