//! Interpolation, one axis at a time, as a weighted sum of selected elements.

use super::op::Definition;
use super::rule::{one_of, require, same_float};
use super::run::Call;
use super::{Graph, Tensor};
use crate::device::{DType, Device, Fused, Raw, Tap, Taps, cpu, room_for};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
}

/// Each mode, with the number of spatial axes that it is for.
const MODES: [(&str, (Method, Option<usize>)); 6] = [
    ("nearest", (Method::Nearest, None)),
    ("nearest-exact", (Method::NearestExact, None)),
    ("linear", (Method::Linear, Some(1))),
    ("bilinear", (Method::Linear, Some(2))),
    ("trilinear", (Method::Linear, Some(3))),
    ("bicubic", (Method::Cubic, Some(2))),
];

#[located]
impl Tensor {
    /// Resizes the axes after `[batch, channels]` to `size`, with the modes of [`Upsample`](crate::nn::Upsample).
    pub fn interpolate(&self, size: impl Into<Shape>, mode: &str, align_corners: bool) -> Result<Self> {
        self.resized("interpolate", &size.into(), &[], mode, align_corners)
    }

    /// `factors`, if there are any, place the elements instead of the ratios of the sizes.
    pub(crate) fn resized(
        &self,
        name: &'static str,
        sizes: &Shape,
        factors: &[f64],
        mode: &str,
        align_corners: bool,
    ) -> Result<Self> {
        let (shape, (method, spatial)) = (self.shape(), one_of(name, "mode", mode, &MODES)?);
        ensure!((3..=5).contains(&shape.ndims()) && sizes.ndims() + 2 == shape.ndims(), Shape, name =>
            "expects [batch, channels, ..] and a size for each of 1 to 3 further axes, but got {shape} and {sizes}");
        ensure!(spatial.is_none_or(|axes| axes == sizes.ndims()), Shape, name =>
            "expects {} axes in the mode {mode:?}, but its input is {shape}", spatial.unwrap_or(0) + 2);
        ensure!(spatial.is_some() || !align_corners, Value, name => "cannot align_corners in the mode {mode:?}");
        for &size in sizes.iter().chain(&shape[2..]) {
            require(
                Condition::at_least(size, 1),
                || err!(Shape, name => "cannot resize {shape} to {sizes}: each size must be at least 1"),
            )?;
        }
        let output = shape.spliced(2..shape.ndims(), sizes.iter().copied());
        let dtype = if spatial.is_some() { same_float(name, &[self])? } else { self.dtype() };
        if output.known().is_some() && !self.is_symbolic() {
            super::check_memory(&output, dtype).map_err(|error| error.context(name))?;
        }
        let op = Resize { method, align_corners, factors: factors.to_vec() };
        if dtype.is_float() {
            Self::run(name, op, &[self], (output, dtype))
        } else {
            op.formula(self, &output)
        }
    }

    fn resize_axis(
        &self,
        axis: isize,
        to: Dim,
        factor: Option<f64>,
        method: Method,
        align_corners: bool,
    ) -> Result<Self> {
        let (from, blends) = (self.dim(axis)?, matches!(method, Method::Linear | Method::Cubic));
        if from.is(to) && method != Method::Cubic {
            return Ok(self.clone());
        }
        if let Some(factor) = factor.filter(|factor| !blends && factor.fract() == 0.0) {
            return self.repeat_interleave(factor as usize, axis);
        }
        // Positions are rounded as PyTorch rounds them, since that decides which element is the nearest.
        let dtype = if blends { self.dtype() } else { DType::F32 };
        let (steps, one) = (self.new_arange(to)?.to_dtype(dtype)?, self.new_full([1], 1.0)?.to_dtype(dtype)?);
        let scale = match factor {
            _ if align_corners => (one * (from - 1))? / (to - 1).max(1),
            // An unknown size may turn out to be unchanged, and is then not resampled.
            Some(factor) if from.get_static().is_none() && method != Method::Cubic => {
                (&one * from)?.eq(to)?.where_cond(&one, (&one * factor.recip())?)
            }
            Some(factor) => one * factor.recip(),
            None => (one * from)? / to,
        }?;
        let position = match method {
            Method::NearestExact => (steps + 0.5)? * scale,
            Method::Linear | Method::Cubic if !align_corners => ((steps + 0.5)? * scale)? - 0.5,
            _ => steps * scale,
        }?;
        let position = if method == Method::Linear { position.clamp_min(0)? } else { position };
        let floor = position.floor()?;
        let element = |offset: i64| {
            let positions = (floor.to_dtype(DType::I64)? + offset)?.clamp(0, from - 1)?;
            Graph::surely_in_range(|| self.index_select(axis, &positions))
        };
        let fraction = (position - &floor)?;
        let fraction = (axis + 1..self.ndims().cast_signed()).try_fold(fraction, |x, _| x.unsqueeze(-1))?;
        match method {
            Method::Nearest | Method::NearestExact => element(0),
            Method::Linear => (element(0)? * (1.0 - &fraction)?)? + (element(1)? * fraction)?,
            Method::Cubic => {
                let term = |offset: i64| {
                    element(offset)? * cubic(&(&fraction - offset)?.abs()?, matches!(offset, 0 | 1))?
                };
                (0..=2).try_fold(term(-1)?, |sum, offset| sum + term(offset)?)
            }
        }
    }
}

