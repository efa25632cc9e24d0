//! What weights remember of the data of their `fit`, and the checks of data that is to score them.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use super::meaning::{self, Meaning};
use super::overlap::{Rows, Seen};
use super::plan::{Fact, Plan};
use super::{Dataset, ImageTransform, Samples, Standardize, samples_of};
use crate::Module;
use crate::error::{Result, bail, ensure};
use crate::module::field::{Field, View};
use crate::module::walk::weights;

/// Of data that is no part of a split, so many samples show an overlap with one.
const SAMPLES_OF_A_WHOLE: usize = 4096;

/// A model that learns online has no end of runs, and each must not make the next slower.
const EARLIER_RUNS: usize = 256;

pub(crate) struct TrainedOn {
    /// `None` for a stream, or a table or folder without its labels.
    rows: Option<Arc<Seen>>,
    /// The parts of splits that the runs before this one trained on.
    earlier: Vec<Arc<Seen>>,
    meanings: Vec<Meaning>,
    scaling: Scaling,
}

impl TrainedOn {
    /// It must be made before the first step, at which the weights forget.
    pub(crate) fn new<T: Send + 'static>(model: &dyn Field, training: &Samples<T>) -> Self {
        Self::of(model, Rows::of(training), &training.plan)
    }

    fn of(model: &dyn Field, rows: Option<Rows>, plan: &Plan) -> Self {
        // To pretrain without labels on what is later held out is usual.
        let has_labels = plan.meanings.iter().any(Meaning::has_labels);
        let rows = rows.filter(|_| has_labels || plan.meanings.is_empty());
        let rows = rows.map(|it| if it.is_a_part() { it } else { it.first(SAMPLES_OF_A_WHOLE) });
        let rows = rows.map(|it| it.seen().labelled(has_labels).kept(false));
        let mut earlier = parts_trained_on(model);
        earlier.retain(|it| it.may_leak() && rows.as_ref().is_none_or(|rows| !rows.is_part_alike(it)));
        earlier.drain(..earlier.len().saturating_sub(EARLIER_RUNS));
        let meanings = plan.meanings.iter().map(Meaning::kept).collect();
        Self { rows, earlier, meanings, scaling: Scaling::of(plan) }
    }

    pub(crate) fn note_in(self, model: &dyn Field) {
        let (run, weights) = (Arc::new(self), weights(model));
        let trained = weights.into_iter().filter(|it| it.is_param && !it.slot.is_frozen());
        trained.for_each(|it| it.slot.set_trained_on(run.clone()));
    }

    /// The run that last changed all that is not frozen, or of a frozen model all of it.
    fn last(model: &dyn Field) -> Option<Arc<Self>> {
        let params = Vec::from_iter(weights(model).into_iter().filter(|it| it.is_param));
        let is_frozen = params.iter().all(|it| it.slot.is_frozen());
        let mut runs =
            params.iter().filter(|it| it.slot.is_frozen() == is_frozen).map(|it| it.slot.trained_on());
        let first = runs.next()??;
        runs.all(|run| run.is_some_and(|run| Arc::ptr_eq(&run, &first))).then(|| first.downcast().ok())?
    }
}

/// The rows of every run that any weight remembers.
fn parts_trained_on(model: &dyn Field) -> Vec<Arc<Seen>> {
    let (mut parts, mut known) = (Vec::new(), HashSet::new());
    for run in weights(model).into_iter().filter_map(|it| it.slot.trained_on()?.downcast::<TrainedOn>().ok())
    {
        parts.extend(run.earlier.iter().chain(&run.rows).filter(|it| known.insert(Arc::as_ptr(it))).cloned());
    }
    parts
}

/// What is known of the scale of a dataset's images.
struct Scaling {
    normalizations: Vec<String>,
    /// Whether nothing else can have scaled them: a user's code, or a step before they became a dataset.
    is_all: bool,
}

impl Scaling {
    fn of(plan: &Plan) -> Self {
        let is_split = plan.moves.iter().any(|it| it.adaptor == "split" || it.adaptor == "folds");
        let is_all = !plan.is(Fact::UnseenData) && (is_split || !plan.meanings.is_empty());
        Self { normalizations: plan.normalizations.clone(), is_all }
    }

