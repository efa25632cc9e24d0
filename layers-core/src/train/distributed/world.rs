//! The processes of a job, and the numbers that they agree on.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::{Read, Write};
use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::{NamedTempFile, TempPath};

use super::exchange::Link;
use crate::data::{DataMark, Dataset, Samples};
use crate::device::{num_threads, set_num_threads};
use crate::error::{Error, Result, bail, ensure};
use crate::module::Module;
use crate::tensor::Tensors;
use crate::train::means::Means;
use crate::train::scores::{IntoScores, score_each, scored};

/// About how many bytes travel at once. This bounds the memory that an exchange takes.
pub(super) const BUCKET_BYTES: usize = 4 << 20;

/// The processes, or ranks, that `mpirun` started to train one model. Without `mpirun` there is one.
///
/// Lend it to [`Trainer::distributed`](crate::train::Trainer::distributed), or use its methods in a loop of your
/// own. All ranks must call those that return a `Result` in the same order. If a rank makes another call, or
/// drops its `World` as it does when `main` returns an error, the others get an error. A panic aborts the job.
///
/// One rank can use a whole machine's cores, but Open MPI binds it to one core or socket unless you pass `--bind-to none`. Ranks that share
/// cores divide them, unless you set `RAYON_NUM_THREADS` or call `set_num_threads`. Gradients travel through main memory. A run's folder
/// need only be on rank 0's machine.
///
/// In this loop the data need not be a `shard`: each machine may read files of its own.
///
/// ```no_run
/// # use layers_core::prelude::*;
/// let world = World::init()?;
/// let all = Idx::train("mnist")?.shuffle(1).batch(32).collate();
/// let mut batches = all.shard(world.size(), world.rank());
/// let (mut model, mut optimizer) = (sequential![Flatten, Linear::new(784, 10)], AdamW::new(1e-3));
/// world.broadcast(&mut model)?;
/// for _ in 0..10 {
///     batches.reset()?;
///     while world.any(!batches.drained())? {
///         let (mut grads, mut count) = (Gradients::default(), 0);
///         if let Some((x, y)) = batches.next()? {
///             grads = model.value_and_grad(|model| cross_entropy(&model.call(&x)?, &y))?.1;
///             count = x.sizes()?[0];
///         }
///         world.average(&model, &mut grads, count)?;
///         optimizer.step(&mut model, &grads)?;
///     }
///     let state = TrainingState::new(&mut model).optimizer(&mut optimizer).data(&mut batches);
///     state.distributed(&world).save("run.safetensors")?;
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct World {
    pub(super) link: Link,
    local_rank: usize,
    /// The ids of the weights of each model that `average` has compared between the ranks.
    pub(super) compared: RefCell<HashSet<Vec<u64>>>,
    /// By its id, how often each buffer had been written when the ranks last had the same.
    pub(super) shared: RefCell<HashMap<u64, u64>>,
}

#[located]
impl World {
    /// Starts MPI, which a process can do once.
    ///
    /// Ranks that may run on the same cores divide them, unless the number of threads was chosen with
    /// [`set_num_threads`] or `RAYON_NUM_THREADS`.
    pub fn init() -> Result<Self> {
        let link = Link::open()?;
        // A launcher may bind each rank to cores of its own. Where the system does not tell, all share.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let allowed = status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default();
        let own = crc32fast::hash(allowed.as_bytes());
        let (local_rank, neighbours) = link.neighbours(own);
        let sharers = neighbours.iter().filter(|&&cores| cores == own).count();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if sharers > 1 && num_threads() == cores && std::env::var_os("RAYON_NUM_THREADS").is_none() {
            set_num_threads((cores / sharers).max(1))?;
        }
        Ok(Self { link, local_rank, compared: RefCell::default(), shared: RefCell::default() })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.link.rank
    }

