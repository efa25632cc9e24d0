//! Pooling over the last two axes of `[batch, channels, height, width]`.

use super::burn::*;
use super::{Binary, Comparison, DType, Raw, fast};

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
        if !self.is_on_gpu() {
            return pool(self.clone());
        }
        // A GPU's kernel passes over NaN and the lowest float. So they are pooled as other values, and then put back.
        let number = |value| Self::full(&[], value, self.dtype(), self.device());
        let overwrite = |x: &Self, mask: &Self, value| {
            Self::with_backward(&[x], mask.choose(&number(value), &x.detach(), &x.sizes()), |gradient, _| {
                vec![Some(gradient)]
            })
        };
        let is_nan = self.compare(Comparison::NotEqual, self);
        let is_lowest = self.compare(Comparison::Equal, &number(f64::NEG_INFINITY));
        let low = if self.dtype() == DType::F16 { -65_472.0 } else { -3.38e38 };
        let y = pool(overwrite(&overwrite(self, &is_nan, f64::INFINITY), &is_lowest, low));
        let kind = pool(is_nan.cast(self.dtype()).binary(Binary::Sub, &is_lowest.cast(self.dtype())));
        let y = overwrite(&y, &kind.compare(Comparison::Greater, &number(0.0)), f64::NAN);
        overwrite(&y, &kind.compare(Comparison::Less, &number(0.0)), f64::NEG_INFINITY)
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
