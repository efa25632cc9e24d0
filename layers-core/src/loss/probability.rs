//! Losses between probabilities, element by element.

use super::{Reduction, paired};
use crate::error::{ensure, err};
use crate::tensor::{Scale, one_of, pointwise};
use crate::{Buffer, Result, Tensor};

loss! {
    /// `-(y * log(p) + (1 - y) * log(1 - p))` for `p = sigmoid(logits)`, computed without overflow.
    #[doc(alias = "BCEWithLogitsLoss")]
    BceWithLogitsLoss, binary_cross_entropy_with_logits(logits, target), "Both are floats of one shape.",
    options {}
    weights {
        /// Multiplies each element's loss, broadcast to the input.
        weight, get_weight;
        /// Multiplies the term of the positive class, broadcast to the input.
        pos_weight, get_pos_weight;
    }
}

impl BceWithLogitsLoss {
    pub(super) fn loss(&self, logits: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "binary_cross_entropy_with_logits";
        paired(NAME, logits, target, |x, y| {
            x.expect_scale(NAME, "input", Scale::BinaryLogits)?;
            y.expect_scale(NAME, "target", Scale::Probabilities)?;
            let positive = weighted(NAME, y.clone(), &self.pos_weight)?;
            let losses = pointwise!(NAME, [x, y, positive] => |x, y, positive| {
                // `softplus(x)` and `softplus(-x)` share this term. Unlike `abs`, a choice keeps the curvature at 0.
                let (is_negative, opposite) = (x.lt(0)?, (-x)?);
                let tail = is_negative.where_cond(x, &opposite)?.exp()?.log1p()?;
                let of_negative = (is_negative.where_cond(0, x)? + &tail)? * (1.0 - y)?;
                of_negative? + ((is_negative.where_cond(opposite, 0)? + tail)? * positive)
            });
            let (losses, reduction) =
                (weighted(NAME, losses?, &self.weight)?, Reduction::named(NAME, &self.reduction)?);
            if reduction != Reduction::None {
                y.expect_binary(NAME, &losses)?;
            }
            reduction.apply_to_elements(NAME, losses, y)
        })
    }
}

loss! {
    /// `-(y * log(p) + (1 - y) * log(1 - p))` for probabilities `p`, with each logarithm at least -100.
    #[doc(alias = "BCELoss")]
    BceLoss, binary_cross_entropy(probabilities, target), "Both are floats from 0 to 1, of one shape.",
    options {}
    weights {
        /// Multiplies each element's loss, broadcast to the input.
        weight, get_weight;
    }
}

impl BceLoss {
    fn loss(&self, probabilities: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "binary_cross_entropy";
        const LEAST_VARIANCE: f64 = 1e-12;
        paired(NAME, probabilities, target, |x, y| {
            x.expect_scale(NAME, "input", Scale::Probability)?;
            x.expect_predictions(NAME, y)?;
            for (role, values) in [("input", x), ("target", y)].into_iter().filter(|it| !it.1.is_symbolic()) {
                let values = values.detach();
                let is_within = values.numel().is(0)
                    || (values.min(..)?.item::<f64>()? >= 0.0 && values.max(..)?.item::<f64>()? <= 1.0);
                ensure!(is_within, Value, NAME =>
                    "expects its {role} to be from 0 to 1; for logits, use `binary_cross_entropy_with_logits`");
            }
            let losses = pointwise!(NAME, [x, y] => |x, y| {
                let p = x.detach();
                let is_saturated = (&p * (1.0 - &p)?)?.lt(LEAST_VARIANCE)?;
                let unsaturated = x.masked_fill(&is_saturated, 0.5)?;
                let log = |of: fn(&Tensor) -> Result<Tensor>| {
                    is_saturated.where_cond(of(&p)?.clamp_min(-100)?, of(&unsaturated)?)
                };
                let (log_p, log_q) = (log(Tensor::log)?, log(|p| (-p)?.log1p())?);
                // Next to 0 and 1, a term that is always zero carries PyTorch's gradient, which is finite.
                let slope = is_saturated.where_cond((&p - y)? / LEAST_VARIANCE, 0)?;
                (((x - p)? * slope)? - (log_p * y))? - (log_q * (1.0 - y))
            });
            Reduction::named(NAME, &self.reduction)?.apply_to_elements(
                NAME,
                weighted(NAME, losses?, &self.weight)?,
                y,
            )
        })
    }
}

loss! {
    /// The Kullback-Leibler divergence, `target * (log(target) - input)`, where `input` holds logarithms.
    ///
    /// The true divergence is the reduction `"batchmean"`: the sum over the size of the first axis.
    #[doc(alias = "KLDivLoss")]
    KlDivLoss, kl_div(input, target), "Both are floats of one shape.",
    options {
        /// Whether the target holds logarithms too.
        log_target, get_log_target: bool = false;
    }
    weights {}
}

impl KlDivLoss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "kl_div";
        let choices = [&Reduction::CHOICES[..], &[("batchmean", Reduction::Sum)]].concat();
        let reduction = one_of(NAME, "reduction", &self.reduction, &choices)?;
        paired(NAME, input, target, |x, y| {
            x.expect_scale(NAME, "input", Scale::LogProbabilities)?;
            y.expect_scale(
                NAME,
                "target",
                if self.log_target { Scale::LogProbabilities } else { Scale::Probabilities },
            )?;
            let losses = if self.log_target {
                pointwise!(NAME, [x, y] => |x, y| y.exp()? * (y - x))
            } else {
                pointwise!(NAME, [x, y] => |x, y| y * (y.masked_fill(&y.eq(0)?, 1)?.log()? - x))
            };
            let loss = reduction.apply_to_elements(NAME, losses?, y)?;
            if self.reduction == "batchmean" && x.ndims() > 0 { loss / x.dim(0)? } else { Ok(loss) }
        })
    }
}

fn weighted(name: &'static str, losses: Tensor, weight: &Option<Buffer>) -> Result<Tensor> {
    let Some(weight) = weight else { return Ok(losses) };
    let misfit = |_| err!(Shape, name => "cannot broadcast a weight of {} to its input {}", weight.shape(), losses.shape());
    &losses * weight.tensor()?.to_dtype(losses.dtype())?.expand(losses.shape()).map_err(misfit)?
}
