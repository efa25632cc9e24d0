//! The items of one epoch, before any is computed.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::digest::Content;
use super::meaning::Meaning;
use super::overlap::{Numbering, Rows};
use super::random::StepStream;
use super::task::{Origin, Task, Tasks, catch_panic};
use super::workers::{self, Schedule};
use crate::error::{Result, bail, ensure, err};

/// The items of one epoch: what a [`Dataset`](super::Dataset) has to supply.
///
/// They are either [`indexed`](Self::indexed) or a [`stream`](Self::stream). Nothing is read until
/// it is asked for.
pub struct Samples<T> {
    pub(super) access: Access<T>,
    pub(super) plan: Plan,
}

pub(super) type Lookup<T> = Arc<dyn Fn(usize) -> Task<T> + Send + Sync>;

pub(super) enum Access<T> {
    Indexed(usize, Lookup<T>),
    Stream(Option<usize>, Tasks<T>),
}

/// What the adaptors so far have to tell those after them, and the reader.
#[derive(Clone, Default)]
pub(super) struct Plan {
    /// Every step that decides which item comes when. A saved position must agree with it.
    pub(super) recipe: String,
    pub(super) schedule: Schedule,
    /// The adaptor that makes the order differ between epochs, if any.
    pub(super) reordered_by: Option<&'static str>,
    /// The adaptor that gives a sample more than once in an epoch, if any.
    pub(super) repeated_by: Option<&'static str>,
    /// The adaptor that leaves items out by their values, if any.
    pub(super) sifted_by: Option<&'static str>,
    /// The adaptor that leaves gaps all over a series, if any.
    pub(super) scattered_by: Option<&'static str>,
    /// The size of the source, where there is one and it is known.
    pub(super) source_size: Option<usize>,
    /// The steps that moved or chose samples by their place. The sides of a `zip` must agree in them.
    pub(super) moves: Vec<Move>,
    /// Whether the samples' places have a group, and a time.
    pub(super) has_groups: bool,
    pub(super) has_times: bool,
    /// Whether the samples are windows that share rows.
    pub(super) overlaps: bool,
    /// Whether they are windows of which any row may serve as a label, unlike those of a `forecast`.
    pub(super) may_label_any_row: bool,
    /// Whether their times are only the positions of rows that lie group after group.
    pub(super) has_times_by_group: bool,
    /// Why the source cannot tell which rows follow one another, and what to do.
    pub(super) series_fault: Option<Arc<str>>,
    /// A column that is both in a sample's input and its label.
    pub(super) label_in_input: Option<Arc<str>>,
    /// For each `cycle` that has one order in all epochs, the number of its items that it is to skip, which a later
    /// `take` sets before any is read, and the number that go into one item here.
    pub(super) cycles: Vec<(Arc<AtomicUsize>, usize)>,
    /// Right after a `cycle`, how many items come before the first copy. Otherwise 0.
    pub(super) first_pass: usize,
    /// Whether the items never run out, so that a `take` of them has a known size.
    pub(super) endless: bool,
    /// The number of seeded steps, so that two with one seed draw unrelated numbers.
    pub(super) seeded_steps: u64,
    /// Whether samples are drawn with replacement after such a step.
    pub(super) redraws_seeded_steps: bool,
    pub(super) dropped: Arc<Tally>,
    /// The content of each source that knows it.
    pub(super) contents: Vec<Content>,
    /// Whether a user's code may bring data that `contents` does not cover.
    pub(super) has_unseen_data: bool,
    /// One for each part of an item that comes from a source with named columns or classes.
    pub(super) meanings: Vec<Meaning>,
    pub(super) numbering: Numbering,
    pub(super) is_batched: bool,
    /// The samples in the batches, until a later step may leave some out.
    pub(super) batched_rows: Option<Rows>,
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

    pub(super) fn step(mut self, step: fmt::Arguments<'_>) -> Self {
        let _ = write!(self.recipe, ".{step}");
        Self { first_pass: 0, batched_rows: None, ..self }
    }

    /// The plan of an adaptor whose items have new origins.
    pub(super) fn renumbered(mut self, has_sides: bool) -> Self {
        self.numbering = Numbering { recipe: self.recipe.clone(), has_sides, ..self.numbering };
        self
    }

    /// The plan of an adaptor that uses up `count` items for each of its own.
    pub(super) fn striding(mut self, count: usize) -> Self {
        self.cycles.iter_mut().for_each(|(_, stride)| *stride = stride.wrapping_mul(count));
        self
    }

    /// Counts one more seeded step, and gives its number.
    pub(super) fn next_seeded_step(&mut self) -> u64 {
        self.seeded_steps += 1;
        self.seeded_steps
    }

