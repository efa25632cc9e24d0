//! Metrics against scikit-learn's, which `tools/metric_cases.py` writes.

use layers_core::prelude::*;
use serde::Deserialize;

use super::{assert_resumes, kept};
use crate::common::{assert_fails, assert_near};
use crate::train::{batches, net};

#[derive(Deserialize)]
struct Cases {
    logits: Vec<f64>,
    labels: Vec<i64>,
    scores: IndexMap<String, f64>,
    matrix: Vec<i64>,
}

fn scores(logits: &Tensor, labels: &Tensor) -> Result<Scores> {
    let (first, is_first) =
        (logits.select(1, 0)?, labels.eq(-100)?.where_cond(-100, labels.eq(0)?.to_dtype(DType::I64))?);
    let mut scores = Scores::new(cross_entropy(logits, labels)?)
        .metric("accuracy", accuracy(logits, labels)?)
        .metric("top 2", top_k_accuracy(logits, labels, 2)?)
        .metric("perplexity", perplexity(logits, labels)?)
        .metric("auroc", auroc(logits, labels)?)
        .metric("auroc binary", auroc(&first.round()?.unsqueeze(1)?, &is_first)?);
    type Score = fn(&Tensor, &Tensor, &str) -> Result<Metric>;
    for (name, score) in
        [("precision", precision as Score), ("recall", recall), ("f1", f1_score), ("iou", iou)]
    {
        scores = scores.metric(format!("{name} binary"), score(&first.gt(0.5)?, &is_first, "binary")?);
        for average in ["macro", "micro", "weighted"] {
            scores = scores.metric(format!("{name} {average}"), score(logits, labels, average)?);
        }
    }
    Ok(scores)
}

#[test]
fn each_is_scikit_learns_in_batches_of_any_size() -> Result<()> {
    let cases: Cases = serde_json::from_str(include_str!("../../fixtures/train/metrics.json")).unwrap();
    let (logits, labels) = (Tensor::from_vec(cases.logits, [60, 5])?, Tensor::from_vec(cases.labels, [60])?);
    for size in [1, 7, 60] {
        let mut batches = from_tensors(&logits, &labels)?.batch(size).collate();
        let found = evaluate(&mut Identity::new(), &batches, |_, (logits, labels)| scores(logits, labels))?;
        assert_eq!(found.len(), cases.scores.len() + 1);
        cases.scores.iter().for_each(|(name, &score)| assert_near(name, &[found[name]], &[score], 1e-12));

        let (mut matrix, mut totals) = (ConfusionMatrix::default(), <[Metric; 3]>::default());
        for batch in batches.epoch() {
            let (logits, labels) = batch?;
            matrix.add(&ConfusionMatrix::new(&logits, &labels)?);
            totals[0].add(accuracy(&logits, &labels)?)?;
            totals[1].add(perplexity(&logits, &labels)?)?;
            totals[2].add(auroc(&logits.softmax(1)?, &labels)?)?;
        }
        assert_eq!(matrix.counts()?.to_vec::<i64>()?, cases.matrix);
        let expected = ["accuracy", "perplexity", "auroc"].map(|name| cases.scores[name]);
        assert_near("by hand", &totals.map(|it| it.value()), &expected, 1e-12);
    }
    Ok(())
}

#[test]
fn a_run_keeps_its_metrics_through_a_checkpoint() -> Result<()> {
    assert_resumes(
        || net(0),
        |model, folder, stop| {
            let trainer = Trainer::new(model, AdamW::new(0.05), batches(24, 8), |model, (x, y)| {
                let logits = model.call(x)?;
                Ok(Scores::new(cross_entropy(&logits, y)?)
                    .metric("f1", f1_score(&logits, y, "binary")?)
                    .metric("auroc", auroc(&logits, y)?))
            });
            kept(trainer, folder, stop).validation(batches(10, 4)).maximize("val_auroc").fit().map(drop)
        },
    )
}

