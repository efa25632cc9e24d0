//! Scores whose samples move between axes, or whose formula changes with the batch.

use layers_core::prelude::*;

use super::scores::{Loss, epoch, squares};
use crate::common::{assert_fails, assert_near};

#[test]
fn time_major_tokens_get_their_samples_back() -> Result<()> {
    let loss: Loss = |model, batch| {
        let tokens = squares(model, batch)?.repeat([1, 4])?.t()?.flatten(0, 1)?;
        tokens.exp()?.reshape([12.into(), batch.0.dim(0)?])?.sum(0)?.mean(..)
    };
    for size in [1, 4, 5, 12] {
        assert_near("a step", &epoch([24, size, 24], 1e-3, loss)?, &epoch([24, 24, 1], 1e-3, loss)?, 1e-9);
    }
    Ok(())
}

#[test]
fn sorting_ties_the_elements_of_a_batch_but_not_its_samples() -> Result<()> {
    let hardest: Loss = |model, batch| {
        let errors = squares(model, batch)?.flatten(0, 1)?;
        errors.index_select(0, &errors.argsort(0, true)?)?.narrow(0, 0, batch.0.dim(0)?)?.sum(..)
    };
    assert_fails(epoch([24, 4, 1], 1e-3, hardest), &["validation", "no formula"]);
    let ordered: Loss =
        |model, batch| squares(model, batch)?.index_select(0, &batch.1.argsort(0, true)?)?.mean(..);
    let routed: Loss = |model, batch| {
        let experts = batch.0.flatten(0, 1)?.gt(0)?.to_dtype(DType::I64)?;
        squares(model, batch)?.flatten(0, 1)?.index_select(0, &experts.argsort(0, true)?)?.mean(..)
    };
    for loss in [ordered, routed] {
        assert_near("a step", &epoch([24, 4, 6], 1e-3, loss)?, &epoch([24, 24, 1], 1e-3, loss)?, 1e-9);
    }
    Ok(())
}

#[test]
fn roots_of_other_formulas_are_not_averaged() {
    let loss: Loss = |model, batch| {
        let mean = squares(model, batch)?.mean(..)?;
        if batch.0.dim(0)? == 4 { (&mean + &mean)? } else { mean }.sqrt()
    };
    assert_fails(epoch([10, 4, 1], 1e-3, loss), &["validation", "differs between the batches"]);
}

#[test]
fn a_check_for_nan_is_no_branch() -> Result<()> {
    let loss: Loss = |model, batch| {
        let mean = squares(model, batch)?.mean(..)?;
        assert!(!mean.ne(&mean)?.item::<bool>()?);
        if batch.0.dim(0)? == 4 { (&mean + &mean)? * 0.5 } else { Ok(mean) }
    };
    assert_near("a step", &epoch([10, 4, 3], 1e-3, loss)?, &epoch([10, 10, 1], 1e-3, loss)?, 1e-9);
    Ok(())
}

#[test]
fn a_last_batch_of_one_has_the_formula_of_the_others() -> Result<()> {
    let loss: Loss = |model, batch| {
        formula!(squares(model, batch).mean(..).sqrt() + 0.1 * squares(model, batch).sum(..) / batch.0.dim(0))
    };
    assert_near("the scores", &epoch([17, 8, 1], 1e-15, loss)?, &epoch([17, 17, 1], 1e-15, loss)?, 1e-9);
    Ok(())
}

#[test]
fn a_batch_whose_loss_is_infinite_is_not_left_out_of_a_step() {
    let loss: Loss = |model, batch| squares(model, batch)?.sum(..)? / batch.0.gt(0.9)?.sum(..)?;
    assert_fails(epoch([16, 1, 16], 1e-3, loss), &["not finite", "`clamp_min(1)`"]);
}

#[test]
fn a_weight_from_the_batchs_counts_is_refused_at_any_size() {
    let balanced: Loss = |model, batch| {
        let kept = batch.0.gt(0)?.to_dtype(DType::F64)?;
        let weight = formula!(&kept * (1 - &kept).sum(..) / kept.sum(..) + (1 - &kept))?;
        (squares(model, batch)? * weight)?.mean(..)
    };
    [4, 32]
        .into_iter()
        .for_each(|size| assert_fails(epoch([64, size, 1], 1e-3, balanced), &["validation", "no formula"]));
}

#[test]
fn a_loop_over_time_may_end_with_its_longest_sequence() -> Result<()> {
    /// The sum of each step's mean, and the mean over the tokens.
    fn parts(model: &Linear, batch: &(Tensor, Tensor)) -> Result<[Tensor; 2]> {
        let [mut means, mut sum, mut count] = [0.0; 3].map(Tensor::scalar);
        for (step, errors) in squares(model, batch)?.unbind(1)?.iter().enumerate() {
            let kept = batch.0.select(1, 0)?.gt(step as f64 * 0.9 - 0.85)?.to_dtype(DType::F64)?;
            if kept.sum(..)?.item::<f64>()? == 0.0 {
                break;
            }
            let errors = (errors * &kept)?;
            (means, sum, count) =
                ((means + errors.mean(..)?)?, (sum + errors.sum(..)?)?, (count + kept.sum(..)?)?);
        }
        Ok([means, (sum / count)?])
    }
    for at in 0..2 {
        let loss = |model: &Linear, batch: &_| Ok(parts(model, batch)?[at].clone());
        assert_near("a step", &epoch([48, 4, 12], 1e-3, loss)?, &epoch([48, 48, 1], 1e-3, loss)?, 1e-9);
    }
    Ok(())
}
