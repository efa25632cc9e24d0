//! Averaging gradients over the ranks.

use super::{Terms, World};
use crate::error::{Result, ensure};
use crate::module::{Gradients, Module};
use crate::tensor::Summing;
use crate::train::scores::tallies;
use crate::train::tally::Tally;

const CALL: &str = "average";

#[located]
impl World {
    /// Turns `gradients`, a mean over this rank's `count` samples, into the mean over all ranks' samples. Where
    /// the loss is `cross_entropy` or `nll_loss`, its own divisor takes the place of `count`: the labels that are not
    /// ignored, or their class weights. With `reduction("sum")` built-in losses, alone or added to each other, give the sum over all
    /// ranks. To add another term to one is an error. Any other loss, such as a sum with a factor, is taken for a mean, so divide
    /// it, or `scale` its gradients, by `count` first.
    ///
    /// A rank that has no batch passes `Gradients::default()` and 0. A parameter that only some ranks used gets
    /// a gradient on all. Buffers that are not frozen, such as batch norm's statistics, take the values of the
    /// first rank whose batch changed them. A model that differs between the ranks is an error, so `broadcast` it again after
    /// drawing new weights.
    pub fn average(&self, model: &dyn Module, gradients: &mut Gradients, count: usize) -> Result<()> {
        *gradients = self.together(CALL, || {
            self.require_undrifted(CALL, model)?;
            ensure!(
                self.size() == 1 || gradients.summing() != Summing::Mixed,
                Gradient,
                "the loss adds a sum to another kind of term, which leaves open whether the ranks' gradients add up; divide \
                 all of it by `count`, so that `average` gets a mean"
            );
            let own = tallies(gradients.formula.as_slice(), count)?.pop().filter(Tally::is_mean);
            let own = if count == 0 { Some(Tally::default()) } else { own };
            let ranks = self.gather(CALL, &(count, own))?;
            let total: f64 = ranks.iter().map(|(count, _)| *count as f64).sum();
            ensure!(total > 0.0, Value, "`average` needs a count above 0 on some rank, but all gave 0");
            let known: Option<Vec<_>> = ranks.iter().map(|(_, tally)| tally.clone()).collect();
            let by_count = || ranks.iter().map(|(count, _)| *count as f64 / total).collect();
            let mut shares = known.and_then(|it| shares(it.into_iter()).ok()).unwrap_or_else(by_count);

            let mut kinds = self.gather(CALL, &(count > 0).then_some((gradients.summing() == Summing::Sums, gradients.loss_scale)))?;
            kinds.retain(Option::is_some);
            let (is_of_sum, loss_scale) = kinds[0].unwrap_or_default();
            ensure!(
                kinds.iter().all(|it| *it == kinds[0]),
                Gradient,
                "the ranks' losses differ in their `reduction` or their `GradScaler`'s factor; use the same on each, and \
                 `unscale` after `average`"
            );
            if is_of_sum {
                shares = ranks.iter().map(|(count, _)| f64::from(*count > 0)).collect();
            }
            let terms = Terms { wanted: &|_| true, earlier: (gradients, 1.0), last: None };
            let has_overflowed = self.gather(CALL, &gradients.has_overflowed)?.contains(&true);
            Ok(Gradients { loss_scale, has_overflowed, ..self.averaged(model, terms, &shares)? })
        })?;
        Ok(())
    }
}

/// What to multiply each rank's gradients by, given its loss, for those of one batch.
pub(in crate::train) fn shares(losses: impl Iterator<Item = Tally>) -> Result<Vec<f64>> {
    let (mut total, mut shares) = (Tally::default(), Vec::new());
    for loss in losses {
        let [kept, share] = total.shares(&loss)?;
        shares.iter_mut().for_each(|earlier| *earlier *= kept);
        shares.push(share);
        total = total.plus(&loss);
    }
    Ok(shares)
}