    /// This process's number among those on its machine, from 0, by which to choose a GPU.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.link.size
    }

    /// Whether `condition` holds on any rank, as for having another batch or wanting to stop.
    pub fn any(&self, condition: bool) -> Result<bool> {
        Ok(self.link.gather("any", &condition)?.contains(&true))
    }

    /// The mean of the ranks' `value`s, each of which is a mean over `count` things. A rank with none passes 0,
    /// and its value is ignored.
    pub fn mean(&self, value: f64, count: usize) -> Result<f64> {
        let sum = if count == 0 { 0.0 } else { value * count as f64 };
        let totals = self.link.sum("mean", &[sum, count as f64])?;
        ensure!(totals[1] > 0.0, Value, "`mean` needs a count above 0 on some rank, but all gave 0");
        Ok(totals[0] / totals[1])
    }

    /// Every rank's `value`, in order: a [`Metric`](crate::train::metrics::Metric), say, to be added up.
    #[doc(alias = "all_gather_object")]
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.link.gather("all_gather", value)
    }

    /// [`evaluate`](crate::train::evaluate), with the work divided. Each rank passes all the batches, scores its
    /// share of them, and gets the means over all. Parameters that differ between the ranks are an error, and buffers are shared as by [`average`](Self::average).
    pub fn evaluate<M: Module, B: Tensors + Send, S: IntoScores>(
        &self,
        model: &mut M,
        batches: &(impl Dataset<Item = B> + ?Sized),
        mut loss: impl FnMut(&M, &B) -> Result<S>,
    ) -> Result<IndexMap<String, f64>> {
        self.together("evaluate", || {
            let mut mark = DataMark::of(batches, 0)?;
            if let Some(rank) = self.first_with_other_data("evaluate", &mut mark, Some(batches))? {
                bail!(
                    Data,
                    "rank {rank} has other data than rank 0; give each rank all of the batches, or `evaluate` each \
                     rank's own and combine them with `World::mean`"
                );
            }
            self.require_in_step("evaluate", model)?;
            self.share_buffers("evaluate", &|_| true, model)?;
            crate::data::require_fit_to_evaluate(model, batches)?;
            self.score_all(model, mark.samples(batches)?, &mut |model, batch| scored(loss(model, batch), batch))?.required("the data to evaluate on")
        })
    }

    /// The first rank whose `batches` are not rank 0's. Their `mark` becomes rank 0's.
    pub(super) fn first_with_other_data<B: Tensors + Send>(
        &self,
        call: &str,
        mark: &mut DataMark,
        batches: Option<&(impl Dataset<Item = B> + ?Sized)>,
    ) -> Result<Option<usize>> {
        // No rank will read another's share, so these must be read ahead.
        batches.iter().for_each(|batches| mark.read_ahead(*batches));
        let first = self.gather(call, mark)?.swap_remove(0);
        let is_same = mark.require_same(&first, "").is_ok()
            && (self.rank() == 0 || batches.is_none_or(|batches| first.fits_a_share_of(batches)));
        *mark = first;
        Ok(self.gather(call, &is_same)?.iter().position(|is_same| !is_same))
    }

    pub(in crate::train) fn score_all<M: Module, B: Tensors + Send>(
        &self,
        model: &M,
        batches: Samples<B>,
        score: &mut dyn FnMut(&M, &B) -> Result<Means>,
    ) -> Result<Means> {
        let dropped = batches.drop_count();
        let own = score_each(model, batches.shard(self.size(), self.rank())?, score)?;
        self.require_same_dropped("evaluate", dropped())?;
        Means::of_dataset(self.gather("evaluate", &own)?.concat())
    }

    /// For when each rank has gone through all of a filtered stream, to take its share.
    pub(super) fn require_same_dropped(&self, call: &str, dropped: usize) -> Result<()> {
        let all = self.gather(call, &dropped)?;
        if let Some(rank) = all.iter().position(|it| *it != all[0]) {
            bail!(
                Data,
                "the data dropped {} samples on rank 0, but {} on rank {rank}, so the ranks dealt from different batches; \
                 give each the same files and filters",
                all[0],
                all[rank]
            );
        }
        Ok(())
    }

    /// Every rank's `value`, in order.
    pub(in crate::train) fn gather<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        value: &T,
    ) -> Result<Vec<T>> {
        self.link.gather(call, value)
    }

    /// Runs `work`, which then fails on all ranks or on none.
    pub(in crate::train) fn together<T>(&self, call: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.link.together(call, work)
    }

    /// Gives each other rank a copy of rank 0's file, so that the machines need no folder in common.
    pub(in crate::train) fn fetch(&self, path: &Path) -> Result<Option<TempPath>> {
        let reading = |error| Error::io("read", path, error);
        let writing = |error| Error::io("copy the checkpoint to", &std::env::temp_dir(), error);
        let source = (self.rank() == 0).then(|| std::fs::File::open(path)).transpose().map_err(reading)?;
        let mut copy = (self.rank() != 0).then(NamedTempFile::new).transpose().map_err(writing)?;
        loop {
            let mut bytes = Vec::new();
            if let Some(source) = &source {
                source.take(BUCKET_BYTES as u64).read_to_end(&mut bytes).map_err(reading)?;
            }
            self.link.broadcast("restore", 0, &mut bytes)?;
            if bytes.is_empty() {
                return Ok(copy.map(NamedTempFile::into_temp_path));
            }
            copy.iter_mut().try_for_each(|copy| copy.write_all(&bytes)).map_err(writing)?;
        }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
