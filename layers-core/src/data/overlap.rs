//! Which rows of their sources a dataset's items are, so that none is both trained on and held out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::digest::Content;
use super::plan::Plan;
use super::task::{Origin, Row};
use super::{Samples, Standardize};
use crate::error::{Result, bail, ensure};

/// An overlap is looked for among so many samples of each side.
const MAX_SAMPLES: usize = 1 << 20;

/// One part of a split or a fold.
#[derive(Clone, PartialEq)]
pub(super) struct Cut {
    pub(super) adaptor: &'static str,
    pub(super) step: String,
    pub(super) is_held: bool,
}

/// What the [`Row`]s of some of a dataset's items count.
#[derive(Clone, Default)]
pub(super) struct Source {
    /// Up to the source, or to the `batch` that made new items.
    pub(super) recipe: String,
    /// Its own, and those of what was zipped to it.
    pub(super) contents: Vec<Content>,
    /// The splits and folds since.
    pub(super) cuts: Vec<Cut>,
    /// Whether a `take` has left out some.
    pub(super) is_taken: bool,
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
    pub(super) fn is(&self, other: &Self) -> bool {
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
        let cuts = self.cuts.iter().map(|it| format!("`{}`", it.step));
        let steps = Vec::from_iter(cuts.chain(self.is_taken.then(|| "from a `take`".into())));
        if steps.is_empty() { "not split".into() } else { steps.join(" and ") }
    }
}

#[derive(Clone)]
pub(super) struct Rows {
    sources: Vec<Source>,
    size: usize,
    row: Arc<dyn Fn(usize) -> Row + Send + Sync>,
}

impl Rows {
    /// Of a stream, only reading could tell, unless its plan does.
    pub(super) fn of<T: Send + 'static>(Samples { access, plan }: &Samples<T>) -> Option<Self> {
        plan.rows.clone().or_else(|| {
            let (size, lookup) = access.indexed()?;
            Some(Self { sources: plan.sources.clone(), size, row: Arc::new(move |at| lookup(at).origin.row) })
        })
    }

    pub(super) fn is_a_part(&self) -> bool {
        self.sources.iter().any(|it| it.is_taken || !it.cuts.is_empty())
    }

    pub(super) fn first(self, count: usize) -> Self {
        Self { size: self.size.min(count), ..self }
    }

    /// Refuses the rows of two tables that have the same ids, but in other places.
    pub(super) fn require_same_ids(&self, other: &Self) -> Result<()> {
        let tables = |rows: &Self| -> Vec<String> {
            rows.sources.iter().filter(|it| it.ids.is_some()).map(|it| it.recipe.clone()).collect()
        };
        let (own, others) = (tables(self), tables(other));
        if own.is_empty() || others.is_empty() || own == others {
            return Ok(());
        }
        let (own, others) = (self.ids(), other.ids());
        let known: HashSet<&str> = others.iter().copied().filter(|it| !it.is_empty()).collect();
        let is_astray = |(a, b): &(&&str, &&str)| a != b && !b.is_empty() && known.contains(**a);
        let Some((a, b)) = own.iter().zip(&others).find(is_astray) else { return Ok(()) };
        // Ids of two kinds of things may be alike by chance.
        ensure!(
            2 * own.iter().filter(|it| known.contains(**it)).count() <= own.len(),
            Data,
            "`zip` pairs rows by their place, and would give the id `{a:.40}` the row of `{b:.40}`; put both files in one \
             order, or use `zip_unrelated` if the ids need not match"
        );
        Ok(())
    }

    fn ids(&self) -> Vec<&str> {
        let id = |row: Row| self.sources[row.source].ids.as_ref().map_or("", |ids| ids.id(row.index));
        (0..self.size.min(MAX_SAMPLES)).map(&*self.row).map(id).collect()
    }

    pub(super) fn seen(self) -> Seen {
        let mut rows = vec![HashSet::new(); self.sources.len()];
        (0..self.size.min(MAX_SAMPLES)).map(&*self.row).for_each(|it| _ = rows[it.source].insert(it.index));
        // The sides of a `chain` may be parts of one source.
        let mut parts = Vec::<Part>::new();
        for (mut source, rows) in self.sources.into_iter().zip(rows) {
            let Some(part) = parts.iter_mut().find(|it| it.source.is(&source)) else {
                parts.push(Part { source, rows, has_labels: false });
                continue;
            };
            source.cuts.retain(|cut| !part.source.cuts.contains(cut));
            part.source.cuts.extend(source.cuts);
            part.source.is_taken |= source.is_taken;
            part.rows.extend(rows);
        }
        Seen(parts)
    }
}

