//! What every optimizer can do.

use super::stepper::Stepper;
use super::update::Objective;
use crate::error::Result;
use crate::module::{Gradients, Module};
use crate::tensor::Tensor;

pub(crate) use sealed::Sealed;

mod sealed {
    pub trait Sealed {
        #[doc(hidden)]
        fn stepper(&self) -> &super::Stepper;
        #[doc(hidden)]
        fn stepper_mut(&mut self) -> &mut super::Stepper;
        /// Whether the optimizer outlives this.
        #[doc(hidden)]
        fn is_lent(&self) -> bool {
            false
        }
    }
}

/// [`AdamW`](super::AdamW), [`Sgd`](super::Sgd) and the others, or one made from an [`UpdateRule`](super::UpdateRule) of your own.
///
/// An optimizer serves one model, and holds its schedule. A tied parameter is updated once, and a frozen one not at all. A bad option, the
/// gradients of another model, and a parameter that was removed or replaced since an earlier step are errors, which change nothing.
///
/// Half-precision weights are updated in `f32`, with an exact copy in which small steps add up. Their gradients are accumulated and
/// clipped in `f32` too, and one that overflows their range is an error.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an optimizer",
    label = "pass one such as `AdamW::new(1e-3)`, or lend it with `&mut`",
    note = "for one of your own, implement `UpdateRule`, and call its `optimizer(lr)`"
)]
#[located]
pub trait Optimizer: Sealed + Send + Sync {
    /// Updates each parameter that has a gradient and is not frozen, and moves the schedule on.
    ///
    /// A bad option, the gradients of another model, a parameter that was removed or replaced since an earlier
    /// step, and a schedule that has long since lowered the rate to nothing are errors, which change nothing.
    fn step(&mut self, model: &mut dyn Module, gradients: &Gradients) -> Result<()> {
        self.stepper_mut().step(model, gradients, None)
    }

    /// [`value_and_grad`](Module::value_and_grad) of `loss`, and then a step, in which [`Lbfgs`](super::Lbfgs) calls it
    /// again at other weights. Gives the loss before the step.
    #[doc(alias = "closure")]
    fn step_with<M: Module>(
        &mut self,
        model: &mut M,
        mut loss: impl FnMut(&M) -> Result<Tensor>,
    ) -> Result<Tensor>
    where
        Self: Sized,
    {
        let (first, gradients) = model.value_and_grad(&mut loss)?;
        let mut again =
            || model.value_and_grad(&mut loss).and_then(|(loss, gradients)| Ok((loss.item()?, gradients)));
        let objective = Objective { loss: first.item()?, again: &mut again, is_whole: true };
        self.stepper_mut().step(model, &gradients, Some(objective))?;
        Ok(first)
    }

    /// The number of steps taken.
    fn step_count(&self) -> u64 {
        self.stepper().progress.steps
    }

    /// The learning rate of the next step, outside groups that have their own.
    #[doc(alias = "get_last_lr")]
    fn lr(&self) -> f64 {
        self.stepper().lr()
    }

    /// Makes `lr` the rate of the next step, as [`lr`](Self::lr) gives it. The schedule goes on from there, unless
    /// it has ended. One of your own that ignores its `base_lr` is an error. Each group keeps its ratio to the rate that the schedule starts from,
    /// unless `new` was given 0. While the rate is still rising, one that would take it past its peak is an error.
    fn set_lr(&mut self, lr: f64) -> Result<()> {
        super::not_negative("an optimizer", "lr", lr)?;
        self.stepper_mut().set_lr(lr)
    }

    /// Tells a [`ReduceLrOnPlateau`](super::ReduceLrOnPlateau) schedule the latest score, usually once an
    /// epoch. Other schedules ignore it. In a trainer's `on_epoch`, it replaces the trainer's own report.
    fn report(&mut self, score: f64) {
        self.stepper_mut().report(score);
    }
}

macro_rules! through_pointer {
    ($($pointer:ty: $is_lent:literal),+) => {$(
        impl<O: Optimizer + ?Sized> Optimizer for $pointer {}

        impl<O: Optimizer + ?Sized> Sealed for $pointer {
            fn stepper(&self) -> &Stepper {
                (**self).stepper()
            }

            fn stepper_mut(&mut self) -> &mut Stepper {
                (**self).stepper_mut()
            }

            fn is_lent(&self) -> bool {
                $is_lent || (**self).is_lent()
            }
        }
    )+};
}

through_pointer!(Box<O>: false, &mut O: true);