    /// The plan of an `adaptor` that draws with replacement.
    pub(super) fn drawn_by(self, adaptor: &'static str) -> Self {
        Self { reordered_by: Some(adaptor), redraws_seeded_steps: self.seeded_steps > 0, ..self }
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
            reordered_by: self.reordered_by.or(other.reordered_by),
            repeated_by: self.repeated_by.or(other.repeated_by),
            sifted_by: self.sifted_by.or(other.sifted_by),
            scattered_by: self.scattered_by.or(other.scattered_by),
            source_size: self.source_size.zip(other.source_size).and_then(|(a, b)| a.checked_add(b)),
            moves: [self.moves, other.moves].concat(),
            has_groups: self.has_groups || other.has_groups,
            has_times: self.has_times || other.has_times,
            overlaps: self.overlaps || other.overlaps,
            may_label_any_row: self.may_label_any_row || other.may_label_any_row,
            has_times_by_group: self.has_times_by_group || other.has_times_by_group,
            series_fault: self.series_fault.or(other.series_fault),
            label_in_input: self.label_in_input.or(other.label_in_input),
            cycles: Vec::new(),
            first_pass: 0,
            endless: false,
            seeded_steps: self.seeded_steps.max(other.seeded_steps),
            redraws_seeded_steps: self.redraws_seeded_steps || other.redraws_seeded_steps,
            contents: [self.contents, other.contents].concat(),
            has_unseen_data: self.has_unseen_data || other.has_unseen_data,
            meanings: [self.meanings, other.meanings].concat(),
            numbering: self.numbering,
            is_batched: self.is_batched,
            batched_rows: None,
            dropped: Arc::new(Tally { own: 0.into(), parts: Mutex::new(vec![self.dropped, other.dropped]) }),
        }
    }

    /// How to get random access. `InMemory` forgets which samples belong together, so that a split of it would leak.
    pub(super) fn instead_of_a_stream(&self) -> &'static str {
        match self.has_groups || self.has_times {
            true => "call it before any filter",
            false => "call it before any filter, or collect the samples into `InMemory`",
        }
    }

    pub(super) fn require_no_copies(&self, adaptor: &str) -> Result<()> {
        let Some(cause) = self.repeated_by else { return Ok(()) };
        bail!(
            Data,
            "`{adaptor}` would put copies of a sample in both parts; call `{adaptor}` before `{cause}`"
        )
    }

    /// Refuses an order that changes, for an `adaptor` that knows samples by their place.
    pub(super) fn require_fixed_order(&self, adaptor: &str) -> Result<()> {
        let Some(cause) = self.reordered_by else { return Ok(()) };
        bail!(
            Data,
            "`{adaptor}` needs each sample in the same place in every epoch, but `{cause}` moves them; \
             call `{adaptor}` before `{cause}`"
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

#[located]
impl<T: Send + 'static> Samples<T> {
    /// `size` samples that `get` can read in any order and on any thread.
    pub fn indexed(size: usize, get: impl Fn(usize) -> Result<T> + Send + Sync + 'static) -> Self {
        let (get, stream) = (Arc::new(get), StepStream::new());
        let plan = Plan {
            recipe: format!("Source(size={size})"),
            has_unseen_data: true,
            source_size: Some(size),
            ..Plan::default()
        };
        Self::lookup(plan, size, move |index| {
            let (get, origin) = (get.clone(), Origin::sample(index));
            Task::new(origin, move |draw| origin.guard(|| stream.run(draw.vary(origin.key), || get(index))))
        })
    }

    /// Samples of unknown number that can only be read in order.
    ///
    /// The stream goes on after an error. If the iterator panics, that is the epoch's last error.
    pub fn stream(samples: impl IntoIterator<Item = Result<T>, IntoIter: Send + 'static>) -> Self {
        let (mut samples, stream) = (Some(samples.into_iter()), StepStream::new());
        let tasks = (0..).map(Origin::sample).map_while(move |origin| {
            let mut running = samples.take()?;
            let result = match catch_panic(|| Ok(stream.run(origin.key, || running.next()))) {
                Ok(next) => {
                    samples = next.is_some().then_some(running);
                    next?
                }
                Err(panic) => Err(panic.context("the stream cannot go on")),
            };
            Some(Task::done(origin, result.map_err(|error| error.context(origin))))
        });
        Self::queue(Plan { recipe: "Source".into(), has_unseen_data: true, ..Plan::default() }, None, tasks)
    }

    /// Names a source's data, as by its version or checksum, so that a position saved from other data is refused.
    #[must_use]
    pub fn named(mut self, name: impl fmt::Display) -> Self {
        self.plan.recipe = match self.size() {
            Some(size) => format!("{name}(size={size})"),
            None => name.to_string(),
        };
        Self { plan: self.plan.renumbered(false), ..self }
    }

    /// The number of items, where it is known.
    pub fn size(&self) -> Option<usize> {
        match self.access {
            Access::Indexed(size, _) => Some(size),
            Access::Stream(size, _) => size,
        }
    }

    /// Refuses items that never run out, for a `reader` that goes on to their end.
    pub(crate) fn require_end(&self, reader: &str) -> Result<()> {
        ensure!(
            !self.plan.endless,
            Data,
            "{reader} would never end, since its data has a `cycle`; remove that, or add `take(count)` after it"
        );
        Ok(())
    }

    /// Refuses samples whose input gives their label away.
    pub(crate) fn require_hidden_label(&self) -> Result<()> {
        let Some(name) = &self.plan.label_in_input else { return Ok(()) };
        bail!(
            Data,
            "`{name}` is both the label and a feature, so each input holds its answer; leave it out of the features, or \
             predict a later row's with `forecast(length, ahead)`, where `ahead` is at least 1"
        )
    }

    /// Computes one item. It is an error on a stream.
    pub fn get(&self, index: usize) -> Result<T> {
        let (size, lookup) = self.random_access("get", "iterate over it")?;
        ensure!(index < size, Value, "there is no item {index} in a dataset of {size}");
        lookup(index).run()
    }

    pub(super) fn lookup(
        plan: Plan,
        size: usize,
        task: impl Fn(usize) -> Task<T> + Send + Sync + 'static,
    ) -> Self {
        Self { access: Access::Indexed(size, Arc::new(task)), plan }
    }

    pub(super) fn queue(
        plan: Plan,
        size: Option<usize>,
        tasks: impl Iterator<Item = Task<T>> + Send + 'static,
    ) -> Self {
        Self { access: Access::Stream(size, Box::new(tasks)), plan }
    }

    /// Tells all that a source holds.
    pub(super) fn holding(mut self, content: &Content) -> Self {
        (self.plan.contents, self.plan.has_unseen_data) = (vec![content.clone()], false);
        self
    }

    /// Tells what a source's columns and classes are called.
    pub(super) fn meaning(mut self, meaning: &Meaning) -> Self {
        self.plan.meanings = vec![meaning.clone()];
        self
    }

    /// Tells each sample's label ahead of reading it.
    pub(super) fn with_classes(self, class: impl Fn(usize) -> Option<i64> + Send + Sync + 'static) -> Self {
        self.with_origins(move |index, origin| origin.class = class(index))
    }

    pub(super) fn with_origins(self, tell: impl Fn(usize, &mut Origin) + Send + Sync + 'static) -> Self {
        let Access::Indexed(size, lookup) = self.access else { return self };
        Self::lookup(self.plan, size, move |index| {
            let mut task = lookup(index);
            tell(index, &mut task.origin);
            task
        })
    }

    pub(super) fn random_access(&self, adaptor: &str, instead: &str) -> Result<(usize, Lookup<T>)> {
        self.access.indexed().ok_or_else(|| {
            let recipe = &self.plan.recipe;
            err!(Data, "`{adaptor}` needs to read samples in any order, but {recipe} is a stream; {instead}")
        })
    }

    /// Changes each task, and keeps random access where there is any.
    pub(super) fn map_tasks<U: Send + 'static>(
        self,
        change: impl Fn(Task<T>) -> Task<U> + Send + Sync + 'static,
    ) -> Samples<U> {
        match self.access {
            Access::Indexed(size, lookup) => Samples::lookup(self.plan, size, move |i| change(lookup(i))),
            Access::Stream(size, tasks) => Samples::queue(self.plan, size, tasks.map(change)),
        }
    }
}

impl<T: 'static> Access<T> {
    pub(super) fn indexed(&self) -> Option<(usize, Lookup<T>)> {
        let Self::Indexed(size, lookup) = self else { return None };
        Some((*size, lookup.clone()))
    }

    pub(super) fn into_tasks(self) -> Tasks<T> {
        match self {
            Self::Indexed(size, lookup) => Box::new((0..size).map(move |index| lookup(index))),
            Self::Stream(_, tasks) => tasks,
        }
    }
}

impl<T: Send + 'static> IntoIterator for Samples<T> {
    type Item = Result<T>;
    type IntoIter = Box<dyn Iterator<Item = Result<T>> + Send>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(workers::run(self.access.into_tasks(), self.plan.schedule).map(|(_, result)| result))
    }
}

impl<T> fmt::Debug for Samples<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plan.recipe)
    }
}
