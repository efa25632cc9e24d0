//! A plain number in a score may be a constant or come from the batch's length.

use layers_core::data::from_tensors;
use layers_core::prelude::*;

use super::scores::{
    Loss, entropy, epoch, labels, length, model, penalty, samples, scored, squares, stepped, zeros,
};
use crate::common::{assert_fails, assert_near};
use crate::train::Batch;

#[test]
fn a_number_that_may_be_the_batch_size_is_settled_or_refused() -> Result<()> {
    let total = |size, loss: Loss| Result::<_>::Ok(evaluate(&mut model()?, &samples(size)?, loss)?["loss"]);
    let halved: Loss = |model, batch| squares(model, batch)?.sum(..)? / 2;
    let quarter: Loss = |model, batch| squares(model, batch)?.sum(..)? * 0.25;
    let mean: Loss = |model, batch| squares(model, batch)?.sum(..)? * (1.0 / batch.0.sizes()?[0] as f64);
    for (loss, size) in [(halved, 3), (quarter, 7), (quarter, 4), (mean, 7), (mean, 4)] {
        assert_near("settled", &[total(size, loss)?], &[total(11, loss)?], 1e-12);
    }
    assert_fails(
        evaluate(&mut model()?, &samples(4)?.take(2), quarter),
        &["`loss`", "divide by the size", "`Scores::new(loss).summed()`"],
    );
    let summed = |model: &Linear, batch: &Batch| Ok(Scores::new(quarter(model, batch)?).summed());
    assert_near("the mend", &stepped(4, summed)?, &stepped(11, quarter)?, 1e-12);
    Ok(())
}

#[test]
fn a_factor_that_is_drawn_for_each_batch_weighs_by_length() -> Result<()> {
    let count = std::cell::Cell::new(0.0);
    let factor = || count.replace(count.get() + 1.0) + 1.0;
    let scores = evaluate(&mut model()?, &samples(4)?, |_, (x, _)| {
        x.ge(-2)?.to_dtype(DType::F64)?.mean(..)? * factor()
    })?;
    assert_near("the mean", &[scores["loss"]], &[(4.0 + 8.0 + 9.0) / 11.0], 1e-12);
    Ok(())
}

#[test]
fn batches_of_one_length_tell_a_constant_from_their_length() -> Result<()> {
    let of_eight = |size, score: Loss| {
        Result::<_>::Ok(evaluate(&mut model()?, &samples(size)?.take(8 / size), score)?["loss"])
    };
    let scores: [Loss; 4] = [
        |model, batch| squares(model, batch)?.sum(..)? / 10,
        |model, batch| squares(model, batch)?.sum(..)? / batch.0.dim(0)?,
        |model, batch| (squares(model, batch)?.sum(..)? / 10)? / batch.0.dim(0)?,
        |model, batch| squares(model, batch)?.mean(..)? * 4,
    ];
    for score in scores {
        assert_near("in two batches", &[of_eight(4, score)?], &[of_eight(8, score)?], 1e-12);
    }
    Ok(())
}

#[test]
fn a_sum_times_a_number_over_the_length_is_a_mean() -> Result<()> {
    let losses: [Loss; 5] = [
        |model, batch| squares(model, batch)?.sum(..)? * (0.5 / length(batch)?),
        |model, batch| (100.0 / length(batch)?) * squares(model, batch)?.sum(..)?,
        |model, batch| (squares(model, batch)? * (0.3 / length(batch)?))?.sum(..),
        |model, batch| (squares(model, batch)?.sum(..)? / 10)? / length(batch)?,
        |model, batch| {
            let sum = squares(model, batch)?.sum(..)?;
            ((&sum * 0.3)? + (&sum * 0.7)?)? / length(batch)?
        },
    ];
    for (loss, count) in losses.into_iter().flat_map(|it| [(it, 64), (it, 55)]) {
        assert_near(
            "the step",
            &epoch([count, 16, 4], 0.01, loss)?,
            &epoch([count, count, 1], 0.01, loss)?,
            1e-9,
        );
    }
    for (count, size) in [(256, 64), (250, 64), (200, 50), (200, 100), (230, 100)] {
        let batches = || from_tensors(&Tensor::ones([count, 1])?, &labels(&vec![0; count])?);
        let score = |model: &Linear, batch: &Batch| {
            let correct = batch.1.eq(0)?.to_dtype(DType::F32)?.sum(..)?;
            Ok(Scores::new(entropy(model, batch)?).metric("top", (correct * (100.0 / length(batch)?))?))
        };
        let history = Trainer::new(&mut zeros()?, Sgd::new(0.1), batches()?.batch(size).collate(), score)
            .validation(batches()?.batch(size).collate())
            .quiet(true)
            .fit()?;
        assert_near("percent", &["top", "val_top"].map(|it| history.epochs()[0][it]), &[100.0; 2], 1e-4);
    }
    Ok(())
}