#[test]
fn what_could_be_misread_is_refused() -> Result<()> {
    let (labels, logits) = (Tensor::arange(3)?, Tensor::eye(3)?);
    assert_fails(f1_score(&logits, &labels, "binary"), &["there are 3", "\"macro\""]);
    assert_fails(f1_score(&logits, &labels, "mean"), &["\"weighted\""]);
    assert_fails(f1_score(&Tensor::ones([3, 1])?, &labels, "macro"), &["`logits.gt(0)?`"]);
    assert_fails(recall(&logits.gt(0)?, &logits, "macro"), &["each column"]);
    assert_fails(recall(&labels, &(&labels - 1)?, "macro"), &["label -1", "-100"]);
    assert_fails(iou(&labels.gt(0)?, &(&labels / 2)?, "binary"), &["whole numbers"]);
    assert_fails(auroc(&Tensor::ones([3])?, &labels), &["label 2"]);
    assert_fails(auroc(&(&logits * f64::NAN)?, &labels), &["NaN"]);
    assert!(auroc(&Tensor::rand([3])?, &labels.zeros_like()?)?.value().is_nan());
    let mut total = f1_score(&logits, &labels, "macro")?;
    assert_fails(total.add(recall(&logits, &labels, "macro")?), &["different kinds"]);
    assert_fails(Metric::default().add(logits.mean(..)?), &["`evaluate`"]);
    Ok(())
}

#[test]
fn a_mean_over_selected_elements_keeps_its_count() -> Result<()> {
    let x = Tensor::from_vec(vec![1_f32, 2.0, -1.0, 6.0, -1.0, -1.0, 7.0], [7])?;
    for size in [1, 2, 3, 7] {
        let batches = from_tensors(&x, &x)?.batch(size).collate();
        let found = evaluate(&mut Identity::new(), &batches, |_, (x, _)| {
            x.masked_select(&x.gt(0)?)?.square()?.mean(..)
        })?;
        assert_near("mean", &[found["loss"]], &[22.5], 1e-5);
    }
    Ok(())
}

#[test]
fn auroc_ranks_logits_whatever_a_batch_looks_like() -> Result<()> {
    let area = |logits: [[f32; 2]; 4], size| {
        let logits = Tensor::from_vec(logits.concat(), [4, 2])?;
        let batches =
            from_tensors(&logits, &Tensor::arange(4)?.ge(2)?.to_dtype(DType::I64)?)?.batch(size).collate();
        let found = evaluate(&mut Identity::new(), &batches, |_, (x, y)| {
            Ok(Scores::new(cross_entropy(x, y)?).metric("auroc", auroc(x, y)?))
        });
        found.map(|it| it["auroc"])
    };
    // The first row could pass for probabilities, and the second set's all round to 1.
    for logits in [
        [[0.05, 0.95], [0.0, -3.0], [0.0, 1.5], [0.0, 2.0]],
        [[0.0, 40.0], [0.0, 50.0], [0.0, 60.0], [0.0, 70.0]],
    ] {
        assert_eq!([area(logits, 1)?, area(logits, 4)?], [1.0; 2]);
    }
    Ok(())
}

#[test]
fn a_table_of_labels_is_scored_by_column_or_refused() -> Result<()> {
    let labels = Tensor::from_vec(vec![0_i64, 0, 1, 1], [2, 2])?;
    assert_eq!(auroc(&Tensor::from_vec(vec![0.1_f32, 0.7, 0.2, 0.8], [2, 2])?, &labels)?.value(), 1.0);
    assert_fails(f1_score(&labels, &labels, "macro"), &["`flatten`", "each column"]);
    Ok(())
}

#[test]
fn logits_with_nan_predict_no_class() -> Result<()> {
    let logits = Tensor::from_vec(vec![f32::NAN, 0.0, 1.0, 2.0, 0.0, 1.0], [2, 3])?;
    let [counted, ignored] = [0_i64, -100].map(|first| Tensor::from_vec(vec![first, 0], [2]).unwrap());
    for score in [accuracy, |logits: &Tensor, labels: &Tensor| top_k_accuracy(logits, labels, 2)] {
        assert!(score(&logits, &counted)?.item::<f32>()?.is_nan());
        assert_eq!(score(&logits, &ignored)?.item::<f32>()?, 1.0);
    }
    assert_fails(f1_score(&logits, &counted, "macro"), &["NaN"]);
    assert_eq!(f1_score(&logits, &ignored, "macro")?.value(), 1.0);
    Ok(())
}

#[test]
fn equal_scores_rank_the_last_class_first() -> Result<()> {
    let hits = |label: i64| {
        top_k_accuracy(&Tensor::zeros([1, 5])?, &Tensor::from_vec(vec![label], [1])?, 2)?.item::<f32>()
    };
    assert_eq!([hits(0)?, hits(2)?, hits(3)?, hits(4)?], [0.0, 0.0, 1.0, 1.0]);
    Ok(())
}
