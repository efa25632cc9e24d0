//! What our files hold besides weights: a version, the model's structure, and the state of a training run.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::archive::Archive;
use super::entry::Entry;
use super::frozen::{self, LEFT_OUT_KEY};
use super::open::{open, open_bytes, open_model_bytes};
use super::version::VERSION_KEY;
use super::write::{Target, to_json, write};
use super::{LoadOptions, LoadReport, fit, lora, meanings, settings};
use crate::error::{Error, Result, bail, ensure, err};
use crate::module::field::Field;
use crate::module::run_state::RunState;
use crate::module::structure::Structure;
use crate::module::{OldPaths, modes, require_no_lost_weights, walk};
use crate::tensor::Tensor;

const STRUCTURE_KEY: &str = "layers.structure";
const TYPES_KEY: &str = "layers.types";
const RUN_STATE_KEY: &str = "layers.run_state";
/// Before the keys of [`Extras`], among tensors and in the metadata. No path begins with a dot.
const EXTRA_PREFIX: &str = ".extra.";

/// What is saved beside a model, such as an optimizer's state. Loading weights passes over it.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) tensors: IndexMap<String, Tensor>,
    pub(crate) metadata: IndexMap<String, String>,
    /// Whether the model's frozen parameters are saved only as checksums.
    pub(crate) leaves_out_frozen: bool,
}

pub(super) fn save(model: &dyn Field, target: Target<'_>) -> Result<()> {
    require_no_lost_weights(model)?;
    write_model(model, target, Some(Structure::of(model)?), Vec::new(), &Extras::default())
}

/// Saves what [`Saved::restore`] needs, and `extras`, in one atomic step. A model that cannot be rebuilt is
/// saved too, without its structure.
pub(crate) fn save_resumable(model: &dyn Field, path: &Path, extras: &Extras) -> Result<()> {
    require_no_lost_weights(model)?;
    write_model(
        model,
        Target::File(path),
        Structure::of(model).ok(),
        vec![(RUN_STATE_KEY, to_json(&RunState::of(model))?)],
        extras,
    )
}

fn write_model(
    model: &dyn Field,
    target: Target<'_>,
    structure: Option<Structure>,
    mut own: Vec<(&str, String)>,
    extras: &Extras,
) -> Result<()> {
    fn prefixed<T: Clone>(extras: &IndexMap<String, T>) -> impl Iterator<Item = (String, T)> {
        extras.iter().map(|(key, value)| (format!("{EXTRA_PREFIX}{key}"), value.clone()))
    }
    if let Some(structure) = &structure {
        own.extend([(STRUCTURE_KEY, to_json(structure)?), (TYPES_KEY, to_json(&structure.types)?)]);
    }
    let mut weights = walk::keyed_weights(model)?;
    let left_out = if extras.leaves_out_frozen { frozen::leave_out(&mut weights)? } else { IndexMap::new() };
    if !left_out.is_empty() {
        own.push((LEFT_OUT_KEY, to_json(&left_out)?));
    }
    let weights = weights.into_iter().map(|it| Ok((it.path, it.slot.values()?)));
    let tensors: IndexMap<_, _> = weights.chain(prefixed(&extras.tensors).map(Ok)).collect::<Result<_>>()?;
    let is_second = !left_out.is_empty()
        || structure.is_some_and(|it| it.has_derived_weights())
        || tensors.values().any(|it| it.compact().is_some());
    let own = [(VERSION_KEY, if is_second { "2" } else { "1" }.to_owned())].into_iter().chain(own);
    let metadata = own.map(|(key, text)| (key.to_owned(), text)).chain(prefixed(&extras.metadata));
    write(target, &tensors, metadata.chain(of_weights(model)?).collect())
}

/// The metadata without which the weights could be misread.
pub(super) fn of_weights(model: &dyn Field) -> Result<IndexMap<String, String>> {
    Ok(lora::metadata(model)?
        .into_iter()
        .chain(meanings::metadata(model)?)
        .chain(settings::metadata(model)?)
        .collect())
}

/// An open file of any kind that holds tensors, and of a version that we can read if it is ours.
pub(crate) struct Saved<'a> {
    weights: Archive<'a>,
    extras: IndexMap<String, Entry<'a>>,
}

