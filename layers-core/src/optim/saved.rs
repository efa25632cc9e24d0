//! An optimizer's state as plain data and tensors, for a training checkpoint.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rule::{EXACT, Moments};
use super::stepper::{Progress, State, Stepper, parameters};
use crate::error::{Error, Result, ensure, err};
use crate::module::path::below;
use crate::module::{Module, OldPaths};
use crate::tensor::Tensor;

/// All of an optimizer but its tensors.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedOptimizer {
    #[serde(with = "crate::module::plain::in_cbor")]
    settings: Value,
    progress: Progress,
    /// By the path in the model that the optimizer steps.
    parameters: IndexMap<String, SavedParameter>,
    /// The name of each one's tensor.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    shared: IndexMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct SavedParameter {
    /// In the saved model, of which the optimizer's may be a part.
    path: String,
    step: u64,
    /// The name of each one's tensor.
    moments: IndexMap<String, String>,
}

impl SavedOptimizer {
    /// Whether a reader of format 1 would go on at other rates.
    pub(crate) fn needs_format_2(&self) -> bool {
        self.progress.group_scale.is_some() || self.progress.is_unscheduled
    }
}

impl Stepper {
    /// Adds its tensors to `tensors`, under names that begin with `prefix`.
    pub(crate) fn save(
        &self,
        model: &dyn Module,
        prefix: &str,
        tensors: &mut IndexMap<String, Tensor>,
    ) -> Result<SavedOptimizer> {
        let weights = parameters(model)?;
        let by_id: IndexMap<_, _> = weights.iter().rev().map(|it| (it.slot.id(), it)).collect();
        let mut saved = IndexMap::new();
        let mut store = |place: String, moments: &Moments| {
            let named = moments.iter().map(|(moment, raw)| {
                tensors.insert(format!("{place}.{moment}"), Tensor::from_raw(raw.clone()));
                (moment.to_string(), format!("{place}.{moment}"))
            });
            named.collect()
        };
        for (key, state) in &self.states {
            let weight = by_id.get(&state.weight).ok_or_else(|| {
                err!(
                    Value,
                    "the optimizer updates `{key}` of another model; save it with the model that it trains"
                )
            })?;
            let moments = store(format!("{prefix}.{}", weight.path), &state.moments);
            saved.insert(
                key.clone(),
                SavedParameter { path: weight.path.clone(), step: state.count, moments },
            );
        }
        let shared = store(format!("{prefix}-shared"), &self.shared);
        Ok(SavedOptimizer {
            settings: self.settings()?,
            progress: self.progress.clone(),
            parameters: saved,
            shared,
        })
    }

    /// What this optimizer is to become. It must have the saved one's settings.
    pub(crate) fn restored(
        &self,
        saved: &SavedOptimizer,
        model: &dyn Module,
        tensors: &IndexMap<String, Tensor>,
    ) -> Result<Self> {
        require_same_settings("optimizer", &saved.settings, &self.settings()?)?;
        let weights = parameters(model)?;
        let by_path: IndexMap<_, _> = weights.iter().map(|it| (&it.path, it.slot)).collect();
        let (mut states, old) = (IndexMap::new(), OldPaths::of(model.as_field()));
        for (key, SavedParameter { path, step, moments }) in &saved.parameters {
            let damaged = || err!(Checkpoint, "the optimizer's state for `{path}` is damaged");
            let now = old.now(path).ok_or_else(damaged)?;
            let slot = by_path.get(&now).ok_or_else(damaged)?;
            // The optimizer may step a part of the model, whose path is what its keys lack.
            let part = old.now(path.strip_suffix(key).unwrap_or_default().trim_end_matches('.'));
            let key = part.and_then(|part| below(&now, &part).filter(|_| now != *path)).unwrap_or(key);
            let moments = moments.iter().map(|(moment, name)| {
                let is_free = self.settings.custom.is_some() && moment != EXACT;
                let tensor = tensors
                    .get(name)
                    .filter(|it| is_free || (it.shape() == slot.shape() && it.dtype().is_float()));
                Ok((moment.clone().into(), tensor.ok_or_else(damaged)?.raw("resuming")?))
            });
            let moments = moments.collect::<Result<_>>()?;
            states.insert(key.to_owned(), State { weight: slot.id(), count: *step, moments });
        }
        let shared = saved.shared.iter().map(|(moment, name)| {
            let tensor =
                tensors.get(name).ok_or_else(|| err!(Checkpoint, "the optimizer's `{moment}` is damaged"))?;
            Ok((moment.clone().into(), tensor.raw("resuming")?))
        });
        Ok(Self {
            settings: self.settings.clone(),
            progress: saved.progress.clone(),
            unreported: None,
            paused: None,
            states,
            shared: shared.collect::<Result<_>>()?,
        })
    }

    fn settings(&self) -> Result<Value> {
        serde_json::to_value(&self.settings).map_err(Error::other)
    }
}

/// Names each option of `owner` that is not as it was saved. One that the file lacks is newer than the file.
pub(crate) fn require_same_settings(owner: &str, saved: &Value, now: &Value) -> Result<()> {
    let saved = saved.as_object().ok_or_else(|| err!(Checkpoint, "the {owner}'s options are damaged"))?;
    let changed = saved.iter().filter(|(name, then)| now[name] != **then);
    let changes: Vec<_> =
        changed.map(|(name, then)| format!("`{name}` was {then} and is now {}", now[name])).collect();
    ensure!(
        changes.is_empty(),
        Checkpoint,
        "it was saved with another {owner}: {}; use the same options, or start afresh",
        changes.join(", ")
    );
    Ok(())
}
