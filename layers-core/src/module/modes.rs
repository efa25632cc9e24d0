//! The modes of a whole model.

use std::collections::{HashMap, HashSet};

use super::Mode;
use super::callee::is_running;
use super::field::{Field, View};
use super::mode::State;
use super::path::with_parents;
use super::reach;
use super::walk::{children, each, walk, weights};
use crate::error::{Result, ensure, err};

/// A parameter has a mode too, so that a model with no other still knows which it was put in.
pub(super) fn mode_in<'a>(view: &View<'a>) -> Option<&'a Mode> {
    match *view {
        View::Mode(mode) => Some(mode),
        View::Param(param) => Some(&param.mode),
        _ => None,
    }
}

fn each_mode<'a>(root: &'a dyn Field, mut visit: impl FnMut(&'a Mode)) {
    each(root, &mut |view| mode_in(view).into_iter().for_each(&mut visit));
}

pub(super) fn set_training(root: &dyn Field, training: bool) {
    each_mode(root, |mode| mode.set(State::of(training)));
}

pub(crate) fn is_training(root: &dyn Field) -> bool {
    let mut training = false;
    each_mode(root, |mode| training |= mode.state().is_training());
    training
}

/// What the user is told. A `forward` that asks about its own cell depends on the answer.
pub(super) fn asked_of(cell: &dyn Field) -> bool {
    let unknown = |why: &str| {
        reach::fail_call(err!(Value, "its `forward` asks `is_training()`, but {why}"));
        false
    };
    if !is_running(cell) {
        // The user's own cell may be asking from a `forward` that was not reached through `call`.
        let is_users = matches!(cell.field_view(), View::Cell(it) if it.info.origin().is_some());
        let mut has_mode = false;
        each_mode(cell, |_| has_mode = true);
        return if has_mode || !is_users {
            is_training(cell)
        } else {
            unknown(
                "of a part with nothing that `train()` and `eval()` could set; give that a field of the type `Mode`",
            )
        };
    }
    for (_, part) in children(cell.field_view()) {
        if let View::Mode(own) = part.field_view() {
            return own.is_training();
        }
    }
    // A frozen part may rest, and a dropout may be on for sampling, while the cell as a whole does otherwise.
    let mut ranked = Vec::new();
    each(cell, &mut |view| match view {
        View::Param(param) => ranked.push((u8::from(param.is_frozen()), &param.mode)),
        View::Mode(mode) => ranked.push((2, mode)),
        _ => {}
    });
    let Some(best) = ranked.iter().map(|it| it.0).min() else {
        return unknown(
            "it has nothing that `train()` and `eval()` could set; give it a field of the type `Mode`",
        );
    };
    let modes = Vec::from_iter(ranked.iter().filter(|it| it.0 == best).map(|it| it.1));
    let (chosen, training) = (
        modes.iter().find(|it| it.state() == State::Training),
        modes.iter().find(|it| it.state().is_training()),
    );
    if chosen.is_none() && training.is_some() && modes.iter().any(|it| !it.state().is_training()) {
        return unknown(
            "only some of its parts are in evaluation mode; call `eval()` or `train()` on the whole, after any edit",
        );
    }
    chosen.or(training).is_some_and(|mode| mode.is_training_as_part())
}

/// After a load, a model that was not in evaluation mode could be meant for either. A file that was saved in
/// evaluation decides that, unless the user has asked for training.
pub(crate) fn unsettle(root: &dyn Field, was_saved_in_evaluation: bool) {
    each_mode(root, |mode| match mode.state() {
        State::Evaluation | State::Trained | State::Paused => {}
        State::Training => mode.set(State::Loaded),
        _ => mode.set(if was_saved_in_evaluation { State::LoadedInEvaluation } else { State::Loaded }),
    });
}