#[test]
fn a_step_does_not_rest_on_a_guess_about_a_plain_number() -> Result<()> {
    let losses: [Loss; 4] = [
        |model, batch| squares(model, batch)?.sum(..)? / 10,
        |model, batch| squares(model, batch)?.sum(..)? * 0.1,
        |model, batch| squares(model, batch)?.sum(..)? / batch.0.dim(1)?,
        |model, batch| squares(model, batch)?.mean(..)? * batch.0.dim(0)?,
    ];
    for (loss, count) in losses.into_iter().flat_map(|it| [(it, 32), (it, 29)]) {
        assert_fails(epoch([count, 8, 4], 0.01, loss), &["a constant or a count", "count(n)`", "summed()`"]);
        let summed = |model: &Linear, batch: &Batch| Ok(Scores::new(loss(model, batch)?).summed());
        assert_near(
            "the mend",
            &epoch([count, 8, 4], 0.01, summed)?,
            &epoch([count, count, 1], 0.01, loss)?,
            1e-9,
        );
    }
    assert_fails(epoch([800, 8, 4], 0.01, losses[0]), &["a constant or a count", "step 8"]);
    Ok(())
}

#[test]
fn training_and_validation_read_a_plain_number_alike() -> Result<()> {
    let by_columns: Loss = |model, batch| squares(model, batch)?.sum(..)? / batch.0.dim(1)?;
    let penalised: Loss = |model, batch| entropy(model, batch)? + (squares(model, batch)?.sum(..)? * 0.01)?;
    for (loss, count) in [(by_columns, 32), (by_columns, 29), (penalised, 32), (penalised, 29)] {
        let whole = epoch([count, count, 1], 1e-15, loss)?;
        assert_near("the scores", &epoch([count, 8, 1], 1e-15, loss)?, &whole, 1e-9);
    }
    let unbiased: Loss = |model, batch| squares(model, batch)?.sum(..)? / (length(batch)? - 1.0);
    assert_fails(epoch([32, 8, 1], 0.01, unbiased), &["validation", "count(n)`"]);
    Ok(())
}

#[test]
fn a_number_that_grows_with_the_length_is_followed_or_refused() -> Result<()> {
    let means: [Loss; 5] = [
        |model, batch| squares(model, batch)?.sum(..)? / (length(batch)? * 3.0 * 2_f64.ln()),
        |model, batch| squares(model, batch)?.sum(..)? / (2.0 * length(batch)? * 0.09),
        |model, batch| squares(model, batch)?.sum(..)? * (2_f64.ln() / length(batch)?),
        |model, batch| ((squares(model, batch)?.sum(..)? * 0.5)? + length(batch)? * 2.7568)? / length(batch)?,
        |model, batch| (length(batch)? * 2.7568 - squares(model, batch)?.sum(..)?)? / length(batch)?,
    ];
    for loss in means {
        let whole = |count| epoch([count, count, 1], 1e-15, loss);
        assert_near("uneven", &epoch([56, 16, 1], 1e-15, loss)?, &whole(56)?, 1e-9);
        assert_near("a step", &epoch([56, 16, 4], 0.01, loss)?, &epoch([56, 56, 1], 0.01, loss)?, 1e-9);
        assert_fails(epoch([64, 16, 1], 1e-15, loss), &["validation", "their length", "count(n)`"]);
        let counted = |model: &Linear, batch: &Batch| Ok(Scores::new(loss(model, batch)?).count(16));
        assert_near("the mend", &epoch([64, 16, 1], 1e-15, counted)?, &whole(64)?, 1e-9);
    }
    let bound: Loss =
        |model, batch| squares(model, batch)?.sum(..)? + (penalty(model)? * length(batch)?)? / 11;
    let likelihood: Loss = |model, batch| {
        let (sum, scale) = (squares(model, batch)?.sum(..)?, penalty(model)?.sqrt()?);
        ((sum * scale.exp()?)? + (scale * length(batch)?)?)? / length(batch)?
    };
    assert_near("a learnt scale", &[scored(4, likelihood)?], &[scored(11, likelihood)?], 1e-12);
    assert_near(
        "on equal batches",
        &epoch([40, 10, 1], 1e-15, likelihood)?,
        &epoch([40, 40, 1], 1e-15, likelihood)?,
        1e-9,
    );
    assert_near("a share of a penalty", &[scored(3, bound)?], &[scored(11, bound)?], 1e-12);
    assert_fails(evaluate(&mut model()?, &samples(4)?.take(2), bound), &["their length", "summed()`"]);
    Ok(())
}

