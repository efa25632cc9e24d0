//! Whether a tensor's last axis holds what a linear layer made of a sequence.
//!
//! The class losses look for classes on axis 1, and no shape tells `[batch, time, classes]` from that when the sizes
//! agree or the target has them all.

use crate::error::{Result, ensure};
use crate::tensor::{Op, Tensor};

/// Whether that holds for the `output` of `op`.
pub(super) fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> bool {
    match op {
        Op::Linear(_) => output.ndims() > 2,
        Op::Binary(_) | Op::Cast(_) | Op::Pointwise(_) | Op::Slice(_) | Op::Softmax(_) | Op::Unary(_) => {
            inputs.iter().any(|it| it.0.hints.has_features_last)
        }
        _ => false,
    }
}

impl Tensor {
    /// For logits whose `target` fits classes on axis 1. Fails if it fits them on the last axis too, where they were made.
    pub(crate) fn expect_classes_second(&self, name: &'static str, target: &Self) -> Result<()> {
        let fits_last = target.0.shape.iter().zip(self.0.shape.iter()).all(|(a, b)| a.is(*b));
        ensure!(!(self.0.hints.has_features_last && fits_last), Shape, name =>
            "takes axis 1 of {} for the classes, but a linear layer has put its outputs on the last; give it \
             `logits.flatten(0, -2)?`, and flatten the labels likewise; if axis 1 is meant, first move it to the end",
            self.0.shape);
        Ok(())
    }
}
