//! Scores and steps do not depend on how the samples were batched.

use layers_core::data::from_tensors;
use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, assert_near};
use crate::optim::weights;
use crate::train::Batch;

pub(super) type Loss = fn(&Linear, &Batch) -> Result<Tensor>;

pub(super) fn labels(labels: &[i64]) -> Result<Tensor> {
    Tensor::from_vec(labels.to_vec(), [labels.len()])
}

pub(super) fn zeros() -> Result<Linear> {
    let model = Linear::new(1, 2).bias(false);
    model.submodule::<Param>("weight")?.set(&Tensor::zeros([2, 1])?)?;
    Ok(model)
}

/// Eleven samples of three classes, of which a run of four is ignored.
pub(super) fn samples(size: usize) -> Result<Pipeline<Batch>> {
    let x = (Tensor::arange(33)?.to_dtype(DType::F64)? * 1.7)?.sin()?.reshape([11, 3])?;
    Ok(from_tensors(&x, &labels(&[0, 1, 2, 1, -100, -100, -100, -100, 1, 0, -100])?)?.batch(size).collate())
}

pub(super) fn model() -> Result<Linear> {
    seed(0);
    let mut model = Linear::new(3, 3);
    model.set_dtype(DType::F64)?;
    Ok(model)
}

/// The weights after a step on all the samples, and the step's loss.
pub(super) fn stepped<S: Into<Scores>>(
    size: usize,
    loss: impl Fn(&Linear, &Batch) -> Result<S>,
) -> Result<Vec<f64>> {
    let mut model = model()?;
    let history =
        Trainer::new(&mut model, Sgd::new(1.0), samples(size)?, loss).accumulate(11).quiet(true).fit()?;
    Ok([weights(&model), vec![history.epochs()[0]["loss"]]].concat())
}

pub(super) fn entropy(model: &Linear, (x, y): &Batch) -> Result<Tensor> {
    cross_entropy(&model.call(x)?, y)
}

pub(super) fn squares(model: &Linear, (x, _): &Batch) -> Result<Tensor> {
    (model.call(x)? - x)?.square()
}

fn mask((_, y): &Batch) -> Result<Tensor> {
    y.ne(-100)?.to_dtype(DType::F64)
}

fn masked_sum(model: &Linear, batch: &Batch) -> Result<Tensor> {
    (squares(model, batch)?.sum(1)? * mask(batch)?)?.sum(..)
}

pub(super) fn penalty(model: &Linear) -> Result<Tensor> {
    model.submodule::<Param>("weight")?.tensor()?.square()?.sum(..)? * 0.1
}

