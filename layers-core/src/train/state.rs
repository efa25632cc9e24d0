//! The training checkpoint: a model's file that also holds all else that a run needs to go on.
//!
//! Beside the model are the optimizers' tensors, a format version in the metadata, and the rest as CBOR
//! in a tensor of bytes. There it has a checksum and no size limit, and keeps floats that JSON cannot.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::divergence::require_finite_weights;
use crate::checkpoint::{self, Extras, noting_changes, save_resumable};
use crate::data::{Dataset, Position, ReadDataset};
use crate::error::{Error, Result, bail, ensure, err};
use crate::module::build::{sizes_of, with_sizes};
use crate::module::run_state::RunState;
use crate::module::secrets::without_secrets;
use crate::module::walk::weights;
use crate::module::{Module, OldPaths, has_fingerprint, modes, omitted_defaults};
use crate::optim::{Ema, GradScaler, Optimizer, Paused, SavedEma, SavedOptimizer};
use crate::tensor::{Tensor, ThreadPosition};

/// A file has the first that can hold it.
const VERSIONS: [&str; 2] = ["1", "2"];
const VERSION_KEY: &str = "training.version";
const STATE_KEY: &str = "training.state";
const TRAINER_KEY: &str = "training.trainer";

/// Saves and restores a hand-written loop, so that it goes on bit for bit.
///
/// One file holds the model with its modes and random streams, the optimizers with their schedules, the
/// datasets' positions, and this thread's random stream. It also loads as a plain model. Save between steps.
///
/// ```
/// # use layers_core::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// let (mut model, mut optimizer) = (Linear::new(1, 1), AdamW::new(1e-2));
/// let mut batches = InMemory::new(0..64).map(|i| Tensor::full([1], i.into())).batch(8).collate();
/// if path.exists() {
///     TrainingState::new(&mut model).optimizer(&mut optimizer).data(&mut batches).restore(&path)?;
/// }
/// while let Some(x) = batches.next()? {
///     let (_, grads) = model.value_and_grad(|model| mse_loss(&model.call(&x)?, &x))?;
///     optimizer.step(&mut model, &grads)?;
///     TrainingState::new(&mut model).optimizer(&mut optimizer).data(&mut batches).save(&path)?;
/// }
/// # Ok::<(), Error>(())
/// ```
///
/// For several models, pass them as one tuple and call [`optimizer`](Self::optimizer) once for each. A weight that you
/// froze before `restore` stays frozen, unless the saved run had unfrozen it or a trainer wrote the file. Make other
/// changes after `restore`.
#[must_use = "nothing happens until `save` or `restore`"]
pub struct TrainingState<'a> {
    model: &'a mut dyn Module,
    optimizers: Vec<&'a mut dyn Optimizer>,
    datasets: Vec<&'a mut dyn Seek>,
    averages: Vec<&'a mut Ema>,
    scalers: Vec<&'a mut GradScaler>,
    save_frozen: bool,
    /// `None` for a process that trains alone.
    #[cfg(feature = "mpi")]
    world: Option<&'a super::World>,
}

/// A dataset of any item.
trait Seek {
    fn tell(&self) -> Result<Position>;
    fn seek(&mut self, position: &Position) -> Result<()>;
}

impl<D: Dataset> Seek for D {
    fn tell(&self) -> Result<Position> {
        self.position()
    }

    fn seek(&mut self, position: &Position) -> Result<()> {
        self.restore(position)
    }
}

#[derive(Serialize, Deserialize)]
struct State {
    fingerprint: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    defaults: BTreeMap<String, u64>,
    /// For the message when the fingerprint differs.
    model: String,
    /// For a model that is not built yet.
    #[serde(default)]
    sizes: Vec<usize>,
    optimizers: Vec<SavedOptimizer>,
    positions: Vec<Position>,
    random: ThreadPosition,
    /// From rank 1 on. The rest of the file is rank 0's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    other_ranks: Vec<RankState>,
    /// Whether each weight was ever unfrozen. Empty in a trainer's file, whose ledger tells that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    thawed: Vec<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    averages: Vec<SavedEma>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    scalers: Vec<GradScaler>,
    /// By the position of the optimizer that was lent to a `fit` with an average.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    paused: Vec<(usize, SavedEma)>,
}

