//! The arithmetic of one parameter's step.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{below_one, not_negative, require};
use crate::device::{AdamStep, Binary, Raw, Unary};
use crate::error::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum Algorithm {
    Sgd,
    Adam,
    AdamW,
    RmsProp,
    /// An [`UpdateRule`](super::UpdateRule).
    Custom,
}

/// An algorithm with its options. Those that it does not have keep their defaults.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Rule {
    pub(super) algorithm: Algorithm,
    pub(super) lr: f64,
    pub(super) weight_decay: f64,
    pub(super) momentum: f64,
    pub(super) dampening: f64,
    pub(super) nesterov: bool,
    pub(super) betas: (f64, f64),
    pub(super) alpha: f64,
    pub(super) centered: bool,
    pub(super) eps: f64,
}

/// What an optimizer keeps for a parameter, under PyTorch's names where it has them.
pub(super) type Moments = BTreeMap<Cow<'static, str>, Raw>;

/// The moment that is a half-precision weight before rounding.
pub(super) const EXACT: &str = "exact";
const MOMENTUM: &str = "momentum_buffer";

impl Rule {
    pub(super) fn new(algorithm: Algorithm, lr: f64) -> Self {
        Self {
            algorithm,
            lr,
            weight_decay: if algorithm == Algorithm::AdamW { 0.01 } else { 0.0 },
            momentum: 0.0,
            dampening: 0.0,
            nesterov: false,
            betas: (0.9, 0.999),
            alpha: 0.99,
            centered: false,
            eps: 1e-8,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let name = &if self.algorithm == Algorithm::Custom {
            "an optimizer".into()
        } else {
            format!("{:?}", self.algorithm)
        };
        let dampening = self.dampening;
        not_negative(name, "lr", self.lr)?;
        not_negative(name, "weight_decay", self.weight_decay)?;
        below_one(name, "momentum", self.momentum)?;
        require(name, "dampening", dampening, (0.0..=1.0).contains(&dampening), "from 0 to 1")?;
        below_one(name, "betas.0", self.betas.0)?;
        below_one(name, "betas.1", self.betas.1)?;
        below_one(name, "alpha", self.alpha)?;
        not_negative(name, "eps", self.eps)?;
        ensure!(
            !self.nesterov || (self.momentum > 0.0 && dampening == 0.0),
            Value,
            "{name}'s `nesterov` needs a `momentum` above 0 and no `dampening`, but they are {} and {dampening}",
            self.momentum
        );
        Ok(())
    }

    /// Takes step number `count`, from 1, with all on one device. It is done, and the moments are kept, in at least
    /// `f32`: in half precision, `eps` and most squared gradients would round to zero.
    pub(super) fn apply(&self, weight: &mut Raw, gradient: &Raw, moments: &mut Moments, count: u64) {
        let (dtype, working) = (weight.dtype(), weight.dtype().for_sums());
        let (gradient, kept) = (gradient.cast(working), moments.remove(EXACT));
        if dtype == working {
            return self.update(weight, gradient, moments, count);
        }

        // Steps too small for half precision add up in the exact copy, which gives way where the weight was set.
        let mut exact = kept.map_or_else(|| weight.cast(working), |kept| weight.refined_by(&kept));
        self.update(&mut exact, gradient, moments, count);
        *weight = exact.cast(dtype);
        moments.insert(EXACT.into(), exact);
    }

    fn update(&self, weight: &mut Raw, mut gradient: Raw, moments: &mut Moments, count: u64) {
        let Self { algorithm, lr, betas, eps, mut weight_decay, .. } = *self;
        if algorithm != Algorithm::AdamW && weight_decay != 0.0 {
            gradient.blend(1.0, weight, std::mem::take(&mut weight_decay));
        }
        let direction = match algorithm {
            Algorithm::Sgd => self.sgd_direction(gradient, moments),
            Algorithm::Custom => unreachable!("its rule takes the step"),
            Algorithm::RmsProp => self.rms_direction(&gradient, moments),
            Algorithm::Adam | Algorithm::AdamW => {
                let names = ["exp_avg", "exp_avg_sq"];
                let [mut mean, mut square] =
                    names.map(|name| moments.remove(name).unwrap_or_else(|| gradient.full_like(0.0)));
                let step = AdamStep { lr, betas, eps, weight_decay, count };
                weight.adam_update(&gradient, &mut mean, &mut square, step);
                return moments.extend(names.map(Cow::from).into_iter().zip([mean, square]));
            }
        };
        weight.blend(1.0, &direction, -lr);
    }

    fn sgd_direction(&self, mut gradient: Raw, moments: &mut Moments) -> Raw {
        if self.momentum == 0.0 {
            return gradient;
        }
        let share = if moments.contains_key(MOMENTUM) { 1.0 - self.dampening } else { 1.0 };
        let velocity = blend(moments, MOMENTUM, self.momentum, &gradient, share);
        if !self.nesterov {
            return velocity;
        }
        gradient.blend(1.0, &velocity, self.momentum);
        gradient
    }

    fn rms_direction(&self, gradient: &Raw, moments: &mut Moments) -> Raw {
        let (alpha, squared) = (self.alpha, |x: &Raw| x.binary(Binary::Mul, x));
        let mut variance = blend(moments, "square_avg", alpha, &squared(gradient), 1.0 - alpha);
        if self.centered {
            let mean = blend(moments, "grad_avg", alpha, gradient, 1.0 - alpha);
            // Rounding can take the difference below zero.
            variance = variance.binary(Binary::Sub, &squared(&mean)).unary(Unary::Relu);
        }
        let spread = variance.unary(Unary::Sqrt).binary_scalar(Binary::Add, self.eps);
        let direction = gradient.binary(Binary::Div, &spread);
        if self.momentum == 0.0 {
            return direction;
        }
        blend(moments, MOMENTUM, self.momentum, &direction, 1.0)
    }
}

/// Sets a moment, which starts at zero, to `keep * moment + share * new`.
fn blend(moments: &mut Moments, name: &'static str, keep: f64, new: &Raw, share: f64) -> Raw {
    let moment = moments.entry(name.into()).and_modify(|old| old.blend(keep, new, share));
    moment.or_insert_with(|| new.binary_scalar(Binary::Mul, share)).clone()
}