/// Whether each row is held out by the `split` of a filtered dataset, which can only go by its place among those that stay.
#[derive(Clone, Default)]
pub(super) struct Sides(Arc<Mutex<HashMap<(usize, usize), bool>>>);

impl Sides {
    /// Gives a check that no sample of `plan` is put on another side than before.
    pub(super) fn check(&self, plan: &Plan) -> impl Fn(Origin, bool) -> Result<()> + use<> {
        let first = |(at, source)| plan.sources[..at].iter().position(|it| it.is(source)).unwrap_or(at);
        let (sides, sources) = (self.clone(), Vec::from_iter(plan.sources.iter().enumerate().map(first)));
        let has_rows = plan.source_size.is_some();
        move |origin, is_held| {
            let Some(mut sides) = has_rows.then(|| sides.0.lock()) else { return Ok(()) };
            let row = (sources[origin.row.source], origin.row.index);
            if sides.len() < MAX_SAMPLES {
                sides.entry(row).or_insert(is_held);
            }
            ensure!(
                sides.get(&row).is_none_or(|before| *before == is_held),
                Data,
                "`split` would put {origin} in both parts, as it comes twice or a filter keeps others each time; call \
                 `split` before `chain` and `filter`"
            );
            Ok(())
        }
    }
}

struct Part {
    source: Source,
    rows: HashSet<usize>,
    /// Whether a run is known to have trained on their labels.
    has_labels: bool,
}

impl Part {
    /// Whether both are from a `take`, and each has rows that the other lacks, as the parts of a split have.
    fn is_taken_apart_from(&self, other: &Self) -> bool {
        (self.source.is_taken && other.source.is_taken)
            && !(self.rows.is_subset(&other.rows) || self.rows.is_superset(&other.rows))
    }

    /// Whether this seems to be held out from `seen`, rather than to be that, or all the data.
    fn seems_held_out_from(&self, seen: &Self) -> bool {
        let is_held = self.source.cuts.iter().any(|it| it.is_held && !seen.source.cuts.contains(it));
        let is_whole = self.rows.len() > seen.rows.len() && self.rows.is_superset(&seen.rows);
        (is_held && !is_whole) || self.is_taken_apart_from(seen)
    }
}

type Scales<'a> = IndexMap<String, &'a Standardize>;

/// The rows that a dataset has of each source.
pub(super) struct Seen(Vec<Part>);

impl Seen {
    /// This, without the hold that keeps its sources in memory. Only with digests does it know a copy of one.
    pub(super) fn kept(mut self, with_digests: bool) -> Arc<Self> {
        for Part { source, .. } in &mut self.0 {
            source.contents.iter_mut().for_each(|it| *it = it.released(with_digests));
            source.ids = None;
        }
        Arc::new(self)
    }

    pub(super) fn labelled(mut self, has_labels: bool) -> Self {
        self.0.iter_mut().for_each(|it| it.has_labels = has_labels);
        self
    }

    /// Whether having trained on these can spoil a later run's validation.
    pub(super) fn may_leak(&self) -> bool {
        self.0.iter().any(|it| it.has_labels || !it.source.cuts.is_empty())
    }

