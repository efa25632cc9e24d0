//! Training or evaluation.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::reach;
use crate::context::{Key, Part};
use crate::error::err;
use crate::tensor::{Scope, fresh_id};

/// While this is set, training mode must have been chosen.
pub(crate) const PREDICTING: Part<Option<Predicting>> = Part::new(Key::Predicting);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Predicting {
    Tokens,
    /// A frozen teacher may then be as it is in the run's steps.
    Scores,
}

/// A field for a cell that acts differently in training. [`train`](super::Module::train) and
/// [`eval`](super::Module::eval) set it, however deep it is. It starts in training.
///
/// A [`share`](super::Module::share) of the cell has the same mode at all times. A clone goes its own way.
///
/// After `load`, `load_weights` or `load_state_dict`, a model could be meant for either mode. A call that depends on it,
/// as dropout and batch norm do, is an error until you choose. Its gradients are those of training, and an optimizer's step chooses that. If the model was in
/// evaluation mode, or the file was and you have not called `train()`, it predicts at once.
///
/// `fit`, and `load` of a file saved in evaluation, leave a model in evaluation. To go on in a loop of your own, choose
/// again: an optimizer's step is an error until then.
///
/// What a call uses must be part of the model. A layer that is constructed in `forward`, or held by a closure or a
/// skipped field, is an error, unless its weights are frozen and its mode is evaluation.
pub struct Mode {
    /// By this a call tells that the mode is its model's.
    id: u64,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Clone, Copy)]
struct Shared {
    state: State,
    /// Whether `freeze` reached it.
    is_frozen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// In training, though `train` has not been called.
    New,
    Training,
    Evaluation,
    /// In evaluation because a run has ended or the file that it was rebuilt from said so, not because the user chose it.
    Trained,
    /// The same, for a part that the run had in training though it was frozen, as the next will.
    Paused,
    /// Weights were loaded, and nothing has shown yet whether they are to be trained or to predict.
    Loaded,
    /// The same, from a file that was saved in evaluation mode. It predicts until it is trained.
    LoadedInEvaluation,
}

impl State {
    pub(crate) fn of(training: bool) -> Self {
        if training { Self::Training } else { Self::Evaluation }
    }

    pub(crate) fn is_training(self) -> bool {
        matches!(self, Self::New | Self::Training | Self::Loaded)
    }
}

impl Mode {
    /// Whether the cell is in training mode.
    ///
    /// The call that asks fails if `eval` could not reach this mode, or if the model was loaded and has not
    /// been given one. So ask only where the answer matters.
    pub fn is_training(&self) -> bool {
        crate::tensor::replayed(|| self.checked_is_training(reach::is_of_model(self.id)))
    }

    /// The same for a part of the cell that asks, whose use of its weights is checked already.
    pub(super) fn is_training_as_part(&self) -> bool {
        crate::tensor::replayed(|| self.checked_is_training(true))
    }

    fn checked_is_training(&self, is_of_model: bool) -> bool {
        let state = self.state();
        if state == State::Loaded && !Scope::is_symbolic() {
            reach::fail_call(err!(
                Value,
                "it acts differently in training, and the model has not been given a mode since it was loaded, or in \
                 this callback; call `eval()` on the model to predict, or `train()` to keep dropout and batch statistics on"
            ));
            // So that the call, which runs to its end, changes no statistics.
            return false;
        }
        if state == State::New
            && PREDICTING.with(|it| *it).is_some_and(|it| it == Predicting::Tokens || !self.is_frozen())
        {
            reach::fail_call(err!(
                Value,
                "it is in training mode, as a new model is, so its predictions would vary; call `eval()` on its model \
                 first, or `train()` to keep dropout and batch statistics on"
            ));
            return false;
        }
        if state.is_training() && !is_of_model && !(self.is_frozen() && reach::is_in_loss()) {
            reach::fail_call(err!(
                Value,
                "it is in training mode but is no part of the model, whose `eval()` cannot reach it; make it a \
                 field, not one that is skipped, held by a closure or constructed in `forward`, or else give it \
                 its own `eval()`"
            ));
        }
        if state.is_training() {
            crate::tensor::Graph::note_training_mode();
        }
        state.is_training()
    }

    /// The mode of a file's cell.
    pub(super) fn loaded(training: bool) -> Self {
        Self::new(
            fresh_id(),
            Shared { state: if training { State::Loaded } else { State::Evaluation }, is_frozen: false },
        )
    }

    fn new(id: u64, shared: Shared) -> Self {
        Self { id, shared: Arc::new(Mutex::new(shared)) }
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn state(&self) -> State {
        self.shared.lock().state
    }

    pub(crate) fn set(&self, state: State) {
        self.shared.lock().state = state;
    }

    pub(super) fn is_frozen(&self) -> bool {
        self.shared.lock().is_frozen
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.shared.lock().is_frozen = is_frozen;
    }

    pub(super) fn duplicate(&self) -> Self {
        Self::new(fresh_id(), *self.shared.lock())
    }

    pub(super) fn share(&self) -> Self {
        Self { id: self.id, shared: Arc::clone(&self.shared) }
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self::new(fresh_id(), Shared { state: State::New, is_frozen: false })
    }
}

impl Clone for Mode {
    /// It keeps the id, so that `forward` may pass a clone on.
    fn clone(&self) -> Self {
        Self::new(self.id, *self.shared.lock())
    }
}

impl PartialEq for Mode {
    fn eq(&self, other: &Self) -> bool {
        self.state().is_training() == other.state().is_training()
    }
}

impl Eq for Mode {}

impl fmt::Debug for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mode").field("training", &self.state().is_training()).finish()
    }
}
