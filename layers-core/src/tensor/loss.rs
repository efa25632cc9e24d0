//! The losses that have a kernel.

use super::op::Definition;
use super::rule::unify_all;
use super::run::Call;
use super::{Tensor, advice};
use crate::device::{Fused, Raw, cpu};
use crate::error::{Result, err};
use crate::shape::Shape;

impl Tensor {
    /// The shape of `labels`, checked to be `i64` `[batch, ..]` for this `[batch, classes, ..]`.
    pub(crate) fn label_shape(&self, name: &'static str, labels: &Self) -> Result<Shape> {
        let shape = self.shape();
        let misfit = || {
            err!(Shape, name => "expects an input [batch, classes, ..] and labels [batch, ..], but got {shape} and {}", labels.shape())
                .advising(advice::for_labels(&shape, labels))
        };
        let class_axis = shape.ndims().min(2).checked_sub(1).ok_or_else(misfit)?;
        let unified = unify_all(&shape.spliced(class_axis..class_axis + 1, []), &labels.shape(), misfit)?;
        self.expect_classes_second(name, labels)?;
        labels.expect_indices(name, "labels").map(|()| unified)
    }

    /// The loss of each label in at least `f32`, for float logits and labels that are all in range.
    pub(crate) fn cross_entropy(&self, labels: &Self) -> Result<Self> {
        const NAME: &str = "cross_entropy";
        Self::run(
            NAME,
            CrossEntropy,
            &[self, labels],
            (self.label_shape(NAME, labels)?, self.dtype().for_sums()),
        )
    }

    /// The mean squared difference from a target of the same shape and float type, in at least `f32`.
    pub(crate) fn mse(&self, target: &Self) -> Result<Self> {
        Self::run("mse_loss", Mse, &[self, target], (Shape::default(), self.dtype().for_sums()))
    }
}

/// The inputs are the logits, with the classes on axis 1 or else on their only one, and the labels.
#[derive(Clone, Debug)]
pub(crate) struct CrossEntropy;

impl Definition for CrossEntropy {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| {
            let (classes, axis) = (usize::from(x[0].ndims() > 1), isize::from(x[0].ndims() > 1));
            let picked: Tensor =
                x[0].log_softmax(axis)?.gathered(classes, &x[1].unsqueeze(axis)?)?.squeeze(axis)?;
            -picked
        })
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::cross_entropy(x[0], usize::from(x[0].sizes().len() > 1), x[1])
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Mse;

impl Definition for Mse {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| (&x[0] - &x[1])?.square()?.mean(..))
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        cpu::mse(x[0], x[1], [0, 1].map(|input| call.links.needs_gradient(input)))
    }
}
