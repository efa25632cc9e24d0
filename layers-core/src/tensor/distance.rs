//! Lengths of any order, distances and angles between vectors, and points between two others.

use super::axes::{Axes, resolve};
use super::elementwise::common_shape;
use super::rule::{same_float, unify};
use super::statistics::root;
use super::{Operand, Tensor, pointwise};
use crate::device::{DType, Device, Reduce};
use crate::error::{Result, ensure, err};

#[located]
impl Tensor {
    /// `sum(|x|^p)^(1/p)` over `axes`. A `p` of 0 counts the elements that are not 0, and an infinite one gives the
    /// largest or the smallest magnitude.
    pub fn vector_norm(&self, p: f64, axes: impl Axes) -> Result<Self> {
        self.norm_of_order(p, &resolve("vector_norm", &axes, &self.0.shape)?, false)
    }

    /// As [`vector_norm`](Self::vector_norm), keeping the axes with size 1.
    pub fn vector_norm_keepdim(&self, p: f64, axes: impl Axes) -> Result<Self> {
        self.norm_of_order(p, &resolve("vector_norm", &axes, &self.0.shape)?, true)
    }

    fn norm_of_order(&self, p: f64, axes: &[usize], keepdim: bool) -> Result<Self> {
        const NAME: &str = "vector_norm";
        ensure!(!p.is_nan(), Value, NAME => "needs a number for p, but got NaN");
        let fold = |op, x: Self| x.reduce(NAME, op, axes.to_vec(), keepdim);
        let listed = || Vec::from_iter(axes.iter().map(|axis| axis.cast_signed()));
        self.widened(NAME, |x| match p {
            0.0 => fold(Reduce::Sum, x.abs()?.ceil()?.masked_fill(&x.ne(0)?, 1)?),
            1.0 => fold(Reduce::Sum, x.abs()?),
            2.0 if keepdim => x.norm_keepdim(listed()),
            2.0 => x.norm(listed()),
            f64::INFINITY => fold(Reduce::Max, x.abs()?),
            f64::NEG_INFINITY => fold(Reduce::Min, x.abs()?),
            _ => {
                // What a power of 0 or of infinity is, without its slope.
                let power = |x: &Self, p: f64| {
                    pointwise!(NAME, [x, p, 0_f64.powf(p)] => |x, p, of_zero| {
                        let is_zero = x.eq(0)?;
                        is_zero.where_cond(of_zero, is_zero.where_cond(1, x.abs())?.pow(p))
                    })
                };
                power(&fold(Reduce::Sum, power(x, p)?)?, p.recip())
            }
        })
    }

    /// The distance of order `p` between each row of this `[.., n, width]` and each of `other`, `[.., m, width]`:
    /// `[.., n, m]`. The leading axes broadcast.
    pub fn cdist(&self, other: &Self, p: f64) -> Result<Self> {
        const NAME: &str = "cdist";
        let (dtype, (a, b)) = (same_float(NAME, &[self, other])?, (&self.0.shape, &other.0.shape));
        ensure!(p >= 0.0, Value, NAME => "needs a p of at least 0, but got {p}");
        let misfit = || err!(Shape, NAME => "expects [.., n, width] and [.., m, width], but got {a} and {b}");
        let ([first @ .., _, width], [second @ .., _, other_width]) = (&a[..], &b[..]) else {
            return Err(misfit());
        };
        unify(*width, *other_width, misfit)?;
        common_shape(NAME, &first.into(), &second.into())?;
        if p != 2.0 || dtype == DType::F64 || self.device() != Device::Cpu {
            return self.widened(NAME, |x| {
                (x.unsqueeze(-2)? - other.to_dtype(x.dtype())?.unsqueeze(-3))?.vector_norm(p, -1)
            });
        }
        // A product needs no room for all the differences. It cancels half of its digits, so it has twice as many.
        let (x, y) = (self.to_dtype(DType::F64)?, other.to_dtype(DType::F64)?.transpose(-2, -1)?);
        let inputs = [x.matmul(&y)?, x.square()?.sum_keepdim(-1)?, y.square()?.sum_keepdim(-2)?];
        pointwise!(NAME, [&inputs[0], &inputs[1], &inputs[2]] => |product, x, y| {
            let square = ((x + y)? - (product * 2)?)?;
            let square = square.masked_fill(&square.lt((x + y)? * (8.0 * f64::EPSILON))?, 0)?;
            // A point at infinity is infinitely far from any finite one.
            root(&square.masked_fill(&(x - y)?.abs()?.eq(f64::INFINITY)?, f64::INFINITY)?)
        })?
        .to_dtype(dtype)
    }

    /// The cosine of the angle between the vectors along `axis`, broadcast. Each length is taken to be at least `1e-8`.
    pub fn cosine_similarity(&self, other: &Self, axis: isize) -> Result<Self> {
        const NAME: &str = "cosine_similarity";
        same_float(NAME, &[self, other])?;
        let shape = common_shape(NAME, &self.0.shape, &other.0.shape)?;
        shape.axis(NAME, axis)?;
        self.widened(NAME, |x| {
            let (x, y) = (x.expand(&shape)?, other.to_dtype(x.dtype())?.expand(&shape)?);
            let lengths = (x.norm([axis])?.clamp_min(1e-8)? * y.norm([axis])?.clamp_min(1e-8))?;
            (x * y)?.sum(axis)? / lengths
        })
    }

    /// `self + weight * (end - self)`, broadcast, which is exactly `end` at a `weight` of 1.
    pub fn lerp(&self, end: &Self, weight: impl Operand) -> Result<Self> {
        let dtype = same_float("lerp", &[self, end])?;
        let weight = weight.value()?.to_tensor(dtype.for_sums())?;
        pointwise!("lerp", [self, end, weight] => |start, end, weight| {
            let is_near = weight.abs()?.lt(0.5)?;
            is_near.where_cond(start, end)? + (is_near.where_cond(weight, weight - 1)? * (end - start))?
        })
    }
}
