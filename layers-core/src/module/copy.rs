//! Copying a cell, with or without its weights.

use std::collections::HashMap;
use std::sync::Arc;

use super::field::{Field, Kind, View};
use super::rebuild::Builder;
use super::structure::NodeId;
use super::{Module, Slot};
use crate::error::Result;
use crate::tensor::RandomStream;

/// Remembers what one copy has made so far, so that ties inside it survive.
pub struct Copier {
    independent: bool,
    slots: HashMap<u64, Arc<Slot>>,
    streams: HashMap<usize, RandomStream>,
}

impl Copier {
    pub(crate) fn new(independent: bool) -> Self {
        Self { independent, slots: HashMap::new(), streams: HashMap::new() }
    }

    pub(super) fn is_independent(&self) -> bool {
        self.independent
    }

    pub(super) fn slot(&mut self, slot: &Arc<Slot>) -> Arc<Slot> {
        Arc::clone(if self.independent {
            self.slots.entry(slot.id()).or_insert_with(|| slot.duplicate())
        } else {
            slot
        })
    }
}

#[diagnostic::do_not_recommend]
impl Field for RandomStream {
    fn field_view(&self) -> View<'_> {
        View::Stream(self)
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    /// A duplicate gets a new stream, or blocks made by duplicating one would drop the same elements.
    fn field_copy(&self, copier: &mut Copier) -> Self {
        if copier.independent {
            copier.streams.entry(self.identity()).or_default().share()
        } else {
            self.share()
        }
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        builder.stream(node)
    }
}

/// Copies the content of a `Box<dyn Module>`.
pub trait CopyAsModule {
    #[doc(hidden)]
    fn copy_as_module(&self, copier: &mut Copier) -> Box<dyn Module>;
}

impl<T: Module> CopyAsModule for T {
    fn copy_as_module(&self, copier: &mut Copier) -> Box<dyn Module> {
        Box::new(self.field_copy(copier))
    }
}
