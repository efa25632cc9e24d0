//! The mistakes that a trainer finds before its first step.

use super::history::no_such_score;
use super::scores::{LR, VALIDATION, for_model, in_eval_mode};
use super::{Scores, Trainer};
pub(super) use crate::data::DataMark;
use crate::data::{Dataset, Samples, require_same_meaning};
use crate::error::{ErrorKind, Result, ensure, err};
use crate::module::{Gradients, Module};
use crate::tensor::{Scope, Tensor, Tensors, ThreadPosition, fresh_id};

impl<M: Module, B: Tensors + Send> Trainer<'_, M, B> {
    /// Gives the marks of the training and the validation data. It moves no dataset or random stream.
    pub(super) fn check(&mut self) -> Result<[DataMark; 2]> {
        self.check_options()?;
        self.validation.iter().try_for_each(|validation| require_same_meaning(&self.batches, validation))?;
        let position = ThreadPosition::current();
        let marks = self.check_shapes().and_then(|()| {
            let validation = self.validation.as_deref().map(DataMark::of).transpose()?;
            Ok([DataMark::of(&*self.batches)?, validation.unwrap_or_default()])
        });
        position.restore();
        marks
    }

    fn check_options(&self) -> Result<()> {
        let (method, options) = (&self.method, &self.options);
        for (name, count) in [
            ("epochs", Some(options.epochs)),
            ("accumulate", Some(method.accumulate)),
            ("early_stopping", options.patience),
            ("checkpoint_every", options.checkpoint_every),
            ("log_every", Some(options.log_every)),
        ] {
            ensure!(count != Some(0), Value, "the trainer's `{name}` must be at least 1, but it is 0");
        }
        ensure!(
            options.folder.is_some() || !(options.resume || options.checkpoint_every.is_some()),
            Value,
            "`resume` and `checkpoint_every` need a place for checkpoints; give the trainer a `folder`"
        );
        self.clip(&mut Gradients::default())?;
        ensure!(
            self.model.named_parameters().values().any(|parameter| !parameter.is_frozen()),
            Value,
            "the model has no parameter to train; `unfreeze` a part of it"
        );
        let stepper = self.optimizer.stepper();
        let way = if method.maximize { "max" } else { "min" };
        ensure!(
            stepper.maximizes().is_none_or(|maximize| maximize == method.maximize),
            Value,
            "the trainer is to {way}imize `{}`, but the schedule expects the opposite; use `ReduceLrOnPlateau::{way}()`",
            self.monitored()
        );
        stepper.check(self.model)
    }

    fn check_shapes(&mut self) -> Result<()> {
        let loss = &mut self.loss;
        let mut names = trace(self.batches.samples(0), "training", |batch| {
            loss(self.model, &for_model(self.model, batch)?)
        })?;
        if let Some(batches) = &self.validation {
            let more = in_eval_mode(self.model, |model| {
                trace(batches.samples(0), "validation", |batch| loss(model, &for_model(model, batch)?))
            })?;
            let more = more.map(|names| names.into_iter().map(|name| format!("{VALIDATION}{name}")));
            names = names.zip(more).map(|(names, more)| names.into_iter().chain(more).collect());
        }
        let monitored = self.monitored();
        ensure!(
            self.validation.is_some() || !monitored.starts_with(VALIDATION),
            Value,
            "`{monitored}` cannot be monitored without data for it; give the trainer `validation` batches"
        );
        let Some(names) = names else { return Ok(()) };
        let names: Vec<&str> = names.iter().map(String::as_str).chain([LR]).collect();
        if names.contains(&&*monitored) { Ok(()) } else { Err(no_such_score(&monitored, &names)) }
    }
}

/// Runs `loss` on the shapes of the first batch and of the last, which may be shorter. Gives the scores'
/// names, unless it turns out to need data.
fn trace<B: Tensors + Send>(
    samples: Result<Samples<B>>,
    role: &str,
    mut loss: impl FnMut(B) -> Result<Scores>,
) -> Result<Option<Vec<String>>> {
    let samples = samples?;
    // A stream cannot skip ahead, and a batch that cannot be read is reported when its turn comes.
    let last = samples.size().and_then(|size| samples.get(size.checked_sub(1)?).ok());
    let first = samples.into_iter().next().ok_or_else(|| {
        err!(Data, "the {role} data has no batches; check its source, filters, and `drop_last`")
    })??;

    let mut names = Vec::new();
    for (place, batch) in [("first", Some(first)), ("last", last)] {
        let Some(batch) = batch else { continue };
        let batch =
            batch.map_tensors(&mut |it| Tensor::from_symbol(fresh_id(), it.shape(), it.dtype(), it.device()));
        match Scope::symbolic(|| loss(batch)).and_then(|scores| scores.check().map(|()| scores)) {
            Ok(scores) if names.is_empty() => names.extend(scores.iter().map(|(name, _)| name.to_owned())),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Symbolic => return Ok(None),
            Err(error) => return Err(error.during(format_args!("the {place} {role} batch"))),
        }
    }
    Ok(Some(names))
}
