//! What the last axis holds, in rows that came from a table.
//!
//! No value tells in which order a file had its columns, so its rows remember.

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use crate::tensor::{Op, Tensor, op};

/// The table's `Columns`, which this folder cannot name.
pub(super) type Columns = Arc<dyn Any + Send + Sync + RefUnwindSafe>;

impl Tensor {
    pub(crate) fn columns(&self) -> Option<&dyn Any> {
        Some(self.0.hints.columns.as_deref()?)
    }

    #[must_use]
    pub(crate) fn with_columns(mut self, columns: Option<Columns>) -> Self {
        if columns.is_some() {
            self.hints_mut().columns = columns;
        }
        self
    }
}

/// Those of the `output` of `op`, if `op` leaves each row as it is.
pub(super) fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<Columns> {
    let input = inputs.first()?;
    let columns = input.0.hints.columns.as_ref()?;
    let keeps_rows = match op {
        Op::Cast(_) | Op::Reshape(_) | Op::Cat(_) | Op::Slice(_) => true,
        Op::IndexSelect(op::IndexSelect { axis }) => axis + 1 < input.ndims(),
        _ => false,
    };
    (keeps_rows && output.0.shape.last().zip(input.0.shape.last()).is_some_and(|(a, b)| a.is(*b)))
        .then(|| Arc::clone(columns))
}
