//! What all optimizers share: matching gradients, groups and state to a model's parameters.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::ema::Paused;
use super::group::require_effect;
use super::length::Life;
use super::plateau::Plateau;
use super::rule::{Moments, Rule};
use super::schedule::{Curve, Described};
use super::update::Objective;
use super::{ParamGroup, UpdateRule, not_negative};
use crate::error::{Result, bail, ensure};
use crate::module::walk::{Weight, keyed_weights};
use crate::module::{Gradients, Module, modes};

/// The inside of an optimizer.
pub struct Stepper {
    pub(super) settings: Settings,
    pub(super) progress: Progress,
    /// By the parameter's first path.
    pub(super) states: IndexMap<String, State>,
    /// What an [`UpdateRule`] keeps for all parameters together.
    pub(super) shared: Moments,
    /// The plateau without a trainer's report, while a callback may still replace that.
    pub(super) unreported: Option<Plateau>,
    /// What the next `fit` needs to go on, after one that left the model with averaged weights.
    pub(crate) paused: Option<Paused>,
}

/// What the user chose.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Settings {
    #[serde(flatten)]
    pub(super) rule: Rule,
    #[serde(rename = "rule", skip_serializing_if = "Option::is_none")]
    pub(super) custom: Option<Described<dyn UpdateRule>>,
    pub(super) groups: Vec<ParamGroup>,
    pub(super) schedule: Curve,
    pub(super) warm_up: u64,
    #[serde(skip)]
    pub(super) has_two_schedules: bool,
}

/// Where the schedule stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) steps: u64,
    /// What the schedule applies to since `set_lr`.
    pub(super) lr: Option<f64>,
    /// What `set_lr` has multiplied the groups' own rates by, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) group_scale: Option<f64>,
    /// Whether `set_lr` asked for a rate that the schedule could not give, and so ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_unscheduled: bool,
    pub(super) plateau: Plateau,
    /// Whether the last step found the whole model in evaluation mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_in_evaluation: bool,
    /// The first files have none, and their runs go on at any rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) life: Option<Life>,
}

/// What is kept for one parameter.
pub(super) struct State {
    /// The id of its slot.
    pub(super) weight: u64,
    pub(super) count: u64,
    pub(super) moments: Moments,
}

impl Stepper {
    pub(super) fn new(rule: Rule) -> Self {
        let settings = Settings {
            rule,
            custom: None,
            groups: Vec::new(),
            schedule: Curve::Constant,
            warm_up: 0,
            has_two_schedules: false,
        };
        Self {
            settings,
            progress: Progress { life: Some(Life::default()), ..Progress::default() },
            states: IndexMap::new(),
            shared: Moments::new(),
            unreported: None,
            paused: None,
        }
    }

    pub(super) fn follow(&mut self, rule: impl UpdateRule) {
        self.settings.custom = Some(Described(Arc::new(rule)));
    }

    pub(super) fn lr(&self) -> f64 {
        self.scheduled(self.base_rule(), self.progress.steps).lr
    }

    pub(crate) fn base_lr(&self) -> Option<f64> {
        self.progress.lr
    }

    pub(super) fn set_lr(&mut self, lr: f64) -> Result<()> {
        let (before, old_base) = (self.progress.clone(), self.base_rule().lr);
        // With a plateau's reductions undone, every schedule's rate is a straight line in the base rate.
        self.progress.plateau.undo_reductions();
        let mut base = lr;
        for is_unscheduled in [false, true] {
            self.progress.is_unscheduled = is_unscheduled;
            let rate = |lr| self.scheduled(Rule { lr, ..self.settings.rule }, self.progress.steps).lr;
            base = (lr - rate(0.0)) / (rate(1.0) - rate(0.0));
            if base.is_finite() && base >= 0.0 {
                break;
            }
        }
        let rate = |ahead: u64| {
            self.scheduled(Rule { lr: base, ..self.settings.rule }, self.progress.steps.saturating_add(ahead))
                .lr
        };
        let is_cut_off = self.progress.is_unscheduled && !before.is_unscheduled && !self.may_have_ended();
        if is_cut_off || (rate(0) - lr).abs() > 1e-6 * lr.max(old_base) {
            self.progress = before;
            bail!(
                Value,
                "`set_lr` cannot find the rate that this schedule turns into {lr}, since its rate at this step is no \
                 rising line in `base_lr`; make it one, or give the rate to the optimizer's `new`"
            );
        }
        if base > lr.max(old_base) * (1.0 + 1e-9) && rate(1) > rate(0) {
            self.progress = before;
            bail!(
                Value,
                "`set_lr` sets the rate of the next step, and the warm-up or the schedule would go on to raise {lr} \
                 to {base:.3e}; give the peak rate to the optimizer's `new`, or scale the curve with \
                 `set_lr(optimizer.lr() * factor)`, by a factor of at most 1"
            );
        }
        let has_own_rates = self.settings.groups.iter().any(|group| group.lr.is_some());
        self.progress.group_scale =
            Some(base / self.settings.rule.lr).filter(|it| has_own_rates && it.is_finite());
        self.progress.lr = Some(base);
        self.progress.life.iter_mut().for_each(|life| life.peak = 0.0);
        self.unreported.iter_mut().for_each(Plateau::undo_reductions);
        Ok(())
    }

