//! What the adaptors so far have to tell those after them, and the reader.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::digest::Content;
use super::meaning::Meaning;
use super::overlap::{Cut, Rows, Source};
use super::workers::Schedule;
use crate::error::{Result, bail, ensure};
use crate::tensor::Batching;

/// What a step may make true of the items. What holds for one of two datasets holds for their `chain` or `zip`.
#[derive(Clone, Copy)]
pub(super) enum Fact {
    /// The order differs between epochs.
    Reordered,
    /// Any item may be the first of an epoch.
    Mixed,
    /// A sample comes more than once in an epoch.
    Repeated,
    /// Items are left out by their values.
    Sifted,
    /// There are gaps all over a series.
    Scattered,
    /// The samples' places have a group.
    Grouped,
    /// They have a time.
    Timed,
    /// Their times are only the positions of rows that lie group after group.
    TimedByGroup,
    /// A column of their file has dates that fall from row to row.
    NewestFirst,
    /// Some have the same id.
    SharedIds,
    /// They are made of samples with groups, shared ids or shared rows, but do not tell which.
    HiddenRelatives,
    /// The samples are windows that share rows.
    Overlapping,
    /// They are windows of which any row may serve as a label, unlike those of a `forecast`.
    AnyRowLabels,
    /// They are drawn with replacement after a seeded step.
    RedrawnSeeded,
    /// A user's code may bring data that `contents` does not cover.
    UnseenData,
    /// A `transform` changes the images at random.
    Augmented,
    /// Workers read a filtered stream ahead, by as much as they have time for.
    SiftedAhead,
    /// Each item is a list of samples, which nothing has stacked.
    Listed,
    /// It stays the last, as it gives their number.
    Batched,
}

