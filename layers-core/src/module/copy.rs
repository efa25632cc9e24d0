//! Copying a cell, with or without its weights.

use std::collections::HashMap;
use std::sync::Arc;

use super::{LazySize, Slot};
use crate::tensor::RandomStream;

/// Remembers what one copy has made so far, so that ties inside it survive.
pub struct Copier {
    independent: bool,
    slots: HashMap<u64, Arc<Slot>>,
    sizes: HashMap<u64, LazySize>,
    streams: HashMap<usize, RandomStream>,
}

impl Copier {
    pub(crate) fn new(independent: bool) -> Self {
        Self { independent, slots: HashMap::new(), sizes: HashMap::new(), streams: HashMap::new() }
    }

    pub(super) fn is_independent(&self) -> bool {
        self.independent
    }

    pub(super) fn slot(&mut self, slot: &Arc<Slot>) -> Arc<Slot> {
        Arc::clone(if self.independent {
            self.slots
                .entry(slot.id())
                .or_insert_with(|| slot.duplicate(|size| duplicate(&mut self.sizes, size)))
        } else {
            slot
        })
    }

    pub(super) fn size(&mut self, size: &LazySize) -> LazySize {
        if self.independent { duplicate(&mut self.sizes, size) } else { size.clone() }
    }

    /// A duplicate gets a new stream, or blocks made by duplicating one would drop the same elements.
    pub(super) fn stream(&mut self, stream: &RandomStream) -> RandomStream {
        if self.independent {
            self.streams.entry(stream.identity()).or_default().share()
        } else {
            stream.share()
        }
    }
}

/// A duplicate of a layer that is not built yet may come to have other sizes.
fn duplicate(made: &mut HashMap<u64, LazySize>, size: &LazySize) -> LazySize {
    match (size.get(), size.id()) {
        (None, Some(id)) => {
            made.entry(id).or_insert_with(|| LazySize::descended_from(size.lineage())).clone()
        }
        _ => size.clone(),
    }
}
