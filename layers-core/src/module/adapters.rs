//! Which of a model's weights belong to its LoRA adapter, and whether that can learn.

use std::collections::HashSet;

use super::Param;
use super::field::{Field, View};
use super::history::{Freezer, Source};
use super::rule::Rule;
use super::walk::{Weight, slot_in, walk, weights};
use crate::error::{Result, bail};
use crate::tensor::fresh_id;

/// A parameter with LoRA, under one of its names.
pub(crate) struct Adapted<'a> {
    pub(crate) path: String,
    pub(crate) alpha: f64,
    pub(crate) param: &'a Param,
    /// `A` and `B`.
    pub(crate) factors: &'a [Param; 2],
}

pub(crate) fn adapted(model: &dyn Field) -> Vec<Adapted<'_>> {
    let mut found = Vec::new();
    walk(model, &mut |path, _, view| {
        if let View::Param(param) = *view
            && let Some((Rule::Lora { alpha }, factors)) = param.rule().zip(param.factors())
        {
            found.push(Adapted { path: path.to_owned(), alpha, param, factors });
        }
    });
    found
}

/// Every weight but the factors, with whether the base lacks its values: it was altered, or is new in a loaded model.
pub(crate) fn beside_factors(model: &dyn Field) -> Vec<(Weight<'_>, bool)> {
    let factors: HashSet<_> =
        adapted(model).iter().flat_map(|it| it.factors).map(|it| it.slot().id()).collect();
    let mut all = weights(model);
    all.retain(|it| !factors.contains(&it.slot.id()));
    let is_loaded = all.iter().any(|it| it.slot.history().source == Source::Loaded);
    let judged = |it| {
        let Weight { slot, .. } = &it;
        let is_lacking = slot.is_altered() || (is_loaded && slot.history().source == Source::New);
        (it, is_lacking)
    };
    all.into_iter().map(judged).collect()
}

/// Notes that the user is about to freeze or unfreeze the paths that `is_chosen`.
pub(super) fn note_freezing(model: &dyn Field, is_chosen: &dyn Fn(&str) -> bool) {
    let (mut swept, mut chosen) = (None, weights(model));
    chosen.retain(|it| is_chosen(&it.path));
    let call = fresh_id();
    for Weight { slot, .. } in &chosen {
        let (is_frozen, mut history) = (slot.is_frozen(), slot.history());
        if !is_frozen || chosen.len() <= history.frozen_among {
            (history.frozen_among, history.frozen_by) = (chosen.len(), call);
        }
        history.sets_while_frozen = 0;
    }
    walk(model, &mut |path, _, view| {
        let Some(slot) = slot_in(view).filter(|_| is_chosen(path)) else { return };
        slot.history().freezer = if swept == Some(slot.id()) { Freezer::Sweep } else { Freezer::User };
        // A walk comes to a parameter's factors right after it.
        if let View::Param(param) = view
            && let Some([_, up]) = param.factors()
        {
            swept = Some(up.slot().id());
        }
    });
}

/// Refuses to train a model, whose weights are `all`, if each of its adapters is still zero and was frozen with its weight.
pub(super) fn require_some_to_learn(model: &dyn Field, all: &[Weight<'_>]) -> Result<()> {
    let is_stuck = |slot: &super::Slot| {
        let is_swept =
            matches!(&*slot.history(), it if it.freezer == Freezer::Sweep && it.source == Source::New);
        is_swept && slot.is_frozen()
    };
    if let Some(Weight { path, .. }) = all.iter().find(|it| is_stuck(it.slot))
        && adapted(model).iter().all(|it| is_stuck(it.factors[1].slot()))
    {
        bail!(
            Gradient,
            "`{path}` and any other adapters were frozen with their weights before they were trained, and would stay zero; \
             freeze the model before `add_lora`, or call `unfreeze_matching(\"**.lora_*\")`. If they are to rest for now, \
             say so with `freeze_matching(\"**.lora_*\")`"
        );
    }
    Ok(())
}