#[test]
fn a_typed_number_stays_a_constant() -> Result<()> {
    let losses: [Loss; 8] = [
        |model, batch| squares(model, batch)?.sum(..)? + penalty(model)?,
        |model, batch| (squares(model, batch)?.sum(..)? * penalty(model)?.exp()?)? + penalty(model)?,
        |model, batch| squares(model, batch)?.sum(..)? / (penalty(model)?.exp()? * 2)?,
        |model, batch| (squares(model, batch)?.sum(..)? + 1)? / length(batch)?,
        |model, batch| squares(model, batch)?.sum(..)? / (2.0 * 0.09),
        |model, batch| entropy(model, batch)? + (squares(model, batch)?.sum(..)? * 0.00025)?,
        |model, batch| (squares(model, batch)?.sum(..)? / 2_f64.ln())? / length(batch)?,
        |model, batch| squares(model, batch)?.sum(..)? / (batch.0.abs()?.sum(..)? + f32::EPSILON)?,
    ];
    for (loss, count) in losses.into_iter().flat_map(|it| [(it, 64), (it, 56)]) {
        let whole = epoch([count, count, 1], 1e-15, loss)?;
        assert_near("the scores", &epoch([count, 16, 1], 1e-15, loss)?, &whole, 1e-7);
    }
    Ok(())
}

#[test]
fn a_divisor_that_may_count_pairs_is_no_constant() -> Result<()> {
    let losses: [Loss; 3] = [
        |model, batch| squares(model, batch)?.sum(..)? / (length(batch)? * (length(batch)? - 1.0) / 2.0),
        |model, batch| squares(model, batch)?.sum(..)? / (length(batch)? * 2.25),
        |model, batch| squares(model, batch)?.sum(..)? / (length(batch)? / 2.0),
    ];
    losses
        .iter()
        .for_each(|loss| assert_fails(epoch([64, 16, 1], 0.01, loss), &["their length", "count(n)`"]));
    Ok(())
}