const LOSSES: &[(&str, Loss)] = &[
    ("ignored labels", entropy),
    ("class weights", |model, (x, y)| {
        let loss = CrossEntropyLoss::new().weight(&Tensor::from_vec(vec![1.0, 9.0, 0.5], [3])?)?;
        loss.label_smoothing(0.1).call(&(model.call(x)?, y.clone()))
    }),
    ("nll", |model, (x, y)| nll_loss(&model.call(x)?.log_softmax(1)?, y)),
    ("a sum", |model, (x, y)| CrossEntropyLoss::new().reduction("sum").call(&(model.call(x)?, y.clone()))),
    ("a sum of squares", |model, (x, _)| MseLoss::new().reduction("sum").call(&(model.call(x)?, x.clone()))),
    ("half a sum", |model, batch| squares(model, batch)?.sum(..)? * 0.5),
    ("a scaled mean", |model, batch| (entropy(model, batch)? / 2_f64.ln())? + 1),
    ("two heads", |model, batch @ (x, y)| entropy(model, batch)? + cross_entropy(&(model.call(x)? * 2)?, y)?),
    ("a penalty", |model, batch| entropy(model, batch)? + penalty(model)?),
    ("a masked mean", |model, batch| masked_sum(model, batch)? / mask(batch)?.sum(..)?),
    ("a guarded one", |model, batch| masked_sum(model, batch)? / mask(batch)?.sum(..)?.clamp_min(1)?),
    ("a chosen divisor", |model, batch| {
        let count = mask(batch)?.sum(..)?;
        squares(model, batch)?.sum(..)? / count.gt(0)?.where_cond(&count, 1.0)?
    }),
    ("a detector's", |model, batch| {
        squares(model, batch)?.sum(..)? / mask(batch)?.sum(..)?.item::<f64>()?.max(1.0)
    }),
    ("a selection", |model, batch| {
        let kept = squares(model, batch)?.sum(1)?.masked_select(&batch.1.ge(0)?)?;
        kept.sum(..)? / kept.sizes()?[0].max(1)
    }),
    ("a mean that may be of nothing", |model, batch| {
        (masked_sum(model, batch)? / mask(batch)?.sum(..)?)?.nan_to_num(0.0)
    }),
    ("one with an epsilon", |model, batch| masked_sum(model, batch)? / (mask(batch)?.sum(..)? + 1e-8)?),
    ("a root", |model, (x, _)| mse_loss(&model.call(x)?, x)?.sqrt()),
    ("a perplexity", |model, batch| entropy(model, batch)?.exp()),
    ("a sum over its length", |model, batch| squares(model, batch)?.sum(..)? / batch.0.dim(0)?),
    ("a sum of shares", |model, batch| (squares(model, batch)? / batch.0.dim(0)?)?.sum(..)),
    ("shares of a mask", |model, batch| {
        ((squares(model, batch)?.sum(1)? * mask(batch)?)? / mask(batch)?.sum(..)?.clamp_min(1)?)?.sum(..)
    }),
    ("a count that was read", |model, batch| {
        masked_sum(model, batch)? / mask(batch)?.sum(..)?.item::<f64>()?
    }),
    ("a scaled error", |model, (x, _)| (model.call(x)? / 4)?.square()?.sum(..)),
    ("a sum of columns", |model, batch| squares(model, batch)?.sum(0)?.sum(..)),
    ("a smooth sum", |model, (x, _)| SmoothL1Loss::new().reduction("sum").call(&(model.call(x)?, x.clone()))),
    ("weighted sums over the length", |model, batch| {
        let (sum, other) = (squares(model, batch)?.sum(..)?, model.call(&batch.0)?.abs()?.sum(..)?);
        (((&other * 0.25)? + sum)? + (other / 4)?)? / batch.0.dim(0)?
    }),
    ("a stack of means", |model, batch| {
        let parts = Tensor::stack(&[entropy(model, batch)?, (entropy(model, batch)? * 3)?], 0)?;
        (parts * Tensor::from_vec(vec![0.5, 2.0], [2])?)?.mean(..)
    }),
    ("a stack of layers", |model, batch| {
        Tensor::stack(&vec![squares(model, batch)?; 4], 0)?.mean([1, 2])?.sum(..)
    }),
    ("time first", |model, batch| squares(model, batch)?.t()?.mean(1)?.sum(..)),
    ("a norm", |model, batch| model.call(&batch.0)?.norm(..)),
    ("a mean of rows", |model, batch| squares(model, batch)?.mean(0)?.sum(..)),
    ("a batch mean", |model, (x, _)| {
        KlDivLoss::new().reduction("batchmean").call(&(model.call(x)?.log_softmax(1)?, x.softmax(1)?))
    }),
];

#[test]
fn a_loss_and_its_step_are_those_of_one_batch() -> Result<()> {
    for (name, loss) in LOSSES {
        let (mut by_hand, whole) = (model()?, samples(11)?.next()?.unwrap());
        let (value, gradients) = by_hand.value_and_grad(|model| loss(model, &whole))?;
        Sgd::new(1.0).step(&mut by_hand, &gradients)?;
        let expected = [weights(&by_hand), as_f64(&value)].concat();
        for size in [1, 3, 4, 11] {
            let name = format!("{name} in batches of {size}");
            let evaluated = evaluate(&mut model()?, &samples(size)?, loss)?["loss"];
            assert_near(&name, &[evaluated], &as_f64(&value), 1e-12);
            assert_near(&name, &stepped(size, loss)?, &expected, 1e-12);
        }
    }
    Ok(())
}