#[derive(Clone, Default)]
pub(super) struct Plan {
    /// Every step that decides which item comes when. A saved position must agree with it.
    pub(super) recipe: String,
    pub(super) schedule: Schedule,
    /// For each [`Fact`] that holds, the step that caused it.
    causes: [Option<&'static str>; Fact::Batched as usize + 1],
    /// The size of the source, where there is one and it is known.
    pub(super) source_size: Option<usize>,
    /// The steps that moved or chose samples by their place. The sides of a `zip` must agree in them.
    pub(super) moves: Vec<Move>,
    /// Why the source cannot tell which rows follow one another, and what to do.
    pub(super) series_fault: Option<Arc<str>>,
    /// A checksum of the rows that the source has left out, if there are any.
    pub(super) left_out: Option<u32>,
    /// A column that is both a feature and a label of its table, and as which of the two the samples hold it.
    pub(super) twofold_column: Option<(Arc<str>, Held)>,
    /// Each `normalize` that a `transform` has applied to some of the images.
    pub(super) normalizations: Vec<String>,
    pub(super) batching: Batching,
    pub(super) cycling: Cycling,
    /// The number of seeded steps, so that two with one seed draw unrelated numbers.
    seeded_steps: u64,
    pub(super) dropped: Arc<Tally>,
    /// The content of each source that knows it.
    pub(super) contents: Vec<Content>,
    /// One for each part of an item that comes from a source with named columns or classes.
    pub(super) meanings: Vec<Meaning>,
    /// One for each side of a `chain`.
    pub(super) sources: Vec<Source>,
    /// The samples behind batches or a filtered stream, until a later step chooses among them.
    pub(super) rows: Option<Rows>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Held {
    Feature,
    Label,
    Both,
}

/// What a `cycle` tells a later `take`.
#[derive(Clone, Default)]
pub(super) struct Cycling {
    /// For each `cycle` that has one order in all epochs, the number of its items that it is to skip, which the `take` sets
    /// before any is read, and the number that go into one item here.
    pub(super) skips: Vec<(Arc<AtomicUsize>, usize)>,
    /// A filter since those, after which the number is not known.
    pub(super) sifted_by: Option<&'static str>,
    /// Right after a `cycle`, how many items come before the first copy. Otherwise 0.
    pub(super) first_pass: usize,
    /// Whether the items never run out, so that a `take` of them has a known size.
    pub(super) endless: bool,
}

#[derive(Clone, PartialEq)]
pub(super) struct Move {
    pub(super) adaptor: &'static str,
    /// With its arguments.
    pub(super) step: String,
    pub(super) size: Option<usize>,
    epoch: Option<u64>,
}

impl Plan {
    pub(super) fn of_source(recipe: String, source_size: Option<usize>) -> Self {
        let plan = Self { recipe, source_size, sources: vec![Source::default()], ..Self::default() };
        plan.with(Fact::UnseenData, "the source")
    }

    /// Tells how many samples have been dropped, or 0 if that depends on timing.
    #[cfg(feature = "mpi")]
    pub(super) fn drop_count(&self) -> impl Fn() -> usize + use<> {
        let dropped = Some(self.dropped.clone()).filter(|_| !self.is(Fact::SiftedAhead));
        move || dropped.as_ref().map_or(0, |it| it.total())
    }

    pub(super) fn cause(&self, fact: Fact) -> Option<&'static str> {
        self.causes[fact as usize]
    }

    pub(super) fn is(&self, fact: Fact) -> bool {
        self.cause(fact).is_some()
    }

    pub(super) fn with(self, fact: Fact, cause: &'static str) -> Self {
        self.with_if(true, fact, cause)
    }

    pub(super) fn with_if(mut self, holds: bool, fact: Fact, cause: &'static str) -> Self {
        self.causes[fact as usize] = holds.then_some(cause).or(self.cause(fact));
        self
    }

    pub(super) fn without(mut self, fact: Fact) -> Self {
        self.causes[fact as usize] = None;
        self
    }

    /// A [`step`](Self::step) that moves or chooses among `size` samples, in a way that may depend on the `epoch`.
    pub(super) fn moving(
        mut self,
        adaptor: &'static str,
        size: Option<usize>,
        epoch: Option<u64>,
        step: fmt::Arguments<'_>,
    ) -> Self {
        self.moves.push(Move { adaptor, step: step.to_string(), size, epoch });
        self.step(step)
    }

    /// A [move](Self::moving) that gives one part of a split or a fold.
    pub(super) fn cutting(
        mut self,
        adaptor: &'static str,
        size: Option<usize>,
        is_held: bool,
        step: fmt::Arguments<'_>,
    ) -> Self {
        self.sources
            .iter_mut()
            .for_each(|source| source.cuts.push(Cut { adaptor, step: step.to_string(), is_held }));
        self.moving(adaptor, size, None, step)
    }

    pub(super) fn step(mut self, step: fmt::Arguments<'_>) -> Self {
        let _ = write!(self.recipe, ".{step}");
        (self.cycling.first_pass, self.rows) = (0, None);
        self
    }

    /// A `step` that leaves the same samples behind the items.
    pub(super) fn keeping_rows(mut self, step: impl FnOnce(Self) -> Self) -> Self {
        let rows = self.rows.take();
        Self { rows, ..step(self) }
    }

    /// The plan of batches of `size` `rows`, which are a source of their own.
    pub(super) fn batched(self, size: usize, rows: Option<Rows>) -> Self {
        let source = Source {
            recipe: self.recipe.clone(),
            contents: self.contents.clone(),
            is_list: self.sources.iter().any(|it| it.is_list),
            may_be_keys: self.sources.iter().any(|it| it.may_be_keys),
            ..Source::default()
        };
        let plan = Self { sources: vec![source], rows, batching: Batching::Listed(size), ..self };
        plan.with(Fact::Batched, "batch").with(Fact::Listed, "batch")
    }

    /// The plan of an adaptor that uses up `count` items for each of its own.
    pub(super) fn striding(mut self, count: usize) -> Self {
        self.cycling.skips.iter_mut().for_each(|(_, stride)| *stride = stride.wrapping_mul(count));
        self
    }

    /// Counts one more seeded step, and gives its number.
    pub(super) fn next_seeded_step(&mut self) -> u64 {
        self.seeded_steps += 1;
        self.seeded_steps
    }

    /// The plan of an `adaptor` that draws with replacement.
    pub(super) fn drawn_by(self, adaptor: &'static str) -> Self {
        let is_seeded = self.seeded_steps > 0;
        self.with(Fact::Reordered, adaptor).with(Fact::Mixed, adaptor).with_if(
            is_seeded,
            Fact::RedrawnSeeded,
            adaptor,
        )
    }

    /// The plan of an adaptor that reads two datasets.
    pub(super) fn join(self, adaptor: &str, other: Self) -> Self {
        let schedule = Schedule {
            workers: self.schedule.workers.max(other.schedule.workers),
            ahead: self.schedule.ahead.max(other.schedule.ahead),
        };
        Self {
            recipe: format!("{}.{adaptor}({})", self.recipe, other.recipe),
            schedule,
            causes: std::array::from_fn(|fact| self.causes[fact].or(other.causes[fact])),
            batching: self.batching.joined(other.batching),
            source_size: self.source_size.zip(other.source_size).and_then(|(a, b)| a.checked_add(b)),
            moves: [self.moves, other.moves].concat(),
            series_fault: self.series_fault.or(other.series_fault),
            twofold_column: self.twofold_column.into_iter().chain(other.twofold_column).max_by_key(|it| it.1),
            normalizations: [self.normalizations, other.normalizations].concat(),
            seeded_steps: self.seeded_steps.max(other.seeded_steps),
            contents: [self.contents, other.contents].concat(),
            meanings: [self.meanings, other.meanings].concat(),
            sources: self.sources.into_iter().chain(other.sources).collect(),
            dropped: Arc::new(Tally { own: 0.into(), parts: Mutex::new(vec![self.dropped, other.dropped]) }),
            ..Self::default()
        }
    }

    /// Whether both take the same steps, some of them seeded, from one source.
    pub(super) fn is_clone_of(&self, other: &Self) -> bool {
        self.seeded_steps > 0 && self.recipe == other.recipe && self.sources[0].is(&other.sources[0])
    }

    /// Whether a random split must keep some samples together.
    pub(super) fn has_relatives(&self) -> bool {
        self.is(Fact::Grouped) || self.is(Fact::SharedIds)
    }

    /// How to get random access. `InMemory` forgets which samples belong together, so that a split of it would leak.
    pub(super) fn instead_of_a_stream(&self) -> &'static str {
        match self.has_relatives() || self.is(Fact::Timed) {
            true => "call it before any filter",
            false => "call it before any filter, or collect the samples into `InMemory`",
        }
    }

