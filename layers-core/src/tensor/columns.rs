//! What the last axis holds, in rows that came from a table.
//!
//! No value tells in which order a file had its columns, so its rows remember. As with a
//! [`Polarity`](super::Polarity), that only ever turns a mistake into an error.

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use super::{Op, Tensor, op};

/// The table's `Columns`, which this folder cannot name.
pub(super) type Columns = Arc<dyn Any + Send + Sync + RefUnwindSafe>;

impl Tensor {
    pub(crate) fn columns(&self) -> Option<&dyn Any> {
        Some(self.0.columns.as_deref()?)
    }

    #[must_use]
    pub(crate) fn with_columns(mut self, columns: Option<Columns>) -> Self {
        if columns.is_some() {
            Arc::make_mut(&mut self.0).columns = columns;
        }
        self
    }

    /// Gives this output of `op` the columns of its input, if `op` leaves each row as it is.
    pub(super) fn with_columns_after(self, op: &Op, inputs: &[&Self]) -> Self {
        let Some(input) = inputs.first().filter(|it| it.0.columns.is_some()) else { return self };
        let keeps_rows = match op {
            Op::Cast(_) | Op::Reshape(_) | Op::Cat(_) | Op::Slice(_) => true,
            Op::IndexSelect(op::IndexSelect { axis }) => axis + 1 < input.ndims(),
            _ => false,
        };
        let keeps_rows = keeps_rows && self.0.shape.last() == input.0.shape.last();
        self.with_columns(input.0.columns.clone().filter(|_| keeps_rows))
    }
}