#[test]
fn a_count_that_was_read_with_item_is_followed() -> Result<()> {
    /// The sum of the errors that are `kept`, and their number.
    fn parts(model: &Linear, batch: &Batch, kept: &Tensor) -> Result<(Tensor, i64)> {
        Ok(((squares(model, batch)?.sum(1)? * kept)?.sum(..)?, kept.sum(..)?.item()?))
    }
    fn sparse(model: &Linear, batch: &Batch) -> Result<(Tensor, i64)> {
        parts(model, batch, &batch.0.select(1, 0)?.gt(0.95)?)
    }
    fn guarded(model: &Linear, batch: &Batch) -> Result<Tensor> {
        let (sum, count) = sparse(model, batch)?;
        if count == 0 { sum * 0.0 } else { sum / count }
    }
    let losses: [Loss; 4] = [
        guarded,
        |model, batch| sparse(model, batch).and_then(|(sum, count)| sum / count.max(1)),
        |model, batch| sparse(model, batch).and_then(|(sum, count)| sum / (count as f64 + 1e-12)),
        |model, batch| {
            let three_of_four = Tensor::arange(batch.1.dim(0)?)?.remainder(4)?.gt(0)?;
            parts(model, batch, &batch.1.ge(0)?.logical_and(&three_of_four)?)
                .and_then(|(sum, count)| sum / count)
        },
    ];
    for loss in &losses[..3] {
        assert_near("a step", &epoch([48, 4, 12], 0.01, loss)?, &epoch([48, 48, 1], 0.01, loss)?, 1e-9);
    }
    let selected: Loss = |model, batch| {
        let errors = squares(model, batch)?.sum(1)?;
        let kept = errors.masked_select(&batch.0.select(1, 0)?.gt(0.95)?)?;
        if kept.dim(0)? == 0 { errors.sum(..)? * 0.0 } else { kept.mean(..) }
    };
    for (loss, size) in [losses[0], losses[1], selected].into_iter().flat_map(|it| [(it, 1), (it, 23)]) {
        assert_near("a guard", &epoch([47, size, 47], 0.01, loss)?, &epoch([47, 47, 1], 0.01, loss)?, 1e-9);
    }
    let two_tasks: Loss = |model, batch| entropy(model, batch)? + guarded(model, batch)?;
    assert_near(
        "two tasks",
        &epoch([48, 4, 1], 1e-15, two_tasks)?,
        &epoch([48, 48, 1], 1e-15, two_tasks)?,
        1e-9,
    );
    assert_near(
        "equal counts",
        &epoch([48, 4, 12], 0.01, losses[3])?,
        &epoch([48, 48, 1], 0.01, losses[3])?,
        1e-9,
    );
    Ok(())
}

#[test]
fn a_round_factor_is_in_doubt_once_the_closure_has_read_the_length() -> Result<()> {
    let distilled: Loss = |model, batch| squares(model, batch)?.sum(..)? * (16.0 / length(batch)?);
    for factor in [0.5, -1.0, 0.001] {
        let typed = |model: &Linear, batch: &Batch| {
            squares(model, batch)?.reshape(batch.0.shape())?.sum(..)? * factor
        };
        assert_near("typed", &epoch([64, 16, 1], 1e-15, typed)?, &epoch([64, 64, 1], 1e-15, typed)?, 1e-9);
    }
    for size in [8, 16, 32] {
        assert_fails(epoch([64, size, 1], 0.01, distilled), &["their length", "count(n)`"]);
        let uneven = epoch([60, size, 1], 1e-15, distilled)?;
        assert_near("uneven", &uneven, &epoch([60, 60, 1], 1e-15, distilled)?, 1e-9);
    }
    Ok(())
}

#[test]
fn a_metric_of_one_sample_may_be_zero() -> Result<()> {
    let scores = evaluate(&mut model()?, &samples(1)?, |model, batch| {
        let hits = batch.1.eq(1)?.to_dtype(DType::F64)?.sum(..)?;
        assert!(hits.item::<f64>()? <= 1.0);
        Ok(Scores::new(squares(model, batch)?.mean(..)?).metric("share", (hits / length(batch)?)?))
    })?;
    assert_near("the share", &[scores["share"]], &[3.0 / 11.0], 1e-12);
    Ok(())
}

#[test]
fn a_score_of_zero_is_no_empty_batch() -> Result<()> {
    let losses: [Loss; 2] = [
        |_, batch| {
            let hits = batch.1.eq(1)?.sum(..)?.item::<i64>()?;
            Ok(Tensor::scalar(hits as f64 / length(batch)?))
        },
        |_, (x, y)| y.masked_select(&y.eq(1)?)?.to_dtype(DType::F64)?.sum(..)? / x.dim(0)?,
    ];
    for (loss, size) in losses.into_iter().flat_map(|it| [(it, 1), (it, 2), (it, 5)]) {
        assert_near("the share", &[scored(size, loss)?], &[3.0 / 11.0], 1e-12);
    }
    Ok(())
}