/// Puts a loaded model in training, since it is being trained, and gives the modes that it changed. A part that rests
/// stays as it is.
pub(crate) fn settle(root: &dyn Field) -> Snapshot {
    let mut unsettled = Vec::new();
    each_mode(root, |mode| {
        if matches!(mode.state(), State::Loaded | State::LoadedInEvaluation) {
            unsettled.push((mode.share(), mode.state()));
        }
    });
    if !unsettled.is_empty() {
        let resting = Resting::of(root);
        unsettled.retain(|(mode, _)| !resting.0.contains(&mode.id()));
        unsettled.iter().for_each(|(mode, _)| mode.set(State::New));
    }
    Snapshot(unsettled)
}

/// Puts a model in training for a run, but for the parts that are both frozen and in evaluation.
pub(crate) fn begin_training(root: &dyn Field) {
    let resting = Resting::of(root);
    each_mode(root, |mode| match (resting.0.contains(&mode.id()), mode.state()) {
        (false, _) => mode.set(State::Training),
        (true, State::Evaluation) => {}
        // Once it is unfrozen, the user has still to choose.
        (true, _) => mode.set(State::Trained),
    });
}

/// Puts a model in evaluation at the end of a run, such that the next run still tells which parts the user put there.
pub(crate) fn finish_training(root: &dyn Field) {
    let frozen: HashSet<_> = frozen_modes(root).iter().map(|it| it.0.id()).collect();
    each_mode(root, |mode| {
        if !matches!(mode.state(), State::Evaluation | State::Trained) {
            mode.set(if frozen.contains(&mode.id()) { State::Paused } else { State::Trained });
        }
    });
}

pub(crate) fn rebuilt_in_evaluation(root: &dyn Field) {
    each_mode(root, |mode| mode.set(State::Trained));
}

/// Refuses to step a layer that is in evaluation only since `fit` or `load` left it there.
pub(crate) fn require_chosen(root: &dyn Field) -> Result<()> {
    let mut unchosen = HashSet::new();
    each(root, &mut |view| {
        if let View::Mode(mode) = view
            && matches!(mode.state(), State::Trained | State::Paused)
        {
            unchosen.insert(mode.id());
        }
    });
    if !unchosen.is_empty() {
        frozen_modes(root).iter().for_each(|(mode, _)| _ = unchosen.remove(&mode.id()));
    }
    ensure!(
        unchosen.is_empty(),
        Value,
        "the model is being trained, but `fit` or `load` left it in evaluation mode, without dropout and batch \
         statistics; call `train()` on it first, or `eval()` if that is meant"
    );
    Ok(())
}

/// Runs a callback of a training run. One that puts the whole model in evaluation, to predict, need not put it
/// back, and a resting part that it unfreezes is put in training. One that predicts must choose a mode, as after a load.
pub(crate) fn around_callback<M: Field, T>(model: &mut M, callback: impl FnOnce(&mut M) -> T) -> T {
    let (before, resting) = (Snapshot::of(model), Resting::of(model));
    let training = || before.0.iter().filter(|it| it.1 == State::Training).map(|it| &it.0);
    training().for_each(|mode| mode.set(State::Loaded));
    let result = callback(model);
    settle(model);
    training().filter(|mode| mode.state().is_training()).for_each(|mode| mode.set(State::Training));
    if !is_training(model) {
        before.restore();
    }
    resting.wake_the_unfrozen(model);
    result
}

/// A model's modes as they were at one moment.
pub(crate) struct Snapshot(Vec<(Mode, State)>);

impl Snapshot {
    pub(crate) fn of(root: &dyn Field) -> Self {
        let mut modes = Vec::new();
        each_mode(root, |mode| modes.push((mode.share(), mode.state())));
        Self(modes)
    }

    pub(super) fn restore(&self) {
        self.0.iter().for_each(|(mode, state)| mode.set(*state));
    }

    /// Undoes the modes of a checkpoint that was saved in a pause for evaluation. One that the user has not chosen predicts
    /// until it is trained.
    pub(crate) fn restore_after_pause(&self) {
        for (mode, state) in &self.0 {
            let is_chosen = matches!(state, State::Training | State::Evaluation);
            mode.set(if is_chosen { *state } else { State::LoadedInEvaluation });
        }
    }
}

