//! An item that is yet to be computed.
//!
//! Adaptors pass tasks on, not values. So choosing, reordering and skipping items costs next to
//! nothing, and a worker can run every step of an item, from reading to collating, in one go.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::place::Place;
use super::random::mix;
use crate::error::{Result, bail};

pub(super) type Tasks<T> = Box<dyn Iterator<Item = Task<T>> + Send>;

pub(super) struct Task<T> {
    pub(super) origin: Origin,
    work: Box<dyn FnOnce(Draw) -> Result<T> + Send>,
}

/// Which draw of a later `weighted` or `balanced` an item is computed for, if any.
#[derive(Clone, Copy, Default)]
pub(super) struct Draw(Option<u64>);

impl Draw {
    /// Makes `key` differ between the draws of one sample.
    pub(super) fn vary(self, key: u64) -> u64 {
        self.0.map_or(key, |draw| mix(key, draw))
    }

    /// Draw number `draw` within this one.
    pub(super) fn then(self, draw: u64) -> Self {
        Self(Some(self.vary(draw)))
    }
}

/// What is known of an item before it is computed.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    noun: &'static str,
    /// A sample's place in its source, however it was moved since, or a batch's in its epoch.
    pub(super) index: usize,
    /// Tells the item from all others of its epoch, copies of the same sample included.
    pub(super) key: u64,
    /// The label, where the source knows it without reading the sample.
    pub(super) class: Option<i64>,
    pub(super) place: Place,
    /// For a window its last, which has the label of a forecast.
    pub(super) row: Row,
}

/// One of the plan's sources, and a place in that.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) source: usize,
    pub(super) index: usize,
}

impl Origin {
    pub(super) fn sample(index: usize) -> Self {
        Self {
            noun: "sample",
            index,
            key: index as u64,
            class: None,
            place: Place { step: index, ..Place::default() },
            row: Row { source: 0, index },
        }
    }

    pub(super) fn window(index: usize) -> Self {
        Self { noun: "window", ..Self::sample(index) }
    }

    pub(super) fn batch(index: usize) -> Self {
        Self { noun: "batch", ..Self::sample(index) }
    }

    pub(super) fn without_class(self) -> Self {
        Self { class: None, ..self }
    }

    /// Runs a user's code for this item, and names the item if it fails or panics.
    pub(super) fn guard<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_panic(work).map_err(|error| error.context(self).ending_stream(false))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.noun, self.index)
    }
}

impl<T: Send + 'static> Task<T> {
    pub(super) fn new(origin: Origin, work: impl FnOnce(Draw) -> Result<T> + Send + 'static) -> Self {
        Self { origin, work: Box::new(work) }
    }

    pub(super) fn done(origin: Origin, result: Result<T>) -> Self {
        Self::new(origin, |_| result)
    }

    pub(super) fn run(self) -> Result<T> {
        self.run_for(Draw::default())
    }

    pub(super) fn run_for(self, draw: Draw) -> Result<T> {
        (self.work)(draw)
    }

    /// Adds a step, which may change the label.
    pub(super) fn then<U: Send + 'static>(
        self,
        step: impl FnOnce(T, Draw) -> Result<U> + Send + 'static,
    ) -> Task<U> {
        let origin = self.origin.without_class();
        Task::new(origin, move |draw| {
            let item = self.run_for(draw)?;
            origin.guard(|| step(item, draw))
        })
    }

    /// Makes this draw number `draw`, with random numbers of its own in the steps so far and in later ones.
    pub(super) fn drawn(self, draw: usize) -> Self {
        Self::new(self.origin, move |later| self.run_for(later.then(draw as u64))).copy(draw)
    }

    /// Marks this as the `copy`th use of its sample or index.
    pub(super) fn copy(mut self, copy: usize) -> Self {
        self.origin.key = mix(self.origin.key, copy as u64);
        self
    }
}

pub(super) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        bail!(Data, "panicked: {message}")
    })
}