#[test]
fn a_mean_times_the_length_is_a_sum_or_in_doubt() -> Result<()> {
    let losses: [Loss; 3] = [
        |model, batch| squares(model, batch)?.mean(..)? * batch.0.dim(0)?,
        |model, batch| squares(model, batch)?.mean(..)? * batch.0.numel(),
        |model, batch| squares(model, batch)?.mean(..)? / batch.0.shape()[0],
    ];
    for loss in losses {
        assert_fails(epoch([32, 8, 1], 0.01, loss), &["validation", "their length"]);
        assert_fails(epoch([32, 8, 4], 0.01, loss), &["a constant or a count"]);
        assert_near("uneven", &epoch([29, 8, 1], 1e-15, loss)?, &epoch([29, 29, 1], 1e-15, loss)?, 1e-9);
    }
    let typed: Loss = |model, batch| entropy(model, batch)? + (squares(model, batch)?.mean(..)? * 8)?;
    assert_near("a weight", &epoch([32, 8, 4], 0.01, typed)?, &epoch([32, 32, 1], 0.01, typed)?, 1e-9);
    Ok(())
}

#[test]
fn the_length_may_stand_under_a_root_or_before_a_minus() -> Result<()> {
    let losses: [Loss; 3] = [
        |model, batch| squares(model, batch)?.sum(..)?.sqrt()? / (3.0 * length(batch)?).sqrt(),
        |model, batch| {
            let kept = batch.1.eq(0)?.to_dtype(DType::F64)?;
            (squares(model, batch)?.sum(1)? * (1.0 - &kept)?)?.sum(..)? / (length(batch)? - kept.sum(..)?)?
        },
        |model, batch| (length(batch)? - squares(model, batch)?.sum(..)?)? / length(batch)?,
    ];
    for (loss, [count, size]) in
        losses.into_iter().flat_map(|it| [[200, 100], [13, 2], [12, 4], [29, 8]].map(|sizes| (it, sizes)))
    {
        assert_near(
            "a step",
            &epoch([count, size, count], 0.01, loss)?,
            &epoch([count, count, 1], 0.01, loss)?,
            1e-9,
        );
    }
    Ok(())
}

#[test]
fn a_plain_number_may_be_a_statistic_a_square_a_size_or_a_share() -> Result<()> {
    let losses: [Loss; 8] = [
        |model, batch| (squares(model, batch)? * (batch.0.ones_like()? / length(batch)?)?)?.sum(..),
        |model, batch| squares(model, batch)?.mean(..)? / batch.0.abs()?.mean(..)?.item::<f64>()?,
        |model, batch| (squares(model, batch)?.sum(0)?.square()?.sum(..)? / length(batch)?)? / length(batch)?,
        |model, batch| squares(model, batch)?.sum(0)?.square()?.sum(..)? / length(batch)?.powi(2),
        |model, batch| {
            let (errors, count) = (squares(model, batch)?, 3.0 * length(batch)?);
            formula!(errors.square().sum(..) / count - 0.5 * errors.sum(..).square() / (count * count))
        },
        |model, batch| {
            formula!(2 * (squares(model, batch).sum(..) / 168 + batch.0.sum(..) / 40) / length(batch))
        },
        |model, batch| (squares(model, batch)? * (batch.0.ones_like()? / batch.0.numel())?)?.sum(..),
        |model, batch| {
            let shares = Tensor::full([batch.0.dim(0)?], length(batch)?.recip())?.to_dtype(DType::F64)?;
            (squares(model, batch)?.sum(1)? * shares)?.sum(..)
        },
    ];
    for (loss, count) in losses.into_iter().flat_map(|it| [(it, 32), (it, 29)]) {
        assert_near(
            "the scores",
            &epoch([count, 8, 1], 1e-15, loss)?,
            &epoch([count, count, 1], 1e-15, loss)?,
            1e-6,
        );
    }
    Ok(())
}