/// All in which one rank differs from another.
#[derive(Serialize, Deserialize)]
struct RankState {
    positions: Vec<Position>,
    random: ThreadPosition,
    run: RunState,
}

#[located]
impl<'a> TrainingState<'a> {
    /// Several models are one tuple.
    pub fn new(model: &'a mut dyn Module) -> Self {
        Self {
            model,
            optimizers: Vec::new(),
            datasets: Vec::new(),
            averages: Vec::new(),
            scalers: Vec::new(),
            save_frozen: true,
            #[cfg(feature = "mpi")]
            world: None,
        }
    }

    /// Adds an optimizer of the model, or of a part of it.
    pub fn optimizer(mut self, optimizer: &'a mut dyn Optimizer) -> Self {
        self.optimizers.push(optimizer);
        self
    }

    /// Adds a dataset.
    pub fn data(mut self, dataset: &'a mut impl Dataset) -> Self {
        self.datasets.push(dataset);
        self
    }

    /// Adds an average of the model's weights, or of a part's.
    pub fn ema(mut self, ema: &'a mut Ema) -> Self {
        self.averages.push(ema);
        self
    }

    /// Adds a scaler of the loss.
    pub fn scaler(mut self, scaler: &'a mut GradScaler) -> Self {
        self.scalers.push(scaler);
        self
    }

    /// Saves and restores together with the other ranks of `world`, each with its own random streams and data
    /// positions. Only rank 0 writes and reads the file.
    #[cfg(feature = "mpi")]
    pub fn distributed(mut self, world: &'a super::World) -> Self {
        self.world = (world.size() > 1).then_some(world);
        self
    }

    /// Whether the file holds the frozen parameters, as by default. Without them it is small, as suits LoRA, and restores only
    /// into a model that has the same ones.
    pub fn save_frozen(mut self, save_frozen: bool) -> Self {
        self.save_frozen = save_frozen;
        self
    }

