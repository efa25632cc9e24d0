//! Losses that are given values of another meaning than theirs.

use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, assert_near};

#[test]
fn a_loss_refuses_values_on_another_scale() -> Result<()> {
    let logits = Tensor::randn([2, 2, 3])?.apply(&Linear::new(3, 3))?.flatten(0, 1)?;
    let (p, log_p, labels) = (logits.softmax(-1)?, logits.log_softmax(-1)?, Tensor::arange(4)?.clamp(0, 2)?);
    assert_fails(cross_entropy(&p, &labels), &["expects logits", "leave it out"]);
    assert_fails(cross_entropy(&logits, &logits.detach()), &["probabilities as its target", "`softmax`"]);
    assert_fails(nll_loss(&p, &labels), &["`log_softmax` in its place"]);
    assert_fails(nll_loss(&logits, &labels), &["a linear layer", "call `log_softmax`"]);
    assert_fails(kl_div(&p, &p), &["log-probabilities as its input"]);
    assert_fails(kl_div(&log_p, &log_p), &["probabilities as its target"]);
    assert_fails(KlDivLoss::new().log_target(true).call(&(log_p.clone(), p.clone())), &["as its target"]);
    let twice = binary_cross_entropy_with_logits(&logits.sigmoid()?.unsqueeze(0)?, &p.unsqueeze(0)?);
    assert_fails(twice, &["use `binary_cross_entropy`"]);
    assert_fails(kl_div(&(&logits / 2)?, &p), &["a linear layer"]);
    assert_fails(nll_loss(&p.log_softmax(-1)?, &labels), &["applied twice"]);
    assert_fails(nll_loss(&logits.log_softmax(0)?, &labels), &["along another"]);
    nll_loss(&logits.narrow(0, 0, 3)?.log_softmax(0)?, &Tensor::arange(3)?)?;
    nll_loss(&logits.t()?.log_softmax(0)?.t()?, &labels)?;
    let first = p.narrow(1, 0, 1)?;
    assert_fails(binary_cross_entropy(&logits.apply(&Linear::new(3, 1))?.softmax(1)?, &first), &["always 1"]);
    binary_cross_entropy(&logits.narrow(1, 0, 1)?.softmax(1)?, &first)?;
    kl_div(&p.log_softmax(0)?, &p)?;
    assert_fails(Sampler::new().sample(&index!(p[0])?, &[]), &["expects logits"]);
    Sampler::greedy().sample(&index!(p[0])?, &[])?;
    let pooled = Tensor::ones([4, 1, 2])?.apply(&Conv1d::new(1, 3, 1))?.mean(-1)?;
    assert_fails(nll_loss(&pooled, &labels), &["a convolution"]);
    let mut adapted = Linear::new(3, 3);
    adapted.add_lora("weight", Lora::new(1))?;
    assert_fails(nll_loss(&adapted.call(&p)?, &labels), &["a linear layer"]);
    let (targets, lengths) = (Tensor::arange(2)?.narrow(0, 1, 1)?, Tensor::arange(2)?.narrow(0, 1, 1)?);
    assert_fails(
        ctc_loss(&p.unsqueeze(0)?, &targets.unsqueeze(0)?, &lengths, &lengths),
        &["log-probabilities"],
    );

    let expected = as_f64(&cross_entropy(&logits, &labels)?);
    let picked = (-NllLoss::new().reduction("none").call(&(p.clone(), labels.clone()))?)?;
    for loss in [
        cross_entropy(&p.log()?, &labels)?,
        cross_entropy(&log_p, &labels)?,
        nll_loss(&log_p, &labels)?,
        cross_entropy(&(&logits / 1)?, &labels)?,
        (-picked.log()?.mean(..)?)?,
    ] {
        assert_near("the loss", &as_f64(&loss), &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn the_padding_of_a_target_is_not_scored() -> Result<()> {
    let padded =
        InMemory::new([Tensor::ones([3])?, Tensor::ones([1])?]).batch(2).collate_padded(0.0).next()?;
    let (padded, x) = (padded.expect("a batch"), (Tensor::ones([2, 3])? * 0.5)?);
    let (y, mask) = (padded.values(), padded.mask().to_dtype(DType::F32)?);
    for loss in [mse_loss, l1_loss, huber_loss, binary_cross_entropy, binary_cross_entropy_with_logits] {
        assert_fails(loss(&x, y), &["the padding of its target", "`mask()`"]);
        loss(&x.narrow(1, 0, 1)?, &y.narrow(1, 0, 1)?)?;
    }
    let losses = MseLoss::new().reduction("none").call(&(x.clone(), y.clone()))?;
    assert_eq!(((losses * &mask)?.sum(..)? / mask.sum(..)?)?.item::<f32>()?, 0.25);
    assert_eq!(MseLoss::new().reduction("sum").call(&((&x * &mask)?, y.clone()))?.item::<f32>()?, 1.0);
    let weighted = BceLoss::new().reduction("sum").weight(&mask)?.call(&(x, y.clone()))?;
    assert_near("the weighted loss", &as_f64(&weighted), &[4.0 * 2_f64.ln()], 1e-6);
    Ok(())
}

#[test]
fn padding_is_followed_into_features_and_through_scaling() -> Result<()> {
    let frames = InMemory::new([Tensor::ones([3, 2])?, Tensor::ones([1, 2])?]);
    let (padded, x) =
        (frames.batch(2).collate_padded(0.0).next()?.expect("a batch"), Tensor::ones([2, 3, 2])?);
    let (y, mask) = (padded.values(), padded.mask().to_dtype(DType::F32)?);
    for target in [y.clone(), (y / 2)?, y.log1p()?] {
        assert_fails(mse_loss(&x, &target), &["the padding of its target"]);
    }
    let full =
        InMemory::new(vec![Tensor::ones([3, 2])?; 2]).batch(2).collate_padded(0.0).next()?.expect("a batch");
    mse_loss(&x, &(y + full.values())?)?;
    let losses = L1Loss::new().reduction("none").call(&((&x * 3)?, y.clone()))?.mean(-1)?;
    assert_eq!(((losses * &mask)?.sum(..)? / mask.sum(..)?)?.item::<f32>()?, 2.0);

    let sum = |x: Tensor| BceWithLogitsLoss::new().reduction("sum").call(&(x, y.clone()));
    assert_fails(sum((&x * mask.unsqueeze(-1)?)?), &["the padding of its target"]);
    let hidden = sum((&x * 0)?.masked_fill(&mask.eq(0)?.unsqueeze(-1)?, -30)?)?;
    assert_near("the loss", &as_f64(&hidden), &[8.0 * 2_f64.ln()], 1e-6);
    Ok(())
}

#[test]
fn binary_labels_are_zeros_and_ones() -> Result<()> {
    let (x, pair) = (Tensor::zeros([2])?, |pair: [f32; 2]| Tensor::from_vec(pair.to_vec(), [2]));
    for labels in [[0.0, 255.0], [-1.0, 1.0], [1.0, 2.0]] {
        assert_fails(binary_cross_entropy_with_logits(&x, &pair(labels)?), &["from 0 to 1", "`weight` of 0"]);
    }
    let left_out = BceWithLogitsLoss::new().reduction("sum").weight(&pair([0.0, 1.0])?)?;
    for loss in [
        left_out.call(&(x.clone(), pair([-1.0, 1.0])?))?,
        binary_cross_entropy_with_logits(&x, &pair([0.0, 1.2])?)?,
    ] {
        assert_near("the loss", &as_f64(&loss), &[2_f64.ln()], 1e-6);
    }
    Ok(())
}

#[test]
fn a_prediction_is_not_broadcast_over_the_targets_of_its_batch() -> Result<()> {
    let x = Tensor::randn([4, 1])?;
    let batches = layers_core::data::from_tensors(&x, &x.squeeze(1)?)?.batch(2).collate();
    let score = |error: fn(&Tensor, &Tensor) -> Result<Tensor>| {
        evaluate(&mut Linear::new(1, 1), &batches, |model, (x, y)| {
            Ok(Scores::new(error(&model.call(x)?, y)?.square()?.mean(..)?).count(1))
        })
    };
    assert_fails(score(|p, y| p - y), &["[2, 1] and [2] to [2, 2]", "`squeeze(1)`"]);
    assert_fails(score(|p, y| y.unsqueeze(1)? - p.squeeze(1)?), &["every target"]);
    assert_fails(score(|p, y| p.gt(0)?.eq(y.gt(0)?)?.to_dtype(DType::F32)), &["every target"]);
    assert_fails(score(|p, y| accuracy(&p.argmax(1)?, &y.gt(0)?)), &["always 0"]);
    score(|p, y| p.squeeze(1)? - y)?;
    score(|p, y| p - y.unsqueeze(0)?)?;
    score(|p, _| (p + 1)? - p.squeeze(1)?)?;
    score(|p, y| (p - p.squeeze(1)?)? * (y.unsqueeze(1)? - y)?)?;
    Ok(())
}

#[test]
fn a_metric_does_not_count_what_its_loss_ignores() -> Result<()> {
    let logits = Tensor::from_vec(vec![0_f32, 9.0, 0.0, 9.0], [2, 2])?;
    let batches = layers_core::data::from_tensors(&logits, &Tensor::arange(2)?)?.batch(2).collate();
    let score = |labels: fn(&Tensor) -> Result<Tensor>| {
        evaluate(&mut sequential![Identity], &batches, |_, batch @ (x, y)| {
            let loss = CrossEntropyLoss::new().ignore_index(0).call(batch)?;
            Ok(Scores::new(loss).metric("accuracy", accuracy(x, &labels(y)?)?))
        })
    };
    assert_fails(score(|y| Ok(y.clone())), &["the label 0, which the loss ignores"]);
    assert_eq!(score(|y| y.masked_fill(&y.eq(0)?, -100))?["accuracy"], 1.0);
    evaluate(&mut sequential![Identity], &batches, |_, batch @ (x, y)| {
        let loss = (CrossEntropyLoss::new().ignore_index(0).call(batch)? + cross_entropy(x, y)?)?;
        Ok(Scores::new(loss).metric("accuracy", accuracy(x, y)?))
    })?;
    Ok(())
}

#[test]
fn swapped_predictions_and_targets_are_refused() -> Result<()> {
    let data =
        layers_core::data::from_tensors(&Tensor::ones([4, 2])?, &Tensor::ones([4, 1])?)?.batch(2).collate();
    let mut model = sequential![Linear::new(2, 1), Sigmoid];
    let swapped = Trainer::new(&mut model, Sgd::new(0.1), data, |model, (x, y)| {
        binary_cross_entropy(y, &model.call(x)?)
    });
    assert_fails(swapped.fit(), &["swap its arguments"]);
    Ok(())
}

#[test]
fn masks_for_several_classes_are_not_pooled_as_two() -> Result<()> {
    let scores = Tensor::randn([1, 2, 4, 4])?;
    let masks = scores.gt(0)?;
    assert_fails(iou(&masks, &masks, "macro"), &["axis 1 has classes", "each column or channel"]);
    assert_fails(auroc(&scores, &masks), &["[rows, classes]"]);
    let one = masks.narrow(1, 0, 1)?;
    assert_eq!(iou(&one, &one, "macro")?.value(), 1.0);
    Ok(())
}

#[test]
fn ctc_refuses_log_probabilities_over_time() -> Result<()> {
    let (steps, one) = (Tensor::randn([1, 3, 7])?, Tensor::from_vec(vec![1_i64], [1])?);
    let loss = |axis| ctc_loss(&steps.log_softmax(axis)?.transpose(1, 2)?, &one, &(&one * 7)?, &one);
    assert_fails(loss(-1), &["along another"]);
    loss(1).map(drop)
}