    /// The one order in which a filter goes with a split and a shuffle, if a filter is what made this a stream.
    pub(super) fn order_with_filter(&self, split: &str, shuffle: &str) -> Option<String> {
        let filter = self.cause(Fact::Sifted).filter(|_| self.source_size.is_some())?;
        Some(format!("the order is any `{split}` first, then `{shuffle}`, and then `{filter}` on each part"))
    }

    /// Refuses steps that belong after a split, on the training part.
    pub(super) fn require_fit_to_split(&self, adaptor: &str) -> Result<()> {
        if let Some(cause) = self.cause(Fact::Repeated) {
            bail!(
                Data,
                "`{adaptor}` would put copies of a sample in both parts; call `{adaptor}` before `{cause}`"
            );
        }
        ensure!(
            !self.is(Fact::HiddenRelatives) || self.is(Fact::Grouped),
            Data,
            "`{adaptor}` cannot see groups, ids or windows through an adaptor of your own, and would put related samples in both \
             parts; call `{adaptor}` first and adapt each part, or call `grouped` after the adaptor"
        );
        ensure!(
            !self.is(Fact::Augmented),
            Data,
            "`{adaptor}` would hold out images that a `transform` crops or flips at random in each epoch; call `{adaptor}` \
             first, and give each part its own `transform`"
        );
        Ok(())
    }

    /// Refuses an order that changes, for an `adaptor` that knows samples by their place.
    pub(super) fn require_fixed_order(&self, adaptor: &str) -> Result<()> {
        let Some(cause) = self.cause(Fact::Reordered) else { return Ok(()) };
        let order = self.order_with_filter(adaptor, cause).map(|it| format!(": {it}")).unwrap_or_default();
        bail!(
            Data,
            "`{adaptor}` needs each sample in the same place in every epoch, but `{cause}` moves them; \
             call `{adaptor}` before `{cause}`{order}"
        )
    }
}

/// A count of dropped samples, with those of the datasets that are being read.
#[derive(Default)]
pub(super) struct Tally {
    own: AtomicUsize,
    parts: Mutex<Vec<Arc<Tally>>>,
}

impl Tally {
    pub(super) fn add(&self, count: usize) {
        self.own.fetch_add(count, Ordering::Relaxed);
    }

    pub(super) fn total(&self) -> usize {
        self.own.load(Ordering::Relaxed) + self.parts.lock().iter().map(|it| it.total()).sum::<usize>()
    }

    /// Settles the parts so far, which have ended, and counts `next` from now on.
    pub(super) fn follow(&self, next: Arc<Tally>) {
        let ended = std::mem::replace(&mut *self.parts.lock(), vec![next]);
        self.add(ended.iter().map(|it| it.total()).sum());
    }
}
