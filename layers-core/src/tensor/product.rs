//! Running products. No gradient here divides, so all are right where a factor is 0.

use super::Tensor;
use super::op::Definition;
use super::run::Call;
use super::tape::Rule;
use crate::device::{DType, Raw};
use crate::error::Result;

#[located]
impl Tensor {
    /// The running product along `axis`. That of bytes or masks is an `i64`.
    pub fn cumprod(&self, axis: isize) -> Result<Self> {
        let x = if self.dtype().is_float() { self.clone() } else { self.to_dtype(DType::I64)? };
        Cumprod { axis: self.0.shape.axis("cumprod", axis)? }.of(&[&x])
    }

    /// For each element, the product of the others over `axes`.
    pub(super) fn products_of_others(&self, axes: &[usize]) -> Result<Self> {
        let (mut x, mut others) = (self.to_dtype(self.dtype().for_sums())?, None);
        for &axis in axes {
            let at = axis.cast_signed();
            let before = |x: &Self| x.shifted(axis, 1, 1.0)?.cumprod(at);
            let along = (before(&x)? * before(&x.flip(at)?)?.flip(at))?;
            others = Some(others.map_or_else(|| Ok(along.clone()), |others: Self| others * &along)?);
            x = x.prod_keepdim(at)?;
        }
        others.map_or_else(|| self.ones_like(), Ok)
    }

    /// Moves the elements `places` further along `axis`, and brings in `fill`.
    pub(crate) fn shifted(&self, axis: usize, places: usize, fill: f64) -> Result<Self> {
        let size = self.0.shape[axis];
        let gap = size.min(places);
        let parts =
            [self.new_full(self.0.shape.with(axis, gap), fill)?, self.sliced(axis, 0.into(), size - gap, 1)?];
        Self::cat(&parts, axis.cast_signed())?.reshaped("reshape", self.shape())
    }
}

/// The first input has the factors. With a second, each result is its term there plus its factor times the result
/// before. That is the gradient of both forms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cumprod {
    pub(crate) axis: usize,
}

impl Cumprod {
    fn of(self, inputs: &[&Tensor]) -> Result<Tensor> {
        Tensor::run("cumprod", self, inputs, (inputs[0].shape(), inputs[0].dtype()))
    }

    /// The same from element-wise operations, each round of which doubles the reach.
    pub(crate) fn by_doubling(self, inputs: &[Tensor]) -> Result<Tensor> {
        let (mut factors, mut terms) = (inputs[0].clone(), inputs.get(1).cloned());
        let longest = factors.0.shape[self.axis].get_static().unwrap_or(1 << 30);
        for reach in (0..usize::BITS).map(|round| 1 << round).take_while(|&reach| reach < longest) {
            terms = terms.map(|it| &it + (&factors * it.shifted(self.axis, reach, 0.0))?).transpose()?;
            factors = (&factors * factors.shifted(self.axis, reach, 1.0))?;
        }
        Ok(terms.unwrap_or(factors))
    }
}

impl Definition for Cumprod {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let (op, axis, at) = (*self, self.axis, self.axis.cast_signed());
        call.primitive(&|x, _| Raw::running_product(x, axis), &|x, y| {
            let of_terms = move |g: &Tensor, factors: &Tensor| {
                op.of(&[&factors.flip(at)?.shifted(axis, 1, 0.0)?, &g.flip(at)?])?.flip(at)
            };
            let start = if x.len() == 1 { 1.0 } else { 0.0 };
            let rules = [
                Rule::new([x[0], y], move |g, [factors, y]| {
                    of_terms(g, factors)? * y.shifted(axis, 1, start)
                }),
                Rule::new([x[0]], move |g, [factors]| of_terms(g, factors)),
            ];
            rules.into_iter().take(x.len()).collect()
        })
    }
}
