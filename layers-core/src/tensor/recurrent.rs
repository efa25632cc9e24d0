//! One recurrent layer as one operation.

use super::op::Definition;
use super::rule::{require, same_float, unify_all};
use super::run::Call;
use super::{Tensor, pointwise};
use crate::device::{Cell, Fused, Raw, cpu};
use crate::error::{Result, err};
use crate::shape::{Condition, Dim, Shape};

impl Tensor {
    /// Runs a layer over `[batch, time, features]`. See [`Recurrent`] for `weights`, of which each
    /// direction has two or four.
    ///
    /// The state is `[states, directions, batch, hidden]`. Gives `[batch, time, directions * hidden]` and the
    /// final state.
    pub(crate) fn recurrent(
        &self,
        name: &'static str,
        kind: Recurrent,
        initial: &Self,
        weights: &[Self],
    ) -> Result<(Self, Self)> {
        let ([batch, time, features], [states, directions, _, hidden]) = (self.dims()?, initial.dims()?);
        let (gates, each) = (hidden * kind.gates(), weights.len() / directions.size()?);
        let expected: [&[Dim]; 4] = [&[gates, features], &[gates, hidden], &[gates], &[gates]];
        for (weight, expected) in weights.chunks(each).flat_map(|direction| direction.iter().zip(expected)) {
            let misfit = || err!(Shape, name => "expects a weight of {}, but it is {}", Shape::from(expected), weight.shape());
            unify_all(&weight.shape(), expected, misfit)?;
        }
        require(
            Condition::at_least(time, 1),
            || err!(Shape, name => "needs at least one step, but its input is {}", self.shape()),
        )?;
        let inputs: Vec<&Self> = [self, initial].into_iter().chain(weights).collect();
        let dtype = same_float(name, &inputs)?;
        let result = (Shape::from([batch, time + states, directions * hidden]), dtype);
        let all = Self::run(name, kind, &inputs, result)?;
        let last =
            all.sliced(1, time, states, 1)?.reshaped(name, [batch, states, directions, hidden].into())?;
        Ok((all.sliced(1, 0.into(), time, 1)?, last.permute([1, 2, 0, 3])?))
    }
}

/// One layer, by the function from an input and a state to the next state. Gates are in PyTorch's order.
///
/// The inputs are `x` as `[batch, time, features]`, the state as `[states, directions, batch, hidden]`, and for each
/// direction `weight_ih`, `weight_hh`, and perhaps `bias_ih` and `bias_hh`. The output is
/// `[batch, time + states, directions * hidden]`: that of each step, then the final state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Recurrent {
    Tanh,
    Relu,
    /// Reset, update, new. The reset gate applies after the hidden state's projection.
    Gru,
    /// Input, forget, cell, output.
    Lstm,
}

impl Recurrent {
    fn cell(self) -> Cell {
        match self {
            Self::Tanh => Cell::Tanh,
            Self::Relu => Cell::Relu,
            Self::Gru => Cell::Gru,
            Self::Lstm => Cell::Lstm,
        }
    }

    pub(crate) fn gates(self) -> usize {
        self.cell().gates()
    }

    /// The number of tensors in the state, of which the first is the output.
    pub(crate) fn states(self) -> usize {
        self.cell().states()
    }

    /// `input` and `hidden` are the projections of the step's input and of `state[0]`.
    pub(crate) fn step(self, input: &Tensor, hidden: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        const NAME: &str = "a recurrent step";
        Ok(match self {
            Self::Tanh => vec![(input + hidden)?.tanh()?],
            Self::Relu => vec![(input + hidden)?.relu()?],
            Self::Gru => {
                let (x, h) = (input.chunk_array::<3>(-1)?, hidden.chunk_array::<3>(-1)?);
                let new = pointwise!(NAME, [&x[0], &h[0], &x[2], &h[2]] => |a, b, x, h| (x + ((a + b)?.sigmoid()? * h)?)?.tanh())?;
                vec![
                    pointwise!(NAME, [&x[1], &h[1], new, &state[0]] => |a, b, new, old| new + ((a + b)?.sigmoid()? * (old - new))?)?,
                ]
            }
            Self::Lstm => {
                let [admit, forget, new, show] = (input + hidden)?.chunk_array(-1)?;
                let cell = pointwise!(NAME, [admit, forget, new, &state[1]] => |admit, forget, new, old| {
                    (forget.sigmoid()? * old)? + (admit.sigmoid()? * new.tanh())?
                })?;
                vec![pointwise!(NAME, [show, &cell] => |show, cell| show.sigmoid()? * cell.tanh())?, cell]
            }
        })
    }

    /// One direction, from the state `[states, batch, hidden]`, as `[time + states, batch, hidden]`.
    fn sweep(self, x: &Tensor, initial: &Tensor, weights: &[Tensor], reverse: bool) -> Result<Tensor> {
        let mut rows = x.transpose(0, 1)?.linear(&weights[0], weights.get(2))?.unbind(0)?;
        let (mut state, time) = (initial.unbind(0)?, rows.len());
        for at in (0..time).map(|step| if reverse { time - 1 - step } else { step }) {
            state = self.step(&rows[at], &state[0].linear(&weights[1], weights.get(3))?, &state)?;
            rows[at] = state[0].clone();
        }
        rows.extend(state);
        Tensor::stack(&rows, 0)
    }
}

impl Definition for Recurrent {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| {
            let states = x[1].unbind(1)?;
            let directions = states.iter().zip(x[2..].chunks(x[2..].len() / states.len())).enumerate();
            let sweeps = directions.map(|(at, (state, weights))| self.sweep(&x[0], state, weights, at == 1));
            Tensor::cat(&sweeps.collect::<Result<Vec<_>>>()?, 2)?.transpose(0, 1)
        })
    }

    fn kernel(&self, inputs: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        cpu::recurrent(self.cell(), inputs, &|input| call.links.needs_gradient(input))
    }
}