impl<'a> Saved<'a> {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        open(path).map(Self::new)
    }

    pub(super) fn of_bytes(bytes: &'a [u8]) -> Result<Self> {
        open_bytes(bytes).map(Self::new)
    }

    pub(super) fn of_model_bytes(bytes: &'a [u8]) -> Result<Self> {
        open_model_bytes(bytes).map(Self::new)
    }

    fn new(mut weights: Archive<'a>) -> Self {
        weights.is_snapshot = weights.metadata.contains_key(RUN_STATE_KEY);
        if !weights.metadata.contains_key(VERSION_KEY) {
            return Self { weights, extras: IndexMap::new() };
        }
        let extras = weights.entries.extract_if(.., |key, _| key.starts_with(EXTRA_PREFIX)).collect();
        Self { weights, extras }
    }

    /// Sets the weights of `model`, which must then be given a mode unless the file was saved in evaluation.
    pub(super) fn load(&self, model: &dyn Field, options: &LoadOptions) -> Result<LoadReport> {
        let report = fit::load(model, &self.weights, options)?;
        let is_in_evaluation =
            (self.metadata(RUN_STATE_KEY, "", "").map(|it: RunState| it.is_in_evaluation()))
                .or_else(|_| self.metadata(STRUCTURE_KEY, "", "").map(|it: Structure| it.is_in_evaluation()));
        modes::unsettle(model, is_in_evaluation.unwrap_or(false));
        Ok(report)
    }

    pub(super) fn into_archive(mut self) -> Archive<'a> {
        self.weights.entries.extend(self.extras);
        self.weights
    }

    /// Reads what [`save_resumable`] was given.
    pub(crate) fn extras(&self) -> Result<Extras> {
        let unprefixed = |key: &str| key.strip_prefix(EXTRA_PREFIX).map(str::to_owned);
        let tensors = self.extras.iter().filter_map(|(key, entry)| Some((unprefixed(key)?, entry)));
        let tensors = tensors.map(|(key, entry)| Ok((key, entry.read()?))).collect::<Result<_>>();
        let metadata =
            self.weights.metadata.iter().filter_map(|(key, text)| Some((unprefixed(key)?, text.clone())));
        let tensors = tensors.map_err(|error| self.locate(error))?;
        Ok(Extras { tensors, metadata: metadata.collect(), ..Extras::default() })
    }

    /// Gives `model` the weights, modes, frozen flags and random streams that [`save_resumable`] saved. On
    /// an error it is unchanged, so check anything else that can fail first.
    pub(crate) fn restore(&self, model: &mut dyn Field) -> Result<()> {
        let absent = "it holds no training state to resume from; `load_weights` reads its weights";
        let state: RunState = self.metadata(RUN_STATE_KEY, "training state", absent)?;
        let state = state.renamed(&OldPaths::of(model));
        let staged = fit::stage(model, &self.weights, &LoadOptions::new())?;
        state.check(model).map_err(|error| self.locate(error))?;
        let loaded: HashSet<_> = staged.commit()?.loaded_keys().iter().cloned().collect();
        state.apply(model);
        for it in walk::weights(model).iter().filter(|it| loaded.contains(&it.path)) {
            it.slot.set_altered(it.slot.is_altered() || !it.slot.is_frozen());
        }
        Ok(())
    }

    /// Names the file in `error`.
    pub(crate) fn locate(&self, error: Error) -> Error {
        self.weights.locate(error)
    }

    pub(super) fn build<T: Field>(&self) -> Result<T> {
        if self.weights.metadata.contains_key(LEFT_OUT_KEY) {
            let why = "it leaves out the frozen weights; set the model up as its run began, and call `load_weights` on it";
            return Err(self.locate(err!(Checkpoint, "{why}")));
        }
        let absent = "it holds weights but no structure; construct the model, and call `load_weights` or `load_weights_from_bytes` on it";
        let mut structure: Structure = self.metadata(STRUCTURE_KEY, "structure", absent)?;
        if self.weights.metadata.contains_key(TYPES_KEY) {
            structure.types = Some(self.metadata(TYPES_KEY, "list of types", absent)?);
        }
        let is_in_evaluation = structure.is_in_evaluation();
        let model = structure.build(&mut |key| match self.weights.entries.get(key) {
            Some(entry) => entry.read(),
            None => bail!(Checkpoint, "its structure needs the tensor `{key}`, which is missing"),
        });
        let checked = model.and_then(|model: T| {
            let held = self.held_weights(&model)?;
            lora::note_rebuilt(&model, &self.weights, &held)?;
            // A field that the file lacks got its default, which must suit the rest.
            let (old, new): (Vec<_>, Vec<_>) = walk::weights(&model)
                .iter()
                .map(|it| it.slot)
                .filter(|it| it.dtype().is_float())
                .partition(|it| held.contains(&it.id()));
            if let Some(first) = old.first().filter(|first| old.iter().all(|it| it.dtype() == first.dtype()))
            {
                new.iter().for_each(|it| it.fill_as(first.dtype(), first.device()));
            }
            if is_in_evaluation {
                modes::rebuilt_in_evaluation(&model)
            } else {
                modes::unsettle(&model, false)
            }
            Ok(model)
        });
        checked.map_err(|error| self.locate(error))
    }

    /// The ids of the weights that the file has values for. A tensor that the structure never read must be the copy of a tied one.
    fn held_weights(&self, model: &dyn Field) -> Result<HashSet<u64>> {
        let (weights, mut first_entries) = (walk::weights(model), HashMap::new());
        let ids: HashMap<_, _> = weights.iter().map(|it| (&it.path, it.slot.id())).collect();
        let old = OldPaths::of(model);
        for (key, entry) in &self.weights.entries {
            let Some(path) = old.now(key) else { continue };
            let Some(id) = ids.get(&path) else {
                bail!(Checkpoint, "it holds a tensor `{key}` that its structure has no place for");
            };
            if let Some(first) = first_entries.insert(id, entry) {
                let first_key = first.key();
                ensure!(
                    entry.is_copy_of(first)?,
                    Checkpoint,
                    "`{first_key}` and `{key}` are tied, but their values differ"
                );
            }
        }
        Ok(first_entries.into_keys().copied().collect())
    }

    fn metadata<T: DeserializeOwned>(&self, key: &str, what: &str, absent: &str) -> Result<T> {
        let metadata = &self.weights.metadata;
        let parsed = match metadata.get(key) {
            None => Err(err!(Checkpoint, "{absent}")),
            Some(_) if !metadata.contains_key(VERSION_KEY) => {
                Err(err!(Checkpoint, "it is corrupt: it has no format version"))
            }
            Some(json) => {
                serde_json::from_str(json).map_err(|why| err!(Checkpoint, "its {what} is corrupt: {why}"))
            }
        };
        parsed.map_err(|error| self.locate(error))
    }
}
