//! The counts that a loss closure has read out of its batch. A plain number that equals one is no constant.

use super::Tensor;
use crate::context::{Key, Part};
use crate::error::Result;

/// `None` outside a loss closure.
const COUNTS: Part<Option<Vec<f64>>> = Part::new(Key::Counts);
/// A loop over the samples may read any number, of which the last ones matter.
const KEPT: usize = 16;

/// Runs a loss closure on one batch.
pub(crate) fn scoring<T>(loss: impl FnOnce() -> T) -> T {
    COUNTS.during(Some(Vec::new()), loss).0
}

/// Notes that the user has read `tensor`, if that is a sum over the batch or a test of it.
pub(super) fn note_read(tensor: &Tensor) -> Result<()> {
    let is_count = !tensor.dtype().is_float() || tensor.formula().is_some_and(|it| it.degree == 1.0);
    if is_count && !tensor.0.origin.is_apart() && COUNTS.with(|it| it.is_some()) {
        let count = tensor.bare().item()?;
        COUNTS.with(|it| {
            let counts = it.get_or_insert_default();
            counts.insert(0, count);
            counts.truncate(KEPT);
        });
    }
    Ok(())
}

/// Whether a count is `number`, but for an epsilon.
pub(super) fn was_read(number: f64) -> bool {
    COUNTS.with(|it| it.iter().flatten().any(|count| (count - number).abs() < 1e-3))
}
