//! Groups samples into batches.

use std::fmt;

use crate::data::nested::opened;
use crate::data::overlap::Rows;
use crate::data::pipeline::{Opener, opener};
use crate::data::samples::Access;
use crate::data::task::{Origin, Task};
use crate::data::workers::is_abandoned;
use crate::data::{Cursor, Dataset, ReadDataset, Samples};
use crate::error::{Result, ensure};

/// A dataset of `Vec`s of samples, from [`Dataset::batch`].
#[must_use = "a dataset does nothing until it is read"]
pub struct Batches<T> {
    input: Opener<T>,
    size: usize,
    drop_last: bool,
    cursor: Cursor<Vec<T>>,
}

impl<T: Send + 'static> Batches<T> {
    pub(in crate::data) fn new(input: impl Dataset<Item = T> + 'static, size: usize) -> Self {
        Self { input: opener(input), size, drop_last: false, cursor: Cursor::default() }
    }

    /// Whether to leave out a last batch that is short. The default is `false`.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, cursor: Cursor::default(), ..self }
    }
}

impl<T: Send + 'static> Dataset for Batches<T> {
    type Item = Vec<T>;

    fn cursor(&self) -> &Cursor<Vec<T>> {
        &self.cursor
    }

    fn samples(&self, epoch: u64) -> Result<Samples<Vec<T>>> {
        let Self { size, drop_last, .. } = *self;
        ensure!(size > 0, Value, "`batch` expects a size of at least 1, but got 0");
        let samples = self.cursor.opening(epoch, || (self.input)(epoch))?;
        let (rows, Samples { access, plan }) = (Rows::of(&samples), samples);
        let mut plan = plan
            .step(format_args!("batch({size}){}", if drop_last { ".drop_last()" } else { "" }))
            .striding(size)
            .batched(size, rows);
        // An earlier `prefetch` counted samples.
        plan.schedule.ahead = plan.schedule.ahead.div_ceil(size);
        let count = |samples: usize| if drop_last { samples / size } else { samples.div_ceil(size) };
        Ok(opened(match access {
            Access::Indexed(samples, lookup) => Samples::lookup(plan, count(samples), move |index| {
                let lookup = lookup.clone();
                gather(
                    Origin::batch(index),
                    (index * size..samples).take(size).map(move |sample| lookup(sample)),
                )
            }),
            Access::Stream(samples, tasks) => {
                let (mut tasks, least) = (tasks.into_inner().fuse(), if drop_last { size } else { 1 });
                let batches = (0..).map_while(move |index| {
                    let batch: Vec<_> = tasks.by_ref().take(size).collect();
                    (batch.len() >= least).then(|| gather(Origin::batch(index), batch.into_iter()))
                });
                Samples::queue(plan, samples.map(count), batches)
            }
        }))
    }
}

pub(super) fn gather<T: Send + 'static>(
    origin: Origin,
    tasks: impl Iterator<Item = Task<T>> + Send + 'static,
) -> Task<Vec<T>> {
    let run = |task: Task<T>, draw| {
        ensure!(!is_abandoned(), Data, "the dataset is no longer read");
        task.run_for(draw)
    };
    Task::new(origin, move |draw| tasks.map(|task| run(task, draw)).collect())
}

impl<T> Clone for Batches<T> {
    fn clone(&self) -> Self {
        Self { input: self.input.clone(), cursor: Cursor::default(), ..*self }
    }
}

impl<T: Send + 'static> fmt::Debug for Batches<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.status(), f)
    }
}