#[test]
fn a_loss_that_hides_its_tie_to_the_batch_is_refused() -> Result<()> {
    let losses: [Loss; 6] = [
        |model, batch| squares(model, batch)?.mean(..)? / batch.0.std(.., 0)?.item::<f64>()?,
        |model, batch| {
            (squares(model, batch)? - f64::from(batch.0.mean(..)?.item::<f32>()?))?.abs()?.mean(..)
        },
        |model, batch| formula!((squares(model, batch) * (batch.0.abs() / batch.0.abs().sum(..))).mean(..)),
        |model, batch| {
            formula!((squares(model, batch) * (batch.0.abs() / batch.0.abs().mean(..))).abs().mean(..))
        },
        |model, batch| model.call(&batch.0)?.var(.., 0),
        |model, batch| {
            let (errors, kept) = (squares(model, batch)?, batch.0.gt(0.995)?);
            let all = errors.mean(..)?;
            if kept.any(..)?.item()? { all + errors.masked_select(&kept)?.mean(..)? } else { Ok(all) }
        },
    ];
    for loss in losses {
        assert_fails(epoch([64, 4, 1], 0.01, loss), &["validation", "count(n)`"]);
        assert_fails(epoch([64, 4, 16], 0.01, loss), &["step 1", "count(n)`"]);
        epoch([64, 4, 16], 0.01, |model, batch| Ok(Scores::new(loss(model, batch)?).count(4)))?;
    }
    let balanced: Loss = |model, batch| entropy(model, batch)? / entropy(model, batch)?.item::<f64>()?;
    assert_near("balanced", &epoch([29, 8, 4], 0.01, balanced)?, &epoch([29, 29, 1], 0.01, balanced)?, 1e-9);
    Ok(())
}

#[test]
fn a_floor_that_only_some_batches_meet_is_not_accumulated() -> Result<()> {
    let data = from_tensors(&Tensor::ones([2, 1])?, &labels(&[4, 0])?)?.batch(1).collate();
    let loss = |model: &Linear, (x, y): &Batch| {
        let errors = (model.call(x)?.sum(1)? - y)?.square()?;
        errors.mean(..)? + errors.mean(..)?.clamp_min(2)?
    };
    let mut model = zeros()?;
    assert_fails(
        Trainer::new(&mut model, Sgd::new(0.1), data, loss).accumulate(2).quiet(true).fit(),
        &["differently"],
    );
    Ok(())
}

#[test]
fn a_divisor_that_is_the_size_of_a_full_batch_is_no_constant() -> Result<()> {
    let data =
        || Result::<_>::Ok(from_tensors(&Tensor::ones([29, 1])?, &labels(&[0; 29])?)?.batch(8).collate());
    let loss: Loss = |model, (x, _)| (model.call(x)?.sum(1)? + 1)?.sum(..)? / 8;
    assert_fails(evaluate(&mut zeros()?, &data()?, loss), &["their length", "divide by the size itself"]);
    let history = Trainer::new(&mut zeros()?, Sgd::new(1e-15), data()?, loss).quiet(true).fit()?;
    assert_near("the mean over the batches", &[history.epochs()[0]["loss"]], &[29.0 / 32.0], 1e-6);
    Ok(())
}

#[test]
fn a_guarded_metric_of_single_samples_does_not_depend_on_their_order() -> Result<()> {
    for order in [[1, 0, 1, 0], [0, 1, 0, 1]] {
        let data = from_tensors(&Tensor::ones([4, 1])?, &labels(&order)?)?.batch(1).collate();
        let scores = evaluate(&mut zeros()?, &data, |model, batch| {
            let kept = batch.1.to_dtype(DType::F32)?.sum(..)?;
            Ok(Scores::new(entropy(model, batch)?).metric("kept", (&kept / kept.item::<f32>()?.max(1.0))?))
        })?;
        assert_eq!(scores["kept"], 0.5);
    }
    Ok(())
}