    /// Writes the file. A failure leaves the old one whole. Weights that are not finite, or that differ between the ranks, are an error.
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        self.on_all_ranks("save", |state| {
            require_finite_weights(state.model, Some(path.as_ref().into()))?;
            let is_model = |file: checkpoint::Saved<'_>| file.extras().is_ok_and(|it| !it.metadata.contains_key(VERSION_KEY));
            ensure!(
                state.save_frozen || !weights(state.model).iter().any(|it| it.slot.is_frozen()) || !checkpoint::Saved::open(path.as_ref()).is_ok_and(is_model),
                Checkpoint,
                "{} holds a model, whose frozen weights this state would leave out; save it under another name",
                path.as_ref().display()
            );
            #[cfg(feature = "mpi")]
            state.world.iter().try_for_each(|world| world.require_in_step("save", state.model))?;
            state.save_with(path.as_ref(), None::<&()>, false)
        })
    }

    /// Puts everything where it was. Another model, optimizer or dataset is an error, which changes nothing.
    ///
    /// A weight that is frozen now stays so, unless the saved run had unfrozen it. If the run had only paused in `eval()` when it
    /// saved, the model keeps the mode that you gave it. Without one, it predicts in evaluation until its gradients are taken.
    pub fn restore(self, path: impl AsRef<Path>) -> Result<()> {
        self.on_all_ranks("restore", |mut state| {
            let stored = state.open(path.as_ref())?;
            let frozen: Vec<_> = weights(state.model).iter().map(|it| it.slot.is_frozen()).collect();
            let own_modes = modes::Snapshot::of(state.model.as_field());
            let thawed = state.restore_from(&stored)?;
            let is_meant = state.optimizers.iter().any(|it| it.stepper().trains_in_evaluation());
            if !(is_meant || state.model.is_training()) {
                own_modes.restore_after_pause();
            }
            for ((weight, was_frozen), is_thawed) in weights(state.model).iter().zip(frozen).zip(thawed) {
                if is_thawed {
                    // The program froze it at its start, and the next checkpoint must tell so too.
                    weight.slot.thaws.fetch_max(1, Ordering::Relaxed);
                } else if was_frozen {
                    weight.slot.set_frozen(true);
                }
            }
            Ok(())
        })
    }

    fn on_all_ranks(self, _call: &str, work: impl FnOnce(Self) -> Result<()>) -> Result<()> {
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            return world.together(_call, || work(self));
        }
        work(self)
    }

    /// This process's rank, and the number of ranks.
    fn place(&self) -> (usize, usize) {
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            return (world.rank(), world.size());
        }
        (0, 1)
    }

    fn other_ranks(&self) -> Result<Vec<RankState>> {
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            let (random, run) = (ThreadPosition::current(), RunState::of(self.model.as_field()));
            return Ok(world
                .gather("save", &RankState { positions: self.positions()?, random, run })?
                .split_off(1));
        }
        Ok(Vec::new())
    }

    pub(super) fn open(&self, path: &Path) -> Result<Stored> {
        #[cfg(feature = "mpi")]
        if let Some(copy) = self.world.map(|world| world.fetch(path)).transpose()?.flatten() {
            return Stored::open(&copy).map(|stored| Stored { _copy: Some(copy), ..stored });
        }
        Stored::open(path)
    }

    /// `is_new` tells that a reader of format 1 would misread the `trainer`'s part.
    pub(super) fn save_with(self, path: &Path, trainer: Option<&impl Serialize>, is_new: bool) -> Result<()> {
        let other_ranks = self.other_ranks()?;
        if self.place().0 > 0 {
            return Ok(());
        }
        let mut tensors = IndexMap::new();
        let averages = (0..)
            .zip(&self.averages)
            .map(|(index, ema)| ema.save(self.model, &format!("ema.{index}"), &mut tensors));
        let averages = averages.collect::<Result<Vec<_>>>()?;
        let paused = self.optimizers.iter().enumerate().filter_map(|(index, optimizer)| {
            let saved = optimizer.stepper().paused.as_ref()?.save(
                self.model,
                &format!("paused.{index}"),
                &mut tensors,
            );
            Some(saved.map(|it| (index, it)))
        });
        let paused = paused.collect::<Result<_>>()?;
        let optimizers = self.optimizers.iter().enumerate().map(|(index, optimizer)| {
            optimizer.stepper().save(self.model, &format!("optimizer.{index}"), &mut tensors)
        });
        let state = State {
            fingerprint: self.model.fingerprint(),
            defaults: omitted_defaults(self.model.as_field()),
            model: self.model.tree(),
            sizes: sizes_of(self.model.as_field()),
            optimizers: optimizers.collect::<Result<_>>()?,
            positions: self.positions()?,
            random: ThreadPosition::current(),
            other_ranks,
            averages,
            paused,
            scalers: self.scalers.iter().map(|it| GradScaler::clone(it)).collect(),
            thawed: (weights(self.model).iter().filter(|_| trainer.is_none()))
                .map(|it| it.slot.thaws.load(Ordering::Relaxed) > 0)
                .collect(),
        };
        tensors.insert(STATE_KEY.into(), encode(&state)?);
        tensors.extend(trainer.map(encode).transpose()?.map(|bytes| (TRAINER_KEY.into(), bytes)));
        let is_new = is_new || !state.averages.is_empty() || !state.scalers.is_empty();
        let version =
            VERSIONS[usize::from(is_new || state.optimizers.iter().any(SavedOptimizer::needs_format_2))];
        let metadata = [(VERSION_KEY.into(), version.into())].into();
        save_resumable(self.model, path, &Extras { tensors, metadata, leaves_out_frozen: !self.save_frozen })
    }

    /// Gives [`State::thawed`].
    pub(super) fn restore_from(&mut self, stored: &Stored) -> Result<Vec<bool>> {
        let mut state: State = stored.decode(STATE_KEY)?;
        with_sizes(self.model.as_field(), &state.sizes, || self.require_same_parts(&state))
            .map_err(|error| stored.locate(error))?;
        let mut own_run = None;
        if let Some(index) = self.place().0.checked_sub(1) {
            let RankState { positions, random, run } = state.other_ranks.swap_remove(index);
            let run = run.renamed(&OldPaths::of(self.model.as_field()));
            run.check(self.model.as_field()).map_err(|error| stored.locate(error))?;
            (state.positions, state.random, own_run) = (positions, random, Some(run));
        }
        let steppers = (self.optimizers.iter().zip(&state.optimizers))
            .map(|(optimizer, saved)| optimizer.stepper().restored(saved, self.model, &stored.tensors));
        let mut steppers = steppers.collect::<Result<Vec<_>>>().map_err(|error| stored.locate(error))?;
        for (index, saved) in &state.paused {
            let paused = Paused::restored(saved, self.model, &format!("paused.{index}"), &stored.tensors);
            let paused = paused.map_err(|error| stored.locate(error))?;
            if let Some(stepper) = steppers.get_mut(*index) {
                stepper.paused = Some(paused);
            }
        }
        let averages = (0..).zip(self.averages.iter().zip(&state.averages));
        let averages = averages.map(|(index, (ema, saved))| {
            ema.restored(saved, self.model, &format!("ema.{index}"), &stored.tensors)
        });
        let averages = averages.collect::<Result<Vec<_>>>().map_err(|error| stored.locate(error))?;

        let before = self.positions()?;
        let moved = self.seek(&state.positions).map_err(|error| stored.locate(error));
        let restored = moved.and_then(|()| match self.save_frozen {
            true => stored.file.restore(self.model),
            false => noting_changes(self.model, |model| stored.file.restore(model)),
        });
        if let Err(error) = restored {
            return self.seek(&before).and(Err(error));
        }
        for (optimizer, stepper) in self.optimizers.iter_mut().zip(steppers) {
            *optimizer.stepper_mut() = stepper;
        }
        self.averages.iter_mut().zip(averages).for_each(|(own, saved)| **own = saved);
        self.averages.iter_mut().try_for_each(|it| it.note_resting(self.model))?;
        self.scalers.iter_mut().zip(state.scalers).for_each(|(own, saved)| **own = saved);
        if let Some(run) = own_run {
            run.apply(self.model.as_field_mut());
        }
        #[cfg(feature = "mpi")]
        self.world.iter().try_for_each(|world| world.note_shared(self.model))?;
        // Last, as reading a stream up to its position may have drawn from it.
        state.random.restore();
        Ok(state.thawed)
    }

    fn require_same_parts(&self, state: &State) -> Result<()> {
        let (then, now) = (state.other_ranks.len() + 1, self.place().1);
        ensure!(
            then == now,
            Checkpoint,
            "its number of ranks is {then}, but this run's is {now}; resume with as many, or start afresh from its \
             weights with `load_weights`"
        );
        if !has_fingerprint(self.model.as_field(), state.fingerprint) {
            let tree = self.model.tree();
            let difference = match first_difference(&state.model, &tree) {
                Some((then, now)) => {
                    let then = without_secrets(then, now, self.model.as_field());
                    format!("had `{then}` where this one has `{now}`")
                }
                None => "differs in a field, a generic parameter, a dtype, a tie or the alpha of LoRA".into(),
            };
            bail!(
                Checkpoint,
                "it was saved from another model, which {difference}; use the same model, with \
                 `#[cell(alias = \"old\")]` on what was renamed, or start afresh"
            );
        }
        let (own, old) = (omitted_defaults(self.model.as_field()), OldPaths::of(self.model.as_field()));
        for (path, saved) in &state.defaults {
            ensure!(
                old.now(path).and_then(|now| own.get(&now)).is_none_or(|own| own == saved),
                Checkpoint,
                "it was saved from another model, whose `{path}` had another value and default; put both back, or start afresh"
            );
        }
        let (saved, given) =
            ((state.optimizers.len(), state.positions.len()), (self.optimizers.len(), self.datasets.len()));
        ensure!(
            saved == given,
            Checkpoint,
            "its numbers of optimizers and datasets are {saved:?}, but {given:?} are given; \
             restore what was saved, in the same order"
        );
        for (what, saved, given) in [
            ("Ema", state.averages.len(), self.averages.len()),
            // One that the run did not have finds its factor in a step.
            ("GradScaler", state.scalers.len().max(self.scalers.len()), self.scalers.len()),
        ] {
            ensure!(
                saved == given,
                Checkpoint,
                "it was saved with {saved} `{what}`, but this run has {given}; use the same, or start afresh from its weights with `load_weights`"
            );
        }
        Ok(())
    }

    fn positions(&self) -> Result<Vec<Position>> {
        self.datasets.iter().map(|dataset| dataset.tell()).collect()
    }

    fn seek(&mut self, positions: &[Position]) -> Result<()> {
        self.datasets.iter_mut().zip(positions).try_for_each(|(dataset, position)| dataset.seek(position))
    }
}

