//! Averaging gradients over the ranks.

use std::collections::HashMap;
use std::ops::Mul;

use mpi::traits::Equivalence;

use super::World;
use super::exchange::out_of_step;
use super::replica::{buckets, distinct_weights};
use crate::device::{DType, Element};
use crate::error::{Result, ensure};
use crate::module::walk::Weight;
use crate::module::{Gradient, Gradients, Module};
use crate::tensor::Tensor;
use crate::train::scores::tallies;
use crate::train::tally::Tally;

const CALL: &str = "average";

/// Gradients by the id of their parameter's slot.
type BySlot<'a> = HashMap<u64, &'a Gradient>;

#[located]
impl World {
    /// Turns `gradients`, a mean over this rank's `count` samples, into the mean over all ranks' samples. Where
    /// the loss is `cross_entropy` or `nll_loss`, its own divisor takes the place of `count`: the labels that are not
    /// ignored, or their class weights.
    ///
    /// A rank that has no batch passes `Gradients::default()` and 0. A parameter that only some ranks used gets
    /// a gradient on all. Buffers that are not frozen, such as batch norm's statistics, take the values of the
    /// first rank with samples. The first call for a model refuses one that differs between the ranks.
    pub fn average(&self, model: &dyn Module, gradients: &mut Gradients, count: usize) -> Result<()> {
        *gradients = self.together(CALL, || {
            let first = distinct_weights(model)?.first().map_or(0, |weight| weight.slot.id());
            if self.any(!self.compared.borrow().contains(&first))? {
                self.require_same_model(model)?;
                self.require_same_parameters(model, "call `broadcast` on the model first")?;
                self.compared.borrow_mut().insert(first);
            }
            let own = tallies(gradients.formula.as_slice(), count)?.pop().filter(Tally::is_mean);
            let ranks = self.gather(CALL, &(count, if count == 0 { Some(Tally::default()) } else { own }))?;
            let total: f64 = ranks.iter().map(|(count, _)| *count as f64).sum();
            ensure!(total > 0.0, Value, "`average` needs a count above 0 on some rank, but all gave 0");
            let known: Option<Vec<_>> = ranks.iter().map(|(_, tally)| tally.clone()).collect();
            let by_count = || ranks.iter().map(|(count, _)| *count as f64 / total).collect();
            let shares = known.and_then(|it| shares(it.into_iter()).ok()).unwrap_or_else(by_count);
            self.averaged(model, gradients, &shares)
        })?;
        Ok(())
    }

    /// The sum of each rank's gradients times its share.
    pub(super) fn averaged(
        &self,
        model: &dyn Module,
        gradients: &Gradients,
        shares: &[f64],
    ) -> Result<Gradients> {
        let (parameters, mut buffers): (Vec<_>, Vec<_>) =
            distinct_weights(model)?.into_iter().partition(|weight| weight.is_param);
        let mut own: BySlot<'_> = gradients.by_path.values().map(|it| (it.weight, it)).collect();
        ensure!(
            parameters.iter().filter(|it| own.contains_key(&it.slot.id())).count() == own.len(),
            Gradient,
            "some gradients are of parameters that this model does not have; give `average` the model that \
             `value_and_grad` was called on"
        );
        let share = shares[self.rank()];
        if share == 0.0 {
            own.clear();
        }

        let used: Vec<bool> = parameters.iter().map(|it| own.contains_key(&it.slot.id())).collect();
        let ranks = self.gather(CALL, &used)?;
        if ranks.iter().any(|used| used.len() != parameters.len()) {
            return Err(out_of_step(CALL));
        }
        let used = parameters.into_iter().enumerate().filter(|(at, _)| ranks.iter().any(|used| used[*at]));
        let used: Vec<_> = used.map(|(_, weight)| weight).collect();

        let mut mean = Gradients::default();
        let is_wide = |weight: &Weight<'_>| weight.slot.dtype() == DType::F64;
        for bucket in used.chunk_by(|a, b| is_wide(a) == is_wide(b)).flat_map(buckets) {
            match is_wide(&bucket[0]) {
                true => self.sum_bucket(bucket, &own, share, &mut mean)?,
                false => self.sum_bucket(bucket, &own, share as f32, &mut mean)?,
            }
        }

        buffers.retain(|buffer| !buffer.slot.is_frozen());
        self.copy_weights(CALL, shares.iter().position(|&share| share != 0.0).unwrap_or(0), &buffers)?;
        Ok(mean)
    }

    /// Puts in `mean` the sum over the ranks of each gradient times its rank's `share`, computed as `T`.
    fn sum_bucket<T: Element + Equivalence + Copy + Default + Mul<Output = T>>(
        &self,
        bucket: &[Weight<'_>],
        own: &BySlot<'_>,
        share: T,
        mean: &mut Gradients,
    ) -> Result<()> {
        let mut values = Vec::with_capacity(bucket.iter().map(|weight| weight.slot.numel()).sum());
        for Weight { slot, .. } in bucket {
            match own.get(&slot.id()) {
                Some(gradient) => {
                    values.extend(
                        gradient.widened()?.to_dtype(T::DTYPE)?.to_vec::<T>()?.into_iter().map(|x| x * share),
                    );
                }
                None => values.resize(values.len() + slot.numel(), T::default()),
            }
        }
        let sums = self.link.sum(CALL, &values)?;
        let mut rest = &sums[..];
        for Weight { path, slot, .. } in bucket {
            let part;
            (part, rest) = rest.split_at(slot.numel());
            let mut gradient = Gradient { weight: slot.id(), tensor: slot.values()?, exact: None };
            gradient.set_exact(Tensor::from_vec(part.to_vec(), slot.shape())?.to_device(slot.device())?)?;
            mean.by_path.insert(path.clone(), gradient);
        }
        Ok(())
    }
}

/// What to multiply each rank's gradients by, given its loss, for those of one batch.
pub(super) fn shares(losses: impl Iterator<Item = Tally>) -> Result<Vec<f64>> {
    let (mut total, mut shares) = (Tally::default(), Vec::new());
    for loss in losses {
        let [kept, share] = total.shares(&loss)?;
        shares.iter_mut().for_each(|earlier| *earlier *= kept);
        shares.push(share);
        total = total.plus(&loss);
    }
    Ok(shares)
}
