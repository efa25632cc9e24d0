//! The sum over all alignments that connectionist temporal classification takes.

use super::Tensor;
use super::op::Definition;
use super::run::Call;
use crate::device::{Fused, Raw, cpu};
use crate::error::Result;

/// Stands for the logarithm of 0, whose gradient would be NaN.
const NEVER: f64 = -1e30;

/// For each sequence, minus the logarithm of the total probability of the paths through a row of states.
///
/// The inputs are each state's log-probability at each step, `[batch, time, states]`; the mask of the states that can be
/// reached from the second before, `[batch, states]`; and how many steps and states are used, `[batch, 2]`.
#[derive(Clone, Debug)]
pub(crate) struct Ctc;

impl Ctc {
    pub(crate) fn of(scores: &Tensor, skips: &Tensor, lengths: &Tensor) -> Result<Tensor> {
        Tensor::run("ctc_loss", Self, &[scores, skips, lengths], ([scores.dim(0)?].into(), scores.dtype()))
    }
}

impl Definition for Ctc {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| {
            let (scores, skips, steps, used) = (&x[0], &x[1], x[2].narrow(1, 0, 1)?, x[2].narrow(1, 1, 1)?);
            let states = scores.new_arange(skips.dim(1)?)?;
            let mut reached = scores.new_full(skips.shape(), NEVER)?.masked_fill(&states.eq(0)?, 0)?;
            for (step, scores) in scores.clamp_min(NEVER)?.unbind(1)?.into_iter().enumerate() {
                let far = skips.where_cond(reached.shifted(1, 2, NEVER), NEVER)?;
                let sum =
                    Tensor::stack(&[&far, &reached.shifted(1, 1, NEVER)?, &reached], 0)?.logsumexp(0)?;
                reached = steps.gt(step)?.where_cond(sum + scores, &reached)?;
            }
            let is_end = states.lt(&used)?.logical_and(&states.ge(used - 2)?)?;
            let total = is_end.where_cond(reached, NEVER)?.logsumexp(1)?;
            total.lt(NEVER / 2.0)?.where_cond(f64::INFINITY, -&total)
        })
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        cpu::ctc(x, call.links.needs_gradient(0))
    }
}