#[test]
fn tokens_weigh_alike_in_every_sequence() -> Result<()> {
    let logits = Tensor::from_vec([[2_f32; 4], [0.0; 4]].repeat(2).concat(), [2, 2, 4])?;
    let tokens = labels(&[0, 0, 0, 0, 1, -100, -100, -100])?.reshape([2, 4])?;
    let scores =
        evaluate(&mut model()?, &from_tensors(&logits, &tokens)?.batch(1).collate(), |_, (x, y)| {
            let (right, predicted) =
                (x.argmax(1)?.eq(y)?.sum(..)?, x.argmax(1)?.eq(0)?.logical_and(&y.ge(0)?)?.sum(..)?);
            let scores = Scores::new(cross_entropy(x, y)?).metric("accuracy", accuracy(x, y)?);
            Ok(scores.metric("precision", (&right / predicted)?).metric("right", right))
        })?;
    assert_near("scores", &Vec::from_iter(scores.into_values()), &[0.526_928, 0.8, 0.8, 4.0], 1e-6);
    Ok(())
}

#[test]
fn class_weights_do_not_cancel_over_batches() -> Result<()> {
    let (mut model, loss) =
        (zeros()?, CrossEntropyLoss::new().weight(&Tensor::from_vec(vec![1_f32, 9.0], [2])?)?);
    let batches = from_tensors(&Tensor::ones([4, 1])?, &labels(&[0, 0, 1, 1])?)?.batch(2).collate();
    let loss = |model: &Linear, (x, y): &Batch| loss.call(&(model.call(x)?, y.clone()));
    Trainer::new(&mut model, Sgd::new(1.0), batches, loss).accumulate(2).quiet(true).fit()?;
    assert_near("the step", &weights(&model), &[-0.4, 0.4], 1e-6);
    Ok(())
}

#[test]
fn parts_with_other_divisors_are_refused_only_where_gradients_add_up() -> Result<()> {
    let both = |model: &Linear, batch: &Batch| entropy(model, batch)? + squares(model, batch)?.mean(..)?;
    let [parts, whole] = [2, 11].map(|size| evaluate(&mut model()?, &samples(size)?, both));
    assert_near("evaluated", &[parts?["loss"]], &[whole?["loss"]], 1e-12);
    Trainer::new(&mut model()?, Sgd::new(0.1), samples(2)?, both).quiet(true).fit()?;

    assert_fails(stepped(3, both), &["make the parts alike", "`Scores::new(loss).count(n)`"]);
    let summed = |model: &Linear, batch: &Batch| squares(model, batch)?.sum(..)? + penalty(model)?;
    assert_fails(stepped(3, summed), &["count(n)"]);
    let counted = |model: &Linear, batch: &Batch| Ok(Scores::new(both(model, batch)?).count(1));
    let losses = samples(3)?
        .epoch()
        .map(|batch| both(&model()?, &batch?)?.item::<f64>())
        .collect::<Result<Vec<_>>>()?;
    assert_near("the mend", &stepped(3, counted)?[12..], &[losses.iter().sum::<f64>() / 4.0], 1e-12);
    Ok(())
}

#[test]
fn a_batch_with_nothing_to_score_counts_for_nothing() -> Result<()> {
    let fit = |targets: &[i64]| {
        let batches = from_tensors(&Tensor::ones([targets.len(), 1])?, &labels(targets)?)?.batch(2).collate();
        let (mut model, mut optimizer) = (zeros()?, AdamW::new(0.1));
        let history =
            Trainer::new(&mut model, &mut optimizer, batches, entropy).epochs(2).quiet(true).fit()?;
        Result::<_>::Ok((weights(&model), optimizer.step_count(), history))
    };
    assert_eq!(fit(&[1, 1, -100, -100])?, fit(&[1, 1])?);
    assert_eq!(fit(&[-100, -100, 1, 1])?, fit(&[1, 1])?);
    assert_fails(fit(&[-100, -100]), &["nothing to score"]);
    Ok(())
}

