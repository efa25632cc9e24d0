//! Adaptors that draw samples with replacement.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crate::data::plan::Plan;
use crate::data::random::Purpose;
use crate::data::samples::Lookup;
use crate::data::task::Task;
use crate::data::{Dataset, Pipeline, Random, Samples};
use crate::error::{Result, bail, ensure};

pub(in crate::data) fn weighted<D: Dataset + 'static>(
    input: D,
    weights: &[f64],
    count: usize,
    seed: u64,
) -> Pipeline<D::Item> {
    let weights = weights.to_vec();
    Pipeline::adapt("Weighted", input, move |samples, epoch| {
        let (size, lookup) = places(&samples, "weighted")?;
        ensure!(
            weights.len() == size,
            Value,
            "`weighted` expects a weight for each of {size} samples, but got {}",
            weights.len()
        );
        if let Some(index) = weights.iter().position(|weight| !(weight.is_finite() && *weight >= 0.0)) {
            bail!(Value, "`weighted` expects weights of 0 or more, but weight {index} is {}", weights[index]);
        }
        let sum: f64 = weights.iter().sum();
        ensure!(
            sum > 0.0 && sum.is_finite(),
            Value,
            "`weighted` expects weights with a positive, finite sum, but theirs is {sum}"
        );
        let mut checksum = flate2::Crc::new();
        weights.iter().for_each(|weight| checksum.update(&weight.to_le_bytes()));
        let plan = samples.plan.moving(
            "weighted",
            Some(size),
            Some(epoch),
            format_args!("weighted(#{:08x}, {count}, {seed})", checksum.sum()),
        );
        let plan = plan.drawn_by("weighted");
        Ok(Samples::lookup(plan, count, draws(lookup, &weights, seed, epoch)))
    })
}

pub(in crate::data) fn balanced<X: Send + 'static>(
    input: impl Dataset<Item = (X, i64)> + 'static,
    seed: u64,
) -> Pipeline<(X, i64)> {
    let known = OnceLock::new();
    Pipeline::adapt("Balanced", input, move |samples, epoch| {
        let (size, lookup) = places(&samples, "balanced")?;
        let weights = match known.get() {
            Some(weights) => weights,
            None => {
                let weights = class_weights(size, lookup.clone(), samples.plan.clone())?;
                known.get_or_init(|| weights)
            }
        };
        ensure!(
            weights.len() == size,
            Data,
            "`balanced` needs the same samples in every epoch, but their number changed in epoch {epoch}"
        );
        let plan = samples.plan.moving("balanced", Some(size), Some(epoch), format_args!("balanced({seed})"));
        let plan = plan.drawn_by("balanced");
        Ok(Samples::lookup(plan, size, draws(lookup, weights, seed, epoch)))
    })
}

fn places<T: Send + 'static>(samples: &Samples<T>, adaptor: &str) -> Result<(usize, Lookup<T>)> {
    samples.plan.require_fixed_order(adaptor)?;
    samples.random_access(adaptor, samples.plan.instead_of_a_stream())
}

/// For each sample, one over the size of its class.
fn class_weights<X: Send + 'static>(size: usize, lookup: Lookup<(X, i64)>, plan: Plan) -> Result<Vec<f64>> {
    let told: Option<Vec<i64>> = (0..size).map(|index| lookup(index).origin.class).collect();
    let read = || {
        let labels = Samples::lookup(plan, size, move |index| lookup(index).then(|(_, label), _| Ok(label)));
        let labels: Result<_> = labels.into_iter().collect();
        labels.map_err(|error| error.context("`balanced` cannot learn a label"))
    };
    let labels = told.map_or_else(read, Ok)?;
    let mut counts = HashMap::new();
    for label in &labels {
        *counts.entry(*label).or_insert(0.0) += 1.0;
    }
    Ok(labels.iter().map(|label| 1.0 / counts[label]).collect())
}

/// Each draw has its own random stream, so any can be made without those before it.
fn draws<T: Send + 'static>(
    lookup: Lookup<T>,
    weights: &[f64],
    seed: u64,
    epoch: u64,
) -> impl Fn(usize) -> Task<T> + Send + Sync + use<T> {
    let running_sum = |sum: &mut f64, weight: &f64| {
        *sum += weight;
        Some(*sum)
    };
    let ends: Arc<[f64]> = weights.iter().scan(0.0, running_sum).collect();
    let total = ends.last().copied().unwrap_or_default();
    move |draw| {
        let point = Random::keyed(Purpose::Draw, seed, epoch, draw as u64).uniform() * total;
        // Rounding may bring the point up to the total, which belongs to no sample.
        lookup(ends.partition_point(|end| *end <= point && *end < total)).drawn(draw)
    }
}
