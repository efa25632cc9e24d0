//! How a run begins: afresh, or from its checkpoint.

use super::Trainer;
use super::best::Best;
use super::fit::Fit;
use super::folder::{BEST, Folder};
use super::ledger::{Ledger, Setup};
use super::progress::Progress;
use super::state::Stored;
use crate::checkpoint::{Witness, base_checksums, note_start_of_run, require_unedited};
use crate::data::{ReadDataset, TrainedOn, begin_epoch, samples_of, unread_epoch};
use crate::device::DType;
use crate::error::{Error, Result, ensure};
use crate::module::build::require_built;
use crate::module::{Module, Param, modes};
use crate::optim::GradScaler;
use crate::tensor::Tensors;

impl<'a, M: Module, B: Tensors + Send> Fit<'a, M, B> {
    pub(super) fn start(mut trainer: Trainer<'a, M, B>) -> Result<Self> {
        modes::begin_training(trainer.model);
        #[cfg_attr(not(feature = "mpi"), expect(unused_mut, reason = "only other ranks change them"))]
        let mut marks = trainer.check()?;
        let is_half = |it: &&Param| it.dtype() == DType::F16;
        let needs_scaler = trainer.method.autocast == Some(DType::F16)
            || trainer.model.named_parameters().values().any(is_half);
        trainer.scaler = needs_scaler.then(GradScaler::new);
        let (trained_on, batching) =
            samples_of(&trainer.batches, 0).map(|it| (TrainedOn::new(trainer.model, &it), it.batching()))?;
        #[cfg(feature = "mpi")]
        trainer.join(&mut marks)?;
        let mut ledger = Ledger::default();
        ledger.method = trainer.described_method()?;
        (ledger.marks, ledger.setup) = (marks, Some(Setup::of(trainer.model, &trainer.optimizer)));
        let (options, is_first) = (&trainer.options, trainer.is_first());
        if options.folder.is_some() {
            // Files that leave the frozen weights out have these already.
            if !options.leaves_out_frozen {
                ledger.base = base_checksums(trainer.model)?;
            }
            ledger.witness = Witness::of(trainer.model)?;
        }
        let folder = options.folder.as_deref().filter(|_| is_first).map(Folder::open).transpose()?;
        let stored = Self::checkpoint(&mut trainer, folder.as_ref(), &mut ledger)?;
        note_start_of_run(trainer.model);
        let (first_epoch, best) = (unread_epoch(&trainer.batches), Best::of(&trainer)?);
        let size = trainer.batches.size();
        #[cfg(feature = "mpi")]
        let trainer = trainer.sharded(&ledger.marks[0]);
        let options = &trainer.options;
        let progress = Progress::new(options.quiet || !is_first, options.epochs, trainer.batches.size());
        let mut fit =
            Self { trainer, ledger, folder, progress, best, batching, is_unsaved: false, trained_on };
        if let Some(stored) = stored {
            fit.resume(&stored)?;
            fit.folder.iter_mut().try_for_each(|folder| folder.restart(&fit.ledger.history))?;
        } else {
            fit.trainer.optimizers().try_for_each(|it| it.stepper().check_new(fit.trainer.model))?;
            begin_epoch(&fit.trainer.batches, first_epoch)?;
            fit.trainer.check_schedule(0, None)?;
            fit.trainer
                .check_schedule_end(size)?
                .iter()
                .for_each(|it| fit.progress.say(format_args!("{it}")));
            let Trainer { model, optimizer, ema, .. } = &mut fit.trainer;
            if let Some((paused, ema)) = optimizer.stepper_mut().paused.take().zip(ema.as_mut()) {
                paused.go_on(ema, *model)?;
            }
            if let Some(path) = fit.trainer.latest().filter(|_| fit.trainer.options.resume) {
                fit.progress
                    .say(format_args!("there is no {} yet, so the run starts afresh", path.display()));
            }
            if let Some(previous) = fit.folder.as_ref().map(Folder::set_aside).transpose()?.flatten() {
                fit.progress.say(format_args!("moved the last run to {}", previous.display()));
            }
            fit.folder.iter_mut().try_for_each(|folder| folder.restart(&fit.ledger.history))?;
            // A model or a disk that cannot take a checkpoint should not cost an epoch.
            fit.is_unsaved = require_built(fit.trainer.model).is_err();
            if !fit.is_unsaved {
                fit.save(false)?;
            }
        }
        Ok(fit)
    }

    /// The checkpoint to resume from, if there is one. The `ledger` becomes the one in it.
    fn checkpoint(
        trainer: &mut Trainer<'a, M, B>,
        folder: Option<&Folder>,
        ledger: &mut Ledger,
    ) -> Result<Option<Stored>> {
        let Some(path) = trainer.latest().filter(|_| trainer.options.resume) else { return Ok(None) };
        let exists =
            folder.is_some() && path.try_exists().map_err(|error| Error::io("read", &path, error))?;
        if !trainer.on_any_rank(exists)? {
            return Ok(None);
        }
        let stored = trainer.state().open(&path)?;
        *ledger = ledger.resumed(&stored)?;
        if let Some(folder) = trainer.options.folder.as_ref().filter(|_| folder.is_some()) {
            let files = [path.clone(), path.with_file_name(BEST)];
            (ledger.witness.iter_mut().try_for_each(|it| it.require_known(trainer.model, &files)))
                .and_then(|()| require_unedited(trainer.model, folder, &files))
                .map_err(|error| stored.locate(error))?;
        }
        let recovered = folder.map(|it| it.journal.complete(&mut ledger.history, ledger.outside.take()));
        recovered.transpose().map_err(|error| stored.locate(error))?;
        #[cfg(feature = "mpi")]
        if let Some(world) = trainer.world {
            ledger.history = world.gather("fit", &ledger.history)?.swap_remove(0);
        }
        let [training, validation] = &ledger.marks;
        (training.require_values(&trainer.batches, "training"))
            .and_then(|()| {
                trainer.validation.iter().try_for_each(|it| validation.require_values(it, "validation"))
            })
            .map_err(|error| stored.locate(error))?;
        Ok(Some(stored))
    }

    fn resume(&mut self, stored: &Stored) -> Result<()> {
        let Self { trainer, ledger, progress, .. } = self;
        let own = Setup::of(trainer.model, &trainer.optimizer);
        trainer.state().restore_from(stored)?;
        let has_callbacks = trainer.has_callbacks();
        let has_unfrozen = ledger.honour(&own, trainer.model, &mut trainer.optimizer, has_callbacks)?;
        let (path, epochs) = (trainer.latest().unwrap_or_default(), ledger.history.epochs.len());
        progress.say(format_args!(
            "resumed {} at step {}, after epoch {epochs}",
            path.display(),
            ledger.steps
        ));
        trainer.check_schedule(epochs, None)?;
        // A run that has gone further than this asks for is one whose stages are being passed through again.
        let is_new_stage =
            has_unfrozen && epochs <= trainer.options.epochs && trainer.batches.status().pos() == 0;
        ensure!(
            !(is_new_stage && self.is_finished()),
            Value,
            "weights were unfrozen, but the run in {} ended after epoch {epochs}, so they would not be trained; `epochs` and \
             `early_stopping` count from its start, so raise them, or give this stage a `folder` of its own",
            path.display()
        );
        Ok(())
    }
}
