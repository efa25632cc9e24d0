//! Which rows of their sources a dataset's items are, so that none is both trained on and held out.

use std::collections::HashSet;
use std::sync::Arc;

use super::digest::Content;
use super::task::Row;
use super::{Dataset, Samples, Standardize, samples_of};
use crate::Module;
use crate::error::{Result, ensure};
use crate::module::field::Field;
use crate::module::walk::weights;

/// An overlap is looked for among so many samples of each side.
const MAX_SAMPLES: usize = 1 << 20;
pub(super) const CUTS: [&str; 4] = ["split", "split_by_time", "folds", "folds_by_time"];

/// What the [`Row`]s of some of a dataset's items count.
#[derive(Clone, Default)]
pub(super) struct Source {
    /// Up to the source, or to the `batch` that made new items.
    pub(super) recipe: String,
    /// Its own, and those of what was zipped to it.
    pub(super) contents: Vec<Content>,
    /// The splits and folds since.
    pub(super) cuts: Vec<String>,
    pub(super) is_list: bool,
    /// Whether it may be a list of indices or names, for which a `map` fetches the data.
    pub(super) may_be_keys: bool,
    pub(super) ids: Option<Arc<dyn Ids>>,
}

/// A source whose rows have names, by which they are known in another.
pub(super) trait Ids: Send + Sync {
    fn id(&self, row: usize) -> &str;

    /// All else that the row holds.
    fn values(&self, row: usize) -> Result<Vec<u8>>;
}

impl Source {
    fn is(&self, other: &Self) -> bool {
        let may_be_keys = self.may_be_keys || other.may_be_keys;
        let is_same = |(a, b): (&Content, &Content)| {
            let digest = || a.digest().filter(|it| !may_be_keys || it.has_floats());
            a.is(b) || digest().is_some_and(|a| b.digest().is_some_and(|b| a.agrees(b)))
        };
        self.recipe == other.recipe
            && !(self.contents.is_empty() || other.contents.is_empty())
            && self.contents.iter().zip(&other.contents).all(is_same)
    }

    fn describe(&self) -> String {
        if self.cuts.is_empty() { "not split".into() } else { format!("`{}`", self.cuts.join("` and `")) }
    }
}

#[derive(Clone)]
pub(super) struct Rows {
    sources: Vec<Source>,
    size: usize,
    row: Arc<dyn Fn(usize) -> Row + Send + Sync>,
}

impl Rows {
    /// It has none of a stream, of which only reading could tell.
    pub(super) fn of<T: Send + 'static>(Samples { access, plan }: &Samples<T>) -> Option<Self> {
        plan.batched_rows.clone().or_else(|| {
            let (size, lookup) = access.indexed()?;
            Some(Self { sources: plan.sources.clone(), size, row: Arc::new(move |at| lookup(at).origin.row) })
        })
    }

    pub(super) fn seen(self) -> Seen {
        let mut rows = vec![HashSet::new(); self.sources.len()];
        (0..self.size.min(MAX_SAMPLES)).map(&*self.row).for_each(|it| _ = rows[it.source].insert(it.index));
        // The sides of a `chain` may be parts of one source.
        let mut parts = Vec::<Part>::new();
        for (mut source, rows) in self.sources.into_iter().zip(rows) {
            let Some(part) = parts.iter_mut().find(|it| it.source.is(&source)) else {
                parts.push(Part { source, rows });
                continue;
            };
            source.cuts.retain(|cut| !part.source.cuts.contains(cut));
            part.source.cuts.extend(source.cuts);
            part.rows.extend(rows);
        }
        Seen(parts)
    }
}

struct Part {
    source: Source,
    rows: HashSet<usize>,
}

/// The rows that a dataset has of each source.
pub(crate) struct Seen(Vec<Part>);

impl Seen {
    /// This, without the hold that keeps its sources in memory. Only with digests does it know a copy of one.
    pub(super) fn kept(mut self, with_digests: bool) -> Arc<Self> {
        for Part { source, .. } in &mut self.0 {
            source.contents.iter_mut().for_each(|it| *it = it.released(with_digests));
            source.ids = None;
        }
        Arc::new(self)
    }

    /// What a trainer's weights are to remember of `training`, if that is a part of a split.
    pub(crate) fn in_training(training: &(impl Dataset + ?Sized)) -> Result<Option<Arc<Self>>> {
        let rows = Rows::of(&samples_of(training, 0)?);
        Ok(rows.filter(|it| it.sources.iter().any(|it| !it.cuts.is_empty())).map(|it| it.seen().kept(false)))
    }