#[test]
fn half_precision_gradients_add_up_exactly() -> Result<()> {
    for dtype in [DType::BF16, DType::F16] {
        let mut model = Param::new([1], Init::zeros());
        model.set_dtype(dtype)?;
        let batches = InMemory::new(vec![Tensor::ones([1])?.to_dtype(dtype)?; 512]);
        let loss = |model: &Param, x: &Tensor| (model.tensor()? * x)?.mean(..);
        Trainer::new(&mut model, Sgd::new(1.0), batches, loss).accumulate(512).quiet(true).fit()?;
        assert_eq!(weights(&model), [-1.0]);

        let (mut sum, (_, one)) = (Gradients::default(), model.value_and_grad(|it| it.tensor()? * 200)?);
        (0..512).try_for_each(|_| sum.accumulate(&one))?;
        sum.scale(1.0 / 512.0)?;
        assert_eq!((as_f64(&sum[""]), sum[""].dtype()), (vec![200.0], dtype));
    }
    Ok(())
}

#[test]
fn accuracy_refuses_what_it_could_never_get_right() -> Result<()> {
    let (logits, labels) = (Tensor::from_vec(vec![5_f32, 5.0, 5.0, -5.0], [4, 1])?, labels(&[1, 1, 1, 0])?);
    assert_fails(accuracy(&logits, &labels), &["two or more classes", "`logits.gt(0)?`"]);
    assert_fails(accuracy(&logits.squeeze(1)?, &labels), &["two or more classes"]);
    assert_eq!(accuracy(&logits.gt(0)?, &labels)?.item::<f32>()?, 1.0);
    assert_eq!(accuracy(&labels.ones_like()?, &labels)?.item::<f32>()?, 0.75);
    assert_fails(accuracy(&Tensor::eye(4)?, &(labels * 255)?), &["label 255", "-100"]);
    Ok(())
}

pub(super) fn scored<S: Into<Scores>>(
    size: usize,
    score: impl Fn(&Linear, &Batch) -> Result<S>,
) -> Result<f64> {
    Ok(evaluate(&mut model()?, &samples(size)?, score)?["loss"])
}

/// The model's error for each sample, as a loop over the batch finds it.
fn one_by_one(model: &Linear, batch: &Batch) -> Result<Vec<Tensor>> {
    let squares = squares(model, batch)?;
    (0..batch.0.sizes()?[0]).map(|sample| squares.select(0, sample)?.mean(..)?.sqrt()).collect()
}

pub(super) fn total(parts: Vec<Tensor>) -> Result<Tensor> {
    parts.iter().try_fold(parts[0].zeros_like()?, |total, part| total + part)
}

fn dice(model: &Linear, (x, _): &Batch) -> Result<Tensor> {
    let (predicted, wanted) = (model.call(x)?.softmax(1)?, x.gt(0)?.to_dtype(DType::F64)?);
    (((&predicted * &wanted)?.sum(0)? * 2)? + 1)? / ((predicted.sum(0)? + wanted.sum(0)?)? + 1)?
}

/// More columns than get a formula each.
fn wide(model: &Linear, batch: &Batch) -> Result<Tensor> {
    Tensor::cat(&vec![squares(model, batch)?; 30], 1)
}

