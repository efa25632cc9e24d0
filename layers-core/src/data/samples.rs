//! The items of one epoch, before any is computed.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::digest::Content;
use super::meaning::Meaning;
use super::plan::{Fact, Held, Plan};
use super::random::StepStream;
use super::task::{Origin, Task, Tasks, catch_panic};
use super::{nested, workers};
use crate::error::{Result, bail, ensure, err};
use crate::tensor::Batching;

/// The items of one epoch: what a [`Dataset`](super::Dataset) has to supply.
///
/// They are either [`indexed`](Self::indexed) or a [`stream`](Self::stream). Nothing is read until
/// it is asked for. An adaptor of your own moves its input's into the closure:
///
/// ```
/// # use layers_core::data::{Cursor, Samples};
/// # use layers_core::prelude::*;
/// struct TwoViews<D>(D, Cursor<(Tensor, Tensor)>);
///
/// impl<D: Dataset<Item = Tensor>> Dataset for TwoViews<D> {
///     type Item = (Tensor, Tensor);
///     fn cursor(&self) -> &Cursor<Self::Item> {
///         &self.1
///     }
///     fn samples(&self, epoch: u64) -> Result<Samples<Self::Item>> {
///         let input = self.0.samples(epoch)?;
///         Ok(Samples::indexed(input.size().unwrap_or(0), move |i| Ok((input.get(i)?, input.get(i)?))))
///     }
/// }
///
/// let (a, b) = TwoViews(from_fn(9, |_| Tensor::rand([1])), Cursor::default()).next()?.unwrap();
/// assert_ne!(a.item::<f32>()?, b.item::<f32>()?);
/// # Ok::<(), Error>(())
/// ```
pub struct Samples<T> {
    pub(super) access: Access<T>,
    pub(super) plan: Plan,
}

pub(super) type Lookup<T> = Arc<dyn Fn(usize) -> Task<T> + Send + Sync>;

pub(super) enum Access<T> {
    Indexed(usize, Lookup<T>),
    /// The lock is never taken. It lets the closure of a user's adaptor, which threads share, hold samples.
    Stream(Option<usize>, Mutex<Tasks<T>>),
}

#[located]
impl<T: Send + 'static> Samples<T> {
    /// `size` samples that `get` can read in any order and on any thread.
    pub fn indexed(size: usize, get: impl Fn(usize) -> Result<T> + Send + Sync + 'static) -> Self {
        let (get, stream) = (Arc::new(get), StepStream::new());
        let plan = Plan::of_source(format!("Source(size={size})"), Some(size));
        Self::lookup(plan, size, move |index| {
            let (get, origin) = (get.clone(), Origin::sample(index));
            Task::new(origin, move |draw| {
                origin.guard(|| stream.run(draw.vary(origin.key), || nested::computing(draw, || get(index))))
            })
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
                Err(panic) => Err(panic.context("the stream cannot go on").ending_stream(true)),
            };
            Some(Task::done(origin, result.map_err(|error| error.context(origin))))
        });
        Self::queue(Plan::of_source("Source".into(), None), None, tasks)
    }

    /// Names a source's data, as by its version or checksum, so that a position saved from other data is refused.
    #[must_use]
    pub fn named(mut self, name: impl fmt::Display) -> Self {
        self.plan.recipe = match self.size() {
            Some(size) => format!("{name}(size={size})"),
            None => name.to_string(),
        };
        self.plan.sources.iter_mut().for_each(|source| source.recipe.clone_from(&self.plan.recipe));
        self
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
            !self.plan.cycling.endless,
            Data,
            "{reader} would never end, since its data has a `cycle`; remove that, or add `take(count)` after it"
        );
        Ok(())
    }

    #[cfg(feature = "mpi")]
    pub(crate) fn drop_count(&self) -> impl Fn() -> usize + use<T> {
        self.plan.drop_count()
    }

    pub(crate) fn batching(&self) -> Batching {
        self.plan.batching
    }

    /// Refuses samples whose input gives their label away.
    pub(crate) fn require_hidden_label(&self) -> Result<()> {
        let Some((name, Held::Both)) = &self.plan.twofold_column else { return Ok(()) };
        bail!(
            Data,
            "`{name}` is both the label and a feature, so each input holds its answer; leave it out of the features, or \
             predict a later row's with `forecast(length, ahead)`, where `ahead` is at least 1"
        )
    }

    /// Computes one item. It is an error on a stream. If an [`indexed`](Self::indexed) item of your own reads it again, that draws other random numbers.
    pub fn get(&self, index: usize) -> Result<T> {
        let (size, lookup) = self.random_access("get", "iterate over it")?;
        ensure!(index < size, Value, "there is no item {index} in a dataset of {size}");
        nested::read(&lookup, index)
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
        Self { access: Access::Stream(size, Mutex::new(Box::new(tasks))), plan }
    }

    /// Tells all that a source holds.
    pub(super) fn holding(mut self, content: &Content) -> Self {
        self.plan.contents = vec![content.clone()];
        self.plan.sources[0].contents = vec![content.clone()];
        Self { plan: self.plan.without(Fact::UnseenData), ..self }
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
            Access::Stream(size, tasks) => Samples::queue(self.plan, size, tasks.into_inner().map(change)),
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
            Self::Stream(_, tasks) => tasks.into_inner(),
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
