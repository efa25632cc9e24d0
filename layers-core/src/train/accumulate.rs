//! The scores and gradients of one loss on the batches of one step.

use super::Scores;
use super::means::Means;
use super::trainer::{Loss, Method};
use crate::error::{Result, ensure};
use crate::module::build::building;
use crate::module::{Gradients, Module, Recorded, in_loss_of};
use crate::optim::GradScaler;
use crate::tensor::{self, Tensors};

/// A loss, and all that it takes to differentiate it.
pub(super) struct Pass<'p, 'a, M, B> {
    pub(super) model: &'p M,
    pub(super) batches: &'p [B],
    pub(super) loss: &'p mut Loss<'a, M, B>,
    /// Whether the parameter of an id is this loss's to train.
    pub(super) wanted: &'p dyn Fn(u64) -> bool,
    pub(super) method: &'p Method,
    pub(super) scaler: Option<&'p mut GradScaler>,
    pub(super) allow_unused: bool,
    pub(super) is_first_step: bool,
    #[cfg(feature = "mpi")]
    pub(super) world: Option<&'p super::World>,
}

impl<'p, M: Module, B: Tensors + Send> Pass<'p, '_, M, B> {
    /// The scores and the scaled gradients that the batches of all ranks would have as one batch.
    pub(super) fn run(&mut self) -> Result<(Means, Gradients)> {
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            return self.run_among(world);
        }
        let mut sum = self.sum_of(self.batches)?;
        sum.gradients.scale(rounded(sum.factor))?;
        Ok((sum.means, sum.gradients))
    }

    /// The last batch's scores are read before its backward pass, so that each gradient can leave as soon as it is found.
    #[cfg(feature = "mpi")]
    fn run_among(&mut self, world: &super::World) -> Result<(Means, Gradients)> {
        use super::distributed::{Terms, shares};
        use crate::module::build::{sizes_of, with_sizes};
        let (earlier, last) = self.batches.split_at(self.batches.len().saturating_sub(1));
        let (mut sum, allow_unused) = (self.sum_of(earlier)?, self.allow_unused);
        let last = last.first().map(|batch| -> Result<_> {
            let (scores, recorded) = self.forward(batch)?;
            let pass = move |observer: tensor::Observer<'_>| {
                recorded.backward(allow_unused, Some(observer)).map(drop)
            };
            let is_skipped = scores.is_skipped();
            let share = sum.count(scores, batch)?;
            Ok((!is_skipped).then(|| (Box::new(pass) as _, share)))
        });
        let (last, ranks) = (last.transpose()?.flatten(), world.gather("fit", &sum.means)?);
        if self.is_first_step {
            // Rank 0 has had a batch to build a lazy model with, but another may not.
            let sizes = world.gather("fit", &sizes_of(self.model.as_field()))?;
            with_sizes(self.model.as_field(), &sizes[0], || Ok(()))?;
        }
        let (means, shares) = (Means::of_all(&ranks)?, shares(ranks.iter().map(Means::loss))?);
        let terms = Terms { wanted: self.wanted, earlier: (&sum.gradients, sum.factor), last };
        Ok((means, world.averaged(self.model, terms, &shares)?))
    }

    fn sum_of(&mut self, batches: &[B]) -> Result<Sum> {
        let mut sum = Sum { means: Means::default(), gradients: Gradients::default(), factor: 1.0 };
        for batch in batches {
            let (scores, recorded) = self.forward(batch)?;
            let mut gradients = match scores.is_skipped() {
                true => Gradients::default(),
                false => recorded.backward(self.allow_unused, None)?.1,
            };
            // Only now, so that a GPU has the backward pass to work on during the wait.
            let share = sum.count(scores, batch)?;
            if sum.factor == 0.0 {
                (sum.gradients, sum.factor) = (gradients, share);
            } else if share != 0.0 {
                gradients.scale(rounded(share / sum.factor))?;
                sum.gradients.accumulate(&gradients)?;
            }
        }
        Ok(sum)
    }

    fn forward(&mut self, batch: &B) -> Result<(Scores, Recorded<'p>)> {
        let (model, mut scores) = (self.model, None);
        let loss = || {
            let mut call = || {
                in_loss_of(model, || {
                    self.method.call(|| tensor::scoring(batch, || (self.loss)(model, batch)))
                })
            };
            // The first real call builds a lazy model, so that the loss still sees each batch once.
            let built = match self.is_first_step {
                true => building(model, || call().map(|found| scores = Some(found))),
                false => call().map(|found| scores = Some(found)),
            };
            // A batch that is skipped may leave the building to the next.
            if !scores.as_ref().is_some_and(Scores::is_skipped) {
                built?;
            }
            let found = scores.as_ref().expect("the loss was computed");
            found.check()?;
            let loss = &found.loss;
            self.scaler.as_ref().map_or_else(|| Ok(loss.clone()), |scaler| scaler.multiplied(loss))
        };
        let recorded = Recorded::of(model.as_field(), self.wanted, Box::new(loss))?;
        ensure!(
            recorded.loss_scale.is_none(),
            Gradient,
            "a trainer scales the loss itself where `f16` needs that; leave the `GradScaler` out of the closure"
        );
        Ok((scores.expect("the loss was computed"), recorded))
    }
}

/// The gradients so far are `gradients` times `factor`, so that batches of one weight need no scaling.
struct Sum {
    means: Means,
    gradients: Gradients,
    factor: f64,
}

impl Sum {
    /// Takes in a batch's scores, and gives what to multiply its gradients by.
    fn count(&mut self, scores: Scores, batch: &impl Tensors) -> Result<f64> {
        let (scores, earlier) = (scores.read(batch)?, self.means.loss());
        self.means.add(&scores)?;
        let [kept, share] = earlier.shares(&scores.loss())?;
        self.factor *= kept;
        Ok(share)
    }
}

impl Method {
    /// Calls a loss in the run's precision.
    pub(super) fn call<T>(&self, loss: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.autocast {
            Some(dtype) => tensor::autocast(dtype, loss),
            None => loss(),
        }
    }

    pub(super) fn clip(&self, gradients: &mut Gradients) -> Result<()> {
        self.clip_value.map(|limit| gradients.clip_value(limit)).transpose()?;
        self.clip_norm.map(|max_norm| gradients.clip_norm(max_norm)).transpose()?;
        Ok(())
    }
}

/// A factor that only rounding keeps from 1 is not worth a pass over the gradients.
fn rounded(factor: f64) -> f64 {
    if (factor - 1.0).abs() < 1e-14 { 1.0 } else { factor }
}