#[test]
fn a_validation_score_does_not_depend_on_the_batch_size() -> Result<()> {
    let scores: &[(&str, Loss)] = &[
        ("a sum over a constant", |model, batch| squares(model, batch)?.sum(..)? / 10),
        ("one that the size divides", |model, batch| (squares(model, batch)?.sum(..)? / 12)?.sqrt()),
        ("and over the length", |model, batch| (squares(model, batch)?.sum(..)? / 10)? / batch.0.dim(0)?),
        ("shares over a constant", |model, batch| {
            ((squares(model, batch)? / batch.0.dim(0)?)? / 10)?.sum(..)
        }),
        ("and over a mask", |model, batch| (masked_sum(model, batch)? / 10)? / mask(batch)?.sum(..)?),
        ("a mean times the length", |model, batch| squares(model, batch)?.mean(..)? * batch.0.dim(0)?),
        ("a share of a mean", |model, batch| {
            (squares(model, batch)?.sum(..)? * (1.0 / batch.0.sizes()?[0] as f64))? / 10
        }),
        ("a percentage", |model, batch| squares(model, batch)?.mean(..)? * 12),
        ("a mean of sums", |model, batch| squares(model, batch)?.sum(0)?.mean(..)),
        ("a mean of many sums", |model, batch| wide(model, batch)?.sum(0)?.mean(..)),
        ("a sum of many means", |model, batch| wide(model, batch)?.mean(0)?.sum(..)),
        ("dice", |model, batch| dice(model, batch)?.mean(..)),
        ("dice without background", |model, batch| dice(model, batch)?.narrow(0, 1, 2)?.mean(..)),
        ("the worst class", |model, batch| dice(model, batch)?.min(..)),
        ("each column's error", |model, batch| squares(model, batch)?.mean(0)?.sqrt()?.mean(..)),
        ("a squared norm", |model, batch| squares(model, batch)?.sum(..)?.sqrt()?.pow(2)),
        ("a root as a power", |model, batch| squares(model, batch)?.sum(..)?.pow(0.5)),
        ("a hinge", |model, batch| (squares(model, batch)?.mean(..)? - 0.1)?.relu()?.log1p()?.expm1()),
        ("a maximum", |model, batch| squares(model, batch)?.max(..)),
        ("a range", |model, batch| {
            squares(model, batch)?.max(..)? - squares(model, batch)?.min(0)?.sum(..)?
        }),
        ("a loop", |model, batch| total(one_by_one(model, batch)?)? / batch.0.dim(0)?),
        ("a stacked loop", |model, batch| Tensor::stack(&one_by_one(model, batch)?, 0)?.mean(..)),
        ("a loop of shares", |model, batch| {
            let share = 1.0 / batch.0.sizes()?[0] as f64;
            total(one_by_one(model, batch)?.iter().map(|it| it * share).collect::<Result<_>>()?)
        }),
    ];
    for (name, score) in scores {
        let whole = as_f64(&score(&model()?, &samples(11)?.next()?.unwrap())?);
        for size in [2, 3, 4, 5, 11] {
            let name = format!("{name} in batches of {size}");
            let found = scored(size, score).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_near(&name, &[found], &whole, 1e-12);
        }
    }
    Ok(())
}

#[test]
fn a_score_that_its_batches_do_not_give_is_refused() -> Result<()> {
    let summed_loop: Loss = |model, batch| total(one_by_one(model, batch)?);
    let explained: Loss = |model, batch @ (x, _)| {
        1.0 - (squares(model, batch)?.sum(..)? / (x - x.mean(0)?)?.square()?.sum(..)?)?
    };
    let scores: [Loss; 6] = [
        explained,
        summed_loop,
        |model, (x, _)| model.call(x)?.std(.., 1),
        |model, batch| wide(model, batch)?.mean(0)?.sqrt()?.mean(..),
        |model, batch| (wide(model, batch)? - wide(model, batch)?.max(0)?)?.mean(..),
        |model, batch| squares(model, batch)?.sum(..)?.log(),
    ];
    for score in scores {
        assert_fails(scored(4, score), &["`loss`", "one batch", "count(n)`", "`.summed()`"]);
        assert_fails(evaluate(&mut model()?, &samples(5)?.take(2), score), &["one batch"]);
        let whole = as_f64(&score(&model()?, &samples(11)?.next()?.unwrap())?);
        assert_near("in one batch", &[scored(11, score)?], &whole, 1e-12);
        Trainer::new(&mut model()?, Sgd::new(0.01), samples(4)?, score).quiet(true).fit()?;
    }
    let centred: Loss = |model, (x, _)| (model.call(x)? - model.call(x)?.mean(..)?)?.abs()?.mean(..);
    let alone = scored(1, |model, batch| Ok(Scores::new(centred(model, batch)?).count(1)))?;
    assert_near("single samples", &[scored(1, centred)?], &[alone], 1e-12);
    let summed = scored(4, |model, batch| Ok(Scores::new(summed_loop(model, batch)?).summed()))?;
    assert_near("a sum", &[summed], &[scored(11, summed_loop)?], 1e-12);
    let each =
        samples(4)?.epoch().map(|it| explained(&model()?, &it?)?.item()).collect::<Result<Vec<f64>>>()?;
    let counted = scored(4, |model, batch| Ok(Scores::new(explained(model, batch)?).count(1)))?;
    assert_near("a mean", &[counted], &[each.iter().sum::<f64>() / 3.0], 1e-12);
    Ok(())
}

