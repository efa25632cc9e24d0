//! The loss for sequences whose alignment with their labels is unknown.

use super::Reduction;
use crate::error::{bail, ensure, err};
use crate::tensor::op::Ctc;
use crate::tensor::{advice, require, unify_all};
use crate::{Condition, Result, Tensor};

const NAME: &str = "ctc_loss";

loss! {
    /// Connectionist temporal classification: minus the logarithm of the probability of all the steps' classes that give
    /// the targets once repeats are merged and blanks dropped. The mean first divides each loss by its target's length.
    #[doc(alias = "CTCLoss")]
    CtcLoss, ctc_loss(log_probabilities, targets, input_lengths, target_lengths),
    "`log_probabilities` is `[batch, time, classes]`, **with the batch first**. `targets` is `[batch, longest]`, or all \
     of them joined on one axis, and the lengths are `[batch]`. Those three hold `i64`.",
    options {
        /// The class that stands for no label: 0 by default.
        blank, get_blank: usize = 0;
        /// Whether a target that its input is too short for has a loss of 0, in place of infinity.
        zero_infinity, get_zero_infinity: bool = false;
    }
    weights {}
}

impl CtcLoss {
    fn loss(
        &self,
        log_p: &Tensor,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
    ) -> Result<Tensor> {
        let (shape, reduction) = (log_p.shape(), Reduction::named(NAME, &self.reduction)?);
        let [batch, time, classes] = shape[..] else {
            bail!(Shape, NAME => "expects [batch, time, classes], but its input is {shape}");
        };
        require(
            Condition::at_least(classes - 1, self.blank),
            || err!(Value, NAME => "needs a blank among its {classes} classes, but got {}", self.blank),
        )?;
        for lengths in [input_lengths, target_lengths] {
            lengths.expect_indices(NAME, "lengths")?;
            unify_all(&lengths.shape(), &[batch], || {
                err!(Shape, NAME => "expects a length for each sequence of {shape}, but they are {}", lengths.shape())
                    .advising(lengths.shape().is(&[time].into()).then(|| advice::BATCH_FIRST.into()))
            })?;
        }
        log_p.expect_scale(NAME, "input", crate::tensor::Scale::LogProbabilitiesAlong(2))?;
        input_lengths.expect_range(NAME, "input length", time + 1)?;
        let here = |it: &Tensor| it.to_device(log_p.device());
        let (input_lengths, target_lengths) = (here(input_lengths)?, here(target_lengths)?);
        let labels = self.labels(&here(targets)?, &target_lengths)?;
        labels.expect_range(NAME, "target", classes)?;

        // Each label has a state, and so has a blank before, between and after them.
        let blank = self.blank as f64;
        let states = labels.unsqueeze(2)?.pad([1, 0], blank)?.flatten(1, 2)?.pad([0, 1], blank)?;
        let skips = states.ne(states.shifted(1, 2, blank))?;
        let lengths = Tensor::stack(&[input_lengths, ((&target_lengths * 2)? + 1)?], 1)?;
        log_p.widened(NAME, |log_p| {
            let scores = log_p.gathered(2, &states.unsqueeze(1)?.expand([batch, time, states.dim(1)?])?)?;
            let losses = Ctc::of(&scores, &skips, &lengths)?;
            let losses = if self.zero_infinity { losses.masked_fill(&losses.isinf()?, 0)? } else { losses };
            reduction.apply(if reduction == Reduction::Mean {
                (losses / target_lengths.clamp_min(1))?
            } else {
                losses
            })
        })
    }

    /// `[batch, longest]`, with blanks beyond each one's length.
    fn labels(&self, targets: &Tensor, lengths: &Tensor) -> Result<Tensor> {
        targets.expect_indices(NAME, "targets")?;
        let (shape, lengths) = (targets.shape(), lengths.unsqueeze(1)?);
        let misfit = || err!(Shape, NAME => "expects targets of [{}, longest], or on one axis, but they are {shape}", lengths.numel());
        let room = *shape.last().ok_or_else(misfit)?;
        lengths.expect_range(NAME, "target length", room + 1)?;
        let known =
            |it: Result<Tensor>| it.and_then(|it| (!it.is_symbolic()).then(|| it.item::<i64>()).transpose());
        let longest = known(lengths.flatten(0, 1)?.pad([1, 0], 0.0)?.max(0))?.map_or(room, Into::into);
        let places = targets.new_arange(longest)?;
        let is_label = places.lt(&lengths)?;
        let labels = if shape.ndims() == 1 {
            let total = known(lengths.sum(..))?.map_or(room, Into::into);
            require(
                Condition::equal(total, room),
                || err!(Value, NAME => "got {room} joined targets, but their lengths add up to {total}"),
            )?;
            let positions = is_label.where_cond((lengths.cumsum(0)? - &lengths)? + places, 0)?;
            targets.index_select(0, &positions)?
        } else {
            unify_all(&shape, &[lengths.numel(), room], misfit)?;
            targets.narrow(1, 0, longest)?
        };
        let blanks = known(is_label.logical_and(&labels.eq(self.blank)?)?.sum(..))?;
        ensure!(blanks.is_none_or(|it| it == 0), Value, NAME =>
            "got the blank, {}, among its targets; number the labels around it, or choose another with `blank`", self.blank);
        is_label.where_cond(labels, self.blank)
    }
}