/// Gives each part back the mode that it had when this was made, also in a panic.
pub(crate) struct Restore(Snapshot);

impl Restore {
    pub(crate) fn of(root: &dyn Field) -> Self {
        Self(Snapshot::of(root))
    }

    /// Has the frozen parts that a run now has in training come back as the end of a run would leave them, so that a
    /// resumed one does not take them for resting.
    pub(crate) fn note_run(&mut self, root: &dyn Field) {
        let frozen: HashSet<_> = frozen_modes(root).iter().map(|it| it.0.id()).collect();
        for (mode, state) in &mut self.0.0 {
            if !state.is_training() && mode.state().is_training() && frozen.contains(&mode.id()) {
                *state = State::Paused;
            }
        }
    }

    pub(crate) fn cancel(mut self) {
        self.0.0.clear();
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        self.0.restore();
    }
}

pub(crate) fn in_evaluation<T>(root: &dyn Field, run: impl FnOnce() -> T) -> T {
    let _restore = Restore::of(root);
    set_training(root, false);
    run()
}

/// The modes that a training run leaves alone: those of frozen parts that are in evaluation, such as a teacher. Unless the
/// user chose that mode, it must have no trainable parameter beside it, as a model with LoRA has.
struct Resting(HashSet<u64>);

impl Resting {
    fn of(root: &dyn Field) -> Self {
        let mut may_rest = false;
        each_mode(root, |mode| may_rest |= !mode.state().is_training());
        let rests = |(mode, is_among_frozen): &(&Mode, bool)| match mode.state() {
            State::Evaluation => true,
            State::Trained | State::LoadedInEvaluation => *is_among_frozen,
            _ => false,
        };
        Self(
            may_rest
                .then(|| frozen_modes(root))
                .into_iter()
                .flatten()
                .filter(rests)
                .map(|it| it.0.id())
                .collect(),
        )
    }

    /// Puts in training those that have been unfrozen since.
    fn wake_the_unfrozen(mut self, root: &dyn Field) {
        if self.0.is_empty() {
            return;
        }
        for (mode, _) in frozen_modes(root) {
            self.0.remove(&mode.id());
        }
        each_mode(root, |mode| {
            if self.0.contains(&mode.id()) {
                mode.set(State::Training);
            }
        });
    }
}

/// Undoes `freeze` for the modes whose nearest weights have just been unfrozen or got adapters, at these `paths`.
pub(crate) fn thaw_beside(root: &dyn Field, paths: &[String]) {
    let weights = weights(root);
    let holders: HashSet<_> = weights.iter().flat_map(|it| with_parents(&it.path)).collect();
    let adapted: HashSet<_> = paths.iter().flat_map(|it| with_parents(it)).collect();
    walk(root, &mut |path, _, view| {
        if let View::Mode(mode) = view
            && with_parents(path)
                .filter(|it| holders.contains(it))
                .last()
                .is_some_and(|it| adapted.contains(it))
        {
            mode.set_frozen(false);
        }
    });
}

/// A file records only which weights are frozen, so a mode also counts if the nearest parameters around it all are.
/// Each comes with whether they are.
fn frozen_modes(root: &dyn Field) -> Vec<(&Mode, bool)> {
    let weights = weights(root);
    let mut is_all_frozen = HashMap::new();
    for weight in weights.iter().filter(|it| it.is_param) {
        let is_frozen = weight.slot.is_frozen();
        with_parents(&weight.path).for_each(|path| *is_all_frozen.entry(path).or_insert(true) &= is_frozen);
    }
    let mut frozen = Vec::new();
    walk(root, &mut |path, _, view| {
        let Some(mode) = mode_in(view) else { return };
        let is_among_frozen = with_parents(path).filter_map(|it| is_all_frozen.get(it)).last() == Some(&true);
        if is_among_frozen || matches!(view, View::Mode(mode) if mode.is_frozen()) {
            frozen.push((mode, is_among_frozen));
        }
    });
    frozen
}
