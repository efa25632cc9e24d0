//! The optimizers and their options, with PyTorch's names and defaults.

use super::lbfgs::LbfgsRule;
use super::muon::MuonRule;
use super::optimizer::Sealed;
use super::rule::{Algorithm, Rule};
use super::schedule::Curve;
use super::stepper::Stepper;
use super::{Optimizer, ParamGroup, Schedule, UpdateRule};

/// What every optimizer has, whose first field is its `Stepper`.
macro_rules! shared_methods {
    ($($name:ident)*) => {$(
        impl $name {
            /// Gives some parameters their own options.
            #[doc(alias = "add_param_group")]
            pub fn group(mut self, group: ParamGroup) -> Self {
                self.0.settings.groups.push(group);
                self
            }

            /// Changes the learning rate from step to step.
            pub fn schedule(mut self, schedule: impl Schedule) -> Self {
                self.0.settings.has_two_schedules = !matches!(self.0.settings.schedule, Curve::Constant);
                self.0.settings.schedule = Curve::of(schedule);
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

shared_methods!(Sgd Adam AdamW RmsProp Muon Lbfgs RuleOptimizer);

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
        }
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

/// The optimizer of an [`UpdateRule`], from its [`optimizer`](UpdateRule::optimizer).
#[derive(Debug)]
#[must_use]
pub struct RuleOptimizer(Stepper);

impl RuleOptimizer {
    pub(super) fn new(rule: impl UpdateRule, lr: f64) -> Self {
        let mut stepper = Stepper::new(Rule::new(Algorithm::Custom, lr));
        stepper.follow(rule);
        Self(stepper)
    }

    /// See [`ParamStep::take_weight_decay`](super::ParamStep::take_weight_decay). The default is 0.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.0.settings.rule.weight_decay = weight_decay;
        self
    }
}

/// Optimizers that are an [`UpdateRule`], as a user's are, with setters of its fields.
macro_rules! of_rules {
    ($($(#[$doc:meta])* $name:ident($rule:ident, $decay:literal) { $($(#[$option_doc:meta])* $option:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        #[must_use]
        pub struct $name(Stepper, $rule);

        impl $name {
            /// An optimizer with this learning rate. A bad option is an error at the first step.
            pub fn new(lr: f64) -> Self {
                Self($rule::default().optimizer(lr).weight_decay($decay).0, $rule::default())
            }

            $(
                $(#[$option_doc])*
                pub fn $option(mut self, $option: $type) -> Self {
                    self.1.$option = $option.to_owned().into();
                    self.0.follow(self.1.clone());
                    self
                }
            )*
        }
    )*};
}

of_rules! {
    /// Muon: steps each matrix along its momentum, made nearly orthogonal. A weight of more axes is a matrix with a row
    /// for each output. Vectors, which PyTorch's refuses, take [`AdamW`]'s step at the same rate.
    ///
    /// Embeddings and a model's last layer usually do better with [`AdamW`] too: see
    /// [`Trainer::optimizer_for`](crate::train::Trainer::optimizer_for).
    Muon(MuonRule, 0.1) {
        /// How much of the running mean is kept at each step. The default is 0.95.
        momentum: f64,
        /// Whether to look one step ahead, as by default.
        nesterov: bool,
        /// Of the polynomial that each Newton-Schulz step applies. The default is `(3.4445, -4.775, 2.0315)`.
        ns_coefficients: (f64, f64, f64),
        /// The number of those steps: 5 by default. They are done in `f32`, where PyTorch's are in `bf16`.
        ns_steps: usize,
        /// The least norm that the momentum is divided by. The default is 1e-7.
        eps: f64,
        /// How the rate follows a matrix's shape: `"original"`, as by default, `"spectral_unclamped"`, or
        /// `"match_rms_adamw"`, with which rates that suit [`AdamW`] carry over.
        adjust_lr_fn: &str,
    }

    /// L-BFGS, for a small model on all of its data. One step is many iterations, each of which computes the loss again,
    /// so it needs [`step_with`](Optimizer::step_with) or a `Trainer`. Its rate is usually 1, and it takes no groups.
    #[doc(alias = "LBFGS")]
    Lbfgs(LbfgsRule, 0.0) {
        /// The most iterations in a step. The default is 20.
        max_iter: usize,
        /// The most evaluations of the loss in a step. The default is `max_iter * 5 / 4`.
        max_eval: usize,
        /// A step ends when no element of the gradient is larger. The default is 1e-7.
        tolerance_grad: f64,
        /// A step ends when the loss or every weight changes by less. The default is 1e-9.
        tolerance_change: f64,
        /// How many iterations it remembers. The default is 100.
        history_size: usize,
        /// `"strong_wolfe"` searches for each iteration's length. By default that is the learning rate.
        line_search_fn: &str,
    }
}

impl Muon {
    /// As [`AdamW`]'s. The default is 0.1.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.0.settings.rule.weight_decay = weight_decay;
        self
    }
}
