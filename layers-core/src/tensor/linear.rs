//! Matrix products.

use super::op::Definition;
use super::rule::{broadcast, same_float, unify, unify_all};
use super::run::Call;
use super::tape::Rule;
use super::{Tensor, advice};
use crate::device::DType;
use crate::error::{Result, bail, ensure, err};

#[located]
impl Tensor {
    /// The matrix product over the last two axes, with the others broadcast. A tensor of one axis is a
    /// row on the left and a column on the right.
    #[doc(alias("mm", "bmm"))]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        const NAME: &str = "matmul";
        let (left, right, dtype) = (self.shape(), other.shape(), self.dtype());
        let misfit = |why: &str| err!(Shape, NAME => "cannot multiply {left} by {right}: {why}");
        ensure!(dtype == other.dtype() && (dtype.is_float() || dtype == DType::I64), DType, NAME =>
            "expects floats or i64 of one type, but got {dtype} and {}; convert with `to_dtype`", other.dtype());
        if left.is_empty() || right.is_empty() {
            return Err(misfit("each needs an axis"));
        }
        let inner = right[right.ndims().saturating_sub(2)];
        unify(left[left.ndims() - 1], inner, || {
            let is_transposed = right.ndims() > 1 && right[right.ndims() - 1].is(left[left.ndims() - 1]);
            misfit("the columns of the first must match the rows of the second")
                .advising(is_transposed.then(|| "apply `transpose(-2, -1)` to the second".into()))
        })?;
        let ([left_batch @ .., rows, _], [right_batch @ .., _, columns]) = (&left[..], &right[..]) else {
            return match right.ndims() {
                1 => self.matmul(&other.unsqueeze(1)?)?.squeeze(-1),
                _ => self.unsqueeze(0)?.matmul(other)?.squeeze(-2),
            };
        };
        let batch = broadcast(left_batch, right_batch, || misfit("their leading axes do not broadcast"))?;
        let shape = batch.iter().chain([rows, columns]).copied().collect();
        Self::run(NAME, Matmul, &[self, other], (shape, dtype))
    }

    /// `self · weightᵀ + bias`, for `[.., in]`, a weight `[out, in]` and a bias `[out]`.
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        const NAME: &str = "linear";
        let shape = self.shape();
        let [outputs, features] = weight.shape()[..] else {
            bail!(Shape, NAME => "expects a weight of [out, in], but it is {}", weight.shape());
        };
        let misfit = || {
            err!(Shape, NAME => "expects {features} features on the last axis, but its input is {shape}")
                .advising(advice::for_features(&shape, features))
        };
        unify(*shape.last().ok_or_else(misfit)?, features, misfit)?;
        let inputs = self.with_weight_and_bias(NAME, weight, bias, outputs)?;
        if let Some(parts) = weight.low_rank() {
            return (self.linear(&parts.base, bias)? + parts.added_to_product(self)?)
                .map(Self::made_by_linear);
        }
        Self::run(NAME, Linear, &inputs, (shape.with(shape.ndims() - 1, outputs), self.dtype()))
    }

    /// The inputs of a weighted operation, checked to be floats of one type with a bias for each output.
    pub(super) fn with_weight_and_bias<'a>(
        &'a self,
        name: &'static str,
        weight: &'a Self,
        bias: Option<&'a Self>,
        outputs: crate::shape::Dim,
    ) -> Result<Vec<&'a Self>> {
        if let Some(shape) = bias.map(Self::shape) {
            unify_all(
                &shape,
                &[outputs],
                || err!(Shape, name => "expects a bias of [{outputs}], but it is {shape}"),
            )?;
        }
        let inputs: Vec<&Self> = [self, weight].into_iter().chain(bias).collect();
        same_float(name, &inputs)?;
        Ok(inputs)
    }
}

/// Both inputs have at least two axes.
#[derive(Clone, Debug)]
pub(crate) struct Matmul;

impl Definition for Matmul {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        if call.inputs[0].numel().is(0) {
            return call.constant(0.0);
        }
        call.primitive(&|x, _| Ok(x[0].matmul(x[1])), &|x, _| match x[1].ndims() {
            // One matrix may be a weight, whose packed form is kept, and its gradient is one product.
            2 => vec![
                Rule::new([x[1]], |g, [b]| g.linear(b, None)),
                Rule::new([x[0]], |g, [a]| outer_products(a, g)),
            ],
            _ => vec![
                Rule::new([x[1]], |g, [b]| g.matmul(&b.transpose(-2, -1)?)),
                Rule::new([x[0]], |g, [a]| a.transpose(-2, -1)?.matmul(g)),
            ],
        })
    }
}

/// The inputs are `x`, the weight and perhaps a bias.
#[derive(Clone, Debug)]
pub(crate) struct Linear;

impl Definition for Linear {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        if call.inputs[1].numel().is(0) {
            return call.composite(&|x| x[2..].iter().try_fold(x[0].matmul(&x[1].t()?)?, |y, bias| y + bias));
        }
        let rules = |x: &[&Tensor], _: &Tensor| {
            let of_weight = Rule::new([x[0]], |g, [x]| outer_products(g, x));
            vec![Rule::new([x[1]], |g, [weight]| g.matmul(weight)), of_weight, Rule::Same]
        };
        // Finite differences need doubles, which the compact product would round.
        match call.compact(1).filter(|_| call.dtype != DType::F64) {
            Some(weight) => call.beside_compact(1, &|x| weight.linear(x[0], x.get(1).copied()), &rules),
            None => call.primitive(&|x, _| Ok(x[0].linear(x[1], x.get(2).copied())), &rules),
        }
    }

    fn reads_compact(&self) -> bool {
        true
    }
}

/// The sum of the outer products of the vectors along the last axes.
fn outer_products(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let rows = |x: &Tensor| match x.ndims() {
        1 => x.unsqueeze(0),
        2 => Ok(x.clone()),
        _ => x.flatten(0, -2),
    };
    rows(left)?.t()?.matmul(&rows(right)?)
}
