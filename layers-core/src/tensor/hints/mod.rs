//! What a tensor remembers of its meaning, where neither its shape nor its values tell.
//!
//! A hint only ever turns a mistake into an error. A result never depends on one, and so is the same in an exported
//! graph, whose inputs remember nothing.

mod columns;
mod features;
mod padding;
mod polarity;
mod positions;
mod scale;

use std::sync::Arc;

pub(crate) use polarity::Polarity;
pub(crate) use positions::Miscount;
pub(crate) use scale::Scale;

use super::{Op, Tensor};
use crate::device::Device;
use crate::error::Result;

#[derive(Clone, Default)]
pub(super) struct Hints {
    polarity: Option<Polarity>,
    /// False at the padding, if the tensor holds numbers that were padded.
    data_mask: Option<Tensor>,
    columns: Option<columns::Columns>,
    has_features_last: bool,
    positions: Option<positions::Positions>,
    made: Option<scale::Made>,
}

impl Hints {
    fn is_empty(&self) -> bool {
        self.polarity.is_none()
            && self.data_mask.is_none()
            && self.columns.is_none()
            && !self.has_features_last
            && self.positions.is_none()
            && self.made.is_none()
    }
}

impl Tensor {
    /// Gives this output of `op` the hints that follow from those of the `inputs`.
    pub(super) fn hinted_by(self, name: &'static str, op: &Op, inputs: &[&Self]) -> Result<Self> {
        scale::require_paired(name, op, inputs)?;
        let hints = Hints {
            polarity: Polarity::after(op, inputs).or(padding::found_by(op, inputs, &self)?),
            data_mask: padding::after(name, op, inputs, &self)?,
            columns: columns::after(op, inputs, &self),
            has_features_last: features::after(op, inputs, &self),
            positions: positions::after(op, inputs, &self),
            made: scale::after(op, inputs),
        };
        Ok(self.with_hints(hints))
    }

    /// Gives this copy of `original` its hints, perhaps on another `device`.
    pub(super) fn hinted_like(self, original: &Self, device: Device) -> Result<Self> {
        let hints = &original.0.hints;
        let data_mask = hints.data_mask.as_ref().map(|mask| mask.to_device(device)).transpose()?;
        Ok(self.with_hints(Hints { data_mask, ..hints.clone() }))
    }

    pub(super) fn with_hints(mut self, hints: Hints) -> Self {
        if !(hints.is_empty() && self.0.hints.is_empty()) {
            *self.hints_mut() = hints;
        }
        self
    }

    fn hints_mut(&mut self) -> &mut Hints {
        &mut Arc::make_mut(&mut self.0).hints
    }
}
