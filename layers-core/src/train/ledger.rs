//! The trainer's own part of a checkpoint.

use std::sync::atomic::Ordering;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::journal::Outside;
use super::means::{Means, Sums};
use super::state::Stored;
use super::{History, Record};
use crate::checkpoint::Witness;
use crate::data::DataMark;
use crate::error::{Result, err};
use crate::module::Module;
use crate::module::run_state::RunState;
use crate::module::walk::weights;
use crate::optim::{Optimizer, require_same_settings};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    #[serde(with = "crate::module::plain::in_cbor")]
    pub(super) method: serde_json::Value,
    /// Of the training and the validation data.
    pub(super) marks: [DataMark; 2],
    pub(super) steps: u64,
    /// The learning rate of the last step.
    pub(super) lr: f64,
    /// This and the next repeat `running`, in the form that the first files have alone.
    this_epoch: Sums,
    since_logged: Sums,
    #[serde(default)]
    pub(super) running: Running,
    /// In a file, it has no clock times, and no records if those are `outside`.
    pub(super) history: History,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) outside: Option<Outside>,
    /// By this the best epoch's file is known. The first files have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) best_mark: Option<String>,
    /// The model's `tree` in the best epoch, if a callback may change it before early stopping goes back there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) best_tree: Option<String>,
    /// The checksums of the frozen weights that the run began with from a file, and has not changed.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub(super) base: IndexMap<String, u32>,
    /// The first files have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) witness: Option<Witness>,
    #[serde(default)]
    pub(super) setup: Option<Setup>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Running {
    pub(super) this_epoch: Means,
    pub(super) since_logged: Means,
    /// Whether a step has combined several batches.
    #[serde(default)]
    pub(super) has_combined: bool,
}

/// What the user sets before `fit`, and a callback may change afterwards. Where a resumed run begins with another
/// setup than the saved one began with, the user has changed it, and that wins over the checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Setup {
    /// The modes and frozen flags.
    switches: Vec<bool>,
    /// How often each weight has been unfrozen.
    #[serde(default)]
    thaws: Vec<u64>,
    /// What `set_lr` left.
    base_lr: Option<f64>,
    #[serde(skip)]
    lr: f64,
    #[serde(skip)]
    steps: u64,
}

impl Setup {
    pub(super) fn of(model: &dyn Module, optimizer: &dyn Optimizer) -> Self {
        Self {
            switches: RunState::of(model.as_field()).switches().map(|it| *it).collect(),
            thaws: weights(model).iter().map(|it| it.slot.thaws.load(Ordering::Relaxed)).collect(),
            base_lr: optimizer.stepper().base_lr(),
            lr: optimizer.lr(),
            steps: optimizer.step_count(),
        }
    }
}

impl Ledger {
    /// The ledger in `stored`, if it is of this run.
    pub(super) fn resumed(&self, stored: &Stored) -> Result<Self> {
        let mut saved: Self = stored.trainer()?;
        if saved.history.epochs.is_empty() {
            // Nothing has depended on these yet, and the first validation may have shown a mistake in them.
            if self.marks[1].require_same(&saved.marks[1], "").is_err() {
                saved.marks[1] = self.marks[1].clone();
            }
            for name in ["monitor", "maximize"] {
                saved.method.get_mut(name).into_iter().for_each(|it| *it = self.method[name].clone());
            }
        }
        (self.marks[0].require_same(&saved.marks[0], "training"))
            .and_then(|()| self.marks[1].require_same(&saved.marks[1], "validation"))
            .and_then(|()| require_same_settings("trainer", &saved.method, &self.method))
            .map_err(|error| stored.locate(error))?;
        if let Some((path, _)) =
            self.base.iter().find(|(path, own)| saved.base.get(*path).is_some_and(|it| it != *own))
        {
            return Err(stored.locate(err!(
                Checkpoint,
                "it began with other values of the frozen `{path}` than this model has loaded, and would replace them; load \
                 the weights that it began with, or give this run a `folder` of its own"
            )));
        }
        if saved.setup.is_none() {
            let [this_epoch, since_logged] = [&saved.this_epoch, &saved.since_logged].map(Means::from_sums);
            saved.running = Running { this_epoch, since_logged, has_combined: false };
        }
        Ok(saved)
    }

    /// Makes again the changes that the user made before resuming, which are in `own`, to what has been restored. Tells
    /// whether that unfroze a weight.
    pub(super) fn honour(
        &mut self,
        own: &Setup,
        model: &mut dyn Module,
        optimizer: &mut dyn Optimizer,
        has_callbacks: bool,
    ) -> Result<bool> {
        let restored = Setup::of(model, optimizer);
        // Of a file that does not tell: without callbacks the run began as it ended.
        let guess = if has_callbacks { own } else { &restored };
        let begun = self.setup.get_or_insert_with(|| guess.clone());

        let mut state = RunState::of(model.as_field());
        for ((switch, begun), &own) in state.switches().zip(&mut begun.switches).zip(&own.switches) {
            if own != *begun && own != *switch {
                (*switch, *begun) = (own, own);
            }
        }
        let first_weight = own.switches.len() - own.thaws.len();
        let frozen = state.switches().zip(&own.switches).skip(first_weight);
        for ((switch, &own), (begun, &thaws)) in frozen.zip(begun.thaws.iter_mut().zip(&own.thaws)) {
            if thaws > *begun {
                (*switch, *begun) = (*switch && own, thaws);
            }
        }
        if begun.thaws.is_empty() {
            begun.thaws.clone_from(&own.thaws);
        }
        let has_unfrozen =
            state.switches().zip(&restored.switches).skip(first_weight).any(|(now, was)| *was && !*now);
        state.apply(model.as_field_mut());

        // An optimizer that is past the checkpoint has its rate from the steps that were lost.
        let is_changed = own.base_lr.is_some() && ![begun.base_lr, restored.base_lr].contains(&own.base_lr);
        if is_changed && [0, restored.steps].contains(&own.steps) {
            begun.base_lr = own.base_lr;
            optimizer.set_lr(own.lr)?;
        }
        Ok(has_unfrozen)
    }

    /// Lends itself to `save` as a file has it.
    pub(super) fn for_saving(
        &mut self,
        outside: Option<Outside>,
        save: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        self.this_epoch = self.running.this_epoch.to_sums();
        self.since_logged = self.running.since_logged.to_sums();
        let kept = |records: &[Record]| Vec::from_iter(records.iter().map(Record::timeless));
        let (epochs, steps) = if outside.is_some() {
            Default::default()
        } else {
            (kept(&self.history.epochs), kept(&self.history.steps))
        };
        let saved = History { epochs, steps, best: self.history.best };
        let whole = std::mem::replace(&mut self.history, saved);
        self.outside = outside;
        let result = save(self);
        self.history = whole;
        result
    }
}
