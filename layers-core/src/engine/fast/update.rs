//! Optimizer updates in place.

use super::floats::Dense;
use crate::engine::{AdamStep, Raw};
use layers_kernels::adam::Adam;

/// `state` is the weight and its two moments.
pub(in crate::engine) fn adam_update(state: [&mut Raw; 3], gradient: &Raw, step: AdamStep) -> Option<()> {
    let AdamStep { lr, betas: (beta1, beta2), eps, weight_decay, count } = step;
    let correction = |beta: f64| 1.0 - beta.powf(count as f64);
    let adam = Adam {
        rates: [(1.0 - beta1) as f32, (1.0 - beta2) as f32],
        step_size: (lr / correction(beta1)) as f32,
        deviation_scale: correction(beta2).sqrt().recip() as f32,
        eps: eps as f32,
        shrink: (1.0 - lr * weight_decay) as f32,
    };
    let slopes = Dense::of(gradient)?;
    in_place(state, |[weight, mean, square]| adam.update(weight, &slopes, mean, square))
}

/// Lets `change` write to the tensors, which are copied first only if something else shares them.
fn in_place<const N: usize>(mut tensors: [&mut Raw; N], change: impl FnOnce([&mut [f32]; N])) -> Option<()> {
    let floats: Vec<Dense> = tensors.iter().map(|tensor| Dense::of(tensor)).collect::<Option<_>>()?;
    let mut floats: [Dense; N] = floats.try_into().ok()?;
    let placeholder = super::floats::vector(&[0.0]);
    tensors.iter_mut().for_each(|tensor| **tensor = placeholder.clone());
    change(floats.each_mut().map(Dense::make_mut));
    tensors.into_iter().zip(floats).for_each(|(tensor, floats)| *tensor = floats.raw());
    Some(())
}