    /// Whether both are the same parts of the same sources.
    pub(super) fn is_part_alike(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Part, &Part)| a.source.cuts == b.source.cuts && a.source.is(&b.source);
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_same)
    }

    pub(super) fn meets(&self, other: &Self) -> bool {
        other.0.iter().any(|it| self.sharing_rows_with(it).is_some())
    }

    fn sharing_rows_with(&self, held: &Part) -> Option<&Part> {
        self.0.iter().find(|it| !it.rows.is_disjoint(&held.rows) && it.source.is(&held.source))
    }

    /// Refuses validation data with samples that are `trained` on, or that `earlier` runs or `scales` have seen.
    pub(super) fn require_held_out(
        &self,
        trained: &Self,
        earlier: &[Arc<Self>],
        scales: &Scales<'_>,
    ) -> Result<()> {
        for held in &self.0 {
            if let Some(trained) = trained.sharing_rows_with(held) {
                require_on_purpose(trained, held)?;
                continue;
            }
            for trained in &trained.0 {
                require_other_ids(trained, held)?;
                require_past_trained(trained, held)?;
            }
            require_not_seen_before(held, earlier, scales, &|_| true)?;
        }
        Ok(())
    }

    /// The same for data that may be anything, and so counts only where it seems to be held out.
    pub(super) fn require_unseen(
        &self,
        trained: Option<&Self>,
        earlier: &[Arc<Self>],
        scales: &Scales<'_>,
    ) -> Result<()> {
        for held in &self.0 {
            match trained.and_then(|it| it.sharing_rows_with(held)) {
                Some(trained) if held.seems_held_out_from(trained) => bail!(
                    Data,
                    "the data to evaluate on is {}, but `fit` trained the model on some of it, as the training data was {}; \
                     take both from one call, as in `let (train, test) = data.split(0.2, 0)?`, or to score what was trained \
                     on, pass the training data or all the data",
                    held.source.describe(),
                    trained.source.describe()
                ),
                Some(_) => {}
                None => {
                    require_not_seen_before(held, earlier, scales, &|seen| held.seems_held_out_from(seen))?
                }
            }
        }
        Ok(())
    }
}

/// To score the part that is trained on, or some of it, is deliberate.
fn require_on_purpose(trained: &Part, held: &Part) -> Result<()> {
    ensure!(
        (trained.source.cuts == held.source.cuts && !held.is_taken_apart_from(trained))
            || trained.rows == held.rows,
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

fn require_past_trained(trained: &Part, held: &Part) -> Result<()> {
    let ([to_trained @ .., trained_cut], [to_held @ .., held_cut]) =
        (&trained.source.cuts[..], &held.source.cuts[..])
    else {
        return Ok(());
    };
    let adaptor = trained_cut.adaptor;
    let is_by_time = to_trained == to_held && adaptor == held_cut.adaptor && adaptor.ends_with("_by_time");
    ensure!(
        !(is_by_time && trained_cut.is_held && !held_cut.is_held && trained.source.is(&held.source)),
        Data,
        "the model would be trained on the future and validated on the past; `{adaptor}` gives `(train, validation)`, in \
         that order; to score the past on purpose, call `evaluate`"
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

/// `counts` tells whether it is a leak that `held` has rows of a part.
fn require_not_seen_before(
    held: &Part,
    earlier: &[Arc<Seen>],
    scales: &Scales<'_>,
    counts: &dyn Fn(&Part) -> bool,
) -> Result<()> {
    // Another fold or split of the same data counts. To pretrain on more may be deliberate, unless it showed the labels.
    let cuts = &held.source.cuts;
    let is_rival = |it: &&Part| {
        let is_within = it.has_labels && it.source.cuts.len() < cuts.len();
        (is_within || it.source.cuts.len() == cuts.len() && it.source.cuts != *cuts) && counts(it)
    };
    if let Some(Part { source, .. }) =
        earlier.iter().find_map(|it| it.sharing_rows_with(held).filter(is_rival))
    {
        bail!(
            Data,
            "an earlier `fit` trained the model on data that is {}, and has samples of the held-out data, {}; make a new model for \
             each fold or split",
            source.describe(),
            held.source.describe()
        );
    }
    for (path, scale) in scales {
        ensure!(
            !scale.fitted_on.as_ref().and_then(|it| it.sharing_rows_with(held)).is_some_and(counts),
            Data,
            "the `Standardize` at `{path}` was fitted on samples that are held out; split first, and give \
             `Standardize::fit` only the training part"
        );
    }
    Ok(())
}
