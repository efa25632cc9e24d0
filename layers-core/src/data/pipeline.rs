//! The dataset that adaptors return.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Cursor, Dataset, ReadDataset, Samples, nested};
use crate::error::{Result, bail};

/// Opens an epoch of a dataset, on any thread.
pub(super) type Opener<T> = Arc<dyn Fn(u64) -> Result<Samples<T>> + Send + Sync>;

/// Any dataset of `T`, as adaptors return it. A clone shares the data and starts afresh.
#[must_use = "a dataset does nothing until it is read"]
pub struct Pipeline<T> {
    name: String,
    open: Opener<T>,
    cursor: Cursor<T>,
}

impl<T: Send + 'static> Pipeline<T> {
    /// Hides the type of `dataset`, so that one variable can hold any of several sources.
    pub fn new(dataset: impl Dataset<Item = T> + 'static) -> Self {
        Self { name: dataset.name(), open: opener(dataset), cursor: Cursor::default() }
    }

    pub(super) fn source(
        name: &str,
        open: impl Fn(u64) -> Result<Samples<T>> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), open: Arc::new(open), cursor: Cursor::default() }
    }

    /// Applies `adapt` to each epoch of `input`.
    pub(super) fn adapt<D: Dataset + 'static>(
        name: &str,
        input: D,
        adapt: impl Fn(Samples<D::Item>, u64) -> Result<Samples<T>> + Send + Sync + 'static,
    ) -> Self {
        let input = opener(input);
        Self::source(name, move |epoch| adapt(input(epoch)?, epoch))
    }
}

pub(super) fn opener<D: Dataset + 'static>(dataset: D) -> Opener<D::Item> {
    if dataset.cursor().state().is_restored {
        return Arc::new(|_| {
            bail!(
                Data,
                "an adaptor would lose the restored position of its input; `restore` the whole pipeline"
            )
        });
    }
    // Ends an epoch that is under way, with its workers.
    dataset.cursor().state().open = None;
    let dataset = Mutex::new(dataset);
    Arc::new(move |epoch| nested::open(&*dataset.lock(), epoch))
}

impl<T: Send + 'static> Dataset for Pipeline<T> {
    type Item = T;

    fn cursor(&self) -> &Cursor<T> {
        &self.cursor
    }

    fn samples(&self, epoch: u64) -> Result<Samples<T>> {
        self.cursor.opening(epoch, || (self.open)(epoch)).map(nested::opened)
    }

    fn name(&self) -> String {
        self.name.clone()
    }
}

impl<T> Clone for Pipeline<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), open: self.open.clone(), cursor: self.cursor.of_same_data() }
    }
}

impl<T: Send + 'static> fmt::Debug for Pipeline<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.status(), f)
    }
}
