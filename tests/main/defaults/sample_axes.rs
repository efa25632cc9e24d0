//! Scores whose samples move between axes, or whose formula changes with the batch.

use layers_core::data::from_tensors;
use layers_core::prelude::*;

use super::scores::{Loss, epoch, labels, model, squares, total};
use crate::common::{assert_fails, assert_near};
use crate::optim::weights;
use crate::train::Batch;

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
fn sorting_by_values_ties_a_batch_and_by_whole_numbers_does_not() -> Result<()> {
    let hardest: Loss = |model, batch| {
        let errors = squares(model, batch)?.flatten(0, 1)?;
        errors.index_select(0, &errors.argsort(0, true)?)?.narrow(0, 0, batch.0.dim(0)?)?.sum(..)
    };
    let sliced: Loss = |model, (x, _)| mse_loss(&model.call(x)?.sort(0, false)?.0, &x.sort(0, false)?.0);
    for loss in [hardest, sliced] {
        assert_fails(epoch([24, 4, 1], 1e-3, loss), &["validation", "no formula"]);
    }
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

#[test]
fn a_batch_of_one_tells_its_sample_from_its_tokens() -> Result<()> {
    fn each(model: &Linear, batch: &Batch, score: fn(Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
        squares(model, batch)?.unbind(0)?.into_iter().map(score).collect()
    }
    fn of_large(errors: Tensor) -> Result<Tensor> {
        let kept = errors.gt(0.1)?.to_dtype(DType::F64)?;
        (errors * &kept)?.sum(..)? / (kept.sum(..)? + 1)?
    }
    let losses: [Loss; 5] = [
        |model, batch| squares(model, batch)?.flatten(0, -1)?.reshape(batch.0.shape())?.sum(1)?.mean(..),
        |model, batch| Tensor::stack(&each(model, batch, |it| it.sum(..))?, 0)?.mean(..),
        |model, batch| Tensor::stack(&each(model, batch, of_large)?, 0)?.mean(..),
        |model, batch| total(each(model, batch, of_large)?)? / batch.0.dim(0)?,
        |model, batch| total(each(model, batch, |it| it.sum(..))?)? / batch.0.abs()?.sum(..)?,
    ];
    for (loss, size) in losses.into_iter().flat_map(|it| [(it, 1), (it, 5)]) {
        assert_near("a step", &epoch([16, size, 16], 0.01, loss)?, &epoch([16, 16, 1], 0.01, loss)?, 1e-9);
    }
    Ok(())
}

#[test]
fn time_major_tokens_of_one_sample_weigh_as_tokens() -> Result<()> {
    let x = (Tensor::arange(30)?.to_dtype(DType::F64)? * 1.7)?.sin()?.reshape([5, 2, 3])?;
    let y = labels(&[0, -100, 1, -100, 2, -100, 0, 1, 2, 1])?.reshape([5, 2])?;
    let loss = |size| {
        evaluate(&mut model()?, &from_tensors(&x, &y)?.batch(size).collate(), |model, (x, y)| {
            cross_entropy(&model.call(x)?.transpose(0, 1)?.flatten(0, 1)?, &y.t()?.flatten(0, 1)?)
        })
    };
    assert_near("the mean", &[loss(2)?["loss"], loss(1)?["loss"]], &[loss(5)?["loss"]; 2], 1e-12);
    Ok(())
}

#[test]
fn a_loop_over_time_keeps_its_tokens_in_batches_of_any_width() -> Result<()> {
    let steps = |at: usize, length: usize| {
        (Tensor::arange(length * 3)?.to_dtype(DType::F64)? + at)?.sin()?.reshape([length, 3])
    };
    let sequences = [1, 2, 7, 4, 2, 1].into_iter().zip(0..).map(|(length, at)| steps(at, length));
    let data = InMemory::new(sequences.collect::<Result<Vec<_>>>()?);
    let fit = |size| {
        let (mut model, batches) = (model()?, data.clone().batch(size).collate_padded(0.0));
        let loss = |model: &Linear, batch: &layers_core::data::Padded| {
            let errors = (model.call(batch.values())?.square()?.sum(2)? * batch.mask())?;
            let sums = errors.unbind(1)?.iter().map(|it| it.sum(..)).collect::<Result<_>>()?;
            total(sums)? / batch.mask().sum(..)?.clamp_min(1)?
        };
        let trainer = Trainer::new(&mut model, Sgd::new(0.1), batches.clone(), loss).validation(batches);
        let history = trainer.accumulate(6).quiet(true).fit()?;
        Result::<_>::Ok([weights(&model), vec![history.epochs()[0]["val_loss"]]].concat())
    };
    assert_near("a step", &fit(2)?, &fit(6)?, 1e-9);
    Ok(())
}

#[test]
fn one_sample_is_found_among_the_pixels_of_each_channel() -> Result<()> {
    fn by_channel(model: &Linear, batch: &Batch) -> Result<Tensor> {
        squares(model, batch)?.reshape([-1, 3, 1, 1])?.repeat([1, 1, 2, 2])?.transpose(0, 1)
    }
    let losses: [Loss; 5] = [
        |model, batch| by_channel(model, batch)?.reshape([3, -1])?.mean(1)?.sum(..),
        |model, batch| by_channel(model, batch)?.narrow(0, 0, 1)?.reshape([1, -1])?.mean(1)?.sum(..),
        |model, batch| by_channel(model, batch)?.flatten(2, 3)?.flatten(1, 2)?.sum(1)?.mean(..),
        |model, batch| by_channel(model, batch)?.flatten(0, 1)?.mean([1, 2])?.sum(..),
        // Time-major tokens, whose heads are joined again.
        |model, batch| {
            let tokens = batch.0.dim(0)? * 3;
            by_channel(model, batch)?.reshape(shape![tokens, -1])?.sum(1)?.mean(..)
        },
    ];
    for loss in losses {
        assert_near("a step", &epoch([8, 1, 8], 1e-3, loss)?, &epoch([8, 8, 1], 1e-3, loss)?, 1e-9);
    }
    Ok(())
}

#[test]
fn a_mean_over_classes_is_not_taken_for_one_over_as_many_samples() -> Result<()> {
    let y = (Tensor::arange(24)?.floor_divide(2)?).remainder(8)?;
    let scores: [fn(&Tensor, &Tensor) -> Result<Tensor>; 2] = [
        |x, y| Tensor::zeros([8])?.index_add(0, y, &x.sum(1)?)?.clamp_max(1)?.mean(..),
        |x, y| Tensor::zeros([8])?.scatter_reduce(0, y, x.sum(1)?, "mean", false)?.mean(..),
    ];
    for score in scores {
        let data = from_tensors(&y.one_hot(8)?.to_dtype(DType::F32)?, &y)?;
        let of = |size| {
            evaluate(&mut sequential![Identity], &data.clone().batch(size).collate(), |_, (x, y)| score(x, y))
        };
        assert_eq!(of(24)?["loss"], 1.0);
        [4, 8].into_iter().for_each(|size| assert_fails(of(size), &["no formula"]));
    }
    let over_samples = evaluate(
        &mut sequential![Identity],
        &from_tensors(&Tensor::ones([24])?, &y)?.batch(4).collate(),
        |_, (x, y)| Tensor::zeros([8])?.index_add(0, y, x)?.sum(..)? / x.dim(0)?,
    );
    assert_eq!(over_samples?["loss"], 1.0);
    Ok(())
}