    /// For a schedule that no longer follows its base rate. One of the user's states no end, and cannot be asked about steps that
    /// it may not expect, so it must once have followed it, or have come down to nothing.
    fn may_have_ended(&self) -> bool {
        let Curve::Custom(Described(own)) = &self.settings.schedule else { return true };
        let steps = self.progress.steps.saturating_sub(self.settings.warm_up);
        let has_followed = |step| own.lr(1.0, step) != own.lr(0.5, step);
        steps > 0 && (own.lr(1.0, steps) == 0.0 || [0, 1, steps / 2].into_iter().any(has_followed))
    }

    pub(super) fn report(&mut self, score: f64) {
        if let Curve::Plateau(options) = &self.settings.schedule {
            if let Some(plateau) = self.unreported.take() {
                self.progress.plateau = plateau;
            }
            self.progress.plateau.report(options, score);
        }
    }

    /// A report that the next one replaces, if that comes before [`confirm_report`](Self::confirm_report).
    pub(crate) fn report_by_default(&mut self, score: f64) {
        let before = self.progress.plateau.clone();
        self.report(score);
        self.unreported = Some(before);
    }

    /// Tells whether the default one stands.
    pub(crate) fn confirm_report(&mut self) -> bool {
        self.unreported.take().is_some()
    }

    /// Whether the scores that the schedule follows should rise, if it follows any.
    pub(crate) fn maximizes(&self) -> Option<bool> {
        if let Curve::Plateau(options) = &self.settings.schedule { Some(options.maximize) } else { None }
    }

    pub(crate) fn group_patterns(&self) -> impl Iterator<Item = &str> {
        self.settings.groups.iter().map(|group| group.pattern.as_str())
    }

    /// Finds the mistakes that need no gradients, ahead of a step.
    pub(crate) fn check(&self, model: &dyn Module) -> Result<()> {
        self.rules(&parameters(model)?).map(drop)
    }

    /// The same for those that a run under way must be able to go on with.
    pub(crate) fn check_new(&self, model: &dyn Module) -> Result<()> {
        if self.progress.steps > 0 {
            return Ok(());
        }
        let floor = self.settings.schedule.floor();
        // One that is frozen now may be unfrozen later.
        if let Some((group, lr)) =
            self.settings.groups.iter().find_map(|it| Some((it, it.lr.filter(|lr| *lr < floor)?)))
        {
            bail!(
                Value,
                "the cosine would raise the rate of the group `{}` from {lr} to its `eta_min`, {floor}; lower that, or to hold \
                 its weights still, `freeze` them and leave the group out",
                group.pattern
            );
        }
        require_effect(&self.settings.groups, &parameters(model)?)
    }

    pub(crate) fn step(
        &mut self,
        model: &dyn Module,
        gradients: &Gradients,
        objective: Option<Objective<'_>>,
    ) -> Result<()> {
        let parameters = parameters(model)?;
        let rules = self.rules(&parameters)?;
        self.check_new(model)?;
        let life = self.require_unspent()?;
        modes::settle(model.as_field());
        modes::require_chosen(model.as_field())?;
        gradients.require_unscaled("the step")?;
        // A trial step's gradients may start a sum once, as in Heun's method.
        ensure!(
            gradients.carries < 2,
            Gradient,
            "these gradients were accumulated onto those of earlier steps; begin each sum with `Gradients::default()`, as \
             `zero_grad` would, or to carry them over, `scale` them between the step and the next `accumulate`"
        );
        if gradients.has_overflowed {
            return Ok(());
        }
        ensure!(
            !gradients.is_empty() || parameters.iter().any(|it| !it.slot.is_frozen()),
            Gradient,
            "the model has no parameter to train, so a step would do nothing; `unfreeze` a part of it"
        );
        let by_id: HashMap<_, _> =
            parameters.iter().filter(|it| !it.is_alias).map(|it| (it.slot.id(), it)).collect();

        let mut updates = Vec::with_capacity(gradients.len());
        for (path, gradient) in &gradients.by_path {
            let Some(weight) = by_id.get(&gradient.weight) else {
                bail!(
                    Gradient,
                    "the gradient at `{path}` is of a parameter that this model does not have; give `step` the \
                     model that `value_and_grad` was called on, with no edit in between"
                );
            };
            let (dtype, widened) = (gradient.tensor.dtype(), gradient.widened()?);
            ensure!(
                dtype == dtype.for_sums() || widened.sum(..)?.item::<f64>()?.is_finite(),
                Gradient,
                "the gradient at `{path}` is not finite in {dtype}; scale the loss down, or train in bf16 or f32"
            );
            if !weight.slot.is_frozen() {
                weight.slot.require_idle()?;
                // The weight may have been converted or moved since the last step.
                let (working, device) = (weight.slot.dtype().for_sums(), weight.slot.device());
                let moments =
                    self.states.get_mut(&weight.path).into_iter().flat_map(|it| it.moments.values_mut());
                for moment in moments.filter(|it| (it.dtype(), it.device()) != (working, device)) {
                    // A rule of the user's chooses its own types.
                    let dtype = if self.settings.custom.is_some() { moment.dtype() } else { working };
                    *moment = moment.convert(
                        dtype,
                        if moment.sizes().is_empty() && dtype != working { moment.device() } else { device },
                    )?;
                }
                updates.push((*weight, widened.raw("step")?.to_device(device)?));
            }
        }

        if let Some(Described(rule)) = self.settings.custom.clone() {
            self.step_by_rule(&*rule, &updates, &rules, objective)?;
        } else {
            for (weight @ Weight { slot, .. }, gradient) in updates {
                let state = self.stepped(weight);
                if slot.numel() > 0 {
                    let apply = |raw: &mut _| {
                        rules[&slot.id()].apply(raw, &gradient, &mut state.moments, state.count)
                    };
                    slot.device().guard(|| slot.update(apply))?;
                }
            }
        }
        self.progress.steps = self.progress.steps.saturating_add(1);
        (self.progress.life, self.paused) = (life, None);
        gradients.stepped.get_or_init(|| ());
        self.progress.is_in_evaluation = !modes::is_training(model.as_field());
        Ok(())
    }

