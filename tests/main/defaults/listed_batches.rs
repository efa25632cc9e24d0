//! Batches that are lists, which the loss closure assembles, and collated ones that a layer would take for one sample.

use layers_core::data::{Pad, from_tensors};
use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, assert_near};

type Loss<T> = fn(&Param, &Vec<T>) -> Result<Tensor>;

fn one() -> Param {
    Param::new([1], Init::ones())
}

/// The value and the gradient for `samples` as one batch must be those of a trainer, whatever its batches.
fn assert_as_one_batch<T: Tensors + Clone + Send + Sync>(samples: &Vec<T>, losses: &[Loss<T>]) -> Result<()> {
    for (index, loss) in losses.iter().enumerate() {
        let (value, gradients) = one().value_and_grad(|w| loss(w, samples))?;
        let expected = [as_f64(&value)[0], 1.0 - as_f64(&gradients[""])[0]];
        for size in [1, 2, 3, 5] {
            let (batches, mut w) = (InMemory::new(samples.clone()).batch(size), one());
            let score = evaluate(&mut w, &batches, loss)?["loss"];
            Trainer::new(&mut w, Sgd::new(1.0), batches, loss).accumulate(5).quiet(true).fit()?;
            let found = [score, as_f64(&w.tensor()?)[0]];
            assert_near(&format!("loss {index} in batches of {size}"), &found, &expected, 1e-5);
        }
    }
    Ok(())
}

fn ragged() -> Result<Vec<Tensor>> {
    [1, 2, 9, 4, 3].into_iter().map(|length| Tensor::full([length], length as f64)).collect()
}

fn means(w: &Param, batch: &[Tensor]) -> Result<Vec<Tensor>> {
    batch.iter().map(|x| (x * w)?.mean(..)).collect()
}

fn total(batch: &[Tensor], part: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    batch.iter().try_fold(Tensor::scalar(0_f32), |total, x| total + part(x)?)
}

#[test]
fn ragged_samples_weigh_as_the_loss_says() -> Result<()> {
    assert_as_one_batch(
        &ragged()?,
        &[
            |w, batch| Tensor::stack(&means(w, batch)?, 0)?.mean(..),
            |w, batch| Tensor::stack(&means(w, batch)?, 0)?.square()?.sum(..),
            |w, batch| (Tensor::cat(batch, 0)? * w)?.mean(..),
            |w, batch| {
                let padded = Tensor::collate_padded(batch.clone(), 0.0)?;
                (padded.values() * w)?.sum(..)? / padded.mask().to_dtype(DType::F32)?.sum(..)?
            },
            |w, batch| {
                let loss = |x: &Tensor| {
                    let logits = Tensor::stack(&[(x * w)?, (-x)?], 1)?;
                    cross_entropy(&(logits / 9)?, &Tensor::zeros([x.sizes()?[0]])?.to_dtype(DType::I64)?)
                };
                Tensor::stack(&batch.iter().map(loss).collect::<Result<Vec<_>>>()?, 0)?.mean(..)
            },
        ],
    )
}

#[test]
fn a_loop_adds_up_sums_and_shares() -> Result<()> {
    assert_as_one_batch(
        &ragged()?,
        &[
            |w, batch| total(batch, |x| (x * w)?.sum(..)),
            |w, batch| total(batch, |x| (x * w)?.sum(..))? / Tensor::cat(batch, 0)?.sizes()?[0],
            |w, batch| total(batch, |x| (x * w)?.mean(..))? / batch.len(),
            |w, batch| total(batch, |x| (x * w)?.mean(..)? / batch.len()),
        ],
    )
}

#[test]
fn what_has_as_many_parts_as_the_batch_is_not_its_samples() -> Result<()> {
    fn score(w: &Param, x: &Tensor) -> Result<Tensor> {
        let x = (Tensor::from_vec(vec![1_f32, 2.0, 3.0], [3])? * (x * w)?)?.sum(1)?;
        let terms = Tensor::stack(&[x.mean(..)?, x.square()?.mean(..)?], 0)?;
        terms.sum(..)? + Tensor::cat(&[w.tensor()?.expand([2])?, w.tensor()?.expand([2])?], 0)?.sum(..)?
    }
    let rows: Vec<_> = (0..5_u8).map(|it| vec![0.1, 0.2, f32::from(it) / 4.0]).collect();
    let tensors = rows.iter().map(|it| Tensor::from_vec(it.clone(), [3])).collect::<Result<Vec<_>>>()?;
    assert_as_one_batch(&rows, &[|w, rows| score(w, &Tensor::from_vec(rows.concat(), [rows.len(), 3])?)])?;
    assert_as_one_batch(
        &tensors,
        &[
            |w, batch| score(w, &Tensor::stack(batch, 0)?),
            |w, batch| score(w, &Tensor::stack(batch, 1)?.transpose(0, 1)?),
        ],
    )
}

#[test]
fn a_total_over_a_list_is_a_mean_only_if_it_is_divided() -> Result<()> {
    let total = |w: &Param, batch: &Vec<Tensor>| total(batch, |x| (x * w)?.mean(..));
    let batches = InMemory::new(ragged()?).batch(3);
    let score = evaluate(&mut one(), &batches, |w, batch| total(w, batch)? / batch.len())?["loss"];
    assert_near("the mean", &[score], &[3.8], 1e-6);
    assert_fails(evaluate(&mut one(), &batches, total), &["summed()"]);
    Ok(())
}

