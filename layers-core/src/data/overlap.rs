//! Which samples of their source a dataset's items are, so that none is both trained on and held out.

use std::collections::HashSet;
use std::sync::Arc;

use super::digest::{Content, Digest};
use super::samples::Plan;
use super::{Dataset, Samples, Standardize, samples_of};
use crate::Module;
use crate::error::{Result, ensure};

/// An overlap is looked for among so many samples of each side.
const MAX_SAMPLES: usize = 1 << 20;
const CUTS: [&str; 4] = ["split", "split_by_time", "folds", "folds_by_time"];

/// What the origins of a dataset's items count.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Numbering {
    /// The recipe up to the source, or to the last step that made new items of several.
    pub(super) recipe: String,
    /// Whether there are the sides of a `chain`, which only keys tell apart.
    pub(super) has_sides: bool,
    /// Whether the source may be a list of indices or names, for which a `map` fetches the data.
    pub(super) is_list: bool,
}

#[derive(Clone)]
pub(super) struct Rows {
    numbering: Numbering,
    /// The splits and folds that led here.
    cuts: Vec<String>,
    size: usize,
    number: Arc<dyn Fn(usize) -> u64 + Send + Sync>,
}

impl Rows {
    /// It is `None` for a stream, of which only reading could tell.
    pub(super) fn of<T: Send + 'static>(Samples { access, plan }: &Samples<T>) -> Option<Self> {
        if plan.batched_rows.is_some() {
            return plan.batched_rows.clone();
        }
        let ((size, lookup), has_sides) = (access.indexed()?, plan.numbering.has_sides);
        let number = Arc::new(move |at| {
            let origin = lookup(at).origin;
            if has_sides { origin.key } else { origin.index as u64 }
        });
        let cuts = plan.moves.iter().filter(|it| CUTS.contains(&it.adaptor)).map(|it| it.step.clone());
        Some(Self { numbering: plan.numbering.clone(), cuts: cuts.collect(), size, number })
    }

    fn numbers(&self) -> HashSet<u64> {
        (0..self.size.min(MAX_SAMPLES)).map(&*self.number).collect()
    }

    fn describe(&self) -> String {
        if self.cuts.is_empty() { "not split".into() } else { format!("`{}`", self.cuts.join(".")) }
    }
}

/// The samples that a fit has read. It does not keep their source in memory.
pub(super) struct Seen {
    numbering: Numbering,
    numbers: HashSet<u64>,
    digests: Vec<Option<Digest>>,
}

impl Seen {
    pub(super) fn new(rows: &Rows, plan: &Plan) -> Self {
        let digests = plan.contents.iter().map(|it| it.digest().cloned()).collect();
        Self { numbering: rows.numbering.clone(), numbers: rows.numbers(), digests }
    }
}

/// Refuses validation data that a split took from the source of the training data, or of a [`Standardize`] in the model,
/// if they share samples. It reads none.
pub(crate) fn require_held_out(
    model: &impl Module,
    training: &(impl Dataset + ?Sized),
    validation: &(impl Dataset + ?Sized),
) -> Result<()> {
    let (training, validation) = (samples_of(training, 0)?, samples_of(validation, 0)?);
    // To score the part that is trained on, or some of it, is deliberate.
    let rows = Rows::of(&training).zip(Rows::of(&validation)).filter(|(a, b)| a.cuts != b.cuts);
    let Some((trained, held)) = rows else { return Ok(()) };
    require_not_trained_on([&trained, &held], [&training.plan, &validation.plan])?;
    let scales = model.submodules::<Standardize>();
    scales.iter().try_for_each(|(path, scale)| require_not_fitted_on(path, scale, &held, &validation.plan))
}

fn require_not_trained_on([trained, held]: [&Rows; 2], [training, validation]: [&Plan; 2]) -> Result<()> {
    let (first, second) = (&training.contents, &validation.contents);
    if trained.numbering != held.numbering || first.is_empty() || first.len() != second.len() {
        return Ok(());
    }
    let may_be_keys = held.numbering.is_list && (training.has_unseen_data || validation.has_unseen_data);
    let is_same = |(a, b): (&Content, &Content)| a.is(b) || is_same_data(a.digest(), b, may_be_keys);
    let (numbers, held_numbers) = (trained.numbers(), held.numbers());
    let shared = held_numbers.intersection(&numbers).count();
    ensure!(
        shared == 0 || numbers == held_numbers || !first.iter().zip(second).all(is_same),
        Data,
        "{shared} of the {} validation samples are also trained on, as the training data is {} and the validation data \
         is {}; take both from one call, as in `let (train, validation) = data.split(0.2, 0)?`, or leave out `validation`",
        held_numbers.len(),
        trained.describe(),
        held.describe()
    );
    Ok(())
}

fn require_not_fitted_on(path: &str, scale: &Standardize, held: &Rows, validation: &Plan) -> Result<()> {
    let Some(seen) = scale.fitted_on.as_ref().filter(|it| it.numbering == held.numbering) else {
        return Ok(());
    };
    let (contents, may_be_keys) =
        (&validation.contents, held.numbering.is_list && validation.has_unseen_data);
    let is_same = |(a, b): (&Option<Digest>, &Content)| is_same_data(a.as_ref(), b, may_be_keys);
    ensure!(
        contents.is_empty()
            || contents.len() != seen.digests.len()
            || held.numbers().is_disjoint(&seen.numbers)
            || !seen.digests.iter().zip(contents).all(is_same),
        Data,
        "the `Standardize` at `{path}` was fitted on samples that are held out for validation; split first, and give \
         `Standardize::fit` only the training part"
    );
    Ok(())
}

fn is_same_data(first: Option<&Digest>, second: &Content, may_be_keys: bool) -> bool {
    let first = first.filter(|it| !may_be_keys || it.has_floats());
    first.is_some_and(|first| second.digest().is_some_and(|second| first.agrees(second)))
}