    pub(crate) fn trains_in_evaluation(&self) -> bool {
        self.progress.is_in_evaluation
    }

    /// The state of `weight`, with one more step counted.
    pub(super) fn stepped(&mut self, weight: &Weight<'_>) -> &mut State {
        let new = || State { weight: weight.slot.id(), count: 0, moments: Moments::new() };
        let state = self.states.entry(weight.path.clone()).or_insert_with(new);
        state.count = state.count.saturating_add(1);
        state
    }

    /// The options of each parameter's next step, by the id of its slot.
    fn rules(&self, parameters: &[Weight<'_>]) -> Result<HashMap<u64, Rule>> {
        self.settings.rule.check()?;
        self.settings.schedule.check()?;
        ensure!(
            !self.settings.has_two_schedules,
            Value,
            "an optimizer follows one schedule, but `schedule` was called twice; keep one, and `warm_up` beside it"
        );
        self.check_unedited(parameters)?;

        let mut rules: HashMap<_, _> = parameters.iter().map(|it| (it.slot.id(), self.base_rule())).collect();
        for group @ ParamGroup { pattern: text, lr, weight_decay } in &self.settings.groups {
            let name = format!("the group `{text}`");
            not_negative(&name, "lr", lr.unwrap_or_default())?;
            not_negative(&name, "weight_decay", weight_decay.unwrap_or_default())?;
            let members = group.members(parameters)?;
            for (_, rule) in rules.iter_mut().filter(|(id, _)| members.contains(id)) {
                rule.lr = lr.map_or(rule.lr, |lr| lr * self.progress.group_scale.unwrap_or(1.0));
                rule.weight_decay = weight_decay.unwrap_or(rule.weight_decay);
            }
        }
        for rule in rules.values_mut() {
            *rule = self.scheduled(*rule, self.progress.steps);
            ensure!(
                rule.lr >= 0.0 && rule.lr.is_finite(),
                Value,
                "the schedule gives the rate {} after {} steps, but it must be a finite number, 0 or more; a \
                 `ReduceLrOnPlateau` has one only when it is given to `schedule` itself",
                rule.lr,
                self.progress.steps
            );
        }
        Ok(rules)
    }

    fn check_unedited(&self, parameters: &[Weight<'_>]) -> Result<()> {
        let now: HashMap<_, _> =
            parameters.iter().filter(|it| !it.is_alias).map(|it| (&it.path, it.slot.id())).collect();
        for (path, state) in &self.states {
            ensure!(
                now.get(path) == Some(&state.weight),
                Value,
                "the optimizer has been updating a parameter at `{path}`, but this model has {} there; \
                 make a new optimizer for each model, and after an edit",
                if now.contains_key(path) { "another" } else { "none of its own" }
            );
        }
        Ok(())
    }

    pub(super) fn base_rule(&self) -> Rule {
        Rule { lr: self.progress.lr.unwrap_or(self.settings.rule.lr), ..self.settings.rule }
    }

    /// What `rule` has become after `steps` steps.
    pub(super) fn scheduled(&self, mut rule: Rule, steps: u64) -> Rule {
        let warm_up = self.settings.warm_up;
        if !self.progress.is_unscheduled {
            self.settings.schedule.apply(&mut rule, steps.saturating_sub(warm_up), &self.progress.plateau);
        }
        if steps < warm_up {
            rule.lr *= (steps as f64 + 1.0) / (warm_up as f64 + 1.0);
        }
        rule
    }
}

/// The parameters under every name.
pub(super) fn parameters(model: &dyn Module) -> Result<Vec<Weight<'_>>> {
    let mut weights = keyed_weights(model.as_field())?;
    weights.retain(|weight| weight.is_param);
    Ok(weights)
}

impl fmt::Debug for Stepper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lr={}, step_count={}", self.lr(), self.progress.steps)
    }
}