/// The coefficients of Keys' cubic kernel with `a = -0.75`, at a distance that is at most 1 if `near`, and else from
/// 1 to 2.
fn keys(near: bool) -> [f64; 4] {
    if near { [1.25, -2.25, 0.0, 1.0] } else { [-0.75, 3.75, -6.0, 3.0] }
}

fn cubic(distance: &Tensor, near: bool) -> Result<Tensor> {
    let [first, rest @ ..] = keys(near);
    rest.iter().try_fold(distance.new_full([1], first)?, |sum, &coefficient| (sum * distance)? + coefficient)
}

/// Of floats, to the result's sizes on the axes after the first two.
#[derive(Clone, Debug)]
pub(crate) struct Resize {
    method: Method,
    align_corners: bool,
    factors: Vec<f64>,
}

impl Resize {
    fn blends(&self) -> bool {
        matches!(self.method, Method::Linear | Method::Cubic)
    }

    fn formula(&self, x: &Tensor, to: &Shape) -> Result<Tensor> {
        (2..to.ndims()).rev().try_fold(x.clone(), |x, axis| {
            let factor = self.factors.get(axis - 2).copied();
            x.resize_axis(axis.cast_signed(), to[axis], factor, self.method, self.align_corners)
        })
    }

    /// Where each element of an axis lies in the input, rounded at each step as in [`Tensor::resize_axis`].
    fn positions(&self, axis: usize, [from, to]: [usize; 2], is_double: bool) -> impl Iterator<Item = f64> {
        let round = move |it: f64| if is_double { it } else { f64::from(it as f32) };
        let factor = self.factors.get(axis - 2).copied();
        let scale = round(match factor {
            _ if self.align_corners => round((from - 1) as f64) / round((to - 1).max(1) as f64),
            Some(factor) => factor.recip(),
            None => round(from as f64) / round(to as f64),
        });
        let copies = factor.filter(|factor| !self.blends() && factor.fract() == 0.0);
        (0..to).map(move |at| {
            let centre = round(round(round(at as f64) + 0.5) * scale);
            match (self.method, copies) {
                (_, Some(copies)) => (at / copies as usize) as f64,
                (Method::NearestExact, _) => centre,
                (Method::Linear, _) if !self.align_corners => round(centre - 0.5).max(0.0),
                (Method::Cubic, _) if !self.align_corners => round(centre - 0.5),
                _ => round(round(at as f64) * scale),
            }
        })
    }

    fn taps(&self, positions: impl Iterator<Item = f64>, [from, to]: [usize; 2]) -> Taps {
        let offsets = if self.method == Method::Cubic { -1..3 } else { 0..2 };
        let mut taps = room_for(to * offsets.clone().count());
        for (to, position) in positions.enumerate() {
            let floor = position.floor();
            taps.extend(offsets.clone().map(|offset: i32| {
                let distance = (position - floor - f64::from(offset)).abs();
                let weight = match self.method {
                    Method::Cubic => {
                        keys(matches!(offset, 0 | 1)).iter().fold(0.0, |sum, it| sum * distance + it)
                    }
                    _ => 1.0 - distance,
                };
                Tap { to, from: ((floor + f64::from(offset)) as usize).min(from - 1), weight }
            }));
        }
        Taps::new(taps, to)
    }
}

impl Definition for Resize {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        match self.blends() {
            true => call.composite(&|x| self.formula(&x[0], &call.shape)),
            false => self.formula(&call.inputs[0].unmarked(), &call.shape),
        }
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        let (x, to) = (Some(&x[0]).filter(|_| call.device == Device::Cpu)?, call.sizes()?);
        let changed = (2..to.len()).map(|axis| (axis, [x.sizes()[axis], to[axis]]));
        let changed = changed.filter(|(_, [from, to])| from != to || self.method == Method::Cubic);
        if self.blends() {
            let taps = |(axis, sizes)| {
                (axis, self.taps(self.positions(axis, sizes, x.dtype() == DType::F64), sizes))
            };
            return cpu::interpolate(x, changed.map(taps).collect());
        }
        let table = |(axis, sizes @ [from, to]): (usize, [usize; 2])| {
            let mut table = room_for(to);
            table.extend(self.positions(axis, sizes, false).map(|it| (it as usize).min(from - 1) as i64));
            (axis, table)
        };
        cpu::pick(x, changed.map(table).collect())
    }

    fn is_piecewise_linear(&self) -> bool {
        true
    }
}