/// The training loss, the validation loss and the weights, after an epoch on `count` samples.
pub(super) fn epoch<S: Into<Scores>>(
    [count, size, accumulate]: [usize; 3],
    lr: f64,
    loss: impl Fn(&Linear, &Batch) -> Result<S>,
) -> Result<Vec<f64>> {
    let x = (Tensor::arange(count * 3)?.to_dtype(DType::F64)? * 1.7)?.sin()?.reshape([count, 3])?;
    let data = || Result::<_>::Ok(from_tensors(&x, &x.argmax(1)?)?.batch(size).collate());
    let mut model = model()?;
    let trainer = Trainer::new(&mut model, Sgd::new(lr), data()?, loss).validation(data()?);
    let history = trainer.accumulate(accumulate).quiet(true).fit()?;
    Ok([vec![history.epochs()[0]["loss"], history.epochs()[0]["val_loss"]], weights(&model)].concat())
}

pub(super) fn length(batch: &Batch) -> Result<f64> {
    Ok(batch.0.sizes()?[0] as f64)
}

#[test]
fn a_loss_without_a_formula_is_not_accumulated() -> Result<()> {
    let summed_loop: Loss = |model, batch| total(one_by_one(model, batch)?);
    let losses: [Loss; 5] = [
        summed_loop,
        |model, batch| {
            Tensor::cat(&vec![squares(model, batch)?; 28], 1)?.index_select(0, &labels(&[0, 2])?)?.mean(..)
        },
        |model, batch| Tensor::stack(&one_by_one(model, batch)?, 0)?.sum(..),
        |model, batch| squares(model, batch)?.index_select(0, &labels(&[0, 2])?)?.mean(..),
        |model, batch| {
            let count = mask(batch)?.sum(..)?;
            count.gt(0)?.where_cond((masked_sum(model, batch)? / &count)?, &count)
        },
    ];
    for loss in losses {
        assert_fails(stepped(7, loss), &["no formula", "count(n)`", "summed()`"]);
    }
    let summed = |model: &Linear, batch: &Batch| Ok(Scores::new(summed_loop(model, batch)?).summed());
    assert_near("the mend", &stepped(4, summed)?, &stepped(11, summed_loop)?, 1e-12);

    let contrastive: Loss = |model, (x, _)| {
        let (logits, own) = (model.call(x)?.matmul(&x.t()?)?, Tensor::arange(x.sizes()?[0])?);
        (cross_entropy(&logits, &own)? + cross_entropy(&logits.t()?, &own)?)? / 2
    };
    let counted = |model: &Linear, batch: &Batch| {
        Ok(Scores::new(contrastive(model, batch)?).count(batch.0.sizes()?[0]))
    };
    assert_near("contrastive", &stepped(4, contrastive)?, &stepped(4, counted)?, 1e-12);
    Ok(())
}

#[test]
fn a_score_that_ties_its_samples_together_is_not_added_up() -> Result<()> {
    let ones = Tensor::ones([16, 1])?;
    let score = |size, loss: Loss| {
        evaluate(&mut zeros()?, &from_tensors(&ones, &ones)?.batch(size).collate(), loss).map(|it| it["loss"])
    };
    let losses: [(Loss, f64); 4] = [
        (|_, (x, _)| x.norm(..)? / x.dim(0)?, 0.25),
        (|_, (x, _)| (x * x.softmax(0)?)?.sum(..), 1.0),
        (|_, (x, _)| (x * x.cumsum(0)?)?.mean(..), 8.5),
        (|_, (x, _)| x.sum(..)? / 16, 1.0),
    ];
    for (loss, whole) in losses {
        assert_near("one batch", &[score(16, loss)?], &[whole], 1e-6);
        assert_fails(score(4, loss), &["count(n)`"]);
    }
    assert_near("a norm", &[score(4, |_, (x, _)| x.norm(..))?], &[4.0], 1e-6);
    assert_near("a count", &[score(4, |_, (x, _)| x.repeat([1, 4])?.sum(..)? / 16)?], &[1.0], 1e-6);
    Ok(())
}

