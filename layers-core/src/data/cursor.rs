//! The reading state that every dataset shares.

use std::fmt;
use std::iter::Peekable;

use parking_lot::{Mutex, MutexGuard};

use super::digest::Content;
use super::plan::Plan;
use super::random::in_epoch;
use super::samples::{Access, Samples};
use crate::error::{Error, Result, ensure};
use crate::tensor::{DatasetSeed, is_stream_temporary};

/// Keeps a dataset's epoch and position. A source holds one, made with `Cursor::default()`.
///
/// A clone stands before the first epoch, so a cloned dataset starts afresh.
pub struct Cursor<T>(Mutex<State<T>>, Content);

pub(super) struct State<T> {
    pub(super) epoch: Option<u64>,
    pub(super) pos: usize,
    /// `None` before the first epoch, and in one that could not be opened.
    pub(super) open: Option<OpenEpoch<T>>,
    /// `None` until it is first opened.
    pub(super) seed: Option<DatasetSeed>,
    /// Whether it was restored, and nothing has been read since.
    pub(super) is_restored: bool,
}

pub(super) struct OpenEpoch<T> {
    pub(super) size: Option<usize>,
    pub(super) plan: Plan,
    items: Peekable<Box<dyn Iterator<Item = Result<T>> + Send>>,
}

impl<T> Cursor<T> {
    pub(super) fn state(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock()
    }

    /// Runs `open` under the random stream of `epoch`, unless it is part of a dataset that has set one.
    pub(super) fn opening<S>(&self, epoch: u64, open: impl FnOnce() -> S) -> S {
        if is_stream_temporary() {
            return open();
        }
        in_epoch(self.seed().value, epoch, open)
    }

    /// Has the `samples` of a source whose content is unknown be known by this cursor.
    pub(super) fn identifying(&self, mut samples: Samples<T>) -> Samples<T> {
        if let ([source], Access::Indexed(..)) = (&mut samples.plan.sources[..], &samples.access)
            && source.contents.is_empty()
        {
            source.contents.push(self.1.clone());
        }
        samples
    }

    /// A new one for the same data. A user's clone may be edited to hold other data, but a pipeline's cannot.
    pub(super) fn of_same_data(&self) -> Self {
        Self(Self::default().0, self.1.clone())
    }

    /// Whether one is a pipeline's and the other its clone's.
    pub(super) fn is_twin_of<U>(&self, other: &Cursor<U>) -> bool {
        self.1.is(&other.1)
    }

    /// A dataset takes its seed when it is first opened, and again once the thread has been seeded.
    pub(super) fn seed(&self) -> DatasetSeed {
        let seed = &mut self.state().seed;
        *seed.insert(seed.filter(DatasetSeed::is_current).unwrap_or_else(|| DatasetSeed::upcoming().take()))
    }

    pub(super) fn next(&self) -> Option<Result<T>> {
        let mut state = self.state();
        state.is_restored = false;
        let item = state.open.as_mut()?.items.next()?;
        state.pos += 1;
        Some(item)
    }

    /// That of [`Plan::drop_count`], for the open epoch.
    #[cfg(feature = "mpi")]
    pub(crate) fn drop_count(&self) -> usize {
        self.state().open.as_ref().map_or(0, |open| open.plan.drop_count()())
    }

    pub(super) fn drained(&self) -> bool {
        let State { epoch, pos, open, .. } = &mut *self.state();
        match open {
            Some(OpenEpoch { size: Some(size), .. }) => pos >= size,
            Some(OpenEpoch { items, .. }) => items.peek().is_none(),
            None => epoch.is_some(),
        }
    }
}

impl<T: Send + 'static> OpenEpoch<T> {
    /// Passes over the first `start` items, and computes no more of them than it must.
    pub(super) fn new(samples: Samples<T>, start: usize) -> Result<Self> {
        samples.require_hidden_label()?;
        let (size, plan) = (samples.size(), samples.plan.clone());
        let (skipped, rest) = match samples.access {
            Access::Indexed(size, lookup) => {
                (start.min(size), Samples::queue(samples.plan, None, (start..size).map(move |i| lookup(i))))
            }
            Access::Stream(_, tasks) => {
                let mut tasks = tasks.into_inner();
                (tasks.by_ref().take(start).count(), Samples::queue(samples.plan, None, tasks))
            }
        };
        ensure!(
            skipped == start,
            Data,
            "the data position was saved after {start} items, but the epoch ends after {skipped}; \
             use the same data, or start afresh"
        );
        Ok(Self { size, plan, items: rest.into_iter().peekable() })
    }
}

impl<T> Default for Cursor<T> {
    fn default() -> Self {
        Self(
            Mutex::new(State { epoch: None, pos: 0, open: None, seed: None, is_restored: false }),
            Content::new(|_| None),
        )
    }
}

impl<T> Clone for Cursor<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T> fmt::Debug for Cursor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.state();
        f.debug_struct("Cursor").field("epoch", &state.epoch).field("pos", &state.pos).finish()
    }
}

/// An iterator over a dataset's items, from [`epoch`](super::ReadDataset::epoch) or
/// [`remaining`](super::ReadDataset::remaining).
#[derive(Debug)]
#[must_use = "an epoch is read only when it is iterated"]
pub struct Epoch<'a, T> {
    pub(super) cursor: &'a Cursor<T>,
    /// Why the epoch could not begin.
    pub(super) failure: Option<Error>,
}

impl<T> Iterator for Epoch<'_, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.failure.take().map(Err).or_else(|| self.cursor.next())
    }
}
