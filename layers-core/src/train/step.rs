//! One step of training: each loss in turn, and the optimizers that follow it.

use super::Trainer;
use super::accumulate::Pass;
use super::divergence::require_finite;
use super::folder::LATEST;
use super::history::no_such_score;
use super::ledger::Running;
use super::means::Means;
use super::scores::{LOSS, LR, VALIDATION};
use crate::error::Result;
use crate::module::walk::weights;
use crate::module::{Gradients, Module};
use crate::optim::Objective;
use crate::tensor::Tensors;

/// A count, as of tokens, may be the same in a few batches by chance, but hardly in so many.
const BATCHES_OF_A_CONSTANT: usize = 32;

impl<M: Module, B: Tensors + Send> Trainer<'_, M, B> {
    /// Gives the scores of `batches`, and whether there was anything to score.
    pub(super) fn step(
        &mut self,
        batches: &[B],
        is_first_step: bool,
        running: &mut Running,
    ) -> Result<(Means, bool)> {
        let mut monitored = is_first_step.then(|| self.monitored());
        let owners = self.known_owners.take().map_or_else(|| self.owners(), Ok)?;
        let owner = |weight: u64| owners.get(&weight).copied().unwrap_or(0);
        let Self { model, optimizer, loss, parts, method, options, scaler, .. } = self;
        let (model, latest) = (&**model, || options.folder.as_ref().map(|it| it.join(LATEST)));

        // Each loss, with its name and its optimizers, which go by their numbers.
        let mut stages = vec![(None, loss, vec![(0, optimizer)])];
        for (number, part) in (1..).zip(parts) {
            match &mut part.loss {
                Some(loss) => stages.push((Some(&part.pattern), loss, vec![(number, &mut part.optimizer)])),
                None => stages[0].2.push((number, &mut part.optimizer)),
            }
        }
        let (mut all, mut is_taken, count) = (Means::default(), false, stages.len());
        for (stage, (name, loss, optimizers)) in (1..).zip(stages) {
            let numbers: Vec<usize> = optimizers.iter().map(|it| it.0).collect();
            let mut pass = Pass {
                model,
                batches,
                loss,
                wanted: &|weight| numbers.contains(&owner(weight)),
                method,
                scaler: scaler.as_mut(),
                allow_unused: options.allow_unused,
                is_first_step,
                #[cfg(feature = "mpi")]
                world: self.world,
            };
            let (means, gradients) = pass.run()?;
            let loss = means.loss();
            match name {
                Some(name) => all.join(name, means)?,
                None => all = means,
            }
            if loss.is_undefined() {
                // A batch that is skipped need not report the metrics.
                monitored = None;
                continue;
            }
            monitored.iter().filter(|_| stage == count).try_for_each(|it| require_monitored(it, &all))?;
            is_taken = true;
            require_finite(&name.map_or(LOSS.into(), |it| format!("{it}_{LOSS}")), loss.value(), &latest)?;
            if name.is_none() && loss.batches() > 1 {
                running.has_combined = true;
                let so_far = running.this_epoch.loss().plus(&loss);
                if so_far.batches() >= BATCHES_OF_A_CONSTANT {
                    so_far.require_known_scale()?;
                }
            }
            pass.is_first_step = false;
            let mut gradients = pass.finished(gradients)?;
            // One task of several may have nothing to score in a batch, as long as that spoils no gradient.
            if loss.has_gap() && !gradients.norm()?.item::<f64>()?.is_finite() {
                require_finite(LOSS, f64::NAN, &latest)?;
            }
            let is_whole = optimizers.len() == 1 && method.clip_norm.or(method.clip_value).is_none();
            let mut again = || {
                let (means, gradients) = pass.run()?;
                let gradients = pass.finished(gradients)?;
                Ok((means.loss().value(), gradients))
            };
            for (number, optimizer) in optimizers {
                let mut own = Gradients::default();
                own.by_path.extend(gradients.by_path.extract_if(.., |_, it| owner(it.weight) == number));
                let objective = Objective { loss: loss.value(), again: &mut again, is_whole };
                optimizer.stepper_mut().step(model, &own, Some(objective))?;
            }
        }
        self.known_owners = Some(owners);
        Ok((all, is_taken))
    }
}

impl<M: Module, B: Tensors + Send> Pass<'_, '_, M, B> {
    /// Unscales and clips. Gradients that overflowed are found again at the smaller scale, so that no step is lost.
    fn finished(&mut self, mut gradients: Gradients) -> Result<Gradients> {
        while !self.scaler.as_mut().map_or(Ok(true), |scaler| scaler.divide(&mut gradients))? {
            // The buffers, such as batch norm's, have counted these batches.
            let buffers = weights(self.model).into_iter().filter(|it| !it.is_param && !it.slot.is_frozen());
            let counted = buffers.map(|it| Ok((it.slot, it.slot.values()?))).collect::<Result<Vec<_>>>()?;
            gradients = self.run()?.1;
            counted.iter().try_for_each(|(slot, values)| slot.set(values))?;
        }
        self.method.clip(&mut gradients).map(|()| gradients)
    }
}

/// A validation score must wait for its turn, since a closure may compute it in evaluation alone.
fn require_monitored(monitored: &str, scores: &Means) -> Result<()> {
    let names: Vec<&str> = scores.0.keys().map(String::as_str).chain([LR]).collect();
    match monitored.starts_with(VALIDATION) || names.contains(&monitored) {
        true => Ok(()),
        false => Err(no_such_score(monitored, &names)),
    }
}
