//! Weights whose values are worked out only if an operation cannot do without them.
//!
//! A linear layer, a lookup and a slice of rows use the form as it is. Any other operation expands it, for as long as that
//! tensor lives, and a parameter gives a new tensor at each reading.

use std::sync::{Arc, OnceLock};

use super::tape::{Links, Rule};
use super::{Data, Tensor};
use crate::device::{Binary, Compact, DType, Device, Raw};
use crate::error::Result;

pub(super) struct Lazy {
    form: Form,
    expanded: OnceLock<Raw>,
}

#[allow(clippy::large_enum_variant, reason = "it is in an `Arc` already")]
enum Form {
    Compact(Compact),
    LowRank(LowRank),
}

/// `base + up · down * scale`, of matrices.
pub(crate) struct LowRank {
    pub(crate) base: Tensor,
    pub(crate) up: Tensor,
    pub(crate) down: Tensor,
    pub(crate) scale: f64,
}

impl Lazy {
    pub(super) fn expanded(&self, operation: &'static str) -> Result<&Raw> {
        if let Some(known) = self.expanded.get() {
            return Ok(known);
        }
        let raw = match &self.form {
            Form::Compact(compact) => Device::Cpu.guard(|| Ok(compact.expand()))?,
            Form::LowRank(LowRank { base, up, down, scale }) => {
                let (base, up, down) = (base.data(operation)?, up.data(operation)?, down.data(operation)?);
                base.device().guard(|| Ok(up.binary_scalar(Binary::Mul, *scale).matmul(down).plus(base)))?
            }
        };
        Ok(self.expanded.get_or_init(|| raw))
    }
}

impl Tensor {
    fn lazy(form: Form) -> Data {
        Data::Lazy(Arc::new(Lazy { form, expanded: OnceLock::new() }))
    }

    fn form(&self) -> Option<&Form> {
        if let Data::Lazy(lazy) = &self.0.data { Some(&lazy.form) } else { None }
    }

    pub(crate) fn from_compact(compact: Compact) -> Self {
        Self::new(compact.sizes().into(), compact.dtype(), Device::Cpu, Self::lazy(Form::Compact(compact)))
    }

    /// These values as `dtype`. If that is `f32` and they are a matrix of halves, they stay as they are in memory.
    pub(crate) fn kept_as(&self, dtype: DType) -> Result<Self> {
        let compact = Compact::of_halves(self.data("a weight")?).filter(|it| it.dtype() == dtype);
        compact.map_or_else(|| self.to_dtype(dtype), |it| Ok(Self::from_compact(it)))
    }

    pub(crate) fn compact(&self) -> Option<&Compact> {
        if let Form::Compact(compact) = self.form()? { Some(compact) } else { None }
    }

    pub(crate) fn is_quantized(&self) -> bool {
        self.compact().is_some_and(|it| it.quantization().is_some())
    }

    /// Itself, or the values that its blocks stand for.
    pub(crate) fn unquantized(&self) -> Result<Self> {
        if self.is_quantized() { self.raw("a weight").map(Self::from_raw) } else { Ok(self.clone()) }
    }

    pub(crate) fn low_rank(&self) -> Option<&LowRank> {
        if let Form::LowRank(parts) = self.form()? { Some(parts) } else { None }
    }
}

impl LowRank {
    /// The sum, with the shape of `base`, which may have more axes.
    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        let (Self { base, up, down, .. }, scale) = (&self, self.scale);
        if base.ndims() > 2 || [base, up, down].iter().any(|it| it.is_symbolic() || it.numel().is(0)) {
            return base + (up * scale)?.matmul(&down.flatten(1, -1)?)?.reshape(base.shape())?;
        }
        let (links, result) = (Links::of(&[base, up, down]), (base.shape(), base.dtype(), base.device()));
        let (up, down) = (up.clone(), down.clone());
        let sum = Tensor::new(result.0, result.1, result.2, Tensor::lazy(Form::LowRank(self)));
        Ok(links.by_rules(sum, &|_| {
            let of_up = Rule::new([&down], move |g, [down]| g.linear(down, None)? * scale);
            vec![Rule::Same, of_up, Rule::new([&up], move |g, [up]| (up * scale)?.t()?.matmul(g))]
        }))
    }

    /// What `up · down * scale` adds to a linear layer's result.
    pub(super) fn added_to_product(&self, x: &Tensor) -> Result<Tensor> {
        (x.linear(&self.down, None)? * self.scale)?.linear(&self.up, None)
    }

    /// What it adds to the rows at `indices`.
    pub(super) fn added_to_rows(&self, indices: &Tensor) -> Result<Tensor> {
        (self.up.index_select(0, indices)? * self.scale)?.matmul(&self.down)
    }
}