#[test]
fn a_count_leaves_a_metric_its_own_formula() -> Result<()> {
    let (logits, classes) = (Tensor::randn([6, 3])?, labels(&[0, 1, 2, 2, 1, 0])?);
    let scores = |_: &Linear, (x, y): &Batch| {
        Ok(Scores::new(cross_entropy(x, y)?).metric("perplexity", perplexity(x, y)?).count(2))
    };
    let found = evaluate(&mut zeros()?, &from_tensors(&logits, &classes)?.batch(2).collate(), scores)?;
    assert_near("perplexity", &[found["perplexity"]], &as_f64(&perplexity(&logits, &classes)?), 1e-5);
    Ok(())
}

#[test]
fn a_mask_over_its_own_mean_weighs_as_in_one_batch() -> Result<()> {
    fn weight(batch: &Batch) -> Result<Tensor> {
        let mask = (mask(batch)? + 0.1)?;
        &mask / mask.mean(..)?
    }
    fn guarded(x: Tensor) -> Result<Tensor> {
        x.isnan()?.where_cond(0.0, &x)
    }
    let losses: [Loss; 6] = [
        |model, batch| guarded((squares(model, batch)?.sum(1)? * guarded(weight(batch)?)?)?)?.mean(..),
        |model, batch| (squares(model, batch)?.sum(1)? * weight(batch)?)?.nan_to_num(0.0)?.mean(..),
        |model, batch| (squares(model, batch)?.sum(1)? * weight(batch)?)?.mean(..),
        |model, batch| ((squares(model, batch)? * 0.5)? * weight(batch)?.unsqueeze(1)?)?.mean(..),
        |model, batch| (weight(batch)? * squares(model, batch)?.mean(1)?)?.sum(..)? / length(batch)?,
        |model, batch| (squares(model, batch)? / batch.0.abs()?.max(..)?)?.mean(..),
    ];
    for (loss, size) in losses.into_iter().flat_map(|it| [(it, 3), (it, 4)]) {
        assert_near("the score", &[scored(size, loss)?], &[scored(11, loss)?], 1e-12);
        assert_near("the step", &stepped(size, loss)?, &stepped(11, loss)?, 1e-12);
    }
    let tied: [Loss; 3] = [
        |_, batch| weight(batch)?.square()?.mean(..),
        |_, batch| (mask(batch)? + weight(batch)?)?.mean(..),
        |_, batch| (mask(batch)? / weight(batch)?)?.mean(..),
    ];
    tied.into_iter().for_each(|loss| assert_fails(scored(4, loss), &["one batch"]));
    Ok(())
}

#[test]
fn a_sum_over_samples_that_are_tied_together_is_not_added_up() -> Result<()> {
    let weighted: Loss = |model, batch| {
        let errors = squares(model, batch)?.sum(1)?;
        (&errors * errors.detach().softmax(0)?)?.sum(..)
    };
    let each = samples(3)?
        .take(3)
        .epoch()
        .map(|it| weighted(&model()?, &it?)?.item::<f64>())
        .sum::<Result<f64>>()?;
    let fit = |accumulate| {
        let data = samples(3)?.take(3);
        Trainer::new(&mut model()?, Sgd::new(1e-15), data, weighted).accumulate(accumulate).quiet(true).fit()
    };
    assert_near("the mean", &[fit(1)?.epochs()[0]["loss"]], &[each / 3.0], 1e-9);
    assert_fails(fit(3), &["count(n)`"]);
    Ok(())
}

#[test]
fn a_ratio_to_the_variance_of_a_batch_is_not_accumulated() {
    let unexplained: Loss =
        |model, batch @ (x, _)| squares(model, batch)?.mean(..)? / (x - x.mean(..)?)?.square()?.mean(..)?;
    assert_fails(stepped(4, unexplained), &["no formula of sums and means"]);
}

#[test]
fn a_count_of_tokens_leaves_a_mean_over_samples_alone() -> Result<()> {
    let scores = evaluate(&mut model()?, &samples(4)?, |model, batch| {
        let (loss, kept) = (squares(model, batch)?.mean(..)?, mask(batch)?.sum(..)?);
        Ok(Scores::new(loss)
            .count(1 + kept.item::<f64>()? as usize)
            .metric("kept", (kept / batch.0.dim(0)?)?))
    })?;
    assert_near("the share", &[scores["kept"]], &[6.0 / 11.0], 1e-12);
    Ok(())
}
