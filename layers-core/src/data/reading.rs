//! How every dataset is read.

use super::cursor::{OpenEpoch, State};
use super::random::in_epoch;
use super::{Dataset, Epoch, Position, Samples, Status, nested};
use crate::Result;
use crate::tensor::DatasetSeed;

/// Reads a [`Dataset`] in epochs, and saves and restores its position. It is in the prelude.
///
/// Every dataset has these methods and none can replace them, since adaptors and the trainer read
/// [`samples`](Dataset::samples). That is where a source decides its items, their number and their order.
///
/// ```compile_fail,E0407
/// # use layers_core::data::{Cursor, Samples};
/// # use layers_core::prelude::*;
/// # struct Squares(Cursor<usize>);
/// impl Dataset for Squares {
///     # type Item = usize;
///     # fn cursor(&self) -> &Cursor<usize> { &self.0 }
///     # fn samples(&self, _: u64) -> Result<Samples<usize>> { Ok(Samples::indexed(100, |i| Ok(i * i))) }
///     fn size(&self) -> Option<usize> {
///         Some(10)
///     }
/// }
/// ```
#[located]
pub trait ReadDataset: Dataset {
    /// The next item, or `None` from the end of an epoch until [`reset`](Self::reset). The first
    /// call begins epoch 0.
    fn next(&mut self) -> Result<Option<Self::Item>> {
        self.remaining().next().transpose()
    }

    /// Begins the next epoch, even midway through one.
    fn reset(&mut self) -> Result<()> {
        begin_epoch(self, self.epoch_id().map_or(0, |epoch| epoch.wrapping_add(1)))
    }

    /// Begins the next epoch and iterates over it. To finish one that was restored midway, call [`remaining`](Self::remaining) first.
    fn epoch(&mut self) -> Epoch<'_, Self::Item> {
        Epoch { failure: self.reset().err(), cursor: Self::cursor(self) }
    }

    /// Iterates over the rest of this epoch, as after [`restore`](Self::restore). If none has
    /// begun, it begins epoch 0.
    fn remaining(&mut self) -> Epoch<'_, Self::Item> {
        match self.epoch_id() {
            Some(_) => Epoch { failure: None, cursor: Self::cursor(self) },
            None => self.epoch(),
        }
    }

    /// The number of items in an epoch, where it is known.
    #[doc(alias = "len")]
    fn size(&self) -> Option<usize> {
        let open = self.cursor().state().open.as_ref().map(|open| open.size);
        open.unwrap_or_else(|| samples_of(self, self.epoch_id().unwrap_or(0)).ok()?.size())
    }

    /// Whether the epoch's last item is out. Where the size is unknown, this reads one item ahead.
    fn drained(&self) -> bool {
        self.cursor().drained()
    }

    /// The epoch that is being read, from 0, or `None` before the first.
    fn epoch_id(&self) -> Option<u64> {
        self.cursor().state().epoch
    }

    /// The name, epoch, size and position, to print.
    fn status(&self) -> Status {
        let pos = self.cursor().state().pos;
        Status { name: self.name(), epoch: self.epoch_id(), size: self.size(), pos }
    }

    /// How many samples [`filter`](Dataset::filter), [`drop_empty`](Dataset::drop_empty) and
    /// [`drop_failed`](Dataset::drop_failed) have dropped in this epoch, read-ahead included.
    fn dropped(&self) -> usize {
        self.cursor().state().open.as_ref().map_or(0, |open| open.plan.dropped.total())
    }

    /// The place after the last item that was handed out, whatever workers have read ahead.
    fn position(&self) -> Result<Position> {
        let state = self.cursor().state();
        let (epoch, pos, seed) = (state.epoch, state.pos, state.epoch.and(state.seed));
        let plan = state.open.as_ref().map(|open| open.plan.clone());
        drop(state);
        let plan = match plan {
            Some(plan) => plan,
            None => samples_of(self, epoch.unwrap_or(0))?.plan,
        };
        Ok(Position::new(plan, epoch, pos, seed.map(|seed| seed.value)))
    }

    /// Goes to a saved position. A stream is read again up to it.
    ///
    /// The workers and prefetching may differ from when it was saved. Another source, content, size, seed
    /// or order is an error, which leaves the dataset as it was.
    fn restore(&mut self, position: &Position) -> Result<()> {
        let (epoch, pos) = (position.epoch_id(), position.pos());
        let seed = position.seed().map_or_else(DatasetSeed::upcoming, DatasetSeed::of);
        let samples = in_epoch(seed.value, epoch.unwrap_or(0), || self.samples(epoch.unwrap_or(0)))?;
        position.require_plan(&samples.plan)?;
        let open = epoch.map(|_| OpenEpoch::new(samples, pos)).transpose()?;
        let mut state = self.cursor().state();
        let seed = epoch.map(|_| state.seed.map_or_else(|| seed.take(), |old| seed.succeeding(old)));
        *state = State { epoch, pos, open, seed, is_restored: epoch.is_some() };
        Ok(())
    }
}

impl<D: Dataset + ?Sized> ReadDataset for D {}

pub(crate) fn begin_epoch<D: Dataset + ?Sized>(dataset: &D, epoch: u64) -> Result<()> {
    let seed = dataset.cursor().seed();
    *dataset.cursor().state() =
        State { epoch: Some(epoch), pos: 0, open: None, seed: Some(seed), is_restored: false };
    let open = OpenEpoch::new(in_epoch(seed.value, epoch, || dataset.samples(epoch))?, 0)?;
    dataset.cursor().state().open = Some(open);
    Ok(())
}

/// The first epoch of which nothing has been read. It may have begun.
pub(crate) fn unread_epoch<D: Dataset + ?Sized>(dataset: &D) -> u64 {
    let state = dataset.cursor().state();
    state.epoch.map_or(0, |epoch| epoch.wrapping_add((state.pos > 0).into()))
}

/// The items of `epoch`. Whatever a user's `samples` draws, the thread's random stream stays where it is.
pub(crate) fn samples_of<D: Dataset + ?Sized>(dataset: &D, epoch: u64) -> Result<Samples<D::Item>> {
    dataset.cursor().opening(epoch, || nested::open(dataset, epoch))
}