    /// For that of the training data.
    fn require_same(&self, other: &Self, role: &str) -> Result<()> {
        let (ours, theirs) = (&self.normalizations, &other.normalizations);
        let is_different = match (ours.is_empty(), theirs.is_empty()) {
            (true, true) => false,
            (true, false) => self.is_all,
            (false, true) => other.is_all,
            (false, false) => self.is_all && other.is_all && !theirs.iter().any(|it| ours.contains(it)),
        };
        let shown = |it: &[String]| it.first().map_or("no `normalize`".into(), |it| format!("`{it}`"));
        ensure!(
            !is_different,
            Data,
            "the training data has {}, but {role} has {}; give both a `transform` with the same `normalize`, or make that \
             `ImageTransform` the model's first layer",
            shown(ours),
            shown(theirs)
        );
        Ok(())
    }
}

/// Refuses images that are normalised already, for a model that begins by doing the same.
pub(crate) fn require_normalized_once<T>(model: &impl Module, data: &Samples<T>) -> Result<()> {
    // Any other cell may hold a transform only to have it saved.
    let is_chain =
        matches!(model.field_view(), View::Cell(it) if it.info.is_chain || it.info.name == "Sequential");
    if !is_chain || data.plan.normalizations.is_empty() {
        return Ok(());
    }
    let first = model.named_modules().into_values().nth(1);
    let own =
        first.and_then(|it| (it.as_field() as &dyn Any).downcast_ref::<ImageTransform>()?.normalization());
    match own.filter(|it| data.plan.normalizations.contains(it)) {
        Some(it) => bail!(
            Data,
            "both the data's `transform` and the model's first layer apply `{it}`; leave it out of the data"
        ),
        None => Ok(()),
    }
}

/// Refuses validation data that means something else than the training data, or is not held out. It reads no stream.
pub(crate) fn require_fit_to_validate(
    model: &impl Module,
    training: &(impl Dataset + ?Sized),
    validation: &(impl Dataset + ?Sized),
) -> Result<()> {
    let (source, training, validation) = (training, samples_of(training, 0)?, samples_of(validation, 0)?);
    let roles = ["the training data", "the validation data"];
    meaning::merge(&training.plan.meanings, &validation.plan.meanings, roles)?;
    Scaling::of(&training.plan).require_same(&Scaling::of(&validation.plan), roles[1])?;
    let Some((trained, held)) = Rows::of(&training).zip(Rows::of(&validation)) else { return Ok(()) };
    let (trained, held) = (trained.seen(), held.seen());
    if training.plan.cause(Fact::Scattered) == Some("shard")
        && training.plan.is(Fact::Reordered)
        && !held.meets(&trained)
    {
        ensure!(
            !Rows::of(&samples_of(source, 1)?).is_some_and(|later| held.meets(&later.seen())),
            Data,
            "a `shard` of shuffled data has other samples in each epoch, so it would come to the validation samples; use `split`"
        );
    }
    held.require_held_out(&trained, &parts_trained_on(model), &model.submodules())
}

/// The same for `evaluate`, by what the model remembers. It may also score the training data, or data of another kind.
pub(crate) fn require_fit_to_evaluate(model: &impl Module, data: &(impl Dataset + ?Sized)) -> Result<()> {
    let (data, last, scales) =
        (samples_of(data, 0)?, TrainedOn::last(model), model.submodules::<Standardize>());
    require_normalized_once(model, &data)?;
    if let Some(last) = &last {
        meaning::require_same_places(&last.meanings, &data.plan.meanings)?;
        // A trained model may since have been put behind its preprocessing.
        if scales.is_empty()
            && !model.submodules::<ImageTransform>().iter().any(|(_, it)| it.normalization().is_some())
        {
            last.scaling.require_same(&Scaling::of(&data.plan), "the data to evaluate on")?;
        }
    }
    let parts = parts_trained_on(model);
    match Rows::of(&data).filter(|it| it.is_a_part() && !(parts.is_empty() && scales.is_empty())) {
        Some(rows) => {
            rows.seen().require_unseen(last.as_ref().and_then(|it| it.rows.as_deref()), &parts, &scales)
        }
        None => Ok(()),
    }
}