#[test]
fn a_number_that_is_no_constant_does_not_add_a_score_up() -> Result<()> {
    let of_tokens: Loss = |model, batch| {
        let kept = batch.0.gt(0.3)?.to_dtype(DType::F64)?;
        ((squares(model, batch)? * &kept)?.sum(..)? / kept.sum(..)?)? * kept.sum(..)?.item::<f64>()?
    };
    let halved: Loss = |model, batch| squares(model, batch)?.sum(..)? / 2.0;
    for (loss, size) in [(of_tokens, 4), (halved, 1)] {
        assert_near("a step", &epoch([32, size, 32], 1e-3, loss)?, &epoch([32, 32, 1], 1e-3, loss)?, 1e-9);
    }
    let bound: Loss = |model, batch| squares(model, batch)?.sum(..)? * (60_000.0 / length(batch)?);
    assert_near("a bound", &epoch([64, 32, 2], 1e-9, bound)?, &epoch([64, 64, 1], 1e-9, bound)?, 1e-9);
    let covariance: Loss = |model, batch| {
        let (a, b) = (squares(model, batch)?.sum(1)?, batch.0.sum(1)?);
        formula!(length(batch) * (&a * &b).sum(..) - a.sum(..) * b.sum(..))
    };
    assert_fails(epoch([64, 32, 1], 1e-9, covariance), &["validation", "count(n)`"]);
    Ok(())
}

#[test]
fn a_count_may_turn_a_mean_into_a_sum_or_be_added_to_one() -> Result<()> {
    let variation: Loss = |model, batch| formula!(2 * (squares(model, batch).sum(..) / 7) / length(batch));
    assert_near("in pairs", &epoch([8, 2, 4], 0.01, variation)?, &epoch([8, 8, 1], 0.01, variation)?, 1e-9);
    let losses: [Loss; 3] = [
        |model, batch| {
            let kept = squares(model, batch)?.masked_select(&batch.0.gt(-0.5)?)?;
            formula!(kept.mean(..) * kept.dim(0) / batch.0.dim(0))
        },
        |model, batch| {
            let kept = batch.0.gt(-0.5)?;
            formula!((squares(model, batch) * &kept).mean(..) * kept.numel() / kept.sum(..))
        },
        |model, batch| formula!(0.5 * (squares(model, batch).sum(..) - batch.0.numel()) / batch.0.dim(0)),
    ];
    for (loss, [count, size]) in
        losses.into_iter().flat_map(|it| [[300, 100], [33, 8]].map(|sizes| (it, sizes)))
    {
        assert_near(
            "a step",
            &epoch([count, size, count], 0.01, loss)?,
            &epoch([count, count, 1], 0.01, loss)?,
            1e-9,
        );
    }
    Ok(())
}

#[test]
fn a_sum_over_a_small_batch_size_is_not_added_up() -> Result<()> {
    let batches = |size| layers_core::data::from_fn(13, |_| Tensor::ones([1])).batch(size).collate();
    let score = |size, score: &dyn Fn(&Tensor) -> Result<Tensor>| {
        evaluate(&mut sequential![Identity], &batches(size), |_, x| score(x)).map(|it| it["loss"])
    };
    for size in [2, 3, 4] {
        assert_fails(score(size, &|x| x.sum(..)? / size), &["count(n)"]);
    }
    assert_eq!(score(2, &|x| (x.sum(..)? / 2)? / x.dim(0)?)?, 0.5);
    assert_eq!(score(2, &|x| (x.sum(..)? / x.dim(0)?)? / 2)?, 0.5);
    Ok(())
}

#[test]
fn a_width_that_equals_the_batch_size_is_not_taken_for_the_samples() -> Result<()> {
    let batches = layers_core::data::from_fn(12, |_| Tensor::randn([4])).batch(4).collate();
    let gram = evaluate(&mut sequential![Identity], &batches, |_, x| x.t()?.matmul(x)?.square()?.mean(..));
    assert_fails(gram, &["no formula"]);
    let by_class = evaluate(&mut sequential![Identity], &batches, |_, x| {
        let members = x.argmax(1)?.one_hot(4)?.to_dtype(DType::F32)?;
        (x.sum(1)?.matmul(&members)? / members.sum(0)?.clamp_min(1)?)?.mean(..)
    });
    assert_fails(by_class, &["no formula"]);
    let sparsity = evaluate(&mut sequential![Identity], &batches, |_, x| {
        binary_cross_entropy(&x.sigmoid()?.mean(0)?, &Tensor::full([4], 0.1)?)
    });
    assert_fails(sparsity, &["no formula"]);
    Ok(())
}
