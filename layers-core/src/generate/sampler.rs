//! Choosing a token from its logits.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::device::{DType, Device};
use crate::error::{Result, ensure};
use crate::tensor::Scale;
use crate::tensor::{Tensor, draw_seed};

const NAME: &str = "the sampler";

/// Chooses tokens. Its options apply in the order of `transformers`: the penalty, the temperature, top-k, top-p and min-p.
///
/// ```
/// # use layers_core::prelude::*;
/// let logits = Tensor::from_vec(vec![0_f32, 9.0, 8.0, 1.0], [4])?;
/// assert_eq!(Sampler::greedy().sample(&logits, &[])?, 1);
/// assert_eq!(Sampler::greedy().temperature(0.7).probabilities(&logits, &[])?, [(1, 1.0)]);
/// assert_eq!(Sampler::greedy().repetition_penalty(1.5).sample(&logits, &[1])?, 2);
/// assert!([1, 2].contains(&Sampler::new().top_k(2).seed(7).sample(&logits, &[])?));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sampler {
    is_greedy: bool,
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    repetition_penalty: f64,
    /// Seeded at the first draw, unless it was given a seed.
    generator: Option<ChaCha8Rng>,
}

impl Default for Sampler {
    fn default() -> Self {
        Self {
            is_greedy: false,
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            generator: None,
        }
    }
}

#[located]
impl Sampler {
    /// Draws from the softmax of the logits, following [`seed`](crate::seed).
    pub fn new() -> Self {
        Self::default()
    }

    /// Always takes the likeliest token, whatever the temperature.
    pub fn greedy() -> Self {
        Self { is_greedy: true, ..Self::new() }
    }

    /// What the logits are divided by: 1 by default. 0 takes the likeliest token.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps the `top_k` likeliest tokens, and any that tie with them. 0, the default, keeps all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Keeps the fewest tokens whose probabilities add up to `top_p`: 1 by default.
    pub fn top_p(self, top_p: f64) -> Self {
        Self { top_p, ..self }
    }

    /// Keeps the tokens that are at least `min_p` times as likely as the likeliest: 0 by default.
    pub fn min_p(self, min_p: f64) -> Self {
        Self { min_p, ..self }
    }

    /// Divides the positive logits of tokens that have occurred, and multiplies the negative ones: 1 by default.
    pub fn repetition_penalty(self, repetition_penalty: f64) -> Self {
        Self { repetition_penalty, ..self }
    }

    /// Gives it a random stream of its own.
    pub fn seed(self, seed: u64) -> Self {
        Self { generator: Some(ChaCha8Rng::seed_from_u64(seed)), ..self }
    }

    /// One token, from `logits` of `[vocabulary]`. `earlier` are the tokens so far, for the penalty.
    pub fn sample(&mut self, logits: &Tensor, earlier: &[u32]) -> Result<u32> {
        let kept = self.probabilities(logits, earlier)?;
        if let [(only, _)] = kept[..] {
            return Ok(only);
        }
        let mut left: f64 =
            self.generator.get_or_insert_with(|| ChaCha8Rng::seed_from_u64(draw_seed())).random();
        let is_reached = |it: &&(u32, f64)| {
            left -= it.1;
            left < 0.0
        };
        Ok(kept.iter().find(is_reached).unwrap_or(&kept[0]).0)
    }

    /// The tokens that [`sample`](Self::sample) could give, in order, each with its probability.
    pub fn probabilities(&self, logits: &Tensor, earlier: &[u32]) -> Result<Vec<(u32, f64)>> {
        let is_greedy = self.is_greedy || self.temperature == 0.0;
        if !is_greedy || self.repetition_penalty != 1.0 {
            logits.expect_scale(NAME, "input", Scale::ClassLogits)?;
        }
        let logits = self.penalised(logits, earlier)?;
        let (largest, has_nan) = logits.iter().fold((f32::NEG_INFINITY, false), |(most, any), &it| {
            (if it > most { it } else { most }, any | it.is_nan())
        });
        ensure!(largest.is_finite() && !has_nan, Value, NAME => "got logits that are NaN, infinite or all hidden");
        let mut tokens = (0_u32..).zip(logits.iter().copied());
        if is_greedy {
            return Ok(Vec::from_iter(tokens.find(|it| it.1 == largest).map(|it| (it.0, 1.0))));
        }
        let least = match self.top_k {
            k if (1..logits.len()).contains(&k) => {
                *logits.clone().select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1
            }
            _ => f32::MIN,
        };
        let weigh = |(token, logit): (u32, f32)| {
            (token, ((f64::from(logit) - f64::from(largest)) / self.temperature).exp())
        };
        let mut kept: Vec<(u32, f64)> = tokens.filter(|it| it.1 >= least).map(weigh).collect();
        let total = |kept: &[(u32, f64)]| kept.iter().map(|it| it.1).sum::<f64>();
        if self.top_p < 1.0 {
            let (all, count) = (total(&kept), kept.len() as f64);
            // Those that are this unlikely cannot add up to what is cut, so they need no sorting.
            kept.retain(|it| it.1 >= (all * (1.0 - self.top_p) / count).min(1.0));
            kept.sort_by(|a, b| b.1.total_cmp(&a.1));
            let sums = kept.iter().scan(0.0, |sum, it| Some(std::mem::replace(sum, *sum + it.1)));
            kept.truncate(sums.take_while(|&before| before < all * self.top_p).count().max(1));
            kept.sort_by_key(|it| it.0);
        }
        kept.retain(|it| it.1 >= self.min_p && it.1 > 0.0);
        let all = total(&kept);
        Ok(kept.into_iter().map(|(token, weight)| (token, weight / all)).collect())
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { temperature, top_p, min_p, repetition_penalty: penalty, .. } = *self;
        ensure!((0.0..f64::INFINITY).contains(&temperature), Value, NAME => "needs a temperature of at least 0, but got {temperature}");
        ensure!((0.0..=1.0).contains(&top_p), Value, NAME => "needs a top_p from 0 to 1, but got {top_p}");
        ensure!((0.0..=1.0).contains(&min_p), Value, NAME => "needs a min_p from 0 to 1, but got {min_p}");
        ensure!(penalty > 0.0 && penalty.is_finite(), Value, NAME => "needs a repetition_penalty above 0, but got {penalty}");
        Ok(())
    }

    fn penalised(&self, logits: &Tensor, earlier: &[u32]) -> Result<Vec<f32>> {
        self.check()?;
        ensure!(logits.ndims() == 1 && logits.dtype().is_float(), Shape, NAME =>
            "expects floats of [vocabulary], but got {} of {}; take one position, as with `index!(logits[0, -1])?`", logits.dtype(), logits.shape());
        let mut logits = logits.to_device(Device::Cpu)?.to_dtype(DType::F32)?.to_vec::<f32>()?;
        let penalty = self.repetition_penalty as f32;
        if penalty != 1.0 {
            for &token in std::collections::BTreeSet::from_iter(earlier) {
                ensure!((token as usize) < logits.len(), Value, NAME => "got the earlier token {token}, but only {} logits", logits.len());
                let logit = &mut logits[token as usize];
                *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
            }
        }
        Ok(logits)
    }
}
