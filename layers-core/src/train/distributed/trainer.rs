//! What a trainer does differently as one of several ranks.

use indexmap::IndexMap;

use super::World;
use crate::data::{Cursor, DataMark, Dataset, ReadDataset, Samples, begin_epoch, unread_epoch};
use crate::error::{Error, Result, bail};
use crate::module::Module;
use crate::tensor::Tensors;
use crate::train::Trainer;

impl<'a, M: Module, B: Tensors + Send> Trainer<'a, M, B> {
    /// Trains together with the other ranks of `world`, each of which must have the same model, data and options.
    ///
    /// The ranks take batches in turn, so two at batch 32 take the steps of one process at batch 64. All get the
    /// same weights and history, or all get an error. Rank 0 alone prints and saves. Callbacks run on every rank.
    ///
    /// - **Data.** Give every rank all of it: the trainer deals out the batches in turn, for validation too. They combine
    ///   as one batch, so two at batch 32 take the steps of one process at batch 64, a short last one included. No sample
    ///   is repeated or dropped. An epoch has `batches.div_ceil(world.size())` steps, which is what a schedule counts.
    /// - **Weights** start as rank 0's. Ranks that differ in the model's `fingerprint`, its frozen parts, the data, the
    ///   optimizer or the options are refused. To compare the data, each rank reads its first and last batch ahead.
    /// - **Random numbers** differ: each rank has its own dropout masks and its own thread's stream. The data's are rank 0's.
    /// - **Batch norm** uses each rank's own batch. At each step, buffers that are not frozen take the values of the first rank whose batch changed them.
    /// - **Scores** are over all ranks, so all have one history and stop early together.
    /// - **Callbacks** run on every rank, and `stop()` on one stops all. Make any change to the model or the optimizer on
    ///   all ranks: parameters or learning rates that have drifted apart are an error at the end of the epoch or the run.
    /// - **Rank 0 alone** prints and uses the folder. Its checkpoint holds each rank's random streams and data position,
    ///   so a run resumes bit for bit, given the same MPI library and placement. Another number of ranks is an error.
    /// - **Failures** end the job. An error on one rank is an error from `fit` on all, a panic aborts them, and `mpirun`
    ///   ends them if one is killed. There is no time limit on a rank that is only stuck.
    #[doc(alias = "DistributedDataParallel")]
    pub fn distributed(mut self, world: &'a World) -> Self {
        self.world = (world.size() > 1).then_some(world);
        self
    }

    /// Compares the run with the other ranks', and takes rank 0's weights and marks.
    pub(in crate::train) fn join(&mut self, marks: &mut [DataMark; 2]) -> Result<()> {
        let Some(world) = self.world else { return Ok(()) };
        world.broadcast(self.model)?;
        let all = world.gather("fit", &self.settings()?)?;
        for (rank, settings) in all.iter().enumerate() {
            if let Some(((name, first), (_, other))) = all[0].iter().zip(settings).find(|(a, b)| a != b) {
                bail!(
                    Value,
                    "`{name}` is {first} on rank 0, but {other} on rank {rank}; give all ranks the same"
                );
            }
        }
        let roles = [("training", Some(&self.batches)), ("validation", self.validation.as_ref())];
        for ((role, batches), mark) in roles.into_iter().zip(marks) {
            if let Some(rank) = world.first_with_other_data("fit", mark, batches)? {
                bail!(
                    Data,
                    "rank {rank} has other {role} data than rank 0; give each rank all of the data, with the same \
                     seeds and batch size, and the trainer will shard it; a stream must be the same at each reading, so take its \
                     random numbers from `map_seeded` or `Tensor::rand` and the like"
                );
            }
        }
        Ok(())
    }

    /// Keeps only this rank's batches of those that rank 0 has marked. Random numbers may decide their order.
    pub(in crate::train) fn sharded(mut self, mark: &DataMark) -> Self {
        let Some(world) = self.world else { return self };
        let (count, index) = (world.size(), world.rank());
        self.batches = Box::new(Shard { whole: self.batches, count, index, cursor: mark.cursor() });
        self
    }

    /// All that decides a step, or when the ranks next meet.
    fn settings(&self) -> Result<Vec<(String, String)>> {
        let options = &self.options;
        let optimizers =
            self.optimizers().map(|it| it.stepper().save(self.model, "optimizer", &mut IndexMap::new()));
        let optimizers = optimizers.collect::<Result<Vec<_>>>()?;
        let mut settings = self.described_method()?;
        settings["optimizer"] = serde_json::to_value(optimizers).map_err(Error::other)?;
        settings["ema"] =
            serde_json::to_value(self.ema.as_ref().map(|it| it.options)).map_err(Error::other)?;
        settings["epochs"] = options.epochs.into();
        settings["early_stopping"] = options.patience.into();
        settings["folder"] = options.folder.is_some().into();
        settings["resume"] = options.resume.into();
        settings["checkpoint_every"] = options.checkpoint_every.into();
        settings["log_every"] = options.log_every.into();
        Ok(settings
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, it)| (name.clone(), it.to_string()))
            .collect())
    }

    /// At the end of an epoch.
    pub(in crate::train) fn require_same_dropped(&self) -> Result<()> {
        self.world
            .iter()
            .try_for_each(|it| it.require_same_dropped("fit", self.batches.cursor().drop_count()))
    }

    /// Shares the buffers that callbacks have changed, and refuses parameters or rates that differ.
    pub(in crate::train) fn reconcile_ranks(&self) -> Result<()> {
        const REMEDY: &str = "a callback must make the same change to the model or the optimizer on every rank, and `broadcast` the \
            model after drawing new weights";
        let Some(world) = self.world else { return Ok(()) };
        world.require_same_parameters("fit", self.model, REMEDY)?;
        world.share_buffers("fit", &|_| true, self.model)?;
        let rates = world.gather("fit", &self.optimizer.lr())?;
        if let Some(rank) = rates.iter().position(|lr| (lr - rates[0]).abs() > 1e-9 * rates[0]) {
            bail!(
                Value,
                "the learning rate is {} on rank 0, but {} on rank {rank}; {REMEDY}",
                rates[0],
                rates[rank]
            );
        }
        Ok(())
    }
}

/// [`Dataset::shard`] for a dataset that may be borrowed.
struct Shard<D: Dataset> {
    whole: D,
    count: usize,
    index: usize,
    cursor: Cursor<D::Item>,
}

impl<D: Dataset> Drop for Shard<D> {
    /// A dataset that was lent goes on after the epochs that were read here.
    fn drop(&mut self) {
        if self.epoch_id().is_some() {
            // Its next reader opens that epoch again, and gets the error.
            begin_epoch(&self.whole, unread_epoch(self)).ok();
        }
    }
}

impl<D: Dataset> Dataset for Shard<D> {
    type Item = D::Item;

    fn cursor(&self) -> &Cursor<D::Item> {
        &self.cursor
    }

    fn samples(&self, epoch: u64) -> Result<Samples<D::Item>> {
        self.whole.samples(epoch)?.shard(self.count, self.index)
    }
}
