//! Telling whether a model is an adapter's base, from a few values of each weight.
//!
//! A checksum would not do, since an adapter that was tuned on a quantised base suits the full one.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use crate::checkpoint;
use crate::device::{DType, Device};
use crate::error::{Error, Result, ensure, err};
use crate::module::field::Field;
use crate::module::rule::Rule;
use crate::module::walk::weights;
use crate::module::{Param, Slot};
use crate::tensor::Tensor;

/// Beside PEFT's files, which have no place for this.
pub(super) const SAMPLES: &str = "base_samples.safetensors";
/// The elements that quantisation gives one scale.
const BLOCK: usize = 32;

/// Two rows of a weight, as a matrix. A vector is one row. No more of a compact weight is expanded.
fn rows(weight: &Tensor) -> Result<Tensor> {
    let weight =
        if weight.ndims() < 2 { weight.reshape([1.into(), weight.numel()])? } else { weight.clone() };
    let count = weight.dim(0)?.size()? as i64;
    let chosen = Tensor::from_vec(vec![count / 3, 2 * count / 3], [2])?.to_device(weight.device())?;
    weight.index_select(0, &chosen)?.flatten(1, -1)
}

fn first_blocks(matrix: &Tensor) -> Result<Tensor> {
    matrix.narrow(1, 0, matrix.dim(1)?.size()?.min(BLOCK))?.to_device(Device::Cpu)?.to_dtype(DType::F32)
}

pub(super) fn sample(weight: &Tensor) -> Result<Tensor> {
    if weight.numel().is(0) { Tensor::zeros([2, 0]) } else { first_blocks(&rows(weight)?) }
}

pub(super) fn numbers(sample: &Tensor) -> Result<Vec<f64>> {
    sample.to_dtype(DType::F64)?.to_vec()
}

/// Samples of the base's weight before each merge, and now.
fn stages(slot: &Slot) -> Result<Vec<Vec<f64>>> {
    let history = slot.history().clone();
    let values = history.replaced.map_or_else(|| slot.values(), |it| Ok(it.0))?;
    Ok([history.before_merges, vec![numbers(&sample(&values)?)?]].concat())
}

fn largest(block: &[f64]) -> f64 {
    block.iter().fold(0.0, |most, it| it.abs().max(most))
}

/// How far storage may have moved an element of `block`: by a share of itself, and by a share of the largest. The values tell
/// that, as they may have been widened since.
fn rounding(block: &[f64]) -> (f64, f64) {
    let has_zero_bits = |count| block.iter().all(|&it| (it as f32).to_bits().trailing_zeros() >= count);
    // Whole steps, as far as `bf16` would keep them.
    let has_steps = |count: i32| {
        let step = largest(block) / f64::from(count);
        block.iter().map(|it| it / step).all(|it| (it - it.round()).abs() <= it.abs() / 128.0)
    };
    let levels = || block.iter().map(|it| (it + 0.0).to_bits()).collect::<HashSet<_>>().len();
    match block.len() {
        // Four bits miss by up to 1/8. Eight bits miss by 1/250, and so may `bf16` before and after them.
        BLOCK if levels() <= 16 => (0.0, 1.0 / 7.0),
        BLOCK if (64..=127).any(has_steps) => (0.0, 1.0 / 80.0),
        _ if has_zero_bits(16) => (1.0 / 220.0, 0.0),
        _ if has_zero_bits(13) => (1.0 / 2000.0, 0.0),
        _ => (0.0, 1e-6),
    }
}

/// Whether two samples differ by no more than their precisions explain.
fn are_alike(first: &[f64], second: &[f64]) -> bool {
    /// Twice what `f16` loses of the smallest numbers.
    const FLOOR: f64 = 6e-8;
    let width = first.len().div_ceil(2).max(1);
    first.len() == second.len()
        && first.chunks(width).zip(second.chunks(width)).all(|(first, second)| {
            let (one, other) = (rounding(first), rounding(second));
            let of_block = one.1.max(other.1) * largest(first).max(largest(second)) + FLOOR;
            !first
                .iter()
                .zip(second)
                .any(|(a, b)| (a - b).abs() > one.0 * a.abs() + other.0 * b.abs() + of_block)
        })
}