#[test]
fn plain_rows_and_texts_are_followed_once_they_are_tensors() -> Result<()> {
    fn column(rows: &[(f32, f32)], of: fn(&(f32, f32)) -> f32) -> Result<Tensor> {
        Tensor::from_vec(rows.iter().map(of).collect(), [rows.len()])
    }
    assert_as_one_batch(
        &vec![(1.0, 0.0), (2.0, 1.0), (3.0, 0.0), (4.0, 7.0), (9.0, 1.0)],
        &[
            |w, rows| mse_loss(&(column(rows, |it| it.0)? * w)?, &column(rows, |it| it.1)?),
            |w, rows| (column(rows, |it| it.0)? * w)?.sum(..),
        ],
    )?;
    assert_as_one_batch(
        &Vec::from(["a", "bb", "c", "dddd", "eee"].map(String::from)),
        &[|w, texts| {
            let padded = |text: &String| {
                (0..4)
                    .map(|at| text.as_bytes().get(at).map_or(0.0, |&it| f32::from(it - 96)))
                    .collect::<Vec<_>>()
            };
            let x = Tensor::from_vec(texts.iter().flat_map(padded).collect(), [texts.len(), 4])?;
            (&x * w)?.sum(..)? / x.ne(0)?.to_dtype(DType::F32)?.sum(..)?
        }],
    )
}

#[test]
fn the_rows_of_a_table_are_no_sequence() -> Result<()> {
    let x = Tensor::randn([4, 2])?;
    let rows = from_tensors(&x, &x)?.batch(2).collate();
    let sequences = InMemory::new([(x.narrow(0, 0, 2)?, x.narrow(0, 0, 2)?)]);
    for mut model in [
        sequential![Lstm::new(2, 2)],
        sequential![TransformerEncoderLayer::new(2, 1)],
        sequential![Conv1d::new(2, 2, 1)],
    ] {
        let loss = |model: &Sequential, (x, _): &(Tensor, Tensor)| model.call(x)?.mean(..);
        assert_fails(evaluate(&mut model, &rows, loss), &["would read the samples of the batch [2, 2]"]);
        evaluate(&mut model, &sequences, loss)?;
        evaluate(&mut model, &rows, |model, (x, _)| {
            Ok(Scores::new(model.call(&x.unsqueeze(0)?)?.mean(..)?).count(1))
        })?;
    }
    let mut depthwise = sequential![Conv1d::new(2, 2, 1).groups(2)];
    evaluate(&mut depthwise, &rows, |model, (x, _)| model.call(x)?.mean(..))?;
    Ok(())
}

#[test]
fn plain_labels_are_followed_beside_tensors() -> Result<()> {
    let samples: Vec<_> = ragged()?.into_iter().zip([0_i64, 0, 1, 0, 1]).collect();
    assert_as_one_batch(
        &samples,
        &[|w, batch| {
            let (inputs, labels): (Vec<_>, Vec<_>) = batch.iter().cloned().unzip();
            let mask = Tensor::from_vec(labels, [batch.len()])?.to_dtype(DType::F32)?;
            (Tensor::stack(&means(w, &inputs)?, 0)? * &mask)?.sum(..)? / mask.sum(..)?.clamp_min(1)?
        }],
    )
}

#[test]
fn a_mapped_list_is_samples_or_fields() -> Result<()> {
    for size in 1..=4 {
        let batches = InMemory::new(ragged()?).batch(size);
        let reversed = batches.clone().map(|it| Ok(Vec::from_iter(it.into_iter().rev())));
        let of_samples = evaluate(&mut one(), &reversed, |w, it| Tensor::stack(&means(w, it)?, 0)?.mean(..))?;
        let fields = batches.map(|it| Ok(vec![Tensor::stack(&means(&one(), &it)?, 0)?; 2]));
        let of_fields = evaluate(&mut one(), &fields, |w, it| ((&it[0] + &it[1])? * w)?.mean(..))?;
        assert_near("the means", &[of_samples["loss"], of_fields["loss"]], &[3.8, 7.6], 1e-6);
    }
    Ok(())
}

#[test]
fn a_sum_over_packed_graphs_is_not_added_up_when_it_is_divided_by_their_number() -> Result<()> {
    let nodes = |graph: usize| 5 + graph * graph % 7;
    let score = |size, loss: fn(Tensor, usize) -> Result<Tensor>| {
        let graphs = layers_core::data::from_fn(32, move |graph| Tensor::ones([nodes(graph)]));
        let packed = graphs.batch(size).map(|it| Ok((Tensor::cat(&it, 0)?, it.len())));
        evaluate(&mut sequential![Identity], &packed, |_, (x, count)| loss(x.sum(..)?, *count))
            .map(|it| it["loss"])
    };
    for size in [1, 2, 4, 16] {
        assert_fails(score(size, |sum, count| sum / count), &["count(n)"]);
    }
    assert_fails(score(4, |sum, count| sum * (1.0 / count as f64)), &["count(n)"]);
    let total = (0..32).map(nodes).sum::<usize>() as f64;
    let found = [score(5, |sum, count| sum / count)?, score(8, |sum, _| sum * 0.25)?];
    assert_near("the scores", &found, &[total / 32.0, total / 4.0], 1e-6);
    for size in [1, 2, 4] {
        let graphs = layers_core::data::from_fn(32, move |graph| Tensor::ones([nodes(graph)]));
        let packed = graphs.batch(size).map(|it| Ok((Tensor::cat(&it, 0)?, Tensor::ones([it.len()])?)));
        let read = evaluate(&mut sequential![Identity], &packed, |_, (x, y)| x.sum(..)? / y.dim(0)?)?;
        assert_near("by the labels' length", &[read["loss"]], &[total / 32.0], 1e-6);
    }
    Ok(())
}