impl fmt::Debug for TrainingState<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrainingState").field("model", &self.model).finish_non_exhaustive()
    }
}

/// The first lines in which two models' trees differ.
pub(super) fn first_difference<'t>(tree: &'t str, other: &'t str) -> Option<(&'t str, &'t str)> {
    tree.lines().zip(other.lines()).find(|(a, b)| a != b).map(|(a, b)| (a.trim(), b.trim()))
}

fn encode(value: &impl Serialize) -> Result<Tensor> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(Error::other)?;
    let length = bytes.len();
    Tensor::from_vec(bytes, [length])
}

/// An open training checkpoint.
pub(super) struct Stored {
    file: checkpoint::Saved<'static>,
    tensors: IndexMap<String, Tensor>,
    /// The file, if it came from rank 0. It is removed with this.
    _copy: Option<tempfile::TempPath>,
}

impl Stored {
    fn open(path: &Path) -> Result<Self> {
        let file = checkpoint::Saved::open(path)?;
        let Extras { tensors, metadata, .. } = file.extras()?;
        let why = match metadata.get(VERSION_KEY).map(String::as_str) {
            Some(known) if VERSIONS.contains(&known) => return Ok(Self { file, tensors, _copy: None }),
            Some(other) => format!(
                "its training state has the format version {other}, but this program reads {}; update layers-core",
                VERSIONS.join(" and ")
            ),
            None => "it holds no training state to resume from; `load_weights` reads its weights".into(),
        };
        Err(file.locate(err!(Checkpoint, "{why}")))
    }

    pub(super) fn trainer<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.tensors.contains_key(TRAINER_KEY) {
            return Err(self.locate(err!(Checkpoint, "no trainer saved it; restore it with `TrainingState`")));
        }
        self.decode(TRAINER_KEY)
    }

    /// Names the file in `error`.
    pub(super) fn locate(&self, error: Error) -> Error {
        self.file.locate(error)
    }

    fn decode<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let bytes = self.tensors.get(key).and_then(|tensor| tensor.to_vec::<u8>().ok()).unwrap_or_default();
        ciborium::from_reader(&bytes[..])
            .map_err(|why| self.locate(err!(Checkpoint, "its training state is corrupt: {why}")))
    }
}