/// A sample of what the LoRA of `param` adds.
fn term(param: &Param) -> Result<Option<Vec<f64>>> {
    let Some((Rule::Lora { alpha }, [down, up])) = param.rule().zip(param.factors()) else { return Ok(None) };
    if param.shape().numel().is(0) {
        return Ok(None);
    }
    let down = first_blocks(&down.slot().values()?.flatten(1, -1)?)?;
    let up = rows(&up.slot().values()?)?.to_device(Device::Cpu)?.to_dtype(DType::F32)?;
    numbers(&(up.matmul(&down)? * (alpha / down.dim(0)?.size()? as f64))?).map(Some)
}

/// Whether `term` explains most of the way from one sample to another.
fn is_step(term: &[f64], from: &[f64], to: &[f64]) -> bool {
    let squares = |share: f64| {
        from.iter()
            .zip(to)
            .zip(term)
            .map(|((from, to), term)| (to - from - share * term).powi(2))
            .sum::<f64>()
    };
    from.len() == term.len() && 4.0 * squares(1.0) < squares(0.0)
}

/// A fingerprint of each `Columns` and `Vocabulary`, by its path. They hold no weights, so an adapter cannot bring them.
pub(super) fn meanings(model: &dyn Field) -> Result<IndexMap<String, Tensor>> {
    let as_tensor = |(path, it): (_, u64)| Ok((path, Tensor::from_vec(vec![it.cast_signed()], [1])?));
    checkpoint::meanings::of(model).into_iter().map(as_tensor).collect()
}

/// Refuses a model that has the `new` parameters' terms already, or other weights than were `sampled`. Those that the
/// adapter `sets` do not matter.
pub(super) fn check(
    model: &dyn Field,
    sampled: &IndexMap<String, Tensor>,
    new: &HashMap<String, Param>,
    sets: &HashMap<String, Tensor>,
) -> Result<()> {
    for (path, own) in meanings(model)? {
        ensure!(
            sampled
                .get(&path)
                .map_or(Ok(true), |saved| Ok::<_, Error>(saved.to_le_bytes()? == own.to_le_bytes()?))?,
            Checkpoint,
            "it was tuned with other columns or names in `{path}`; give the model those first, or keep the whole model with `save`"
        );
    }
    let all = weights(model);
    let set: HashSet<_> =
        all.iter().filter(|it| sets.contains_key(&it.path)).map(|it| it.slot.id()).collect();
    let (mut terms, mut merged, mut other) = (0, 0, None);
    for it in all.iter().filter(|it| !set.contains(&it.slot.id())) {
        let saved = sampled.get(&it.path).map(numbers).transpose()?;
        let term = new.get(&it.path).map_or(Ok(None), term)?.filter(|it| it.iter().any(|&it| it != 0.0));
        if saved.is_none() && it.slot.history().before_merges.is_empty() {
            continue;
        }
        let stages = stages(it.slot)?;
        if let Some(term) = term {
            let steps = stages.iter().zip(&stages[1..]).chain(saved.iter().zip(stages.last()));
            terms += 1;
            merged += usize::from(steps.into_iter().any(|(from, to)| is_step(&term, from, to)));
        }
        if saved.is_some_and(|saved| !stages.iter().any(|own| are_alike(&saved, own))) {
            other.get_or_insert(&it.path);
        }
    }
    ensure!(
        2 * merged <= terms,
        Checkpoint,
        "it is merged into this model already, and would count twice; use the model as it is, or load the base's weights first"
    );
    let Some(path) = other else { return Ok(()) };
    Err(err!(
        Checkpoint,
        "it was tuned on a model whose `{path}` had other values; first load the weights that it was tuned on. To use it on \
         another base on purpose, delete its {SAMPLES}"
    ))
}
