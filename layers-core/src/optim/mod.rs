//! Optimizers, parameter groups and learning-rate schedules.
//!
//! ```
//! # use layers_core::prelude::*;
//! let mut model = Linear::new(4, 1);
//! let (x, y) = (Tensor::randn([8, 4])?, Tensor::randn([8, 1])?);
//! let mut optimizer = AdamW::new(1e-2)
//!     .group(ParamGroup::new("bias").weight_decay(0.0))
//!     .schedule(CosineAnnealingLr::new(100));
//! for _ in 0..100 {
//!     let (_loss, mut grads) = model.value_and_grad(|model| mse_loss(&model.call(&x)?, &y))?;
//!     grads.clip_norm(1.0)?;
//!     optimizer.step(&mut model, &grads)?;
//! }
//! # Ok::<(), Error>(())
//! ```

mod algorithms;
mod ema;
mod gradients;
mod group;
mod lbfgs;
mod length;
mod muon;
mod optimizer;
mod plateau;
mod rule;
mod saved;
mod scaler;
mod schedule;
mod stepper;
mod update;

pub use algorithms::{Adam, AdamW, Lbfgs, Muon, RmsProp, RuleOptimizer, Sgd};
pub use ema::Ema;
pub(crate) use ema::{Paused, SavedEma};
pub use group::ParamGroup;
pub use optimizer::Optimizer;
pub use plateau::ReduceLrOnPlateau;
pub(crate) use saved::{SavedOptimizer, require_same_settings};
pub use scaler::GradScaler;
pub use schedule::{CosineAnnealingLr, OneCycleLr, Schedule, StepLr};
pub(crate) use update::Objective;
pub use update::{OptimizerStep, ParamStep, UpdateRule};

use crate::error::{Result, ensure};

/// Checks one option of `owner`. `expected` finishes the sentence "it must be ...".
fn require(owner: &str, option: &str, value: f64, holds: bool, expected: &str) -> Result<()> {
    ensure!(holds && value.is_finite(), Value, "{owner}'s `{option}` must be {expected}, but it is {value}");
    Ok(())
}

fn not_negative(owner: &str, option: &str, value: f64) -> Result<()> {
    require(owner, option, value, value >= 0.0, "a finite number, 0 or more")
}

/// A number that rounds to an `f32` zero would act as 0 does.
fn positive(owner: &str, option: &str, value: f64) -> Result<()> {
    require(owner, option, value, value as f32 > 0.0, "a finite number above 0")
}

fn below_one(owner: &str, option: &str, value: f64) -> Result<()> {
    require(owner, option, value, (0.0..1.0).contains(&value), "at least 0 and below 1")
}

/// Defines chained setters that each replace the field of their name.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty),* $(,)?) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $name;
            self
        }
    )*};
}
use setters;
