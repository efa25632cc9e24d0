//! The optimizers and their options, with PyTorch's names and defaults.

use super::optimizer::Sealed;
use super::rule::{Algorithm, Rule};
use super::schedule::Curve;
use super::stepper::Stepper;
use super::{Optimizer, ParamGroup, Schedule};

macro_rules! optimizers {
    ($($(#[$doc:meta])* $name:ident { $($(#[$option_doc:meta])* $option:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        #[must_use]
        pub struct $name(Stepper);

        impl $name {
            /// An optimizer with this learning rate. A bad option is an error at the first step.
            pub fn new(lr: f64 /* the model goes to `step`, and options are chained */) -> Self {
                Self(Stepper::new(Rule::new(Algorithm::$name, lr)))
            }

            $(
                $(#[$option_doc])*
                pub fn $option(mut self, $option: $type) -> Self {
                    self.0.settings.rule.$option = $option;
                    self
                }
            )*

            /// Gives some parameters their own options.
            #[doc(alias = "add_param_group")]
            pub fn group(mut self, group: ParamGroup) -> Self {
                self.0.settings.groups.push(group);
                self
            }

            /// Changes the learning rate from step to step.
            pub fn schedule(mut self, schedule: impl Schedule) -> Self {
                self.0.settings.has_two_schedules = !matches!(self.0.settings.schedule, Curve::Constant);
                self.0.settings.schedule = schedule.curve();
                self
            }

            /// Raises the learning rate in a straight line for `steps` steps, from `1 / (steps + 1)` of it.
            /// The schedule starts after them.
            #[doc(alias = "LinearLR")]
            pub fn warm_up(mut self, steps: usize) -> Self {
                self.0.settings.warm_up = steps as u64;
                self
            }
        }

        impl Sealed for $name {
            fn stepper(&self) -> &Stepper {
                &self.0
            }

            fn stepper_mut(&mut self) -> &mut Stepper {
                &mut self.0
            }
        }

        impl Optimizer for $name {}
    )*};
}

optimizers! {
    /// Stochastic gradient descent: `v = momentum * v + (1 - dampening) * g`, and `w -= lr * v`.
    #[doc(alias = "SGD")]
    Sgd {
        /// How much of the velocity is kept at each step. The default is 0.
        momentum: f64,
        /// How much of each gradient after the first is left out of the velocity. The default is 0.
        dampening: f64,
        /// Whether to step along `g + momentum * v`. It needs momentum and no dampening.
        nesterov: bool,
        /// The multiple of each weight that is added to its gradient. The default is 0.
        weight_decay: f64,
    }

    /// Adam: `w -= lr * m / (sqrt(v) + eps)`, for unbiased running means `m` of `g` and `v` of `g²`.
    Adam {
        /// How much of each running mean is kept at each step. The default is `(0.9, 0.999)`.
        betas: (f64, f64),
        /// The default is 1e-8.
        eps: f64,
        /// The multiple of each weight that is added to its gradient. The default is 0.
        weight_decay: f64,
    }

    /// [`Adam`] with decoupled weight decay: each step first multiplies a weight by `1 - lr * weight_decay`.
    AdamW {
        /// How much of each running mean is kept at each step. The default is `(0.9, 0.999)`.
        betas: (f64, f64),
        /// The default is 1e-8.
        eps: f64,
        /// The default is 0.01.
        weight_decay: f64,
    }

    /// RMSprop: `w -= lr * g / (sqrt(v) + eps)`, for a running mean `v` of `g²`.
    #[doc(alias = "RMSprop")]
    RmsProp {
        /// How much of the running mean is kept at each step. The default is 0.99.
        alpha: f64,
        /// The default is 1e-8.
        eps: f64,
        /// How much of the last step is added to the next. The default is 0.
        momentum: f64,
        /// Whether `v` is the gradient's variance, with its running mean taken out.
        centered: bool,
        /// The multiple of each weight that is added to its gradient. The default is 0.
        weight_decay: f64,
    }
}
