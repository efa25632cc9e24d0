//! Turning pairs of features by their position.

use std::sync::Arc;

use super::Tensor;
use super::op::Definition;
use super::run::Call;
use crate::device::{Fused, Raw, cpu};
use crate::error::Result;

/// The inputs are `[.., time, width]`, and positions that are `[time]` or `[batch, 1, .., time]`.
#[derive(Clone, Debug)]
pub(crate) struct Rotary {
    /// Each pair's angle at position 1.
    pub(crate) frequencies: Arc<[f64]>,
    /// What the turned features are multiplied by.
    pub(crate) gain: f64,
    pub(crate) interleaved: bool,
}

impl Definition for Rotary {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|inputs| {
            let (x, half) = (&inputs[0], self.frequencies.len());
            let frequencies = Tensor::from_vec(self.frequencies.to_vec(), [half])?.like(x)?;
            let angles = (inputs[1].to_dtype(x.dtype())?.unsqueeze(-1)? * frequencies)?;
            let gained = |it: Tensor| if self.gain == 1.0 { Ok(it) } else { it * self.gain };
            let (cos, sin) = (gained(angles.cos()?)?, gained(angles.sin()?)?);

            let (second, step) = if self.interleaved { (1, 2) } else { (half, 1) };
            let [a, b] = [0, second].map(|start| x.sliced(x.ndims() - 1, start.into(), half.into(), step));
            let (a, b) = (a?, b?);
            let pair = [((&a * &cos)? - (&b * &sin)?)?, ((&b * &cos)? + (&a * &sin)?)?];
            let turned = if self.interleaved {
                Tensor::stack(&pair, -1)?.flatten(-2, -1)?
            } else {
                Tensor::cat(&pair, -1)?
            };
            match x.dim(-1)? - 2 * half {
                rest if rest.is(0) => Ok(turned),
                rest => Tensor::cat(&[turned, x.narrow(-1, 2 * half, rest)?], -1),
            }
        })
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        let turn = || cpu::rotary([x[0], x[1]], &self.frequencies, self.gain, self.interleaved);
        if call.links.needs_gradient(1) { None } else { turn() }
    }
}