    pub(crate) fn note_in(self: Arc<Self>, model: &dyn Field) {
        let trained = weights(model).into_iter().filter(|it| it.is_param && !it.slot.is_frozen());
        trained.for_each(|it| it.slot.set_trained_on(self.clone()));
    }

    fn sharing_rows_with(&self, held: &Part) -> Option<&Part> {
        self.0.iter().find(|it| !it.rows.is_disjoint(&held.rows) && it.source.is(&held.source))
    }
}

/// Refuses validation data with samples that are in the training data, or that the model has seen already.
pub(crate) fn require_held_out(
    model: &impl Module,
    training: &(impl Dataset + ?Sized),
    validation: &(impl Dataset + ?Sized),
) -> Result<()> {
    let rows = Rows::of(&samples_of(training, 0)?).zip(Rows::of(&samples_of(validation, 0)?));
    let Some((trained, held)) = rows.map(|(a, b)| (a.seen(), b.seen())) else { return Ok(()) };
    for held in &held.0 {
        if let Some(trained) = trained.sharing_rows_with(held) {
            require_on_purpose(trained, held)?;
            continue;
        }
        trained.0.iter().try_for_each(|trained| require_other_ids(trained, held))?;
        require_not_trained_before(model, held)?;
        for (path, scale) in model.submodules::<Standardize>() {
            ensure!(
                scale.fitted_on.as_ref().is_none_or(|seen| seen.sharing_rows_with(held).is_none()),
                Data,
                "the `Standardize` at `{path}` was fitted on samples that are held out for validation; split first, and \
                 give `Standardize::fit` only the training part"
            );
        }
    }
    Ok(())
}

/// To score the part that is trained on, or some of it, is deliberate.
fn require_on_purpose(trained: &Part, held: &Part) -> Result<()> {
    ensure!(
        trained.source.cuts == held.source.cuts || trained.rows == held.rows,
        Data,
        "{} of the {} validation samples are also trained on, as the training data is {} and the validation data is {}; \
         take both from one call, as in `let (train, validation) = data.split(0.2, 0)?`, and `chain` copies of samples \
         only after it, or leave out `validation`",
        held.rows.intersection(&trained.rows).count(),
        held.rows.len(),
        trained.source.describe(),
        held.source.describe()
    );
    Ok(())
}

/// An id alone shows nothing, as each file may number its rows from 1. A few such rows may be alike by chance.
fn require_other_ids(trained: &Part, held: &Part) -> Result<()> {
    let (Some(first), Some(second)) = (&trained.source.ids, &held.source.ids) else { return Ok(()) };
    if trained.source.is(&held.source) {
        return Ok(());
    }
    let ids: HashSet<&str> =
        held.rows.iter().map(|row| second.id(*row)).filter(|it| !it.is_empty()).collect();
    let known = trained.rows.iter().filter(|row| ids.contains(first.id(**row)));
    let known = known.map(|row| Ok((first.id(*row), first.values(*row)?))).collect::<Result<HashSet<_>>>()?;
    let ids: HashSet<&str> = known.iter().map(|(id, _)| *id).collect();
    let (mut shared, mut copies) = (0, Vec::new());
    for &row in held.rows.iter().filter(|row| ids.contains(second.id(**row))) {
        shared += 1;
        copies.extend(known.contains(&(second.id(row), second.values(row)?)).then_some(row));
    }
    let Some(example) = copies.iter().min() else { return Ok(()) };
    ensure!(
        10 * copies.len() < 9 * shared,
        Data,
        "{} of the {} validation samples are also in the training table, with the same id and values, such as `{:.40}`; \
         remove them from one of the files",
        copies.len(),
        held.rows.len(),
        second.id(*example)
    );
    Ok(())
}

/// Only another fold or split of the same data counts: to pretrain on more than is then fine-tuned on is deliberate.
fn require_not_trained_before(model: &dyn Field, held: &Part) -> Result<()> {
    let mut tried = HashSet::new();
    let mut runs = weights(model).into_iter().filter_map(|it| it.slot.trained_on()?.downcast::<Seen>().ok());
    runs.try_for_each(|seen| {
        let earlier = tried.insert(Arc::as_ptr(&seen)).then(|| seen.sharing_rows_with(held)).flatten();
        let Some(Part { source, .. }) = earlier else { return Ok(()) };
        ensure!(
            source.cuts.len() != held.source.cuts.len() || source.cuts == held.source.cuts,
            Data,
            "an earlier `fit` trained the model on {}, which has samples of the validation data, {}; make a new model for \
             each fold or split, or leave out `validation`",
            source.describe(),
            held.source.describe()
        );
        Ok(())
    })
}
