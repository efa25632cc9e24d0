//! Rotary position embedding.

use super::RotaryScaling;
use crate::error::{ensure, err};
use crate::module::field::Options;
use crate::nn::options::unless;
use crate::tensor::{op, require, same_float, unify_all};
use crate::{Cell, Condition, Dim, Forward, Result, Tensor};

const NAME: &str = "rotary_embedding";

/// Turns pair `i` of the first `dim` features by the angle `position * base^(-2i / dim)`, so that the
/// product of a query and a key depends on their distance. It has no weights.
///
/// The input is `[.., time, width]`, usually `[batch, heads, time, width]`, and keeps its shape.
///
/// | input | positions |
/// |---|---|
/// | `Tensor` | from 0 |
/// | `(Tensor, Dim)` | from that one, such as [`KvCache::position`](super::KvCache::position) |
/// | `(Tensor, Tensor)` | as given: `[time]`, or `[batch, time]` |
///
/// ```
/// # use layers_core::prelude::*;
/// let x = Tensor::from_vec(vec![1_f32, 0.0], [1, 2])?;
/// let turned = RotaryEmbedding::new(2).call(&(x, Dim::from(3)))?.to_vec::<f32>()?;
/// assert!((turned[0] - 3_f32.cos()).abs() < 1e-6 && (turned[1] - 3_f32.sin()).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Cell, Clone)]
#[cell(attrs(dim, base, interleaved), also = Self::other_options)]
pub struct RotaryEmbedding {
    dim: usize,
    base: f64,
    interleaved: bool,
    #[cell(arg, default)]
    scaling: Option<RotaryScaling>,
}

impl RotaryEmbedding {
    /// `dim` is even. Features after the first `dim` pass unchanged.
    pub fn new(dim: usize) -> Self {
        Self { dim, base: 10_000.0, interleaved: false, scaling: None }
    }

    /// The base of the wavelengths, which some call theta: 10,000 by default.
    #[must_use]
    pub fn base(self, base: f64) -> Self {
        Self { base, ..self }
    }

    /// Whether neighbours form a pair, as in GPT-J. By default feature `i` pairs with `i + dim / 2`, as in
    /// the Llama checkpoints of `transformers`.
    #[must_use]
    pub fn interleaved(self, interleaved: bool) -> Self {
        Self { interleaved, ..self }
    }

    /// Stretches the wavelengths, for a longer context than the model was first trained on.
    #[must_use]
    #[doc(alias = "rope_scaling")]
    pub fn scaling(self, scaling: impl Into<Option<RotaryScaling>>) -> Self {
        Self { scaling: scaling.into(), ..self }
    }

    fn other_options(&self) -> Options<'_> {
        vec![("scaling", unless(None, self.scaling))]
    }

    getters! {
        /// The number of features that are turned.
        dim: usize;
    }

    /// Checks the options and `x`, and gives its length.
    fn time(&self, x: &Tensor) -> Result<Dim> {
        ensure!(self.dim > 0 && self.dim.is_multiple_of(2), Value, NAME => "needs an even dim of at least 2");
        ensure!(self.base > 0.0 && self.base.is_finite(), Value, NAME => "needs a finite base above 0");
        ensure!(self.dim <= 1 << 20, Value, NAME => "turns at most 2^20 features");
        same_float(NAME, &[x])?;
        let misfit = || err!(Shape, NAME => "expects [.., time, width] with a width of at least {}, but its input is {}", self.dim, x.shape());
        let [.., time, width] = x.shape()[..] else { return Err(misfit()) };
        require(Condition::at_least(width, self.dim), misfit)?;
        Ok(time)
    }

    /// `positions` broadcast to the shape of `x` without its last axis.
    fn rotate(&self, x: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let ratio = self.base.powf(-2.0 / self.dim as f64);
        let plain = (0..).take(self.dim / 2).map(|pair| ratio.powi(pair));
        let (frequencies, gain) = match self.scaling {
            Some(scaling) => scaling.apply(plain, self.dim, self.base)?,
            None => (plain.collect(), 1.0),
        };
        Tensor::run(
            NAME,
            op::Rotary { frequencies, gain, interleaved: self.interleaved },
            &[x, positions],
            (x.shape(), x.dtype()),
        )
    }
}

#[located]
impl Forward for RotaryEmbedding {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(&(x.clone(), Dim::from(0)))
    }
}

#[located]
impl Forward<(Tensor, Dim)> for RotaryEmbedding {
    fn forward(&self, (x, start): &(Tensor, Dim)) -> Result<Tensor> {
        let time = self.time(x)?;
        require(Condition::at_least(*start, 0), || err!(Value, NAME => "cannot start at position {start}"))?;
        self.rotate(x, &x.positions(*start, time)?)
    }
}

#[located]
impl Forward<(Tensor, Tensor)> for RotaryEmbedding {
    fn forward(&self, (x, positions): &(Tensor, Tensor)) -> Result<Tensor> {
        let (time, given) = (self.time(x)?, positions.shape());
        let misfit = || err!(Shape, NAME => "expects positions of [time] or [batch, time] for {}, but they are {given}", x.shape());
        if given.ndims() != 2 || x.ndims() == 2 {
            unify_all(&given, &[time], misfit)?;
            return self.rotate(x, positions);
        }
        unify_all(&given, &[if given[0].is(1) { given[0] } else { x.dim(0)? }, time], misfit)?;
        self.rotate(x, &positions.reshape(given.spliced(1..1, vec![1.into(); x.ndims() - 3]))?)
    }
}

signature! {
    [] RotaryEmbedding, Self::new(dim: usize);
    base, get_base: f64;
    interleaved, get_interleaved: bool;
    scaling, get_scaling: Option<RotaryScaling>;
}
