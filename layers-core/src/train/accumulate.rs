//! The scores and gradients of one step.

use super::history::no_such_score;
use super::means::Means;
use super::scores::{LR, VALIDATION};
use super::{Scores, Trainer};
use crate::error::Result;
use crate::module::build::building;
use crate::module::{Gradients, Module, in_loss_of};
use crate::tensor::Tensors;

impl<M: Module, B: Tensors + Send> Trainer<'_, M, B> {
    /// The scores and gradients that `batches` would have as one batch.
    pub(super) fn accumulated(&mut self, batches: &[B], is_first_step: bool) -> Result<(Means, Gradients)> {
        // The gradients so far are `total` times `factor`, so that batches of one weight need no scaling.
        let (mut means, mut total, mut factor) = (Means::default(), Gradients::default(), 1.0);
        for batch in batches {
            let (scores, mut gradients) = self.differentiate(batch, is_first_step)?;
            if is_first_step {
                self.require_monitored(&scores)?;
            }
            // Only now, so that a GPU has the backward pass to work on during the wait.
            let scores = scores.read(batch)?;
            let earlier = means.loss();
            means.add(&scores);
            let [kept, share] = earlier.shares(&scores.loss())?;
            factor *= kept;
            if factor == 0.0 {
                (total, factor) = (gradients, share);
            } else if share != 0.0 {
                gradients.scale(rounded(share / factor))?;
                total.accumulate(&gradients)?;
            }
        }
        total.scale(rounded(factor))?;
        Ok((means, total))
    }

    fn differentiate(&mut self, batch: &B, is_first_step: bool) -> Result<(Scores, Gradients)> {
        let mut scores = None;
        let loss = |model: &M| {
            let mut call = || in_loss_of(model, || (self.loss)(model, batch));
            // The first real call builds a lazy model, so that the loss still sees each batch once.
            let found = if is_first_step { building(model, call) } else { call() }?;
            found.check()?;
            Ok(scores.insert(found).loss.clone())
        };
        let (_, gradients) = match self.options.allow_unused {
            true => self.model.value_and_grad_allow_unused(loss)?,
            false => self.model.value_and_grad(loss)?,
        };
        Ok((scores.expect("the loss was computed"), gradients))
    }

    /// A validation score must wait for its turn, since a closure may compute it in evaluation alone.
    fn require_monitored(&self, scores: &Scores) -> Result<()> {
        let (monitored, names) = (self.monitored(), scores.iter().map(|(name, _)| name));
        let names: Vec<&str> = names.chain([LR]).collect();
        match monitored.starts_with(VALIDATION) || names.contains(&&*monitored) {
            true => Ok(()),
            false => Err(no_such_score(&monitored, &names)),
        }
    }

    pub(super) fn clip(&self, gradients: &mut Gradients) -> Result<()> {
        self.method.clip_value.map(|limit| gradients.clip_value(limit)).transpose()?;
        self.method.clip_norm.map(|max_norm| gradients.clip_norm(max_norm)).transpose()?;
        Ok(())
    }
}

/// A factor that only rounding keeps from 1 is not worth a pass over the gradients.
fn rounded(factor: f64) -> f64 {
    if (factor - 1.0).abs() < 1e-14 { 1.0 } else { factor }
}
